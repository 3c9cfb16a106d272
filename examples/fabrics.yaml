# A 13B Llama on 448 H800s, the size of the tests in Alibaba's HPN paper, for comparing fabrics:
#   pipec compile examples/fabrics.yaml --set cluster.fabric=dcn-plus
# The paper gives no batch or layout. These are assumptions.
name: fabrics
model: {layers: 40, hidden: 5120, heads: 40, ffn: 13824, mlp: swiglu, vocab: 32000}
training:
  seq: 2048
  global_batch: 896
  micro_batch: 2
parallel:
  tp: 8
  dp: 56
cluster:
  device: h800
  devices: 448
  fabric: hpn
passes:
  schedule: 1f1b
  overlap: [tp] # gradient sync is left exposed
  recompute: none
  swap: none
