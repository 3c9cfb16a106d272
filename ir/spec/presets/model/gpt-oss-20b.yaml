# gpt-oss-20B: 32 experts
# Source: its config.json, or its flags in THUDM/slime 624b824, scripts/models.
from: gpt-oss-120b
layers: 24
moe: {experts: 32}
