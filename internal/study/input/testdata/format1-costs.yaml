# Written by pipec calibrate. A job uses it through `costs: FILE`.
# An op takes the first rule that matches it; a scale multiplies the time that pipec's model gives.
format: 1
device: a100-80g
rules: [{kind: compute, scale: 14.53, origin: "step times of format1", samples: 1}]
undetermined:
  - "where in a step its time goes: step times scale all compute alike"
  - "bandwidth from step times, which takes three or more runs whose exposed transfers differ"
  - "nothing measures all_gather inside a node, all_reduce between nodes, all_to_all inside a node, reduce_scatter inside a node or send between nodes: 6.3% of the time of this job's ops rests on the model alone"
