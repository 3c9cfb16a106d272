package plan

import (
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// Planner makes the choices of one job.
type Planner struct {
	job    *spec.Job
	hw     *hardware.Model
	tables *Tables

	units     []lower.Unit // the embedding, the layers, the MTP layers and the head
	classOf   []uint16     // for each unit
	classes   []class
	before    [][]int32     // for each class, how many of its units come before each index
	workspace int64         // bytes that every device holds
	cutoff    time.Duration // if not 0, a plan that takes longer is of no interest
	limit     int64         // bytes of tensors that a device can hold
}

// class is the units that cost the same, and for which the job has chosen the same.
type class struct {
	unit    lower.Unit
	key     unitKey
	modules spec.Modules // those that it has
	fixed   Option
	weights *weights // filled in on first use
}

// weights is what a unit's parameters cost once a step.
type weights struct {
	resident, host, twin int64
	wide                 int64 // gradients in fp32, during the optimizer step
	reduce, gather, step time.Duration
	drag                 time.Duration // what compute would lose beside all of reduce and gather
	largest              int64         // optimizer state that is brought from the host at once
}

// New returns the planner of a job.
func New(job *spec.Job, hw *hardware.Model, tables *Tables) *Planner {
	m := &job.Model
	p := &Planner{job: job, hw: hw, tables: tables, limit: Limit(job)}
	whole := spec.Stage{Embedding: true, Layers: m.Layers, MTP: m.MTPLayers, Head: true}
	p.units = tables.units.get(whole, func() []lower.Unit { return lower.Units(spec.Layout{whole})[0] })
	p.classOf = make([]uint16, len(p.units))
	for i, u := range p.units {
		c := class{unit: u, key: unitKey{kind: u.Kind}}
		if u.Kind == lower.Layer || u.Kind == lower.MTP {
			c.key.moe, c.key.windowed = m.IsMoE(u.Layer(m)), m.Windowed(u.Layer(m))
			c.modules = Modules(m, c.key.moe)
			c.fixed = Option{ruleFor(job.Passes.Recompute, u) & c.modules, ruleFor(job.Passes.Swap, u) & c.modules}
		}
		k := len(p.classes) - 1
		for k >= 0 && !p.classes[k].same(&c) {
			k--
		}
		if k < 0 {
			c.key.sizes = p.sizes(c.key.moe)
			k, p.classes = len(p.classes), append(p.classes, c)
			p.before = append(p.before, make([]int32, len(p.units)+1))
		}
		p.classOf[i] = uint16(k)
		p.before[k][i+1] = 1
	}
	last := &p.classes[p.classOf[m.Layers]]
	p.workspace = tables.workspaces.get(last.key, func() int64 { return lower.Workspace(job) })
	for _, counts := range p.before {
		for i := range p.units {
			counts[i+1] += counts[i]
		}
	}
	return p
}

// sizes leaves out those that make no difference to a unit, so that more jobs share its prices.
func (p *Planner) sizes(moe bool) sizes {
	s := sizes{p.job.Parallel, p.job.Training.MicroBatch, p.job.Cluster.Devices}
	if s.VPP = 0; s.ZeRO < 2 && p.hw.Uniform() { // its weights move only in the update
		s.PP, s.DP, s.ZeRO = 0, 0, 0
	}
	if !moe {
		s.EP, s.ETP, s.TPExtendEP = 0, 0, false
	}
	return s
}

func (c *class) same(o *class) bool {
	return c.key.kind == o.key.kind && c.key.moe == o.key.moe && c.key.windowed == o.key.windowed && c.fixed == o.fixed
}

// Limit is the bytes of tensors that one of a job's devices can hold.
func Limit(job *spec.Job) int64 { return int64(job.Cluster.Device.Memory - job.Cluster.Device.Reserve) }

// Modules returns those that a dense or a MoE layer of a model has.
func Modules(m *spec.Model, moe bool) spec.Modules {
	set := spec.Full | spec.Attention | spec.Norm | spec.Activation | spec.MLP
	if moe {
		set = set&^spec.MLP | spec.Experts | spec.Permute | spec.Probs
	}
	if m.MLA != nil {
		set |= spec.MLAKV | spec.MLAQKV
	}
	return set
}

func ruleFor(rules spec.Choice[spec.Rules], u lower.Unit) spec.Modules {
	if u.Index < len(rules.Value) {
		return rules.Value[u.Index]
	}
	return 0
}

// update prices the ops that the update runs on buckets.
func (p *Planner) update(buckets ...lower.Bucket) *weights {
	w, zero := &weights{}, p.job.Parallel.ZeRO
	time := func(op ir.Op) time.Duration {
		cost := p.hw.Price(&op, 0)
		if cost.Lane == ir.SyncLane {
			w.drag += time.Duration(cost.Drag * float64(cost.Time))
		}
		return cost.Time
	}
	for _, b := range buckets {
		for _, t := range b.Resident(p.job) {
			if t.Class == ir.HostCopy {
				w.host, w.largest = w.host+t.Bytes, max(w.largest, t.Bytes)
			} else {
				w.resident += t.Bytes
			}
		}
		w.twin += b.TwinBytes(p.job)
		if op, bytes := b.Widen(p.job); bytes > 0 {
			w.wide, w.step = w.wide+bytes, w.step+time(op)
		}
		for _, op := range b.Step(p.job, &ir.Graph{}) {
			if !op.Async {
				w.step += time(op)
			}
		}
		if b.Copies(p.job) > 1 && zero < 2 {
			w.reduce += time(b.Reduce(p.job))
		}
		if b.Copies(p.job) > 1 && (zero == 1 || zero == 2) {
			w.gather += time(b.Gather())
		}
	}
	return w
}

func (w *weights) add(x *weights, count int) {
	n, d := int64(count), time.Duration(count)
	w.resident, w.host, w.twin = w.resident+n*x.resident, w.host+n*x.host, w.twin+n*x.twin
	w.reduce, w.gather, w.step = w.reduce+d*x.reduce, w.gather+d*x.gather, w.step+d*x.step
	w.wide, w.drag, w.largest = w.wide+n*x.wide, w.drag+d*x.drag, max(w.largest, x.largest)
}
