package lower

import (
	"testing"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// layerOf returns a job and the forward and backward of its last layer.
func layerOf(t *testing.T, sets ...string) (*spec.Job, *ir.Graph) {
	t.Helper()
	job, err := spec.Parse("job", []byte(`
model: {from: llama-3-70b}
training: {seq: 4096, global_batch: 8}
cluster: {device: h100, devices: 8}`), sets...)
	if err != nil {
		t.Fatal(err)
	}
	units, c := job.Model.Units(), configOf(t, job)
	g := units[job.Model.Layers].Alone(c)
	graph.Backward(c, g)
	if err := g.Check(); err != nil {
		t.Fatal(err)
	}
	return job, g
}

func configOf(t *testing.T, job *spec.Job) *graph.Config {
	t.Helper()
	hw, err := hardware.New(job)
	if err != nil {
		t.Fatal(err)
	}
	return Config(job, hw, "alltoall")
}

func find(t *testing.T, g *ir.Graph, name string, phase ir.Phase) (int, *ir.Op) {
	t.Helper()
	for i := range g.Ops {
		if op := &g.Ops[i]; op.Name == name && op.Phase == phase {
			return i, op
		}
	}
	t.Fatalf("there is no %s in %s", name, phase)
	return 0, nil
}

func TestWorkspaceIsOneGradientOfEachShape(t *testing.T) {
	const layer = 8192 * (10240 + 8192 + 3*28672) // Llama 3 70B's qkv, out and MLP
	for set, want := range map[string]int64{"parallel.tp=1": 2 * layer, "parallel.tp=8": 2 * layer / 8, "training.fused_kernels=false": 0, "parallel.zero=3": 0} {
		job, _ := layerOf(t, set)
		if got := Workspace(configOf(t, job), job.Model.Units()) - 3*libraryWorkspace; got != want {
			t.Errorf("%s: %d bytes, want %d", set, got, want)
		}
	}
}

func TestFP8GradientsAreCastBeforeTheyAreGathered(t *testing.T) {
	_, g := layerOf(t, "parallel.tp=8", "training.dtype=fp8")
	i, gather := find(t, g, "mlp/down_reduce", ir.Dx)
	if before, after := &g.Ops[i-1], &g.Ops[i+1]; gather.Bytes != 4096*8192 || before.Kind != ir.Cast || after.Kind != ir.Matmul {
		t.Errorf("%s, a gather of %d bytes, %s", before.Kind, gather.Bytes, after.Kind)
	}
}

func TestColumnParallelSumRunsBesideItsDw(t *testing.T) {
	for set, name := range map[string]string{"parallel.sequence_parallel=true": "mlp/up_gather", "parallel.sequence_parallel=false": "mlp/up_reduce"} {
		for _, fused := range []string{"true", "false"} {
			_, g := layerOf(t, "parallel.tp=8", set, "training.fused_kernels="+fused)
			dx, _ := find(t, g, "mlp/up", ir.Dx)
			dw, _ := find(t, g, "mlp/up", ir.Dw)
			if at, sum := find(t, g, name, ir.Dx); !sum.Async || at < dx || at > dw {
				t.Errorf("%s: dx at %d, the sum at %d (async %t), dw at %d", set, dx, at, sum.Async, dw)
			}
		}
	}
}

func TestPaddedHeadsAddWorkAndNoModelFLOPs(t *testing.T) {
	_, plain := layerOf(t, "model.from=deepseek-v3")
	_, padded := layerOf(t, "model.from=deepseek-v3", "cluster.device=ascend-910b3")
	_, a := find(t, plain, "attention/core", ir.Forward)
	if _, b := find(t, padded, "attention/core", ir.Forward); b.FLOPs*(192+128) != a.FLOPs*(256+256) || b.ModelFLOPs != a.ModelFLOPs {
		t.Errorf("%d FLOPs (%g of the model's), against %d (%g)", b.FLOPs, b.ModelFLOPs, a.FLOPs, a.ModelFLOPs)
	}
}
