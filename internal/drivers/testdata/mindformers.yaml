# A small model in the form of MindFormers' configs.
run_mode: 'train'
runner_config:
  batch_size: 2  # sequences in a micro-batch
optimizer:
  type: AdamW
  swap: True
parallel_config:
  data_parallel: &dp 2
  model_parallel: 2
  pipeline_stage: 2
  expert_parallel: 4
  micro_batch_num: 8
  use_seq_parallel: True
parallel:
  dataset_strategy: [[*dp, 1], [*dp, 1]]
  enable_parallel_optimizer: True
  pipeline_config:
    pipeline_interleave: True
    pipeline_scheduler: '1f1b'
recompute_config:
  recompute: [3, 0]  # layers of each rank
  select_recompute: [[0, 1], [2, 0]]
model:
  model_config:
    model_type: "qwen3_moe"
    offset: [[1, 1], [1, 0]]
    pp_interleave_num: 2
    seq_length: 2048
    num_hidden_layers: 11
    hidden_size: 1024
    intermediate_size: 4096
    num_attention_heads: 16
    num_key_value_heads: 4
    head_dim: 128
    vocab_size: 32000
    rope_theta: 1000000
    num_experts: 16
    num_experts_per_tok: 2
    moe_intermediate_size: 512
    params_dtype: "float32"
    compute_dtype: "bfloat16"
