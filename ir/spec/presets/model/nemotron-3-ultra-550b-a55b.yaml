# Nemotron 3 Ultra 550B-A55B: layers of Mamba-2, attention or latent experts
# Source: config.json of nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16.
# Also: nemotron-3-ultra
layers: 108
hidden: 8192
heads: 64
kv_heads: 2
ffn: 5120
mlp: gelu
vocab: 131072
moe: {experts: 512, top_k: 22, ffn: 5120, shared_experts: 1, shared_ffn: 10240, latent: 2048}
mtp_layers: 1
pattern: "MEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"
mtp_type: attention/moe
no_rope: true
mamba: {heads: 256, head_dim: 64, state: 128, groups: 8}
