# Moonlight-16B-A3B: MLA, 64 experts
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
# Also: moonlight-16b
from: deepseek-v2-lite
ffn: 11264
vocab: 163840
