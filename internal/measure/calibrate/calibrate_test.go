package calibrate

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/chrome"
	"github.com/pipec-dev/pipec/traces/measured"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func within(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got/want-1) <= tolerance) {
		t.Errorf("%s is %.5g, want %.5g within %g%%", what, got, want, 100*tolerance)
	}
}

func denseJob(sets ...string) *spec.Job {
	return must(spec.Parse("job.yaml", []byte(`
model: {layers: 8, hidden: 4096, heads: 32, ffn: 11008, vocab: 32000}
training: {seq: 4096, global_batch: 16}
parallel: {tp: 2, pp: 4, dp: 2}
passes: {balance: even, schedule: 1f1b, recompute: none, swap: none}
`), append([]string{testenv.FrozenDevice(), "cluster.devices_per_node=8"}, sets...)...))
}

func traceOf(t *testing.T, content string) *measured.Trace {
	path := filepath.Join(t.TempDir(), "trace")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return must(measured.Read(t.Context(), []string{path}, measured.Options{}))
}

func step(job *spec.Job, rules []spec.CostRule) float64 {
	return must(passes.Compile(withCosts(job, rules))).Timeline.Step.Seconds()
}

// rule returns the fitted rule with the selectors of want.
func rule(t *testing.T, r *Result, want spec.CostRule) spec.CostRule {
	t.Helper()
	i := slices.IndexFunc(r.Costs.Rules, func(r spec.CostRule) bool {
		return r.Kind == want.Kind && r.Phase == want.Phase && r.Unit == want.Unit && r.Span == want.Span
	})
	if i < 0 {
		t.Fatalf("no rule like %+v in\n%s", want, r.File())
	}
	return r.Costs.Rules[i]
}

func TestChangedCostsAreRecoveredFromOwnTrace(t *testing.T) {
	changed := []spec.CostRule{
		{Kind: "matmul", Scale: 1.3}, {Kind: "attention", Phase: "backward", Scale: 0.7}, {Kind: "norm", Unit: "head", Scale: 3},
		{Kind: "all_gather", Span: "intra", Scale: 2, LatencyScale: 1},
	}
	var b strings.Builder
	must(chrome.Write(&b, must(passes.Compile(withCosts(denseJob(), changed))).Timeline, chrome.Options{}))
	r := must(Fit(t.Context(), denseJob(), Inputs{Trace: traceOf(t, b.String())}))
	for _, want := range append(changed, spec.CostRule{Kind: "rope", Scale: 1}) {
		within(t, want.Kind, rule(t, r, want).Scale, want.Scale, 0.02)
	}
	other := denseJob("parallel.pp=2", "parallel.dp=4", "training.micro_batch=2")
	within(t, "another plan's step", step(other, r.Costs.Rules), step(other, changed), 0.005)

	path := filepath.Join(t.TempDir(), "costs.yaml")
	if err := os.WriteFile(path, r.File(), 0o600); err != nil {
		t.Fatal(err)
	}
	within(t, "the step through the file", must(passes.Compile(denseJob("costs="+path))).Timeline.Step.Seconds(), r.After.Seconds(), 1e-9)
}

func TestChangedCostsAreRecoveredFromStageTimes(t *testing.T) {
	changed := []spec.CostRule{
		{Kind: "compute", Phase: "forward", Unit: "head", Scale: 2}, {Kind: "compute", Phase: "forward", Scale: 1.2}, {Kind: "compute", Phase: "backward", Scale: 1.5},
	}
	for _, recompute := range []string{"none", "full"} {
		job := denseJob("passes.recompute=" + recompute)
		csv := "rank,phase,microbatch,start_ns,end_ns\n"
		for i, rank := range must(passes.Compile(withCosts(job, changed))).Timeline.Ranks {
			for _, a := range rank.Actions {
				if a.Phase != traces.Update {
					csv += fmt.Sprintf("%d,%s,%d,%d,%d\n", i, a.Phase, a.Microbatch, a.Start, a.End)
				}
			}
		}
		r := must(Fit(t.Context(), job, Inputs{Trace: traceOf(t, csv)}))
		for _, want := range changed {
			within(t, want.Unit+" "+want.Phase, rule(t, r, want).Scale, want.Scale, 0.02)
		}
		if _, err := Fit(t.Context(), denseJob("parallel.pp=2"), Inputs{Trace: traceOf(t, csv)}); err == nil || !strings.Contains(err.Error(), "has 4 stages, and the job 2") {
			t.Errorf("another job's trace gives %v", err)
		}
	}
}

func TestATraceThatTheJobDoesNotExplainIsTold(t *testing.T) {
	job := func(batch string) *spec.Job {
		return denseJob("parallel.tp=1", "parallel.pp=1", "parallel.dp=1", "training.global_batch="+batch)
	}
	const csv = "rank,phase,microbatch,start_s,end_s\n0,F,0,0,1\n0,B,0,1,3\n"
	for _, c := range []struct{ batch, rows, want string }{
		{"1", "", ""}, {"2", "", "2 in the job and 1 in the trace"}, {"1", "0,optimizer,,3,4\n", "the trace's is 4.00 s"},
	} {
		r := must(Fit(t.Context(), job(c.batch), Inputs{Trace: traceOf(t, csv+c.rows)}))
		if got := strings.Join(r.Warnings, ""); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%+v gives the warnings %q", c, r.Warnings)
		}
	}
	var b strings.Builder
	must(chrome.Write(&b, must(passes.Compile(denseJob("training.seq=1280"))).Timeline, chrome.Options{}))
	if _, err := Fit(t.Context(), denseJob(), Inputs{Trace: traceOf(t, b.String())}); err == nil || !strings.Contains(err.Error(), "another model") {
		t.Errorf("the trace of another job gives %v", err)
	}
}

// A Kineto trace has names and no shapes. This one is the job's own first rank, with slower attention.
func TestKernelsWithoutShapes(t *testing.T) {
	job := denseJob("passes.overlap=none")
	timeline := must(passes.Compile(withCosts(job, []spec.CostRule{{Kind: "attention", Phase: "backward", Scale: 1.4}, {Kind: "all_gather", Scale: 3}}))).Timeline
	events := `{"traceEvents": [`
	for _, lane := range timeline.Ranks[0].Lanes {
		for _, s := range lane.Spans {
			op := timeline.Ops[s.Op]
			name := cmp.Or(map[string]string{"activation": "silu", "lookup": "embedding", "add": "functor_add"}[op.Kind], op.Kind)
			if lane.Kind == traces.Transfer {
				name = "ncclKernel_" + name
			} else if lane.Kind != traces.Compute {
				continue
			} else if op.Phase == traces.Dx {
				name += "_bwd"
			}
			events += fmt.Sprintf(`{"ph": "X", "cat": "kernel", "name": %q, "pid": 0, "tid": %q, "ts": %de-3, "dur": %de-3, "args": {"In msg nelems": %d, "dtype": "Byte"}},`,
				name, lane.Name, s.Start, s.End-s.Start, op.Bytes)
		}
	}
	r := must(Fit(t.Context(), job, Inputs{Trace: traceOf(t, events+"]}")}))
	for _, want := range []spec.CostRule{
		{Kind: "attention", Phase: "backward", Scale: 1.4}, {Kind: "attention", Phase: "forward", Scale: 1}, {Kind: "matmul", Scale: 1},
		{Kind: "all_gather", Span: "intra", Scale: 3},
	} {
		within(t, want.Kind, rule(t, r, want).Scale, want.Scale, 0.03)
	}
}

func TestOneAscendRankPredictsTheOther(t *testing.T) {
	read := func(rank string) *measured.Trace {
		return must(measured.Read(t.Context(), []string{testenv.Shared(t, "data/traces/ascend/pp2_dp2_qwen3", rank)}, measured.Options{}))
	}
	job := must(spec.Load("testdata/qwen3-0.6b.yaml"))
	r := must(Fit(t.Context(), job, Inputs{Trace: read("rank_0_ascend_pt")}))
	var layers, whole float64
	eachOp(must(passes.Compile(withCosts(job, r.Costs.Rules))).Program, 1, func(op *ir.Op, _, count int) {
		if seconds := float64(count) * op.Cost.Time.Seconds(); op.Kind.Computes() {
			if whole += seconds; strings.HasPrefix(op.Unit, "layer") && op.Phase != ir.Update {
				layers += seconds
			}
		}
	})
	// On rank 2 each micro-batch runs from a receive to a send. The head is in its middle, from the
	// final norm before the first kernel of the vocabulary's width to that norm's gradient after the last.
	last := read("rank_2_ascend_pt")
	spans := last.Ranks[0].Lanes[0].Spans
	var measuredLayers, measuredWhole float64
	var sends []traces.Span
	for _, s := range last.Ranks[0].Lanes[len(last.Ranks[0].Lanes)-1].Spans {
		if last.Ops[s.Op].Traffic == traces.PP {
			sends = append(sends, s)
		}
	}
	inHead := false
	for i, s := range spans {
		name := last.Ops[s.Op].Name
		inHead = inHead || i+1 < len(spans) && strings.Contains(last.Ops[spans[i+1].Op].Shape, "151936,1024 -> 4096,151936")
		if measuredWhole += (s.End - s.Start).Seconds(); !inHead && s.Start > sends[0].Start && s.End <= sends[2].End {
			measuredLayers += (s.End - s.Start).Seconds()
		}
		inHead = inHead && !strings.Contains(name, "RmsNormGrad")
	}
	t.Logf("rank 2: layers %.1f ms predicted, %.1f measured; in all %.1f and %.1f", 1e3*layers, 1e3*measuredLayers, 1e3*whole, 1e3*measuredWhole)
	within(t, "rank 2's kernels", measuredWhole, 0.40044826, 1e-3)
	within(t, "the layers", layers, measuredLayers, 0.05)
	within(t, "the whole rank", whole, measuredWhole, 0.15)
}
