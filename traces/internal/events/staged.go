package events

import (
	"cmp"
	"fmt"
	"regexp"
	"time"

	"github.com/pipec-dev/pipec/traces/internal/host"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// staged gathers a Chrome trace whose slices are a pipeline's actions, as
// MegatronApp, StragglerAnalysis and users' own timers write them.
type staged struct {
	slices []slice
	open   map[thread][]slice
	verbs  map[int32]*naming
	stray  int
}

// naming is what a slice's name says about it.
type naming struct {
	record.Verb
	stage, microbatch int
}

type slice struct {
	thread
	name                                     int32
	start, end                               time.Duration
	step, stage, chunk, position, microbatch int
}

func (r *reader) slice(e *event) slice {
	return slice{
		r.thread(e), r.intern(e.name), e.start, e.end, record.Index(e.step),
		record.Index(e.stage), record.Index(e.chunk), record.Index(e.position), record.Index(e.microbatch),
	}
}

// addEdge pairs a begin with its end. Either may hold the arguments.
func (r *reader) addEdge(e *event) {
	st, s := &r.staged, r.slice(e)
	if st.open == nil {
		st.open = map[thread][]slice{}
	}
	stack := st.open[s.thread]
	switch {
	case e.ph[0] == 'B':
		st.open[s.thread] = append(stack, s)
	case len(stack) == 0:
		st.stray++
	default:
		b := stack[len(stack)-1]
		st.open[s.thread] = stack[:len(stack)-1]
		r.addSlice(slice{
			b.thread, b.name, b.start, s.end, max(b.step, s.step),
			max(b.stage, s.stage), max(b.chunk, s.chunk), max(b.position, s.position), max(b.microbatch, s.microbatch),
		})
	}
}

func (r *reader) addSlice(s slice) {
	st := &r.staged
	n, ok := st.verbs[s.name]
	if !ok {
		if st.verbs == nil {
			st.verbs = map[int32]*naming{}
		}
		n = parseName(r.strings[s.name])
		st.verbs[s.name] = n
	}
	if n == nil || n.Kind == record.Whole && max(s.microbatch, n.microbatch) < 0 {
		r.others[s.name] = r.others[s.name].Plus(s.end - s.start)
		return
	}
	s.stage, s.microbatch = max(s.stage, n.stage), max(s.microbatch, n.microbatch)
	st.slices = append(st.slices, s)
}

// parseName reads a verb, or an action such as 2F5. It returns nil for anything else.
func parseName(name string) *naming {
	n := &naming{stage: record.Unknown, microbatch: record.Unknown}
	if m := host.ActionName.FindStringSubmatch(name); m != nil {
		name, n.stage, n.microbatch = m[2], record.Index(m[1]), record.Index(m[3])
	}
	var ok bool
	n.Verb, ok = record.FindVerb(name)
	if !ok {
		return nil
	}
	return n
}

// StragglerAnalysis makes a process of each data-parallel rank, and names its threads so.
var stragglerThread = regexp.MustCompile(`^PP rank (\d{1,5}), `)

func (r *reader) finishStaged() error {
	f, st := r.file, &r.staged
	f.Format = "Chrome trace of actions"
	r.skipOthers()
	pids, processes := map[int32]int{}, 0
	for _, s := range st.slices {
		if _, ok := pids[s.pid]; !ok {
			id := record.Index(r.strings[s.pid])
			if id < 0 || id >= record.MaxIndex {
				id = processes
			}
			pids[s.pid], processes = id, max(processes, id+1)
		}
	}
	positions := map[thread]int{}
	for t, label := range r.labels {
		if m := stragglerThread.FindStringSubmatch(label); m != nil {
			f.Format, positions[t] = record.Straggler, record.Index(m[1])
		}
	}
	for _, s := range st.slices {
		id := pids[s.pid]
		if position, ok := positions[s.thread]; ok {
			id, s.position = position*processes+id, position
		}
		rank := f.Rank(id)
		row := record.Row{Verb: st.verbs[s.name].Verb, Step: s.step, Stage: s.stage, Microbatch: s.microbatch, Start: s.start, End: s.end}
		if s.stage < 0 && row.Kind == record.Whole {
			rank.Position, row.Stage = cmp.Or(s.position+1, id+1)-1, max(s.chunk, 0)
		}
		if err := rank.AddRow(row); err != nil {
			return fmt.Errorf("process %s at %d µs: %w", r.strings[s.pid], s.start.Microseconds(), err)
		}
	}
	for _, stack := range st.open {
		st.stray += len(stack)
	}
	if st.stray > 0 {
		f.Notef("slices left out because they lack their begin or their end: %d", st.stray)
	}
	return nil
}
