# Tencent's AstralNetwork: blocks of 256 GPUs, 8 rails, pods of 16K and a cluster of 256K
# Sources: Tencent's AstralNetwork talk (2023), which calls rails planes and segments blocks;
# for ports, rail_only and the 1:1 tiers, notes on the SIGCOMM 2025 paper about its next generation.
name: astral
segment_hosts: 32
rails: true
ports: 2
planes: true      # assumed
tor_uplinks: 16   # assumed: links of twice a port's rate
pod_segments: 64
aggregation: 16   # assumed
rail_only: true
core_uplinks: 64  # assumed
pods: 16
efficiency: 0.9   # the talk: over 90% effective load with its congestion control, and no loss
routing: planned  # the talk: hosts and switches balance load together
