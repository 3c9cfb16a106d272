// Package schedule builds, checks, times and optimises pipeline schedules: the
// order in which each rank runs the forward and backward work of its stages.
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
	Stages       int
	Microbatches int
	Ranks        [][]Action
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
