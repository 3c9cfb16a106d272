package traces

import (
	"slices"
	"time"
)

// blamer finds what is to blame for a bubble. It follows the chain of causes back for about
// two trips through the pipeline, and weighs the time by which the work on it is longer
// than the waiting rank's own against the time that it spends in transit between ranks.
type blamer struct {
	*causes
	ledgers []ledger
	horizon int // in actions

	// Chains merge, so each stretch is walked op by op only once.
	legs  []leg
	legAt []map[Ref]int // by rank

	usual    []usualLoads           // of each rank, and last of all ranks
	medians  map[task]time.Duration // of the time on the device
	lightest map[task]load          // the one with the fewest FLOPs
	suspects []suspect              // scratch
}

// task is what the same work on different micro-batches has in common.
type task struct {
	stage int32
	with  int32 // the stage that it is woven with
	phase Phase
	woven uint8 // 1 in a pair, where its transfers are hidden and its kernels slower
}

// tasks returns the action's Work, and its With if it has one.
func (a *Action) tasks() ([2]task, int) {
	if a.With.Phase == Other {
		return [2]task{{a.Stage, -1, a.Phase, 0}}, 1
	}
	return [2]task{{a.Stage, a.With.Stage, a.Phase, 1}, {a.With.Stage, a.Stage, a.With.Phase, 1}}, 2
}

// usualLoads sums loads over stages and micro-batches, by phase and by whether they are woven.
type usualLoads [Update + 1][2]struct {
	sum load
	n   time.Duration
}

func (u *usualLoads) add(k task, l load) {
	x := &u[k.phase][k.woven]
	x.sum, x.n = load{device: x.sum.device + l.device, transfers: x.sum.transfers + l.transfers}, x.n+1
}

func (u *usualLoads) mean(k task) (load, bool) {
	x := &u[k.phase][k.woven]
	return load{device: x.sum.device / max(x.n, 1), transfers: x.sum.transfers / max(x.n, 1)}, x.n > 0
}

// leg is a stretch of a chain of causes that lies on one rank, in one action or between two.
type leg struct {
	end     Ref // its latest span
	before  Ref // the span that released its earliest
	earlier int // the leg that ends at before, or -1 if not yet known

	action   int           // -1 if it is in none
	halves   [2]legHalf    // of the action's Work and With
	compute  time.Duration // on the chain
	transit  time.Duration // in pipeline sends, transfers made once a step, and latency
	transfer Ref           // its longest transfer
}

type legHalf struct {
	end           Ref           // its latest span on the chain, or None
	beyondItsLike time.Duration // against the same work elsewhere, or at other times
	heavier       time.Duration // the same, where it has more FLOPs to do: its micro-batch is larger
}

// suspect is one stage on one rank, with the time by which its work on a chain overran.
type suspect struct {
	rank                   uint16
	stage                  int32
	end, transfer          Ref // of the latest leg on which it overran
	excess                 time.Duration
	ofTransfers            time.Duration // the part of the excess in its own exposed transfers
	beyondItsLike, heavier time.Duration
}

// verdict is what a chain says about the bubble at its end.
type verdict struct {
	class  WaitClass
	heavy  bool // as in Wait
	origin Ref
	worst  time.Duration // the most that any one leg lost
}

func newBlamer(c *causes, ledgers []ledger) *blamer {
	b := &blamer{
		causes: c, ledgers: ledgers, horizon: min(4*len(ledgers)/c.copies+4, 260),
		legAt: make([]map[Ref]int, len(ledgers)), usual: make([]usualLoads, len(ledgers)+1), medians: map[task]time.Duration{}, lightest: map[task]load{},
	}
	lengths := map[task][]time.Duration{}
	for rank, l := range ledgers {
		for i, loads := range l.actions {
			tasks, n := c.t.Ranks[rank].Actions[i].tasks()
			for half, k := range tasks[:n] {
				b.usual[rank].add(k, loads[half])
				b.usual[len(ledgers)].add(k, loads[half])
				if least, ok := b.lightest[k]; !ok || loads[half].flops < least.flops {
					b.lightest[k] = loads[half]
				}
				lengths[k] = append(lengths[k], loads[half].device)
			}
		}
	}
	for k, list := range lengths {
		slices.Sort(list)
		b.medians[k] = list[(len(list)-1)/2]
	}
	return b
}

// blame judges the chain that ends at awaited, for which the waiter stood idle for gap. If nothing on it
// explains that long a wait, the order itself leaves the hole, which counts as imbalance.
func (b *blamer) blame(waiter int, awaited Ref, gap time.Duration) verdict {
	if awaited == None {
		return verdict{class: Unexplained, origin: None}
	}
	v := verdict{class: Imbalance, origin: awaited}
	var excess, transit, slowest time.Duration
	b.suspects = b.suspects[:0]
	// A leg between actions counts half.
	for i, n := b.leg(awaited), 0; i >= 0 && n < 2*b.horizon; i, n = b.earlier(i), n+1 {
		l := &b.legs[i]
		if l.action >= 0 {
			n++
		}
		over := b.overrun(waiter, l)
		excess, transit = excess+over, transit+l.transit
		v.worst = max(v.worst, over, l.transit)
		if l.transit > slowest {
			slowest, v.origin = l.transit, l.transfer
			if v.origin == None {
				v.origin = l.end
			}
		}
	}
	switch {
	case transit > excess && 2*transit >= gap:
		v.class = LateTransfer
	case excess > 0:
		v.class, v.origin, v.heavy = b.accuse()
	default:
		halves := &b.legs[b.leg(awaited)].halves
		v.origin, v.heavy = awaited, halves[0].heavier+halves[1].heavier > 0
	}
	return v
}

// overrun returns by how much a leg's work is longer than the waiter's, and charges that to its stages.
func (b *blamer) overrun(waiter int, l *leg) (total time.Duration) {
	rank := l.end.Rank
	r := &b.t.Ranks[rank]
	if l.action < 0 {
		excess := time.Duration(float64(l.compute) * (1 - 1/max(r.Slowdown, 1)))
		return b.charge(suspect{rank: rank, stage: -1, end: l.end, transfer: None, excess: excess})
	}
	tasks, n := r.Actions[l.action].tasks()
	for i, k := range tasks[:n] {
		if half := l.halves[i]; half.end != None {
			usual, ok := b.usual[waiter].mean(k)
			if !ok {
				usual, _ = b.usual[len(b.ledgers)].mean(k)
			}
			took := b.ledgers[rank].actions[l.action][i]
			total += b.charge(suspect{
				rank: rank, stage: k.stage, end: half.end, transfer: l.transfer, beyondItsLike: half.beyondItsLike, heavier: half.heavier,
				excess: took.device + took.transfers - usual.device - usual.transfers, ofTransfers: took.transfers - usual.transfers,
			})
		}
	}
	return total
}

func (b *blamer) charge(s suspect) time.Duration {
	if s.excess <= 0 {
		return 0
	}
	for i := len(b.suspects) - 1; i >= 0; i-- {
		if known := &b.suspects[i]; known.rank == s.rank && known.stage == s.stage {
			known.excess += s.excess
			known.ofTransfers += s.ofTransfers
			known.beyondItsLike += s.beyondItsLike
			known.heavier += s.heavier
			return s.excess
		}
	}
	b.suspects = append(b.suspects, s)
	return s.excess
}

// accuse names the stage that overran most, and says why it did.
func (b *blamer) accuse() (class WaitClass, origin Ref, heavy bool) {
	s := b.suspects[0]
	for _, other := range b.suspects[1:] {
		if other.excess > s.excess {
			s = other
		}
	}
	switch {
	case b.t.Ranks[s.rank].Slowdown > 1, 2*s.beyondItsLike > s.excess:
		return Straggler, s.end, false
	case 10*s.ofTransfers > 9*s.excess && s.transfer != None:
		return LateTransfer, s.transfer, false
	}
	return Imbalance, s.end, 2*s.heavier > s.excess
}

// earlier returns the leg before leg i, or -1.
func (b *blamer) earlier(i int) int {
	if b.legs[i].earlier < 0 && b.legs[i].before != None {
		earlier := b.leg(b.legs[i].before)
		b.legs[i].earlier = earlier
	}
	return b.legs[i].earlier
}

// leg returns the index of the leg that ends at a span.
func (b *blamer) leg(end Ref) int {
	if b.legAt[end.Rank] == nil {
		b.legAt[end.Rank] = map[Ref]int{}
	}
	i, ok := b.legAt[end.Rank][end]
	if !ok {
		i = len(b.legs)
		b.legAt[end.Rank][end] = i
		b.legs = append(b.legs, b.walk(end))
	}
	return i
}

func (b *blamer) walk(end Ref) leg {
	r := &b.t.Ranks[end.Rank]
	l := leg{end: end, before: end, earlier: -1, action: -1, transfer: None, halves: [2]legHalf{{end: None}, {end: None}}}
	start := b.t.Span(end).Start
	since := time.Duration(0) // where the action, or the gap between two, begins
	if i := r.actionAfter(start); i < len(r.Actions) && r.Actions[i].Start <= start {
		since, l.action = r.Actions[i].Start, i
		b.compareWithItsLike(&l)
	} else if i > 0 {
		since = r.Actions[i-1].End
	}
	for range b.spans {
		span := b.t.Span(l.before)
		b.extend(&l, l.before)
		l.before = b.of(l.before)
		if l.before == None {
			break
		}
		cause := b.t.Span(l.before)
		if l.before.Rank != end.Rank {
			l.transit += max(span.Start-cause.End, 0)
			break
		}
		if cause.Start < since {
			break
		}
	}
	return l
}

// extend adds a span to the early end of a leg.
func (b *blamer) extend(l *leg, ref Ref) {
	r := &b.t.Ranks[ref.Rank]
	span := b.t.Span(ref)
	op := &b.t.Ops[span.Op]
	switch d := span.End - span.Start; r.Lanes[ref.Lane].Kind {
	case Compute:
		l.compute += d
	case Transfer, Copy:
		if op.Traffic == PP || l.action < 0 && span.Microbatch < 0 {
			l.transit += d
		}
		if l.transfer == None || d > b.t.Span(l.transfer).End-b.t.Span(l.transfer).Start {
			l.transfer = ref
		}
	}
	if l.action >= 0 && op.Traffic != PP {
		if half := &l.halves[r.Actions[l.action].half(op)]; half.end == None {
			half.end = ref
		}
	}
}

func (b *blamer) compareWithItsLike(l *leg) {
	tasks, n := b.t.Ranks[l.end.Rank].Actions[l.action].tasks()
	for i, k := range tasks[:n] {
		median, least, work := b.medians[k], b.lightest[k], b.ledgers[l.end.Rank].actions[l.action][i]
		switch {
		case work.flops > least.flops+least.flops/100 && least.flops > 0:
			l.halves[i].heavier = max(work.device-least.device, 0)
		case work.device > median+median/10: // a stage's time varies by a few percent with what runs beside it
			l.halves[i].beyondItsLike = work.device - median
		}
	}
}
