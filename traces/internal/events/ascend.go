package events

import (
	"bytes"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces/internal/host"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// ascend gathers a trace_view.json of the Ascend profiler. Its other processes repeat these
// tasks: HCCL's planes are the steps of a collective, and Overlap Analysis is their sums.
type ascend struct {
	tasks   record.List[task]
	control int
}

type task struct {
	start, end time.Duration
	bytes      int64
	name, tid  int32
}

func (r *reader) addAscend(e *event) bool {
	switch {
	case e.task != nil && isControl(string(e.task), e.name):
		r.ascend.control++
	case e.task != nil || bytes.HasPrefix(e.name, []byte("hcom_")):
		r.ascend.tasks.Append(task{e.start, e.end, e.bytes(), r.intern(e.name), r.intern(e.tid)})
	default:
		return false
	}
	return true
}

// isControl reports whether a task of a hardware stream is one that kernel_details.csv
// leaves out too: a wait, a signal, a copy or a step of a collective.
func isControl(kind string, name []byte) bool {
	if kind != "DSA_SQE" && strings.HasSuffix(kind, "_SQE") || bytes.HasPrefix(name, []byte("hcom_")) {
		return true
	}
	for _, prefix := range []string{"EVENT_", "NOTIFY_", "Notify", "PROFILING_", "MEMCPY", "Memcpy", "SDMA", "RDMA", "Write", "Reduce_Inline"} {
		if strings.HasPrefix(kind, prefix) || kind == "Other" && bytes.HasPrefix(name, []byte(prefix)) {
			return true
		}
	}
	return false
}

func (r *reader) finishAscend() {
	f := r.file
	f.Format = record.Ascend
	marks := host.Sort(r.kineto.annotations)
	rank := f.Rank(record.Unknown)
	ops := map[task]int32{}
	for t := range r.ascend.tasks.All() {
		key := task{name: t.name, bytes: t.bytes}
		id, ok := ops[key]
		if !ok {
			op := f.Rules.AscendKernel(r.strings[t.name], "")
			op.Bytes = t.bytes
			id = f.Op(op)
			ops[key] = id
		}
		lane := "HCCL"
		if f.Ops[id].Class != record.Comm {
			lane = "stream " + r.strings[t.tid]
		}
		rank.Add(record.Event{Start: t.start, End: t.end, Work: record.NoWork, Op: id, Step: marks.Step(t.start), Lane: rank.Lane(lane)})
	}
	if n := r.ascend.control; n > 0 {
		f.Notef("%s waits, signals, copies and steps of collectives on the hardware streams are left out, as in the profiler's own summary", units.Int(n))
	}
}
