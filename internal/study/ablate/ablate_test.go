package ablate

import (
	"slices"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

func run(t *testing.T, example string, sets ...string) *Result {
	t.Helper()
	job, err := spec.Load(testenv.Root("examples", example), sets...)
	if err != nil {
		t.Fatal(err)
	}
	r, err := Run(t.Context(), job)
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := passes.Compile(job)
	if err != nil {
		t.Fatal(err)
	}
	if last := r.Steps[len(r.Steps)-1].StepTimeS; last != compiled.Timeline.Step.Seconds() {
		t.Errorf("%v: the last step takes %v s, and the job itself %v", sets, last, compiled.Timeline.Step)
	}
	return r
}

func TestEveryPassGainsOnPangu(t *testing.T) {
	steps := run(t, "pangu-ultra-moe.yaml").Steps
	if len(steps) != 7 || steps[0].GainRatio != 0 {
		t.Fatalf("steps: %+v", steps)
	}
	for i, s := range steps[1:] {
		if s.GainRatio <= steps[i].GainRatio {
			t.Errorf("%s gains nothing: %v s after %v s", s.Name, s.StepTimeS, steps[i].StepTimeS)
		}
	}
}

func TestEverySortOfScheduleHasABaseline(t *testing.T) {
	for _, kind := range []string{"gpipe", "zb-2p", "zb-v", "dualpipe", "dualpipe-v", "interleaved-fb", "auto"} {
		steps := run(t, "small.yaml", "passes.schedule="+kind).Steps
		if kind == "zb-v" && !slices.ContainsFunc(steps, func(s Step) bool { return s.Name == "schedule" }) {
			t.Errorf("what zb-v buys is put down to another pass: %+v", steps)
		}
	}
}
