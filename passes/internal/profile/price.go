package profile

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/schedule"
)

// Span is what a unit adds to the length of a block.
type Span struct {
	Each            time.Duration // for every unit
	Edge            time.Duration // once more for a stage: what its neighbours would have hidden
	Host            time.Duration // to launch it
	Inter, Sync     time.Duration // as in Block
	Launches, Syncs int           // as in Block
}

// Lead is how long before a block's end its output is ready: what a unit gives as the first of its stage, and adds as the second.
type Lead [2]time.Duration

// lead reads that of a forward (0) or of a dx (1) off some block of the samples.
func lead(one, two *Sample, block, half int) Lead {
	of := func(s *Sample) time.Duration { return s.Blocks[block].Length - s.Blocks[block].Output[half] }
	if two == nil {
		return Lead{of(one)}
	}
	return Lead{of(one), of(two) - of(one)}
}

// Price is what a unit costs under an option.
type Price struct {
	Option
	Phases    [Woven]Span
	Compute   [2]time.Duration // the kernels of its forward, and of its backward
	Saved     [2]time.Duration // what a weave hides of each
	Lead      Lead             // of its backward
	WovenLead [2]Lead          // of each half of a weave
	Cost      time.Duration    // of a micro-batch, all told

	Kept, KeptForDw int64    // from its forward until its backward, and from its dx until its dw
	Rise            [2]int64 // above what was alive when its forward began, and its backward
	HostBytes       int64
	ModelFLOPs      float64
	buckets         []optim.Bucket
}

// SteadyShare is about the share of a pairing schedule's work that is in pairs. It only ranks options.
const SteadyShare = 0.75

// Unhindered is Cost, were every forward woven.
func (p *Price) Unhindered() time.Duration {
	return p.Cost - time.Duration((1-SteadyShare)*float64(p.Saved[0]+p.Saved[1]))
}

// Price is what a unit of a class costs under an option and a mode.
func (p *Profile) Price(c *Class, option Option, mode Mode) *Price {
	return p.price(c, c.priceKey(option, mode))
}

// priceKey leaves out of a mode what makes no difference to a unit of c, so that more modes share its prices.
func (c *Class) priceKey(option Option, mode Mode) priceKey {
	if !c.hasExperts() {
		mode.Dispatch, mode.HostOrder = "", false
	}
	// A unit's sends take no time, and matter only to an order. Under a split, any overlap lets transfers run beside dw ops.
	overlap := &mode.Overlap
	overlap.P2P = overlap.FB || mode.Split && (overlap.P2P || overlap.TP || overlap.DP)
	overlap.DP = overlap.DP && c.key.ZeRO >= 2
	return priceKey{c.key, c.Limit(option), mode, false}
}

func (p *Profile) price(c *Class, key priceKey) *Price {
	return p.tables.prices.Get(key, func() *Price {
		option, mode := key.Option, key.Mode
		measure := func(units int) *Sample {
			return new(p.tables.measure(p.Job, p.HW, slices.Repeat([]layers.Unit{c.Unit}, units), option, mode))
		}
		interacts := option.Swap != 0 || mode.Overlap != (spec.Overlap{}) || c.hasExperts() && !key.sketched
		if !interacts || c.Unit.Kind != ir.LayerUnit {
			return newPrice(option, mode, measure(1))
		}
		if mode.Overlap.FB && mode.Split { // a dw may wait two layers for a gap in the weave
			return newPrice(option, mode, measure(1), measure(2), measure(3))
		}
		return newPrice(option, mode, measure(1), measure(2))
	})
}

// newPrice reads a price off the sample of a unit alone and, where neighbours hide each other's transfers,
// that of two: the second costs what a unit does in a long stage. A weave's saving is that of the longest sample.
func newPrice(option Option, mode Mode, samples ...*Sample) *Price {
	one, two := samples[0], (*Sample)(nil)
	if len(samples) > 1 {
		two = samples[1]
	}
	f, b := &one.Blocks[schedule.Forward], &one.Blocks[schedule.Backward]
	p := &Price{
		Option: option, Compute: [2]time.Duration{f.Compute, b.Compute},
		Kept: f.After, KeptForDw: one.Blocks[schedule.Dx].After, HostBytes: one.HostBytes,
		Rise:       [2]int64{f.Peak, max(b.Peak, one.Blocks[schedule.Dx].Peak) - f.After},
		ModelFLOPs: one.ModelFLOPs, buckets: one.Buckets,
	}
	var spans [Woven + 1]Span
	for i := range spans {
		alone := &one.Blocks[i]
		spans[i] = Span{Each: alone.Length, Host: alone.Host, Inter: alone.Inter, Sync: alone.Sync, Launches: alone.Launches, Syncs: alone.Syncs}
		if two != nil {
			spans[i].Each = two.Blocks[i].Length - one.Blocks[i].Length
			spans[i].Edge = one.Blocks[i].Length - spans[i].Each
		}
	}
	if two != nil {
		p.Rise[0] = max(p.Rise[0], two.Blocks[schedule.Forward].Peak-p.Kept)
		p.Rise[1] = max(p.Rise[1], two.Blocks[schedule.Backward].Peak-2*p.Kept)
	}
	if mode.Split && mode.Overlap.P2P {
		p.Lead = lead(one, two, int(schedule.Backward), 1)
	}
	copy(p.Phases[:], spans[:])
	p.Cost = spans[schedule.Forward].Each + spans[schedule.Backward].Each
	if mode.Splits {
		p.Cost = spans[schedule.Forward].Each + spans[schedule.Dx].Each + spans[schedule.Dw].Each
	}
	if mode.Overlap.FB {
		p.weave(samples[len(samples)-1], len(samples))
		p.WovenLead = [2]Lead{lead(one, two, Woven, 0), lead(one, two, Woven, 1)}
	}
	return p
}

// weave shares out what the weave of a sample of some units saves, between the two halves' exposed transfers.
func (p *Price) weave(s *Sample, units int) {
	f, b, woven := &s.Blocks[schedule.Forward], &s.Blocks[schedule.Backward], &s.Blocks[Woven]
	saved := float64(max(0, f.Length+b.Length-woven.Length)) / float64(units)
	exposedF, exposedB := float64(f.Length-f.Compute), float64(b.Length-b.Compute)
	share := (exposedF + 1) / (exposedF + exposedB + 2)
	p.Cost -= time.Duration(SteadyShare * saved)
	p.Saved = [2]time.Duration{time.Duration(saved * share), time.Duration(saved * (1 - share))}
}
