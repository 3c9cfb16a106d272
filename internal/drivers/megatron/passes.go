package megatron

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// recomputeModules are Megatron's names for what it recomputes, in the order that export writes them.
var recomputeModules = []struct {
	name   string
	module spec.Modules
}{
	{"core_attn", spec.Attention}, {"mla_up_proj", spec.MLAQKV}, {"layernorm", spec.Norm},
	{"moe_act", spec.Activation}, {"mlp", spec.MLP}, {"moe", spec.Experts}, {"gdn_norm_out", spec.GatedNorm}, {"mhc", spec.Streams}, {"gdn", spec.Recurrent},
}

// passes fixes every choice as the launch makes it, leaving none on auto.
func (t *translation) passes() {
	p := &t.pipeline
	t.Set("passes.balance", p.balance, p.from...)
	woven := t.On("overlap_moe_expert_parallel_comm", "combined_1f1b", "moe_fb_overlap")
	v := t.Word("schedules_method") == "dualpipev"
	kind := pick(v, "dualpipe-v", pick(woven, "interleaved-fb", pick(p.vpp > 1, "interleaved", "1f1b")))
	t.Set("passes.schedule", tree.Plain(kind), "schedules_method")
	t.group(!v && p.vpp > 1)
	t.Set("passes.split_backward", t.On("delay_wgrad_compute", "moe_fb_overlap") || v, "delay_wgrad_compute")
	if v && !t.On("dualpipev_dw_detach") {
		t.Warnf("dualpipe-v is modelled with dw deferred in the cool-down, as --dualpipev-dw-detach does")
	}
	if t.moe {
		t.dispatch()
	}
	var overlap []string
	for name, on := range map[string]bool{
		"fb":  woven,
		"tp":  t.On("tp_comm_overlap", "use_ascend_coc", "use_ascend_mc2", "use_mc2"),
		"dp":  t.On("overlap_grad_reduce", "overlap_param_gather") || t.On("use_megatron_fsdp", "use_custom_fsdp", "use_torch_fsdp2") && t.zero > 1, // FSDP always does
		"p2p": t.OnUnlessOff("overlap_p2p_comm") && p.vpp > 1 || v,
	} {
		if on {
			overlap = append(overlap, name)
		}
	}
	slices.Sort(overlap)
	t.Set("passes.overlap", launch.Words(strings.Join(overlap, ", ")))
	if t.On("use_distributed_optimizer") && t.On("overlap_grad_reduce") != t.On("overlap_param_gather") {
		t.Warnf("the launch overlaps only one of the gradient reduction and the weight gather; the dp overlap covers both")
	}
	// Megatron demands one connection with tp or cp before Blackwell, so there the user has no choice to make.
	if slices.Contains(overlap, "dp") && t.Env["CUDA_DEVICE_MAX_CONNECTIONS"] == "1" && !t.mindspeed && t.tp*t.Size(1, "context_parallel_size") == 1 {
		t.Warnf("with CUDA_DEVICE_MAX_CONNECTIONS=1 the gradient reduction may not be hidden, as it is modelled; without tp or cp nothing needs that setting")
	}
	t.swap(t.recompute())
	t.Set("passes.host_order", false)
}

// group states the group size where it may differ from the one that a job picks by itself.
func (t *translation) group(interleaved bool) {
	names := []string{"microbatch_group_size_per_virtual_pipeline_stage", "microbatch_group_size_per_vp_stage"}
	group := t.Size(t.pp, names...)
	rounds := t.World() / max(1, t.tp*t.Size(1, "context_parallel_size")) * t.Size(1, "micro_batch_size") // sequences in pp micro-batches
	if interleaved && (group != t.pp || rounds <= 0 || t.Size(0, "global_batch_size")%rounds != 0) {
		t.Set("passes.group", group, names...)
	}
}

func (t *translation) dispatch() {
	if !t.On("moe_grouped_gemm") {
		t.Warnf("without --moe-grouped-gemm the experts run one by one, which is slower than the grouped matmul that is modelled")
	}
	name := cmp.Or(t.Word("moe_token_dispatcher_type"), "allgather")
	switch backend := t.Word("moe_flex_dispatcher_backend"); {
	case t.On("moe_hierarchical_alltoallv"):
		name = "hierarchical"
		t.Find("moe_alltoall_overlap_comm") // which it needs
	case name == "alltoall_seq":
		name = "alltoall"
	case name == "flex" || t.On("moe_enable_deepep"):
		name = pick(backend == "hybridep", backend, "deepep")
		if backend != "" && backend != name {
			t.Warnf("the %s dispatcher is not modelled; deepep stands in for it", backend)
		}
	}
	t.Set("passes.dispatch", name, "moe_flex_dispatcher_backend", "moe_token_dispatcher_type", "moe_enable_deepep")
}

// recompute writes the rules, and returns them.
func (t *translation) recompute() func(layer) spec.Modules {
	every := t.selective()
	full, count := 0, t.Size(1, "recompute_num_layers", "checkpoint_num_layers", "activations_checkpoint_num_layers")
	method := t.Word("recompute_method", "activations_checkpoint_method")
	if t.Word("recompute_granularity") == "full" || t.On("checkpoint_activations", "activations_checkpoint_method") {
		full = count
		if method != "block" {
			full = maxSlots * maxSlots
			if count > 1 {
				t.Warnf("recompute in groups of %d layers is modelled as one checkpoint a layer", count)
			}
		}
	}
	// MindSpeed gives each stage's first layers to full recompute, and the next ones to these.
	some := map[spec.Modules]int{}
	for module, name := range map[spec.Modules]string{spec.Activation: "recompute_activation_function", spec.Norm: "recompute_norm"} {
		t.Find(name + "_num_layers")
		if t.On(name) {
			some[module] = full + t.Size(maxSlots*maxSlots, name+"_num_layers")
		}
	}
	if t.On("swap_attention") && full == 0 {
		some[spec.MLP|spec.Experts] = t.Size(0, "recompute_num_layers")
	}
	perRank := t.On("enable_recompute_layers_per_pp_rank")
	of := func(l layer) spec.Modules {
		place, modules := pick(perRank, l.place*t.pipeline.vpp+l.chunk, l.place), every
		if place < full {
			return spec.Full
		}
		for module, layers := range some {
			if place < layers {
				modules |= module
			}
		}
		return modules
	}
	t.rules("passes.recompute", of)
	return of
}

// selective returns the modules that every layer recomputes.
func (t *translation) selective() (modules spec.Modules) {
	if names := t.List("recompute_modules"); t.Word("recompute_granularity") == "selective" || t.On("recompute_activations") {
		for _, name := range pick(len(names) == 0, []string{"core_attn"}, names) {
			known := false
			for _, m := range recomputeModules {
				if m.name == name {
					modules, known = modules|m.module, true
				}
			}
			if !known {
				t.Warnf("recomputing %s is not modelled, so that memory is not freed", name)
			}
		}
	}
	if t.On("recompute_mla_up_proj", "mla_zero_memory") {
		modules |= spec.MLAQKV
	}
	if t.On("moe_layer_recompute") {
		modules |= spec.Experts
	}
	switch t.Word("moe_zero_memory") {
	case "level0":
		modules |= spec.Permute
	case "level1":
		modules |= spec.Experts
		t.Warnf("--moe-zero-memory level1 is modelled as recomputing the whole MoE block, in every layer")
	}
	return modules
}

func (t *translation) swap(recomputed func(layer) spec.Modules) {
	var modules spec.Modules
	if names := t.List("offload_modules"); t.On("fine_grained_activation_offloading") {
		for _, name := range names {
			switch name {
			case "core_attn":
				modules |= spec.Attention
			case "moe_act":
				modules |= spec.Activation
			default:
				t.Warnf("offloading %s is not modelled, so that memory is not freed", name)
			}
		}
	}
	if t.On("swap_attention", "mla_swap_core_attn_out") {
		modules |= spec.Attention
	}
	if t.On("moe_unperm2_mem_optim_swap") {
		modules |= spec.Probs
	}
	t.rules("passes.swap", func(l layer) spec.Modules {
		// A job swaps a module's saved inputs, and recompute may leave it none.
		left, rebuilt := modules, recomputed(l)
		if rebuilt&(spec.Full|spec.MLAQKV) != 0 {
			left &^= spec.Attention
		}
		if rebuilt&(spec.Full|spec.Experts|spec.MLP) != 0 {
			left &^= spec.Activation | spec.Probs
		}
		if left != modules && rebuilt != spec.Full {
			t.Warnf("swapping %s beside recomputing %s is not modelled, so the swap is left out", modules&^left, rebuilt)
		}
		return left
	})
}

// rules writes each layer's modules. An MTP layer has what a stage's later layers have.
func (t *translation) rules(key string, of func(layer) spec.Modules) {
	var absent spec.Modules
	if !t.moe {
		absent |= spec.Experts | spec.Permute | spec.Probs
	}
	if t.moe && !t.someDense {
		absent |= spec.MLP
	}
	if !t.mla {
		absent |= spec.MLAQKV
	}
	var byLayer []spec.Modules
	for _, l := range t.pipeline.layers {
		byLayer = append(byLayer, of(l)&^absent)
	}
	later := of(layer{place: maxSlots}) &^ absent
	if len(byLayer) > 0 && byLayer[0] != spec.Full && slices.Min(byLayer) == slices.Max(byLayer) {
		later = byLayer[0]
	}
	t.Set(key, launch.Rules(append(byLayer, slices.Repeat([]spec.Modules{later}, min(t.mtp, maxSlots))...)))
}
