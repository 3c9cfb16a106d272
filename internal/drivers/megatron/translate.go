package megatron

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// translation builds the job file of a launch. Defaults are those of Megatron-LM d98e8a6.
type translation struct {
	*launch.Launch

	mindspeed bool
	named     *spec.Model // if the launch has no sizes of its own
	spec      string      // the module that --spec names
	hybrid    *hybrid
	moe       bool
	someDense bool // some layers have a dense MLP
	mla       bool
	mtp       int
	tp, pp    int
	zero      int
	pipeline  pipeline
}

// Translate fills in the job of a launch whose arguments are Megatron's, or those of its fork MindSpeed.
func Translate(l *launch.Launch, mindspeed bool) {
	(&translation{Launch: l, mindspeed: mindspeed}).all()
}

// TranslateNamed is Translate for a launch that only names its model, which is already in the job.
// The model is nil after an error.
func TranslateNamed(l *launch.Launch, model *spec.Model) {
	if model == nil {
		return
	}
	l.Defaults(fmt.Sprintf("num_layers=%d attention_dropout=0 hidden_dropout=0 use_flash_attn=true", model.Layers))
	if l.GivesModel() && l.Given["model"] == "" || l.Given["model.mtp_layers"] != "" {
		l.Defaults(fmt.Sprintf("mtp_num_layers=%d", model.MTPLayers))
	}
	(&translation{Launch: l, mindspeed: l.OnAscend(), named: model}).all()
}

func (t *translation) all() {
	t.refuseOtherRuns()
	if len(t.Errs) > 0 {
		return
	}
	t.Positive("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size", "micro_batch_size", "global_batch_size")
	t.tp, t.pp = t.Size(1, "tensor_model_parallel_size"), t.Size(1, "pipeline_model_parallel_size")
	t.mtp = t.Size(0, "mtp_num_layers", "num_nextn_predict_layers")
	t.opaqueSpec()
	t.readHybrid()
	if len(t.Errs) > 0 && t.Has("spec", "hybrid_layer_pattern", "hybrid_override_pattern") {
		return
	}
	t.pipeline = t.place()
	if t.named != nil {
		t.namedModel()
	} else {
		t.model()
	}
	t.training()
	t.parallel()
	t.cluster()
	t.software()
	t.Set("framework", pick(t.mindspeed, "mindspeed", "megatron"))
	t.passes()
	t.SetMeasured()
	if t.On("perform_rl_step") {
		t.WarnOfRollout()
	}
	t.warnUnused()
}

// refuseOtherRuns names the launches that are not the training of a decoder.
func (t *translation) refuseOtherRuns() {
	const onlyDecoders = "pipec models decoder-only language models."
	program := strings.ToLower(path.Base(strings.Join(t.Entry, " ")))
	tokenizer := strings.ToLower(t.Args["tokenizer_type"].Text())
	switch {
	case t.Has("inference") || !t.Dump && t.Has("num_tokens_to_generate", "inference_max_seq_length", "inference_max_requests") && !t.Has("global_batch_size"):
		t.Fail("pipec decode times a decode step of a job's model.", "this launch runs inference, not training")
	case strings.Contains(program, "t5") || t.Has("decoder_seq_length") && t.Has("encoder_seq_length") && !t.Has("img_h"):
		t.Fail(onlyDecoders, "this launch trains an encoder and a decoder, as T5 has")
	case strings.Contains(program, "bert") || strings.HasPrefix(tokenizer, "bert") || t.Has("bert_no_binary_head") || tokenizer == "" && strings.HasSuffix(t.Args["vocab_file"].Text(), "vocab.txt"):
		t.Fail(onlyDecoders, "this launch trains BERT, an encoder")
	case strings.Contains(program, "fsdp2"):
		t.Fail("Write a job with the model's config.json, parallel.zero: 3 and software: pytorch.", "this launch uses MindSpeed's FSDP2 trainer, whose config is not read")
	case t.Has("trainer.num_nodes"):
		t.Fail("Write a job with the model's config.json.", "this only overrides a NeMo recipe, which exists only as Python")
	case !t.Has(slices.Concat(layerCount, []string{"hidden_size"})...) && t.Given["model"] == "" && len(t.Unread) == 0:
		t.Fail("Import the script or the log that has flags such as --num-layers and --hidden-size.", "the launch has none of Megatron's model sizes")
	}
}

func (t *translation) training() {
	if t.Has("img_h") && t.Has("decoder_seq_length") { // --seq-length is then the vision encoder's
		t.Rename("decoder_seq_length=seq_length")
		t.Warnf("only the language model is modelled: the vision encoder's weights and time are left out")
	}
	seq := t.Copy("training.seq", 0, "seq_length", "encoder_seq_length")
	micro, replica := t.Size(1, "micro_batch_size"), t.tp*t.pp*t.Size(1, "context_parallel_size")
	if steps := t.List("step_batch_size_schedule"); len(steps) > 0 && !t.Has("global_batch_size") { // 0:768 250B:1536
		final := steps[len(steps)-1]
		t.Assume("global_batch_size", final[strings.LastIndexByte(final, ':')+1:])
		t.Warnf("the batch grows by --step-batch-size-schedule, and this is its last size")
	}
	batch := t.Copy("training.global_batch", micro*(t.World()/max(1, replica)), "global_batch_size")
	t.Set("training.micro_batch", micro, "micro_batch_size")
	t.precision()
	backend, engine := t.Word("attention_backend"), cmp.Or(t.Word("transformer_impl"), pick(t.Dump || t.mindspeed, "local", "transformer_engine"))
	t.Set("training.flash_attention", t.On("use_flash_attn", "use_flash_attn_v2") || engine != "local" && backend != "unfused" && backend != "local" && !t.mindspeed)
	accumulate, permute := t.OnUnlessOff("gradient_accumulation_fusion"), t.On("moe_permute_fusion", "use_fused_moe_token_permute_and_unpermute")
	t.Set("training.fused_kernels", pick(t.moe, permute, accumulate))
	if t.moe && permute != accumulate {
		t.Warnf("the launch fuses only one of permute and gradient accumulation; fused_kernels covers both, and follows permute")
	}
	t.Set("training.dropout", max(t.Number(0.1, "attention_dropout"), t.Number(0.1, "hidden_dropout")) > 0)
	t.optimizer()
	t.adapters()
	t.frozen()
	t.documents()
	if samples := cmp.Or(t.Loose("train_samples"), t.Loose("train_iters")*float64(batch)); samples*float64(seq) >= 1e9 && samples*float64(seq) < 1e18 {
		t.Set("training.tokens", int64(samples)*int64(seq))
	}
	if capacity := t.Number(0, "moe_expert_capacity_factor"); capacity > 0 && t.moe {
		if t.On("moe_pad_expert_input_to_capacity") {
			t.Set("training.routing.capacity", capacity, "moe_expert_capacity_factor")
		} else {
			t.Warnf("a capacity factor without padding only drops tokens, which is not modelled: every token reaches its experts")
		}
	}
	for _, kind := range t.List("moe_router_load_balancing_type") {
		if scope := map[string]string{"seq_aux_loss": "sequence", "global_aux_loss": "dp_group"}[kind]; scope != "" && t.moe {
			t.Set("training.routing.loss_scope", scope, "moe_router_load_balancing_type")
		}
	}
	if t.On("enable_expert_placement") {
		t.Set("training.routing.placement", "balanced")
	}
}

// documents reads how sequences are packed. Only a batch of samples at their limit has known lengths.
func (t *translation) documents() {
	packed := t.On("packing", "sft", "dataloader_inter_document_masking", "neat_pack", "rl_use_sequence_packing", "use_packed_sequence") ||
		t.mindspeed && t.On("reset_attention_mask") // Megatron-LM's fused kernels ignore that mask
	known := t.Copy("training.documents", 0, "document_length") > 0 || t.Given["training.documents"] != ""
	ragged := t.On("variable_seq_lengths") || t.Has("pad_to_seq_lengths") && !t.On("pad_to_seq_lengths")
	switch {
	case known:
	case packed:
		t.WarnOfPacking()
	case ragged:
		t.WarnOfRagged()
	}
	t.Find("sequence_packing_scheduler")
	if (t.On("balance_data") || t.Has("sequence_packing_scheduler")) && known {
		t.Set("training.packing", "balanced", "balance_data", "sequence_packing_scheduler")
	}
}

func (t *translation) parallel() {
	t.Set("parallel.tp", t.tp, "tensor_model_parallel_size")
	t.Set("parallel.pp", t.pp, "pipeline_model_parallel_size")
	if vpp := t.pipeline.vpp; vpp > 1 {
		t.Set("parallel.vpp", vpp, chunkCount...)
	}
	if t.moe {
		t.Copy("parallel.ep", 1, "expert_model_parallel_size")
		if t.On("moe_tp_extend_ep", "moe_extended_tp") {
			t.Set("parallel.tp_extend_ep", true, "moe_tp_extend_ep", "expert_tensor_parallel_size")
		} else {
			t.Copy("parallel.etp", 0, "expert_tensor_parallel_size")
		}
	}
	algorithm := cmp.Or(t.Word("context_parallel_algo"), t.Word("cp_comm_type"))
	if cp := t.Size(1, "context_parallel_size"); cp > 1 {
		t.Set("parallel.cp", cp, "context_parallel_size")
		t.Set("parallel.cp_exchange", pick(algorithm == "ulysses_cp_algo" || algorithm == "a2a", "alltoall", "ring"))
		if !slices.Contains([]string{"", "p2p", "a2a", "ulysses_cp_algo", "megatron_cp_algo"}, algorithm) && t.Job.Get("model", "indexer") == nil {
			t.Warnf("the context-parallel exchange %s is not modelled; a ring stands in for it", algorithm)
		}
	}
	t.Set("parallel.sequence_parallel", t.On("sequence_parallel"))
	zero := t.Size(pick(t.On("use_distributed_optimizer") || t.Word("optimizer") == "dist_muon", 1, 0), "zero_stage")
	if strategy := t.Word("data_parallel_sharding_strategy"); t.On("use_megatron_fsdp", "use_custom_fsdp") {
		zero = max(0, slices.Index(shardingStrategies, strategy))
		if strategy == "" {
			zero = pick(t.On("use_megatron_fsdp"), 3, 0)
			t.Warnf("FSDP has no --data-parallel-sharding-strategy, whose default differs between versions, so ZeRO is taken as stage %d; --set parallel.zero=N says otherwise", zero)
		}
	}
	if t.On("deepspeed_config") && t.Find("zero_stage") == nil {
		t.Warnf("the DeepSpeed config is not read, so ZeRO is taken as stage %d; --set parallel.zero=N says otherwise", zero)
	}
	t.zero = pick(t.On("use_torch_fsdp2"), 3, zero)
	t.Set("parallel.zero", t.zero, "zero_stage")
	if copies := t.Size(1, "num_distributed_optimizer_instances"); copies > 1 {
		if dp := t.World() / (t.tp * t.pp * t.Size(1, "context_parallel_size")); dp >= copies {
			t.Set("parallel.shard", dp/copies, "num_distributed_optimizer_instances")
		} else {
			t.Warnf("--num-distributed-optimizer-instances %d is left out, since the replicas are not known to be that many; --set parallel.shard=N says how many share a copy", copies)
		}
	}
	if t.On("use_torch_fsdp2") && (t.On("torch_fsdp2_no_reshard_after_forward") || t.Has("torch_fsdp2_reshard_after_forward") && !t.On("torch_fsdp2_reshard_after_forward")) {
		t.Set("parallel.reshard", "never")
	}
}

// shardingStrategies are Megatron's names for the ZeRO stages.
var shardingStrategies = []string{"no_shard", "optim", "optim_grads", "optim_grads_params"}

// pipelineFirst is the order of --use-tp-pp-dp-mapping.
const pipelineFirst = "tp-cp-ep-pp-dp"

func (t *translation) cluster() {
	t.Set("cluster", &tree.Node{Kind: tree.Map})
	if t.On("use_tp_pp_dp_mapping") {
		t.Set("cluster.placement.order", pipelineFirst, "use_tp_pp_dp_mapping")
	}
	t.SetDevices()
}

func pick[T any](cond bool, yes, no T) T {
	if cond {
		return yes
	}
	return no
}
