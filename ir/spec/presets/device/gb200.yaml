# One GPU of an NVIDIA GB200 NVL72: four to a tray, 72 on one NVLink switch
from: b200
name: gb200
memory: 186GiB              # stas00/ml-engineering's tables
host_memory: 240GiB         # assumed: 480 GiB a CPU, two GPUs to each
memory_bandwidth: 8000GB/s  # stas00/ml-engineering
tflops: 2500                # ai-dynamo/aiconfigurator's system file
fp8_tflops: 5000            # the same
fp4_tflops: 10000           # NVIDIA's data sheet
power: 1200                 # the same
vector_tflops: 80           # NVIDIA's data sheet: FP32
per_node: 4                 # aiconfigurator
domain: 72                  # aiconfigurator
host_link: 225GB/s          # stas00/ml-engineering: C2C at 450 GB/s, taken as shared by two GPUs
