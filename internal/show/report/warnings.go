package report

import (
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// hostBound is the share of a step spent waiting for launches above which the report warns.
const hostBound = 0.25

func warnings(given *spec.Job, result *passes.Result) []string {
	list := append([]string{}, given.Warnings...)
	for _, o := range framework.Objections(result.Job.Framework, result.Job) {
		list = append(list, o.Key+": "+framework.Title(result.Job.Framework)+" "+o.Reason)
	}
	if given.Training.DType == "fp8" && given.Cluster.Device.FP8TFLOPS == 0 {
		list = append(list, "training.dtype is fp8, which "+given.Cluster.Device.Name+" does not have: its matmuls are priced at the 16-bit rate")
	}
	if given.Model.MoE != nil && given.Passes.Dispatch.Value == "deepep" && !given.Cluster.Device.DeepEP {
		list = append(list, "passes.dispatch is deepep, whose kernels "+given.Cluster.Device.Name+" does not have: this is what they would do on its links")
	}
	if costs := given.Costs; costs != nil && costs.Device != "" && !strings.EqualFold(costs.Device, given.Cluster.Device.Name) {
		list = append(list, "costs were measured on "+text.Printable(costs.Device)+", and the job's device is "+given.Cluster.Device.Name+
			": their corrections are applied all the same, and may not hold there")
	}
	list = append(list, framework.Caveats(result.Job.Framework, result.Job)...)
	if waits := result.Summary.Mean.HostWait.Seconds() / result.Summary.Step.Seconds(); waits > hostBound {
		list = append(list, "a device waits for its host for "+units.Percent(waits)+" of the step, so the time rests on launch_us, "+
			"which follows the software more than the chip: calibrate before you compare devices, or raise micro_batch")
	}
	if result.Routing.Assumed {
		list = append(list, "training.routing gives no counts, so the experts' loads are drawn from a log-normal that has its skew")
	}
	return list
}
