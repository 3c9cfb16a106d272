# Alibaba's DCN+, the three-tier Clos that HPN replaced: two ToRs a segment, no rails, no planes
# Source: Alibaba HPN, SIGCOMM 2024.
name: dcn-plus
segment_hosts: 16
ports: 2
tor_uplinks: 64
pod_segments: 4
aggregation: 8
core_uplinks: 64
pods: 32
