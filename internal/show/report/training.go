package report

import (
	"fmt"

	"github.com/pipec-dev/pipec/internal/base/units"
)

// Documents is what packed documents do to a step.
type Documents struct {
	Packing           string  `json:"packing"`
	Count             int     `json:"count"`
	Tokens            int64   `json:"tokens"`
	FillRatio         float64 `json:"fill_ratio"`
	Replica           int     `json:"replica"`
	Classes           int     `json:"classes"`
	HeaviestRatio     float64 `json:"heaviest_ratio"`
	ReplicaWaitS      float64 `json:"replica_wait_s"`
	FirstFitStepTimeS float64 `json:"first_fit_step_time_s,omitempty"`
}

func (r *Report) addTraining() {
	job, p := r.result.Job, r.result.Packing
	r.Params.Trainable = job.Trainable()
	if t := &job.Training; t.Documents != nil {
		r.Documents = &Documents{
			Packing: t.Packing, Count: p.Documents, Tokens: job.StepTokens(), FillRatio: tokens(job) / float64(t.GlobalBatch) / float64(t.Seq),
			Replica: p.Replica, Classes: p.Classes, HeaviestRatio: p.Heaviest, ReplicaWaitS: p.Wait.Seconds(), FirstFitStepTimeS: p.FirstFit.Seconds(),
		}
	}
}

func (r *Report) writeTraining(p *page) {
	t := &r.result.Job.Training
	if t.LoRA != nil || len(t.Freeze) > 0 {
		adapters := ""
		if t.LoRA != nil {
			adapters = fmt.Sprintf(" in adapters of rank %d", t.LoRA.Rank)
		}
		p.row("Trained", "%s parameters%s; MFU counts no gradient of a frozen weight", units.Count(r.Params.Trainable), adapters)
	}
	d := r.Documents
	if d == nil {
		return
	}
	uneven := choose(d.HeaviestRatio >= 1.05, fmt.Sprintf("; the heaviest micro-batch is %.1f× the mean", d.HeaviestRatio), "")
	p.row("Documents", "%s fill %s of the sequences%s", units.Int(d.Count), units.Percent(d.FillRatio), uneven)
	if d.ReplicaWaitS > r.StepTimeS/2000 {
		shown := fmt.Sprintf("replica %d is the slowest, and is shown", d.Replica)
		if n := r.result.Packing.Lockstep; n > 1 {
			shown = fmt.Sprintf("%d replicas wait for each other in every layer", n)
		}
		p.row("", "%s; the mean one loses about %s", shown, units.Seconds(d.ReplicaWaitS))
	}
	if d.FirstFitStepTimeS > 0 {
		p.row("", "balanced packing gains %s: first-fit takes %s", units.Percent(d.FirstFitStepTimeS/r.StepTimeS-1), units.Seconds(d.FirstFitStepTimeS))
	}
}
