package solve

import (
	"math/bits"
	"math/rand/v2"
)

// turn is one task on one micro-batch, which count in the direction of the sweep.
type turn struct {
	task Task
	nth  int32
}

// plan is an order, timed in one direction with everything as early as it can be.
type plan struct {
	backwards int // the view that it was timed in
	ranks     [][]turn
	end       []int64 // by task and turn
	time      int64
}

func (md *model) newPlan() *plan {
	pl := &plan{ranks: make([][]turn, len(md.onRank)), end: make([]int64, len(md.head)*md.Microbatches)}
	all := make([]turn, len(pl.end))
	for r, tasks := range md.onRank {
		n := len(tasks) * md.Microbatches
		pl.ranks[r], all = all[:0:n], all[n:]
	}
	return pl
}

func (pl *plan) set(from *plan) {
	pl.backwards, pl.time = from.backwards, from.time
	copy(pl.end, from.end)
	for r := range pl.ranks {
		pl.ranks[r] = append(pl.ranks[r][:0], from.ranks[r]...)
	}
}

// order returns the plan's order, forwards in time.
func (pl *plan) order() Order {
	o := make(Order, len(pl.ranks))
	for r, turns := range pl.ranks {
		o[r] = make([]Task, len(turns))
		for i, x := range turns {
			if pl.backwards == 1 {
				i = len(turns) - 1 - i
			}
			o[r][i] = x.task
		}
	}
	return o
}

// policy is how freely a sweep departs from the order that guides it.
type policy struct {
	keep    bool    // not at all: the sweep only times the order
	slack   int64   // added to every deadline; below 0 it asks for a gain, and above it allows a loss
	overrun float64 // the share of its own time by which work may overrun the gap that it fills
	shuffle uint32  // the chance, of 2³², that work jumps ahead of a turn that is ready
}

// lane is a rank's state in a sweep.
type lane struct {
	clock int64
	held  float64
	next  int // the guide's first turn that is not yet placed; it counts down
}

// sweeper builds a plan from a guide, which is a plan timed in the other direction. So the guide's
// turns are read last to first, and its ends, counted back from the target, are latest starts.
type sweeper struct {
	*model
	view
	policy
	guide, out *plan
	target     int64
	m          int32
	done       []int32 // each task's turns so far
	lanes      []lane
	agenda     agenda
	random     *rand.PCG
}

func newSweeper(md *model) *sweeper {
	return &sweeper{
		model: md, m: int32(md.Microbatches), done: make([]int32, len(md.head)),
		lanes: make([]lane, len(md.onRank)), agenda: newAgenda(len(md.onRank)), random: rand.NewPCG(1, 2),
	}
}

// sweep writes to out a plan that takes no longer than the guide, plus any slack above 0.
func (s *sweeper) sweep(guide, out *plan, pol policy) {
	out.backwards, out.time = 1-guide.backwards, 0
	s.view, s.policy, s.guide, s.out, s.target = s.views[out.backwards], pol, guide, out, guide.time+pol.slack
	clear(s.done)
	for r := range s.lanes {
		s.lanes[r] = lane{clock: s.release[r], next: len(guide.ranks[r]) - 1}
		out.ranks[r] = out.ranks[r][:0]
		s.agenda.set(int32(r), s.release[r])
	}
	for now, r := s.agenda.first(); now < never; now, r = s.agenda.first() {
		s.agenda.set(r, s.advance(r, now))
	}
	for r, l := range s.lanes {
		out.time = max(out.time, l.clock+s.finish[r])
	}
}

// placed reports whether a turn of the guide is already in the new plan.
func (s *sweeper) placed(x turn) bool { return s.m-1-x.nth < s.done[x.task] }

// latest returns the latest start of a turn of the guide.
func (s *sweeper) latest(t Task, nth int32) int64 { return s.target - s.guide.end[t*s.m+nth] }

// ready returns when a task's next turn has its input, or never if that is not yet known.
func (s *sweeper) ready(t Task) int64 {
	tk, nth := &s.tasks[t], s.done[t]
	switch {
	case nth == s.m || tk.local != none && s.done[tk.local] <= nth:
		return never
	case tk.in == none:
		return 0
	case s.done[tk.in] <= nth:
		return never
	}
	return s.out.end[tk.in*s.m+nth] + tk.lag
}

// advance places what a rank can be sure of at a moment, and returns when to look at it again.
func (s *sweeper) advance(r int32, now int64) int64 {
	l, guide := &s.lanes[r], s.guide.ranks[r]
	for l.next >= 0 {
		if s.placed(guide[l.next]) {
			l.next--
			continue
		}
		due := guide[l.next].task
		ready := s.ready(due)
		switch {
		case ready <= l.clock && (s.shuffle == 0 || uint32(s.random.Uint64()) >= s.shuffle), s.keep && ready < never:
		case s.keep:
			return never
		case l.clock > now && ready > l.clock:
			return l.clock // the other ranks must catch up before it is known what the gap holds
		default:
			t, at := s.filler(r, due, ready, max(now, l.clock))
			if at > max(now, l.clock) {
				return at
			}
			due, ready = t, s.ready(t)
		}
		s.place(l, due, ready)
	}
	return never
}

// filler returns the task that a rank should run now, in place of one that is due and whose input
// comes at ready. If it should wait, the time returned is later: when the next known input comes.
func (s *sweeper) filler(r int32, due Task, ready, now int64) (Task, int64) {
	clock := s.lanes[r].clock
	if ready <= now && ready > clock {
		return due, now
	}
	best, urgency, wake := due, int64(2*never), ready
	for _, t := range s.onRank[r] {
		at := s.ready(t)
		if at > now || t == due {
			if t != due {
				wake = min(wake, at)
			}
			continue
		}
		latest, time := s.latest(t, s.m-1-s.done[t]), s.tasks[t].time
		end := max(at, clock) + time
		harmless := ready < never && end <= ready
		if latest < urgency && (harmless || (ready <= clock || float64(end-ready) <= s.overrun*float64(time)) && s.meetsDeadlines(r, t, end)) && s.hasRoom(r, t) {
			best, urgency = t, latest
		}
	}
	if best != due {
		return best, now
	}
	return due, wake
}

// meetsDeadlines reports whether the rest of a rank's guide is still on time
// if task t is taken out of it and keeps the rank busy until end.
func (s *sweeper) meetsDeadlines(r int32, t Task, end int64) bool {
	guide, taken := s.guide.ranks[r], turn{t, s.m - 1 - s.done[t]}
	for i := s.lanes[r].next; i >= 0; i-- {
		x := guide[i]
		if x == taken || s.placed(x) {
			continue
		}
		if end <= s.latest(x.task, x.nth) {
			return true
		}
		tk := &s.tasks[x.task]
		if end += tk.time; tk.external && end+s.Latency > s.latest(tk.out, x.nth) {
			return false
		}
	}
	return end+s.finish[r] <= s.target
}

// hasRoom reports whether a rank's memory holds out if task t runs now, ahead of its place in the guide.
func (s *sweeper) hasRoom(r int32, t Task) bool {
	if s.tasks[t].memory <= 0 {
		return true
	}
	guide, held := s.guide.ranks[r], s.lanes[r].held+s.tasks[t].memory
	for i := s.lanes[r].next; held <= s.room[r]; i-- {
		switch x := guide[i]; {
		case s.placed(x):
		case x.task == t:
			return true
		default:
			held += s.tasks[x.task].memory
		}
	}
	return false
}

func (s *sweeper) place(l *lane, t Task, ready int64) {
	tk, nth := &s.tasks[t], s.done[t]
	l.clock = max(l.clock, ready) + tk.time
	l.held += tk.memory
	s.out.end[t*s.m+nth] = l.clock
	s.out.ranks[tk.rank] = append(s.out.ranks[tk.rank], turn{t, nth})
	s.done[t]++
	if tk.external && s.done[tk.out] == nth {
		to := s.tasks[tk.out].rank
		s.agenda.hasten(to, max(s.lanes[to].clock, l.clock+s.Latency))
	}
}

// agenda is a tournament tree of when each rank is next looked at. A node is a time above a rank.
type agenda struct {
	nodes []int64
	shift int
}

func newAgenda(ranks int) agenda {
	a := agenda{shift: bits.Len(uint(ranks - 1))}
	a.nodes = make([]int64, 2<<a.shift)
	for i := range a.nodes {
		a.nodes[i] = never << a.shift
	}
	return a
}

func (a *agenda) first() (at int64, rank int32) {
	return a.nodes[1] >> a.shift, int32(a.nodes[1] & (1<<a.shift - 1))
}

func (a *agenda) set(rank int32, at int64) {
	key := at<<a.shift | int64(rank)
	for i := 1<<a.shift + int(rank); i > 0; i /= 2 {
		a.nodes[i] = key
		key = min(key, a.nodes[i^1])
	}
}

// hasten is set, if that makes the rank's time earlier.
func (a *agenda) hasten(rank int32, at int64) {
	key := at<<a.shift | int64(rank)
	for i := 1<<a.shift + int(rank); i > 0 && key < a.nodes[i]; i /= 2 {
		a.nodes[i] = key
	}
}
