# One GPU of an NVIDIA GB300 NVL72: four to a tray, 72 on one NVLink switch
from: gb200
name: gb300
family: blackwell-ultra
memory: 284208MiB  # ai-dynamo/aiconfigurator at 095f58a, systems/gb300.yaml
fp4_tflops: 15000  # the same
nic: 800Gb/s       # the same
power: 1400        # NVIDIA's data sheet
