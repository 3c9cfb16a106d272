#!/bin/bash
SCRIPT_DIR="$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" &>/dev/null && pwd)"
source "${SCRIPT_DIR}/../slime/models/small.sh"
ray start --head --num-gpus 8
ray job submit --runtime-env-json='{"env_vars": {"CUDA_LAUNCH_BLOCKING": "1"}}' -- python3 train.py \
  --actor-num-nodes 1 --actor-num-gpus-per-node 4 --rollout-num-gpus 4 ${MODEL_ARGS[@]} \
  --rollout-batch-size 8 --n-samples-per-prompt 8 --rollout-max-response-len 2048 \
  --use-dynamic-batch-size --max-tokens-per-gpu 8192 --expert-model-parallel-size 4
