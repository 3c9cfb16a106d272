// Package solve searches for the fastest order of a pipeline's work under a memory limit.
//
// Micro-batches are alike, so nothing is lost if each stage takes them in turn, and an order is
// just each rank's sequence of tasks. The search's main move is the sweep: it replays an order,
// and wherever a rank would idle it pulls later work forward, as long as memory allows and
// nothing misses the latest start that the order gave it. Sweeps run forwards and backwards in
// time by turns, each taking its deadlines from the one before. That is the double justification
// of project scheduling, but work may also go into a gap too short for it, if there is slack behind.
package solve

// Problem is a chain of stages on ranks. Times are in any unit, and so is memory.
type Problem struct {
	Stages       []Stage
	Microbatches int
	Latency      int64     // added to each dependency that crosses ranks
	Limit        []float64 // each rank's memory
	Span         bool      // minimise the longest rank's first start to last end, not the makespan
}

// Stage is the rank and the costs of one stage.
type Stage struct {
	Rank         int
	Time         [3]int64 // by phase
	Memory, Kept float64  // held from the forward to the dx, and from there to the dw
}

// The phases of a stage.
const (
	Forward = iota
	Dx
	Dw
)

// Task is one phase of one stage: 3×stage + phase.
type Task = int32

// Order is each rank's sequence of tasks. A task's k-th turn is its work on micro-batch k.
type Order [][]Task

// MaxTime bounds the sum of all the times of a problem, so that a time and a rank fit in one word.
const MaxTime = 1 << 49

const (
	none  Task = -1
	never      = 1 << 50
)

// task is a task's place in the graph, as seen in one direction of time. A micro-batch
// follows one chain, down the forwards and back up the dx tasks; each dw hangs off its dx.
type task struct {
	time     int64
	lag      int64   // from the end of in to the earliest start
	memory   float64 // what it takes or, if negative, frees
	rank     int32
	in, out  Task // its neighbours on the chain
	local    Task // another task of its rank that it follows
	follower Task // the task whose local it is
	external bool // out is on another rank
}

// view is a problem with time running one way.
type view struct {
	tasks []task
	// A rank starts no sooner than release, and the time of an order is the latest end plus finish.
	release, finish []int64
}

// model is a problem as the search sees it.
type model struct {
	*Problem
	views  [2]view // forwards and backwards in time
	chain  []Task
	onRank [][]Task
	head   []int64   // each task's earliest start
	room   []float64 // Limit, with an allowance for rounding
	ample  []bool    // the rank has room for everything at once
	stride int32     // between the tasks of a table by turn: never a large power of two, which thrashes the cache
	work   []int64   // each rank's time on one micro-batch
	offset int64     // what the views add to the objective, to keep every finish from being negative
}

func newModel(p *Problem) *model {
	n, ranks := len(p.Stages), len(p.Limit)
	md := &model{Problem: p, chain: make([]Task, 2*n), onRank: make([][]Task, ranks), head: make([]int64, 3*n), work: make([]int64, ranks)}
	ahead, back := make([]task, 3*n), make([]task, 3*n)
	for s, st := range p.Stages {
		md.chain[s], md.chain[2*n-1-s] = Task(3*s+Forward), Task(3*s+Dx)
		for phase, memory := range [3]float64{st.Memory, st.Kept - st.Memory, -st.Kept} {
			t := Task(3*s + phase)
			ahead[t] = task{time: st.Time[phase], memory: memory, rank: int32(st.Rank), in: none, out: none, local: none, follower: none}
			back[t] = ahead[t]
			back[t].memory = -memory
			md.onRank[st.Rank] = append(md.onRank[st.Rank], t)
			md.work[st.Rank] += st.Time[phase]
		}
		ahead[3*s+Dw].local, back[3*s+Dx].local = Task(3*s+Dx), Task(3*s+Dw)
		ahead[3*s+Dx].follower, back[3*s+Dw].follower = Task(3*s+Dw), Task(3*s+Dx)
	}
	for i, to := range md.chain[1:] {
		from := md.chain[i]
		md.link(ahead, from, to)
		md.link(back, to, from)
		md.head[to] = md.head[from] + ahead[from].time + ahead[to].lag
	}
	for s, st := range p.Stages {
		md.head[3*s+Dw] = md.head[3*s+Dx] + st.Time[Dx]
	}
	md.stride = int32(p.Microbatches | 8)
	for r, limit := range p.Limit {
		all := 0.0
		for _, t := range md.onRank[r] {
			all += max(ahead[t].memory, 0) * float64(p.Microbatches)
		}
		md.room, md.ample = append(md.room, limit*(1+1e-11)), append(md.ample, all <= limit)
	}
	// Every order starts a rank at the same moment, so a span is an end less a constant.
	zero, finish := make([]int64, ranks), make([]int64, ranks)
	for r := 0; p.Span && r < ranks; r++ {
		md.offset = max(md.offset, md.head[md.onRank[r][0]])
	}
	for r := 0; p.Span && r < ranks; r++ {
		finish[r] = md.offset - md.head[md.onRank[r][0]]
	}
	md.views = [2]view{{ahead, zero, finish}, {back, finish, zero}}
	return md
}

func (md *model) link(tasks []task, from, to Task) {
	tasks[from].out, tasks[to].in = to, from
	if tasks[from].rank != tasks[to].rank {
		tasks[from].external, tasks[to].lag = true, md.Latency
	}
}

// fits reports whether an order stays within every rank's memory.
func (md *model) fits(o Order) bool {
	for r, tasks := range o {
		held := 0.0
		for _, t := range tasks {
			held += md.views[0].tasks[t].memory
			if held > md.room[r] {
				return false
			}
		}
	}
	return true
}
