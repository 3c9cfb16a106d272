# How each family's config.json maps to the model section of a job. A row is named after a
# model_type, unless it is a part that other rows are like. The structure is that of
# transformers 5.17, or of the maker's own code where a comment says so.
#
#   also      more model_type values that mean this row
#   like      rows that apply first
#   keys      job key: config key. Of a list, the first that the config has counts. a*b is a product,
#             a.b is inside a, and ^a is at the top of a config that has a text_config
#   implies   job key: value, for structure that the config does not state
#   defaults  config key: value, where transformers fills one in
#   cases     config key: {value: job keys that it implies}. Any other value is refused
#   only      config key: the values that are modelled
#   refuse    config key: the mechanism that it stands for, which is not modelled
#   inert     config keys that change neither shapes nor cost; * matches any text
#   needs     config keys of which one must be there
#   all       an edit of every layer's type: mixer, mixer/MLP, /MLP, windowed, chunked, full or reuse
#   every     [period, edit of the other layers, edit of each period's last]
#   lists     config key with a value for each layer: {value: edits}
#   rules     what data cannot say; see rules.go
#   text      the model_type of a text_config that states none
#   tower     the row of towers.yaml for vision_config

# Parts

.inert:
  inert: [
    # About the file, the tokenizer and generation.
    _*, architectures, model_type, auto_map, "*_version", "unsloth_*", quantization*, compression_config, "*dtype", "*_token_id", "*_token_ids",
    "*_token_index", "*pad_id", ignore_index, tokenizer_class, use_cache, cache_implementation, "output_*", "return_dict*", id2label, label2id,
    problem_type, finetuning_task, task_specific_params, prefix, "chunk_size_feed_forward", torchscript, use_bfloat16, tf_legacy_loss, pruned_heads,
    is_decoder, do_sample, early_stopping, temperature, top_k, top_p, typical_p, "*_penalty", max_length, min_length, "num_beam*",
    num_return_sequences, "*no_repeat_ngram_size", "*suppress_tokens", bad_words_ids, remove_invalid_values, num_logits_to_keep,
    gradient_checkpointing, pretraining_tp, ep_size, seed, attn_implementation, "use_flash_attn*", keys_to_ignore_at_inference,
    # Constants in formulas.
    "*_eps", "*_epsilon", "*dropout", "*_pdrop", "init*_range", initializer_factor, "rope_*", "*_rope_theta", "partial_rotary_factor*", rotary_dim,
    "*max_position_embeddings", model_max_length, max_seq_len, max_sequence_length, "*_multiplier", "*_multipliers", "*_softcapping",
    logits_scaling, query_pre_attn_scalar, "*swiglu_limit*", swiglu_alpha, "time_step_*", "*fp32*", "mtp_loss_*",
    # How the router scores and balances.
    n_group, num_expert_group, topk_group, topk_method, use_grouped_topk, norm_topk_prob, "*_scaling_factor", scoring_func, score_function,
    seq_aux, "*aux_loss_*", router_jitter_noise, "*router_enable_expert_bias", use_routing_bias]

.decoder:
  like: .inert
  keys:
    layers: num_hidden_layers
    hidden: hidden_size
    heads: num_attention_heads
    kv_heads: num_key_value_heads
    head_dim: head_dim
    ffn: intermediate_size
    vocab: vocab_size
    tied_embeddings: [^tie_word_embeddings, tie_word_embeddings]
    mtp_layers: [num_nextn_predict_layers, num_mtp_layers]
  only: {is_encoder_decoder: false, add_cross_attention: false}
  lists: {layer_types: {full_attention: full}}
  refuse: {cross_attention_layers: cross-attention, num_decoder_layers: cross-attention}
  inert: [hidden_act, hidden_activation]

.biases:
  keys: {qkv_bias: attention_bias, output_bias: attention_bias, mlp_bias: mlp_bias}

.no_biases:
  only: {attention_bias: false, mlp_bias: false, use_bias: false}

.attention_biases:
  keys: {qkv_bias: attention_bias, output_bias: attention_bias}
  only: {mlp_bias: false}

.sliding:
  keys: {window: sliding_window}
  lists: {layer_types: {full_attention: full, sliding_attention: windowed}}

.moe:
  keys:
    moe.experts: [n_routed_experts, num_routed_experts, num_experts, num_local_experts, moe_num_experts]
    moe.top_k: [num_experts_per_tok, experts_per_token, num_experts_per_token, moe_topk, moe_top_k, moe_k]
    moe.ffn: [moe_intermediate_size, intermediate_size]
  lists: {mlp_layer_types: {dense: /dense, sparse: /moe}}

.deepseek_moe:
  like: .moe
  keys:
    moe.shared_experts: [n_shared_experts, num_shared_experts]
    moe.dense_layers: [first_k_dense_replace, num_dense_layers]
  rules: [moe_layer_freq]

.mla:
  keys:
    mla.q_rank: [q_lora_rank, attention_q_lora_dim]
    mla.kv_rank: [kv_lora_rank, attention_kv_lora_dim]
    mla.nope_dim: [qk_nope_head_dim, attention_qk_dim]
    mla.rope_dim: [qk_rope_head_dim, attention_qk_rope_dim]
    mla.v_dim: [v_head_dim, attention_v_dim]
  inert: [qk_head_dim]

.indexer:
  keys: {indexer.heads: index_n_heads, indexer.head_dim: index_head_dim, indexer.top_k: index_topk}
  inert: [indexer_rope_interleave, index_share_for_mtp_iteration]

.dsa:
  like: .indexer
  implies: {mtp_type: sparse}
  all: sparse
  rules: [index_reuse]
  lists:
    layer_types: {deepseek_sparse_attention: sparse, full_attention: sparse}
    indexer_types: {full: "", shared: reuse}
    index_topk_pattern: {F: "", S: reuse, full: "", shared: reuse}

.mhc:
  keys: {residual.streams: hc_mult}
  implies: {residual.kind: mhc}
  inert: [hc_sinkhorn_iters]

.mamba:
  keys:
    mamba.heads: mamba_n_heads
    mamba.head_dim: mamba_d_head
    mamba.state: mamba_d_state
    mamba.groups: mamba_n_groups
    mamba.conv: mamba_d_conv
    mamba.chunk: mamba_chunk_size
  defaults: {mamba_chunk_size: 256, mamba_expand: 2}
  only: {mamba_conv_bias: true, mamba_proj_bias: false}
  rules: [mamba_head_dim]

.kda:
  keys:
    kda.heads: [linear_attn_config.num_heads, linear_num_heads]
    kda.head_dim: [linear_attn_config.head_dim, linear_head_dim]
    kda.conv: [linear_attn_config.short_conv_kernel_size, linear_conv_kernel_dim]
    kda.full_gate: linear_attn_config.use_full_rank_gate
  inert: ["*lower_bound", safe_gate, mla_use_nope]

# An unknown model_type. transformers leaves out tie_word_embeddings when it is true. Other
# activations than SiLU often come with an MLP of two matrices.
.unknown:
  like: llama
  defaults: {tie_word_embeddings: true}
  only: {hidden_act: [silu, swish], hidden_activation: [silu, swish]}
  refuse:
    linear_conv_kernel_dim: linear attention
    linear_attn_config: linear attention
    attn_type_list: linear attention
    index_topk: sparse attention with an indexer
    mamba_d_state: Mamba
    ssm_state_size: Mamba
    state_size: Mamba
    ssm_cfg: Mamba
    kv_lora_rank: latent attention

# Meta, Mistral and OpenAI

llama:
  like: [.decoder, .biases]

llama4:
  also: llama4_text
  like: [.decoder, .attention_biases, .moe]
  keys: {ffn: intermediate_size_mlp, window: attention_chunk_size}
  implies: {moe.shared_experts: 1}
  defaults: {head_dim: 128, num_key_value_heads: 8, attention_chunk_size: 8192, no_rope_layer_interval: 4}
  every: [no_rope_layer_interval, chunked, full]
  rules: [llama4_moe]
  lists:
    no_rope_layers: {1: chunked, 0: full}
    layer_types: {chunked_attention: chunked, full_attention: full}
  inert: [use_qk_norm, attn_temperature_tuning, floor_scale, attn_scale, for_llm_compressor] # the norm has no weights
  tower: llama4

mistral:
  also: [ministral, ministral3]
  like: [.decoder, .no_biases, .sliding]
  all: windowed

mixtral:
  like: [mistral, .moe]

mistral3:
  like: mistral
  text: mistral
  defaults: {tie_word_embeddings: true}
  tower: pixtral

mistral4:
  like: deepseek_v3
  only: {sliding_window: 0}

gpt2:
  like: .decoder
  keys: {layers: [n_layer, num_hidden_layers], hidden: [n_embd, hidden_size], heads: [n_head, num_attention_heads],
    ffn: [n_inner, 4*n_embd, 4*hidden_size], positions: [n_positions, max_position_embeddings]}
  implies: {mlp: gelu, norm: layer, qkv_bias: true, output_bias: true, mlp_bias: true}
  defaults: {tie_word_embeddings: true, n_positions: 1024}
  inert: [activation_function, n_ctx, n_special, predict_special_tokens, "summary_*", "scale_attn_*", reorder_and_upcast_attn]

gpt_oss:
  like: [.decoder, .attention_biases, .sliding, .moe]
  implies: {mlp_bias: true, moe.router_bias: true, attention_sinks: true}
  defaults: {attention_bias: true, head_dim: 64, num_key_value_heads: 8, sliding_window: 128}
  every: [2, windowed, full]
  inert: [initial_context_length]

phi3:
  like: mistral

seed_oss:
  like: .decoder
  keys: {qkv_bias: attention_bias, output_bias: attention_out_bias, mlp_bias: mlp_bias}
  defaults: {attention_bias: true, head_dim: 128}

smollm3:
  like: [llama, .qwen_window]
  defaults: {tie_word_embeddings: true}
  inert: [no_rope_layers, no_rope_layer_interval]

# Qwen

.qwen_window:
  like: .sliding
  rules: [qwen_window]

.qwen_moe:
  like: .moe
  rules: [qwen_moe]

qwen2:
  like: [.decoder, .qwen_window]
  keys: {qkv_bias: qkv_bias}
  defaults: {qkv_bias: true}
  inert: [use_mrope]

mimo:
  like: qwen2
  keys: {qkv_bias: attention_bias}

qwen2_moe:
  like: [qwen2, .qwen_moe]

qwen2_5_vl:
  also: qwen2_5_vl_text
  like: qwen2
  tower: qwen2_5_vl

qwen3:
  like: [.decoder, .attention_biases, .qwen_window]
  implies: {qk_norm: true}
  defaults: {head_dim: 128}

qwen3_moe:
  like: [.decoder, .attention_biases, .qwen_window, .qwen_moe]
  implies: {qk_norm: true}
  only: {use_qk_norm: true}

qwen3_vl:
  also: qwen3_vl_text
  like: qwen3
  tower: qwen3_vl

qwen3_vl_moe:
  also: qwen3_vl_moe_text
  like: qwen3_moe
  tower: qwen3_vl

qwen3_next:
  like: [.decoder, .attention_biases, .qwen_moe]
  keys:
    delta_net.key_heads: linear_num_key_heads
    delta_net.value_heads: linear_num_value_heads
    delta_net.key_dim: linear_key_head_dim
    delta_net.value_dim: linear_value_head_dim
    delta_net.conv: linear_conv_kernel_dim
    mtp_layers: [mtp_num_hidden_layers, num_nextn_predict_layers]
  implies: {qk_norm: true, attention_gate: element, mtp_type: attention}
  defaults: {head_dim: 256, full_attention_interval: 4}
  only: {attn_output_gate: true, use_sliding_window: false, mtp_use_dedicated_embeddings: false}
  every: [full_attention_interval, delta_net, attention]
  lists: {layer_types: {linear_attention: delta_net, full_attention: attention}}
  inert: [output_gate_type]

qwen3_5:
  also: [qwen3_5_text, qwen3_5_moe, qwen3_5_moe_text]
  like: qwen3_next
  tower: qwen3_vl

qwen4_exp:
  also: qwen4_exp_text
  like: qwen3_5
  keys:
    indexer.heads: indexer_n_heads
    indexer.head_dim: indexer_head_dim
    indexer.top_k: indexer_budget
    indexer.pool: indexer_compress_ratio
    residual.streams: hc_count
    residual.rank: hc_lowrank
  implies: {residual.kind: low_rank, mtp_type: sparse}
  defaults: {ngram_size: 3, heads_per_ngram: 8, ngram_vocab_size_base: 20000000, make_ngram_vocab_size_divisible_by: 128, ple_conv_kernel_size: 4}
  only: {indexer_kv_heads: 1}
  every: [full_attention_interval, delta_net, sparse]
  lists: {layer_types: {full_attention: sparse, qwen_sparse_attention: sparse}}
  rules: [qwen_ngrams]
  inert: [mtp, split_ngram_parts, number_of_conv_states]

# DeepSeek, and the families with its layers

deepseek:
  like: [.decoder, .biases, .deepseek_moe]

deepseek_v3:
  also: [deepseek_v2, kimi_k2, glm4_moe_lite, pangu_ultra_moe]
  like: [deepseek, .mla]
  keys: {sandwich_norm: sandwich_norm}

deepseek_v32:
  also: glm_moe_dsa
  like: [deepseek_v3, .dsa]

deepseek_v4:
  like: [.decoder, .no_biases, .deepseek_moe, .indexer, .mhc]
  keys:
    window: sliding_window
    compressed.q_rank: q_lora_rank
    compressed.out_rank: o_lora_rank
    compressed.out_groups: o_groups
    compressed.csa_ratio: [compress_rate_csa, compress_rates.compressed_sparse_attention]
    compressed.hca_ratio: [compress_rate_hca, compress_rates.heavily_compressed_attention]
  implies: {mtp_type: attention, attention_sinks: true}
  defaults: {head_dim: 512, num_key_value_heads: 1, sliding_window: 128}
  only: {num_key_value_heads: 1, n_shared_experts: 1}
  all: windowed
  needs: [compress_ratios, layer_types]
  lists:
    compress_ratios: {0: attention, 4: csa, 128: hca}
    layer_types: {sliding_attention: attention, compressed_sparse_attention: csa, heavily_compressed_attention: hca, full_attention: null}
    mlp_layer_types: {hash_moe: /moe, moe: /moe}
  inert: [num_hash_layers, qk_rope_head_dim] # a layer that routes by a table still scores every expert

deepseek_v41:
  also: deepseek_v41_text
  like: deepseek_v4
  refuse:
    kv_source_layer_ids: compressed keys that layers share
    engram_layer_ids: Engram tables

glm4_moe:
  like: [.decoder, .deepseek_moe]
  keys: {qkv_bias: attention_bias, qk_norm: use_qk_norm, head_dim: [head_dim, hidden_size/num_attention_heads]}

glm4:
  like: .decoder
  keys: {qkv_bias: attention_bias}
  implies: {sandwich_norm: true}
  defaults: {attention_bias: true, head_dim: 128}

# Ling 2.0, from the layer spec of MindSpeed-LLM.
bailing_moe:
  like: [.decoder, .no_biases, .deepseek_moe]
  keys: {qk_norm: use_qk_norm, qkv_bias: use_qkv_bias, moe.shared_ffn: num_shared_experts*moe_shared_expert_intermediate_size}
  inert: [max_window_layers]

kimi_k25:
  like: deepseek_v3
  text: deepseek_v3
  tower: kimi_k25

glm5_next:
  also: glm5_next_text
  like: [deepseek_v32, .kda, .mhc]
  keys: {indexer.pool: index_kpool}
  implies: {residual.mean: true}
  defaults: {index_kpool: 16, first_k_dense_replace: 3}
  only: {mhc: true, index_kpool_compress: true}
  every: [4, kda, sparse]
  rules: [kda_layers]
  lists: {layer_types: {linear_attention: kda}}
  inert: [index_kpool_always_select_tail]
  tower: glm5_next

kimi_linear:
  like: [deepseek_v3, .kda]
  keys: {moe.latent: routed_expert_hidden_size, moe.latent_norm: latent_moe_use_norm, residual.block: attn_res_block_size}
  defaults: {first_k_dense_replace: 1}
  cases: {mla_use_output_gate: {true: {attention_gate: element}, false: {}}}
  needs: [linear_attn_config, layer_types]
  rules: [kda_layers, attention_residuals]
  lists: {layer_types: {linear_attention: kda, full_attention: attention}}
  inert: [moe_renormalize, moe_router_activation_func, "activation_situ_*"]

# From Megatron-Bridge's models/kimi.
kimi_k3:
  like: kimi_linear
  text: kimi_linear
  tower: kimi_k3

# Ling, from the tensors of the published checkpoints.
bailing_hybrid:
  like: [.decoder, .no_biases, .deepseek_moe, .mla]
  keys: {moe.shared_ffn: num_shared_experts*moe_shared_expert_intermediate_size}
  cases: {gated_attention_proj_granularity_type: {head_wise: {attention_gate: head}, element_wise: {attention_gate: element}}}
  only: {use_qkv_bias: false, mtp_use_kda: false, up_proj_norm: false, value_norm: false, use_nGPT: false, scale_router_input: false}
  implies: {mtp_type: attention}
  rules: [ling_mixer]
  inert: [group_norm_size, linear_silu, max_window_layers, kda_lower_bound, kda_safe_gate, use_mla_nope]

longcat_flash:
  also: longcat_flash_ngram
  like: [.decoder, .attention_biases, .moe, .mla]
  keys: {layers: num_layers, ffn: ffn_hidden_size, moe.ffn: expert_ffn_hidden_size, moe.zero_experts: zero_expert_num}
  implies: {moe.shortcut: true}
  only: {zero_expert_type: identity, attention_method: MLA, router_bias: false}
  rules: [longcat_ngrams]
  inert: ["mla_scale_*", num_hidden_layers] # transformers derives it, at two for each of num_layers

openpangu_v2:
  like: [deepseek_v3, .indexer, .mhc]
  keys: {residual.streams: mhc_num_stream, window: sliding_window}
  only: {use_mhc: true}
  rules: [openpangu]
  inert: [mhc_recur_norm]

# Tencent, Baidu, MiniMax, StepFun and Xiaomi

hunyuan_v1_moe:
  like: [.decoder, .attention_biases, .moe]
  keys: {head_dim: [head_dim, attention_head_dim]}
  implies: {qk_norm: true, moe.shared_experts: 1}
  only: {num_shared_expert: 1, use_mixed_mlp_moe: true, use_qk_norm: true, use_cla: false, use_mla: false, moe_layer_num_skipped: 0, norm_type: rms}
  inert: ["*_id", "vit_*", "anyres_*", cla_share_factor, dense_list, num_media_embeds, org_vocab_size, pool_type, use_rotary_pos_emb]

hunyuan_v1_dense:
  like: [.decoder, .attention_biases]
  implies: {qk_norm: true}

hy_v3:
  like: [.decoder, .biases, .deepseek_moe]
  implies: {qk_norm: true}
  defaults: {head_dim: 128, first_k_dense_replace: 1}
  only: {qk_norm: true}
  inert: [expert_hidden_dim, moe_router_use_sigmoid, route_norm, use_grouped_mm]

hy_v4:
  like: [deepseek_v32, .mhc]
  implies: {residual.kind: hyper, attention_gate: element, attention_sinks: true}
  defaults: {first_k_dense_replace: 1, index_topk_freq: 4}
  only: {enable_ihc: true, gated_mla: true, gating_type: elementwise, learnable_sink: true, use_dsa: true, use_mla: true}
  inert: [hc_magnitude, learnable_sink_init, bitwise_backward_align]

ernie4_5:
  like: [.decoder, .no_biases]
  defaults: {tie_word_embeddings: true, head_dim: 128}

ernie4_5_moe:
  like: [.decoder, .no_biases, .moe]
  keys: {moe.shared_experts: moe_num_shared_experts}
  implies: {moe.router_bias: true}
  defaults: {tie_word_embeddings: true, moe_layer_start_index: 1, moe_layer_end_index: -1, moe_layer_interval: 1}
  rules: [ernie_moe]
  inert: [moe_norm_min, moe_use_aux_free, moe_capacity, moe_gate, "sinkhorn_*"]

minimax:
  also: [minimax_text_01, minimax_m1]
  like: [.decoder, .moe]
  keys: {lightning.heads: num_attention_heads, lightning.head_dim: [head_dim, hidden_size/num_attention_heads]}
  only: {shared_intermediate_size: 0, sliding_window: 0}
  every: [2, attention, lightning]
  lists:
    attn_type_list: {0: lightning, 1: attention}
    layer_types: {linear_attention: lightning, full_attention: attention}
  inert: ["layernorm_*_alpha", "layernorm_*_beta", "*_alpha_factor", "*_beta_factor", postnorm, shared_moe_mode, block_size]

minimax_m2:
  like: [.decoder, .moe]
  keys: {mtp_layers: num_mtp_modules}
  implies: {qk_norm: true, qk_norm_whole: true}
  defaults: {head_dim: 128}
  cases: {use_mtp: {true: {}, false: {mtp_layers: 0}}}
  only: {use_qk_norm: true, qk_norm_type: per_layer, shared_intermediate_size: 0, mtp_transformer_layers: 1, attn_type_list: 1, sliding_window: 0}
  inert: ["layernorm_*_beta", shared_moe_mode, mlp_intermediate_size]

minimax_m3_vl:
  also: [minimax_m3_vl_text, minimax_m3]
  like: [.decoder, .moe]
  keys:
    ffn: dense_intermediate_size
    moe.shared_ffn: shared_intermediate_size
    mtp_layers: [num_nextn_predict_layers, num_mtp_modules]
    moe.dense_layers: first_k_dense_replace
    indexer.heads: [sparse_attention_config.sparse_num_index_heads, index_n_heads]
    indexer.head_dim: [sparse_attention_config.sparse_index_dim, index_head_dim]
    indexer.top_k: [sparse_attention_config.sparse_topk_blocks*sparse_attention_config.sparse_block_size, index_topk_blocks*index_block_size]
  implies: {qk_norm: true}
  defaults: {head_dim: 128}
  only: {use_qk_norm: true, qk_norm_type: per_head, attention_output_gate: false, n_shared_experts: 1, sparse_attention_config.use_sparse_attention: true}
  lists:
    moe_layer_freq: {0: /dense, 1: /moe}
    sparse_attention_config.sparse_attention_freq: {0: attention, 1: sparse}
    layer_types: {full_attention: attention, minimax_m3_sparse: sparse}
  inert: [use_gemma_norm, sparse_disable_index_value, sparse_score_type, sparse_init_block, sparse_local_block, index_local_blocks]
  tower: minimax_m3

step3p5:
  like: [.decoder, .attention_biases, .sliding, .moe]
  keys:
    kv_heads: [num_attention_groups, num_key_value_heads]
    moe.shared_ffn: [share_expert_dim, share_expert_dims]
    windowed.heads: [attention_other_setting.num_attention_heads, num_sliding_attention_heads]
    windowed.kv_heads: attention_other_setting.num_attention_groups
    windowed.head_dim: attention_other_setting.head_dim
  implies: {qk_norm: true, attention_gate: head}
  defaults: {head_dim: 128}
  only: {att_impl_type: GQA, use_head_wise_attn_gate: true, use_qk_norm: true, use_moe: true, sink: false, moe_every_n_layer: 1, moe_layer_offset: 0,
    attention_other_setting.attention_type: sliding_attention}
  needs: [moe_layers_enum, mlp_layer_types]
  rules: [step_moe]
  inert: [true_head_dim, moe_router_activation, norm_expert_weight, use_moe_router_bias, use_rope_layers, yarn_only_types, zero_centered, "mtp_*layer_types"]

mimo_v2_flash:
  like: [.decoder, .no_biases, .sliding, .deepseek_moe]
  keys:
    v_dim: v_head_dim
    attention_sinks: add_full_attention_sink_bias
    windowed.heads: swa_num_attention_heads
    windowed.kv_heads: [swa_num_key_value_heads, 2*num_key_value_heads]
    windowed.head_dim: swa_head_dim
    windowed.v_dim: swa_v_head_dim
    windowed.attention_sinks: add_swa_attention_sink_bias
  defaults: {head_dim: 192, v_head_dim: 128, sliding_window: 128, add_swa_attention_sink_bias: true}
  needs: [hybrid_layer_pattern, layer_types]
  lists: {hybrid_layer_pattern: {0: full, 1: windowed}}
  inert: [attention_value_scale, sliding_window_size, attention_chunk_size]

# Google and Ai2

gemma:
  like: [.decoder, .attention_biases]
  defaults: {tie_word_embeddings: true, head_dim: 256}
  only: {use_bidirectional_attention: [false, vision]}

gemma2:
  like: [gemma, .sliding]
  implies: {sandwich_norm: true}
  defaults: {sliding_window: 4096, num_key_value_heads: 4}
  every: [2, windowed, full]
  inert: [sliding_window_size]

# Gemma 3's published configs leave out every size that is a default.
gemma3:
  also: gemma3_text
  like: gemma2
  implies: {qk_norm: true}
  defaults: {sliding_window_pattern: 6, vocab_size: 262208, num_attention_heads: 8}
  every: [sliding_window_pattern, windowed, full]
  tower: siglip

gemma4:
  also: gemma4_text
  like: gemma3
  keys:
    head_dim: global_head_dim
    windowed.head_dim: head_dim
    windowed.kv_heads: num_key_value_heads
    keys_as_values: attention_k_eq_v
    kv_reuse.layers: num_kv_shared_layers
    moe.experts: num_experts
    moe.top_k: top_k_experts
    moe.ffn: [moe_intermediate_size, expert_intermediate_size]
    moe.shared_ffn: intermediate_size
    lookup.rows: vocab_size_per_layer_input
    lookup.width: hidden_size_per_layer_input
  implies: {moe.branch_norms: true, lookup.kind: per_layer}
  defaults: {global_head_dim: 512, sliding_window: 512, vocab_size: 262144, vocab_size_per_layer_input: 262144, hidden_size_per_layer_input: 256}
  rules: [gemma4]
  inert: ["*_seq_length"]
  tower: gemma4

olmo2:
  like: [.decoder, .attention_biases]
  implies: {qk_norm: true, qk_norm_whole: true, norm_after: true}

olmoe:
  like: [.decoder, .attention_biases, .moe]
  implies: {qk_norm: true, qk_norm_whole: true}
  inert: [clip_qkv]

olmo3:
  like: [olmo2, .sliding]
  defaults: {sliding_window: 4096}
  every: [4, windowed, full]

# Hybrids with Mamba-2

nemotron_h:
  like: [.decoder, .no_biases, .moe]
  keys:
    head_dim: [head_dim, attention_head_dim]
    moe.shared_ffn: moe_shared_expert_intermediate_size
    moe.latent: moe_latent_size
    mamba.heads: mamba_num_heads
    mamba.head_dim: mamba_head_dim
    mamba.state: ssm_state_size
    mamba.groups: [mamba_n_groups, n_groups]
    mamba.conv: [mamba_d_conv, conv_kernel]
    mamba.chunk: [mamba_chunk_size, chunk_size]
  implies: {mlp: gelu, no_rope: true}
  only: {mlp_hidden_act: relu2, use_conv_bias: true, mamba_conv_bias: true, mamba_proj_bias: false, n_shared_experts: 1, sliding_window: 0}
  needs: [hybrid_override_pattern, layers_block_type]
  rules: [nemotron]
  lists:
    hybrid_override_pattern: {M: mamba/none, "*": attention/none, "-": none/dense, E: none/moe}
    layers_block_type: {mamba: mamba/none, linear_attention: mamba/none, attention: attention/none, full_attention: attention/none, mlp: none/dense, moe: none/moe}
  inert: [expand, mamba_expand, "mamba_dt_*", mamba_hidden_act, use_mamba_kernels, rescale_prenorm_residual, moe_shared_expert_overlap]

granitemoehybrid:
  like: [.decoder, .attention_biases, .moe, .mamba]
  keys: {ffn: shared_intermediate_size, moe.shared_ffn: shared_intermediate_size}
  implies: {no_rope: true}
  cases: {position_embedding_type: {nope: {}, rope: {no_rope: false}}}
  only: {normalization_function: rmsnorm}
  all: mamba
  lists: {layer_types: {mamba: mamba, linear_attention: mamba, attention: attention, full_attention: attention}}
  inert: [init_method]

granite:
  like: llama

granitemoe:
  like: [.decoder, .attention_biases, .moe]

falcon_h1:
  like: [.decoder, .biases, .mamba]
  defaults: {mamba_rms_norm: false}
  cases: {mamba_rms_norm: {true: {}, false: {mamba.no_norm: true}}}
  only: {projectors_bias: false, mamba_use_mlp: true}
  all: mamba_attention
  inert: [mamba_norm_before_gate, mlp_expansion_factor]
