# Racks of 72 GPUs on one NVLink switch (GB200 NVL72), joined by a rail fat tree
# The rack is from ai-dynamo/aiconfigurator's system file. The network between racks is assumed.
name: nvl72
domain: 72
segment_hosts: 18
rails: true
tor_uplinks: 18
pod_segments: 16
aggregation: 18
core_uplinks: 32
pods: 64
