package replay

import (
	"math"
	"math/bits"
	"time"

	"github.com/pipec-dev/pipec/ir"
)

const (
	// full is a link's capacity, with room for the rounding in a sum of shares.
	full = 1 + 1e-9
	// slowest is the least speed that transfers leave to compute, however many there are.
	slowest = 0.1
)

// fabric is the state of the links that devices have in common, and scratch for sharing them.
type fabric struct {
	demand []float64 // what the running transfers would take of each at full speed
	over   int       // how many are asked for more than they have

	flows []flow
	links []link // the fabric's, then each device's own
}

type flow struct {
	lane   *lane
	weight float64 // its speed for each unit of its busiest link's capacity that it is given
	speed  float64 // 0 until it is settled
}

type link struct{ taken, growth float64 }

// share starts (+1) or ends (-1) the transfer on l, and sets the speed of all that it affects.
func (e *engine) share(l *lane, sign float64) {
	d, f, cost := l.device, &e.fabric, l.current.op.cost
	contended, crowded := f.over > 0, d.over > 0
	for _, load := range cost.Load {
		if load.Link >= ir.FirstFabricLink {
			f.over += ask(&f.demand[load.Link], sign*load.Share)
		} else {
			d.over += ask(&d.demand[load.Link], sign*load.Share)
		}
	}
	d.moving ^= 1 << l.kind
	switch { // with no link over its capacity, now or until now, all run at full speed
	case contended || f.over > 0:
		e.reshare(d, e.devices)
	case crowded || d.over > 0:
		e.reshare(d, e.devices[d.id:d.id+1])
	}
	if cost.Drag > 0 {
		d.speed = d.computeSpeed()
		if c := &d.lanes[ir.ComputeLane]; c.state == running {
			c.setSpeed(d.speed, d.now)
		}
	}
}

// ask adds to a link's demand, and returns +1 if that takes it over its capacity, or -1 if back under.
func ask(demand *float64, share float64) (change int) {
	if *demand > full {
		change--
	}
	*demand += share
	if *demand > full {
		change++
	}
	return change
}

// reshare sets the speeds of some devices' transfers, after an event of d.
func (e *engine) reshare(d *device, among []device) {
	f := &e.fabric
	f.flows = f.flows[:0]
	for i := range among {
		f.collect(&among[i])
	}
	f.divide()
	for _, fl := range f.flows {
		if fl.lane.setSpeed(fl.speed, d.now) && fl.lane.device != d {
			e.events.update(fl.lane.device)
		}
	}
}

func (f *fabric) collect(d *device) {
	for m := d.moving; m != 0; m &= m - 1 {
		l := &d.lanes[bits.TrailingZeros(m)]
		f.flows = append(f.flows, flow{lane: l, weight: l.current.op.weight})
	}
}

func (f *fabric) link(l *lane, id ir.Link) *link {
	if id < ir.FirstFabricLink {
		return &f.links[len(f.demand)+int(l.device.id)*int(ir.FirstFabricLink)+int(id)]
	}
	return &f.links[id]
}

// divide gives the flows max-min fair speeds by progressive filling: all get bandwidth
// at the same pace, and each stops when it reaches full speed or one of its links is full.
func (f *fabric) divide() {
	for left := len(f.flows); left > 0; {
		f.tally()
		level := math.Inf(1)
		for _, fl := range f.flows {
			if fl.speed == 0 {
				level = min(level, f.limit(fl))
			}
		}
		for i := range f.flows {
			if fl := &f.flows[i]; fl.speed == 0 && f.limit(*fl) <= level*full {
				fl.speed = level * fl.weight
				if fl.speed*full*full >= 1 {
					fl.speed = 1
				}
				left--
			}
		}
	}
}

// tally sums, for each link, what settled flows take and how fast the others grow.
func (f *fabric) tally() {
	for _, fl := range f.flows {
		for _, load := range fl.lane.current.op.cost.Load {
			*f.link(fl.lane, load.Link) = link{}
		}
	}
	for _, fl := range f.flows {
		for _, load := range fl.lane.current.op.cost.Load {
			if k := f.link(fl.lane, load.Link); fl.speed == 0 {
				k.growth += load.Share * fl.weight
			} else {
				k.taken += load.Share * fl.speed
			}
		}
	}
}

// limit is the level of bandwidth at which fl must stop growing.
func (f *fabric) limit(fl flow) float64 {
	level := 1 / fl.weight
	for _, load := range fl.lane.current.op.cost.Load {
		if k := f.link(fl.lane, load.Link); k.growth > 0 {
			level = min(level, (1-k.taken)/k.growth)
		}
	}
	return level
}

func (d *device) computeSpeed() float64 {
	speed := 1.0
	for m := d.moving; m != 0; m &= m - 1 {
		speed -= d.lanes[bits.TrailingZeros(m)].current.op.cost.Drag
	}
	return max(speed, slowest)
}

// setSpeed reports whether l's speed has changed.
func (l *lane) setSpeed(speed float64, now time.Duration) bool {
	if speed == l.speed {
		return false
	}
	l.work = max(0, l.work-float64(float64(now-l.since)*l.speed))
	l.since, l.speed = now, speed
	l.set(running, l.end())
	return true
}

// end is when l's op will end if its speed holds.
func (l *lane) end() time.Duration { return l.since + time.Duration(l.work/l.speed+0.5) }
