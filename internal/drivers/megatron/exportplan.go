package megatron

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// slotLayers lists the layer in each slot. MindSpeed evens out a layout with empty slots, here at each stage's end.
func (w *writer) slotLayers() (slots []int) {
	each, _, _ := framework.Slots(w.layout)
	padded, layer := w.mindspeed && framework.PadsWithEmptyLayers(w.Job), 0
	for _, s := range w.layout {
		for range s.Layers {
			slots, layer = append(slots, layer), layer+1
		}
		if padded {
			slots = append(slots, slices.Repeat([]int{-1}, each-s.Layers)...)
		}
	}
	return slots
}

func (w *writer) parallel() {
	p := &w.Parallel
	w.flag("tensor-model-parallel-size", p.TP)
	w.flag("pipeline-model-parallel-size", p.PP)
	w.when(p.SequenceParallel, "sequence-parallel")
	if w.mindspeed || p.CP > 1 {
		w.flag("context-parallel-size", p.CP)
	}
	if ring := p.CPExchange != "alltoall"; w.mindspeed {
		w.flag("context-parallel-algo", pick(ring, "megatron_cp_algo", "ulysses_cp_algo"))
	} else if p.CP > 1 {
		w.flag("cp-comm-type", pick(ring, "p2p", "a2a"))
	}
	w.when(w.Cluster.Placement.Order == pipelineFirst, "use-tp-pp-dp-mapping")
	w.when(p.ZeRO > 0, "use-distributed-optimizer")
	if p.ZeRO > 1 {
		w.flag(pick(w.mindspeed, "use-custom-fsdp", "use-megatron-fsdp"))
		w.flag("data-parallel-sharding-strategy", shardingStrategies[p.ZeRO])
		if !w.mindspeed {
			w.flag("ckpt-format", "fsdp_dtensor")
		}
	}
	switch dispatch := w.Passes.Dispatch.Value; {
	case w.Model.MoE == nil:
		if w.Cluster.Placement.Order == pipelineFirst && p.CP > 1 { // that mapping checks the expert groups, though there are no experts
			w.flag("expert-tensor-parallel-size", p.TP*p.CP)
		}
	case dispatch == "hierarchical":
		w.flag("expert-model-parallel-size", p.ExpertRanks()/p.TP)
		w.flag("moe-token-dispatcher-type", "alltoall")
		w.when(true, "moe-tp-extend-ep", "moe-alltoall-overlap-comm", "moe-hierarchical-alltoallv")
		w.notef("--moe-hierarchical-alltoallv is on MindSpeed's core_r0.8.0 branches, and not on master.")
	default:
		w.flag("expert-model-parallel-size", p.ExpertRanks())
		w.flag("expert-tensor-parallel-size", p.ETP)
		if w.flag("moe-token-dispatcher-type", pick(dispatch == "deepep", "flex", dispatch)); dispatch == "deepep" {
			w.flag("moe-flex-dispatcher-backend", "deepep")
		}
	}
}

// launch says how to start the job, with the variables that Megatron's argument checks insist on.
func (w *writer) launch() {
	p, env := &w.Parallel, ""
	exempt := p.ZeRO > 1 || w.Cluster.Device.Family == "blackwell" || w.Passes.Overlap.Value.FB && !w.mindspeed
	if p.TP*p.CP > 1 && !exempt {
		env += "CUDA_DEVICE_MAX_CONNECTIONS=1 "
	}
	if swap, _ := framework.PatternOf(w.Job, w.Passes.Swap.Value); swap.Modules != 0 && !w.mindspeed {
		env += "NVTE_CPU_OFFLOAD_V1=1 "
	}
	nodes := (w.Cluster.Devices + w.Cluster.DevicesPerNode - 1) / w.Cluster.DevicesPerNode
	w.Exported.Launch = fmt.Sprintf("Launch on %d devices, which makes dp %d: %storchrun --nnodes %d --nproc-per-node %d. Add your own data, tokenizer and learning rate.",
		w.Cluster.Devices, p.DP, env, nodes, min(w.Cluster.Devices, w.Cluster.DevicesPerNode))
}

func (w *writer) pipeline() {
	kind, shape := framework.Kind(w.Job)
	each, unevenness, mtpLast := framework.Slots(w.layout)
	var empty []string
	for slot, layer := range w.slots {
		if layer < 0 {
			empty = append(empty, strconv.Itoa(slot))
		}
	}
	if empty != nil {
		w.flag("noop-layers", strings.Join(empty, ","))
	}
	switch {
	case kind == schedule.DualPipeV:
		w.flag("schedules-method", "dualpipev")
		w.flag("dualpipev-dw-detach")
		return
	case empty == nil && (unevenness > 0 || !mtpLast):
		w.flag("pipeline-model-parallel-layout", w.layout)
	case shape.Chunks > 1:
		w.flag("num-layers-per-virtual-pipeline-stage", each)
	}
	if shape.Chunks > 1 {
		if order, err := schedule.Build(kind, shape, nil); err == nil && order.Group != shape.Ranks {
			w.flag("microbatch-group-size-per-virtual-pipeline-stage", order.Group)
		}
		w.when(!w.Passes.Overlap.Value.P2P, "no-overlap-p2p-communication")
	}
}

func (w *writer) overlap() {
	o := w.Passes.Overlap.Value
	w.when(o.FB, pick(w.mindspeed, "moe-fb-overlap", "overlap-moe-expert-parallel-comm"))
	w.when(o.FB && !w.mindspeed && w.Passes.SplitBackward.Value, "delay-wgrad-compute")
	w.when(o.TP && w.Parallel.TP > 1, pick(w.mindspeed, "use-ascend-coc", "tp-comm-overlap"))
	w.when(o.DP, "overlap-grad-reduce")
	w.when(o.DP && w.Parallel.ZeRO > 0, "overlap-param-gather")
}

func (w *writer) recompute() {
	p, _ := framework.PatternOf(w.Job, w.Passes.Recompute.Value)
	if p.Full != 0 {
		w.flag("recompute-granularity", "full")
		w.flag("recompute-method", pick(p.Full == framework.AllLayers, "uniform", "block"))
		w.flag("recompute-num-layers", max(1, p.Full))
	}
	if w.Training.DType == "fp8" && !w.mindspeed && p.Modules&(spec.Activation|spec.Norm) != 0 {
		w.flag("fp8-recipe", "tensorwise") // the default, delayed scaling, refuses these two
	}
	if w.mindspeed {
		w.when(p.Modules&spec.Activation != 0, "recompute-activation-function")
		w.when(p.Modules&spec.Norm != 0, "recompute-norm")
		w.when(p.Modules&spec.MLAQKV != 0, "recompute-mla-up-proj")
		w.when(p.Modules&spec.MLAQKV != 0 && w.Parallel.TP > 1, "mla-mm-split", "mla-up-proj-tp-overlap") // which it then needs
		if p.Modules&spec.Permute != 0 {
			w.when(!w.Passes.Overlap.Value.FB && w.Passes.Dispatch.Value != "hierarchical", "moe-alltoall-overlap-comm")
			w.flag("moe-zero-memory", "level0")
		}
		p.Modules &^= spec.Activation | spec.Norm | spec.MLAQKV
	} else if p.Modules&spec.Activation != 0 && !w.Model.IsMoE(0) {
		w.notef("moe_act leaves the activations of dense layers in memory, which the plan recomputes.")
	}
	var names []any
	for _, m := range recomputeModules {
		if p.Modules&m.module != 0 {
			names = append(names, m.name)
		}
	}
	if names != nil {
		w.flag("recompute-granularity", "selective")
		w.flag("recompute-modules", names...)
	}
}

func (w *writer) swap() {
	p, _ := framework.PatternOf(w.Job, w.Passes.Swap.Value)
	attention := p.Modules&spec.Attention != 0
	if w.mindspeed {
		w.when(attention, pick(w.Passes.Overlap.Value.FB, "mla-swap-core-attn-out", "swap-attention"))
		w.when(p.Modules&spec.Probs != 0, "moe-unperm2-mem-optim-swap")
	} else if p.Modules != 0 {
		w.flag("fine-grained-activation-offloading")
		w.flag("offload-modules", slices.Concat(pick(attention, []any{"core_attn"}, nil), pick(p.Modules&spec.Activation != 0, []any{"moe_act"}, nil))...)
	}
}
