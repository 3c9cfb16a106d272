# In the form that Megatron-Bridge saves in a checkpoint.
_target_: megatron.bridge.training.config.ConfigContainer
comm_overlap:
  _target_: megatron.bridge.training.comm_overlap.CommOverlapConfig
  data_parallel_size: 4
  overlap_grad_reduce: true
  overlap_p2p_comm: null
  overlap_param_gather: true
  tp_comm_overlap: false
dataset:
  seq_length: 2048
ddp:
  grad_reduce_in_fp32: true
  overlap_grad_reduce: false
  use_distributed_optimizer: true
mixed_precision:
  bf16: true
  fp8: e4m3
  fp8_param_gather: true
  fp8_recipe: mxfp8
  grad_reduce_in_fp32: false
env_vars: {PYTORCH_CUDA_ALLOC_CONF: "expandable_segments:True"}
model:
  _target_: megatron.bridge.models.gpt_provider.GPTModelProvider
  activation_func:
    _call_: false
    _target_: torch.nn.functional.silu
  add_bias_linear: false
  attention_backend:
    _args_: [2]
    _call_: true
    _target_: megatron.core.transformer.enums.AttnBackend
  attention_dropout: 0.0
  cuda_graph_impl: transformer_engine
  cuda_graph_modules:
  - {_args_: [1], _call_: true, _name_: attn, _target_: megatron.core.transformer.enums.CudaGraphModule}
  - {_args_: [4], _call_: true, _name_: moe_router, _target_: megatron.core.transformer.enums.CudaGraphModule}
  expert_model_parallel_size: 4
  expert_tensor_parallel_size: 1
  ffn_hidden_size: 4096
  fp8: null
  gated_linear_unit: true
  hidden_dropout: 0.0
  hidden_size: 1024
  rotary_base: 1000000
  layernorm_epsilon: 1.0e-06
  kv_channels: 128
  moe_ffn_hidden_size: 512
  moe_grouped_gemm: true
  moe_layer_freq: [0, 1, 1, 1, 1, 1, 1]
  moe_permute_fusion: true
  moe_router_topk: 2
  moe_token_dispatcher_type: alltoall
  normalization: RMSNorm
  num_attention_heads: 16
  num_layers: 7
  num_layers_in_first_pipeline_stage: null
  num_moe_experts: 16
  num_query_groups: 4
  pipeline_model_parallel_layout:
  - [embedding, decoder, decoder]
  - [decoder, decoder]
  - [decoder, decoder]
  - [decoder, loss]
  pipeline_model_parallel_size: 2
  position_embedding_type: rope
  recompute_granularity: selective
  recompute_modules: [moe_act]
  seq_length: 2048
  sequence_parallel: true
  share_embeddings_and_output_weights: false
  should_pad_vocab: false
  tensor_model_parallel_size: 2
  virtual_pipeline_model_parallel_size: 2
  vocab_size: 32000
optimizer:
  optimizer: adam
  use_precision_aware_optimizer: false
peft: null
train:
  global_batch_size: 64
  micro_batch_size: 2
