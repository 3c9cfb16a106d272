// Package schedule builds, checks, times and optimises pipeline schedules: the
// order in which each rank runs the forward and backward work of its stages.
//
// [Build] makes the order of a named [Kind], [Optimize] searches for the fastest one
// under a memory limit, and [ReadCSV] reads a user's own. [Schedule.Check] says whether an
// order is sound, a [Framework] whether it will run it, and a [Timer] how long it takes.
package schedule

import "strconv"

// Phase is the part of a stage's work that an action does.
type Phase uint8

// The phases, with the letters that PyTorch's schedule CSV gives them.
const (
	Forward  Phase = iota // F
	Backward              // B: dx and dw together
	Dx                    // I: the input gradient
	Dw                    // W: the weight gradients
)

// Work is one phase of one stage on one micro-batch.
type Work struct {
	Phase      Phase
	Stage      int32
	Microbatch int32
}

// String writes w as PyTorch does: "2F5" is stage 2's forward of micro-batch 5.
func (w Work) String() string {
	return strconv.Itoa(int(w.Stage)) + "FBIW"[w.Phase:w.Phase+1] + strconv.Itoa(int(w.Microbatch))
}

// Action is one entry in a rank's order: a piece of work or, if Paired, a
// forward that is overlapped with the backward or dx in With.
type Action struct {
	Work
	With   Work
	Paired bool
}

// halves returns the one or two pieces of work in a.
func (a *Action) halves() ([2]Work, int) {
	if a.Paired {
		return [2]Work{a.Work, a.With}, 2
	}
	return [2]Work{a.Work}, 1
}

// String writes a as a cell of PyTorch's schedule CSV.
func (a Action) String() string {
	if a.Paired {
		return "(" + a.Work.String() + ";" + a.With.String() + ")OVERLAP_F_B"
	}
	return a.Work.String()
}

// Schedule is the order of actions on every rank for one training step.
type Schedule struct {
	Kind         Kind // empty for an order read from a file
	Placement    Placement
	Stages       int
	Microbatches int
	Group        int // the group size of an interleaved kind
	Ranks        [][]Action

	hosts []int32  // for a Custom placement, the rank of each stage and micro-batch
	file  *csvFile // how the order was written, if ReadCSV made it
}

// Shape returns the size of s.
func (s *Schedule) Shape() Shape {
	p := max(len(s.Ranks), 1)
	return Shape{Ranks: len(s.Ranks), Chunks: (s.Stages + p - 1) / p, Microbatches: s.Microbatches, Group: s.Group}
}

// Rank returns the rank that runs a stage on a micro-batch, or -1 if none does.
// It takes constant time for any schedule that this package made.
func (s *Schedule) Rank(stage, microbatch int) int {
	switch {
	case stage < 0 || stage >= s.Stages || microbatch < 0 || microbatch >= s.Microbatches:
		return -1
	case s.Placement == Mirror && microbatch >= (s.Microbatches+1)/2:
		return len(s.Ranks) - 1 - stage
	case s.Placement != Custom:
		return s.Placement.Rank(stage, len(s.Ranks))
	case s.hosts != nil:
		return int(s.hosts[stage*s.Microbatches+microbatch])
	}
	for r, order := range s.Ranks {
		for _, a := range order {
			if a.Work == (Work{Forward, int32(stage), int32(microbatch)}) {
				return r
			}
		}
	}
	return -1
}

// Held returns the stages that a rank holds, in ascending order.
func (s *Schedule) Held(rank int) []int {
	holds := make([]bool, s.Stages)
	for _, a := range s.Ranks[rank] {
		holds[a.Stage] = true
	}
	var held []int
	for stage, ok := range holds {
		if ok {
			held = append(held, stage)
		}
	}
	return held
}

// Kind names a family of schedules.
type Kind string

// The kinds that Build knows.
const (
	GPipe         Kind = "gpipe"
	OneFOneB      Kind = "1f1b"
	Interleaved   Kind = "interleaved"
	InterleavedFB Kind = "interleaved-fb"
	LoopedBFS     Kind = "looped-bfs"
	InterleavedZB Kind = "interleaved-zb"
	ZBH1          Kind = "zb-h1"
	ZBH2          Kind = "zb-h2"
	ZB1P          Kind = "zb-1p"
	ZB2P          Kind = "zb-2p"
	ZBV           Kind = "zb-v"
	VHalf         Kind = "v-half"
	VMin          Kind = "v-min"
	DualPipe      Kind = "dualpipe"
	DualPipeV     Kind = "dualpipe-v"
	Auto          Kind = "auto"
)

// Shape is the size of a pipeline.
type Shape struct {
	Ranks        int
	Chunks       int // stages a rank holds (VPP); 2 in a V, 1 in DualPipe, whose ranks hold a copy each of two
	Microbatches int
	Group        int // micro-batches a stage handles before its rank moves on; 0 picks the usual size
}

// The largest schedule that the package builds or reads. The biggest published runs have
// 64 ranks and some tens of thousands of forwards in a step.
const (
	MaxRanks    = 4096
	MaxForwards = 1 << 21 // stages × micro-batches
)
