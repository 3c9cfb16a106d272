package compare_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/study/compare"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

func small(t *testing.T, sets ...string) *input.Input {
	t.Helper()
	in, err := input.Open(t.Context(), []string{testenv.Root("examples", "small.yaml")}, sets)
	if err != nil {
		t.Fatal(err)
	}
	return in
}

func TestThePartsAddUpToTheChangeInStepTime(t *testing.T) {
	r := compare.New(small(t), small(t, "passes.recompute=full", "passes.schedule=gpipe"))
	sum := r.B.Mean.HostWait - r.A.Mean.HostWait
	for _, m := range r.Modules {
		sum += m.B - m.A
	}
	for class := range r.A.Bubbles {
		sum += r.B.Bubbles[class] - r.A.Bubbles[class]
	}
	if r.StepDelta <= 0 || math.Abs(sum/r.StepDelta-1) > 1e-3 {
		t.Errorf("modules and waits change by %v s, and the step by %v s", sum, r.StepDelta)
	}
	if want := (compare.Setting{Key: "passes.schedule", A: "1f1b", B: "gpipe"}); !slices.Contains(r.Settings, want) {
		t.Errorf("the settings are %v", r.Settings)
	}
}

func TestNamesStayText(t *testing.T) {
	a, b := small(t), small(t)
	b.Name = "b\x1b[2J"
	for i := range b.Timeline.Ops {
		b.Timeline.Ops[i].Name = "\x1b]0;x\a"
	}
	if s := compare.New(a, b).Text(5); strings.ContainsAny(s, "\x1b\a") || !strings.Contains(s, `\x1b]0;x`) {
		t.Errorf("%q", s)
	}
}

func TestTheTableFitsTheViewerAt80Columns(t *testing.T) {
	a, b := small(t), small(t, "passes.recompute=full", "passes.schedule=gpipe")
	a.Name, b.Name = "a", "b"
	for line := range strings.SplitSeq(compare.New(a, b).Text(5), "\n") {
		if len([]rune(line)) > 78 {
			t.Errorf("this wraps: %s", line)
		}
	}
}
