# Nemotron 3 Nano 30B-A3B: layers of Mamba-2, attention or experts
# Source: config.json of nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16.
# Also: nemotron-3-nano
layers: 52
hidden: 2688
heads: 32
kv_heads: 2
head_dim: 128
ffn: 1856
mlp: gelu
vocab: 131072
moe: {experts: 128, top_k: 6, ffn: 1856, shared_experts: 1, shared_ffn: 3712}
pattern: "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"
no_rope: true
mamba: {heads: 64, head_dim: 64, state: 128, groups: 8}
