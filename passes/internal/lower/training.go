package lower

import (
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// lossScopes is the group whose counts each scope of the balancing loss sums. The others need no transfer.
var lossScopes = map[string]ir.Group{"ep_group": ir.EP, "dp_group": ir.DP}

// Units is the model's units, of which those up to the first trained one need no gradient for their input.
func Units(job *spec.Job) []layers.Unit {
	units, tuning := job.Model.Units(), job.Tuning()
	for i := 0; i+1 < len(units) && tuning.Freezes(units[i].Kind) && units[i].FactsUnder(tuning).Trained == 0; i++ {
		units[i+1].In.Untrained = true
	}
	return units
}

// ShardLevel is the level of ZeRO that says what a device holds and when it sends. A pipeline that does not
// reshard keeps whole weights and gradients from its first micro-batch to its last, which is level 1.
func ShardLevel(job *spec.Job) int {
	if p := &job.Parallel; p.ZeRO == 3 && p.PP > 1 && !job.Reshards() {
		return 1
	}
	return job.Parallel.ZeRO
}
