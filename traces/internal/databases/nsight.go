package databases

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces/internal/host"
	"github.com/pipec-dev/pipec/traces/internal/record"
	"github.com/pipec-dev/pipec/traces/internal/sqlite"
)

const activity = "CUPTI_ACTIVITY_KIND_"

// nsight reads the file that `nsys export --type sqlite` writes. One holds all the processes of a host.
type nsight struct {
	*reader
	processes map[int64][]*device
	devices   []*device
}

// process returns the part of a global id that tells its process: the low 24 bits are the thread.
func process(globalID int64) int64 { return globalID >> 24 }

func (r *reader) nsight() {
	f := r.file
	f.Format, r.strings = record.Nsight, "StringIds"
	n := &nsight{reader: r, processes: map[int64][]*device{}}
	// The short name lacks the namespace, which is what tells some communication kernels.
	n.readActivity("KERNEL", r.optional(activity+"KERNEL", "demangledName", "shortName"), func(id int64) record.Op { return f.Rules.Kernel(r.name(id)) })
	n.readActivity("MEMCPY", r.optional(activity+"MEMCPY", "copyKind", "0"), func(kind int64) record.Op { return f.Rules.Copy("Memcpy" + copyKinds[kind]) })
	n.readActivity("MEMSET", "0", func(int64) record.Op { return f.Rules.Copy("Memset") })
	n.readActivity("GRAPH_TRACE", r.optional(activity+"GRAPH_TRACE", "graphId", "0"), func(id int64) record.Op {
		f.Notef("CUDA graphs were recorded whole, so each counts as compute, with any communication in it; " +
			"nsys profile --cuda-graph-trace=node records their kernels")
		op, _ := f.Rules.Apply(record.Op{Name: fmt.Sprint("CUDA graph ", id), Kind: "graph"})
		return op
	})
	if len(n.devices) == 0 && r.err == nil {
		r.err = errors.New("the export of Nsight Systems has no kernels; record with nsys profile -t cuda,nvtx, and check that the run reached the captured steps")
	}
	for _, d := range n.devices {
		d.host = host.NewDevice(f, d.rank)
	}
	n.readLaunches()
	n.readRanges()
	n.finish()
}

// copyKinds names the values of CUpti_ActivityMemcpyKind that training uses.
var copyKinds = map[int64]string{1: " HtoD", 2: " DtoH", 8: " DtoD", 9: " HtoH", 10: " PtoP"}

// readActivity reads a table of the devices' work. The column what tells one op from another.
func (n *nsight) readActivity(kind, what string, describe func(int64) record.Op) {
	table, ops := activity+kind, map[int64]int32{}
	columns := "start, end, globalPid, deviceId, streamId, " + n.optional(table, "correlationId", "0") + ", " + what
	n.scan(table, columns, "", func(row sqlite.Row) {
		start, end, ok := times(row)
		if !ok {
			n.untimed++
			return
		}
		key := row.Int(6)
		op, ok := ops[key]
		if !ok {
			op = n.file.Op(describe(key))
			ops[key] = op
		}
		d := n.device(process(row.Int(2)), row.Int(3))
		d.rank.Add(record.Event{Start: start, End: end, Work: record.NoWork, Op: op, Step: int32(row.Int(5)), Lane: d.lane(row.Int(4))})
	})
}

func (n *nsight) device(pid, id int64) *device {
	for _, d := range n.processes[pid] {
		if d.id == id {
			return d
		}
	}
	d := &device{pid: pid, id: id, rank: n.file.Rank(len(n.devices)), lanes: map[int64]uint16{}}
	n.processes[pid], n.devices = append(n.processes[pid], d), append(n.devices, d)
	return d
}

// readLaunches joins on the process too, since correlation ids repeat from one to the next.
func (n *nsight) readLaunches() {
	n.scan(activity+"RUNTIME", "start, globalTid, correlationId", "", func(row sqlite.Row) {
		for _, d := range n.processes[process(row.Int(1))] {
			if correlation := int32(row.Int(2)); correlation != 0 {
				d.host.Launched(correlation, time.Duration(row.Int(0)))
			}
		}
	})
}

func (n *nsight) readRanges() {
	const table = "NVTX_EVENTS"
	registered := map[int64]*host.Label{}
	n.scan(table, "start, end, globalTid, text, "+n.optional(table, "textId", "NULL"), "", func(row sqlite.Row) {
		start, end, ok := times(row) // a mark has no end, nor has a range that the capture cut
		if !ok {
			return
		}
		var l *host.Label
		if name := row.Text(3); len(name) > 0 {
			l = n.label(withoutCounters(name))
		} else if id := row.Int(4); registered[id] != nil {
			l = registered[id]
		} else if !row.Null(4) {
			l = n.label(withoutCounters([]byte(n.name(id))))
			if len(registered) < maxLabels {
				registered[id] = l
			}
			delete(n.names, id)
		}
		for _, d := range n.processes[process(row.Int(2))] {
			if l != nil {
				d.addRange(l, start, end)
			}
		}
	})
}

// withoutCounters drops what PyTorch appends to a range's name: ", seq = 4, op_id = 9, sizes = ...".
func withoutCounters(name []byte) []byte {
	before, after, _ := bytes.Cut(name, []byte(", "))
	for _, counter := range [...]string{"op_id =", "seq =", "sizes =", "stashed seq ="} {
		if len(after) > len(counter) && string(after[:len(counter)]) == counter {
			return before
		}
	}
	return name
}

// finish puts the devices in order and on the clock of the epoch. No column gives their ranks.
func (n *nsight) finish() {
	origin := n.origin()
	slices.SortFunc(n.devices, func(a, b *device) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.pid, b.pid)) })
	n.file.Ranks = n.file.Ranks[:0]
	for i, d := range n.devices {
		d.rank.ID, d.rank.Origin = i, origin
		d.host.Finish(host.Sort(d.marked))
		d.rank.ID, n.file.Ranks = record.Unknown, append(n.file.Ranks, d.rank)
	}
	if len(n.devices) > 0 && !n.db.Has(activity+"RUNTIME") {
		n.file.Notef("%s has no launches, so waits for the host are not shown", text.Printable(n.file.Path))
	}
}

// origin returns when the session began, unless the export has already added that to every time.
func (n *nsight) origin() (origin time.Duration) {
	n.scan("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", "LIMIT 1", func(row sqlite.Row) {
		origin = min(max(time.Duration(row.Int(0)), 0), record.MaxTime)
	})
	for _, table := range []string{"META_DATA_EXPORT", "EXPORT_META_DATA"} {
		n.scan(table, "value", "WHERE name = 'EXPORT_PARAM_TIME_NORMALIZE'", func(row sqlite.Row) {
			if strings.EqualFold(string(row.Text(0)), "true") {
				origin = 0
			}
		})
	}
	return origin
}
