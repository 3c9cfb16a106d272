package analyze

import (
	"math"
	"sort"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

const forever time.Duration = math.MaxInt64

// launch is the kind of a measured wait for the host.
const launch = "launch"

// cover is the time that at least one interval covers, given intervals in order of their start.
type cover struct{ length, end time.Duration }

func (c *cover) add(s *traces.Span) {
	if s.End > c.end {
		c.length, c.end = c.length+s.End-max(s.Start, c.end), s.End
	}
}

// measure returns the times of the spans of a rank that start in a window.
func measure(t *traces.Timeline, rank int, from, until time.Duration) Times {
	var compute, comm, pipeline, work, all, aside, host cover
	var optimizer []*traces.Span
	first := forever
	inOrder(t.Ranks[rank].Lanes, from, until, func(s *traces.Span, kind traces.LaneKind) {
		op := &t.Ops[s.Op]
		switch {
		case op.Kind == launch:
			host.add(s)
			return
		case op.Kind == "optimizer":
			optimizer = append(optimizer, s)
			fallthrough
		case kind == traces.Host:
			aside.add(s)
			return
		case kind == traces.Compute:
			compute.add(s)
			work.add(s)
		case kind != traces.Copy:
			comm.add(s)
			work.add(s)
			if op.Traffic == traces.PP && op.Phase != traces.Update {
				pipeline.add(s)
			}
		}
		all.add(s)
		first = min(first, s.Start)
	})
	span, exposed := max(all.end-first, 0), work.length-compute.length
	times := Times{
		Span: span.Seconds(), Compute: compute.length.Seconds(), Comm: comm.length.Seconds(), Exposed: exposed.Seconds(),
		Copy: (all.length - work.length).Seconds(), Idle: (span - all.length).Seconds(),
		Pipeline: pipeline.length.Seconds(), Aside: aside.length.Seconds(), HostWait: host.length.Seconds(),
	}
	idle := span - compute.length
	for _, s := range optimizer {
		idle -= max(min(s.End, all.end)-max(s.Start, first), 0)
	}
	times.NotComputing = max(idle, 0).Seconds()
	if comm.length > 0 {
		times.Overlap = float64(comm.length-exposed) / float64(comm.length)
	}
	return times
}

// inOrder visits the spans of all lanes that start in a window, by their start.
func inOrder(lanes []traces.Lane, from, until time.Duration, visit func(*traces.Span, traces.LaneKind)) {
	rest := make([][]traces.Span, len(lanes))
	for i, l := range lanes {
		rest[i] = l.Spans[sort.Search(len(l.Spans), func(k int) bool { return l.Spans[k].Start >= from }):]
	}
	for {
		next, at := -1, until
		for i, spans := range rest {
			if len(spans) > 0 && spans[0].Start < at {
				next, at = i, spans[0].Start
			}
		}
		if next < 0 {
			return
		}
		visit(&rest[next][0], lanes[next].Kind)
		rest[next] = rest[next][1:]
	}
}
