#!/bin/bash
# A small MoE model on MindSpeed, with an empty layer at each end.
rm -rf "$HOME/.cache/kernels"
source /usr/local/Ascend/ascend-toolkit/set_env.sh

NPUS_PER_NODE=8
NNODES=${NNODES:-2}
WORLD_SIZE=$(($NPUS_PER_NODE * $NNODES))
MASTER_ADDR=$(hostname -I)
TP=2
PP=4
VPP=2 # layers a chunk

DISTRIBUTED_ARGS="--nproc_per_node $NPUS_PER_NODE --nnodes $NNODES --master_addr $MASTER_ADDR"
UNUSED_ARGS="--hidden-size 1 --fp16"

MOE_ARGS=(
    --num-experts 16 --moe-router-topk 2 --moe-ffn-hidden-size 512
    --first-k-dense-replace 2 # the empty slot counts
    --moe-grouped-gemm --moe-permute-fusion --moe-token-dispatcher-type alltoall
    --expert-model-parallel-size 2 --moe-tp-extend-ep
)
GPT_ARGS="
    --tensor-model-parallel-size ${TP} \
    --pipeline-model-parallel-size ${PP} \
    --num-layers-per-virtual-pipeline-stage ${VPP} \
    --num-layers 16 --noop-layers 0,15 \
    --hidden-size 1024 --ffn-hidden-size 2816 --num-attention-heads 16 \
    --seq-length 1024 --seq-length 2048 \
    --micro-batch-size 1 --global-batch-size $((WORLD_SIZE * 2)) \
    --padded-vocab-size 32000 --bf16 --swiglu --use-flash-attn --sequence-parallel \
    --position-embedding-type rope --normalization RMSNorm --disable-bias-linear \
    --attention-dropout 0.0 --hidden-dropout 0.0 --use-distributed-optimizer
"
if [ "${RECOMPUTE:-true}" = true ]; then
    GPT_ARGS+=" --recompute-activation-function --recompute-activation-function-num-layers 1"
fi

torchrun $DISTRIBUTED_ARGS pretrain_gpt.py $GPT_ARGS "${MOE_ARGS[@]}" \
    --data-path $DATA_PATH --save $CKPT | tee train.log
