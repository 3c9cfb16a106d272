ENV_VARS:
  CUDA_DEVICE_MAX_CONNECTIONS: 1
MODEL_ARGS:
  --num-layers: 7
  --hidden-size: 1024
  --num-attention-heads: 16
  --seq-length: 2048
  --max-position-embeddings: 2048
  --vocab-size: 32000
  --micro-batch-size: 1
  --global-batch-size: 16
  --pipeline-model-parallel-size: 2
  --pipeline-model-parallel-layout: Et|(tt|)*2ttL
  --num-experts: 8
  --moe-layer-freq: ([0]*1+[1,0]*3)
  --moe-grouped-gemm: true
  --bf16: true
  --save: ${CHECKPOINT_PATH}
