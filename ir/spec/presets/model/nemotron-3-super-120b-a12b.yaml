# Nemotron 3 Super 120B-A12B: layers of Mamba-2, attention or latent experts
# Source: config.json of nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-BF16.
# Also: nemotron-3-super
layers: 88
hidden: 4096
heads: 32
kv_heads: 2
ffn: 2688
mlp: gelu
vocab: 131072
moe: {experts: 512, top_k: 22, ffn: 2688, shared_experts: 1, shared_ffn: 5376, latent: 1024}
mtp_layers: 1
pattern: "MEMEMEM*EMEMEMEM*EMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEM*EMEMEMEME"
mtp_type: attention/moe
no_rope: true
mamba: {heads: 128, head_dim: 64, state: 128, groups: 8}
