package replay

import (
	"slices"
	"strconv"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/traces"
)

// template is a graph in the form that the engine reads.
type template struct {
	ops     []op
	spans   [ir.Lanes]int // that a run puts on each lane
	tensors int32         // that it puts on the device
}

type op struct {
	kind         ir.Kind
	lane         ir.Lane
	index        int32 // in its graph
	info         int32 // in the timeline's ops
	time, launch time.Duration
	deps         []int32 // the ops it reads from
	writes       []write
	uses         []int32 // the tensors on the device that it reads or writes
	cost         *ir.Cost
	weight       float64 // 1 over the largest share it takes of a link
	// It carries off a tensor that nothing else waits for: a swap, or a micro-batch's gradients.
	// The device issues one only when the last has ended, or a slow link would let memory grow without bound.
	drains bool
}

type write struct {
	id, users int32
	bytes     int64
	class     traces.Class
}

func (o *op) instant() bool { return o.kind == ir.Receive || o.kind == ir.Sync }

type run struct {
	ops                []op
	times              []time.Duration
	id, microbatch     int32
	opBase, tensorBase int32
}

func newEngine(p *ir.Program) *engine {
	e := &engine{
		program: p,
		out:     &traces.Timeline{Name: p.Name, Ranks: make([]traces.Rank, len(p.Devices))},
		devices: make([]device, len(p.Devices)),
		runs:    make([]run, len(p.Runs)),
	}
	e.launchOp = e.describe(traces.Op{Name: "host/launch", Kind: "launch", Stage: -1})
	e.sync = e.describe(traces.Op{Name: "host/sync", Kind: "sync", Stage: -1})

	templates := map[*ir.Graph]*template{}
	totals := make([]template, len(p.Devices))
	var ops, tensors int32
	for i, r := range p.Runs {
		t := templates[r.Graph]
		if t == nil {
			t = e.template(r.Graph)
			templates[r.Graph] = t
		}
		e.runs[i] = run{t.ops, r.Times, int32(i), int32(r.Microbatch), ops, tensors}
		ops += int32(len(t.ops))
		tensors += t.tensors
		totals[r.Device].tensors += t.tensors
		for k, n := range t.spans {
			totals[r.Device].spans[k] += n
		}
	}
	e.ended = slices.Repeat([]time.Duration{notEnded}, int(ops))
	e.junction = make([]int32, ops)
	e.tensors = make([]tensor, tensors)
	e.coupled = len(e.fabric.demand) > int(ir.FirstFabricLink)
	e.fabric.links = make([]link, len(e.fabric.demand)+len(p.Devices)*int(ir.FirstFabricLink))
	for i := range e.devices {
		e.setUpDevice(i, &totals[i])
	}
	e.connect()
	return e
}

func (e *engine) template(g *ir.Graph) *template {
	t := &template{ops: make([]op, len(g.Ops))}
	writers := g.Writers()
	users, ids := make([]int32, len(g.Tensors)), make([]int32, len(g.Tensors))
	reads := 0
	for i := range g.Ops {
		reads += len(g.Ops[i].Reads)
		for _, r := range g.Ops[i].Reads {
			users[r]++
		}
	}
	// All ops' lists lie end to end in two arrays, which is kinder to the cache and the allocator.
	ints, writes := make([]int32, 0, 2*reads+len(g.Tensors)), make([]write, 0, len(g.Tensors))
	e.out.Ops = slices.Grow(e.out.Ops, len(g.Ops))
	for i := range g.Ops {
		src, o := &g.Ops[i], &t.ops[i]
		*o = op{
			kind: src.Kind, lane: src.Cost.Lane, index: int32(i), info: e.describe(opInfo(src, g.Stage)),
			time: src.Cost.Time, launch: src.Cost.Launch, cost: &src.Cost, weight: e.fabric.admit(src.Cost.Load),
			drains: src.Kind == ir.Offload || src.Phase == ir.Dw && src.Cost.Lane == ir.SyncLane,
		}
		if !o.instant() {
			t.spans[o.lane]++
		}
		first := len(ints)
		for _, r := range src.Reads {
			ints = append(ints, writers[r])
		}
		o.deps, first = ints[first:], len(ints)
		for _, r := range src.Reads {
			if onDevice(g.Tensors[r]) {
				ints = append(ints, ids[r])
			}
		}
		firstWrite := len(writes)
		for _, w := range src.Writes {
			if x := g.Tensors[w]; onDevice(x) {
				ids[w] = t.tensors
				t.tensors++
				ints = append(ints, ids[w])
				writes = append(writes, write{ids[w], users[w] + 1, x.Bytes, classes[x.Class]})
			}
		}
		o.uses, o.writes = ints[first:], writes[firstWrite:]
	}
	return t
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

func (e *engine) setUpDevice(i int, total *template) {
	src, d, rank := &e.program.Devices[i], &e.devices[i], &e.out.Ranks[i]
	*rank = traces.Rank{
		ID: src.Rank, Name: src.Name, Devices: max(src.Count, 1), Capacity: src.Capacity, Slowdown: src.Slowdown,
		Actions: make([]traces.Action, 0, len(src.Instances)),
		Tensors: make([]traces.Tensor, 0, len(src.Resident)+int(total.tensors)),
	}
	if rank.Name == "" {
		rank.Name = "rank " + strconv.Itoa(src.Rank)
	}
	*d = device{id: uint16(i), rank: rank, slowdown: 1, instances: src.Instances}
	if src.Slowdown > 0 {
		d.slowdown = src.Slowdown
	}
	index := uint16(0)
	for k, n := range total.spans {
		d.lanes[k] = lane{device: d, kind: ir.Lane(k), index: index, spans: make([]traces.Span, 0, n)}
		if shown(&d.lanes[k]) {
			index++
		}
	}
	d.lanes[hostLane] = lane{device: d, kind: hostLane, index: index}
	for _, r := range src.Resident {
		if onDevice(r.Tensor) {
			info := e.describe(traces.Op{Name: r.Name, Kind: r.Class.String(), Stage: int32(r.Stage)})
			rank.Tensors = append(rank.Tensors, traces.Tensor{Died: notEnded, Bytes: r.Bytes, Op: info, Microbatch: -1, Class: classes[r.Class]})
		}
	}
}

// shown reports whether the timeline has the lane: those that run nothing are left out.
func shown(l *lane) bool { return l.kind == ir.ComputeLane || cap(l.spans) > 0 }
