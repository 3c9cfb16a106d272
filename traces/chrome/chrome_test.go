package chrome_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/chrome"
	"github.com/pipec-dev/pipec/traces/internal/sample"
)

func write(tb testing.TB, t *traces.Timeline, limit int) (data []byte, note string) {
	tb.Helper()
	var buf bytes.Buffer
	note, err := chrome.Write(&buf, t, chrome.Options{MaxBytes: limit})
	if err != nil {
		tb.Fatal(err)
	}
	return buf.Bytes(), note
}

type event struct {
	Ph, Name, Cat string
	Pid, Tid, ID  int
	Ts, Dur       float64
	Args          map[string]any
}

func events(t *testing.T, data []byte) []event {
	t.Helper()
	var file struct{ TraceEvents []event }
	if err := json.Unmarshal(data, &file); err != nil {
		t.Fatal(err)
	}
	return file.TraceEvents
}

func TestEventsAddUpToTheSummary(t *testing.T) {
	tl := sample.Small()
	data, _ := write(t, tl, 0)
	var bubble, compute, peak float64
	arrows := 0
	for _, e := range events(t, data) {
		switch {
		case e.Ph == "s":
			arrows++
		case e.Pid != 201:
		case e.Cat == "bubble":
			bubble += e.Dur
		case e.Cat == "matmul":
			compute += e.Dur
		case e.Args["total"] != nil:
			peak = max(peak, e.Args["total"].(float64))
		}
	}
	r := traces.Summarize(tl).Ranks[1]
	if math.Abs(1000*bubble-float64(r.Bubble)) > 0.5 || math.Abs(1000*compute-float64(r.Compute)) > 0.5 || int64(peak) != r.PeakMemory {
		t.Errorf("bubble %v µs, compute %v µs and peak %v; the summary has %+v", bubble, compute, peak, r)
	}
	if want := 2 * 7 * 8; arrows != want { // both ways between 8 stages, for 8 micro-batches
		t.Errorf("%d arrows, want %d", arrows, want)
	}
}

func TestDetailGivesWayToTheLimit(t *testing.T) {
	tl := sample.Pipeline{Kind: schedule.InterleavedFB, Ranks: 4, Chunks: 2, Microbatches: 32, Layers: 8, Gather: 200_001, Send: 300_007}.Timeline()
	for _, c := range []struct {
		limit  int
		shapes bool
		note   string
	}{{9e6, true, ""}, {22e5, false, ""}, {1e6, false, "single ops only from"}, {3e5, false, "only actions"}} {
		data, note := write(t, tl, c.limit)
		if len(data) > c.limit || c.note != "" && len(data) < c.limit/3 {
			t.Errorf("limit %d: %d bytes", c.limit, len(data))
		}
		if bytes.Contains(data, []byte(`"shape"`)) != c.shapes || !strings.Contains(note, c.note) || (note == "") != (c.note == "") {
			t.Errorf("limit %d: note %q, or shapes, are not as expected", c.limit, note)
		}
		tips := map[int]int{}
		for _, e := range events(t, data) {
			if e.Cat == "pp" {
				tips[e.ID]++
			}
		}
		for id, n := range tips {
			if n != 2 {
				t.Fatalf("limit %d: arrow %d has %d ends", c.limit, id, n)
			}
		}
		if back, err := chrome.Read(bytes.NewReader(data)); err != nil || !reflect.DeepEqual(back, tl) {
			t.Errorf("limit %d: the timeline does not come back whole: %v", c.limit, err)
		}
	}
}

func TestATimelineTooLargeToPackKeepsItsActions(t *testing.T) {
	tl := sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 2, Microbatches: 4, Layers: 1000}.Timeline()
	rng := rand.New(rand.NewPCG(1, 1))
	for i := range tl.Ops {
		tl.Ops[i].FLOPs = rng.Int64() // does not compress
	}
	data, _ := write(t, tl, 100_000)
	back, err := chrome.Read(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	if len(data) > 100_000 || len(back.Notes) != 1 || traces.Summarize(back).Mean != traces.Summarize(tl).Mean {
		t.Errorf("%d bytes, notes %q, times %+v", len(data), back.Notes, traces.Summarize(back).Mean)
	}
}

func TestNamesStayText(t *testing.T) {
	tl := sample.Small()
	tl.Name, tl.Ranks[0].Name, tl.Ranks[0].Lanes[0].Name = "盘古 \"x\"", "a\x1b[2J\\", "</b>\n"
	tl.Ops[0].Name, tl.Ops[0].Kind, tl.Ops[0].Shape = "\"},{\xff\x00", "\t", "\u2028"
	data, _ := write(t, tl, 0)
	for _, e := range events(t, data) {
		if name := fmt.Sprint(e.Name, e.Cat, e.Args); strings.ContainsAny(name, "\x1b\x00\n\t") {
			t.Fatalf("a control character in %q", name)
		}
	}
	if back, err := chrome.Read(bytes.NewReader(data)); err != nil || !reflect.DeepEqual(back, tl) {
		t.Errorf("the names do not come back: %v", err)
	}
}

func TestOutputDoesNotDependOnThreads(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	one, _ := write(t, sample.Small(), 0)
	runtime.GOMAXPROCS(8)
	if eight, _ := write(t, sample.Small(), 0); !bytes.Equal(one, eight) {
		t.Error("the traces differ")
	}
}

type fullDisk struct{ room int }

func (d *fullDisk) Write(p []byte) (int, error) {
	if d.room -= len(p); d.room < 0 {
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}

func TestAWriteErrorIsReturned(t *testing.T) {
	data, _ := write(t, sample.Small(), 0)
	for _, room := range []int{0, len(data) / 2, len(data) - 1} {
		if _, err := chrome.Write(&fullDisk{room}, sample.Small(), chrome.Options{}); !errors.Is(err, io.ErrShortWrite) {
			t.Errorf("with room for %d bytes: %v", room, err)
		}
	}
}

// The fixture was written by the first release, and is never written again.
func TestFormat1StillOpens(t *testing.T) {
	data, err := os.ReadFile("testdata/format1.json")
	if err != nil {
		t.Fatal(err)
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, data, "", "    "); err != nil {
		t.Fatal(err)
	}
	wide := []byte{0xff, 0xfe}
	for _, c := range utf16.Encode([]rune(string(data))) {
		wide = append(wide, byte(c), byte(c>>8))
	}
	want := sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 2, Microbatches: 2, Gather: 200_001, Send: 300_007, Overlapped: true}.Timeline()
	for name, saved := range map[string][]byte{
		"as written": data, "indented": indented.Bytes(), "UTF-16": wide,
		"BOM and CRLF": append([]byte("\xef\xbb\xbf"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...),
	} {
		if got, err := chrome.Read(bytes.NewReader(saved)); err != nil || !reflect.DeepEqual(got, want) || !chrome.IsOwn(saved) {
			t.Errorf("%s: does not give the timeline: %v", name, err)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	data, _ := write(t, sample.Small(), 0)
	whole := string(data)
	for file, want := range map[string]string{
		"":                   "did not write",
		`{"traceEvents":[]}`: "did not write",
		whole[:300]:          "cut off",
		whole[:len(whole)-9]: "cut off",
		strings.Replace(whole, `"format":1`, `"format":2`, 1):          "format 2",
		strings.Replace(whole, `"spans":`, `"spans":99999999`, 1):      "limit of 50000000",
		strings.Replace(whole, `"kind":0`, `"kind":9`, 1):              "unknown kind",
		strings.Replace(whole, `"step_ns":`, `"step_ns":999999999`, 1): "limit",
	} {
		if _, err := chrome.Read(strings.NewReader(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	data, _ := write(f, sample.Pipeline{Kind: schedule.OneFOneB, Ranks: 2, Microbatches: 2, Send: time.Microsecond}.Timeline(), 0)
	head, _, _ := bytes.Cut(data, []byte("\n"))
	f.Add(append(head, `"traceEvents":[]}`...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if tl, err := chrome.Read(bytes.NewReader(data)); err == nil {
			traces.Summarize(tl)
			write(t, tl, 0)
		}
	})
}

func Example() {
	t := &traces.Timeline{Name: "one op", Step: time.Millisecond, Ops: []traces.Op{{Name: "head"}}, Ranks: []traces.Rank{{
		Lanes: []traces.Lane{{Name: "compute", Spans: []traces.Span{{End: time.Millisecond, Cause: traces.None}}}},
	}}}
	var file bytes.Buffer
	if _, err := chrome.Write(&file, t, chrome.Options{}); err != nil {
		fmt.Println(err)
	}
	back, err := chrome.Read(&file)
	fmt.Println(back.Name, back.Step, err)
	// Output: one op 1ms <nil>
}

func BenchmarkWrite(b *testing.B) {
	tl, disk := sample.Large(), new(fullDisk)
	for b.Loop() {
		disk.room = math.MaxInt
		if _, err := chrome.Write(disk, tl, chrome.Options{}); err != nil {
			b.Fatal(err)
		}
	}
	b.SetBytes(int64(math.MaxInt - disk.room))
	b.ReportMetric(float64(math.MaxInt-disk.room)/1e6, "MB")
}

func BenchmarkRead(b *testing.B) {
	data, _ := write(b, sample.Large(), 0)
	for b.Loop() {
		if _, err := chrome.Read(bytes.NewReader(data)); err != nil {
			b.Fatal(err)
		}
	}
}

func TestLengthsSurviveTruncation(t *testing.T) {
	tl := &traces.Timeline{Ops: []traces.Op{{Name: "op"}}, Ranks: []traces.Rank{{Lanes: make([]traces.Lane, 1)}}}
	lane := &tl.Ranks[0].Lanes[0]
	for d := time.Duration(65_673_000); d < 65_674_000; d, tl.Step = d+1, tl.Step+d {
		lane.Spans = append(lane.Spans, traces.Span{Start: tl.Step, End: tl.Step + d, Cause: traces.None})
	}
	data, _ := write(t, tl, 0)
	var truncated, rounded time.Duration
	for _, e := range events(t, data) {
		if e.Cat == "overview" {
			continue
		}
		truncated, rounded = truncated+time.Duration(e.Dur*1000), rounded+time.Duration(math.Round(e.Dur*1000))
	}
	if truncated != tl.Step || rounded != tl.Step {
		t.Errorf("the lengths add up to %d if truncated and %d if rounded, want %d", truncated, rounded, tl.Step)
	}
}

func TestKeysInAnyOrder(t *testing.T) {
	data, _ := write(t, sample.Small(), 0)
	var values map[string]json.RawMessage
	if err := json.Unmarshal(data, &values); err != nil {
		t.Fatal(err)
	}
	for order, readable := range map[string]bool{
		"displayTimeUnit pipec traceEvents": true, "traceEvents displayTimeUnit pipec": true,
		"pipec traceEvents displayTimeUnit": true, "traceEvents": false,
	} {
		var members []string
		for key := range strings.FieldsSeq(order) {
			members = append(members, fmt.Sprintf("%q: %s", key, values[key]))
		}
		back, err := chrome.Read(strings.NewReader("{" + strings.Join(members, ",") + "}"))
		if readable && !reflect.DeepEqual(back, sample.Small()) || !readable && !strings.Contains(fmt.Sprint(err), "taken out") {
			t.Errorf("%s: %v", order, err)
		}
	}
}
