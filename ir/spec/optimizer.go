package spec

import "cmp"

// Offloaded is the share of the parameters whose optimizer state lives on the host.
func (o *Optimizer) Offloaded() float64 {
	if !o.Offload {
		return 0
	}
	return cmp.Or(o.OffloadShare, 1)
}

// StepsOnCPU reports whether the host's processor steps what is offloaded, as Megatron-LM and DeepSpeed have it.
// MindSpeed instead brings the state back to the device.
func (j *Job) StepsOnCPU() bool {
	if on := j.Training.Optimizer.StepOn; on != "" {
		return on == "cpu"
	}
	name := j.Software.Framework()
	return name != "mindspeed" && name != "mindformers"
}

// HostRate is how many parameters the host steps in a second for each device. The default is PyTorch's fused AdamW on the host of
// an H100: offloading Qwen3-0.6B adds 0.93 s (NVIDIA-NeMo/RL, pull request 3628). One core of an EPYC of 2023 alone does 1.5e9.
func (o *Optimizer) HostRate() float64 { return cmp.Or(o.CPURate, 650e6) }

// Replicas is how many whole copies of what ZeRO shards there are among the data-parallel ranks: above 1 under HSDP.
func (p *Parallel) Replicas() int {
	if p.Shard == 0 || p.ZeRO == 0 {
		return 1
	}
	return max(p.DP/p.Shard, 1)
}

// Reshards reports whether ZeRO 3 frees a unit's gathered weights after each forward. In a pipeline PyTorch does not.
func (j *Job) Reshards() bool {
	if j.Parallel.Reshard != "" {
		return j.Parallel.Reshard == "always"
	}
	return j.Parallel.PP == 1 || j.Software.Framework() != "torch"
}

func (d *decoder) resolveOptimizer() {
	o := &d.job.Training.Optimizer
	switch {
	case !d.given("training.optimizer.offload_share"):
	case o.OffloadShare == 0:
		o.Offload, o.OffloadShare = false, 1
	case !o.Offload && d.given("training.optimizer.offload"):
		o.OffloadShare = 1
		d.noEffect("training.optimizer.offload_share", ": offload is false")
	default:
		o.Offload = true
	}
	if !o.Offload && o.StepOn != "" {
		d.noEffect("training.optimizer.step_on", " without offload")
	}
	if o.Kind != "muon" && d.given("training.optimizer.muon_tp") {
		d.noEffect("training.optimizer.muon_tp", ": the optimizer is "+o.Kind)
	}
}

func (r *reporter) checkSharding(dpKnown bool) {
	p, o := &r.job.Parallel, &r.job.Training.Optimizer
	if o.Kind == "muon" && o.Offload {
		r.errorf(r.blame("training.optimizer.offload", "training.optimizer.offload_share"), "Remove offload, or use adam.", "only Adam's state can be offloaded, and the optimizer is muon")
	}
	if p.Reshard != "" && p.ZeRO != 3 {
		r.noEffect("parallel.reshard", ": only zero 3 shards the weights")
	}
	works := func(shard int) bool {
		return p.DP%shard == 0 && (r.job.Model.MoE == nil || splits(p.ExpertDP(), p.DP/shard))
	}
	switch {
	case p.Shard == 0 || !dpKnown || len(r.errs) > 0:
	case p.ZeRO == 0:
		r.noEffect("parallel.shard", ": zero 0 shards nothing")
	case p.DP%p.Shard != 0:
		r.errorf("parallel.shard", offerKey("shard", nearest(p.Shard, p.DP, works)), "dp %d does not divide by shard %d", p.DP, p.Shard)
	case !works(p.Shard):
		r.errorf("parallel.shard", "Each copy must hold whole expert groups. "+offerKey("shard", nearest(p.Shard, p.DP, works)),
			"the %d devices that hold the same experts do not divide into dp %d / shard %d copies", p.ExpertDP(), p.DP, p.Shard)
	}
}
