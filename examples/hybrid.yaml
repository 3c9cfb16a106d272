# Nemotron 3 Super, whose 88 layers are each a Mamba-2 mixer, attention or experts, and so cost unlike amounts.
# Compare the planner's layout with --set passes.balance=even. The plan and the cluster are assumed.
name: hybrid
model: nemotron-3-super-120b-a12b
training: {seq: 8192, global_batch: 1024}
parallel: {tp: 2, pp: 8, ep: 8, etp: 1}
cluster: {device: h100, devices: 256}
