package mindformers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// config is the part of a MindFormers file that an export writes, as dotted keys.
type config struct {
	*spec.Job
	flags [][]string
}

// set gives a key a value, which prints as YAML.
func (c *config) set(key string, value any) {
	c.flags = slices.DeleteFunc(c.flags, func(flag []string) bool { return launch.KeyOf(flag) == key })
	c.flags = append(c.flags, []string{fmt.Sprintf("%s=%v", key, value)})
}

// planKeys are the keys of the model's sections that belong to the plan.
var planKeys = []string{model + "offset", model + "pp_interleave_num", model + "moe_token_dispatcher_type", "moe_config.enable_deredundency", "moe_config.expert_model_parallel"}

func export(p launch.Plan) (*launch.Exported, error) {
	c := &config{Job: p.Job}
	c.batch()
	c.parallel()
	c.stages()
	out := &launch.Exported{Nested: true, Launch: fmt.Sprintf("Lay these keys over your MindFormers config, and start it with msrun on %d devices.", c.Cluster.Devices)}
	if p.PlanOnly {
		out.Flags = c.flags
		return out, nil
	}
	c.training()
	back := launch.ReadBack{Job: p.Job, Translate: translate, Kept: launch.Kept(p.Job, "mindformers")}
	if back.Kept != nil { // the launch's own words for the model, unless the job has changed it
		same := *out
		same.Flags = slices.Concat(c.flags, slices.DeleteFunc(slices.Clone(back.Kept), func(flag []string) bool { return !namesModel(flag) }))
		unsaid, err := back.Complete(&same)
		if err == nil && !slices.ContainsFunc(unsaid, func(key string) bool { return strings.HasPrefix(key, "model.") }) {
			return &same, nil
		}
	}
	c.model(out)
	back.Kept = slices.DeleteFunc(back.Kept, namesModel)
	c.architecture(out)
	out.Flags = c.flags
	_, err := back.Complete(out)
	return out, err
}

// namesModel holds for the keys that give a size of the model, or its class.
func namesModel(flag []string) bool {
	key := launch.KeyOf(flag)
	return slices.ContainsFunc(fields, func(f field) bool { return slices.Contains(f.args(), key) }) || !strings.HasPrefix(key, model) ||
		slices.Contains([]string{"type", "model_type", "architectures"}, strings.TrimPrefix(key, model))
}

func (c *config) batch() {
	t, parts := &c.Training, 1
	if c.Passes.Overlap.Value.TP && c.Parallel.TP > 1 {
		parts = 2
	}
	c.set("runner_config.batch_size", t.MicroBatch/parts)
	c.set("micro_batch_interleave_num", parts)
	rounds, steps := c.Microbatches(), 1
	if c.Parallel.PP == 1 {
		rounds, steps = 1, rounds
	}
	c.set("runner_config.gradient_accumulation_steps", steps)
	c.set(sizes+"micro_batch_num", rounds)
}

func (c *config) parallel() {
	p := &c.Parallel
	c.set(sizes+"data_parallel", p.DP)
	c.set(sizes+"model_parallel", p.TP)
	c.set(sizes+"pipeline_stage", p.PP)
	c.set(sizes+"context_parallel", p.CP)
	if p.CP > 1 {
		c.set(sizes+"context_parallel_algo", map[string]string{"ring": "colossalai_cp", "alltoall": "ulysses_cp"}[p.CPExchange])
	}
	c.set(sizes+"use_seq_parallel", p.SequenceParallel)
	if c.Model.MoE != nil {
		c.set(sizes+"expert_parallel", p.ExpertRanks())
		c.set(sizes+"expert_model_parallel", p.ETP)
	}
	c.set("parallel.enable_parallel_optimizer", p.ZeRO > 0)
	c.set(sharding+"gradient_accumulation_shard", p.ZeRO > 1)
	if p.ZeRO > 0 && p.Replicas() > 1 {
		c.set(sharding+"optimizer_weight_shard_size", p.Shard)
	}
}

// stages writes the layout and the recompute as whole matrices, since shorter forms are checked before they are repeated.
func (c *config) stages() {
	kind, _ := framework.Kind(c.Job)
	layout := framework.Layout(c.Job)
	s := &stages{ranks: c.Parallel.PP, chunks: len(layout) / c.Parallel.PP, v: kind == schedule.ZBV}
	offsets := make([]int, len(layout))
	for i, stage := range layout {
		s.layers, offsets[i] = append(s.layers, stage.Layers), stage.Layers-c.Model.Layers/len(layout)
	}
	if c.Model.MoE != nil {
		c.set(model+"moe_token_dispatcher_type", map[bool]string{true: "alltoall_deredundency", false: "alltoall"}[c.Passes.Dispatch.Value == "hierarchical"])
	}
	c.set(model+"offset", s.rows(offsets))
	c.set(model+"pp_interleave_num", s.chunks)
	c.set(pipeline+"pipeline_interleave", s.chunks > 1)
	c.set(pipeline+"pipeline_scheduler", cmp.Or(map[schedule.Kind]string{schedule.ZBV: "zero_bubble_v", schedule.GPipe: "gpipe"}[kind], "1f1b"))
	c.set("recompute_config.recompute", c.recomputed(s, spec.Full))
	c.set("recompute_config.select_recompute", c.recomputed(s, spec.Activation))
}

// recomputed returns how many of each stage's first layers recompute a module, or a switch if none or all do.
func (c *config) recomputed(s *stages, module spec.Modules) any {
	counts, _ := framework.Counts(c.Job, c.Passes.Recompute.Value, module)
	for stage := range counts { // MTP follows the last layer, and a larger count stops select_recompute with an error
		counts[stage] = min(counts[stage], s.layers[stage])
	}
	switch {
	case !slices.ContainsFunc(c.Passes.Recompute.Value, func(m spec.Modules) bool { return m&module != 0 }):
		return false
	case slices.Equal(counts, s.layers):
		return true
	}
	return s.rows(counts)
}

// rows writes a number for each stage as rows by chunk.
func (s *stages) rows(values []int) string {
	rows := make([][]int, s.chunks)
	for chunk := range rows {
		rows[chunk] = make([]int, s.ranks)
	}
	for stage, v := range values {
		chunk, rank := s.cell(stage)
		rows[chunk][rank] = v
	}
	return strings.ReplaceAll(fmt.Sprint(rows), " ", ", ")
}
