# NVIDIA H800 SXM: an H100 with 8 NVLinks in place of 18
from: h100
name: h800
scale_up: 200GB/s  # alibaba/InferSim's hardware file, and the HPN paper (SIGCOMM 2024)
