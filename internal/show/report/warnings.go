package report

import (
	"strings"

	"github.com/pipec-dev/pipec/internal/base/finding"
	"github.com/pipec-dev/pipec/internal/base/footprint"
	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// The shares above which the report warns.
const (
	hostBound  = 0.25 // of a step, spent waiting for launches
	nearlyFull = 0.98 // of the device's memory, in use
)

// Findings lists what a user should know about the compile of a job, starting with what loading it found.
func Findings(given *spec.Job, result *passes.Result) finding.List {
	list := finding.List(given.Findings())
	addFramework(&list, result.Job)
	device := &given.Cluster.Device
	if given.Training.DType == "fp8" && device.FP8TFLOPS == 0 {
		list.Addf("no-such-type", "training.dtype is fp8, which %s does not have: its matmuls are priced at the 16-bit rate", device.Name).
			About("training.dtype").Mend("training.dtype=bf16")
	}
	if given.Model.MoE != nil && given.Passes.Dispatch.Value == "deepep" && !device.DeepEP {
		list.Addf("no-such-kernel", "passes.dispatch is deepep, whose kernels %s does not have: this is what they would do on its links", device.Name).
			About("passes.dispatch").Mend("passes.dispatch=auto")
	}
	if costs := given.Costs; costs != nil && costs.Device != "" && !strings.EqualFold(costs.Device, device.Name) {
		list.Addf("foreign-costs", "costs were measured on %s, and the job's device is %s: their corrections are applied all the same, and may not hold there",
			costs.Device, device.Name).About("costs").Mend("costs=null")
	}
	if waits := result.Summary.Mean.HostWait.Seconds() / result.Summary.Step.Seconds(); waits > hostBound {
		list.Addf("host-bound", "a device waits for its host for %s of the step, so the time rests on launch_us, which follows the software "+
			"more than the chip: calibrate before you compare devices, raise micro_batch or use software.graphs", units.Percent(waits)).About("software.graphs")
	}
	// The planner fills the memory on purpose where it chooses what to recompute, and keeps its own margin.
	used := footprint.Of(result.Job).Used(result.Summary.PeakMemory)
	if result.Fits && given.Passes.Recompute.Set && device.Reserve == 0 && float64(used) > nearlyFull*float64(device.Memory) {
		list.Addf("nearly-full", "the plan leaves only %s of a device free: an allocator that runs short frees its cache and tries again, "+
			"which can make a step several times slower", units.Bytes(int64(device.Memory)-used)).About("passes.recompute")
	}
	if result.Routing.Assumed {
		list.Addf("assumed-routing", "training.routing gives no counts, so the experts' loads are drawn from a log-normal that has its skew").About("training.routing.counts")
	}
	return list
}

// addFramework adds what a plan's framework has against it.
func addFramework(list *finding.List, planned *spec.Job) {
	for _, o := range framework.Objections(planned.Framework, planned) {
		f := list.Addf("framework-objects", "%s: %s %s", o.Key, framework.Title(planned.Framework), o.Reason).About(o.Key)
		if o.Fix != "" {
			f.Mend(o.Fix)
		}
	}
	for _, caveat := range framework.Caveats(planned.Framework, planned) {
		list.Addf("framework-caveat", "%s", caveat)
	}
}
