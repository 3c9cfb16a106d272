package search

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
)

func TestSetAndKeepHoldAKey(t *testing.T) {
	t.Parallel()
	sets := []string{"parallel.tp=2", "passes.recompute=full"}
	job := tiny(t, sets...)
	r := run(t, job, Options{Sets: sets, Keep: []string{"Schedule"}, Top: 3})
	for _, row := range r.Results {
		reproduces(t, job, row)
		if row.job.Parallel.TP != 2 || row.job.Passes.Recompute.Value[0] != spec.Full || row.Plan.Schedule != "1f1b" {
			t.Errorf("%v gives tp %d and %+v", row.Set, row.job.Parallel.TP, row.Plan)
		}
	}
	if len(r.Results) < 2 || len(r.Held) != 3 {
		t.Errorf("%d rows, with %v held", len(r.Results), r.Held)
	}
	if _, err := Run(t.Context(), job, Options{Top: 1, Keep: []string{"parallel.tpp"}}); err == nil || !strings.Contains(err.Error(), "parallel.tp") {
		t.Errorf("a misspelt key gives %v", err)
	}
}

func TestShardingIsSearched(t *testing.T) {
	p := newPlans(tiny(t, "training.global_batch=8"), 8, nil)
	for _, want := range []division{{1, 1, 1, 1, 1, 1, 0}, {1, 1, 1, 1, 1, 3, 0}, {1, 1, 1, 1, 1, 3, 2}} {
		if !slices.ContainsFunc(p.sizes, func(s sizes) bool { return s.division == want }) {
			t.Errorf("no plan has %+v", want)
		}
	}
}

func TestPlansKeepToTheFrameworkAndSurviveSkew(t *testing.T) {
	t.Parallel()
	sets := []string{experts, "framework=auto", "model.layers=2", "cluster.devices=2", "parallel.pp=1", "parallel.ep=2", "training.seq=8k", "passes.recompute=auto"}
	roomy := must(passes.Compile(tiny(t, sets...)))(t)
	job := tiny(t, append(sets, "cluster.device.reserve=1GiB", fmt.Sprintf("cluster.device.memory=%dMiB", 1024+roomy.Summary.PeakMemory>>20*98/100))...)
	r := run(t, job, Options{Keep: []string{"parallel"}, Top: 2})
	for _, row := range r.Results {
		skewed := must(passes.Compile(must(row.job.With("training.routing.skew=1.1"))(t)))(t)
		if row != r.Own && !skewed.Fits || row.Framework != "megatron" {
			t.Errorf("%v runs on %q, and fits under skew: %t", row.Set, row.Framework, skewed.Fits)
		}
	}
	if len(r.Results) == 0 || r.SkewMargin != 1.1 {
		t.Errorf("%d rows, at a margin of %v", len(r.Results), r.SkewMargin)
	}
}

func TestNoGainIsClaimedOverAFasterMeasurement(t *testing.T) {
	t.Parallel()
	r := run(t, tiny(t, "measured.step_time=1ms", "training.tokens=1e12"), Options{Keep: []string{"parallel"}, Top: 1})
	page := r.Text(400, "job.yaml", nil)
	if r.GainRatio != 0 || strings.Contains(page, "more throughput") || !strings.Contains(page, "calibrate") {
		t.Error(page)
	}
	if row := r.Results[0]; row.Run.Days <= 0 || row.StepRange[0] >= row.StepTimeS || row.StepRange[1] <= row.StepTimeS || row.TFLOPSPerDevice <= 0 {
		t.Errorf("the best row is %+v", row)
	}
}

func TestLevelRowsPutTheSimplestFirst(t *testing.T) {
	row := func(speed float64, kind schedule.Kind, host int64) *Row {
		job := &spec.Job{Passes: spec.Passes{Schedule: spec.Fixed(spec.Schedule{Kind: kind})}}
		return &Row{Figures: Figures{TokensPerS: speed, Fits: true}, job: job, host: host}
	}
	swaps, zero, plain, slow := row(1000, schedule.OneFOneB, 1), row(998, schedule.ZBV, 0), row(995, schedule.OneFOneB, 0), row(980, schedule.OneFOneB, 0)
	rows := []*Row{swaps, zero, plain, slow}
	if preferSound(rows, nil); !slices.Equal(rows, []*Row{plain, swaps, zero, slow}) || !zero.Level || slow.Level {
		t.Errorf("the first takes %v", rows[0].TokensPerS)
	}
	rows = []*Row{row(1001, schedule.OneFOneB, 160<<30), swaps}
	if preferSound(rows, nil); rows[0] != swaps {
		t.Error("the first swaps far more than one that is level with it")
	}
	rows = []*Row{swaps, zero, plain, slow}
	if preferSound(rows, row(999, schedule.GPipe, 0)); rows[0] != swaps {
		t.Error("the first is slower than the job's own")
	}
}

func TestASweepOfDevicesShowsTimeAgainstCost(t *testing.T) {
	t.Parallel()
	r := run(t, tiny(t, "training.global_batch=8"), Options{Vary: axes(t, "cluster.devices=2,4,8"), Top: 1})
	if len(r.ByDevices) != 3 || r.ByDevices[0].StepTimeS < r.ByDevices[2].StepTimeS || r.ByDevices[0].TokensPerSPerDevice < r.ByDevices[2].TokensPerSPerDevice {
		t.Error(r.Text(120, "job.yaml", nil))
	}
}
