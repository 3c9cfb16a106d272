LAYERS=${LAYERS:-6}
kinds=()
for ((i = 0; i < LAYERS; i++)); do
  if ((i < 2)); then kinds+=(0); else kinds+=(1); fi
done
printf -v FREQ "[%s]" "$(IFS=','; echo "${kinds[*]}")"
MODEL_ARGS=(
  --num-layers $LAYERS --hidden-size 1024 --ffn-hidden-size 4096 --num-attention-heads 8 --vocab-size 32000 --swiglu --disable-bias-linear
  --position-embedding-type rope --rotary-base 500000 --num-experts 8 --moe-ffn-hidden-size 512 --moe-grouped-gemm --moe-layer-freq "$FREQ"
)
