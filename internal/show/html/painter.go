package html

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/cause"
	"github.com/pipec-dev/pipec/internal/show/palette"
	"github.com/pipec-dev/pipec/traces"
)

// painter turns one timeline into tracks of things.
type painter struct {
	*explained
	drawing *drawing
	least   time.Duration // in an outline, the shortest item that is drawn on its own; 0 where all are

	things []thing
	known  map[any]int
}

const mebibyte = 1 << 20

func (p *painter) run() *drawnRun {
	run := &drawnRun{Name: text.Printable(p.Name), Letter: p.letter}
	for i, rank := range p.drawnRanks() {
		r := &p.Timeline.Ranks[rank]
		drawn := drawnRank{
			Name: cause.RankName(r), Actions: p.actions(r), Waits: p.waits(rank), Lanes: p.lanes(r), Memory: p.memory(r),
			Peak: p.summary.Ranks[rank].PeakMemory / mebibyte, Capacity: r.Capacity / mebibyte,
		}
		run.Ranks = append(run.Ranks, drawn)
		if drawn.Peak > run.Ranks[run.Shown].Peak {
			run.Shown = i
		}
		if len(drawn.Memory) > 0 {
			run.MemoryScale = max(run.MemoryScale, drawn.Peak, drawn.Capacity)
		}
	}
	run.Things = p.things
	return run
}

// intern returns the index of the thing with a key, which it describes if the key is new.
func (p *painter) intern(key any, describe func() thing) int {
	i, ok := p.known[key]
	if !ok {
		i, p.known[key] = len(p.things), len(p.things)
		p.things = append(p.things, describe())
	}
	return i
}

// fill returns a colour, and puts it in the legend under a name.
func (p *painter) fill(name string, c palette.Colour) string {
	legend := &p.drawing.Legend
	i := slices.IndexFunc(*legend, func(s swatch) bool { return s.Name == name })
	if i < 0 {
		i, *legend = len(*legend), append(*legend, swatch{Name: name})
	}
	if s := &(*legend)[i]; !slices.Contains(s.Fills, c.Hex()) {
		s.Fills = append(s.Fills, c.Hex())
	}
	return c.Hex()
}

func (p *painter) phaseFill(phase traces.Phase, shade int) string {
	name := phase.String()
	switch phase {
	case traces.Other:
		name = "compute"
	case traces.Backward, traces.Dx:
		name = "backward/dx"
	}
	return p.fill(name, palette.Phases[phase][shade])
}

// actions draws a rank's own row: its actions or, where those are not marked, its compute.
func (p *painter) actions(r *traces.Rank) *track {
	if len(r.Actions) == 0 {
		return p.compute(r)
	}
	var stages []int32
	for _, a := range r.Actions {
		if i, found := slices.BinarySearch(stages, a.Stage); !found && a.Stage >= 0 {
			stages = slices.Insert(stages, i, a.Stage)
		}
	}
	k := newTrack()
	for _, a := range r.Actions {
		if a.End < k.end+p.least/4 { // of actions that share a pixel, one stands for all
			continue
		}
		place, _ := slices.BinarySearch(stages, a.Stage)
		key := [...]int32{int32(a.Phase), a.Stage, int32(a.With.Phase), a.With.Stage, min(a.Microbatch, 0), int32(place % 2)}
		k.add(a.Start, a.End, p.intern(key, func() thing { return p.action(a, place%2) }), a.Microbatch)
		k.Behind = append(k.Behind, a.Microbatch-a.With.Microbatch)
	}
	return k
}

func (p *painter) action(a traces.Action, shade int) thing {
	t := thing{Name: a.Phase.String(), Facts: [][2]string{}}
	if a.Microbatch >= 0 && cause.Letters[a.Phase] != "" {
		t.Letters, t.Facts = []string{cause.Letters[a.Phase]}, [][2]string{{"Work", work(a.Phase, a.Stage)}}
	}
	if a.With.Phase == traces.Other {
		t.Fill = p.phaseFill(a.Phase, shade)
		return t
	}
	t.Fill, t.Letters = p.fill("woven", palette.Woven[shade]), append(t.Letters, cause.Letters[a.With.Phase])
	t.Facts = append(t.Facts, [2]string{"Woven with", work(a.With.Phase, a.With.Stage)})
	return t
}

func work(phase traces.Phase, stage int32) string {
	if stage < 0 {
		return phase.String()
	}
	return fmt.Sprintf("%s of stage %d", phase, stage)
}

// compute lays a rank's compute lanes into one. In an outline, kernels that share a pixel are one box.
func (p *painter) compute(r *traces.Rank) *track {
	var spans []traces.Span
	for _, lane := range r.Lanes {
		if lane.Kind == traces.Compute {
			spans = append(spans, lane.Spans...)
		}
	}
	slices.SortStableFunc(spans, func(a, b traces.Span) int { return cmp.Compare(a.Start, b.Start) })
	k := newTrack()
	for i := 0; i < len(spans); i++ {
		s := spans[i]
		if p.least == 0 {
			k.add(s.Start, s.End, p.op(s.Op, traces.Compute), s.Microbatch)
			continue
		}
		for ; i+1 < len(spans) && spans[i+1].Start < s.Start+p.least; i++ {
			s.End = max(s.End, spans[i+1].End)
		}
		phase := p.Timeline.Ops[s.Op].Phase
		k.add(s.Start, s.End, p.intern(phase, func() thing { return thing{Name: "kernels", Fill: p.phaseFill(phase, 0), Facts: [][2]string{}} }), -1)
	}
	return k
}

func (p *painter) lanes(r *traces.Rank) []drawnLane {
	lanes := []drawnLane{}
	for _, lane := range r.Lanes {
		if p.least > 0 || len(lane.Spans) == 0 {
			continue
		}
		k := newTrack()
		for _, s := range lane.Spans {
			if s.End > s.Start {
				k.add(s.Start, s.End, p.op(s.Op, lane.Kind), s.Microbatch)
			}
		}
		lanes = append(lanes, drawnLane{text.Printable(lane.Name), k})
	}
	return lanes
}

func (p *painter) op(index int32, kind traces.LaneKind) int {
	return p.intern([2]int32{index, int32(kind)}, func() thing {
		op := &p.Timeline.Ops[index]
		t := thing{Name: text.Cut(text.Printable(cmp.Or(op.Name, "op")), 200), Facts: [][2]string{}}
		t.Short = path.Base(t.Name)
		fact := func(known bool, label, value string) {
			if known {
				t.Facts = append(t.Facts, [2]string{label, text.Printable(value)})
			}
		}
		fact(op.Kind != "", "Op", op.Kind+" "+op.Shape)
		fact(op.Phase != traces.Other, "Part of", work(op.Phase, op.Stage))
		fact(op.FLOPs > 0, "FLOPs", units.FLOPs(op.FLOPs))
		fact(op.Bytes > 0, "Bytes", units.Bytes(op.Bytes))
		switch kind {
		case traces.Compute:
			t.Fill = p.phaseFill(op.Phase, 0)
		case traces.Host:
			t.Fill = p.fill("host wait", palette.Host)
		default:
			t.Fill = p.fill(op.Traffic.String()+" traffic", palette.Traffic[op.Traffic])
		}
		return t
	})
}

// waits holds each bubble as a thing of its own, and the many other waits by their story.
func (p *painter) waits(rank int) *track {
	k := newTrack()
	for _, w := range p.why.Waits(rank, 0, p.drawing.End) {
		if w.End-w.Start < p.least/4 {
			continue
		}
		story := p.teller.Story(w)
		key := any(story)
		if w.Class.IsBubble() {
			key = w
		}
		k.add(w.Start, w.End, p.intern(key, func() thing { return p.wait(w, story) }), -1)
	}
	return k
}

func (p *painter) wait(w traces.Wait, story cause.Story) thing {
	t := thing{Name: "Wait", Story: story.String(), Facts: [][2]string{{"Cause", story.String()}}}
	switch w.Class {
	case traces.ExposedComm:
		t.Fill = p.fill("exposed communication (underline)", palette.Exposed)
		return t
	case traces.HostWait:
		t.Fill = p.fill("host wait", palette.Host)
		return t
	}
	t.Name, t.Bubble = "Bubble", true
	if w.For != traces.None && w.Next != traces.None {
		t.Facts = append(t.Facts, [2]string{"Waits for", p.teller.Span(w.For)})
	}
	if origin := p.teller.Origin(w); origin != "" {
		t.Facts = append(t.Facts, [2]string{"Origin ◆", origin})
		t.Origin = []int64{int64(slices.Index(p.drawnRanks(), int(w.Origin.Rank))), int64(p.Timeline.Span(w.Origin).End)}
	}
	onPath := map[bool]string{true: "yes: a shorter bubble is a shorter step", false: "no"}
	t.Facts = append(t.Facts, [2]string{"Critical path", onPath[w.Critical]})
	return t
}

// memory keeps the fullest moment of each stretch, so that no peak is lost.
func (p *painter) memory(r *traces.Rank) [][]int64 {
	bins := [][]int64{}
	moments, usage := r.MemoryCurve()
	var held traces.Usage
	for i, next := 0, 0; i < memoryBins && len(moments) > 0; i++ {
		fullest := held
		for end := p.drawing.End * time.Duration(i+1) / memoryBins; next < len(moments) && moments[next] < end; next++ {
			held = usage[next]
			if held.Total() > fullest.Total() {
				fullest = held
			}
		}
		var bin []int64
		for _, class := range stack {
			bin = append(bin, fullest[class]/mebibyte)
		}
		bins = append(bins, bin)
	}
	return bins
}
