#!/bin/bash
# A Megatron-LM launch as people write them: Llama 3 70B on 8 nodes of 8 H100s.
export CUDA_DEVICE_MAX_CONNECTIONS=1
TP=8
PP=4

MODEL=(
  --num-layers 80 --hidden-size 8192 --ffn-hidden-size 28672 --swiglu
  --num-attention-heads 64 --group-query-attention --num-query-groups 8
  --position-embedding-type rope --rotary-base 500000 --max-position-embeddings 8192
  --normalization RMSNorm --disable-bias-linear --untie-embeddings-and-output-weights
  --attention-dropout 0 --hidden-dropout 0 --tokenizer-type NullTokenizer --vocab-size 128256
)
TRAINING=(
  --seq-length 8192
  --global-batch-size 128
  --micro-batch-size 1
  --bf16 --cross-entropy-loss-fusion --lr 1.5e-4 --train-iters 1000 --mock-data
)
PLAN=(
  --tensor-model-parallel-size $TP
  --pipeline-model-parallel-size $PP
  --sequence-parallel
  --use-distributed-optimizer
  --recompute-granularity full --recompute-method uniform --recompute-num-layers 1
)

torchrun --nnodes 8 --nproc-per-node 8 pretrain_gpt.py "${MODEL[@]}" "${TRAINING[@]}" "${PLAN[@]}"
