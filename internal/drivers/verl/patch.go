package verl

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
)

// engineFields are those that verl's own config has, with the values that stand for a flag's absence.
var engineFields = map[string]string{
	"tensor_model_parallel_size": "1", "pipeline_model_parallel_size": "1", "virtual_pipeline_model_parallel_size": "null", "context_parallel_size": "1",
	"expert_model_parallel_size": "1", "expert_tensor_parallel_size": "null", "sequence_parallel": "false", "use_distributed_optimizer": "false",
}

// patch returns a plan as Hydra's overrides. Two plus signs add a key or override it.
func patch(l *launch.Launch, p launch.Plan) (flags [][]string, err error) {
	if p.Job.Software.Framework() != "megatron" {
		return nil, l.Errorf("", "only a launch of verl's Megatron backend can be patched, and this one trains with FSDP")
	}
	p.PlanOnly = true
	f, err := megatron.ExportFields(p, "verl")
	if err != nil {
		return nil, err
	}
	engine, batch := actor+"megatron.", actor+"ppo_micro_batch_size_per_gpu"
	if strings.Contains(strings.Join(l.Entry, " "), "sft_trainer") {
		engine, batch = "engine.", "data.micro_batch_size_per_gpu"
	}
	put := func(key, value string) {
		if strings.ContainsAny(value, "|*(") { // Hydra's grammar needs its own quotes
			value = `"` + value + `"`
		}
		flags = append(flags, []string{key + "=" + value})
	}
	put(batch, f.Take("micro_batch_size", "1"))
	for _, name := range slices.Sorted(maps.Keys(engineFields)) {
		put(engine+name, f.Take(name, engineFields[name]))
	}
	for _, name := range f.Names {
		section := cmp.Or(map[string]string{"overlap_grad_reduce": "override_ddp_config.", "overlap_param_gather": "override_ddp_config."}[name], "override_transformer_config.")
		put("++"+engine+section+name, f.Values[name])
	}
	return flags, nil
}
