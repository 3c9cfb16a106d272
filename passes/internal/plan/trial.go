package plan

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/schedule"
)

// trial weighs layouts under one schedule and one mode.
type trial struct {
	*Planner
	mode Mode
	// order is the schedule, or a shorter one of its kind. In that case shorter is one
	// more, and the time of the micro-batches left out follows from the two.
	order, shorter *order
	kind           schedule.Kind
	shape          schedule.Shape
	gap            float64 // see Plan.Gap

	thorough bool    // look beyond the menus' hulls
	unbound  bool    // choose no options, whatever the memory
	margins  []int64 // what each rank is known to need beyond its estimate
	base     []*price
	menus    [2][]*menu
	sends    []send // from each stage to the next
	loads    map[string]*load
}

func (p *Planner) newTrial(o *order, mode Mode) *trial {
	t := &trial{Planner: p, mode: mode, order: o, base: make([]*price, len(p.classes))}
	for i := range p.classes {
		c := &p.classes[i]
		if t.base[i] = p.price(c, c.fixed, mode); c.weights == nil {
			c.weights = p.update(t.base[i].buckets...)
		}
	}
	s := o.schedule
	t.kind, t.shape = s.Kind, s.Shape()
	t.sends = make([]send, s.Stages)
	known := make([]send, len(s.Ranks)) // to the next rank
	op := ir.Op{Kind: ir.Send, Group: ir.Pipeline, Bytes: p.units[1].In.Bytes(lower.Config(p.job, p.hw, mode.Dispatch)), Width: 2}
	for stage := range s.Stages - 1 {
		from := s.Rank(stage, 0)
		switch op.Peer = s.Rank(stage+1, 0); {
		case op.Peer == from+1 && known[from].time > 0:
			t.sends[stage] = known[from]
		case op.Peer != from:
			cost := p.hw.Price(&op, from)
			if t.sends[stage] = newSend(&cost); op.Peer == from+1 {
				known[from] = t.sends[stage]
			}
		}
	}
	return t
}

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

func (t *trial) menuOf(class int, swaps bool) *menu {
	menus := &t.menus[0]
	if swaps {
		menus = &t.menus[1]
	}
	if *menus == nil {
		*menus = make([]*menu, len(t.classes))
	}
	if (*menus)[class] == nil {
		(*menus)[class] = t.menu(&t.classes[class], t.mode, swaps)
	}
	return (*menus)[class]
}

// outcome is a layout with its options chosen.
type outcome struct {
	Estimate
	cuts   cuts
	loads  []*load
	spread float64 // the sum of the squares of the stages' times
}

// before is Estimate.Before, but of two layouts that are as fast it prefers the more even.
func (o *outcome) before(other *outcome) bool {
	const tie = 1e-6
	if o.Excess == other.Excess && (o.Time-other.Time).Abs() <= time.Duration(tie*float64(o.Time)) {
		return o.spread < other.spread*(1-tie)
	}
	return o.Before(&other.Estimate)
}

func (t *trial) try(c cuts) *outcome {
	o := &outcome{cuts: c, loads: make([]*load, len(t.order.ranks))}
	o.Peaks = make([]int64, len(o.loads))
	for rank := range o.loads {
		l := t.load(rank, c)
		o.loads[rank], o.Peaks[rank], o.HostPeak = l, l.peak+t.margin(rank), max(o.HostPeak, l.host)
		o.Excess = max(o.Excess, o.Peaks[rank]-t.limit)
		if t.overHost(l) {
			o.Excess = max(o.Excess, l.host-int64(t.job.Cluster.Device.HostMemory))
		}
	}
	t.time(o)
	return o
}

func (t *trial) margin(rank int) int64 {
	if t.margins == nil {
		return 0
	}
	return t.margins[rank]
}

// load returns what a rank holds under a layout. A search changes few ranks at a time, so it remembers them.
func (t *trial) load(rank int, c cuts) *load {
	r := &t.order.ranks[rank]
	l := &load{order: r, weights: weights{resident: t.workspace}, groups: make([]group, 0, len(r.stages)+3)}
	for i, stage := range r.stages {
		for first, end := c[stage], c[stage]; first < c[stage+1]; first = end {
			for end < c[stage+1] && t.classOf[end] == t.classOf[first] {
				end++
			}
			class := int(t.classOf[first])
			l.groups = append(l.groups, group{i, first, class, end - first, t.base[class]})
			l.weights.add(t.classes[class].weights, end-first)
		}
	}
	var key []byte
	if t.loads != nil {
		key = binary.AppendUvarint(key, uint64(rank))
		for _, g := range l.groups {
			key = binary.AppendUvarint(key, uint64(g.count)<<32|uint64(g.class)<<16|uint64(g.stage))
		}
		if known := t.loads[string(key)]; known != nil {
			return known
		}
		t.loads[string(key)] = l
	}
	if t.sharesTable(rank) {
		l.weights.add(t.update(optim.Table(t.job)), -1)
	}
	if !t.unbound {
		l.memory = make([]stageMemory, len(r.stages))
		t.fit(l, t.limit-t.margin(rank))
	}
	return l
}

// sharesTable reports whether a rank has the embedding, and a head that uses its weights.
func (t *trial) sharesTable(rank int) bool {
	held := t.order.ranks[rank].stages
	return t.job.Model.TiedEmbeddings && held[0] == 0 && held[len(held)-1] == len(t.sends)-1
}

// plan writes out an outcome's choices.
func (t *trial) plan(o *outcome) *Plan {
	n := len(t.units) - 2
	p := &Plan{
		Mode: t.mode, Layout: t.layout(o.cuts), Schedule: t.order.schedule, Estimate: o.Estimate,
		Recompute: make(spec.Rules, n), Swap: make(spec.Rules, n), Gap: t.gap, trial: t, cuts: o.cuts,
	}
	for rank, l := range o.loads {
		groups := slices.Clone(l.groups)
		for i, stage := range t.order.ranks[rank].stages {
			for u := max(o.cuts[stage], 1); u < min(o.cuts[stage+1], n+1); u++ {
				g := &groups[slices.IndexFunc(groups, func(g group) bool { return g.stage == i && g.class == int(t.classOf[u]) && g.count > 0 })]
				g.count--
				// In a mirror two ranks hold a layer, and it does what the tighter one needs.
				if kept := t.price(&t.classes[g.class], Option{p.Recompute[u-1], p.Swap[u-1]}, t.mode).kept; t.order.schedule.Placement != schedule.Mirror || g.price.kept < kept {
					p.Recompute[u-1], p.Swap[u-1] = g.price.Recompute, g.price.Swap
				}
			}
		}
	}
	if given := t.job.Passes.Recompute; given.Set {
		copy(p.Recompute, given.Value)
	}
	if given := t.job.Passes.Swap; given.Set {
		copy(p.Swap, given.Value)
	}
	return p
}
