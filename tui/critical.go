package tui

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// path is the critical path, as marks to draw and as totals to tell.
type path struct {
	marks          marks
	length         time.Duration
	ops            int
	byWork, byRank tally
}

// tally adds up time by name.
type tally map[string]time.Duration

func (d *document) criticalPath() *path {
	if d.path != nil {
		return d.path
	}
	p := &path{marks: marks{}, byWork: tally{}, byRank: tally{}}
	between := "latency"
	if d.Timeline.Measured {
		between = "gaps between ops" // a trace does not show why
	}
	for _, link := range d.why.CriticalPath() {
		took := link.End - link.Start
		p.length += took
		if link.Span == traces.None {
			p.byWork[between] += took
			continue
		}
		rank, lane := int(link.Span.Rank), int(link.Span.Lane)
		p.marks.add(rank, ownRow, stretch{link.Start, link.End})
		p.marks.add(rank, lane, stretch{link.Start, link.End})
		work := d.op(link.Span).Traffic.String() + " transfers"
		switch d.Timeline.Ranks[rank].Lanes[lane].Kind {
		case traces.Compute:
			work = "compute"
		case traces.Host:
			work = "host"
		}
		p.ops++
		p.byWork[work] += took
		p.byRank[d.rankName(rank)] += took
	}
	d.path = p
	return p
}

func (m *model) describePath() []paint.Line {
	d := m.doc()
	p := d.criticalPath()
	return []paint.Line{
		paint.Bold("Critical path: " + units.Duration(p.length) + " through " + units.Int(p.ops) + " ops"),
		field("Spent in", m.fit(d.shares(p.byWork))),
		field("Spent on", m.fit(d.shares(p.byRank))),
	}
}

// shares writes each name with its share of the step, largest first, unless that would show as 0.0%.
func (d *document) shares(t tally) []string {
	var names []string
	for name, took := range t {
		if took > d.Timeline.Step/2000 {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(t[b], t[a]), cmp.Compare(a, b)) })
	for i, name := range names {
		names[i] = name + " " + d.share(t[name])
	}
	return names
}
