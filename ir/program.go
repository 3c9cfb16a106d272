// Package ir is the op-level form of a training step.
//
// A Graph is everything one stage does for one micro-batch, forward and backward,
// as ops that read and write tensors. A Run is one use of a graph. A Block is an
// order over some of the ops of one run, or of two when it is a weave, and a
// Program lists the block instances that each device issues.
//
// An op waits for the writers of the tensors it reads, whichever block they are
// in. So saved activations, late dw ops and swap prefetches need no edges of their
// own; only dependencies between runs do.
package ir

import (
	"time"

	"github.com/pipec-dev/pipec/schedule"
)

// TensorID indexes a graph's tensors.
type TensorID int32

// Tensor is a value with one writer. It takes memory from the start of that op
// to the end of the last op that reads it.
type Tensor struct {
	Bytes    int64
	Class    Class
	Constant bool // it has no gradient: a mask, an index, a count
}

// Class says what a tensor holds, and so where.
type Class uint8

// The classes of memory. All but HostCopy are on the device.
const (
	Activations Class = iota
	Weights
	Gradients
	Optimizer
	Workspace
	HostCopy
)

func (c Class) String() string {
	return [...]string{"activations", "weights", "gradients", "optimizer", "workspace", "host"}[c]
}

// Graph is a template of ops, each listed after the writers of what it reads.
type Graph struct {
	Stage   int // -1 for work that belongs to no stage
	Ops     []Op
	Tensors []Tensor
}

// NewTensor adds t to g.
func (g *Graph) NewTensor(t Tensor) TensorID {
	g.Tensors = append(g.Tensors, t)
	return TensorID(len(g.Tensors) - 1)
}

// Run is one use of a graph. Each of its ops is issued exactly once.
type Run struct {
	Graph      *Graph
	Device     int
	Microbatch int             // -1 for work done once a step
	Times      []time.Duration // if not nil, replaces each op's Cost.Time
}

// Block is an order in which to issue ops, shared by all micro-batches.
type Block struct {
	Slots []Slot
}

// Slot is one op of a block. The device issues a slot once every earlier slot
// has ended, other than those that are Async.
type Slot struct {
	Op    int32
	Part  uint8 // which of the instance's runs the op belongs to
	Async bool  // a transfer that is queued on its lane while the device goes on
}

// Instance is a block applied to one run, or to two.
type Instance struct {
	Block *Block
	Runs  [2]int32
	// Action is the schedule entry that the instance carries out. It is nil for
	// gradient sync, the optimizer and prefetches.
	Action *schedule.Action
}

// Device is one replayed device, which stands for Count equal ones.
type Device struct {
	Name      string // "rank N" if empty
	Rank      int
	Count     int
	Instances []Instance
	Resident  []Resident
	Capacity  int64   // bytes of memory
	Slowdown  float64 // multiplies its compute times, if above 0
}

// Resident is memory that a device holds for the whole step.
type Resident struct {
	Name  string
	Stage int
	Tensor
}

// Ref locates an op of a run.
type Ref struct{ Run, Op int32 }

// Edge makes To wait until Delay after the end of From.
type Edge struct {
	From, To Ref
	Delay    time.Duration
}

// Program is one training step.
type Program struct {
	Name    string
	Runs    []Run
	Devices []Device
	Edges   []Edge
	// Meetings are sets of ops, on different devices, that start together once all are ready.
	Meetings [][]Ref
	// Overlapped says that a device starts its next step without waiting for the
	// others, so that the step time is the longest device's first op to its last.
	Overlapped bool
}
