// Package profile holds the planner's measured tables: what each type of unit costs, in time and in
// memory, under each option and mode. The passes and the replay do the measuring, on a stage of one or two units.
package profile

import (
	"slices"
	"sync"
	"time"

	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// Profile is a job's units, sorted into classes whose costs it has measured on demand.
type Profile struct {
	Job    *spec.Job
	HW     *hardware.Model
	tables *Tables

	Units      []layers.Unit // the embedding, the layers, the MTP layers and the head
	ClassOf    []uint16      // for each unit
	Classes    []Class
	TableUsers []int           // the units that use the embedding's table, in order
	Table      func() *Weights // of that table
	Workspace  int64           // bytes that every device holds
}

// Class is the units that cost the same, and for which the job has chosen the same.
type Class struct {
	Unit    layers.Unit
	key     unitKey
	modules spec.Modules // those that it has
	Count   int
	Fixed   Option
	Weights *Weights // filled in by BasePrices
}

// Weights is what a unit's parameters cost once a step.
type Weights struct {
	Resident, Host, Twin int64
	Wide                 int64 // gradients in fp32, during the optimizer step
	Reduce, Gather, Step time.Duration
	Drag                 time.Duration // what compute would lose beside all of reduce and gather
	Largest              int64         // optimizer state that is brought from the host at once
}

// New returns the profile of a job.
func New(job *spec.Job, hw *hardware.Model, tables *Tables) *Profile {
	p := &Profile{Job: job, HW: hw, tables: tables}
	p.Units = tables.units.Get(job.Model.Layers, func() []layers.Unit { return lower.Units(job) })
	p.ClassOf = make([]uint16, len(p.Units))
	for i, u := range p.Units {
		k := p.classify(u)
		p.ClassOf[i] = uint16(k)
		p.Classes[k].Count++
	}
	for _, kind := range lower.TableUsers(job) {
		p.TableUsers = append(p.TableUsers, slices.IndexFunc(p.Units, func(u layers.Unit) bool { return u.Kind == kind }))
	}
	p.Table = sync.OnceValue(func() *Weights { return p.Update(optim.Table(job)) })
	p.Workspace = tables.workspaces.Get(workspaceKey{job.Model.Layers, p.sizes(true, job.Parallel.ZeRO)}, func() int64 {
		return lower.Workspace(lower.Config(job, hw, ""), p.Units)
	})
	return p
}

// Holding returns the profile of p's job with more of its passes fixed.
func (p *Profile) Holding(job *spec.Job) *Profile { return New(job, p.HW, p.tables) }

// FreeOptions reports whether recompute or swap is the planner's to choose.
func (p *Profile) FreeOptions() bool { return !p.Job.Passes.Recompute.Set || !p.Job.Passes.Swap.Set }

// BasePrices returns each class's price under the options that the job fixes, and fills in the classes' weights.
func (p *Profile) BasePrices(mode Mode) []*Price {
	prices := make([]*Price, len(p.Classes))
	for i := range p.Classes {
		c := &p.Classes[i]
		prices[i] = p.Price(c, c.Fixed, mode)
		if c.Weights == nil {
			c.Weights = p.Update(prices[i].buckets...)
		}
	}
	return prices
}

// classify returns the index of u's class, which it adds if that is new.
func (p *Profile) classify(u layers.Unit) int {
	passes := &p.Job.Passes
	chosen := Option{lower.Rule(passes.Recompute.Value, u), lower.Rule(passes.Swap.Value, u)}
	for k := len(p.Classes) - 1; k >= 0; k-- {
		if c := &p.Classes[k]; c.Unit.Body == u.Body && c.Unit.In == u.In && c.Fixed == c.Limit(chosen) {
			return k
		}
	}
	c := Class{Unit: u, modules: spec.Modules(u.Facts().Modules)}
	c.key, c.Fixed = unitKey{u.Body, u.In, p.sizes(c.hasExperts(), p.Job.Parallel.ZeRO)}, c.Limit(chosen)
	p.Classes = append(p.Classes, c)
	return len(p.Classes) - 1
}

func (c *Class) hasExperts() bool { return c.modules&spec.Experts != 0 }

// Limit is what o does to c's units.
func (c *Class) Limit(o Option) Option { return Option{o.Recompute & c.modules, o.Swap & c.modules} }

// sizes leaves out those that make no difference to a unit, so that more jobs share its prices.
func (p *Profile) sizes(moe bool, zero int) sizes {
	s := sizes{p.Job.Parallel, p.Job.Training.MicroBatch, p.Job.Cluster.Devices}
	s.VPP, s.ZeRO = 0, zero
	if s.ZeRO < 2 && p.HW.Uniform() && p.Job.Training.Routing.LossScope != "dp_group" { // its weights move only in the update
		s.PP, s.DP, s.ZeRO, s.Shard = 0, 0, 0, 0
	}
	if !moe {
		s.EP, s.ETP, s.TPExtendEP = 0, 0, false
	}
	return s
}

// Update prices the ops that the update runs on buckets.
func (p *Profile) Update(buckets ...optim.Bucket) *Weights {
	w := &Weights{}
	time := func(op ir.Op) time.Duration {
		cost := p.HW.Price(&op, 0)
		if cost.Lane == ir.SyncLane {
			w.Drag += time.Duration(cost.Drag * float64(cost.Time))
		}
		return cost.Time
	}
	for _, b := range buckets {
		for _, t := range b.Resident(p.Job) {
			if t.Class == ir.HostCopy {
				w.Host, w.Largest = w.Host+t.Bytes, max(w.Largest, b.Staged(p.Job))
			} else {
				w.Resident += t.Bytes
			}
		}
		w.Twin += b.TwinBytes(p.Job)
		if op, bytes := b.Widen(p.Job); bytes > 0 {
			w.Wide, w.Step = w.Wide+bytes, w.Step+time(op)
		}
		for _, op := range b.Step(p.Job, &ir.Graph{}) {
			if !op.Async {
				w.Step += time(op)
			}
		}
		for _, op := range b.Sums(p.Job) {
			w.Reduce += time(op)
		}
		if op, ok := b.Regather(p.Job); ok {
			w.Gather += time(op)
		}
	}
	return w
}

// Add adds what count units have.
func (w *Weights) Add(x *Weights, count int) {
	n, d := int64(count), time.Duration(count)
	w.Resident, w.Host, w.Twin = w.Resident+n*x.Resident, w.Host+n*x.Host, w.Twin+n*x.Twin
	w.Reduce, w.Gather, w.Step = w.Reduce+d*x.Reduce, w.Gather+d*x.Gather, w.Step+d*x.Step
	w.Wide, w.Drag, w.Largest = w.Wide+n*x.Wide, w.Drag+d*x.Drag, max(w.Largest, x.Largest)
}

// Dispatchers lists those that differ from each other on p's job. The first is the plain one.
func (p *Profile) Dispatchers() []string {
	job, nodes := p.Job, lower.EPNodes(p.Job, p.HW)
	ranks := job.Parallel.ExpertRanks()
	return slices.DeleteFunc(slices.Clone(layers.Dispatchers), func(d string) bool {
		return d != layers.Dispatchers[0] && (job.Model.MoE == nil || ranks == 1) ||
			d == "hierarchical" && (nodes == 1 || nodes == ranks) || !job.Cluster.Device.Offers(d)
	})
}
