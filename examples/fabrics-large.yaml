# Pangu Ultra MoE at sixteen times its size, over seven pods of HPN. The order of the kinds of
# parallelism is left to pipec, because pods are joined at 15:1.
name: fabrics-large
model:
  from: pangu-ultra-moe
training:
  seq: 4096
  global_batch: 98304
  micro_batch: 2
parallel:
  tp: 8
  pp: 16
  vpp: 2
  ep: 4
  tp_extend_ep: true
cluster:
  device: ascend-910b3
  devices: 98304
  fabric: hpn
  placement: {order: auto}
passes:
  schedule: interleaved-fb
  split_backward: true
  dispatch: hierarchical
  recompute: [mla_kv, permute, activation]
  swap: [probs]
  host_order: true
