package passes_test

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

func TestFastPathOnPublishedRuns(t *testing.T) {
	dir := testenv.Shared(t, "data", "runs")
	runs, _ := filepath.Glob(filepath.Join(dir, "*.yaml"))
	if len(runs) != 105 {
		t.Fatalf("found %d runs, want 105", len(runs))
	}
	for _, path := range runs {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			job, err := spec.Load(path)
			if err != nil {
				t.Fatal(err)
			}
			full := compile(t, job)
			fast, err := new(passes.Planner).Estimate(full.Job)
			if err != nil {
				t.Fatal(err)
			}
			off := fast.StepTime.Seconds()/full.Timeline.Step.Seconds() - 1
			t.Logf("time %+.2f%%, memory %+.2f%%", 100*off, 100*(float64(fast.PeakMemory)/float64(full.Summary.PeakMemory)-1))
			if math.Abs(off) > 0.02 {
				t.Errorf("the fast path gives %v, and the full replay %v", fast.StepTime, full.Timeline.Step)
			}
		})
	}
}
