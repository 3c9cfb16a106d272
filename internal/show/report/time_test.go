package report_test

import (
	"math"
	"testing"
)

// These too were measured by users, in the threads that the scripts are named for. None is in a fit.
// Each case is a launch and its arms. An arm must have the right sign against the launch, and where share
// is not 0, its difference must be within that share of the measured one.
func TestStepsThatUsersMeasured(t *testing.T) {
	type arm struct {
		set         string
		want, share float64
	}
	const (
		full    = "EXTRA=--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
		overlap = "--overlap-moe-expert-parallel-comm"
		llama   = 1775.0 // TFLOP in a device's step, which turns the thread's rates into seconds
	)
	for script, arms := range map[string][]arm{
		"bridge-5094.sh": {{"EXTRA=", 24.71, 0}, {"EXTRA=" + overlap, 20.99, 0}},
		"bridge-5570.sh": {{"EXTRA=", 0.457, 0}},
		"mlm-6429.sh":    {{full, 3.044, 0}, {full + " --delay-wgrad-compute " + overlap, 2.839, 0}},
		"bridge-3107.sh": {
			{"EXTRA=", llama / 704, 0}, {"PP=8", llama / 668, 0}, {"TP=8", llama / 509, 1.0 / 3},
			{"EXTRA=--recompute-granularity selective --recompute-modules mlp", llama / 594, 1.0 / 3},
		},
	} {
		var first float64
		for i, a := range arms {
			got := reported(t, script, a.set).StepTimeS
			if math.Abs(got/a.want-1) > 0.15 {
				t.Errorf("%s with %s takes %.3g s, and was measured at %.3g", script, a.set, got, a.want)
			}
			if i == 0 {
				first = got
			} else if ratio := (got - first) / (a.want - arms[0].want); ratio <= 0 || a.share > 0 && math.Abs(ratio-1) > a.share {
				t.Errorf("in %s, %s makes %.2f times the measured difference", script, a.set, ratio)
			}
		}
	}
}
