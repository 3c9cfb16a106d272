package chart

import (
	"slices"
	"strconv"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// Chart is a timeline, indexed for drawing.
type Chart struct {
	Ranks      []*Rank
	End        time.Duration // of the last span, or of the step if that is later
	Spans      int
	MeanOp     time.Duration // the mean length of a compute op
	meanAction time.Duration
}

// Rank is the tracks of one rank.
type Rank struct {
	Name    string
	ops     []traces.Op
	actions []traces.Action
	source  []traces.Lane
	stages  []int32 // in order
	compute *spans
	lanes   []*spans // each made when first drawn
}

// New indexes a timeline in one pass over its compute spans.
func New(t *traces.Timeline) *Chart {
	c := &Chart{End: 1}
	var inActions, count, inOps, ops time.Duration
	for i := range t.Ranks {
		src := &t.Ranks[i]
		r := &Rank{Name: src.Name, ops: t.Ops, actions: src.Actions, source: src.Lanes, lanes: make([]*spans, len(src.Lanes))}
		if r.Name == "" {
			r.Name = "rank " + strconv.Itoa(src.ID)
		}
		var compute [][]traces.Span
		for _, lane := range src.Lanes {
			if n := len(lane.Spans); n > 0 {
				c.End, c.Spans = max(c.End, lane.Spans[n-1].End), c.Spans+n
				if lane.Kind == traces.Compute {
					compute = append(compute, lane.Spans)
				}
			}
		}
		r.compute = newSpans(r, traces.Compute, merge(compute))
		inOps, ops = inOps+r.compute.busy, ops+time.Duration(r.compute.Len())
		for _, a := range src.Actions {
			inActions, count = inActions+a.End-a.Start, count+1
			if at, found := slices.BinarySearch(r.stages, a.Stage); !found && a.Stage >= 0 {
				r.stages = slices.Insert(r.stages, at, a.Stage)
			}
		}
		c.End = max(c.End, src.Begin+t.Step)
		c.Ranks = append(c.Ranks, r)
	}
	c.meanAction, c.MeanOp = inActions/max(count, 1), inOps/max(ops, 1)
	return c
}

func (r *Rank) lane(i int) *spans {
	if r.lanes[i] == nil {
		r.lanes[i] = newSpans(r, r.source[i].Kind, r.source[i].Spans)
	}
	return r.lanes[i]
}

// ShowsOps reports whether a rank's own row shows ops at this zoom, and not actions.
func (c *Chart) ShowsOps(r *Rank, w Window) bool {
	return len(r.actions) == 0 || r.compute.Len() > len(r.actions) && w.Length < c.meanAction*3/2
}

func (r *Rank) ink(p traces.Phase, stage int32) paint.Ink {
	switch p {
	case traces.Forward:
		return paint.Forward + r.shade(stage)
	case traces.Backward, traces.Dx:
		return paint.Backward + r.shade(stage)
	case traces.Dw:
		return paint.Dw + r.shade(stage)
	case traces.Recompute:
		return paint.Recompute
	case traces.Update:
		return paint.Update
	}
	return paint.Kernel
}

// shade is 1 for every second stage that the rank holds.
func (r *Rank) shade(stage int32) paint.Ink {
	if i, found := slices.BinarySearch(r.stages, stage); found {
		return paint.Ink(i % 2)
	}
	return 0
}

// NameWidth is the width of the longest rank name, up to a limit.
func (c *Chart) NameWidth(limit int) (width int) {
	for _, r := range c.Ranks {
		width = max(width, paint.Text(paint.Plain, r.Name).Width())
	}
	return min(width, limit)
}
