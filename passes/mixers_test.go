package passes_test

import (
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/ir"
)

func TestLayersThatShareTensorsTakeEveryOption(t *testing.T) {
	for _, model := range [][]string{
		{mla, indexer, "model.indexer.top_k=2048", "model.pattern=sparse + 2*sparse_reuse"},
		{"model.kv_reuse=2"},
		{"model.residual={kind: attention, block: 2}"},
	} {
		for _, option := range []string{"passes.swap=[attention]", "passes.recompute=full", "passes.recompute=[attention, norm]", "passes.recompute=[by_op]"} {
			r := compile(t, parse(t, plain, append(model, option)...))
			checkDependencies(t, r)
			if bare := compile(t, parse(t, plain, model...)); r.Summary.PeakMemory >= bare.Summary.PeakMemory {
				t.Errorf("%v with %s takes %d bytes, and without it %d", model, option, r.Summary.PeakMemory, bare.Summary.PeakMemory)
			}
		}
	}
}

func TestVisionEncoder(t *testing.T) {
	const images = "training.images={per_sequence: 2, patches: 4096}"
	// matmuls is the FLOPs of a phase in the encoder's layers, over those of their forward: 2 for each weight and patch.
	matmuls := func(phase ir.Phase, sets ...string) (share float64, peak int64) {
		r := compile(t, parse(t, plain, append(sets, vision, images)...))
		return total(r, func(op *ir.Op) float64 {
			if op.Kind != ir.Matmul || op.Phase != phase || !strings.HasPrefix(op.Name, "vision/layer") {
				return 0
			}
			return float64(op.FLOPs)
		}) / (2 * 12 * (4*1024*1024 + 2*1024*4096) * 2 * 4096 * 8), r.Summary.PeakMemory
	}
	forward, kept := matmuls(ir.Forward)
	near(t, "the forward", forward, 1, 1e-9)
	dw, _ := matmuls(ir.Dw, "training.freeze=language")
	near(t, "the dw under a frozen language model", dw, 1, 1e-9)
	job := parse(t, plain, vision, images, "training.freeze=language")
	if got, want := job.Trainable(), job.Model.Params().Vision; got != want {
		t.Errorf("under a frozen language model %d parameters are trained, and the vision model has %d", got, want)
	}
	for _, c := range []struct {
		phase ir.Phase
		set   string
		want  float64
	}{
		{ir.Dx, "training.freeze=encoder", 0},
		{ir.Dx, "training.lora=8", 0},
		{ir.Recompute, "passes.recompute=[vision]", 2.0 / 3}, // backward does not read the last matmul's result
		{ir.Recompute, "passes.recompute=full", 2.0 / 3},
	} {
		share, peak := matmuls(c.phase, c.set)
		near(t, c.set, share, c.want, 1e-9)
		if peak > kept*3/4 {
			t.Errorf("with %s the peak is %d, and without it %d", c.set, peak, kept)
		}
	}
}
