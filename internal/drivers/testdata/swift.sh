#!/bin/bash
# Two nodes of eight.
NNODES=2 NPROC_PER_NODE=8 \
megatron sft \
    --model Qwen/Qwen3-30B-A3B-Instruct-2507 \
    --dataset chat.jsonl \
    --pipeline_model_parallel_size 2 \
    --decoder_last_pipeline_num_layers 23 \
    --expert_model_parallel_size 8 \
    --moe_permute_fusion true \
    --sequence_parallel false \
    --packing true \
    --max_length 4096 \
    --lr 1e-5
