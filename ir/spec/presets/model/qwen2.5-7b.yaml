# Qwen2.5-7B: dense
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
# Also: qwen2-7b, qwen2.5-math-7b, deepseek-r1-distill-qwen-7b
layers: 28
hidden: 3584
ffn: 18944
heads: 28
kv_heads: 4
vocab: 152064
qkv_bias: true
