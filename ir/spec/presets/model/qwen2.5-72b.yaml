# Qwen2.5-72B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
# Also: qwen2-72b
layers: 80
hidden: 8192
ffn: 29568
heads: 64
kv_heads: 8
vocab: 152064
qkv_bias: true
