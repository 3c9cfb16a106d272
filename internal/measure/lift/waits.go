package lift

import (
	"fmt"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/infer"
	"github.com/pipec-dev/pipec/internal/measure/peers"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

// Recover lifts a trace as a profiler left it: it aligns the ranks' clocks, and finds the actions
// from the kernels if no markers name them. It changes the trace. job is a timeline of its job, or nil.
func Recover(tr *measured.Trace, job *traces.Timeline) (*Pipeline, error) {
	p, err := find(tr, job)
	if err == nil {
		p.fit()
	}
	return p, err
}

// find is Recover without the fit that only a replay needs.
func find(tr *measured.Trace, job *traces.Timeline) (*Pipeline, error) {
	var p *Pipeline
	err := infer.Pipeline(tr, job)
	if err != nil {
		err = &text.Diagnostic{File: tr.Name, Message: "the trace has no pipeline markers, and its kernels show no pipeline: " + err.Error(), Hint: recordHint}
	} else {
		p, err = assemble(tr)
	}
	if raw(tr) && peers.AlignClocks(tr, p.clockBounds) && err == nil {
		p, err = assemble(tr)
	}
	if err != nil {
		return nil, err
	}
	p.time()
	return p, nil
}

// clockBounds says how far apart the clocks of neighbours can be, since no input is read before it is made. It is nil if p is.
func (p *Pipeline) clockBounds() peers.Bounds {
	if p == nil {
		return nil
	}
	bounds := peers.Bounds{}
	for _, s := range p.steps {
		for _, l := range p.links(s) {
			from := s.at(l.from)
			delay := s.at(l.to).Start - from.End
			if l.sent.backward { // the gradient may leave before the weights' are made
				delay += from.time / 2
			}
			pair := [2]int{s.workers[l.from.worker].rank, s.workers[l.to.worker].rank}
			if least, ok := bounds[pair]; !ok || delay < least {
				bounds[pair] = delay
			}
		}
	}
	return bounds
}

// raw reports whether a trace is a profiler's. One that pipec merged has been through all this.
func raw(tr *measured.Trace) bool { return tr.Measured && tr.Format != "pipec" }

// FindWaits recovers a trace, and returns the wait for a peer in each of its calls, and its pipeline or nil.
// That pipeline tells its shape and its lateness, and is not fitted for a replay.
func FindWaits(tr *measured.Trace, job *traces.Timeline) (peers.Waits, *Pipeline) {
	if !raw(tr) {
		return nil, nil
	}
	p, _ := find(tr, job) // a trace need not hold a pipeline
	var waits peers.Waits
	if p != nil {
		waits = p.Waits()
	} else {
		waits = peers.Match(tr.Timeline, nil)
	}
	if share := waits.Unmatched(tr.Timeline); share > 0.01 {
		tr.Notes = append(tr.Notes, fmt.Sprintf("%s of the communication has only one end in these files, so its wait for a peer counts as transfer; "+
			"profile the other ranks too", units.Percent(share)))
	}
	return waits, p
}

// neighbours lists for each of the trace's ranks those with which it exchanges activations.
func (p *Pipeline) neighbours() [][]int {
	s, lists := p.steps[0], make([][]int, len(p.trace.Ranks))
	for _, l := range p.links(s) {
		if a, b := s.workers[l.from.worker].rank, s.workers[l.to.worker].rank; !slices.Contains(lists[a], b) {
			lists[a], lists[b] = append(lists[a], b), append(lists[b], a)
		}
	}
	return lists
}

// Waits returns the wait for a peer in each call of the trace. To those that end together it adds those
// whose peers the trace names: marked sends and receives, and once-a-step collectives.
func (p *Pipeline) Waits() peers.Waits {
	waits := peers.Match(p.trace.Timeline, p.neighbours())
	add := func(i interval, moved time.Duration, peer traces.Ref) {
		if i.recorded {
			span := p.trace.Span(i.span)
			waits[i.span] = peers.Wait{From: span.Start, Until: max(span.End-moved, span.Start), For: peer}
		}
	}
	for _, s := range p.steps {
		for _, l := range p.links(s) {
			if to := &s.workers[l.to.worker]; p.recorded && to.receives[l.input].recorded {
				add(to.receives[l.input], to.transfers[l.input], traces.None)
				add(s.workers[l.from.worker].sends[l.sent], to.transfers[l.input], traces.None)
			}
		}
		for _, members := range p.meetings(s) {
			last := lastToCome(members)
			for _, m := range members {
				if !m.computes && last.recorded && (len(members) > 1 || m.meets == alone) {
					add(m.interval, m.time, last.span)
				}
			}
		}
	}
	return waits
}
