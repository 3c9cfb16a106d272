# Kimi-K2: 384 experts
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
from: deepseek-v3
heads: 64
vocab: 163840
mtp_layers: 0
moe: {experts: 384, dense_layers: 1}
