package launch

// WarnOfPacking says that a launch packs documents, and does not give their lengths.
func (l *Launch) WarnOfPacking() {
	if l.Given["training.documents"] != "" {
		return
	}
	l.Warnf("the launch packs documents, whose lengths it does not give; without training.documents each sequence is one document, which costs attention the most")
}

// WarnOfRagged says that a launch neither packs nor pads its samples.
func (l *Launch) WarnOfRagged() {
	l.Warnf("the samples are not packed and vary in length; each is taken at the limit, so real steps are shorter and smaller")
}

// WarnOfRollout says that a launch is reinforcement learning.
func (l *Launch) WarnOfRollout() {
	l.Warnf("the rollout and the passes that only compute log-probabilities are not modelled: this is one update of the policy, with nothing else on the devices")
}

// Samples is a batch as reinforcement learning and fine-tuning state it: sequences of no fixed length.
type Samples struct {
	Count  int // in one update
	Length int // the most tokens in one
	Budget int // the tokens that a device packs into a micro-batch, or 0 if it takes a fixed number of samples
}

// SetSamples states a batch of samples in Megatron's arguments, with every sample at its full length.
func (l *Launch) SetSamples(s Samples) {
	if s.Count == 0 || s.Length == 0 {
		return
	}
	size := func(name string) int { return min(l.Size(1, name), 1<<12) }
	tp, cp, pp := size("tensor_model_parallel_size"), size("context_parallel_size"), size("pipeline_model_parallel_size")
	dp := l.World() / (tp * cp * pp)
	if dp == 0 { // the least that holds all experts, which the job then assumes
		experts := size("expert_model_parallel_size") * min(l.Size(tp, "expert_tensor_parallel_size"), 1<<12)
		for dp = 1; tp*cp*dp%experts != 0; {
			dp++
		}
	}
	length, packed := roundUp(s.Length, 2*tp*cp), 1 // the frameworks pad so that the sequence splits
	if s.Budget > 0 {
		packed = max(1, min(s.Budget*cp/s.Length, (s.Count+dp-1)/dp))
		l.Assume("micro_batch_size", 1)
	}
	// Every replica runs the same number of micro-batches, and an interleaved pipeline whole groups of them.
	group := dp * size("micro_batch_size")
	if l.Has("virtual_pipeline_model_parallel_size", "num_layers_per_virtual_pipeline_stage", "num_virtual_stages_per_pipeline_rank") {
		group *= pp
	}
	l.Assume("seq_length", packed*length)
	l.Assume("global_batch_size", roundUp((s.Count+packed-1)/packed, group))
	if packed > 1 {
		l.Assume("document_length", length)
	}
	l.Warnf("each of an update's %d samples is taken at its limit of %d tokens, %d to a sequence; real ones are shorter", s.Count, s.Length, packed)
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }
