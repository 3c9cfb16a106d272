package measured

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/klauspost/compress/gzip"
	"github.com/parquet-go/parquet-go"

	"github.com/pipec-dev/pipec/traces/chrome"
)

// describe writes out all that a trace holds but its notes.
func describe(tr *Trace) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s, %d stages\n", tr.Format, tr.Stages)
	for i, rank := range tr.Ranks {
		fmt.Fprintln(&b, rank.Name, tr.Steps[i], rank.Actions)
		for _, lane := range rank.Lanes {
			for _, s := range lane.Spans {
				op := tr.Ops[s.Op]
				fmt.Fprintf(&b, "  %s: %v-%v %s %s %s s%d m%d %dB\n", lane.Name, s.Start, s.End, op.Name, op.Kind, op.Traffic, op.Stage, s.Microbatch, op.Bytes)
			}
		}
	}
	return b.String()
}

func read(t testing.TB, opts Options, paths ...string) *Trace {
	t.Helper()
	tr, err := Read(context.Background(), paths, opts)
	if err == nil {
		err = tr.Check()
	}
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

func save(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func zipped(data []byte) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write(data)
	_ = w.Close()
	return b.Bytes()
}

const kernelTable = "npu_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv"

func TestFormats(t *testing.T) {
	for name, want := range map[string]struct{ trace, note string }{
		"kineto.json": {`PyTorch Kineto, 3 stages
rank 1 [{7 0s 350µs}] [1F0 1B0]
  stream 7: 0s-100µs Cijk_Alik_Bljk_BBS matmul other s1 m0 0B
  stream 7: 120µs-320µs 核_mystery other other s1 m0 0B
  stream 20: 100µs-130µs ncclDevKernel_SendRecv send pp s1 m0 0B
  stream 20: 300µs-350µs ncclDevKernel_SendRecv all_to_all other s1 m0 2048B
  stream 7 copies: 360µs-364µs Memcpy DtoH copy other s-1 m-1 0B
`, "missing here: ranks 0 and 2-3"},
		"trace_view.json": {`Ascend profiler, 0 stages
rank 0 [{3 0s 140.002µs}] []
  stream 2: 0s-100.001µs aclnnMatmul_MatMulV3 matmul other s-1 m-1 0B
  HCCL: 100.002µs-140.002µs hcom_batchSendRecv send_recv pp s-1 m-1 16B
`, "1 waits"},
		"npu_ascend_pt": {`Ascend profiler, 0 stages
rank 2 [{3 0s 140.002µs}] []
  stream 2: 0s-100.001µs aclnnMatmul_MatMulV3 matmul other s-1 m-1 112B
  HCCL: 100.002µs-140.002µs hcom_batchSendRecv send_recv pp s-1 m-1 0B
`, "missing here: ranks 0-1"},
		"straggler.csv": {`StragglerAnalysis, 2 stages
rank 0 [{5 0s 11ms}] [0F0]
  compute: 0s-10ms forward action other s0 m0 0B
  send: 10ms-11ms send_forward send pp s0 m0 0B
rank 1 [{5 0s 23ms}] [1F0]
  compute: 11ms-21ms forward action other s1 m0 0B
  compute: 21ms-23ms optimizer optimizer other s-1 m-1 0B
  receive: 0s-11ms recv_forward receive pp s1 m0 0B
`, ""},
		"chunks.json": {`Chrome trace of actions, 3 stages
rank 0 [{0 0s 17µs}] [0F0 2F0]
  compute: 0s-5µs forward action other s0 m0 0B
  compute: 12µs-17µs forward action other s2 m0 0B
rank 1 [{0 6µs 11µs}] [1F0]
  compute: 6µs-11µs forward action other s1 m0 0B
`, ""},
		"primus": {"Primus, 4 stages\nrank 1 [{1 0s 8ms} {2 8ms 9ms}] [1F0 1F1 3F0 3F1 3B0 3B1 1B0 1B1 1F0]\n", "missing here: rank 0."},
	} {
		tr := read(t, Options{}, filepath.Join("testdata", name))
		if got := describe(tr); !strings.HasPrefix(got, want.trace) {
			t.Errorf("%s reads as\n%s\nwant\n%s", name, got, want.trace)
		}
		if notes := strings.Join(tr.Notes, "\n"); !strings.Contains(notes, want.note) || want.note == "" && notes != "" {
			t.Errorf("%s has the notes %q, want %q", name, notes, want.note)
		}
	}
}

func TestParquetReadsAsItsCSVDoes(t *testing.T) {
	type row struct {
		Rank   int64   `parquet:"rank"`
		Step   int32   `parquet:"step"`
		Type   string  `parquet:"optype"`
		Start  float64 `parquet:"start_ts"`
		Length float32 `parquet:"duration"`
		Batch  int64   `parquet:"mb_id"`
		Stage  int64   `parquet:"gmc"`
	}
	var b bytes.Buffer
	if err := parquet.Write(&b, []row{{0, 5, "forward-compute", 0, 0.5, 0, 0}, {1, 5, "forward-compute", 0.5, 0.25, 0, 1}}); err != nil {
		t.Fatal(err)
	}
	csv := "rank,step,optype,start_ts,duration,mb_id,gmc\n0,5,forward-compute,0,0.5,0,0\n1,5,forward-compute,0.5,0.25,0,1\n"
	want := describe(read(t, Options{}, save(t, "a", []byte(csv))))
	for _, data := range [][]byte{b.Bytes(), zipped(b.Bytes())} {
		if got := describe(read(t, Options{}, save(t, "b", data))); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
	if _, err := Read(t.Context(), []string{save(t, "c", b.Bytes()[:b.Len()-9])}, Options{}); err == nil || !strings.Contains(err.Error(), "cut off") {
		t.Errorf("a cut-off file gives %v", err)
	}
}

func TestOwnTraceReadsBack(t *testing.T) {
	tr := read(t, Options{}, "testdata/timers.csv")
	var b bytes.Buffer
	if _, err := chrome.Write(&b, tr.Timeline, chrome.Options{}); err != nil {
		t.Fatal(err)
	}
	back := read(t, Options{}, save(t, "trace.json.gz", zipped(b.Bytes())))
	if back.Format != "pipec" || back.Stages != 2 || len(back.Steps[1]) != 2 || back.Step != tr.Step {
		t.Errorf("it reads back as\n%s", describe(back))
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16LE := func(s string) string {
		b := []byte{0xff, 0xfe}
		for _, u := range utf16.Encode([]rune(s)) {
			b = append(b, byte(u), byte(u>>8))
		}
		return string(b)
	}
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	anyFile := map[string]func(string) string{
		"gzip": func(s string) string { return string(zipped([]byte(s))) }, "UTF-16": utf16LE, "CRLF": replace("\n", "\r\n"),
		"mark": func(s string) string { return "\ufeff" + s }, "blank rows": replace("\n", "\n\n"), "no last newline": strings.TrimSpace,
		"whole numbers with a point": replace(`"rank": 1,`, `"rank": 1.0,`, `"microbatch": 0,`, `"microbatch": 0.0,`, "forward,0,", "forward,0.0,"),
		"numbers as text":            replace(`"rank": 1,`, `"rank": "1",`, `"dur": 5,`, `"dur": "5",`),
	}
	tables := map[string]func(string) string{
		"semicolons": replace(",", ";"), "tabs": replace(",", "\t"), "spaces": replace(",", ", "), "capitals": strings.ToUpper, "CR": replace("\n", "\r"),
		"title":        func(s string) string { return "Timers of Tuesday's run\n\n" + s },
		"quoted":       func(s string) string { return regexp.MustCompile(`[^,\n]+`).ReplaceAllString(s, `"$0"`) },
		"digit groups": replace(",1000,", `,"1,000",`, ",1010\n", ",\"1,010\"\n"),
		"other names":  replace("microbatch", "Micro-batch", "start_ms", "Start (ms)", "forward,", "F,"),
	}
	for _, name := range []string{"timers.csv", "straggler.csv", "kineto.json", "trace_view.json", "chunks.json", kernelTable} {
		data := fixture(t, name)
		want := describe(read(t, Options{}, save(t, "plain", data)))
		for _, variations := range []map[string]func(string) string{anyFile, tables} {
			for how, vary := range variations {
				if got := describe(read(t, Options{}, save(t, "轨迹 "+how, []byte(vary(string(data)))))); got != want {
					t.Errorf("%s with %s reads as\n%s\nwant\n%s", name, how, got, want)
				}
			}
			if name != "timers.csv" && name != "straggler.csv" {
				break
			}
		}
	}
}

// Wherever a file is cut, it gives an error or a warning, and some of its events unchanged.
func TestCutOff(t *testing.T) {
	for _, name := range []string{"kineto.json", "chunks.json"} {
		data, gave := fixture(t, name), 0
		for n := 0; n < len(data)-2; n += 37 {
			tr, err := Read(t.Context(), []string{save(t, name, data[:n])}, Options{})
			if err == nil && !strings.Contains(strings.Join(tr.Notes, ""), "is cut off") {
				t.Errorf("%s cut at %d has the notes %q", name, n, tr.Notes)
			} else if err == nil {
				gave++
			}
		}
		if gave < 5 {
			t.Errorf("only %d cuts of %s gave what they hold", gave, name)
		}
	}
	rows := []byte("rank,phase,microbatch,start_us,duration_us\n")
	for i := range 60_000 { // more than one batch
		rows = fmt.Appendf(rows, "0,forward,%d,%d,7\n", i, 10*i)
	}
	whole := zipped(rows)
	for _, data := range [][]byte{whole[:len(whole)*9/10], rows[:len(rows)-6]} {
		tr := read(t, Options{}, save(t, "t", data))
		spans := tr.Ranks[0].Lanes[0].Spans
		if last := spans[len(spans)-1]; len(tr.Notes) != 1 || len(spans) < 50_000 || last.End != 10_000*time.Duration(len(spans))-3000 {
			t.Errorf("%d spans end at %v, with the notes %q", len(spans), last.End, tr.Notes)
		}
	}
	_, err := Read(t.Context(), []string{save(t, "t", append(rows, "0,forwrd,0,0,1\n"...))}, Options{})
	if err == nil || !strings.Contains(err.Error(), ":60002:") {
		t.Errorf("the error is %v, want one at line 60002", err)
	}
}

func TestBadInput(t *testing.T) {
	const header = "rank,phase,microbatch,start_ms,end_ms\n"
	for content, want := range map[string]string{
		"":                                     "the file is empty",
		"0F0,0B0\n1F0,1B0\n":                   "not a trace",
		`{"model": {"a": 1}}`:                  "not a trace",
		header:                                 "holds no event",
		header + "0,F,0,5,4\n":                 "ends 1ms before it starts",
		header + "0,F,,1,2\n":                  "lacks its stage or its micro-batch",
		header + "0,F,0,1e30,2":                "too large for a time",
		header + "0,forwrd,0,0,1\n0,F,x,0,1\n": `(?s):2: .*Did you mean forward.*:3: microbatch`,
		header + "0,F,9999999,0,1\n":           "must be below 1048576",
		"rank;phase;microbatch;start_ms;end_ms\n0;F;0;1,5;2\n0;F;1;2.5;3\n":                "decimal comma",
		"rank,phase,microbatch,start,end\n0,F,0,1,2\n":                                     "no column start_s, start_ms, start_us or start_ns",
		`[{"ph": "X", "name": "work", "ts": 1, "dur": 2}]`:                                 "Name each action forward or backward",
		`[{"ph": "X", "name": "forward" "ts" 1}]`:                                          "byte 36: the JSON is damaged",
		`{"1": {"fwd_start": [1], "fwd_end": []}}`:                                         "call it pp_rank_N.json",
		string(zipped([]byte(`{"traceEvents": [` + strings.Repeat(`{"ph":"i"},`, 7<<20)))): "unzips to over 250 times",
	} {
		path := save(t, "input", []byte(content))
		if _, err := Read(t.Context(), []string{path}, Options{}); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("%.60q gives %v, want %s", content, err, want)
		}
		if strings.HasPrefix(want, "not a trace") && Is(path) {
			t.Errorf("%q is taken for a trace", content)
		}
	}
	twin := save(t, "twin.csv", fixture(t, "timers.csv"))
	for want, paths := range map[string][]string{
		"both hold rank 0": {"testdata/timers.csv", twin}, "name the files of one run": {"testdata/timers.csv", "testdata/kineto.json"},
		"holds no trace": {t.TempDir()}, "nowhere": {"nowhere"},
	} {
		if _, err := Read(t.Context(), paths, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gives %v, want %s", paths, err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Read(ctx, []string{twin}, Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("after Ctrl-C the error is %v", err)
	}
}

func TestRulesAndProgress(t *testing.T) {
	var done, total int64
	opts := Options{Rules: []string{"MYSTERY$ = all_reduce", "^Memcpy=ignore"}, Progress: func(d, t int64) { done, total = d, t }}
	tr := read(t, opts, "testdata/kineto.json")
	got := describe(tr) + fmt.Sprint(tr.Notes, tr.Skipped)
	if !strings.Contains(got, "核_mystery all_reduce") || strings.Contains(got, "Memcpy") || !strings.Contains(got, "leave out 1 events") || !strings.Contains(got, "{fan 1 2µs}") {
		t.Error(got)
	}
	if size := int64(len(fixture(t, "kineto.json"))); done != size || total != size {
		t.Errorf("progress ends at %d of %d, want %d", done, total, size)
	}
	for rule, want := range map[string]string{"x": "PATTERN=CLASS", "x=com": "Did you mean comm", "(=comm": "missing closing"} {
		if _, err := Read(t.Context(), []string{"testdata/kineto.json"}, Options{Rules: []string{rule}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the rule %s gives %v, want %s", rule, err, want)
		}
	}
}

func TestAscendFoldersGiveEachRankOnce(t *testing.T) {
	root := t.TempDir()
	if err := errors.Join(
		os.CopyFS(filepath.Join(root, "a_ascend_pt"), os.DirFS("testdata/npu_ascend_pt")),
		os.WriteFile(filepath.Join(root, "a_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"), fixture(t, "trace_view.json"), 0o600),
		os.Mkdir(filepath.Join(root, "b_ascend_pt"), 0o700),
		os.WriteFile(filepath.Join(root, "stdout.txt"), []byte("loss 2.5"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	tr := read(t, Options{}, root)
	notes := strings.Join(tr.Notes, "\n")
	for _, want := range []string{"b_ascend_pt has no kernel_details.csv", "not traces: stdout.txt", "trace_view is not read"} {
		if len(tr.Ranks) != 1 || !strings.Contains(notes, want) {
			t.Errorf("%d ranks, and the notes lack %q:\n%s", len(tr.Ranks), want, notes)
		}
	}
}

func TestStepsAreFoundWithoutAColumn(t *testing.T) {
	bare := regexp.MustCompile(`(?m)^\w+,`).ReplaceAll(fixture(t, "timers.csv"), nil)
	if got := fmt.Sprint(read(t, Options{}, save(t, "t.csv", bare)).Steps); got != "[[{0 0s 62ms} {1 1s 1.0625s}] [{0 11ms 41ms} {1 1.011s 1.041s}]]" {
		t.Error(got)
	}
}

// Whatever is read must be a sound timeline.
func FuzzRead(f *testing.F) {
	for _, name := range []string{"timers.csv", "straggler.csv", "kineto.json", "trace_view.json", "chunks.json", "primus/pp_rank_1.json", kernelTable} {
		f.Add(fixture(f, name))
	}
	path := filepath.Join(f.TempDir(), "pp_rank_0")
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if tr, err := Read(t.Context(), []string{path}, Options{}); err == nil {
			if err := tr.Check(); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestAClockThatStartsAgainNeedsNoStepColumn(t *testing.T) {
	rows := "0,F,0,0,10\n0,F,1,10,20\n0,B,0,20,40\n0,B,1,40,60\n"
	tr := read(t, Options{}, save(t, "t.csv", []byte("rank,phase,microbatch,start_ms,end_ms\n"+rows+rows)))
	if got, want := fmt.Sprint(tr.Steps[0], tr.Ranks[0].Actions, tr.Notes), "[{0 0s 60ms} {1 60ms 120ms}] [0F0 0F1 0B0 0B1 0F0 0F1 0B0 0B1] []"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheFirstOverlapIsPlaced(t *testing.T) {
	tr := read(t, Options{}, save(t, "t.csv", []byte("rank,stage,phase,microbatch,start_ms,end_ms\n3,0,F,0,0,10\n3,1,F,0,6,20\n3,1,B,0,15,30\n")))
	if len(tr.Notes) != 1 || !strings.Contains(tr.Notes[0], "on rank 3, 0F0 runs 4.00 ms into 1F0") {
		t.Errorf("the notes are %q", tr.Notes)
	}
}

func TestARuleThatMatchesNothingIsTold(t *testing.T) {
	notes := fmt.Sprint(read(t, Options{Rules: []string{"mystery=comm", "absent=comm", "^Memcpy=ignore"}}, "testdata/kineto.json").Notes)
	if strings.Count(notes, "classifies no kernel") != 1 || !strings.Contains(notes, "absent") {
		t.Errorf("the notes are %s", notes)
	}
}

func TestMicrobatchNumbersMayRunOnAcrossSteps(t *testing.T) {
	for _, second := range []int{100, 0} { // when the second step starts on the clock
		rows := "rank,phase,microbatch,start_ms,duration_ms\n"
		for step, at := range []int{0, second} {
			for k := range 2 {
				mb, at := 2*step+k, at+10*k
				rows += fmt.Sprintf("0,F,%d,%d,10\n1,F,%[1]d,%[3]d,10\n", mb, at, at+10)
			}
			for k := range 2 {
				mb, at := 2*step+k, at+10*k
				rows += fmt.Sprintf("1,B,%d,%d,10\n0,B,%[1]d,%[3]d,10\n", mb, at+30, at+40)
			}
			rows += fmt.Sprintf("0,optimizer,,%d,40\n", at+60)
		}
		tr := read(t, Options{}, save(t, "t.csv", []byte(rows)))
		if got := fmt.Sprint(tr.Steps[0], tr.Ranks[1].Actions); got != "[{0 0s 100ms} {1 100ms 200ms}] [1F0 1F1 1B0 1B1 1F0 1F1 1B0 1B1]" || len(tr.Notes) != 1 {
			t.Errorf("got %s, with the notes %q", got, tr.Notes)
		}
	}
}

func TestATraceOfSeveralFilesIsNotNamedAfterOne(t *testing.T) {
	var paths []string
	for rank, want := range []string{"0.csv", "0.csv and 1.csv", "0.csv and 2 other files"} {
		paths = append(paths, save(t, fmt.Sprint(rank, ".csv"), fmt.Appendf(nil, "rank,phase,microbatch,start_ms,end_ms\n%d,F,0,0,1\n", rank)))
		if got := read(t, Options{}, paths...).Name; got != want {
			t.Errorf("the name is %q, want %q", got, want)
		}
	}
}
