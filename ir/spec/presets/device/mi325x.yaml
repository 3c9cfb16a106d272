# AMD Instinct MI325X: an MI300X with 256 GB of faster memory
from: mi300x
name: mi325x
memory: 256GiB              # stas00/ml-engineering at 744d01e
memory_bandwidth: 6000GB/s  # the same
power: 1000                 # AMD's data sheet
