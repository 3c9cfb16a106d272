package replay

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

var (
	opPhases = [...]traces.Phase{
		ir.Forward: traces.Forward, ir.Backward: traces.Backward, ir.Dx: traces.Dx, ir.Dw: traces.Dw,
		ir.Recompute: traces.Recompute, ir.Update: traces.Update,
	}
	workPhases = [...]traces.Phase{
		schedule.Forward: traces.Forward, schedule.Backward: traces.Backward, schedule.Dx: traces.Dx, schedule.Dw: traces.Dw,
	}
	groupTraffic = [...]traces.Traffic{
		ir.TP: traces.TP, ir.ETP: traces.TP, ir.CP: traces.CP,
		ir.EP: traces.EP, ir.EPInner: traces.EP, ir.EPOuter: traces.EP,
		ir.Pipeline: traces.PP, ir.DP: traces.DP, ir.ExpertDP: traces.DP, ir.Twin: traces.DP, ir.World: traces.DP, ir.Replicas: traces.DP,
	}
)

func (e *engine) describe(o traces.Op) int32 {
	e.out.Ops = append(e.out.Ops, o)
	return int32(len(e.out.Ops) - 1)
}

func opInfo(o *ir.Op, stage int) traces.Op {
	info := traces.Op{
		Name: o.Path(), Kind: o.Kind.String(), Shape: o.Shape.String(), Phase: opPhases[o.Phase],
		Traffic: groupTraffic[o.Group], Stage: int32(stage), FLOPs: o.FLOPs, Bytes: o.Bytes,
		IntraNodeBytes: o.Cost.IntraNodeBytes, InterNodeBytes: o.Cost.InterNodeBytes,
	}
	if o.Kind == ir.Offload || o.Kind == ir.Prefetch || o.Kind == ir.HostAdam {
		info.Traffic = traces.Swap
	}
	return info
}

// beginAction opens the action of the instance being issued, at its first compute op.
func (d *device) beginAction() {
	d.acting = true
	if d.rank == nil {
		return
	}
	work := func(w schedule.Work) traces.Work {
		return traces.Work{Phase: workPhases[w.Phase], Stage: w.Stage, Microbatch: w.Microbatch}
	}
	a := traces.Action{Start: d.now, End: d.now, Work: traces.Work{Phase: traces.Update, Stage: -1, Microbatch: -1}}
	if src := d.instances[0].Action; src != nil {
		a.Work = work(src.Work)
		if src.Paired {
			a.With = work(src.With)
		}
	}
	d.rank.Actions = append(d.rank.Actions, a)
}

// begin is when d's step starts.
func (e *engine) begin(d *device) time.Duration {
	if e.program.Overlapped {
		return min(d.first, d.last)
	}
	return 0
}

// length is the step's, once all ops have ended.
func (e *engine) length() (step time.Duration) {
	for i := range e.devices {
		d := &e.devices[i]
		step = max(step, d.last-e.begin(d))
	}
	return step
}

// timeline gathers the lanes, once all ops have ended.
func (e *engine) timeline() *traces.Timeline {
	t := e.out
	t.Step = e.length()
	for i := range e.devices {
		d, rank := &e.devices[i], &t.Ranks[i]
		rank.Lanes, rank.Begin = d.collect(), e.begin(d)
		for k := 0; k < len(rank.Tensors) && rank.Tensors[k].Died == notEnded; k++ {
			rank.Tensors[k].Died = rank.Begin + t.Step // resident
		}
	}
	return t
}

func (d *device) collect() []traces.Lane {
	var lanes []traces.Lane
	for k := range d.lanes {
		if l := &d.lanes[k]; shown(l) {
			kind := traces.Transfer
			switch l.kind {
			case hostLane:
				lanes = append(lanes, traces.Lane{Name: "host", Kind: traces.Host, Spans: l.spans})
				continue
			case ir.ComputeLane:
				kind = traces.Compute
			case ir.OffloadLane, ir.PrefetchLane:
				kind = traces.Copy
			}
			lanes = append(lanes, traces.Lane{Name: l.kind.String(), Kind: kind, Spans: l.spans})
		}
	}
	return append(lanes, receiveLanes(d.arrivals)...)
}

// receiveLanes deals arrivals onto as few lanes as hold them: two neighbours may send at once.
func receiveLanes(arrivals []traces.Span) []traces.Lane {
	slices.SortStableFunc(arrivals, func(a, b traces.Span) int { return cmp.Compare(a.Start, b.Start) })
	var lanes []traces.Lane
	for _, s := range arrivals {
		i := slices.IndexFunc(lanes, func(l traces.Lane) bool { return l.Spans[len(l.Spans)-1].End <= s.Start })
		if i < 0 {
			i = len(lanes)
			lanes = append(lanes, traces.Lane{Name: "receive", Kind: traces.Receive})
			if i > 0 {
				lanes[i].Name += " " + strconv.Itoa(i+1)
			}
		}
		lanes[i].Spans = append(lanes[i].Spans, s)
	}
	return lanes
}
