package spec

// Cluster is the hardware that a job runs on.
type Cluster struct {
	Device         Device
	Devices        int
	DevicesPerNode int
	NIC            Rate // for each device
}

// Device is an accelerator and its links.
type Device struct {
	Name       string
	Memory     Bytes
	Reserve    Bytes // kept free of tensors: runtime, collective buffers, fragmentation
	HostMemory Bytes // this device's share of its host's
}
