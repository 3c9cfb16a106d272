// Package events reads the traces that are JSON: the dialects of Chrome's trace
// event format that profilers write, and Primus's arrays of times.
package events

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces/internal/record"
	"github.com/pipec-dev/pipec/traces/internal/scan"
)

var signature = regexp.MustCompile(`^\s*(\[\s*\{(?s:.*)"ph"\s*:|\{(?s:.*)"(traceEvents|deviceProperties|distributedInfo|fwd_start)"\s*:)`)

// Is reports whether head is the start of a trace that Read takes.
func Is(head []byte) bool { return signature.Match(head) }

// event is the fields of a trace event that some dialect uses, as they stand in the file.
type event struct {
	ph, cat, name, pid, tid, ts, dur []byte
	args
	start, end time.Duration
}

type args struct {
	label                           []byte // of a process or a thread
	correlation                     []byte
	elements, outputs, dtype, group []byte // of a collective
	communicator                    []byte
	task                            []byte
	step, stage, chunk, position    []byte
	microbatch                      []byte
}

func (e *event) parse(s *scan.Scanner) {
	*e = event{}
	for s.Open('{'); s.More('}'); {
		switch key := s.Key(); string(key) {
		case "ph":
			e.ph = s.Value()
		case "cat":
			e.cat = s.Value()
		case "name":
			e.name = s.Value()
		case "pid":
			e.pid = s.Value()
		case "tid":
			e.tid = s.Value()
		case "ts":
			e.ts = s.Value()
		case "dur":
			e.dur = s.Value()
		case "args":
			// Host operators are most of a trace, and nothing is wanted of their arguments.
			if string(e.cat) != "cpu_op" && s.Peek() == '{' {
				e.args.parse(s)
			} else {
				s.Value()
			}
		default:
			s.Value()
		}
	}
}

func (a *args) parse(s *scan.Scanner) {
	for s.Open('{'); s.More('}'); {
		switch key, value := s.Key(), s.Value(); string(key) {
		case "name":
			a.label = value
		case "correlation":
			a.correlation = value
		case "In msg nelems", "count":
			a.elements = value
		case "Out msg nelems":
			a.outputs = value
		case "dtype", "data_type":
			a.dtype = value
		case "Group size":
			a.group = value
		case "Process Group Name":
			a.communicator = value
		case "Task Type":
			a.task = value
		case "step", "iteration":
			a.step = value
		case "stage":
			a.stage = value
		case "model_chunk", "chunk":
			a.chunk = value
		case "pp_rank":
			a.position = value
		case "microbatch", "micro_batch", "microbatch_id", "mb", "mb_id":
			a.microbatch = value
		}
	}
}

// reader hands each event to the dialect that knows it. Which dialect a file
// is in can only be told at its end: its names and its kernels often come last.
type reader struct {
	file    *record.File
	scanner *scan.Scanner
	strings []string
	ids     map[string]int32
	labels  map[thread]string // of threads, and of processes under tid -1
	untimed int

	kineto kineto
	ascend ascend
	staged staged
	primus []iteration
	others map[int32]record.Tally // by name
}

// thread is a pid and a tid, as interned strings.
type thread struct{ pid, tid int32 }

// intern returns a small number for a string of the file.
func (r *reader) intern(escaped []byte) int32 {
	id, ok := r.ids[string(escaped)]
	if !ok {
		id = int32(len(r.strings))
		r.ids[string(escaped)], r.strings = id, append(r.strings, scan.Text(escaped))
	}
	return id
}

func (r *reader) thread(e *event) thread { return thread{r.intern(e.pid), r.intern(e.tid)} }

// Read reads a JSON trace into f.
func Read(in io.Reader, f *record.File) error {
	r := &reader{file: f, scanner: scan.New(in), ids: map[string]int32{}, labels: map[thread]string{}, others: map[int32]record.Tally{}}
	r.kineto.rank = record.Unknown
	var first byte
	err := r.scanner.Step(func() { first = r.scanner.Peek() })
	if err == nil && first == '[' {
		err = r.events()
	} else if err == nil {
		err = r.object()
	}
	cut := errors.Is(err, scan.ErrCutOff)
	if cut {
		f.CutOff()
	} else if err != nil {
		return err
	}
	if r.untimed > 0 {
		f.Notef("%s: events left out because their time is missing, negative or not a number: %s", text.Printable(f.Path), units.Int(r.untimed))
	}
	return r.finish(cut)
}

func (r *reader) finish(cut bool) error {
	switch {
	case len(r.primus) > 0:
		return r.finishPrimus()
	case r.ascend.tasks.Len() > 0:
		r.finishAscend()
		return nil
	case len(r.staged.slices) > 0 && !r.kineto.seen():
		return r.finishStaged()
	case r.kineto.seen():
		r.finishKineto()
		return nil
	case cut:
		return nil
	}
	return errors.New("the trace has no kernels, no operators and no pipeline actions.\n" +
		"  Name each action forward or backward, and give it the arguments stage and microbatch; see docs/traces.md")
}

// object reads the form that has traceEvents among other members.
func (r *reader) object() error {
	s := r.scanner
	err := s.Step(func() { s.Open('{') })
	for err == nil {
		var more bool
		var key string
		var value []byte
		err = s.Step(func() {
			more = s.More('}')
			if more {
				key = string(s.Key())
				if key != "traceEvents" {
					value = s.Value()
				}
			}
		})
		if err != nil || !more {
			break
		}
		err = r.member(key, value)
	}
	return err
}

func (r *reader) member(key string, value []byte) error {
	switch {
	case key == "traceEvents":
		return r.events()
	case key == "baseTimeNanoseconds":
		r.kineto.origin, _ = record.Time(value, time.Nanosecond)
	case key == "distributedInfo":
		var info struct {
			Rank  json.Number `json:"rank"`
			World json.Number `json:"world_size"`
		}
		if err := json.Unmarshal(value, &info); err != nil {
			return fmt.Errorf("distributedInfo has no numbers for rank and world_size: %w", err)
		}
		r.kineto.rank, r.file.World = record.Index(string(info.Rank)), max(record.Index(string(info.World)), 0)
	case record.Index(key) >= 0:
		return r.addIteration(record.Index(key), value)
	}
	return nil
}

func (r *reader) events() error {
	s := r.scanner
	var e event
	var more bool
	next := func() {
		more = s.More(']')
		if more {
			e.parse(s)
		}
	}
	err := s.Step(func() { s.Open('[') })
	for n := 1; err == nil; n++ {
		if err = s.Step(next); err != nil || !more {
			break
		}
		if n > 4*record.MaxEvents {
			return fmt.Errorf("the trace is over the limit of %s events; record fewer steps", units.Int(n-1))
		}
		if len(e.ph) == 1 {
			r.add(&e)
		}
		err = r.file.Err()
	}
	return err
}

// add takes slices and names. Flows, counters and instants take no time, and are passed over.
func (r *reader) add(e *event) {
	switch e.ph[0] {
	case 'M':
		switch t := r.thread(e); string(e.name) {
		case "process_name":
			r.labels[thread{t.pid, -1}] = scan.Text(e.label)
		case "thread_name":
			r.labels[t] = scan.Text(e.label)
		}
	case 'X':
		if r.time(e, e.dur) && !r.addKineto(e) && !r.addAscend(e) {
			r.addSlice(r.slice(e))
		}
	case 'B', 'E':
		if r.time(e, []byte{'0'}) {
			r.addEdge(e)
		}
	}
}

func (r *reader) time(e *event, dur []byte) bool {
	start, hasStart := record.Time(e.ts, time.Microsecond)
	length, hasLength := record.Time(dur, time.Microsecond)
	if !hasStart || !hasLength || length < 0 {
		r.untimed++
		return false
	}
	e.start, e.end = start, start+length
	return true
}

// skipOthers lists the slices that no dialect knew as unclassified.
func (r *reader) skipOthers() {
	for name, tally := range r.others {
		if r.file.Skipped == nil {
			r.file.Skipped = map[string]record.Tally{}
		}
		r.file.Skipped[r.strings[name]] = tally
	}
}
