package search

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"charm.land/lipgloss/v2"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

func must[T any](v T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return v
	}
}

func example(tb testing.TB, name string, sets ...string) *spec.Job {
	tb.Helper()
	return must(spec.Load(testenv.Root("examples", name+".yaml"), sets...))(tb)
}

// tiny is a job whose every plan compiles in a few milliseconds.
func tiny(tb testing.TB, sets ...string) *spec.Job {
	tb.Helper()
	return must(spec.Parse("tiny.yaml", []byte(`
model: {layers: 5, hidden: 4096, heads: 32, ffn: 14336, vocab: 32000}
training: {seq: 2048, global_batch: 4}
parallel: {pp: 2}
cluster: {device: a100-80g, devices: 4, devices_per_node: 2}
framework: any
passes: {schedule: 1f1b, recompute: none}`), sets...))(tb)
}

func axes(tb testing.TB, args ...string) (list []Axis) {
	tb.Helper()
	for _, arg := range args {
		list = append(list, must(ParseAxis(arg))(tb))
	}
	return list
}

func where(tb testing.TB, args ...string) (list []Test) {
	tb.Helper()
	for _, arg := range args {
		list = append(list, must(ParseTest(arg))(tb))
	}
	return list
}

func run(tb testing.TB, job *spec.Job, o Options) *Result {
	tb.Helper()
	o.Top = cmp.Or(o.Top, DefaultTop)
	return must(Run(tb.Context(), job, o))(tb)
}

func written(tb testing.TB, r *Result, write func(*Result, io.Writer) error) string {
	tb.Helper()
	var b bytes.Buffer
	if err := write(r, &b); err != nil {
		tb.Fatal(err)
	}
	return b.String()
}

// reproduces compiles a row from the settings in its JSON.
func reproduces(t *testing.T, job *spec.Job, row *Row) {
	t.Helper()
	var sets []string
	var object map[string]any
	if err := json.Unmarshal(must(json.Marshal(row.Set))(t), &object); err != nil {
		t.Fatal(err)
	}
	for key, value := range object {
		sets = append(sets, fmt.Sprint(key, "=", value))
	}
	r := must(passes.Compile(must(job.With(sets...))(t)))(t)
	if r.Timeline.Step.Seconds() != row.StepTimeS || r.Summary.PeakMemory != row.PeakMemoryBytes || r.Fits != row.Fits {
		t.Errorf("%v compiles to %v and %d bytes, but its row has %+v", sets, r.Timeline.Step, r.Summary.PeakMemory, row.Figures)
	}
}

const experts = "model.moe={experts: 4, top_k: 2, ffn: 2048}"

func TestEqualsCompilingEveryCandidate(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles some hundreds of candidates")
	}
	t.Parallel()
	for name, c := range map[string]struct {
		job  *spec.Job
		vary []Axis
	}{
		"dense":   {job: tiny(t, "cluster.devices=2")},
		"tight":   {job: tiny(t, "cluster.device.memory=11GiB")},
		"experts": {job: tiny(t, experts, "cluster.devices=2", "model.layers=3", "model.mtp_layers=1", "training.global_batch=2")},
		"sweep": {tiny(t, "cluster.device.memory=16GiB", "training.global_batch=8"),
			axes(t, "model.layers=4:7", "parallel.pp=1,2,4", "training.micro_batch=1,2", "passes.recompute=none,full", "cluster.nic=50Gb/s,400Gb/s")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := run(t, c.job, Options{Vary: c.vary})
			var all []*Row
			for i := range r.search.entries {
				if e := &r.search.entries[i]; !strings.HasPrefix(e.out, cannotRun) {
					if row := r.search.estimatedRow(e); r.search.compile(row) == nil {
						all = append(all, row)
					}
				}
			}
			speeds := func(rows []*Row) (list []float64) {
				for _, row := range rows {
					list = append(list, -row.TokensPerS)
				}
				return slices.Sorted(slices.Values(list))
			}
			for _, row := range r.Results {
				reproduces(t, c.job, row)
			}
			got, want := speeds(slices.DeleteFunc(slices.Clone(r.Results), func(row *Row) bool { return row == r.Own })), speeds(r.search.best(all))
			// The best is exact. Further down, the budget may end before a plan that only a better layout makes fit.
			near := func(a, b float64) bool { return math.Abs(a/b-1) < 0.005 }
			if len(got) < min(len(want), DefaultTop-1) || got[0] != want[0] || !slices.EqualFunc(got, want[:len(got)], near) {
				t.Errorf("the search finds %.0f tokens/s; compiling all %d gives %.0f", got, r.Candidates, want)
			}
			for i, row := range r.Front[1:] {
				if reproduces(t, c.job, row); row.TokensPerS > r.Front[i].TokensPerS || row.PeakMemoryBytes >= r.Front[i].PeakMemoryBytes {
					t.Errorf("the front has %+v after %+v", row.Figures, r.Front[i].Figures)
				}
			}
		})
	}
}

// evaluated returns a search that has weighed its candidates, and compiled none.
func evaluated(t *testing.T, job *spec.Job, o Options) *Result {
	t.Helper()
	o.Top = DefaultTop
	r := &Result{search: must(newSearcher(t.Context(), job, o))(t)}
	r.search.evaluate()
	r.count()
	return r
}

func TestPruningKeepsTheBest(t *testing.T) {
	if testing.Short() {
		t.Skip("evaluates every plan of a large job")
	}
	t.Parallel()
	job := example(t, "gpt-175b", "framework=any")
	best := func(r *Result) (list []int) {
		for _, e := range r.search.sorted(func(e *entry) bool { return e.out == "" }, func(a, b *entry) int { return compare(&a.Figures, &b.Figures) }) {
			list = append(list, e.index)
		}
		return list[:DefaultTop]
	}
	pruned, every := evaluated(t, job, Options{}), evaluated(t, job, Options{Every: true})
	if !slices.Equal(best(pruned), best(every)) || pruned.Evaluated > every.Evaluated/2 {
		t.Errorf("%d candidates give %v, and all %d give %v", pruned.Evaluated, best(pruned), every.Evaluated, best(every))
	}
	for i, e := range every.search.entries {
		if p := pruned.search.entries[i]; e.weighed && e.bound.Seconds() > e.StepTimeS || p.weighed && p.Figures != e.Figures {
			t.Errorf("%v has a bound of %v, and %+v or %+v", every.search.space.values(i), e.bound, e.Figures, p.Figures)
		}
	}
}

// Candidates share tables and parts of jobs, and which of them gets there first must not show.
func TestSweepEqualsEstimatingEachAlone(t *testing.T) {
	t.Parallel()
	for _, vary := range [][]Axis{
		axes(t, "parallel.tp=1,2", "parallel.pp=1,2,3", "parallel.vpp=1,2", "training.micro_batch=1,3", "parallel.zero=1,3", "passes.recompute=none,full", "passes.overlap=none,auto"),
		axes(t, "model.layers=1,2,4", "model.moe.dense_layers=0,1", "passes.recompute=[norm],full", "parallel.dp=1,2", "parallel.ep=1,2", "training.global_batch=4,6"),
		axes(t, "passes.schedule=1f1b,zb-v", "parallel.vpp=null,2", "training.optimizer.offload=true,false", "passes.swap=none,[probs]"),
	} {
		s := evaluated(t, tiny(t, experts, "passes.schedule=interleaved"), Options{Vary: vary}).search
		for _, e := range s.entries {
			var want entry
			if job, err := s.space.(*sweep).load(e.index); err != nil {
				want.refuse(err)
			} else {
				s.weigh(&want, job, new(passes.Planner), 0)
			}
			if e.out != want.out || e.example != want.example || e.Figures != want.Figures {
				t.Errorf("%v gives %+v in the sweep, and %+v alone", s.space.values(e.index), e, want)
			}
		}
	}
}

// Plans share their layers' floors, and which of them gets there first must not show.
func TestSharedBoundsEqualEachAlone(t *testing.T) {
	t.Parallel()
	s := must(newSearcher(t.Context(), tiny(t, experts, "cluster.device=h100", "training.dtype=fp8", "cluster.devices=8", "training.global_batch=8"), Options{}))(t)
	shared := s.plans.bounds(new(passes.Planner))
	for i := range s.entries {
		got, _ := shared(i)
		if want, _ := s.plans.bounds(new(passes.Planner))(i); got != want {
			t.Fatalf("%v has a bound of %+v among the others, and %+v alone", s.space.values(i), got, want)
		}
	}
}

func TestThreadCountChangesNothing(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	var all [][]string
	for _, threads := range []int{1, 7} {
		runtime.GOMAXPROCS(threads)
		r := evaluated(t, tiny(t, experts, "cluster.devices=32", "training.global_batch=64", "training.seq=8k"), Options{})
		if !slices.ContainsFunc(r.search.entries, func(e entry) bool { return e.out == tooSlow }) {
			t.Fatal("nothing was pruned")
		}
		all = append(all, strings.Split(written(t, r, (*Result).writeCSV), "\n"))
	}
	if len(all[0]) != len(all[1]) {
		t.Fatalf("one thread gives %d rows, and seven give %d", len(all[0]), len(all[1]))
	}
	for i, row := range all[0] {
		if row != all[1][i] {
			t.Errorf("one thread gives\n%s\nand seven give\n%s", row, all[1][i])
		}
	}
}

func TestShardsMakeTheWhole(t *testing.T) {
	t.Parallel()
	for _, o := range []Options{{}, {Vary: axes(t, "model.hidden=2k:4k:1k", "parallel.pp=1,2,3", "training.micro_batch=1,2"), Where: where(t, "params.total>0.8e9")}} {
		rows := func() []string {
			return strings.Split(strings.TrimSpace(written(t, evaluated(t, tiny(t), o), (*Result).writeCSV)), "\n")[1:]
		}
		whole, parts := rows(), []string(nil)
		for i := range 3 {
			o.Shard = Shard{i + 1, 3}
			parts = append(parts, rows()...)
		}
		if slices.Sort(whole); !slices.Equal(whole, slices.Sorted(slices.Values(parts))) {
			t.Errorf("one run gives\n%q\nand three shards\n%q", whole, parts)
		}
	}
}

func TestWhere(t *testing.T) {
	t.Parallel()
	vary := axes(t, "model.layers=2:5", "cluster.nic=100Gb/s,400Gb/s", "training.dtype=bf16,fp16")
	for test, want := range map[string]int{
		"model.layers>3": 8, "model.layers <= 3": 8, "model.layers!=3": 12, "cluster.nic>20GB/s": 8, "training.dtype=fp16": 8, "microbatches==2": 16,
		"params.total>=1.2B": 8, // 262M, and 243M a layer
		"mfu>99%":            0, "step_time_s<1h": 16, "peak_memory_bytes<1GiB": 0,
	} {
		if got := evaluated(t, tiny(t), Options{Vary: vary, Where: where(t, test)}).fitting; got != want {
			t.Errorf("%s keeps %d candidates, want %d", test, got, want)
		}
	}
}

func TestNothingFits(t *testing.T) {
	t.Parallel()
	job := tiny(t, "cluster.devices=2", "cluster.device.memory=8GiB", "training.global_batch=8")
	for _, o := range []Options{{}, {Where: where(t, "parallel.tp=1")}, {Vary: axes(t, "model.layers=5,6")}} {
		r := run(t, job, o)
		if len(r.Results) > 0 || r.NearestMiss == nil || r.NearestMiss.Fits || r.SmallestCluster == nil || !r.SmallestCluster.Fits {
			t.Fatalf("%+v gives %+v", o, r)
		}
		reproduces(t, job, r.NearestMiss)
		reproduces(t, job, r.SmallestCluster)
		if o.Where != nil && r.NearestMiss.set["parallel.tp"] != "1" {
			t.Errorf("the nearest miss fails the test: %v", r.NearestMiss.set)
		}
		for devices := 4; devices < r.SmallestCluster.Devices; devices += 2 {
			smaller := *job
			if smaller.Cluster.Devices = devices; evaluated(t, &smaller, Options{}).fitting > 0 {
				t.Errorf("%d devices would do, but the search says %d", devices, r.SmallestCluster.Devices)
			}
		}
	}
}

func TestInterruptKeepsTheBestSoFar(t *testing.T) {
	t.Parallel()
	for _, vary := range [][]Axis{nil, axes(t, "training.seq=1k:64k:1k")} {
		ctx, stop := context.WithCancel(t.Context())
		r := must(Run(ctx, tiny(t), Options{Top: 2, Vary: vary, Progress: func(phase string, done, _ int) {
			if phase == "weighing" && done == 4 {
				stop()
			}
		}}))(t)
		stop()
		if text := r.Text(80, "job.yaml", nil); !r.Interrupted || len(r.Results) != 2 || !r.Results[0].Estimated || r.Compiled != 0 || !strings.Contains(text, " ~") {
			t.Errorf("after an interrupt:\n%s", text)
		}
		for _, f := range files {
			written(t, r, f.write)
		}
	}
}

func TestTextAndPlot(t *testing.T) {
	t.Parallel()
	job := tiny(t, experts, "name=a<b>&c", "training.global_batch=2", "model.layers=2", "cluster.devices=2")
	for _, vary := range [][]Axis{nil, axes(t, "training.seq=2k"), axes(t, "model.hidden=1k,2k", "passes.overlap=none,[p2p,dp]")} {
		r := run(t, job, Options{Vary: vary, Top: 2})
		for _, width := range []int{72, 80, 120} {
			if text := r.Text(width, "job.yaml", nil); lipgloss.Width(text) > width {
				t.Errorf("wider than %d:\n%s", width, text)
			}
		}
		svg := written(t, r, (*Result).writeSVG)
		if err := xml.Unmarshal([]byte(svg), new(struct{})); err != nil || strings.Contains(svg, "NaN") || !strings.Contains(svg, "h0") {
			t.Errorf("%v\n%s", err, svg)
		}
	}
}

func TestFilesOfAnEarlierSearchAreNamed(t *testing.T) {
	dir, r := t.TempDir(), run(t, tiny(t), Options{Vary: axes(t, "training.seq=1k,2k")})
	for _, c := range [][2]string{{"csv", ""}, {"all", ""}, {"csv,svg", "best.yaml and search.json"}, {"none", ""}} {
		notes := must(r.Write(dir, must(ParseEmit(c[0]))(t), nil))(t).Notes
		if _, stale, _ := strings.Cut(strings.Join(notes, ""), "an earlier search left "); stale != c[1] {
			t.Errorf("--emit %s notes %q", c[0], notes)
		}
	}
}

func TestReserveAboveTheMemory(t *testing.T) {
	r := run(t, tiny(t, "cluster.device.reserve=3GiB"), Options{Vary: axes(t, "cluster.device.memory=2GiB")})
	if page := r.Text(200, "tiny.yaml", nil); !strings.Contains(page, "cluster.device.reserve, 3.00 GiB") {
		t.Error(page)
	}
}

func TestParseAxis(t *testing.T) {
	for arg, want := range map[string][]string{
		"a=1:3": {"1", "2", "3"}, "a=2k:5k:2k, 7": {"2048", "4096", "7"}, "a=0.1:0.3:0.1": {"0.1", "0.2", "0.3"},
		"a=[x,y],{b: 1, c: 2},'p,q'": {"[x,y]", "{b: 1, c: 2}", "'p,q'"}, `a=C:\order.csv`: {`C:\order.csv`},
		"a": nil, "=1": nil, "a=": nil, "a=1,,2": nil, "a=3:1": nil, "a=1:2:0": nil, "a=1:2:3:4": nil, "a=1:1e12": nil, "a=1:2GiB": nil, "a=1GiB:2GiB": nil,
	} {
		if got, err := ParseAxis(arg); !reflect.DeepEqual(got.Values, want) || (err == nil) != (want != nil) {
			t.Errorf("%s gives %q, %v; want %q", arg, got.Values, err, want)
		}
	}
}

func FuzzArguments(f *testing.F) {
	for _, seed := range []string{"model.hidden=6144:8192:256", "a=[x,y],'z'", "params.total>=690e9", "3/8", "a=1e308:inf"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		if a, err := ParseAxis(arg); err == nil && (len(a.Values) == 0 || len(a.Values) > MaxCandidates || slices.Contains(a.Values, "")) {
			t.Errorf("%q gives %d values", arg, len(a.Values))
		}
		if test, err := ParseTest(arg); err == nil && test.check([]string{test.key}) == nil {
			test.holdsFor(1)
		}
		if s, err := ParseShard(arg); err == nil && !s.has(s.Index) {
			t.Errorf("%q gives %+v", arg, s)
		}
	})
}
