# Qwen2.5-14B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
layers: 48
hidden: 5120
ffn: 13824
heads: 40
kv_heads: 8
vocab: 152064
qkv_bias: true
