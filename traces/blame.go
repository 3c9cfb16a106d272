package traces

import (
	"slices"
	"time"
)

// blamer finds what is to blame for a bubble. It follows the chain of causes back for about
// two trips through the pipeline, and weighs the time by which the actions on it are longer
// than the waiting rank's own against the time that it spends in transit between ranks.
type blamer struct {
	*causes
	ledgers []ledger
	horizon int // in actions

	// Chains merge, so each stretch is walked op by op only once.
	legs  []leg
	legAt map[Ref]int

	usual    []map[phases]actLoad // each rank's mean; the last entry is of all ranks
	medians  map[[2]Work]time.Duration
	suspects []suspect // scratch
}

// phases tells apart actions that are expected to differ in length.
type phases [2]Phase

// leg is a stretch of a chain of causes that lies on one rank, in one action or between two.
type leg struct {
	end     Ref // its latest span
	before  Ref // the span that released its earliest
	earlier int // the leg that ends at before, or -1 if not yet known

	action   int           // -1 if it is in none
	compute  time.Duration // on the chain
	transit  time.Duration // in pipeline sends, other transfers between actions, and latency
	transfer Ref           // its longest transfer
	// By how much the action is longer than the same work usually is.
	beyondItsLike time.Duration
}

// suspect is one stage on one rank, with the time by which its actions on a chain overran.
type suspect struct {
	rank          uint16
	stage         int32
	first         int // the latest leg on which it overran
	excess        time.Duration
	ofTransfers   time.Duration // the part of the excess in its own exposed transfers
	beyondItsLike time.Duration // against the same work elsewhere, or at other times
}

// verdict is what a chain says about the bubble at its end.
type verdict struct {
	class  WaitClass
	origin Ref
	worst  time.Duration // the most that any one leg lost
}

func newBlamer(c *causes, ledgers []ledger) *blamer {
	b := &blamer{
		causes: c, ledgers: ledgers, horizon: min(4*len(ledgers)+4, 260),
		legAt: map[Ref]int{}, medians: map[[2]Work]time.Duration{},
	}
	var all meanLoads
	lengths := map[[2]Work][]time.Duration{}
	for rank, l := range ledgers {
		var own meanLoads
		for i, load := range l.actions {
			a := &c.t.Ranks[rank].Actions[i]
			own.add(a, load)
			all.add(a, load)
			lengths[a.sort()] = append(lengths[a.sort()], load.device)
		}
		b.usual = append(b.usual, own.means())
	}
	b.usual = append(b.usual, all.means())
	for key, list := range lengths {
		slices.Sort(list)
		b.medians[key] = list[(len(list)-1)/2]
	}
	return b
}

// sort is what actions that do the same work on different micro-batches have in common.
func (a *Action) sort() [2]Work {
	return [2]Work{{Phase: a.Phase, Stage: a.Stage}, {Phase: a.With.Phase, Stage: a.With.Stage}}
}

type meanLoads [Update + 1][Update + 1]struct {
	actLoad
	n time.Duration
}

func (m *meanLoads) add(a *Action, load actLoad) {
	sum := &m[a.Phase][a.With.Phase]
	sum.device, sum.transfers, sum.n = sum.device+load.device, sum.transfers+load.transfers, sum.n+1
}

func (m *meanLoads) means() map[phases]actLoad {
	means := map[phases]actLoad{}
	for p := range m {
		for with, sum := range m[p] {
			if sum.n > 0 {
				means[phases{Phase(p), Phase(with)}] = actLoad{sum.device / sum.n, sum.transfers / sum.n}
			}
		}
	}
	return means
}

func (b *blamer) blame(waiter int, awaited Ref) verdict {
	if awaited == None {
		return verdict{class: Unexplained, origin: None}
	}
	v := verdict{class: Imbalance, origin: awaited}
	var excess, transit, slowest time.Duration
	b.suspects = b.suspects[:0]
	for i, n := b.leg(awaited), 0; i >= 0 && n < 2*b.horizon; i, n = b.earlier(i), n+1 {
		l := &b.legs[i]
		if l.action >= 0 {
			n++ // a leg between actions counts half
		}
		over := b.charge(waiter, i)
		excess, transit = excess+over, transit+l.transit
		v.worst = max(v.worst, over, l.transit)
		if l.transit > slowest {
			if slowest, v.origin = l.transit, l.transfer; v.origin == None {
				v.origin = l.end
			}
		}
	}
	if span := b.t.Span(awaited); transit == 0 && excess == 0 && int(awaited.Rank) == waiter && span.End > span.Start {
		v.class = LateTransfer // only latency can come between two ops of one rank
	}
	if transit > excess {
		v.class = LateTransfer
	} else if excess > 0 {
		v.class, v.origin = b.accuse()
	}
	return v
}

// charge adds a leg's overrun, if any, to its stage's account, and returns it.
func (b *blamer) charge(waiter, i int) time.Duration {
	l := &b.legs[i]
	r := &b.t.Ranks[l.end.Rank]
	s := suspect{rank: l.end.Rank, stage: -1, first: i}
	if l.action >= 0 {
		a, load := &r.Actions[l.action], b.ledgers[s.rank].actions[l.action]
		usual, ok := b.usual[waiter][phases{a.Phase, a.With.Phase}]
		if !ok {
			usual = b.usual[len(b.ledgers)][phases{a.Phase, a.With.Phase}]
		}
		s.stage, s.ofTransfers = a.Stage, load.transfers-usual.transfers
		s.excess = load.device - usual.device + s.ofTransfers
		s.beyondItsLike = l.beyondItsLike
	} else if r.Slowdown > 1 {
		s.excess = time.Duration(float64(l.compute) * (1 - 1/r.Slowdown))
	}
	if s.excess <= 0 {
		return 0
	}
	for j := len(b.suspects) - 1; j >= 0; j-- {
		if known := &b.suspects[j]; known.rank == s.rank && known.stage == s.stage {
			known.excess += s.excess
			known.ofTransfers += s.ofTransfers
			known.beyondItsLike += s.beyondItsLike
			return s.excess
		}
	}
	b.suspects = append(b.suspects, s)
	return s.excess
}

// accuse names the stage that overran most, and says why it did.
func (b *blamer) accuse() (WaitClass, Ref) {
	s := b.suspects[0]
	for _, other := range b.suspects[1:] {
		if other.excess > s.excess {
			s = other
		}
	}
	l := &b.legs[s.first]
	switch {
	case b.t.Ranks[s.rank].Slowdown > 1, 2*s.beyondItsLike > s.excess:
		return Straggler, l.end
	case 10*s.ofTransfers > 9*s.excess && l.transfer != None:
		return LateTransfer, l.transfer
	}
	return Imbalance, l.end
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
	i, ok := b.legAt[end]
	if !ok {
		i, b.legAt[end] = len(b.legs), len(b.legs)
		b.legs = append(b.legs, b.walk(end))
	}
	return i
}

func (b *blamer) walk(end Ref) leg {
	r := &b.t.Ranks[end.Rank]
	l := leg{end: end, before: end, earlier: -1, action: -1, transfer: None}
	start := b.t.Span(end).Start
	since := time.Duration(0) // where the action, or the gap between two, begins
	if i := r.actionAfter(start); i < len(r.Actions) && r.Actions[i].Start <= start {
		since, l.action = r.Actions[i].Start, i
		// A stage's time varies by a few percent with what runs beside it.
		if median, took := b.medians[r.Actions[i].sort()], b.ledgers[end.Rank].actions[i].device; took > median+median/10 {
			l.beyondItsLike = took - median
		}
	} else if i > 0 {
		since = r.Actions[i-1].End
	}
	var longest time.Duration
	for range b.spans {
		ref := l.before
		span := b.t.Span(ref)
		switch d := span.End - span.Start; r.Lanes[ref.Lane].Kind {
		case Compute:
			l.compute += d
		case Transfer, Copy:
			if l.action < 0 || b.t.Ops[span.Op].Traffic == PP {
				l.transit += d
			}
			if d > longest {
				longest, l.transfer = d, ref
			}
		}
		if l.before = b.of(ref); l.before == None {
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
