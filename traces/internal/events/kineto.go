package events

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// kineto gathers a trace of PyTorch's profiler.
type kineto struct {
	rank   int
	origin time.Duration

	device      *record.Rank
	lanes       map[thread]uint16
	ops         map[kernel]int32
	launchedBy  record.List[int64] // the correlation of each event of device
	launches    record.List[launch]
	annotations []annotation

	operators record.List[operator] // the outermost, which are the work of a run on CPUs
	latest    map[thread]operator
}

// kernel is what tells one op of a device from another.
type kernel struct {
	name, group int32
	bytes       int64
	copies      bool
}

type launch struct {
	correlation int64
	at          time.Duration
}

type operator struct {
	start, end time.Duration
	name, tid  int32
}

func (k *kineto) seen() bool { return k.device != nil || k.operators.Len()+len(k.annotations) > 0 }

// addKineto takes an event of one of Kineto's categories. The capitalised ones are from before PyTorch 1.12.
func (r *reader) addKineto(e *event) bool {
	k := &r.kineto
	switch string(e.cat) {
	case "cpu_op", "Operator":
		if bytes.HasPrefix(e.name, []byte(stepPrefix)) {
			r.addAnnotation(e)
		} else if k.device == nil {
			r.addOperator(e)
		}
	case "user_annotation":
		r.addAnnotation(e)
	case "cuda_runtime", "cuda_driver", "Runtime", "hip_runtime":
		if id := record.Index(e.correlation); id >= 0 {
			k.launches.Append(launch{int64(id), e.start})
		}
	case "kernel", "Kernel":
		r.addKernel(e, false)
	case "gpu_memcpy", "gpu_memset", "Memcpy", "Memset":
		r.addKernel(e, true)
	case "gpu_user_annotation", "python_function", "cuda_sync", "overhead", "Trace":
		// Labels over work that other events hold, and the host's own time.
	default:
		return false
	}
	return true
}

func (r *reader) addAnnotation(e *event) {
	r.kineto.annotations = append(r.kineto.annotations, annotation{start: e.start, end: e.end, name: r.strings[r.intern(e.name)]})
}

func (r *reader) addOperator(e *event) {
	k, t := &r.kineto, r.thread(e)
	if outer, ok := k.latest[t]; ok && outer.start <= e.start && e.end <= outer.end {
		return
	}
	if k.latest == nil {
		k.latest = map[thread]operator{}
	}
	op := operator{e.start, e.end, r.intern(e.name), t.tid}
	k.latest[t] = op
	k.operators.Append(op)
}

func (r *reader) addKernel(e *event, copies bool) {
	k := &r.kineto
	if k.device == nil {
		k.device, k.lanes, k.ops = r.file.Rank(record.Unknown), map[thread]uint16{}, map[kernel]int32{}
		k.operators = record.List[operator]{}
	}
	t := r.thread(e)
	lane, ok := k.lanes[t]
	if !ok {
		lane = k.device.Lane(r.streamName(t))
		k.lanes[t] = lane
	}
	key := kernel{name: r.intern(e.name), group: int32(record.Index(e.group)), bytes: e.bytes(), copies: copies}
	id, ok := k.ops[key]
	if !ok {
		op := r.file.Rules.Kernel(r.strings[key.name])
		if copies {
			op, _ = r.file.Rules.Apply(record.Op{Name: op.Name, Kind: "copy", Class: record.Copy})
		}
		if op.Bytes = key.bytes; key.group > 0 {
			op.Shape = fmt.Sprintf("%d ranks", key.group)
		}
		id = r.file.Op(op)
		k.ops[key] = id
	}
	k.device.Add(record.Event{Start: e.start, End: e.end, Work: record.NoWork, Op: id, Step: record.Unknown, Lane: lane})
	k.launchedBy.Append(int64(record.Index(e.correlation)))
}

func (r *reader) streamName(t thread) string {
	name := "stream " + strings.TrimPrefix(r.strings[t.tid], "stream ")
	for other := range r.kineto.lanes {
		if other.pid != t.pid {
			r.file.Notef("a file holds the kernels of several devices, which are counted as one rank")
			return "device " + r.strings[t.pid] + " " + name
		}
	}
	return name
}

// bytes is the size of a collective's whole buffer, or 0.
func (a *args) bytes() int64 {
	if a.dtype == nil {
		return 0
	}
	return int64(max(record.Index(a.elements), record.Index(a.outputs), 0)) * record.Width(string(a.dtype))
}

func (r *reader) finishKineto() {
	k := &r.kineto
	r.skipOthers()
	for _, s := range r.staged.slices {
		r.file.Skip(r.strings[s.name], s.end-s.start)
	}
	marks := sortAnnotations(k.annotations)
	rank := r.file.Rank(record.Unknown)
	rank.ID, rank.Origin = k.rank, k.origin
	switch {
	case k.device != nil:
		r.file.Format = "PyTorch Kineto"
		r.attribute(rank, marks)
	case len(marks.actions) > 0:
		r.file.Format = record.KinetoCPU
		r.addMarkedCPU(rank, marks)
	default:
		r.file.Format = record.KinetoCPU
		r.addOperators(rank, marks)
	}
}

// attribute gives each kernel the step, the action and the annotation under which it was launched.
// It looks across threads, because autograd launches from one that has no annotations.
func (r *reader) attribute(rank *record.Rank, marks *marks) {
	launched := r.kineto.launchTimes()
	rank.Regions = map[string]record.Tally{}
	actions := make([]record.Action, len(marks.actions))
	i := 0
	for e := range rank.Events.All() {
		at, known := launched[i], launched[i] != never
		if i++; !known {
			e.Step = marks.step(e.Start)
			continue
		}
		e.Step = marks.step(at)
		op := r.file.Ops[e.Op]
		if j := marks.regions.holding(at); j >= 0 && op.Class != record.Copy {
			name := marks.regions[j].name
			rank.Regions[name] = rank.Regions[name].Plus(e.End - e.Start)
			// NCCL runs an all-to-all as its SendRecv kernel.
			if op.Kind == "send_recv" && strings.HasPrefix(name, "nccl:") && record.CommKind(name[5:]) == "all_to_all" {
				op.Kind = "all_to_all"
				e.Op = r.file.Op(op)
			}
		}
		j := marks.actions.holding(at)
		if j < 0 {
			continue
		}
		switch m := marks.actions[j].marker; {
		case m.kind != record.Whole && op.Class == record.Comm:
			op.Kind, op.Traffic = m.kind, traces.PP
			e.Op, e.Work = r.file.Op(op), m.on(rank.ID)
		case m.kind == record.Whole:
			e.Work = m.on(rank.ID)
			if a := &actions[j]; op.Class == record.Compute && a.Phase == traces.Other {
				*a = record.Action{Action: traces.Action{Start: e.Start, End: e.End, Work: e.Work, With: m.with}, Step: e.Step}
			} else if op.Class == record.Compute {
				a.Start, a.End = min(a.Start, e.Start), max(a.End, e.End)
			}
		}
	}
	rank.Actions = fillEmpty(actions, marks, rank.ID)
}

// fillEmpty keeps the actions that compute. One that launched no kernel,
// as the first stage's dx does not, takes no time where the one before it ended.
func fillEmpty(actions []record.Action, marks *marks, rank int) []record.Action {
	var kept []record.Action
	for j, a := range actions {
		mark := marks.actions[j]
		if mark.kind != record.Whole {
			continue
		}
		if a.Phase == traces.Other {
			a.Work, a.With, a.Step, a.Start = mark.on(rank), mark.with, marks.step(mark.start), mark.start
			if n := len(kept); n > 0 {
				a.Start = max(a.Start, kept[n-1].End)
			}
			a.End = a.Start
		}
		kept = append(kept, a)
	}
	return kept
}

const never time.Duration = -1 << 63

// launchTimes returns when the host launched each event of the device, or never.
func (k *kineto) launchTimes() []time.Duration {
	times := make([]time.Duration, 0, k.launchedBy.Len())
	launches := make([]launch, 0, k.launches.Len())
	for l := range k.launches.All() {
		launches = append(launches, *l)
	}
	slices.SortFunc(launches, func(a, b launch) int { return cmp.Compare(a.correlation, b.correlation) })
	for id := range k.launchedBy.All() {
		at := never
		if i, ok := slices.BinarySearchFunc(launches, *id, func(l launch, id int64) int { return cmp.Compare(l.correlation, id) }); ok {
			at = launches[i].at
		}
		times = append(times, at)
	}
	k.launches, k.launchedBy = record.List[launch]{}, record.List[int64]{}
	return times
}
