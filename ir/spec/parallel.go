package spec

// Parallel is how the devices divide the work.
type Parallel struct {
	TP               int    `key:"tp,always" default:"1" min:"1" max:"4096" doc:"Tensor-parallel size."`
	PP               int    `key:"pp,always" default:"1" min:"1" max:"1024" doc:"Pipeline ranks."`
	VPP              int    `key:"vpp,always" default:"1" min:"1" max:"1024" doc:"Stages that a rank holds. A V-shaped schedule, a layout or an order implies it."`
	EP               int    `key:"ep,always" default:"1" min:"1" max:"64k" doc:"Expert-parallel size."`
	TPExtendEP       bool   `key:"tp_extend_ep" doc:"Deal whole experts over tp × ep devices: the same job as ep × tp with etp 1."`
	ETP              int    `key:"etp,inferred" min:"1" max:"4096" doc:"Devices that share one expert's matrices. The default is tp, or 1 with tp_extend_ep."`
	CP               int    `key:"cp,always" default:"1" min:"1" max:"4096" doc:"Context-parallel size."`
	CPExchange       string `key:"cp_exchange" enum:"ring,alltoall" default:"ring" doc:"Pass keys and values round a ring, or trade tokens for heads."`
	DP               int    `key:"dp,inferred" min:"1" max:"4M" doc:"Data-parallel size. Devices are tp × pp × cp × dp: give dp, cluster.devices or both."`
	SequenceParallel bool   `key:"sequence_parallel,always" default:"true" doc:"Split the sequence over the tp devices outside attention and the MLP. It is off where tp is 1."`
	ZeRO             int    `key:"zero,always" default:"1" max:"3" doc:"Shard the optimizer state (1), also the gradients (2), also the weights (3)."`
	Shard            int    `key:"shard,inferred" min:"1" max:"4M" doc:"HSDP: the data-parallel ranks that share one copy of what zero shards. The default is all."`
	Reshard          string `key:"reshard,inferred" enum:"always,never" doc:"Whether zero 3 frees gathered weights after the forward. The default is always, but never in a pipeline under PyTorch."`
}

// ExpertRanks is the number of devices over which a layer's experts are dealt.
func (p *Parallel) ExpertRanks() int {
	if p.TPExtendEP {
		return p.EP * p.TP
	}
	return p.EP
}

// ExpertDP is the number of devices that hold the same experts.
func (p *Parallel) ExpertDP() int { return p.TP * p.CP * p.DP / (p.ExpertRanks() * p.ETP) }
