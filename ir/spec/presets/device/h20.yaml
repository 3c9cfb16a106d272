# NVIDIA H20: Hopper's memory and links with 15% of the H100's matrix rate
from: h100
name: h20
memory: 96GiB               # alibaba/InferSim's hardware file
memory_bandwidth: 4000GB/s  # the same
tflops: 148                 # the same
fp8_tflops: 296             # the same
vector_tflops: 44           # assumed
cores: 78                   # assumed
power: 400                  # assumed
constants: {sustained_clock: 1}  # assumed: so few matrix cores do not reach the power limit
