package traces

import "time"

// Summary says where the time of a step goes. Its means are over devices: a rank
// counts as many times as the devices it stands for.
type Summary struct {
	Step  time.Duration
	Ranks []RankSummary // in the order of Timeline.Ranks
	Mean  Times
	Comm  Comm // the mean

	BubbleRatio  float64 // the mean bubble over the step
	OverlapRatio float64 // the share of transfer time that compute hides
	PeakMemory   int64   // bytes on the fullest rank
	PeakRank     int     // its index in Ranks
}

// RankSummary is one rank's part of a Summary.
type RankSummary struct {
	Times
	Comm       Comm
	PeakMemory int64 // bytes
	PeakAt     time.Duration
}

// Times divides a step into five parts, which add up to it exactly.
type Times struct {
	Compute     time.Duration // without recompute
	Recompute   time.Duration
	ExposedComm time.Duration // no compute, while a transfer or swap moves data
	HostWait    time.Duration
	Bubble      time.Duration // the rest: the rank waits for another
	// Idle divides the last three by WaitClass.
	Idle [WaitClasses]time.Duration
	// HeavyMicrobatch is the part of Idle[Imbalance] whose waits are Heavy.
	HeavyMicrobatch time.Duration
}

// Comm holds the figures of each kind of traffic, indexed by Traffic.
type Comm [Swap + 1]Transfers

// Transfers sums up the transfers that a device takes part in.
type Transfers struct {
	Total  time.Duration // the sum of their lengths
	Hidden time.Duration // the part of Total during which the device computes
	// Exposed is the idle time that they fill. Transfers that are exposed
	// together share it equally, so it can be less than Total-Hidden.
	Exposed                        time.Duration
	IntraNodeBytes, InterNodeBytes int64 // sent
}

// OverlapRatio returns the share of the transfers' time that compute hides, or 0 if there are none.
func (x Transfers) OverlapRatio() float64 { return ratio(x.Hidden, x.Total) }

// Sum adds up all kinds of traffic.
func (c *Comm) Sum() (sum Transfers) {
	for _, x := range c {
		sum.Total += x.Total
		sum.Hidden += x.Hidden
		sum.Exposed += x.Exposed
		sum.IntraNodeBytes += x.IntraNodeBytes
		sum.InterNodeBytes += x.InterNodeBytes
	}
	return sum
}

// Summarize accounts for every moment of every rank's step.
func Summarize(t *Timeline) *Summary {
	s := &Summary{Step: t.Step, Ranks: make([]RankSummary, len(t.Ranks))}
	ledgers := make([]ledger, len(t.Ranks))
	t.eachRank(func(i int) {
		r := &t.Ranks[i]
		ledgers[i] = t.account(i, r.Begin, r.Begin+t.Step)
		s.Ranks[i].Times, s.Ranks[i].Comm = ledgers[i].Times, ledgers[i].comm
		s.Ranks[i].PeakMemory, s.Ranks[i].PeakAt = r.PeakMemory()
	})
	for _, w := range classify(newCauses(t), ledgers) {
		s.Ranks[w.Rank].Idle[w.Class] += w.End - w.Start
		if w.Heavy {
			s.Ranks[w.Rank].HeavyMicrobatch += w.End - w.Start
		}
	}
	for i, r := range s.Ranks {
		if r.PeakMemory > s.PeakMemory {
			s.PeakMemory, s.PeakRank = r.PeakMemory, i
		}
	}
	s.average(t)
	s.BubbleRatio = ratio(s.Mean.Bubble, t.Step)
	s.OverlapRatio = s.Comm.Sum().OverlapRatio()
	return s
}

// average fills in the means. Rounding goes to compute, so that the five times still add up.
func (s *Summary) average(t *Timeline) {
	if len(s.Ranks) == 0 {
		return
	}
	mean := func(of func(*RankSummary) time.Duration) time.Duration {
		var sum, devices float64
		for i := range s.Ranks {
			n := float64(max(t.Ranks[i].Devices, 1))
			sum, devices = sum+float64(n*float64(of(&s.Ranks[i]))), devices+n
		}
		return time.Duration(sum / devices)
	}
	m := &s.Mean
	for c := range WaitClasses {
		m.Idle[c] = mean(func(r *RankSummary) time.Duration { return r.Idle[c] })
		if c.IsBubble() {
			m.Bubble += m.Idle[c]
		}
	}
	m.ExposedComm, m.HostWait = m.Idle[ExposedComm], m.Idle[HostWait]
	m.HeavyMicrobatch = mean(func(r *RankSummary) time.Duration { return r.HeavyMicrobatch })
	m.Recompute = mean(func(r *RankSummary) time.Duration { return r.Recompute })
	m.Compute = s.Step - m.Recompute - m.ExposedComm - m.HostWait - m.Bubble
	for k := range s.Comm {
		s.Comm[k] = Transfers{
			Total:          mean(func(r *RankSummary) time.Duration { return r.Comm[k].Total }),
			Hidden:         mean(func(r *RankSummary) time.Duration { return r.Comm[k].Hidden }),
			Exposed:        mean(func(r *RankSummary) time.Duration { return r.Comm[k].Exposed }),
			IntraNodeBytes: int64(mean(func(r *RankSummary) time.Duration { return time.Duration(r.Comm[k].IntraNodeBytes) })),
			InterNodeBytes: int64(mean(func(r *RankSummary) time.Duration { return time.Duration(r.Comm[k].InterNodeBytes) })),
		}
	}
}

// CommBetween sums up one rank's transfers within a window of time.
// A transfer's bytes count in the window in which it starts.
func (t *Timeline) CommBetween(rank int, from, to time.Duration) Comm {
	return t.account(rank, from, to).comm
}

// SteadyState returns the stretch from the rank's first backward to the end of
// its last forward, and whether there is one.
func (r *Rank) SteadyState() (from, to time.Duration, ok bool) {
	started := false
	for _, a := range r.Actions {
		if !started && (a.Phase.sendsGradient() || a.With.Phase.sendsGradient()) {
			from, started = a.Start, true
		}
		if a.Phase == Forward {
			to = a.End
		}
	}
	return from, to, started && from < to
}

// Attribute divides a rank's step among its spans. It calls visit, in order of time,
// with each stretch and the span that it counts towards: a compute op, an exposed
// transfer, a wait for the host, or None in a bubble. The lengths add up to the step.
func (t *Timeline) Attribute(rank int, visit func(span Ref, start, length time.Duration)) {
	begin := t.Ranks[rank].Begin
	for s := t.sweep(rank, begin, begin+t.Step); s.next(); {
		switch s.state {
		case idle:
			visit(None, s.start, s.end-s.start)
		case computing, recomputing:
			visit(s.running.ref(rank), s.start, s.end-s.start)
		default:
			for i, c := range s.active {
				visit(c.ref(rank), s.start, s.share(i))
			}
		}
	}
}

// ledger is what one pass over a rank finds.
type ledger struct {
	Times
	comm    Comm
	bubbles []Wait    // not yet classified
	actions [][2]load // of each action's Work and With
}

// load is the time that a piece of work needs for itself, leaving out its waits for other ranks.
type load struct {
	device, transfers time.Duration
	flops             int64
}

// half returns 1 if an op is of the backward woven into an action, and otherwise 0.
func (a *Action) half(op *Op) int {
	if a.With.Phase != Other && op.Phase != Forward {
		return 1
	}
	return 0
}

func (t *Timeline) account(rank int, from, to time.Duration) ledger {
	r := &t.Ranks[rank]
	l := ledger{actions: make([][2]load, len(r.Actions))}
	l.addTransfers(t, r, from, to)
	action, outside := 0, new(load)
	s := t.sweep(rank, from, to)
	loadOf := func(c *cursor) *load {
		for action < len(r.Actions) && r.Actions[action].End <= s.start {
			action++
		}
		if action == len(r.Actions) || r.Actions[action].Start > s.start {
			return outside
		}
		return &l.actions[action][r.Actions[action].half(s.op(c))]
	}
	for s.next() {
		switch d := s.end - s.start; s.state {
		case computing:
			l.Compute += d
			work := loadOf(s.running)
			work.device += d
			if s.running.spans[s.running.at].Start == s.start {
				work.flops += s.op(s.running).FLOPs
			}
		case recomputing:
			l.Recompute += d
			loadOf(s.running).device += d
		case awaitingHost:
			l.HostWait += d
			loadOf(s.active[0]).device += d
		case exposed:
			l.ExposedComm += d
			for i, c := range s.active {
				traffic := s.op(c).Traffic
				l.comm[traffic].Exposed += s.share(i)
				l.comm[traffic].Hidden -= d
				if traffic != PP {
					loadOf(c).transfers += s.share(i)
				}
			}
		case idle:
			l.Bubble += d
			l.bubbles = append(l.bubbles, Wait{Rank: rank, Start: s.start, End: s.end})
		}
	}
	l.Idle[ExposedComm], l.Idle[HostWait] = l.ExposedComm, l.HostWait
	return l
}

// addTransfers counts every transfer as hidden; account then takes back what is not.
func (l *ledger) addTransfers(t *Timeline, r *Rank, from, to time.Duration) {
	for _, lane := range r.Lanes {
		if lane.Kind == Compute || lane.Kind == Host {
			continue
		}
		for i := range lane.Spans {
			span := &lane.Spans[i]
			op := &t.Ops[span.Op]
			x := &l.comm[op.Traffic]
			d := max(min(span.End, to)-max(span.Start, from), 0)
			x.Total, x.Hidden = x.Total+d, x.Hidden+d
			if lane.Kind != Receive && span.Start >= from && (span.Start < to || span.End == to) {
				x.IntraNodeBytes += op.IntraNodeBytes
				x.InterNodeBytes += op.InterNodeBytes
			}
		}
	}
}

func ratio(part, whole time.Duration) float64 {
	if whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}
