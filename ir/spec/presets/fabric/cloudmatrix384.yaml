# Huawei's CloudMatrix 384: supernodes of 384 Ascend 910C packages (768 dies), joined by RoCE
# The supernode is from arXiv 2506.12708. The network between supernodes is assumed.
name: cloudmatrix384
domain: 768
segment_hosts: 48
rails: true
tor_uplinks: 24
pod_segments: 8
aggregation: 24
core_uplinks: 64
pods: 32
