// Package record is what every reader of measured traces produces: the events of
// each rank as a file gave them, before they are put on one timeline.
package record

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// Limits on one file. Stages and micro-batches are numbered below MaxIndex.
const (
	MaxEvents = 50_000_000
	MaxRanks  = math.MaxUint16
	MaxLanes  = 1024
	MaxIndex  = 1 << 20
)

// Unknown stands for a rank, step, stage or micro-batch that a file does not give.
const Unknown = -1

// The formats that more than one package speaks of.
const (
	KinetoCPU     = "PyTorch Kineto on CPU"
	Ascend        = "Ascend profiler"
	AscendSummary = "Ascend profiler's summary"
	Nsight        = "Nsight Systems"
	Straggler     = "StragglerAnalysis"
)

// File is the content of one file.
type File struct {
	Path   string
	Format string
	Rules  Rules
	Ranks  []*Rank
	Ops    []Op
	World  int // ranks in the run, or 0
	Stages int // stages in its pipeline, or 0
	Notes  []string
	// Skipped is the events that fit no class, by name.
	Skipped map[string]Tally

	byID   map[int]*Rank
	ops    map[Op]int32
	events int
	err    error
}

// Tally is a number of events and their summed time.
type Tally struct {
	Count int
	Time  time.Duration
}

// Plus returns t with one more event.
func (t Tally) Plus(d time.Duration) Tally { return Tally{t.Count + 1, t.Time + d} }

// Add returns the sum of two tallies.
func (t Tally) Add(u Tally) Tally { return Tally{t.Count + u.Count, t.Time + u.Time} }

// Sums is a profiler's own account of one step.
type Sums struct {
	Step                         int
	Compute, Comm, Exposed, Idle time.Duration
}

// Op is what events are instances of.
type Op struct {
	Name, Kind, Shape string
	Class             Class
	Traffic           traces.Traffic
	Bytes             int64
}

// Rank is one device's events, in any order.
type Rank struct {
	ID      int
	Lanes   []string
	Events  List[Event]
	Actions []Action
	Origin  time.Duration // what its times count from
	// Position is the rank's place in its pipeline if its events give a chunk
	// in place of a stage, and otherwise Unknown.
	Position int
	// Regions is the kernels launched under each of the user's annotations.
	Regions map[string]Tally
	Sums    []Sums // where the file has no kernels

	file *File
}

// Event is one run of an op.
type Event struct {
	Start, End time.Duration
	Launch     time.Duration // when the host queued it, or Never; only package host sets and reads it
	traces.Work
	Op   int32
	Step int32
	Lane uint16
}

// Never is the launch of an event for which none is recorded.
const Never time.Duration = math.MinInt64

// NoWork is the work of an event that belongs to no stage.
var NoWork = traces.Work{Stage: Unknown, Microbatch: Unknown}

// Action is an entry of the rank's schedule.
type Action struct {
	traces.Action
	Step int32
}

// Notef records an assumption, or something left out, once.
func (f *File) Notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(f.Notes, note) {
		f.Notes = append(f.Notes, note)
	}
}

// CutOff notes that the file ends early.
func (f *File) CutOff() {
	f.Notef("%s is cut off; the events before the cut were read", text.Printable(f.Path))
}

// Skip counts an event that fits no class.
func (f *File) Skip(name string, d time.Duration) {
	if f.Skipped == nil {
		f.Skipped = map[string]Tally{}
	}
	f.Skipped[name] = f.Skipped[name].Plus(d)
}

// Err returns the first limit that the file has passed.
func (f *File) Err() error { return f.err }

func (f *File) over(limit int, what string) {
	if f.err == nil {
		f.err = fmt.Errorf("the trace is over the limit of %s %s; record fewer steps, or split it", units.Int(limit), what)
	}
}

// Rank returns the rank with an id, which it adds if it is new.
func (f *File) Rank(id int) *Rank {
	if r := f.byID[id]; r != nil {
		return r
	}
	r := &Rank{ID: id, Position: Unknown, file: f}
	if len(f.Ranks) == MaxRanks {
		f.over(MaxRanks, "ranks")
		return r
	}
	if f.byID == nil {
		f.byID = map[int]*Rank{}
	}
	f.byID[id], f.Ranks = r, append(f.Ranks, r)
	return r
}

// Op returns the index of op, which it adds if it is new.
func (f *File) Op(op Op) int32 {
	id, ok := f.ops[op]
	if !ok {
		if f.ops == nil {
			f.ops = map[Op]int32{}
		}
		id = int32(len(f.Ops))
		f.ops[op], f.Ops = id, append(f.Ops, op)
	}
	return id
}

// Lane returns the index of a lane, which it adds if it is new.
func (r *Rank) Lane(name string) uint16 {
	if i := slices.Index(r.Lanes, name); i >= 0 {
		return uint16(i)
	}
	if len(r.Lanes) == MaxLanes {
		r.file.over(MaxLanes, "streams on a rank")
		return 0
	}
	r.Lanes = append(r.Lanes, name)
	return uint16(len(r.Lanes) - 1)
}

// Add adds an event.
func (r *Rank) Add(e Event) {
	r.file.events++
	if r.file.events > MaxEvents {
		r.file.over(MaxEvents, "events")
		return
	}
	r.Events.Append(e)
}
