# Pangu Ultra MoE, 718B, in the final configuration of arXiv 2505.04519.
# The paper leaves out some inputs. Each is marked as an assumption.
name: pangu-ultra-moe
model:
  from: pangu-ultra-moe
software:
  from: mindspeed
  mtp_embeddings: sent    # section 4.1
  routing_weights: output # which is why the paper swaps them
training:
  seq: 4096          # assumption: the paper fixes only micro_batch × seq = 8,192
  global_batch: 6144 # assumption: the 64 micro-batches that its two bubble ratios imply
  micro_batch: 2
  dtype: bf16
  grad_dtype: fp32   # assumption: Megatron's default with bf16
  tokens: 13e12
  routing: {skew: 1.0} # assumption: even routing; the paper gives no absolute load
parallel:
  tp: 8
  pp: 16
  vpp: 2
  ep: 4
  tp_extend_ep: true
  dp: 48             # assumption: from a news account; the paper says "6K" NPUs
  zero: 1            # assumption
cluster:
  device: ascend-910b3 # assumption: the paper says only Ascend 910B
  devices: 6144
  devices_per_node: 8
  nic: 200Gb/s
passes:
  balance: auto      # the paper's own layout is "Ett|(tt|)*29tm|L"
  schedule: interleaved-fb
  split_backward: true
  dispatch: hierarchical
  overlap: auto      # the paper's own is [fb, tp, dp, p2p]
  recompute: [mla_kv, permute, activation]
  swap: [probs]
  host_order: true
measured:
  step_time: 17.2s
  source: arXiv 2505.04519, Table 1
