// Package host joins a device's kernels to what its host did: the step, marker and operator under which
// each was launched, and the operator for which the device stood idle. Every profiler's reader uses it.
package host

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// AutogradPrefix starts the name of each operator that PyTorch runs in a backward.
const AutogradPrefix = "autograd::engine::evaluate_function: "

// Label is the name of some ranges of the host's time, and what that name means.
type Label struct {
	Name string
	// Marks says that the name is a step's or an action's, so its ranges go to Sort and not to Range.
	Marks bool
	// Tallied asks for the kernels of its ranges to be summed in the rank's regions.
	Tallied bool

	backward, allToAll bool
}

// NewLabel reads a name.
func NewLabel(name string) *Label {
	_, isAction := parseMarker(name)
	call, isCall := strings.CutPrefix(name, "nccl:")
	rest, backward := strings.CutPrefix(name, AutogradPrefix)
	return &Label{
		Name: rest, Marks: isAction || strings.HasPrefix(name, StepPrefix),
		backward: backward, allToAll: isCall && record.CommKind(call) == "all_to_all",
	}
}

// Device joins one rank's events to its host's, which it is shown one at a time and does not keep:
// first every launch, then every range. Until the first range, an event's Step is its correlation id.
type Device struct {
	file   *record.File
	rank   *record.Rank
	events []*record.Event // by correlation id, and from the first range on by launch
	gaps   []gap           // in order
	ranged bool

	nextEvent, nextGap int // where the last searches ended
	visits             int // that ranges may still make to events and gaps
	tallies            map[*Label]record.Tally
}

// gap is a stretch in which nothing runs on the device.
type gap struct {
	start time.Duration
	next  *record.Event
	label *Label        // of the range that explains it best so far
	fit   time.Duration // see explain
}

const (
	// leastGap is the shortest wait for the host. Kernels that are already queued follow each other within a few microseconds.
	leastGap = 5 * time.Microsecond
	// maxDepth bounds the work on a file whose ranges overlap without nesting.
	maxDepth = 256
)

// NewDevice indexes a rank's events.
func NewDevice(f *record.File, rank *record.Rank) *Device {
	d := &Device{file: f, rank: rank, events: make([]*record.Event, 0, rank.Events.Len()), tallies: map[*Label]record.Tally{}}
	for e := range rank.Events.All() {
		e.Launch, d.events = record.Never, append(d.events, e)
	}
	d.visits = maxDepth * len(d.events)
	// The three orders differ little, and the stable sort is nearly linear then.
	slices.SortStableFunc(d.events, func(a, b *record.Event) int { return cmp.Compare(a.Start, b.Start) })
	var busy time.Duration
	for i, e := range d.events {
		if i > 0 && e.Start-busy >= leastGap {
			d.gaps = append(d.gaps, gap{start: busy, next: e})
		}
		if i == 0 || e.End > busy {
			busy = e.End
		}
	}
	slices.SortStableFunc(d.events, func(a, b *record.Event) int { return cmp.Compare(a.Step, b.Step) })
	return d
}

// Launched records a call of the host's. The kernels of a CUDA graph share theirs.
func (d *Device) Launched(correlation int32, at time.Duration) {
	d.nextEvent = seek(len(d.events), d.nextEvent, func(i int) bool { return d.events[i].Step >= correlation })
	for _, e := range d.events[d.nextEvent:] {
		if e.Step != correlation || e.Launch != record.Never {
			break
		}
		e.Launch = at
	}
}

func (d *Device) endLaunches() {
	if d.ranged {
		return
	}
	d.ranged = true
	d.events = slices.DeleteFunc(d.events, func(e *record.Event) bool { return e.Launch == record.Never })
	slices.SortStableFunc(d.events, func(a, b *record.Event) int { return cmp.Compare(a.Launch, b.Launch) })
	// A kernel that was queued before the device ran dry waited for something else.
	d.gaps = slices.DeleteFunc(d.gaps, func(g gap) bool { return g.next.Launch <= g.start })
}

// Range records that the host spent a stretch of time under a label, on any thread.
func (d *Device) Range(l *Label, start, end time.Duration) {
	d.endLaunches()
	if l.backward || l.allToAll || l.Tallied {
		d.claim(l, start, end)
	}
	d.nextGap = seek(len(d.gaps), d.nextGap, func(i int) bool { return d.gaps[i].next.Start > start })
	for i := d.nextGap; i < len(d.gaps) && d.gaps[i].start < end && d.visits > 0; i++ {
		d.visits--
		d.gaps[i].explain(l, start, end)
	}
}

// claim applies a label to the kernels that were launched in a range.
func (d *Device) claim(l *Label, start, end time.Duration) {
	var sum record.Tally
	d.nextEvent = seek(len(d.events), d.nextEvent, func(i int) bool { return d.events[i].Launch >= start })
	for _, e := range d.events[d.nextEvent:] {
		if e.Launch >= end || d.visits == 0 {
			break
		}
		d.visits--
		op := &d.file.Ops[e.Op]
		if op.Class != record.Copy {
			sum = sum.Plus(e.End - e.Start)
		}
		if l.backward && op.Class == record.Compute {
			e.Phase = traces.Backward
		}
		if l.allToAll && op.Kind == record.SendReceive { // NCCL has no other kernel for it
			allToAll := *op
			allToAll.Kind = "all_to_all"
			e.Op = d.file.Op(allToAll)
		}
	}
	if l.Tallied && sum.Count > 0 {
		d.tallies[l] = d.tallies[l].Add(sum)
	}
}

// explain keeps the shortest range that covers half of the gap, or else the one that covers most, if that is a fifth.
// The fit of the first is its length, negated; of the second, what it covers.
func (g *gap) explain(l *Label, start, end time.Duration) {
	length, covered := g.next.Start-g.start, min(end, g.next.Start)-max(start, g.start)
	switch {
	case covered >= length/2 && (g.fit >= 0 || start-end > g.fit):
		g.label, g.fit = l, start-end
	case covered >= length/5 && g.fit >= 0 && covered > g.fit:
		g.label, g.fit = l, covered
	}
}

// Finish gives the events their steps and actions, and adds one for each wait for the host.
func (d *Device) Finish(marks *Marks) {
	d.endLaunches()
	d.events = nil
	marks.Attribute(d.file, d.rank)
	for l, tally := range d.tallies {
		d.rank.Regions[l.Name] = d.rank.Regions[l.Name].Add(tally)
	}
	if d.visits == 0 && len(d.tallies) > 0 {
		d.file.Notef("the host's ranges lie over %d deep, so the last of them are left out", maxDepth)
	}
	ops := map[*Label]int32{}
	for _, g := range d.gaps {
		id, ok := ops[g.label]
		if !ok {
			op := record.Op{Name: "between operators", Kind: record.Launch, Class: record.Host}
			if g.label != nil {
				op.Name = g.label.Name
			}
			id = d.file.Op(op)
			ops[g.label] = id
		}
		d.rank.Add(record.Event{Start: g.start, End: g.next.Start, Work: record.NoWork, Op: id, Step: record.Unknown, Lane: d.rank.Lane("host")})
	}
	d.gaps = nil
}

// seek is sort.Search for an answer that is likely to be near from.
func seek(n, from int, reached func(int) bool) int {
	low, high := min(from, n), min(from, n)
	for step := 1; low > 0 && reached(low-1); step *= 2 {
		low, high = max(low-step, 0), low-1
	}
	for step := 1; high < n && !reached(high); step *= 2 {
		low, high = high+1, min(high+step, n)
	}
	for low < high {
		if middle := (low + high) / 2; reached(middle) {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low
}
