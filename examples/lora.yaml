# Llama 3 70B with LoRA on one node of H100s, with the plan of NVIDIA's recipe:
# NVIDIA-NeMo/Megatron-Bridge, LLAMA3_70B_LORA_CONFIG_H100_BF16_V1. The sequence length is assumed.
name: llama-3-70b-lora
model: llama-3-70b
training:
  seq: 4096
  global_batch: 32
  lora: {rank: 32, targets: [attention, mlp]}
parallel: {tp: 2, pp: 4, vpp: 20}
cluster: {device: h100, devices: 8}
passes: {balance: even, schedule: interleaved, split_backward: false, recompute: none, swap: none}
