package estimate

import (
	"encoding/binary"
	"slices"
	"sort"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/schedule"
)

// Trial weighs layouts under one schedule and one mode.
type Trial struct {
	*profile.Profile
	Mode profile.Mode
	// Order is the schedule, or a shorter one of its kind. In that case shorter is one
	// more, and the time of the micro-batches left out follows from the two.
	Order, Shorter *Order
	Shape          schedule.Shape
	// Runs reports whether the job's framework can run a layout with some rules. It is nil if any will do.
	Runs     func(c Cuts, recompute, swap spec.Rules) bool
	PerStage bool // under runs, each stage may have its own count of layers that are recomputed whole

	Thorough bool    // look beyond the menus' hulls
	Sketched bool    // see profile.Ladder
	Margins  []int64 // what each rank is known to need beyond its estimate
	Limit    int64   // bytes of tensors that a device can hold
	Base     []*profile.Price
	offers   []offer       // for each class, without swaps and with them
	norm     time.Duration // of the all-reduce of the gradients' norm, and of the host's turn after it
	wake     time.Duration // of a host that has waited for the device
	patterns *patterns     // found on first use
	sends    []send        // from each stage to the next
	loads    map[string]*load
}

// Cuts is a layout: stage s holds the units from cuts[s] up to cuts[s+1].
type Cuts []int

// stageOf returns the stage that holds a unit.
func (c Cuts) stageOf(unit int) int { return sort.SearchInts(c, unit+1) - 1 }

// NewTrial returns the trial of an order, or of two stand-ins for a long one.
func NewTrial(p *profile.Profile, o, shorter *Order, mode profile.Mode) *Trial {
	t := &Trial{Profile: p, Mode: mode, Order: o, Shorter: shorter, Limit: Limit(p.Job), Base: p.BasePrices(mode)}
	t.offers, t.wake = make([]offer, 2*len(p.Classes)), p.HW.Price(&ir.Op{Kind: ir.Sync}, 0).Launch
	if !Overlapped(p.Job) && p.Job.Cluster.Devices > 1 {
		norm, turn := optim.GradNorm(), optim.HostTurn()
		t.norm = p.HW.Price(&norm, 0).Time + p.HW.Price(&turn, 0).Launch
	}
	s := o.Schedule
	t.Shape = s.Shape()
	t.Shape.Microbatches, t.Shape.Group = p.Job.Microbatches(), p.Job.Passes.Group
	t.sends = make([]send, s.Stages)
	known := make([]send, len(s.Ranks)) // to the next rank
	op, config := ir.Op{Kind: ir.Send, Group: ir.Pipeline, Width: 2}, lower.Config(p.Job, p.HW, mode.Dispatch)
	for stage := range s.Stages - 1 {
		// A stream may widen with depth. It is taken where an even split would cut it.
		if bytes := p.Units[1+(stage+1)*p.Job.Model.Layers/s.Stages].In.Bytes(config); bytes != op.Bytes {
			op.Bytes = bytes
			clear(known)
		}
		from := s.Rank(stage, 0)
		op.Peer = s.Rank(stage+1, 0)
		switch {
		case op.Peer == from+1 && known[from].time > 0:
			t.sends[stage] = known[from]
		case op.Peer != from:
			cost := p.HW.Price(&op, from)
			t.sends[stage] = newSend(&cost)
			if op.Peer == from+1 {
				known[from] = t.sends[stage]
			}
		}
	}
	return t
}

// With returns t with other margins, and with more or less care in choosing options.
func (t *Trial) With(margins []int64, thorough bool) *Trial {
	u := *t
	u.Margins, u.Thorough, u.loads = margins, thorough, map[string]*load{}
	return &u
}

// Stages is how many the schedule has.
func (t *Trial) Stages() int { return len(t.sends) }

// send is what a message between two stages costs.
type send struct {
	time time.Duration
	drag float64 // the share of that which the kernels beside it lose
	nic  float64 // the share of the NIC that it takes
}

func newSend(cost *ir.Cost) send {
	s := send{time: cost.Time, drag: cost.Drag}
	for _, load := range cost.Load {
		if load.Link == ir.NICLink {
			s.nic = load.Share
		}
	}
	return s
}

// offer is what a class may choose among. Each part is looked up on first use.
type offer struct {
	menu   []*profile.Price
	ladder []profile.Step
	known  bool // the ladder, which may be empty
}

func (t *Trial) offerTo(class int, swaps bool) *offer {
	if swaps {
		return &t.offers[2*class+1]
	}
	return &t.offers[2*class]
}

func (t *Trial) menuOf(class int, swaps bool) []*profile.Price {
	o := t.offerTo(class, swaps)
	if o.menu == nil {
		o.menu = t.Menu(&t.Classes[class], t.Mode, swaps)
	}
	return o.menu
}

func (t *Trial) ladderOf(class int, swaps bool) []profile.Step {
	o := t.offerTo(class, swaps)
	if !o.known {
		o.ladder, o.known = t.Ladder(&t.Classes[class], t.Mode, swaps, t.Sketched), true
	}
	return o.ladder
}

// Margin is what a rank is known to need beyond its estimate.
func (t *Trial) Margin(rank int) int64 {
	if t.Margins == nil {
		return 0
	}
	return t.Margins[rank]
}

func (t *Trial) holdAll(c Cuts) []*load {
	loads := make([]*load, len(t.Order.ranks))
	for rank := range loads {
		loads[rank] = t.hold(rank, c)
	}
	return loads
}

// hold returns what a rank holds under a layout, with the options that the job fixes. It is yet to be weighed.
func (t *Trial) hold(rank int, c Cuts) *load {
	r := &t.Order.ranks[rank]
	l := &load{order: r, head: len(t.Units) - 1, weights: profile.Weights{Resident: t.Workspace}, groups: make([]group, 0, len(r.stages)+3), memory: make([]stageMemory, len(r.stages))}
	for i, stage := range r.stages {
		for first, end := c[stage], c[stage]; first < c[stage+1]; first = end {
			for end < c[stage+1] && t.ClassOf[end] == t.ClassOf[first] {
				end++
			}
			class := int(t.ClassOf[first])
			l.groups = append(l.groups, group{i, first, class, end - first, t.Base[class]})
			l.weights.Add(t.Classes[class].Weights, end-first)
		}
	}
	if n := len(t.borrowers(c, rank)); n > 0 {
		l.weights.Add(t.Table(), -n)
	}
	return l
}

// fitted is hold with the rank's options chosen. A search changes few ranks at a time, so it remembers them.
func (t *Trial) fitted(rank int, c Cuts) *load {
	l := t.hold(rank, c)
	if t.loads != nil {
		key := binary.AppendUvarint(make([]byte, 0, 64), uint64(rank))
		for _, g := range l.groups {
			key = binary.AppendUvarint(key, uint64(g.count)<<32|uint64(g.class)<<16|uint64(g.stage))
		}
		if known := t.loads[string(key)]; known != nil {
			return known
		}
		t.loads[string(key)] = l
	}
	t.fit(l, t.Limit-t.Margin(rank))
	return l
}

// borrowers lists the stages of a rank's units that use an embedding table which another of its units has.
func (t *Trial) borrowers(c Cuts, rank int) (stages []int) {
	owned := false
	for _, u := range t.TableUsers {
		if stage := c.stageOf(u); len(t.TableUsers) > 1 && slices.Contains(t.Order.ranks[rank].stages, stage) {
			if owned && lower.BorrowsTable(t.Job, t.Order.Schedule, stage) {
				stages = append(stages, stage)
			}
			owned = true
		}
	}
	return stages
}
