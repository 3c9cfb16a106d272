#!/bin/bash
PROMPT=1024; ANSWER=$((PROMPT * 3))
python3 -m verl.trainer.main_ppo --config-name='ppo_megatron_trainer.yaml' \
    data.max_prompt_length=$PROMPT data.max_response_length=$ANSWER \
    actor_rollout_ref.model.path="$HOME/models/Qwen2.5-7B-Instruct" \
    actor_rollout_ref.rollout.n=4 actor_rollout_ref.rollout.tensor_model_parallel_size=8 \
    actor_rollout_ref.actor.ppo_mini_batch_size=32 \
    actor_rollout_ref.actor.use_dynamic_bsz=True actor_rollout_ref.actor.ppo_max_token_len_per_gpu=9000 \
    actor_rollout_ref.actor.megatron.tensor_model_parallel_size=2 \
    actor_rollout_ref.actor.megatron.pipeline_model_parallel_size=2 \
    actor_rollout_ref.actor.megatron.optimizer_offload=True \
    actor_rollout_ref.ref.megatron.pipeline_model_parallel_size=4 \
    +actor_rollout_ref.actor.megatron.override_transformer_config.num_layers_in_last_pipeline_stage=12 \
    trainer.nnodes=2 trainer.n_gpus_per_node=8 "$@"
