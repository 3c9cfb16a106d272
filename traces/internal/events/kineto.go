package events

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/traces/internal/host"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// kineto gathers a trace of PyTorch's profiler.
type kineto struct {
	rank   int
	origin time.Duration

	device      *record.Rank
	lanes       map[thread]uint16
	ops         map[kernel]int32
	launches    record.List[launch]
	annotations []host.Annotation

	operators record.List[operator] // the outermost, which are the work of a run on CPUs
	latest    map[thread]operator
}

// kernel is what tells one op of a device from another.
type kernel struct {
	name, group  int32
	communicator int32
	bytes        int64
	copies       bool
}

type launch struct {
	correlation int32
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
		if bytes.HasPrefix(e.name, []byte(host.StepPrefix)) {
			r.addAnnotation(e)
		} else {
			r.addOperator(e)
		}
	case "user_annotation":
		r.addAnnotation(e)
	case "cuda_runtime", "cuda_driver", "Runtime", "hip_runtime":
		if id := record.Index(e.correlation); id >= 0 {
			k.launches.Append(launch{int32(id), e.start})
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
	r.kineto.annotations = append(r.kineto.annotations, host.Annotation{Start: e.start, End: e.end, Name: r.strings[r.intern(e.name)]})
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
	}
	t := r.thread(e)
	lane, ok := k.lanes[t]
	if !ok {
		lane = k.device.Lane(r.streamName(t))
		k.lanes[t] = lane
	}
	key := kernel{name: r.intern(e.name), group: int32(record.Index(e.group)), communicator: int32(record.Index(e.communicator)), bytes: e.bytes(), copies: copies}
	id, ok := k.ops[key]
	if !ok {
		op := r.file.Rules.Kernel(r.strings[key.name])
		if copies {
			op = r.file.Rules.Copy(op.Name)
		}
		op.Bytes = key.bytes
		if key.group > 0 {
			op.Shape = fmt.Sprintf("%d ranks", key.group)
		}
		if key.group > 0 && key.communicator >= 0 {
			op.Shape = fmt.Sprintf("group %d of %s", key.communicator, op.Shape)
		}
		id = r.file.Op(op)
		k.ops[key] = id
	}
	k.device.Add(record.Event{Start: e.start, End: e.end, Work: record.NoWork, Op: id, Step: int32(record.Index(e.correlation)), Lane: lane})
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
	marks := host.Sort(k.annotations)
	rank := r.file.Rank(record.Unknown)
	rank.ID, rank.Origin = k.rank, k.origin
	switch {
	case k.device != nil:
		r.file.Format = "PyTorch Kineto"
		r.joinHost(rank, marks)
	case len(marks.Actions) > 0:
		r.file.Format = record.KinetoCPU
		r.addMarkedCPU(rank, marks)
	default:
		r.file.Format = record.KinetoCPU
		r.addOperators(rank, marks)
	}
}

// joinHost shows the device what its host did.
func (r *reader) joinHost(rank *record.Rank, marks *host.Marks) {
	k := &r.kineto
	device := host.NewDevice(r.file, rank)
	for l := range k.launches.All() {
		device.Launched(l.correlation, l.at)
	}
	labels := map[string]*host.Label{}
	add := func(name string, start, end time.Duration) {
		if labels[name] == nil {
			labels[name] = host.NewLabel(name)
		}
		device.Range(labels[name], start, end)
	}
	for o := range k.operators.All() {
		add(r.strings[o.name], o.start, o.end)
	}
	for _, a := range marks.Regions {
		add(a.Name, a.Start, a.End)
	}
	device.Finish(marks)
}
