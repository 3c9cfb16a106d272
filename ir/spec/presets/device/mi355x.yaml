# AMD Instinct MI355X, 288 GB, eight to a node in a full mesh
# stas00 is the tables of stas00/ml-engineering at 744d01e.
from: mi300x
name: mi355x
family: cdna4
memory: 288GiB              # stas00
memory_bandwidth: 8000GB/s  # stas00
tflops: 2500                # stas00
fp8_tflops: 5000            # stas00
fp4_tflops: 10100           # stas00
vector_tflops: 157          # AMD's data sheet: FP32
cores: 256                  # data sheet
power: 1400                 # data sheet
scale_up: 535GB/s           # stas00: 7 links of 76.5 GB/s
