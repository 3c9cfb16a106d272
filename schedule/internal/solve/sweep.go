package solve

import (
	"math"
	"math/rand/v2"
)

// policy is how freely a sweep departs from the order that guides it. Work that fits a gap always goes in.
type policy struct {
	keep    bool    // not at all: the sweep only times the order
	slack   int64   // added to every deadline; below 0 it asks for a gain, and above it allows a loss
	overrun float64 // the share of its own time by which work may overrun a gap, if deadlines hold
	bold    bool    // work goes into a gap of unknown length, if deadlines hold
	shuffle uint32  // the chance, of 2³², that work jumps ahead of a turn that is ready

	// If aim is above 0, a rank that could not both wait and end by then overruns the gap whatever the
	// deadlines: with a dw, or with other work if it is rash. A rank that misses the aim raises it.
	aim      int64
	rash     [2]bool // until the rank's first dx, and from then on
	restless bool    // a dw overruns any gap
}

// lane is a rank's state in a sweep.
type lane struct {
	clock int64
	work  int64 // the time of the turns that are left
	held  float64
	warm  int // 1 once it has run a dx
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
	ready      []int64 // when each task's next turn has its input, or never if that is not yet known
	cramped    []int   // for each task, the place in its rank's guide that it has no room to jump; see hasRoom
	lanes      []lane
	agenda     agenda
	random     *rand.PCG
}

func newSweeper(md *model) *sweeper {
	return &sweeper{
		model: md, m: int32(md.Microbatches), done: make([]int32, len(md.head)),
		ready: make([]int64, len(md.head)), cramped: make([]int, len(md.head)),
		lanes: make([]lane, len(md.onRank)), agenda: newAgenda(len(md.onRank)), random: rand.NewPCG(1, 2),
	}
}

// sweep writes to out a plan that takes no longer than the guide, plus any slack above 0, unless the policy has an aim or is restless.
func (s *sweeper) sweep(guide, out *plan, pol policy) {
	out.backwards, out.time = 1-guide.backwards, 0
	s.view, s.policy, s.guide, s.out, s.target = s.views[out.backwards], pol, guide, out, guide.time+pol.slack
	clear(s.done)
	for t := range s.tasks {
		s.ready[t], s.cramped[t] = s.arrival(Task(t)), math.MaxInt
	}
	for r := range s.lanes {
		s.lanes[r] = lane{clock: s.release[r], work: s.work[r] * int64(s.m), next: len(guide.ranks[r]) - 1}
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
func (s *sweeper) latest(t Task, nth int32) int64 { return s.target - s.guide.end[t*s.stride+nth] }

// arrival works out a task's entry in ready.
func (s *sweeper) arrival(t Task) int64 {
	tk, nth := &s.tasks[t], s.done[t]
	switch {
	case nth == s.m || tk.local != none && s.done[tk.local] <= nth:
		return never
	case tk.in == none:
		return 0
	case s.done[tk.in] <= nth:
		return never
	}
	return s.out.end[tk.in*s.stride+nth] + tk.lag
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
		ready := s.ready[due]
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
			if t != due && s.tasks[t].memory < 0 {
				for _, other := range s.onRank[r] {
					s.cramped[other] = math.MaxInt
				}
			}
			due = t
		}
		s.place(l, due)
	}
	return never
}

// filler returns the task that a rank should run now, in place of one that is due and whose input
// comes at ready. If it should wait, the time returned is later: when the next known input comes.
func (s *sweeper) filler(r int32, due Task, ready, now int64) (Task, int64) {
	clock := s.lanes[r].clock
	best, urgency, wake := due, int64(math.MaxInt64), ready
	for _, t := range s.onRank[r] {
		switch at := s.ready[t]; {
		case t == due || at >= ready && at > clock:
		case at > now:
			wake = min(wake, at)
		default:
			if latest := s.latest(t, s.m-1-s.done[t]); latest < urgency && s.timely(r, t, due, now) && s.hasRoom(r, t) {
				best, urgency = t, latest
			}
		}
	}
	if best != due {
		return best, now
	}
	return due, wake
}

// timely reports whether the policy lets task t go before the one that is due.
func (s *sweeper) timely(r int32, t, due Task, now int64) bool {
	l, ready, time := &s.lanes[r], s.ready[due], s.tasks[t].time
	end := max(s.ready[t], l.clock) + time
	switch {
	case ready == never:
		return s.comesAfter(due, now, end) || s.bold && s.meetsDeadlines(r, t, end)
	case end <= ready:
		return true
	case ready <= l.clock:
	case s.restless && t%3 == Dw:
		return true
	case s.aim > 0 && ready+l.work+s.finish[r] > s.aim && (t%3 == Dw || s.rash[l.warm]):
		return true
	case float64(end-ready) > s.overrun*float64(time):
		return false
	}
	return s.meetsDeadlines(r, t, end)
}

// comesAfter reports whether the input of a task's next turn, though not yet on its way, is sure to come no sooner than end.
func (s *sweeper) comesAfter(t Task, now, end int64) bool {
	for nth := s.done[t]; s.tasks[t].in != none && s.done[s.tasks[t].in] <= nth; {
		end -= s.tasks[t].lag
		t = s.tasks[t].in
		end -= s.tasks[t].time
		if end <= max(now, s.lanes[s.tasks[t].rank].clock) {
			return true
		}
	}
	return false
}

// reach is how far down a rank's guide a check looks before it says no. It keeps a sweep linear in the micro-batches.
func (s *sweeper) reach() int { return 32 * len(s.chain) }

// meetsDeadlines reports whether the rest of a rank's guide is still on time
// if task t is taken out of it and keeps the rank busy until end.
func (s *sweeper) meetsDeadlines(r int32, t Task, end int64) bool {
	guide, taken := s.guide.ranks[r], turn{t, s.m - 1 - s.done[t]}
	for i := s.lanes[r].next; i >= 0; i-- {
		x := guide[i]
		if i < s.lanes[r].next-s.reach() {
			return false
		}
		if x == taken || s.placed(x) {
			continue
		}
		if end <= s.latest(x.task, x.nth) {
			return true
		}
		tk := &s.tasks[x.task]
		end += tk.time
		if tk.external && end+s.Latency > s.latest(tk.out, x.nth) {
			return false
		}
	}
	return end+s.finish[r] <= s.target
}

// hasRoom reports whether a rank's memory holds out if task t runs now, ahead of its place in the guide.
// A no stands until the rank has passed the place that is too full, or has freed memory ahead of time.
func (s *sweeper) hasRoom(r int32, t Task) bool {
	i := s.lanes[r].next
	if s.tasks[t].memory <= 0 || s.ample[r] {
		return true
	}
	if s.cramped[t] < i {
		return false
	}
	guide, held := s.guide.ranks[r], s.lanes[r].held+s.tasks[t].memory
	for stop := i - s.reach(); held <= s.room[r] && i > stop; i-- {
		switch x := guide[i]; {
		case s.placed(x):
		case x.task == t:
			return true
		default:
			held += s.tasks[x.task].memory
		}
	}
	s.cramped[t] = i
	return false
}

func (s *sweeper) place(l *lane, t Task) {
	tk, nth := &s.tasks[t], s.done[t]
	l.clock = max(l.clock, s.ready[t]) + tk.time
	l.held += tk.memory
	l.work -= tk.time
	if t%3 == Dx {
		l.warm = 1
	}
	if s.aim > 0 {
		s.aim = max(s.aim, l.clock+l.work+s.finish[tk.rank])
	}
	s.out.end[t*s.stride+nth] = l.clock
	s.out.ranks[tk.rank] = append(s.out.ranks[tk.rank], turn{t, nth})
	s.done[t]++
	s.ready[t] = s.arrival(t)
	if tk.follower != none && s.done[tk.follower] == nth {
		s.ready[tk.follower] = s.arrival(tk.follower)
	}
	if tk.out != none && s.done[tk.out] == nth {
		s.ready[tk.out] = s.arrival(tk.out)
		if tk.external {
			to := s.tasks[tk.out].rank
			s.agenda.hasten(to, max(s.lanes[to].clock, s.ready[tk.out]))
		}
	}
}
