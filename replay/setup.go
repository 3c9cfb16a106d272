package replay

import (
	"math"
	"strconv"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// template is a graph in the form that the engine reads.
type template struct {
	ops            []op
	writes         []write       // one for each tensor that a run puts on the device
	spans          [ir.Lanes]int // that a run puts on each lane
	watched, ports int32         // how many of its ops have each
}

type op struct {
	kind   ir.Kind
	lane   ir.Lane
	simple bool // it takes time, and has no junction
	// It carries off a tensor that nothing else waits for: a swap, or a micro-batch's gradients.
	// The device issues one only when the last has ended, or a slow link would let memory grow without bound.
	drains       bool
	index        int32 // in its graph
	info         int32 // in the timeline's ops
	watch, port  int32 // in its run's ended and junctions, or none
	time, launch time.Duration
	written      int64   // bytes
	deps         []int32 // the watch of each op that it may have to wait for
	writes       []write
	freed        int64   // bytes of the tensors that end with it in any order: those that it alone reads, or writes for no reader
	frees        []int32 // those tensors
	shared       []int32 // the tensors on the device that it reads, and another op does too
	counts       bool    // it writes such a tensor
	cost         *ir.Cost
	weight       float64 // 1 over the largest share it takes of a link
}

type write struct {
	id, readers int32
	bytes       int64
	class       traces.Class
}

func (o *op) instant() bool { return o.kind == ir.Receive || o.kind == ir.Sync }

type run struct {
	ops            []op
	template       *template
	times          []time.Duration
	id, microbatch int32

	ended     []time.Duration
	tensors   []tensor
	junctions []junction
}

func newEngine(p *ir.Program, out *traces.Timeline) *engine {
	e := &engine{program: p, out: out, devices: make([]device, len(p.Devices)), runs: make([]run, len(p.Runs))}
	templates, ops := map[*ir.Graph]*template{}, 0
	for _, r := range p.Runs {
		if _, seen := templates[r.Graph]; !seen {
			templates[r.Graph], ops = nil, ops+len(r.Graph.Ops)
		}
	}
	if out != nil {
		out.Ops = make([]traces.Op, 0, ops+2)
		e.launchOp = e.describe(traces.Op{Name: "host/launch", Kind: "launch", Stage: -1})
		e.sync = e.describe(traces.Op{Name: "host/sync", Kind: "sync", Stage: -1})
	}
	totals := make([]totals, len(p.Devices))
	for i, r := range p.Runs {
		t := templates[r.Graph]
		if t == nil {
			t = e.template(r.Graph)
			templates[r.Graph] = t
		}
		e.runs[i] = run{ops: t.ops, template: t, times: r.Times, id: int32(i), microbatch: int32(r.Microbatch)}
		totals[r.Device].tensors += len(t.writes)
		for k, n := range t.spans {
			totals[r.Device].spans[k] += n
		}
	}
	ended := deal(e.runs, func(r *run) (*[]time.Duration, int32) { return &r.ended, r.template.watched })
	for i := range ended {
		ended[i] = notEnded
	}
	deal(e.runs, func(r *run) (*[]tensor, int32) { return &r.tensors, int32(len(r.template.writes)) })
	e.coupled = len(e.fabric.demand) > int(ir.FirstFabricLink)
	e.fabric.links = make([]link, len(e.fabric.demand)+len(p.Devices)*int(ir.FirstFabricLink))
	for i := range e.devices {
		e.setUpDevice(i, &totals[i])
	}
	e.connect()
	return e
}

// totals is what a device's runs put on its timeline.
type totals struct {
	spans   [ir.Lanes]int
	tensors int
}

// deal cuts one array of zeros into a table for each run.
func deal[T any](runs []run, table func(*run) (to *[]T, size int32)) []T {
	total := 0
	for i := range runs {
		_, size := table(&runs[i])
		total += int(size)
	}
	all := make([]T, total)
	for i, rest := 0, all; i < len(runs); i++ {
		to, size := table(&runs[i])
		*to, rest = rest[:size], rest[size:]
	}
	return all
}

func (e *engine) template(g *ir.Graph) *template {
	t := &template{ops: make([]op, len(g.Ops)), writes: make([]write, 0, len(g.Tensors))}
	writers := g.Writers()
	readers, ids := make([]int32, len(g.Tensors)), make([]int32, len(g.Tensors))
	reads := 0
	for i := range g.Ops {
		reads += len(g.Ops[i].Reads)
		for _, r := range g.Ops[i].Reads {
			readers[r]++
		}
	}
	// All ops' lists lie end to end, which is kinder to the cache and the allocator.
	ints := make([]int32, 0, 2*reads+len(g.Tensors))
	for i := range g.Ops {
		src, o := &g.Ops[i], &t.ops[i]
		*o = op{
			kind: src.Kind, lane: src.Cost.Lane, index: int32(i), watch: none, port: none,
			time: src.Cost.Time, launch: src.Cost.Launch, cost: &src.Cost, weight: e.fabric.admit(src.Cost.Load),
			drains: src.Kind == ir.Offload || src.Phase == ir.Dw && src.Cost.Lane == ir.SyncLane && src.Group != ir.Replicas,
		}
		if e.out != nil {
			o.info = e.describe(opInfo(src, g.Stage))
		}
		o.simple = !o.instant()
		if o.simple {
			t.spans[o.lane]++
		}
		first := len(ints)
		for _, r := range src.Reads {
			// The device has waited for a kernel before it issues the next op. A sync needs to know when that ended.
			if w := &t.ops[writers[r]]; w.lane != ir.ComputeLane || o.kind == ir.Sync {
				ints = append(ints, t.watch(w))
			}
		}
		o.deps, first = ints[first:], len(ints)
		for _, r := range src.Reads {
			if onDevice(g.Tensors[r]) && readers[r] > 1 {
				ints = append(ints, ids[r])
			}
		}
		o.shared, first = ints[first:], len(ints)
		for _, r := range src.Reads {
			if x := g.Tensors[r]; onDevice(x) && readers[r] == 1 {
				ints, o.freed = append(ints, ids[r]), o.freed+x.Bytes
			}
		}
		firstWrite := len(t.writes)
		for _, w := range src.Writes {
			x := g.Tensors[w]
			if !onDevice(x) {
				continue
			}
			ids[w] = int32(len(t.writes))
			t.writes = append(t.writes, write{ids[w], readers[w], x.Bytes, classes[x.Class]})
			o.written, o.counts = o.written+x.Bytes, o.counts || readers[w] > 1
			if readers[w] == 0 {
				ints, o.freed = append(ints, ids[w]), o.freed+x.Bytes
			}
		}
		o.frees, o.writes = ints[first:], t.writes[firstWrite:]
	}
	return t
}

// watch has each run keep the time at which o ends, and returns where.
func (t *template) watch(o *op) int32 {
	if o.watch == none {
		o.watch = t.watched
		t.watched++
	}
	return o.watch
}

// admit makes room for a transfer's links, and returns its weight.
func (f *fabric) admit(loads []ir.Load) float64 {
	busiest := 0.0
	for _, load := range loads {
		busiest = max(busiest, load.Share)
		for int(load.Link) >= len(f.demand) {
			f.demand = append(f.demand, 0)
		}
	}
	if busiest == 0 {
		return 1
	}
	return 1 / busiest
}

func (e *engine) setUpDevice(i int, total *totals) {
	src, d := &e.program.Devices[i], &e.devices[i]
	*d = device{id: uint16(i), slowdown: 1, speed: 1, instances: src.Instances, first: math.MaxInt64}
	if src.Slowdown > 0 {
		d.slowdown = src.Slowdown
	}
	for k := range d.lanes {
		d.lanes[k] = lane{device: d, kind: ir.Lane(k)}
	}
	for _, r := range src.Resident {
		if onDevice(r.Tensor) {
			d.held += r.Bytes
		}
	}
	if e.out != nil {
		e.setUpRank(d, src, total)
	}
}

// setUpRank gives d its part of the timeline, with room for all that it will record.
func (e *engine) setUpRank(d *device, src *ir.Device, total *totals) {
	d.rank = &e.out.Ranks[d.id]
	*d.rank = traces.Rank{
		ID: src.Rank, Name: src.Name, Devices: max(src.Count, 1), Capacity: src.Capacity, Slowdown: src.Slowdown,
		Actions: make([]traces.Action, 0, len(src.Instances)),
		Tensors: make([]traces.Tensor, 0, len(src.Resident)+total.tensors),
	}
	if d.rank.Name == "" {
		d.rank.Name = "rank " + strconv.Itoa(src.Rank)
	}
	index := uint16(0)
	for k, n := range total.spans {
		l := &d.lanes[k]
		l.index, l.spans = index, make([]traces.Span, 0, n)
		if shown(l) {
			index++
		}
	}
	d.lanes[hostLane].index = index
	for _, r := range src.Resident {
		if onDevice(r.Tensor) {
			info := e.describe(traces.Op{Name: r.Name, Kind: r.Class.String(), Stage: int32(r.Stage)})
			d.rank.Tensors = append(d.rank.Tensors, traces.Tensor{Died: notEnded, Bytes: r.Bytes, Op: info, Microbatch: -1, Class: classes[r.Class]})
		}
	}
}

// shown reports whether the timeline has the lane: those that run nothing are left out.
func shown(l *lane) bool { return l.kind == ir.ComputeLane || cap(l.spans) > 0 }
