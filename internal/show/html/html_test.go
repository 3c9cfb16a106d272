package html

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/tools/browsertest"
	"github.com/pipec-dev/pipec/traces"
)

const (
	ms     = time.Millisecond
	markup = `</script><img src=x onerror="document.title='ran'">`
)

// unequal is two ranks on two micro-batches. A forward takes 10 ms on the first and 30 ms on the second, which thus waits
// from 0 to 10 ms. The first waits from 20 to 80 ms for the backwards, which take 10 ms each.
func unequal() *traces.Timeline {
	t := &traces.Timeline{Name: markup, Step: 100 * ms, Ranks: make([]traces.Rank, 2)}
	run := func(rank int, phase traces.Phase, microbatch int32, start, end time.Duration, cause traces.Ref) traces.Ref {
		r := &t.Ranks[rank]
		if r.Lanes == nil {
			r.ID, r.Lanes, r.Capacity = rank, []traces.Lane{{Name: "compute"}}, 8<<30
			r.Tensors = []traces.Tensor{{Died: t.Step, Bytes: int64(1+rank) << 30, Class: traces.Weights, Microbatch: -1}}
		}
		t.Ops = append(t.Ops, traces.Op{Name: markup, Kind: "matmul", Phase: phase, Stage: int32(rank)})
		lane := &r.Lanes[0]
		lane.Spans = append(lane.Spans, traces.Span{Start: start * ms, End: end * ms, Op: int32(len(t.Ops) - 1), Microbatch: microbatch, Cause: cause})
		r.Actions = append(r.Actions, traces.Action{Start: start * ms, End: end * ms, Work: traces.Work{Phase: phase, Stage: int32(rank), Microbatch: microbatch}})
		return traces.Ref{Rank: uint16(rank), Index: int32(len(lane.Spans) - 1)}
	}
	first := run(0, traces.Forward, 0, 0, 10, traces.None)
	run(0, traces.Forward, 1, 10, 20, first)
	back := run(1, traces.Backward, 0, 70, 80, run(1, traces.Forward, 1, 40, 70, run(1, traces.Forward, 0, 10, 40, first)))
	run(0, traces.Backward, 0, 80, 90, back)
	run(0, traces.Backward, 1, 90, 100, run(1, traces.Backward, 1, 80, 90, back))
	return t
}

func TestABrowserZoomsAndReadsABubblesCause(t *testing.T) {
	b := browsertest.Open(t, 1366, 768)
	var page bytes.Buffer
	if err := OfTrace(unequal()).Write(&page); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "report.html")
	if err := os.WriteFile(path, page.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	b.Load(path, `document.getElementById("window")?.value`)
	number := func(expression string) float64 { n, _ := b.Eval(expression).(float64); return n }
	box := func(side string) float64 {
		return number(`document.getElementById("timeline").getBoundingClientRect().` + side)
	}
	left, top, width := box("left")+96, box("top")+22, box("width")-96 // of the rows, which are 28 high
	wantText := func(selector string, parts ...string) {
		t.Helper()
		got := fmt.Sprint(b.Eval(`document.querySelector("` + selector + `").textContent`))
		for _, part := range parts {
			if !strings.Contains(got, part) {
				t.Errorf("%s reads %q, without %q", selector, got, part)
			}
		}
	}
	pixel := func(x, y float64) any {
		return b.Eval(fmt.Sprintf(`document.getElementById("timeline").getContext("2d").getImageData(%.0f, %.0f, 1, 1).data.join()`, 96+x*width, 22+y))
	}

	wantText("#window", "0.0 ms to 100.0 ms")
	if got := pixel(0.02, 4); got != "95,175,255,255" {
		t.Errorf("a forward is drawn in %v", got)
	}
	b.Point(left+0.15*width, top+10)
	wantText("#tip", "F1: 10 ms on rank 0")

	b.Click(left+0.5*width, top+10, 2) // four times closer, about the middle
	wantText("#window", "37.50 ms to 62.50 ms")
	b.Point(left+0.5*width, top+10)
	wantText("#tip", "Bubble: 60 ms on rank 0", "warm-up", "stage 1 on rank 1", "takes 30.0 ms, 20.0 ms longer than rank 0's")

	before := pixel(0.9, 4)
	b.Eval(`document.querySelector("tr[data-story]").click()`)
	if after := pixel(0.9, 4); after == before {
		t.Errorf("a click on the costliest cause leaves its bubble at %v", after)
	}

	b.Click(left-60, box("top")+22+10, 1) // opens the rank's lanes
	b.Eval(`document.getElementById("whole").click()`)
	b.Point(left+0.15*width, box("top")+22+28+6)
	wantText("#tip", markup, "matmul", "Micro-batch1")
	wantText("h1", markup)
	if title := b.Eval("document.title"); title != markup+" · pipec" {
		t.Errorf("the title is %q", title)
	}
	requests := slices.DeleteFunc(b.Requests, func(url string) bool { return strings.HasPrefix(url, "data:") })
	if !slices.Equal(requests, []string{"file://" + path}) || len(b.Errors) > 0 {
		t.Errorf("the page asked for %q, and had the errors %q", requests, b.Errors)
	}
}

func TestTextStaysText(t *testing.T) {
	var out bytes.Buffer
	page := Page{
		Title: markup, Subtitle: markup, Tiles: []Tile{{markup, markup, markup, markup}}, Warnings: []string{markup},
		Sections: []Section{{
			Title: markup, Notes: []string{markup}, Facts: []Fact{{markup, markup}}, Code: markup,
			Table:   &Table{Head: []string{markup, markup}, Rows: []Row{{Cells: []string{markup}}, {[]string{markup, markup}, []string{markup}, 1, markup, markup}}},
			Picture: func(w io.Writer) error { _, err := io.WriteString(w, markup); return err },
		}},
	}
	if err := page.Write(&out); err != nil || strings.Contains(out.String(), "<img src=x") || strings.Count(out.String(), "&lt;img src=x") < 15 {
		t.Errorf("%v\n%s", err, &out)
	}
}

func unpacked(t *testing.T, d *drawing) (back drawing) {
	t.Helper()
	zipped, err := gzip.NewReader(base64.NewDecoder(base64.URLEncoding, strings.NewReader(d.Packed)))
	if err == nil {
		err = json.NewDecoder(zipped).Decode(&back)
	}
	if err != nil {
		t.Fatal(err)
	}
	return back
}

// Measured times do not repeat, and so do not compress.
func TestALargeTraceIsDrawnInOutline(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	tl := &traces.Timeline{Measured: true, Ops: []traces.Op{{Name: "kernel", Stage: -1}}, Ranks: []traces.Rank{{Lanes: make([]traces.Lane, 1)}}}
	for range 20_000 {
		start := tl.Step + time.Duration(rng.IntN(1000))
		tl.Step = start + 1 + time.Duration(rng.IntN(1e6))
		tl.Ranks[0].Lanes[0].Spans = append(tl.Ranks[0].Lanes[0].Spans, traces.Span{Start: start, End: tl.Step, Microbatch: -1, Cause: traces.None})
	}
	run := explain(Run{Timeline: tl})
	d, notes := draw([]*explained{run}, 60_000)
	row := unpacked(t, d).Runs[0].Ranks[0].Actions
	var drawn time.Duration
	for _, length := range row.Length {
		drawn += length
	}
	if len(d.Packed) > 60_000 || len(notes) != 1 || drawn < tl.Step*99/100 || drawn > tl.Step {
		t.Errorf("%d bytes draw %v of %v, with the notes %q", len(d.Packed), drawn, tl.Step, notes)
	}
}

func TestMemoryKeepsAShortPeak(t *testing.T) {
	tl := unequal()
	tl.Ranks[0].Tensors = append(tl.Ranks[0].Tensors, traces.Tensor{Born: 50*ms + 10, Died: 50*ms + 11, Bytes: 4 << 30, Microbatch: -1})
	run := unpacked(t, Timelines(Run{Timeline: tl})[0].timeline).Runs[0]
	if got, want := run.Ranks[0].Memory[499:502], "[[1024 0 0 0 0] [1024 0 0 0 4096] [1024 0 0 0 0]]"; fmt.Sprint(got) != want || run.Shown != 0 || run.MemoryScale != 8192 {
		t.Errorf("rank %d is shown, up to %d MiB; rank 0 holds %v, want %s", run.Shown, run.MemoryScale, got, want)
	}
}
