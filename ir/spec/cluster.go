package spec

import "cmp"

// Cluster is the hardware that a job runs on.
type Cluster struct {
	Device         Device `key:"device,required" preset:"device" doc:"The accelerator."`
	Devices        int    `key:"devices" min:"1" max:"4M" doc:"How many."`
	DevicesPerNode int    `key:"devices_per_node" min:"1" doc:"How many share a node."`
	NIC            Rate   `key:"nic" doc:"For each device, in one direction."`
}

// Device is an accelerator and its links.
type Device struct {
	Name       string `key:"name" doc:"Its name."`
	Memory     Bytes  `key:"memory" doc:"Its memory."`
	Reserve    Bytes  `key:"reserve" doc:"Kept free of tensors: runtime, collective buffers, fragmentation."`
	HostMemory Bytes  `key:"host_memory" doc:"This device's share of its host's."`
}

// Costs corrects the hardware model with measurements.
type Costs struct{}

func (c *Cluster) resolve(*reporter) { c.DevicesPerNode = cmp.Or(c.DevicesPerNode, 8) }

func (c *Cluster) check(*reporter) {}
