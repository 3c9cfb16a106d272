package chrome

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/flate"

	"github.com/pipec-dev/pipec/traces"
)

// format is the version of the "pipec" object. Every release reads all earlier ones.
const format = 1

// maxRecords bounds the ops, spans, actions and tensors of a packed timeline, and so a reader's memory.
const maxRecords = 50_000_000

// packed is the "pipec" object. Its Data fields are deflated runs of varints. Each record holds
// differences from the one before, which repeat from micro-batch to micro-batch and so compress well.
type packed struct {
	Format   int           `json:"format"`
	Pair     bool          `json:"pair,omitempty"` // the file shows two timelines, and holds neither
	Name     string        `json:"name"`
	Step     time.Duration `json:"step_ns"`
	Measured bool          `json:"measured,omitempty"`
	Notes    []string      `json:"notes,omitempty"`
	Detail   string        `json:"detail,omitempty"` // what the events leave out
	Ops      int           `json:"ops"`
	Data     []byte        `json:"data"`
	Ranks    []packedRank  `json:"ranks"`
}

type packedRank struct {
	ID       int           `json:"id"`
	Name     string        `json:"name"`
	Devices  int           `json:"devices"`
	Begin    time.Duration `json:"begin_ns"`
	Capacity int64         `json:"capacity_bytes"`
	Slowdown float64       `json:"slowdown,omitempty"`
	Lanes    []packedLane  `json:"lanes"`
	Actions  int           `json:"actions"`
	Tensors  int           `json:"tensors"`
	Data     []byte        `json:"data"`
}

type packedLane struct {
	Name  string          `json:"name"`
	Kind  traces.LaneKind `json:"kind"`
	Spans int             `json:"spans"`
}

// pack returns the start of the file, up to the end of the "pipec" object.
// A timeline that needs more than room bytes is reduced to its actions.
func pack(t *traces.Timeline, detail string, room int) ([]byte, error) {
	p, fits := packTimeline(t, room)
	if !fits {
		p, _ = packTimeline(actionsOnly(t), -1)
	}
	p.Detail = detail
	object, err := json.Marshal(p)
	return append([]byte(`{"pipec":`), object...), err
}

// packTimeline gives up once it needs more than room bytes, unless room is negative.
func packTimeline(t *traces.Timeline, room int) (p *packed, fits bool) {
	p = &packed{Format: format, Name: t.Name, Step: t.Step, Measured: t.Measured, Notes: t.Notes, Ops: len(t.Ops)}
	for _, r := range t.Ranks {
		pr := packedRank{
			ID: r.ID, Name: r.Name, Devices: r.Devices, Begin: r.Begin, Capacity: r.Capacity, Slowdown: r.Slowdown,
			Actions: len(r.Actions), Tensors: len(r.Tensors),
		}
		for _, l := range r.Lanes {
			pr.Lanes = append(pr.Lanes, packedLane{l.Name, l.Kind, len(l.Spans)})
		}
		p.Ranks = append(p.Ranks, pr)
	}
	var next, size atomic.Int64
	full := func() bool { return room >= 0 && size.Load() > int64(room) }
	if room >= 0 && !p.withinLimit() {
		return p, false
	}
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			e := newEncoder()
			for i := int(next.Add(1)) - 1; i <= len(t.Ranks) && !full(); i = int(next.Add(1)) - 1 {
				if i == len(t.Ranks) {
					p.Data = e.ops(t.Ops)
					size.Add(int64(len(p.Data) * 4 / 3))
					continue
				}
				p.Ranks[i].Data = e.rank(&t.Ranks[i], i)
				size.Add(int64(len(p.Ranks[i].Data)*4/3 + 200 + 60*len(t.Ranks[i].Lanes)))
			}
		})
	}
	wg.Wait()
	return p, !full()
}

// withinLimit reports whether the counts are valid and add up to maxRecords at most.
func (p *packed) withinLimit() bool {
	left := maxRecords
	take := func(n int) bool {
		left -= n
		return n >= 0 && n <= maxRecords && left >= 0
	}
	ok := take(p.Ops)
	for _, r := range p.Ranks {
		ok = ok && take(r.Actions) && take(r.Tensors)
		for _, l := range r.Lanes {
			ok = ok && take(l.Spans)
		}
	}
	return ok
}

// actionsOnly returns a timeline with one span for each action of t.
func actionsOnly(t *traces.Timeline) *traces.Timeline {
	out := &traces.Timeline{Name: t.Name, Step: t.Step, Measured: t.Measured, Ranks: slices.Clone(t.Ranks)}
	out.Notes = append(slices.Clone(t.Notes),
		"the trace was too large to keep its ops and memory: each action counts as compute from start to end")
	ops := map[traces.Op]int32{}
	for i := range out.Ranks {
		r := &out.Ranks[i]
		lane := traces.Lane{Name: "compute"}
		for _, a := range r.Actions {
			op := traces.Op{Name: a.Phase.String(), Kind: "opaque", Phase: a.Phase, Stage: a.Stage}
			if _, ok := ops[op]; !ok {
				ops[op], out.Ops = int32(len(out.Ops)), append(out.Ops, op)
			}
			lane.Spans = append(lane.Spans, traces.Span{Start: a.Start, End: a.End, Op: ops[op], Microbatch: a.Microbatch, Cause: traces.None})
		}
		r.Lanes, r.Tensors = []traces.Lane{lane}, nil
	}
	return out
}

// How a span's cause is written.
const (
	causeNone     = iota
	causePrevious // the span before it on its lane
	causeRemote   // followed by rank, lane, and index less the last remote one
	causeLocal    // plus the lane; followed by the index less the last one on that lane
)

type encoder struct {
	raw []byte
	out bytes.Buffer
	zip *flate.Writer
}

func newEncoder() *encoder {
	e := new(encoder)
	e.zip, _ = flate.NewWriter(&e.out, flate.BestSpeed) // fails only on an unknown level
	return e
}

func (e *encoder) put(values ...int64) {
	raw := e.raw
	for _, v := range values {
		raw = binary.AppendVarint(raw, v)
	}
	e.raw = raw
	if len(raw) >= 64<<10 {
		e.flush()
	}
}

func (e *encoder) flush() {
	_, _ = e.zip.Write(e.raw) // into memory
	e.raw = e.raw[:0]
}

func (e *encoder) finish() []byte {
	e.flush()
	_ = e.zip.Close()
	data := bytes.Clone(e.out.Bytes())
	e.out.Reset()
	e.zip.Reset(&e.out)
	return data
}

func (e *encoder) ops(ops []traces.Op) []byte {
	for _, op := range ops {
		for _, s := range [...]string{op.Name, op.Kind, op.Shape} {
			s = s[:min(len(s), maxName)]
			e.put(int64(len(s)))
			e.raw = append(e.raw, s...)
		}
		e.put(int64(op.Phase), int64(op.Traffic), int64(op.Stage), op.FLOPs, op.Bytes, op.IntraNodeBytes, op.InterNodeBytes)
	}
	return e.finish()
}

func (e *encoder) rank(r *traces.Rank, rank int) []byte {
	for i := range r.Lanes {
		e.lane(r, rank, i)
	}
	var end time.Duration
	for _, a := range r.Actions {
		e.put(int64(a.Start-end), int64(a.End-a.Start), int64(a.Phase), int64(a.Stage), int64(a.Microbatch),
			int64(a.With.Phase), int64(a.With.Stage), int64(a.With.Microbatch))
		end = a.End
	}
	var last traces.Tensor
	for _, x := range r.Tensors {
		e.put(int64(x.Born-last.Born), int64(x.Died-x.Born), x.Bytes, int64(x.Op-last.Op), int64(x.Microbatch-last.Microbatch), int64(x.Class))
		last = x
	}
	return e.finish()
}

func (e *encoder) lane(r *traces.Rank, rank, lane int) {
	var last traces.Span
	var remote int32
	local := make([]int32, len(r.Lanes))
	for i, s := range r.Lanes[lane].Spans {
		gap, length, op, microbatch := int64(s.Start-last.End), int64(s.End-s.Start), int64(s.Op-last.Op), int64(s.Microbatch-last.Microbatch)
		switch c := s.Cause; {
		case c == traces.None:
			e.put(gap, length, op, microbatch, causeNone)
		case int(c.Rank) != rank:
			e.put(gap, length, op, microbatch, causeRemote, int64(c.Rank), int64(c.Lane), int64(c.Index-remote))
			remote = c.Index
		case int(c.Lane) == lane && int(c.Index) == i-1:
			e.put(gap, length, op, microbatch, causePrevious)
		default:
			e.put(gap, length, op, microbatch, causeLocal+int64(c.Lane), int64(c.Index-local[c.Lane]))
			local[c.Lane] = c.Index
		}
		last = s
	}
}
