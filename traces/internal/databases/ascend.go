package databases

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces/internal/host"
	"github.com/pipec-dev/pipec/traces/internal/record"
	"github.com/pipec-dev/pipec/traces/internal/sqlite"
)

// ascend reads ascend_pytorch_profiler_RANK.db, or the msprof database that it is made from.
type ascend struct {
	*reader
	devices map[int64]*device
	order   []*device
}

func (r *reader) ascend() {
	r.file.Format, r.strings = record.Ascend, "STRING_IDS"
	a := &ascend{reader: r, devices: map[int64]*device{}}
	a.readCompute()
	a.readCommunication()
	if len(a.devices) == 0 && r.err == nil {
		r.err = errors.New("the Ascend profiler's database has no kernels; record with ProfilerActivity.NPU")
	}
	for _, id := range slices.Sorted(maps.Keys(a.devices)) {
		d := a.devices[id]
		d.host, d.rank.ID, a.order = host.NewDevice(r.file, d.rank), record.Unknown, append(a.order, d)
	}
	r.scan("RANK_DEVICE_MAP", "rankId, deviceId", "", func(row sqlite.Row) {
		d := a.devices[row.Int(1)]
		if d == nil && row.Int(1) < 0 && len(a.order) == 1 {
			d = a.order[0]
		}
		if rank := row.Int(0); d != nil && rank >= 0 && rank < 1<<31 {
			d.rank.ID = int(rank)
		}
	})
	a.readHost()
	for _, d := range a.order {
		d.host.Finish(host.Sort(d.marked))
	}
}

func (a *ascend) device(id int64) *device {
	d := a.devices[id]
	if d == nil {
		d = &device{id: id, rank: a.file.Rank(len(a.devices)), lanes: map[int64]uint16{}}
		a.devices[id] = d
	}
	return d
}

// readCompute reads the tasks that are kernels. The others are waits, copies and the steps of
// collectives, which the profiler's own summary leaves out too.
func (a *ascend) readCompute() {
	const info = "COMPUTE_TASK_INFO"
	if !a.db.Has(info) || !a.db.Has("TASK") {
		return
	}
	columns := "startNs, endNs, deviceId, streamId, connectionId, name"
	for _, column := range []string{"opType", "inputShapes", "inputDataTypes", "outputShapes", "outputDataTypes"} {
		columns += ", " + a.optional(info, column, "-1")
	}
	ops := map[[6]int64]int32{}
	a.scan("TASK", columns, "JOIN "+info+" USING (globalTaskId)", func(row sqlite.Row) {
		start, end, ok := times(row)
		if !ok {
			a.untimed++
			return
		}
		var ids [6]int64
		for i := range ids {
			ids[i] = row.Int(int32(5 + i))
		}
		op, ok := ops[ids]
		if !ok {
			var described record.AscendColumns
			for i, id := range ids {
				described[i] = strings.Trim(a.name(id), `"`)
			}
			op = a.file.Op(a.file.Rules.AscendRow(described))
			ops[ids] = op
		}
		d := a.device(row.Int(2))
		d.rank.Add(record.Event{Start: start, End: end, Work: record.NoWork, Op: op, Step: int32(row.Int(4)), Lane: d.lane(row.Int(3))})
	})
}

func (a *ascend) readCommunication() {
	const table = "COMMUNICATION_OP"
	widths := map[int64]int64{}
	a.scan("ENUM_HCCL_DATA_TYPE", "id, name", "", func(row sqlite.Row) { widths[row.Int(0)] = record.Width(string(row.Text(1))) })
	// Before the table had a device of its own, that of a call is in the tasks that it started.
	device, owners := a.optional(table, "deviceId", "NULL"), map[int64]int64{}
	if device == "NULL" && len(a.devices) != 1 {
		a.scan("TASK", "connectionId, deviceId", "", func(row sqlite.Row) { owners[row.Int(0)] = row.Int(1) })
	}
	var only int64
	if len(a.devices) > 0 {
		only = slices.Min(slices.Collect(maps.Keys(a.devices)))
	}
	columns := "startNs, endNs, opName, connectionId, " + device + ", " + a.optional(table, "count", "0") + ", " + a.optional(table, "dataType", "-1")
	a.scan(table, columns, "", func(row sqlite.Row) {
		start, end, ok := times(row)
		if !ok {
			a.untimed++
			return
		}
		op := a.file.Rules.AscendKernel(a.name(row.Int(2)), "")
		delete(a.names, row.Int(2)) // each call has a name of its own
		if _, ruled := a.file.Rules.Apply(op); !ruled {
			op.Class = record.Comm
		}
		op.Bytes = max(row.Int(5)*widths[row.Int(6)], 0)
		id, known := owners[row.Int(3)]
		if !row.Null(4) {
			id = row.Int(4)
		} else if !known {
			id = only
		}
		rank := a.device(id).rank
		rank.Add(record.Event{Start: start, End: end, Work: record.NoWork, Op: a.file.Op(op), Step: int32(row.Int(3)), Lane: rank.Lane("HCCL")})
	})
}

// readHost reads PyTorch's operators, the user's ranges and the steps. A file is of one process.
func (a *ascend) readHost() {
	const api = "PYTORCH_API"
	// An operator queues its kernels as it ends, and another thread launches them.
	if a.db.Has("CONNECTION_IDS") {
		a.scan(api, "endNs, c.connectionId", "JOIN CONNECTION_IDS c ON c.id = "+api+".connectionId", func(row sqlite.Row) {
			for _, d := range a.order {
				d.host.Launched(int32(row.Int(1)), time.Duration(row.Int(0))-1)
			}
		})
	}
	add := func(row sqlite.Row) {
		if start, end, ok := times(row); ok && start < end {
			l := a.label([]byte(a.name(row.Int(2))))
			for _, d := range a.order {
				d.addRange(l, start, end)
			}
		}
	}
	const operator = "50001" // in ENUM_API_TYPE; the others are the queue's and Python's calls
	a.scan(api, "startNs, endNs, name", "WHERE "+a.optional(api, "type", operator)+" = "+operator, add)
	a.scan("MSTX_EVENTS", "startNs, endNs, message", "", add)
	a.scan("STEP_TIME", "startNs, endNs, id", "", func(row sqlite.Row) {
		if start, end, ok := times(row); ok {
			for _, d := range a.order {
				d.addRange(a.label(fmt.Append(nil, host.StepPrefix, row.Int(2))), start, end)
			}
		}
	})
}

// ascendSummary reads analysis.db, which has each call's time and each step's sums, but no kernels.
func (r *reader) ascendSummary() {
	f := r.file
	f.Format = record.AscendSummary
	rank := f.Rank(record.Unknown)
	// Cells are read as text, since a float64 has too few digits for the epoch in nanoseconds.
	cell := func(row sqlite.Row, column int32, unit time.Duration) time.Duration {
		t, _ := record.Time(row.Text(column), unit)
		return t
	}
	step := func(row sqlite.Row, column int32) int32 {
		n, err := strconv.ParseInt(strings.TrimPrefix(string(row.Text(column)), "step"), 10, 32)
		if err != nil {
			return record.Unknown
		}
		return int32(n)
	}
	r.scan("CommAnalyzerTime", "hccl_op_name, printf('%.3f', start_timestamp), elapse_time, step", "WHERE hccl_op_name NOT LIKE 'Total%'", func(row sqlite.Row) {
		start, length := cell(row, 1, time.Microsecond), cell(row, 2, time.Millisecond)
		if start <= 0 || length < 0 {
			r.untimed++
			return
		}
		op := f.Op(f.Rules.AscendKernel(clean(row.Text(0)), ""))
		rank.Add(record.Event{Start: start, End: start + length, Work: record.NoWork, Op: op, Step: step(row, 3), Lane: rank.Lane("HCCL")})
	})
	r.scan("StepTraceTime", "step, computing, communication, communication_not_overlapped, free", "LIMIT 1000000", func(row sqlite.Row) {
		micros := func(column int32) time.Duration { return cell(row, column, time.Microsecond) }
		rank.Sums = append(rank.Sums, record.Sums{Step: int(step(row, 0)), Compute: micros(1), Comm: micros(2), Exposed: micros(3), Idle: micros(4)})
	})
	if rank.Events.Len() == 0 && r.err == nil {
		r.err = fmt.Errorf("%s holds only the profiler's sums; give the ascend_pytorch_profiler database or kernel_details.csv beside it", text.Quote("analysis.db"))
	}
	f.Notef("analysis.db holds no kernels, so the timeline has only communication, and compute and idle time are the profiler's own sums; " +
		"ascend_pytorch_profiler_RANK.db or kernel_details.csv has the rest")
}
