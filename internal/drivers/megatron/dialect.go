package megatron

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Dialect is the flags of Megatron-LM or of a fork.
type Dialect struct {
	Name      string
	Translate func(*launch.Launch)  // fills in the job of a launch
	Write     func(*Writer)         // writes a job's keys
	Config    func(*Writer, Config) // writes the fields of a Hugging Face config that no key holds
	SlotFlags []string              // flags of the model that count empty layers, and so follow the layout
}

// planGroups are the flags that say a plan, with the other spellings that import reads.
// The flags of a group make sense only together: those of a launch are kept or replaced as one.
var planGroups = []string{
	`--hybrid-layer-pattern --hybrid-override-pattern --pipeline-model-parallel-layout --noop-layers --num-layer-list --pipeline-num-transformer-layers
	--decoder-first-pipeline-num-layers --decoder-last-pipeline-num-layers --account-for-embedding-in-pipeline-split
	--account-for-loss-in-pipeline-split --standalone-embedding-stage --num-layers-per-virtual-pipeline-stage
	--num-virtual-stages-per-pipeline-rank --virtual-pipeline-model-parallel-size --schedules-method --dualpipev-dw-detach`,
	`--recompute-granularity --recompute-method --recompute-num-layers --recompute-modules --recompute-activations --checkpoint-activations
	--distribute-saved-activations --moe-layer-recompute --enable-recompute-layers-per-pp-rank`,
	`--recompute-activation-function --recompute-activation-function-num-layers`, `--recompute-norm --recompute-norm-num-layers`,
	`--recompute-mla-up-proj --mla-zero-memory`, `--moe-zero-memory --moe-zero-memory-num-layers`,
	`--fine-grained-activation-offloading --offload-modules`, `--swap-attention --swap-modules --mla-swap-core-attn-out`, `--moe-unperm2-mem-optim-swap`,
	`--moe-token-dispatcher-type --moe-flex-dispatcher-backend --moe-enable-deepep --moe-hierarchical-alltoallv`,
	`--expert-model-parallel-size --expert-tensor-parallel-size --moe-tp-extend-ep`,
	`--context-parallel-size`, `--cp-comm-type --context-parallel-algo --hierarchical-context-parallel-sizes --ulysses-degree-in-cp`,
	`--use-distributed-optimizer --use-megatron-fsdp --use-custom-fsdp --use-torch-fsdp2 --data-parallel-sharding-strategy
	--num-distributed-optimizer-instances`,
	`--overlap-grad-reduce --overlap-param-gather --overlap-param-gather-with-optimizer-step`,
	`--tp-comm-overlap --use-ascend-coc --use-ascend-mc2 --use-mc2`,
	`--overlap-moe-expert-parallel-comm --moe-fb-overlap`, `--delay-wgrad-compute`, `--no-overlap-p2p-communication`,
	`--microbatch-group-size-per-virtual-pipeline-stage`, `--use-tp-pp-dp-mapping`, `--sequence-parallel`,
	`--tensor-model-parallel-size`, `--pipeline-model-parallel-size`, `--micro-batch-size`, `--padded-vocab-size`,
}

// group returns the number of a flag's group, or -1 if it is no part of the plan.
func (d *Dialect) group(flag string) int {
	if slices.Contains(d.SlotFlags, flag) {
		return 0
	}
	return slices.IndexFunc(planGroups, func(group string) bool { return slices.Contains(strings.Fields(group), flag) })
}

// PlanGroup returns a name for the group of an argument or a field of Megatron Core's config, or "" if it is no part of the plan.
func PlanGroup(name string) string {
	name = asFlag([]string{name + "="})[0]
	if group := new(Dialect).group(flagOf(name)); group >= 0 {
		return strings.Fields(planGroups[group])[0]
	}
	return ""
}

// Export writes a job whose passes are all chosen. What its launch had beyond its keys goes out again.
func (d *Dialect) Export(p launch.Plan) (*launch.Exported, error) {
	job := p.Job
	w := newWriter(d.Name, job)
	d.Write(w)
	w.allocator()
	out := &launch.Exported{Launch: launcherLine(job, w.env)}
	if p.PlanOnly {
		out.Flags = slices.DeleteFunc(w.flags, func(f []string) bool { return d.group(f[0]) < 0 && !slices.Contains(w.needed, f[0]) })
		return out, nil
	}
	if job.Launch == nil {
		out.Left = unknownParts(&job.Model)
	}
	carried, lost := d.carried(w)
	back, err := d.merge(w, carried)
	if err != nil {
		return nil, fmt.Errorf("the exported flags do not read back, which is a bug in pipec:\n%w", err)
	}
	out.Flags, out.Settings, out.Warnings = back.flags, back.settings(), w.notes
	warn := func(format string, args ...any) {
		out.Inexact, out.Warnings = true, append(out.Warnings, fmt.Sprintf(format, args...))
	}
	if lost != nil {
		warn("Left for you, since %s has no such flag: %s.", framework.Title(d.Name), strings.Join(lost, ", "))
	}
	objections := framework.Objections(d.Name, job)
	unsaid := slices.DeleteFunc(back.unsaid(), func(key string) bool { // an objection says it better
		return slices.ContainsFunc(objections, func(o framework.Objection) bool { return o.Key == key })
	})
	switch {
	case slices.Contains(unsaid, "training.lora") && d.Name == "megatron":
		warn("Megatron-LM has no flags for LoRA, so these train every weight: export --to bridge or swift. No flag gives %s.", text.List(unsaid, "or"))
	case len(unsaid) > 0:
		warn("No flag gives %s as the job has it.", text.List(unsaid, "or"))
	}
	return out, nil
}

func launcherLine(job *spec.Job, env []string) string {
	c := &job.Cluster
	command := fmt.Sprintf("torchrun --nnodes %d --nproc-per-node %d", (c.Devices+c.DevicesPerNode-1)/c.DevicesPerNode, min(c.Devices, c.DevicesPerNode))
	line := fmt.Sprintf("Launch on %d devices, which makes dp %d: %s.", c.Devices, job.Parallel.DP, strings.Join(append(env, command), " "))
	if job.Launch == nil || job.Launch.Format == ConfigFormat {
		line += " Add your own data, tokenizer and learning rate."
	}
	return line
}

// unknownParts lists the parts of an architecture that change neither time nor memory, and so have no key.
func unknownParts(m *spec.Model) []string {
	parts := []string{"the norms' epsilon"}
	if m.Positions == 0 {
		parts = append(parts, "the base and scaling of RoPE")
	}
	parts = append(parts, "the activation, if it is not "+pick(m.MLP == "swiglu", "SwiGLU", "GELU"))
	if m.MoE != nil {
		parts = append(parts, "the router's scores, groups and balancing loss")
	}
	return parts
}
