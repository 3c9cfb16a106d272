# DeepSeek-V3 as its authors profiled it (deepseek-ai/profile-data at 4496024): 2,324 tokens/s a GPU.
name: deepseek-v3
model: deepseek-v3
cluster: {device: h800}
decode: {context: 4096, batch: 128, devices: 128, tp: 1, ep: 128, dtype: fp8, kv_dtype: bf16, overlap: true}
