package svg_test

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/show/palette"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/sample"
	"github.com/pipec-dev/pipec/traces/svg"
)

type picture struct {
	Title string   `xml:"title"`
	Texts []string `xml:"text"`
	Paths []struct {
		Fill string `xml:"fill,attr"`
		D    string `xml:"d,attr"`
	} `xml:"path"`
	size int
}

func draw(t *testing.T, tl *traces.Timeline) picture {
	t.Helper()
	var file bytes.Buffer
	if err := svg.Write(&file, tl); err != nil {
		t.Fatal(err)
	}
	p := picture{size: file.Len()}
	if err := xml.Unmarshal(file.Bytes(), &p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestForwardsFillTheirShareOfTheStep(t *testing.T) {
	// 8 forwards of 1 ms on each of 4 ranks, in a step of 33 ms that is 1000 pixels wide.
	want := 4 * 8 * 1000 / 33.0
	tl := sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 4, Microbatches: 8}.Timeline()
	for _, from := range []string{"actions", "ops"} {
		width := 0.0
		for _, path := range draw(t, tl).Paths {
			for box := range strings.SplitSeq(path.D, "z") {
				var x, y, w, h float64
				if n, _ := fmt.Sscanf(box, "M%g %gh%gv%g", &x, &y, &w, &h); n == 4 && h == 16 && path.Fill == palette.Forward[0].Hex() {
					width += w
				}
			}
		}
		if math.Abs(width/want-1) > 0.03 {
			t.Errorf("drawn from %s, forwards are %.0f pixels wide, want %.0f", from, width, want)
		}
		for i := range tl.Ranks {
			tl.Ranks[i].Actions = nil
		}
	}
}

func TestAxisAndLegend(t *testing.T) {
	texts := draw(t, sample.Small()).Texts
	for _, want := range []string{"rank 3", "0 ms", "100 ms", "forward", "backward", "woven", "bubble", "exposed communication"} {
		if !slices.Contains(texts, want) {
			t.Errorf("no text %q in %q", want, texts)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	tl := sample.Small()
	tl.Name, tl.Ranks[0].Name = "<b>盘古 & \x1b[2J\xff\uffff", "</text>"
	if p := draw(t, tl); p.Title != `<b>盘古 & \x1b[2J`+"\ufffd\ufffd" || !slices.Contains(p.Texts, "</text>") {
		t.Errorf("title %q, texts %q", p.Title, p.Texts)
	}
}

func TestSizeIsBounded(t *testing.T) {
	for _, p := range []sample.Pipeline{
		{Kind: schedule.InterleavedFB, Ranks: 16, Chunks: 2, Microbatches: 64, Gather: 200_001},
		{Kind: schedule.OneFOneB, Ranks: 4, Microbatches: 4096},
	} {
		if size := draw(t, p.Timeline()).size; size > 150_000 {
			t.Errorf("%+v: %d bytes", p, size)
		}
	}
	draw(t, &traces.Timeline{})
}

func ExampleWrite() {
	t := &traces.Timeline{Name: "one op", Step: time.Millisecond, Ops: []traces.Op{{Name: "head"}}, Ranks: []traces.Rank{{
		Lanes: []traces.Lane{{Spans: []traces.Span{{End: time.Millisecond, Cause: traces.None}}}},
	}}}
	var file strings.Builder
	if err := svg.Write(&file, t); err != nil {
		fmt.Println(err)
	}
	fmt.Println(strings.Split(file.String(), "\n")[1])
	// Output: <title>one op</title>
}
