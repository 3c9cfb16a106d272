package passes_test

import (
	"context"
	"errors"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/passes"
)

func TestAReusedPlannerAnswersAsAFreshOne(t *testing.T) {
	var reused passes.Planner
	for _, set := range []string{"name=first", "training.seq=16384", "model.ffn=1024", "model.layers=8", "cluster.device=h100", "training.dtype=fp8",
		"training.flash_attention=false", "cluster.device={from: a100-80g, constants: {matmul_efficiency: 0.5}}", "parallel.tp=2", moe} {
		job := parse(t, plain, set)
		got, err := reused.Estimate(job)
		if want, _ := new(passes.Planner).Estimate(job); err != nil || got != want {
			t.Errorf("%s: %+v (%v), want %+v", set, got, err, want)
		}
	}
}

func TestCompileStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := passes.CompileContext(ctx, parse(t, plain)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestDispatchIsChosenOnEveryTypeOfLayer(t *testing.T) {
	mostlyDense := []string{testenv.FrozenDevice(), "model.moe={experts: 64, top_k: 8, ffn: 512, dense_layers: 4}", "parallel.dp=16", "parallel.ep=16", "training.global_batch=64"}
	auto := compile(t, parse(t, plain, append(mostlyDense, "passes.dispatch=auto")...)).Timeline.Step
	for _, dispatch := range []string{"alltoall", "allgather", "hierarchical", "deepep"} {
		if fixed := compile(t, parse(t, plain, append(mostlyDense, "passes.dispatch="+dispatch)...)).Timeline.Step; fixed < auto {
			t.Errorf("%s takes %v, and auto %v", dispatch, fixed, auto)
		}
	}
}
