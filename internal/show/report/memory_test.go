package report_test

import (
	"math"
	"slices"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/finding"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/passes"
)

// The figures in this file were measured by users of the frameworks, in the public threads that the scripts are named for.

const mib, gib = 1 << 20, 1 << 30

func compiled(t *testing.T, path string, sets ...string) *report.Report {
	t.Helper()
	job, err := input.Job(path, sets)
	if err != nil {
		t.Fatal(err)
	}
	result, err := passes.Compile(job)
	if err != nil {
		t.Fatal(err)
	}
	return report.New(job, result)
}

func reported(t *testing.T, script string, sets ...string) *report.Report {
	t.Helper()
	return compiled(t, testenv.Shared(t, "cases", "reports", script), append([]string{"cluster.device=h100"}, sets...)...)
}

func within(t *testing.T, what string, got int64, want, share float64) {
	t.Helper()
	if math.Abs(float64(got)/want-1) > share {
		t.Errorf("%s is %.2f GiB, and was measured at %.2f", what, float64(got)/gib, want/gib)
	}
}

func TestMemoryBeyondTheTensors(t *testing.T) {
	const full, overlap = " --recompute-granularity full --recompute-method uniform --recompute-num-layers 1", " --overlap-moe-expert-parallel-comm --delay-wgrad-compute"
	r := reported(t, "mlm-6429.sh", "EXTRA="+full)
	within(t, "allocated memory", r.PeakMemoryBytes, 60154*mib, 0.05)
	within(t, "used memory", r.UsedMemoryBytes, 68973*mib, 0.08)
	within(t, "used memory with the overlap", reported(t, "mlm-6429.sh", "EXTRA="+full+overlap).UsedMemoryBytes, 74803*mib, 0.15)
	r = reported(t, "mlm-6429.sh", "EXTRA="+overlap)
	if r.Fits && !slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.ID == "nearly-full" }) {
		t.Errorf("the run that filled its device is said to use %d bytes, with the warnings %q", r.UsedMemoryBytes, r.Warnings)
	}
}

func TestMemoryOfTheLoss(t *testing.T) {
	for loss, want := range map[string]float64{"unfused": 23.2, "fused": 38.4, "chunked": 2.5} {
		within(t, "the "+loss+" loss", reported(t, "skyrl-1841.sh", "cluster.device=b200", "software.loss="+loss).PeakMemoryBytes, want*gib, 0.15)
	}
}

func TestWhatAModuleSaves(t *testing.T) {
	all := reported(t, "bridge-5570.sh").PeakMemoryBytes
	within(t, "the peak", all, 36.6e9, 0.15)
	frees := func(module string) int64 {
		return all - reported(t, "bridge-5570.sh", "EXTRA=--recompute-granularity selective --recompute-modules "+module).PeakMemoryBytes
	}
	within(t, "what mla_up_proj frees", frees("mla_up_proj"), 0.72e9, 1.0/3)
	// The thread measured 0.68 GB, which is less than the routed experts' activations under even routing. Those are the bound here.
	within(t, "what moe_act frees", frees("moe_act"), 26*2048*6*1408*2, 0.06)
}

func TestMemoryOfOldMegatron(t *testing.T) {
	for log, want := range map[string]float64{"megatron2021-gpt18b-tp4-pp4-v100.log": 26205, "megatron-deepspeed-gpt52b-tp4-pp16-v100.log": 19961} {
		within(t, log, compiled(t, testenv.Shared(t, "data", "launches", log), "cluster.device=v100-32g").PeakMemoryBytes, want*mib, 0.05)
	}
}

func TestDeepSeekV3FitsAsItRan(t *testing.T) {
	if r := compiled(t, testenv.Root("examples", "deepseek-v3.yaml")); !r.Fits {
		t.Errorf("it needs %.1f GiB", float64(r.UsedMemoryBytes)/gib)
	}
}
