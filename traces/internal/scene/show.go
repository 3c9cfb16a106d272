package scene

import (
	"fmt"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/show/cause"
	"github.com/pipec-dev/pipec/traces"
)

// Show is what one file holds: the overview, and then the ranks of one timeline or two.
type Show struct {
	Processes []*Process
	Scenes    []*Scene
	Note      string // what is left out, if anything
}

// Options says how much a file has room for.
type Options struct {
	Limit   int  // bytes of JSON
	Details bool // ops carry their arguments whatever the limit, because the format compresses them
}

// New lays out timelines. Of two, the ranks' names begin with A and B.
func New(opts Options, timelines ...*traces.Timeline) *Show {
	overview := &Process{Name: "pipeline", ID: 1}
	show := &Show{Processes: []*Process{overview}}
	arrows := 0
	var notes []string
	for i, t := range timelines {
		prefix := ""
		if len(timelines) > 1 {
			prefix = string(rune('A'+i)) + " "
		}
		s := layOut(t, prefix, &arrows)
		show.Scenes = append(show.Scenes, s)
		for rank := range s.Processes {
			p := &s.Processes[rank]
			show.Processes = append(show.Processes, p)
			if len(p.overview.boxes) > 0 || len(p.overview.actions) > 0 {
				overview.Threads = append(overview.Threads, p.overview)
			}
		}
	}
	show.number()
	for _, s := range show.Scenes {
		s.fit(opts.Limit / len(timelines))
		s.details = s.details || opts.Details
		if s.Note != "" && !strings.Contains(strings.Join(notes, ""), s.Note) {
			notes = append(notes, s.Note)
		}
	}
	show.Note = strings.Join(notes, "; of B, ")
	return show
}

// number gives each process and thread an id of its own. Perfetto shows
// it after the name, so those of a rank end in the rank's place: rank 3 is 103 and 203.
func (show *Show) number() {
	base := 100
	for base < len(show.Processes) {
		base *= 10
	}
	for i := range show.Processes[0].Threads {
		show.Processes[0].Threads[i].ID = base + i
	}
	next := 3 * base
	for i, p := range show.Processes[1:] {
		p.ID, p.overview.ID = 2*base+i, base+i
		for k := range p.Threads {
			p.Threads[k].ID = next
			next++
		}
	}
}

// box is a slice that sums up others: a run of ops of one phase, or of exposed transfers.
type box struct {
	start, end time.Duration
	work       traces.Work
	traffic    traces.Traffic
}

// workName is "F5/s2" for the forward of micro-batch 5 on stage 2, and "F5+B1/s2 18" if a backward on stage 18 is woven with it.
// The phase comes first, so that it survives a cut. Perfetto colours a slice by a hash of its name without the numbers. These names get hues that are far apart.
func workName(w, with traces.Work) string {
	switch {
	case w.Phase == traces.Other || w.Phase == traces.Update:
		return w.Phase.String()
	case w.Stage < 0 || w.Microbatch < 0:
		return cause.Letters[w.Phase] + "/s"
	case with.Phase == traces.Other || with.Phase == traces.Update:
		return fmt.Sprintf("%s%d/s%d", cause.Letters[w.Phase], w.Microbatch, w.Stage)
	}
	return fmt.Sprintf("%s%d+%s%d/s%d %d", cause.Letters[w.Phase], w.Microbatch, cause.Letters[with.Phase], with.Microbatch, w.Stage, with.Stage)
}

// phases returns the runs of a lane's ops that are of one phase and micro-batch.
func phases(t *traces.Timeline, spans []traces.Span) (runs []box) {
	const pause = 100 * time.Microsecond // a shorter one, as between launches, does not end a run
	for i := range spans {
		span := &spans[i]
		op := &t.Ops[span.Op]
		w, n := traces.Work{Phase: op.Phase, Stage: op.Stage, Microbatch: span.Microbatch}, len(runs)
		switch {
		case span.End == span.Start:
		case n > 0 && runs[n-1].work == w && span.Start-runs[n-1].end < pause:
			runs[n-1].end = span.End
		default:
			runs = append(runs, box{start: span.Start, end: span.End, work: w})
		}
	}
	return runs
}

// exposure returns the stretches in which a rank computes nothing while its transfers move data.
func exposure(t *traces.Timeline, rank int) (runs []box) {
	last := time.Duration(-1)
	t.Attribute(rank, func(ref traces.Ref, start, length time.Duration) {
		if ref == traces.None {
			return
		}
		if kind := t.Ranks[rank].Lanes[ref.Lane].Kind; kind == traces.Compute || kind == traces.Host {
			return
		}
		traffic, n := t.Ops[t.Span(ref).Op].Traffic, len(runs)
		// Transfers that are exposed together each come with the same start, and their share of the length.
		if start == last || n > 0 && runs[n-1].end == start && runs[n-1].traffic == traffic {
			runs[n-1].end += length
		} else {
			runs = append(runs, box{start: start, end: start + length, traffic: traffic})
		}
		last = start
	})
	return runs
}
