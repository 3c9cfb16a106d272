package schedule

import (
	"slices"
	"sync"
	"time"
)

// Block is a class of actions that differ only in their micro-batches, and so take the same time.
type Block struct {
	Rank  int
	Phase Phase
	Stage int

	Paired    bool
	WithPhase Phase
	WithStage int
	Chained   bool // the pair's backward needs its own forward, so they cannot overlap

	Sends [2]bool // for each half, whether its output goes to another rank
	Count int     // how many actions of the step it stands for
}

// BlockTime is how long a block takes. Need and Ready have an entry for each half (an
// unpaired block has only the first), and count from the block's start.
type BlockTime struct {
	Length time.Duration
	Need   [2]time.Duration // when the half needs its input from another stage
	Ready  [2]time.Duration // when its consumer can use its output, latency included; may be past Length

	// A rank's host launches its blocks in turn, and works on while the device waits. A block cannot end until
	// it has been launched, so a slow host delays its end and its outputs alike. All three may be left at 0.
	Launch time.Duration // that the host needs for it
	Ahead  time.Duration // how long before its start the host may begin on it
	Synced bool          // the host waits for the device in it, and so is no longer ahead at its end
}

// Timing is when the ranks work in one step.
type Timing struct {
	Start, End []time.Duration // each rank's first action's start, and its last one's end
	Makespan   time.Duration   // the last End
	Span       time.Duration   // the longest End - Start
}

// Of returns the time by an objective.
func (t Timing) Of(o Objective) time.Duration {
	if o == Span {
		return t.Span
	}
	return t.Makespan
}

// Timer times one order under many sets of costs. It is safe for concurrent use.
type Timer struct {
	stages, ranks int
	blocks        []Block
	steps         []step  // each after all that it waits for
	firsts        []int32 // each rank's first step
	scratch       sync.Pool
}

// step is an action. It reads the times of its inputs from slots, and writes those of its outputs.
// A micro-batch has one output on its way at a time, so it needs one slot, and a pass stays in cache.
type step struct {
	block, rank int32
	in, out     [2]int32
}

// Two slots stand for no input, which is there at time 0, and for an output that nothing reads.
const (
	noInput = iota
	noOutput
	firstSlot
)

// NewTimer prepares to time s. It returns the error of Check if the order is unsound.
func NewTimer(s *Schedule) (*Timer, error) {
	g, err := newGraph(s)
	if err != nil {
		return nil, err
	}
	sorted, err := g.sort()
	if err != nil {
		return nil, err
	}
	t := &Timer{stages: s.Stages, ranks: len(s.Ranks)}
	t.steps, t.firsts = make([]step, len(sorted)), make([]int32, len(s.Ranks))
	blockOf := t.classify(g)
	for i, at := range sorted {
		st := step{block: blockOf[at.rank][at.index], rank: at.rank, out: [2]int32{noOutput, noOutput}}
		halves, n := g.action(at).halves()
		for h, w := range halves[:n] {
			if w.Phase == Dw {
				continue
			}
			if _, ok := g.upstream(w); ok {
				st.in[h] = firstSlot + w.Microbatch
			}
			st.out[h] = firstSlot + w.Microbatch
		}
		if at.index == 0 {
			t.firsts[at.rank] = int32(i)
		}
		t.steps[i] = st
	}
	slices.Sort(t.firsts)
	t.scratch.New = func() any { return new(make([]time.Duration, firstSlot+s.Microbatches)) }
	return t, nil
}

// classify fills in t.blocks, and returns the block of each rank's actions.
func (t *Timer) classify(g *graph) [][]int32 {
	blockOf := make([][]int32, len(g.Ranks))
	byStage := make([][]int32, g.Stages)
	for r, order := range g.Ranks {
		blockOf[r] = make([]int32, len(order))
		for i := range order {
			a := &order[i]
			b := a.block()
			b.Rank, b.Sends = r, [2]bool{g.sends(r, a.Work), a.Paired && g.sends(r, a.With)}
			known := byStage[b.Stage]
			k := slices.IndexFunc(known, func(id int32) bool {
				b.Count = t.blocks[id].Count
				return t.blocks[id] == b
			})
			if k < 0 {
				b.Count, k = 0, len(known)
				byStage[b.Stage] = append(known, int32(len(t.blocks)))
				t.blocks = append(t.blocks, b)
			}
			blockOf[r][i] = byStage[b.Stage][k]
			t.blocks[blockOf[r][i]].Count++
		}
	}
	return blockOf
}

// block returns the fields of a's block that do not depend on where it runs.
func (a *Action) block() Block {
	b := Block{Phase: a.Phase, Stage: int(a.Stage), Paired: a.Paired}
	if a.Paired {
		b.WithPhase, b.WithStage = a.With.Phase, int(a.With.Stage)
		b.Chained = a.Stage == a.With.Stage && a.Microbatch == a.With.Microbatch
	}
	return b
}

// Blocks lists the distinct blocks, by rank and then by first use. The caller must not change it.
func (t *Timer) Blocks() []Block { return t.blocks }

// Run times the order, given the time of each of Blocks. Each action starts as early as it can
// without having to pause for an input.
func (t *Timer) Run(times []BlockTime) Timing {
	scratch := t.scratch.Get().(*[]time.Duration)
	defer t.scratch.Put(scratch)
	clocks := make([]time.Duration, 3*t.ranks)
	tm := Timing{Start: clocks[:t.ranks:t.ranks], End: clocks[t.ranks : 2*t.ranks : 2*t.ranks]}
	advance := func(steps []step) { advance(steps, times, *scratch, tm.End) }
	if slices.ContainsFunc(times, func(b BlockTime) bool { return b.Launch > b.Length }) {
		advance = func(steps []step) { advanceWithHosts(steps, times, *scratch, tm.End, clocks[2*t.ranks:]) }
	}
	from := int32(0)
	for _, first := range t.firsts {
		advance(t.steps[from : first+1])
		st := &t.steps[first]
		tm.Start[st.rank] = tm.End[st.rank] - times[st.block].Length
		from = first + 1
	}
	advance(t.steps[from:])
	for r, end := range tm.End {
		tm.Makespan, tm.Span = max(tm.Makespan, end), max(tm.Span, end-tm.Start[r])
	}
	return tm
}

func advance(steps []step, times []BlockTime, slots, clock []time.Duration) {
	for i := range steps {
		st := &steps[i]
		bt := &times[st.block]
		start := max(clock[st.rank], slots[st.in[0]]-bt.Need[0], slots[st.in[1]]-bt.Need[1])
		clock[st.rank] = start + bt.Length
		slots[st.out[0]] = start + bt.Ready[0]
		slots[st.out[1]] = start + bt.Ready[1]
	}
}

// advanceWithHosts is advance where a host may be slower than its device.
func advanceWithHosts(steps []step, times []BlockTime, slots, clock, host []time.Duration) {
	for i := range steps {
		st := &steps[i]
		bt := &times[st.block]
		start := max(clock[st.rank], slots[st.in[0]]-bt.Need[0], slots[st.in[1]]-bt.Need[1])
		host[st.rank] = max(host[st.rank], start-bt.Ahead) + bt.Launch
		start = max(start, host[st.rank]-bt.Length)
		clock[st.rank] = start + bt.Length
		if bt.Synced {
			host[st.rank] = clock[st.rank]
		}
		slots[st.out[0]] = start + bt.Ready[0]
		slots[st.out[1]] = start + bt.Ready[1]
	}
}
