# Pangu Ultra MoE's plan and cluster, for sweeping architectures as its team did (arXiv 2505.04519, 2.1 to 2.4).
# docs/decode.md has the sweep. The assumptions are those of pangu-ultra-moe.yaml.
name: architectures
model:
  from: pangu-ultra-moe
training:
  seq: 4096
  global_batch: 6144
  micro_batch: 2
parallel:
  tp: 8
  pp: 16
  vpp: 2
  ep: 4
  tp_extend_ep: true
cluster:
  device: ascend-910b3
  devices: 6144
  devices_per_node: 8
  nic: 200Gb/s
passes:
  balance: auto
  schedule: interleaved-fb
  split_backward: true
  dispatch: hierarchical
  overlap: [fb, tp, dp, p2p]
  recompute: [mla_kv, permute, activation]
  swap: [probs]
  host_order: true
decode: {context: 4096, batch: 64, devices: 64, tp: 4, ep: 16, etp: 4}  # assumed: the paper gives no deployment
