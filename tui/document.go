package tui

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/pipec-dev/pipec/internal/show/cause"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/chart"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// document is an input, indexed so that no frame has to pass over its spans.
type document struct {
	Input
	chart   *chart.Chart
	summary *traces.Summary
	why     *traces.Explanation
	teller  *cause.Teller

	// These are made when first asked for.
	largest map[waitKind]ranking
	groups  []cause.Group
	advice  []Advice
	path    *path
	curves  []*curve
}

func newDocument(in Input) (*document, error) {
	t := in.Timeline
	if t == nil || len(t.Ranks) == 0 {
		return nil, fmt.Errorf("%s has no ranks to show", cmp.Or(in.Name, "the timeline"))
	}
	in.Name = cmp.Or(in.Name, t.Name, "timeline")
	if err := t.Check(); err != nil {
		return nil, fmt.Errorf("%s: %w", in.Name, err)
	}
	d := &document{Input: in, largest: map[waitKind]ranking{}, curves: make([]*curve, len(t.Ranks))}
	var wg sync.WaitGroup
	wg.Go(func() { d.summary = traces.Summarize(t) })
	d.why, d.chart = traces.Explain(t), chart.New(t)
	d.teller = cause.New(t, d.why.Bubbles)
	wg.Wait()
	return d, nil
}

func (d *document) rankName(rank int) string { return d.chart.Ranks[rank].Name }

func (d *document) op(ref traces.Ref) *traces.Op { return &d.Timeline.Ops[d.Timeline.Span(ref).Op] }

// waitKind is one of the three kinds of idle time that keys step through.
type waitKind string

const (
	bubbles   waitKind = "Bubble"
	exposed   waitKind = "Exposed communication"
	hostWaits waitKind = "Host wait"
)

func kindOf(c traces.WaitClass) waitKind {
	switch c {
	case traces.ExposedComm:
		return exposed
	case traces.HostWait:
		return hostWaits
	}
	return bubbles
}

// ranking is the longest waits of one kind, longest first, and how many there are in all.
type ranking struct {
	waits []traces.Wait
	total int
}

// maxRanked is more waits than anyone steps through.
const maxRanked = 5000

func (d *document) ranking(kind waitKind) ranking {
	if _, ok := d.largest[kind]; !ok {
		d.largest[kind] = d.rank(kind, func(traces.Wait) bool { return true })
	}
	return d.largest[kind]
}

// rank ranks those waits of a kind that keep accepts. It shows them to keep by rank and time.
func (d *document) rank(kind waitKind, keep func(traces.Wait) bool) (r ranking) {
	add := func(waits []traces.Wait) {
		var least time.Duration
		if len(r.waits) == maxRanked {
			least = length(r.waits[maxRanked-1])
		}
		for _, w := range waits {
			if kindOf(w.Class) == kind && keep(w) {
				r.total++
				if length(w) > least {
					r.waits = append(r.waits, w)
				}
			}
		}
		slices.SortStableFunc(r.waits, func(a, b traces.Wait) int { return cmp.Compare(length(b), length(a)) })
		r.waits = r.waits[:min(len(r.waits), maxRanked)]
	}
	if kind == bubbles {
		add(d.why.Bubbles)
	} else {
		for rank := range d.Timeline.Ranks {
			add(d.why.Waits(rank, 0, d.chart.End))
		}
	}
	return r
}

func length(w traces.Wait) time.Duration { return w.End - w.Start }

var (
	bubbleLook  = chart.Idle{Glyph: "·", Ink: paint.Muted, Name: "bubble"}
	exposedLook = chart.Idle{Glyph: "~", Ink: paint.Stall, Name: "exposed comm"}
	hostLook    = chart.Idle{Glyph: "…", Ink: paint.Muted, Name: "host wait"}
)

// gaps says how a rank's idle time looks. Most of it is in bubbles, which are quick to find.
func (d *document) gaps(rank int) chart.Gaps {
	r, all := &d.Timeline.Ranks[rank], d.why.Bubbles
	return func(at time.Duration) chart.Idle {
		i := sort.Search(len(all), func(i int) bool { return all[i].Rank > rank || all[i].Rank == rank && all[i].End > at })
		switch {
		case i < len(all) && all[i].Rank == rank && all[i].Start <= at:
			return bubbleLook
		case at < r.Begin || at >= r.Begin+d.Timeline.Step:
			return chart.Idle{Glyph: " "}
		case d.summary.Ranks[rank].HostWait > 0:
			if waits := d.why.Waits(rank, at, at+1); len(waits) > 0 && waits[0].Class == traces.HostWait {
				return hostLook
			}
		}
		return exposedLook
	}
}

// stretch is a piece of time.
type stretch struct{ start, end time.Duration }

// marks holds the stretches to highlight on each rank's own row and on its lanes, in order.
type marks map[[2]int][]stretch

// add must be called in order of start.
func (m marks) add(rank, lane int, s stretch) {
	key := [2]int{rank, lane}
	if list := m[key]; len(list) > 0 && list[len(list)-1].end >= s.start {
		list[len(list)-1].end = max(list[len(list)-1].end, s.end)
	} else {
		m[key] = append(list, s)
	}
}
