package replay

import (
	"time"

	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

const notEnded time.Duration = -1

const none = -1 // of an index

type engine struct {
	program *ir.Program
	out     *traces.Timeline // nil if none is recorded
	watch   func(Kernel)
	events  events
	coupled bool // the devices share links, so none can run ahead of another
	devices []device
	runs    []run
	fabric  fabric

	launchOp, sync int32 // in out.Ops: the two reasons to wait for the host
}

type device struct {
	id       uint16
	rank     *traces.Rank // nil if no timeline is recorded
	slowdown float64
	speed    float64 // of compute, beside the transfers that run now
	now      time.Duration
	lanes    [hostLane + 1]lane
	timed    uint  // a bit for each lane that has an event
	stalled  int   // lanes that wait for another run
	heap     int32 // 1 + its place among the events, or 0
	queued   uint  // a bit for each lane that has ops waiting
	moving   uint  // a bit for each lane on which a transfer runs

	demand [ir.FirstFabricLink]float64 // of its own links, as in fabric
	over   int

	instances []ir.Instance // not yet issued in full
	slot      int           // the next one of instances[0]
	blocked   bool          // on an op that is not asynchronous
	acting    bool          // instances[0] has begun to compute

	hostTime time.Duration // when the host launched, or will launch, its latest op
	launched bool          // hostTime counts the next slot already
	synced   bool          // the host has waited for the device since the last launch
	issues   uint
	issuedAt [opinfo.LaunchQueue]time.Duration // a ring of the latest ops

	first, last time.Duration // the start of its first op, and the end of its last
	held, peak  int64         // bytes
	earlierPeak int64         // before the last kernel that was watched
	arrivals    []traces.Span
}

// hostLane follows the program's own. Its one event is the launch that the device waits for.
const hostLane = ir.Lanes

type laneState uint8

const (
	idle     laneState = iota
	running            // its event is the end of current
	delayed            // its event is the end of a latency, or of a launch
	stalled            // the first in its queue waits for an edge
	meeting            // current waits for the other members
	gathered           // its event is the last member's arrival
)

type lane struct {
	device   *device
	kind     ir.Lane
	index    uint16 // in the rank's lanes
	state    laneState
	queue    []task
	head     int
	current  task
	draining int           // ops that drain, issued and not ended
	at       time.Duration // of its event, or when it began to wait for another run
	cause    traces.Ref    // what its event gives as the cause of whatever it releases
	spans    []traces.Span

	// An op with work left at time since proceeds at speed.
	work, speed float64
	since       time.Duration
	started     time.Duration // of a kernel
}

// task is an op of a run that has been issued.
type task struct {
	run   *run
	op    *op
	async bool
}
