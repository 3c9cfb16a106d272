package spec

import (
	"cmp"
	"strings"
)

// Recipe is how the job's matmuls are quantized: training.recipe, or the usual one for its
// type and software. It is empty in half precision.
func (j *Job) Recipe() string {
	switch t := &j.Training; {
	case t.DType == "fp4":
		return cmp.Or(t.Recipe, "nvfp4")
	case t.DType != "fp8":
		return ""
	case j.Software.Name == "torchtitan": // torchao has no other default
		return cmp.Or(t.Recipe, "tensorwise")
	default:
		return cmp.Or(t.Recipe, "delayed")
	}
}

func (r *reporter) checkNumerics() {
	t, recipe := &r.job.Training, r.job.Recipe()
	if recipe == "" {
		for _, key := range [...]struct {
			name string
			set  bool
		}{{"training.recipe", t.Recipe != ""}, {"training.quantized_params", t.QuantizedParams}, {"training.fp8_attention", t.FP8Attention}, {"training.compressed_saves", t.CompressedSaves}} {
			if key.set {
				r.noEffect(key.name, ": training.dtype is "+t.DType+", not fp8 or fp4")
			}
		}
	} else if (recipe == "nvfp4") != (t.DType == "fp4") {
		r.errorf(r.blame("training.recipe", "training.dtype"), "nvfp4 is the recipe of fp4, and the others are those of fp8.", "the recipe %s does not go with dtype %s", recipe, t.DType)
	}
	device := &r.job.Cluster.Device
	if recipe == "nvfp4" && device.FP4TFLOPS == 0 || recipe == "mxfp8" && device.FP8TFLOPS > 0 && device.FP4TFLOPS == 0 {
		r.warnf("no-such-type", "%s has no matrix cores for %s: this is what the recipe would do at the device's nearest rate", device.Name, strings.ToUpper(recipe)).
			About("training.recipe").Mend("training.dtype=fp8", "training.recipe=null")
	}
	if t.Optimizer.Master == "remainder" && t.DType == "fp16" {
		r.errorf("training.optimizer.master", "Use fp32, or train in bf16.", "a remainder is the 16 bits that bf16 lacks, and the weights are fp16")
	}
}
