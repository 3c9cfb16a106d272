package measured

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// part is what one file holds of one rank. A profiler writes a file for each cycle of its schedule.
type part struct {
	*record.Rank
	file *record.File
}

// assembler puts the ranks of all files on one timeline.
type assembler struct {
	*Trace
	parts  []part
	ops    map[traces.Op]int32
	origin time.Duration

	overlaps bool // and a note says so
}

func assemble(name string, files []*record.File, notes []string) (*Trace, error) {
	a := &assembler{
		Trace: &Trace{Timeline: &traces.Timeline{Name: name, Measured: true}},
		ops:   map[traces.Op]int32{},
	}
	for _, note := range notes {
		a.note(note)
	}
	if err := a.gather(files); err != nil {
		return nil, err
	}
	a.numberStages()
	a.wrapMicrobatches()
	for _, p := range a.parts {
		numberSteps(p)
		a.labelTransfers(p)
	}
	a.separateSteps()
	a.origin = math.MaxInt64
	for _, p := range a.parts {
		first, _ := p.extent()
		a.origin = min(a.origin, first)
	}
	for rest := a.parts; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].ID == rest[0].ID {
			n++
		}
		if err := a.addRank(rest[:n]); err != nil {
			return nil, err
		}
		rest = rest[n:]
	}
	if len(a.Ranks) > record.MaxRanks || a.Step < 0 {
		return nil, fmt.Errorf("the trace is over the limit of %s ranks or of 290 years", units.Int(record.MaxRanks))
	}
	a.noteMissing(files)
	return a.Trace, nil
}

func (a *assembler) note(note string) {
	if !slices.Contains(a.Notes, note) {
		a.Notes = append(a.Notes, note)
	}
}

// gather lists the parts in order of rank and time, and checks that they are of one run.
func (a *assembler) gather(files []*record.File) error {
	skipped := map[string]record.Tally{}
	for _, f := range files {
		for _, note := range f.Notes {
			a.note(note)
		}
		addTallies(skipped, f.Skipped)
		a.Stages = max(a.Stages, f.Stages)
		before := len(a.parts)
		for _, r := range f.Ranks {
			if r.ID < 0 {
				r.ID = identify(f)
			}
			if r.Events.Len() > 0 {
				a.parts = append(a.parts, part{r, f})
			}
		}
		if len(a.parts) == before {
			a.note(text.Printable(f.Path) + " holds no event")
		} else if first := a.parts[0].file; first.Format != f.Format {
			return fmt.Errorf("%s is in the format %s and %s in %s; name the files of one run",
				text.Printable(first.Path), first.Format, text.Printable(f.Path), f.Format)
		}
	}
	if len(a.parts) == 0 {
		return errors.New("there is nothing to read: " + strings.Join(a.Notes, "; "))
	}
	a.Format, a.Skipped = a.parts[0].file.Format, totals(skipped)
	next := slices.MaxFunc(a.parts, func(p, q part) int { return cmp.Compare(p.ID, q.ID) }).ID + 1
	for _, p := range a.parts {
		if p.ID < 0 {
			p.ID, next = next, next+1
			if p.file.Format == record.Nsight && len(files) == 1 {
				continue
			} else if p.file.Format == record.Nsight {
				a.note("Nsight Systems records no ranks, so the devices are numbered in the order of their files, and of their ids in a file")
			} else if len(a.parts) > 1 {
				a.note(fmt.Sprintf("%s does not say which rank it is, and is taken as rank %d", text.Printable(p.file.Path), p.ID))
			}
		}
	}
	slices.SortStableFunc(a.parts, func(p, q part) int {
		if p.ID != q.ID {
			return cmp.Compare(p.ID, q.ID)
		}
		pStart, _ := p.extent()
		qStart, _ := q.extent()
		return cmp.Compare(pStart, qStart)
	})
	return nil
}

// extent returns the first start and the last end of a part's events, on the common clock.
func (p part) extent() (start, end time.Duration) {
	start, end = math.MaxInt64, math.MinInt64
	for e := range p.Events.All() {
		start, end = min(start, e.Start), max(end, e.End)
	}
	for _, a := range p.Actions {
		start, end = min(start, a.Start), max(end, a.End)
	}
	return start + p.Origin, end + p.Origin
}

// laneKey is a stream and what its time counts as; a stream with both kernels and copies makes two lanes.
type laneKey struct {
	name string
	kind traces.LaneKind
}

func laneKind(op record.Op) traces.LaneKind {
	if op.Kind == record.Receive {
		return traces.Receive
	}
	return [...]traces.LaneKind{
		record.Compute: traces.Compute, record.Comm: traces.Transfer, record.Copy: traces.Copy, record.Host: traces.Host,
	}[op.Class]
}

func (a *assembler) addRank(parts []part) error {
	for i := 1; i < len(parts); i++ {
		_, end := parts[i-1].extent()
		if start, _ := parts[i].extent(); start < end {
			return fmt.Errorf("%s and %s both hold rank %d at the same time; name the files of one run",
				text.Printable(parts[i-1].file.Path), text.Printable(parts[i].file.Path), parts[i].ID)
		}
	}
	rank := traces.Rank{ID: parts[0].ID, Name: "rank " + strconv.Itoa(parts[0].ID), Devices: 1}
	lanes, regions := map[laneKey][]traces.Span{}, map[string]record.Tally{}
	a.Steps = append(a.Steps, a.steps(parts))
	for _, p := range parts {
		a.addSpans(p, lanes)
		addTallies(regions, p.Regions)
		for _, s := range p.Sums {
			a.Sums = append(a.Sums, Sums{len(a.Ranks), s.Step, s.Compute, s.Comm, s.Exposed, s.Idle})
		}
		for _, action := range p.Actions {
			action.Start, action.End = action.Start+p.Origin-a.origin, action.End+p.Origin-a.origin
			rank.Actions = append(rank.Actions, action.Action)
		}
		p.Events = record.List[record.Event]{}
	}
	a.Regions = append(a.Regions, totals(regions))
	for _, key := range slices.SortedFunc(maps.Keys(lanes), func(k, l laneKey) int {
		return cmp.Or(cmp.Compare(k.kind, l.kind), cmp.Compare(len(k.name), len(l.name)), cmp.Compare(k.name, l.name))
	}) {
		rank.Lanes = appendLanes(rank.Lanes, key, lanes[key])
		if len(rank.Lanes) > record.MaxLanes {
			return fmt.Errorf("rank %d is over the limit of %d streams, or of as many events at one time; check that its times have all their digits", rank.ID, record.MaxLanes)
		}
	}
	slices.SortStableFunc(rank.Actions, func(x, y traces.Action) int { return cmp.Or(cmp.Compare(x.Start, y.Start), cmp.Compare(x.End, y.End)) })
	for i := 1; i < len(rank.Actions); i++ {
		if before, next := &rank.Actions[i-1], rank.Actions[i]; before.End > next.Start {
			if before.End-next.Start > (before.End-before.Start)/100 { // less is rounding
				a.noteOverlap(rank.ID, *before, next)
			}
			before.End = next.Start
		}
	}
	a.Ranks = append(a.Ranks, rank)
	return nil
}

// noteOverlap tells of the first action that overlaps the next.
func (a *assembler) noteOverlap(rank int, before, next traces.Action) {
	if !a.overlaps {
		a.overlaps = true
		a.note(fmt.Sprintf("some actions overlap the next on their rank, and are taken to end where that one starts; first, on rank %d, %s runs %s into %s. "+
			"Check that each device has a rank of its own (in a Chrome trace, a pid)", rank, before, units.Duration(before.End-next.Start), next))
	}
}

// addSpans turns a part's events into spans. It counts them first, so that no lane is grown by copying.
func (a *assembler) addSpans(p part, lanes map[laneKey][]traces.Span) {
	type use struct {
		op, stage int32
		phase     traces.Phase
	}
	const kinds = int(traces.Host) + 1
	ops, ignored := map[use]int32{}, 0
	counts, spans := make([]int, len(p.Lanes)*kinds), make([][]traces.Span, len(p.Lanes)*kinds)
	slot := func(e *record.Event) int { return int(e.Lane)*kinds + int(laneKind(p.file.Ops[e.Op])) }
	for e := range p.Events.All() {
		if p.file.Ops[e.Op].Class != record.Ignored {
			counts[slot(e)]++
		}
	}
	for e := range p.Events.All() {
		op, key := &p.file.Ops[e.Op], use{e.Op, e.Stage, e.Phase}
		if op.Class == record.Ignored {
			ignored++
			continue
		}
		id, ok := ops[key]
		if !ok {
			id = a.op(traces.Op{Name: op.Name, Kind: op.Kind, Shape: op.Shape, Phase: e.Phase, Traffic: op.Traffic, Stage: e.Stage, Bytes: op.Bytes})
			ops[key] = id
		}
		i, shift := slot(e), p.Origin-a.origin
		spans[i] = append(slices.Grow(spans[i], counts[i]-len(spans[i])),
			traces.Span{Start: e.Start + shift, End: e.End + shift, Op: id, Microbatch: e.Microbatch, Cause: traces.None})
		if end := e.End + shift; a.Step >= 0 && (end > a.Step || end < 0) {
			a.Step = end
		}
	}
	for i, list := range spans {
		if key := (laneKey{p.Lanes[i/kinds], traces.LaneKind(i % kinds)}); lanes[key] != nil {
			lanes[key] = append(lanes[key], list...)
		} else if list != nil {
			lanes[key] = list
		}
	}
	if ignored > 0 {
		a.note(fmt.Sprintf("your rules leave out %s events of rank %d", units.Int(ignored), p.ID))
	}
}

func (a *assembler) op(op traces.Op) int32 {
	id, ok := a.ops[op]
	if !ok {
		id = int32(len(a.Ops))
		a.ops[op], a.Ops = id, append(a.Ops, op)
	}
	return id
}

// appendLanes sorts a stream's spans into as many lanes as it takes for none to overlap.
func appendLanes(lanes []traces.Lane, key laneKey, spans []traces.Span) []traces.Lane {
	slices.SortStableFunc(spans, func(s, t traces.Span) int { return cmp.Or(cmp.Compare(s.Start, t.Start), cmp.Compare(s.End, t.End)) })
	if key.kind == traces.Copy {
		key.name += " copies"
	}
	first, kept := len(lanes), spans[:0]
	lanes = append(lanes, traces.Lane{Name: key.name, Kind: key.kind})
	for _, s := range spans {
		if len(kept) == 0 || s.Start >= kept[len(kept)-1].End {
			kept = append(kept, s)
			continue
		}
		i := first + 1
		for i < len(lanes) && s.Start < lanes[i].Spans[len(lanes[i].Spans)-1].End {
			i++
		}
		if i > record.MaxLanes {
			break
		}
		if i == len(lanes) {
			lanes = append(lanes, traces.Lane{Name: fmt.Sprintf("%s (%d)", key.name, i-first+1), Kind: key.kind})
		}
		lanes[i].Spans = append(lanes[i].Spans, s)
	}
	lanes[first].Spans = kept
	return lanes
}

func (a *assembler) noteMissing(files []*record.File) {
	world := slices.MaxFunc(files, func(f, g *record.File) int { return cmp.Compare(f.World, g.World) }).World
	var missing []string
	next := 0
	gap := func(until int) {
		until = min(until, world)
		if until == next+1 {
			missing = append(missing, strconv.Itoa(next))
		} else if until > next {
			missing = append(missing, fmt.Sprintf("%d-%d", next, until-1))
		}
	}
	for _, r := range a.Ranks {
		gap(r.ID)
		next = r.ID + 1
	}
	gap(world)
	if len(missing) > 0 {
		which := "ranks " + some(missing)
		if len(missing) == 1 && !strings.Contains(missing[0], "-") {
			which = "rank " + missing[0]
		}
		a.note(fmt.Sprintf("the run had %d ranks; missing here: %s. Profile each rank that matters, and put the files in one folder", world, which))
	}
}

func addTallies(to, from map[string]record.Tally) {
	for name, t := range from {
		to[name] = to[name].Add(t)
	}
}

func totals(tallies map[string]record.Tally) []Total {
	var list []Total
	for name, t := range tallies {
		list = append(list, Total{name, t.Count, t.Time})
	}
	slices.SortFunc(list, func(s, t Total) int { return cmp.Or(cmp.Compare(t.Time, s.Time), cmp.Compare(s.Name, t.Name)) })
	return list
}
