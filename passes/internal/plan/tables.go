package plan

import (
	"sync"
	"time"

	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/schedule"
)

// Woven indexes, after the schedule's phases, the block of a forward with a backward.
const Woven = 4

// Sample is what the replay found for a stage of one or two equal units.
type Sample struct {
	Blocks     [Woven + 1]Block
	Buckets    []optim.Bucket
	HostBytes  int64
	ModelFLOPs float64
}

// Block is one of a sample's blocks, replayed alone after those that it needs.
type Block struct {
	Length, Compute, Host time.Duration
	Inter, Sync           time.Duration    // its transfers between nodes, and of weights and gradients
	Output                [2]time.Duration // when its last forward kernel ends, and its last dx
	Peak, After           int64            // bytes alive at its fullest, and once it is over
}

// Measure runs the passes and the replay on a stage of units.
type Measure func(job *spec.Job, hw *hardware.Model, units []layers.Unit, option Option, mode Mode) Sample

// Tables remembers what has been measured. Jobs that differ only in their
// parallel sizes, micro-batch and passes may share one. It is safe for concurrent use.
type Tables struct {
	measure    Measure
	orders     *Orders
	prices     memo[priceKey, *price]
	menus      memo[menuKey, *menu]
	workspaces memo[workspaceKey, int64]
	floors     memo[unitKey, floor]
}

// NewTables returns empty tables. Any number of them may share orders.
func NewTables(measure Measure, orders *Orders) *Tables {
	return &Tables{measure: measure, orders: orders}
}

// memo computes each key's value once.
type memo[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]func() V
}

func (m *memo[K, V]) get(key K, compute func() V) V {
	m.mu.Lock()
	value, ok := m.values[key]
	if !ok {
		if value = sync.OnceValue(compute); m.values == nil {
			m.values = map[K]func() V{}
		}
		m.values[key] = value
	}
	m.mu.Unlock()
	return value()
}

// unitKey is all that a unit's ops and their costs depend on, within the jobs that share tables.
type unitKey struct {
	body layers.Body
	in   layers.Stream
	sizes
}

type workspaceKey struct {
	layers int
	sizes
}

type sizes struct {
	spec.Parallel
	microBatch, devices int
}

type priceKey struct {
	unitKey
	Option
	Mode
}

// span is what a unit adds to the length of a block.
type span struct {
	each        time.Duration // for every unit
	edge        time.Duration // once more for a stage: what its neighbours would have hidden
	host        time.Duration // to launch it
	inter, sync time.Duration // as in Block
	lead        time.Duration // how long before the block's end its output is ready
}

// price is what a unit costs under an option.
type price struct {
	Option
	phases  [Woven]span
	compute [2]time.Duration // the kernels of its forward, and of its backward
	saved   [2]time.Duration // what a weave hides of each
	lead    [2]time.Duration // as in span, for each half of a weave
	cost    time.Duration    // of a micro-batch, all told

	kept, keptForDw int64    // from its forward until its backward, and from its dx until its dw
	rise            [2]int64 // above what was alive when its forward began, and its backward
	hostBytes       int64
	modelFLOPs      float64
	buckets         []optim.Bucket
}

// steadyShare is about the share of a pairing schedule's work that is in pairs. It only ranks options.
const steadyShare = 0.75

func (p *Planner) price(c *class, option Option, mode Mode) *price {
	option = c.limit(option)
	if !c.hasExperts() {
		mode.Dispatch, mode.HostOrder = "", false
	}
	if c.key.ZeRO < 2 && !mode.Split { // nothing then moves beside a unit's own ops
		mode.Overlap.DP = false
	}
	return p.tables.prices.get(priceKey{c.key, option, mode}, func() *price {
		one := p.tables.measure(p.job, p.hw, []layers.Unit{c.unit}, option, mode)
		interacts := c.hasExperts() || mode.Overlap.FB || mode.Overlap.TP || option.Swap != 0 || mode.Overlap.DP && p.job.Parallel.ZeRO >= 2 ||
			mode.Split && mode.Overlap != (spec.Overlap{})
		if interacts && c.unit.Kind == ir.LayerUnit {
			two := p.tables.measure(p.job, p.hw, []layers.Unit{c.unit, c.unit}, option, mode)
			return newPrice(option, mode, &one, &two)
		}
		return newPrice(option, mode, &one, nil)
	})
}

// newPrice reads a price off the sample of a unit alone and, where neighbours hide
// each other's transfers, that of two: the second costs what a unit does in a long stage.
func newPrice(option Option, mode Mode, one, two *Sample) *price {
	f, b := &one.Blocks[schedule.Forward], &one.Blocks[schedule.Backward]
	p := &price{
		Option: option, compute: [2]time.Duration{f.Compute, b.Compute},
		kept: f.After, keptForDw: one.Blocks[schedule.Dx].After, hostBytes: one.HostBytes,
		rise:       [2]int64{f.Peak, max(b.Peak, one.Blocks[schedule.Dx].Peak) - f.After},
		modelFLOPs: one.ModelFLOPs, buckets: one.Buckets,
	}
	var spans [Woven + 1]span
	last, units := one, 1
	for i := range spans {
		spans[i] = span{each: one.Blocks[i].Length, host: one.Blocks[i].Host, inter: one.Blocks[i].Inter, sync: one.Blocks[i].Sync}
		if two != nil {
			spans[i].each = two.Blocks[i].Length - one.Blocks[i].Length
			spans[i].edge, last, units = one.Blocks[i].Length-spans[i].each, two, 2
		}
	}
	if two != nil {
		p.rise[0] = max(p.rise[0], two.Blocks[schedule.Forward].Peak-p.kept)
		p.rise[1] = max(p.rise[1], two.Blocks[schedule.Backward].Peak-2*p.kept)
	}
	if back := &last.Blocks[schedule.Backward]; mode.Split && mode.Overlap.P2P {
		spans[schedule.Backward].lead = back.Length - back.Output[1]
	}
	copy(p.phases[:], spans[:])
	p.cost = spans[schedule.Forward].each + spans[schedule.Backward].each
	if mode.Splits {
		p.cost = spans[schedule.Forward].each + spans[schedule.Dx].each + spans[schedule.Dw].each
	}
	if mode.Overlap.FB {
		p.weave(last, units)
	}
	return p
}

// weave shares out what the weave of a sample of some units saves, between the two halves' exposed transfers.
func (p *price) weave(s *Sample, units int) {
	f, b, woven := &s.Blocks[schedule.Forward], &s.Blocks[schedule.Backward], &s.Blocks[Woven]
	saved := float64(max(0, f.Length+b.Length-woven.Length)) / float64(units)
	exposedF, exposedB := float64(f.Length-f.Compute), float64(b.Length-b.Compute)
	share := (exposedF + 1) / (exposedF + exposedB + 2)
	p.saved = [2]time.Duration{time.Duration(saved * share), time.Duration(saved * (1 - share))}
	p.lead = [2]time.Duration{woven.Length - woven.Output[0], woven.Length - woven.Output[1]}
	p.cost -= time.Duration(steadyShare * saved)
}
