# Qwen2.5-32B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
# Also: qwq-32b
layers: 64
hidden: 5120
ffn: 27648
heads: 40
kv_heads: 8
vocab: 152064
qkv_bias: true
