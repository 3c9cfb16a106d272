# Alibaba's HPN 7.0: 8 rails, two planes, 1,024 GPUs a segment and 15,360 in a two-tier pod
# Source: Alibaba HPN, SIGCOMM 2024. Each host's ninth NIC serves a front-end
# network that carries no training traffic, and 8 spare hosts a segment stand idle: neither has links here.
name: hpn
segment_hosts: 128
rails: true
ports: 2      # each NIC is on two ToRs that are not stacked
planes: true
tor_uplinks: 60
oversubscription: 1.0667  # 128 x 200G down, 60 x 400G up
pod_segments: 15
aggregation: 60  # in each plane
core_uplinks: 8
core_oversubscription: 15
pods: 16          # assumed: the paper gives no limit
routing: planned  # hosts pick source ports whose paths are disjoint
