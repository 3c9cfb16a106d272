package spec

// Device is an accelerator and its links, as its data sheet gives them. What share of
// these figures real work reaches is in the constants of its family.
type Device struct {
	Name      string             `key:"name" doc:"What reports call the device."`
	Family    string             `key:"family" enum:"ascend,volta,ampere,hopper,blackwell,blackwell-ultra,cdna3,cdna4" doc:"The table of constants that prices its ops."`
	Constants map[string]float64 `key:"constants" doc:"Values that replace constants of the family, by name."`

	Memory          Bytes `key:"memory" min:"1MiB" doc:"High-bandwidth memory of one device."`
	Reserve         Bytes `key:"reserve" doc:"Memory kept free of tensors. It replaces the modelled margin for the allocator, the runtime and the collectives."`
	HostMemory      Bytes `key:"host_memory,always" doc:"This device's share of its host's memory."`
	MemoryBandwidth Rate  `key:"memory_bandwidth" min:"1MB/s" doc:"Bandwidth of the device's memory."`

	TFLOPS       float64 `key:"tflops" min:"0.001" max:"1e9" doc:"Dense 16-bit matrix rate, in TFLOP/s."`
	FP8TFLOPS    float64 `key:"fp8_tflops" max:"1e9" doc:"Dense FP8 matrix rate; 0 if the device has no FP8."`
	FP4TFLOPS    float64 `key:"fp4_tflops" max:"1e9" doc:"Dense FP4 matrix rate; 0 if the device has no FP4."`
	Power        float64 `key:"power" max:"1e5" doc:"The power that the device is rated for, in watts."`
	VectorTFLOPS float64 `key:"vector_tflops" min:"0.001" max:"1e9" doc:"Elementwise rate, in TFLOP/s."`
	Cores        int     `key:"cores" min:"1" max:"1048576" doc:"Matrix cores (SMs, compute units, cube cores), each of which works on one tile at a time."`
	Tile         Tile    `key:"tile" doc:"The tile that a matmul is padded to."`
	HeadMultiple int     `key:"head_multiple" max:"4096" doc:"Where keys and values differ in width, fused attention pads both to one multiple of this; 0 if it takes them as they are."`

	PerNode      int     `key:"per_node" min:"1" max:"1024" doc:"Devices in the usual node."`
	Domain       int     `key:"domain" max:"65536" doc:"Devices that the scale-up links join, if more than a node."`
	Topology     string  `key:"topology" enum:"switch,mesh" default:"switch" doc:"How scale-up links join devices. In a mesh each pair has a link of its own."`
	ScaleUp      Rate    `key:"scale_up" min:"1MB/s" doc:"All of a device's scale-up links together, one direction."`
	SwitchReduce float64 `key:"switch_reduce" max:"2" doc:"How many times faster than a ring an all-reduce of 8 or more devices is when the switch adds; 0 if it cannot."`
	NIC          Rate    `key:"nic" min:"1MB/s" doc:"The usual NIC of one device, one direction; cluster.nic replaces it."`
	HostLink     Rate    `key:"host_link" min:"1MB/s" doc:"The link to the host's memory, one direction."`
	DeepEP       bool    `key:"deepep" doc:"DeepEP's dispatch kernels run on it, so dispatch: auto may choose them."`
}

// Offers reports whether dispatch: auto may choose a dispatcher on the device. HybridEP takes
// DeepEP's place where the scale-up links reach beyond a node, which DeepEP does not use.
func (d *Device) Offers(dispatcher string) bool {
	if dispatcher != "deepep" && dispatcher != "hybridep" {
		return true
	}
	return d.DeepEP && (dispatcher == "hybridep") == (d.Domain > d.PerNode)
}

// Tile is the part of a matmul that one core works on: M×N outputs, K deep at a time.
type Tile struct {
	M int `key:"m,required" min:"1" max:"4096" doc:"Rows of outputs."`
	N int `key:"n,required" min:"1" max:"4096" doc:"Columns of outputs."`
	K int `key:"k,required" min:"1" max:"4096" doc:"Depth of one step."`
}
