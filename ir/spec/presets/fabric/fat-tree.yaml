# A three-tier fat tree of 64-port switches; set oversubscription to thin it
name: fat-tree
segment_hosts: 4  # 32 NICs a ToR, with 8 devices a host
tor_uplinks: 32
pod_segments: 32
aggregation: 32
core_uplinks: 32
pods: 64
