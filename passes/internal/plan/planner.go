package plan

import (
	"time"

	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// Planner makes the choices of one job.
type Planner struct {
	job    *spec.Job
	hw     *hardware.Model
	tables *Tables

	units     []layers.Unit // the embedding, the layers, the MTP layers and the head
	classOf   []uint16      // for each unit
	classes   []class
	workspace int64         // bytes that every device holds
	cutoff    time.Duration // if not 0, a plan that takes longer is of no interest
	limit     int64         // bytes of tensors that a device can hold
}

// class is the units that cost the same, and for which the job has chosen the same.
type class struct {
	unit    layers.Unit
	key     unitKey
	modules spec.Modules // those that it has
	count   int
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
	p := &Planner{job: job, hw: hw, tables: tables, limit: Limit(job), units: job.Model.Units()}
	p.classOf = make([]uint16, len(p.units))
	for i, u := range p.units {
		k := p.classify(u)
		p.classOf[i] = uint16(k)
		p.classes[k].count++
	}
	p.workspace = tables.workspaces.get(workspaceKey{job.Model.Layers, p.sizes(true)}, func() int64 {
		return lower.Workspace(lower.Config(job, hw, ""), p.units)
	})
	return p
}

// Tables returns those that p works from.
func (p *Planner) Tables() *Tables { return p.tables }

// classify returns the index of u's class, which it adds if that is new.
func (p *Planner) classify(u layers.Unit) int {
	passes := &p.job.Passes
	chosen := Option{lower.Rule(passes.Recompute.Value, u), lower.Rule(passes.Swap.Value, u)}
	for k := len(p.classes) - 1; k >= 0; k-- {
		if c := &p.classes[k]; c.unit.Body == u.Body && c.unit.In == u.In && c.fixed == c.limit(chosen) {
			return k
		}
	}
	c := class{unit: u, modules: spec.Modules(u.Facts().Modules)}
	c.key, c.fixed = unitKey{u.Body, u.In, p.sizes(c.hasExperts())}, c.limit(chosen)
	p.classes = append(p.classes, c)
	return len(p.classes) - 1
}

func (c *class) hasExperts() bool { return c.modules&spec.Experts != 0 }

// limit is what o does to c's units.
func (c *class) limit(o Option) Option { return Option{o.Recompute & c.modules, o.Swap & c.modules} }

// sizes leaves out those that make no difference to a unit, so that more jobs share its prices.
func (p *Planner) sizes(moe bool) sizes {
	s := sizes{p.job.Parallel, p.job.Training.MicroBatch, p.job.Cluster.Devices}
	s.VPP = 0
	if s.ZeRO < 2 && p.hw.Uniform() { // its weights move only in the update
		s.PP, s.DP, s.ZeRO = 0, 0, 0
	}
	if !moe {
		s.EP, s.ETP, s.TPExtendEP = 0, 0, false
	}
	return s
}

// Limit is the bytes of tensors that one of a job's devices can hold.
func Limit(job *spec.Job) int64 { return int64(job.Cluster.Device.Memory - job.Cluster.Device.Reserve) }

// update prices the ops that the update runs on buckets.
func (p *Planner) update(buckets ...optim.Bucket) *weights {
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
