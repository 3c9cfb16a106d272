package perfetto_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/tools/perfettotest"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/chrome"
	"github.com/pipec-dev/pipec/traces/internal/sample"
	"github.com/pipec-dev/pipec/traces/perfetto"
)

func both(t *testing.T, tl *traces.Timeline) (json, proto []byte) {
	t.Helper()
	var a, b bytes.Buffer
	if _, err := chrome.Write(&a, tl, chrome.Options{}); err != nil {
		t.Fatal(err)
	}
	if _, err := perfetto.Write(&b, tl); err != nil {
		t.Fatal(err)
	}
	return a.Bytes(), b.Bytes()
}

func TestAThirdOfTheJSON(t *testing.T) {
	if json, proto := both(t, sample.Small()); 3*len(proto) > len(json) {
		t.Errorf("%d bytes against %d of JSON", len(proto), len(json))
	}
}

func TestPerfettoSeesTheSameInBothFormats(t *testing.T) {
	tl := sample.Small()
	tl.Ranks[3].Actions[2].End-- // cuts an op, so this rank's actions need a thread of their own
	tl.Ops[0].Name = "嵌入 \"\x1b"
	json, proto := both(t, tl)
	var seen [][][]perfettotest.Row
	for _, data := range [][]byte{json, proto} {
		path := filepath.Join(t.TempDir(), "trace")
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		seen = append(seen, perfettotest.Query(t, path,
			`select max(ts + dur) - min(ts) step, sum(depth = 1) nested, (select count(*) from flow) arrows,
				(select max(value) from counter c join counter_track k on k.id = track_id where name = 'memory total') peak from slice`,
			perfettotest.Slices,
			`select a.name source, a.ts, b.name target, b.ts at from flow
				join slice a on a.id = slice_out join slice b on b.id = slice_in order by 2, 4, 1, 3`,
			`select p.name process, k.name, ts, value from counter c
				join process_counter_track k on c.track_id = k.id join process p using (upid) order by 1, 2, 3`))
	}
	nested := 0
	for _, r := range tl.Ranks[:3] {
		nested += len(r.Lanes[0].Spans)
	}
	want := perfettotest.Row{
		"step": float64(tl.Step), "nested": float64(nested), "arrows": float64(bytes.Count(json, []byte(`"ph":"s"`))),
		"peak": float64(traces.Summarize(tl).PeakMemory),
	}
	if got := seen[0][0][0]; !reflect.DeepEqual(got, want) {
		t.Errorf("Perfetto sees %v, want %v", got, want)
	}
	for i, what := range []string{"totals", "slices", "arrows", "counters"} {
		if len(seen[0][i]) == 0 || !reflect.DeepEqual(seen[0][i], seen[1][i]) {
			t.Errorf("the %s differ:\n json %.600s\nproto %.600s", what, fmt.Sprint(seen[0][i]), fmt.Sprint(seen[1][i]))
		}
	}
}

func ExampleWrite() {
	t := &traces.Timeline{Step: time.Millisecond, Ops: []traces.Op{{Name: "head"}}, Ranks: []traces.Rank{{
		Lanes: []traces.Lane{{Name: "compute", Spans: []traces.Span{{End: time.Millisecond, Cause: traces.None}}}},
	}}}
	var file bytes.Buffer // save it as trace.pftrace, and open that at https://ui.perfetto.dev
	note, err := perfetto.Write(&file, t)
	fmt.Printf("%q %v\n", note, err)
	// Output: "" <nil>
}

func BenchmarkWrite(b *testing.B) {
	tl := sample.Large()
	for b.Loop() {
		if _, err := perfetto.Write(io.Discard, tl); err != nil {
			b.Fatal(err)
		}
	}
}
