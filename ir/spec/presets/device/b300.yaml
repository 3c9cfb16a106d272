# NVIDIA B300 SXM: a B200 with 288 GB, faster FP4 and an 800 Gb/s NIC
from: b200
name: b300
family: blackwell-ultra
memory: 275040MiB           # ai-dynamo/aiconfigurator at 095f58a, systems/b300_sxm.yaml
memory_bandwidth: 7750GB/s  # the same
fp4_tflops: 14000           # the same
nic: 800Gb/s                # the same
power: 1100                 # assumed: NVIDIA gives up to 1,100 W for the HGX part
