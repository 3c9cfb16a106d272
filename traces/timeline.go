// Package traces holds the timeline of a training step, simulated or measured,
// and what follows from it: where each rank's time goes, why it waits, and what
// its memory holds. The sub-packages read and write timelines in other formats.
package traces

import (
	"strconv"
	"time"
)

// Timeline is what ran on each rank, and when. Times count from its first op.
type Timeline struct {
	Name string
	// Step is the time from one step to the next. Each rank is accounted for
	// from its Begin to Begin+Step. In a measured trace it is the whole span.
	Step     time.Duration
	Ops      []Op // what the spans are instances of
	Ranks    []Rank
	Measured bool
	Notes    []string // assumptions made, and anything left out, in reading or building it
}

// Rank is one device, which stands for a number of equal ones.
type Rank struct {
	ID      int // the pipeline rank, or a measured trace's global rank
	Name    string
	Devices int
	// Begin is where the rank's step starts: 0, unless steps overlap.
	Begin    time.Duration
	Lanes    []Lane
	Actions  []Action // in order, never overlapping; each covers its compute spans
	Tensors  []Tensor // in order of birth
	Capacity int64    // bytes of device memory, or 0 if unknown
	Slowdown float64  // above 1 for a device known to be a straggler
}

// Lane is a stream of ops that run one at a time.
type Lane struct {
	Name  string
	Kind  LaneKind
	Spans []Span // in order, never overlapping
}

// LaneKind says what time on a lane counts as.
type LaneKind uint8

// The kinds of lane.
const (
	Compute  LaneKind = iota
	Transfer          // collectives and pipeline sends
	Receive           // another rank's send arriving; the sender counts its bytes
	Copy              // swaps to and from the host
	Host              // the device waits for the host to launch an op
)

// Span is one run of an op. It holds no pointer, so millions cost the collector nothing.
type Span struct {
	Start, End time.Duration
	Op         int32 // index into Timeline.Ops
	Microbatch int32 // -1 if it belongs to none
	// Cause is the span whose end released this one: its last input, the op before
	// it, or the last member of its collective to arrive. Any time between that
	// end and Start is latency. It is None for the first op, and where unknown.
	// The cause of a Receive span is the send that it mirrors.
	Cause Ref
}

// Ref locates a span: Ranks[Rank].Lanes[Lane].Spans[Index].
type Ref struct {
	Rank, Lane uint16
	Index      int32
}

// None refers to no span.
var None = Ref{Index: -1}

// Span returns the span that r refers to.
func (t *Timeline) Span(r Ref) *Span { return &t.Ranks[r.Rank].Lanes[r.Lane].Spans[r.Index] }

// Op describes the work that spans do.
type Op struct {
	Name    string // a module path such as layer17/moe/experts/up, or a kernel's name
	Kind    string // matmul, all_gather, send, ...
	Shape   string // for people; may be empty
	Phase   Phase
	Traffic Traffic
	Stage   int32 // -1 if it belongs to none
	FLOPs   int64
	Bytes   int64 // read and written in memory, or moved by a transfer
	// What one device sends over links inside its node, and between nodes.
	IntraNodeBytes, InterNodeBytes int64
}

// Phase is the part of a step that an op or an action belongs to.
type Phase uint8

// The phases. Ops of a simulated backward are Dx, Dw or Recompute; Backward
// marks an action that holds them all, or a measured op that is not told apart.
const (
	Other Phase = iota
	Forward
	Backward
	Dx
	Dw
	Recompute
	Update // gradient sync and the optimizer
)

func (p Phase) String() string {
	return [...]string{"other", "forward", "backward", "dx", "dw", "recompute", "update"}[p]
}

// sendsGradient reports whether work of this phase feeds the stage before it.
func (p Phase) sendsGradient() bool { return p == Backward || p == Dx }

// Traffic is the kind of parallelism that a transfer serves.
type Traffic uint8

// The kinds of traffic.
const (
	NoTraffic Traffic = iota // compute, or a measured transfer of unknown purpose
	TP
	CP
	EP
	PP
	DP
	Swap
)

func (t Traffic) String() string {
	return [...]string{"other", "tp", "cp", "ep", "pp", "dp", "swap"}[t]
}

// Work is one phase of one stage on one micro-batch. Update work has -1 for both.
type Work struct {
	Phase      Phase
	Stage      int32
	Microbatch int32
}

// String writes w as PyTorch's schedules do: "2F5" is stage 2's forward of micro-batch 5,
// and B, I and W stand for backward, dx and dw. Other work goes by the name of its phase.
func (w Work) String() string {
	if w.Phase < Forward || w.Phase > Dw || w.Stage < 0 || w.Microbatch < 0 {
		return w.Phase.String()
	}
	return strconv.Itoa(int(w.Stage)) + " FBIW"[w.Phase:w.Phase+1] + strconv.Itoa(int(w.Microbatch))
}

// Action is one entry of a rank's schedule as it ran, from its first compute op
// to its last. With is the backward woven with a forward; otherwise its phase is Other.
type Action struct {
	Start, End time.Duration
	Work
	With Work
}

// String writes a as its Work does, and a woven pair as "2F5+3B1".
func (a Action) String() string {
	if a.With.Phase == Other {
		return a.Work.String()
	}
	return a.Work.String() + "+" + a.With.String()
}

// Tensor is one allocation of device memory, alive from Born until Died.
type Tensor struct {
	Born, Died time.Duration
	Bytes      int64
	Op         int32 // the op that wrote it, as an index into Timeline.Ops; it names the module and stage
	Microbatch int32 // -1 if it belongs to none
	Class      Class
}

// Class says what a tensor holds.
type Class uint8

// The classes of memory.
const (
	Activations Class = iota // with their gradients and other temporaries
	Weights
	Gradients
	Optimizer
	Workspace
)

func (c Class) String() string {
	return [...]string{"activations", "weights", "gradients", "optimizer", "workspace"}[c]
}
