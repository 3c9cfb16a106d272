package megatron

import (
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
)

// software says which kernels the launch picks. What it leaves to the libraries stays the preset's.
func (t *translation) software() {
	if t.On("deepspeed", "use_legacy_models") || t.Has("checkpoint_activations") || t.Dump && !t.mindspeed && !t.Has("transformer_impl", "use_distributed_optimizer") {
		t.Set("software.from", "megatron-legacy")
	}
	if t.Has("use_contiguous_buffers_in_ddp") && !t.On("use_contiguous_buffers_in_ddp", "deepspeed") {
		t.Set("software.buckets", "flat", "use_contiguous_buffers_in_ddp")
	}
	if kernel := t.attentionKernel(); kernel != "" && !t.mindspeed && !t.OnAscend() {
		t.Set("software.attention", kernel, "attention_backend")
	}
	loss := pick(t.On("cross_entropy_loss_fusion"), "fused", "unfused")
	t.Set("software.loss", pick(t.Word("loss_compute_mode") == "chunk", "chunked", loss), "cross_entropy_loss_fusion")
	if kernel := t.Word("cross_entropy_fusion_impl"); kernel != "" && loss == "fused" { // Transformer Engine's works in place
		t.Set("software.loss_dtype", pick(kernel == "te", "bf16", "fp32"), "cross_entropy_fusion_impl")
	}
	if month := t.Month(); month != "" && t.Job.Get("software", "from") == nil {
		t.Set("software.release", month)
	}
	if scopes := t.graphs(); scopes != nil {
		t.Set("software.graphs", launch.Words(strings.Join(scopes, ", ")), "cuda_graph_impl")
	}
	t.Flag("software.deterministic", t.On("deterministic_mode", "use_deter_comp", "npu_deterministic"))
	if t.mindspeed && len(t.Entry) > 0 { // a whole script shows its variables, so the preset's need not be assumed
		t.Set("software.allocator", "caching")
	}
	t.SetVariables()
}

// attentionKernel is "" where Transformer Engine chooses.
func (t *translation) attentionKernel() string {
	switch backend := t.Word("attention_backend"); {
	case strings.HasPrefix(backend, "flash"), t.Env["NVTE_FUSED_ATTN"] == "0", t.Word("transformer_impl") == "local" && t.On("use_flash_attn"):
		newer := t.Size(2, "flash_attention_version") > 2 || backend == "flash_3" || backend == "flash_4"
		return pick(newer, "flash3", "flash2")
	case backend == "fused", t.Env["NVTE_FLASH_ATTN"] == "0":
		return "cudnn"
	}
	return ""
}

// graphScopes gives a job's name for each of Megatron's. The router's graph includes the preprocessing.
var graphScopes = map[string]string{
	"attn": "attention", "mlp": "mlp", "moe": "moe", "moe_router": "router", "moe_preprocess": "router", "mamba": "mamba",
	"full": "layer", "full_iteration": "step",
}

func (t *translation) graphs() (scopes []string) {
	kind, names := t.Word("cuda_graph_impl"), append(t.List("cuda_graph_modules"), t.List("cuda_graph_scope")...)
	if kind == "full_iteration" {
		return []string{"step"}
	}
	if !t.On("enable_cuda_graph", "external_cuda_graph") && (kind == "" || kind == "none") {
		return nil
	}
	for _, name := range names {
		name = strings.Trim(name[strings.LastIndexByte(name, '.')+1:], "<>:") // a log has <CudaGraphScope.attn: 2>
		if scope := graphScopes[strings.ToLower(name)]; scope != "" && !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		} else if scope == "" && strings.Trim(name, "0123456789") != "" {
			t.Warnf("a CUDA graph of %s is not modelled", name)
		}
	}
	return pick(scopes == nil, []string{"layer"}, scopes)
}
