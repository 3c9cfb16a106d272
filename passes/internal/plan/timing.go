package plan

import (
	"time"

	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/schedule"
)

// stageTime is the sum of a stage's units.
type stageTime struct {
	phases         [Woven]span
	compute, saved [2]time.Duration
	lead           [2]time.Duration
	units          int
	// Of its weights: their sums and gathers, and those of its first unit and its slowest alone.
	reduce, gather, firstReduce, firstGather time.Duration
}

func (s *stageTime) add(p *price, w *weights, count int) {
	n := time.Duration(count)
	if s.units == 0 { // backward ends with the stage's first unit
		s.lead, s.firstReduce, s.firstGather = p.lead, w.reduce, w.gather
		s.phases[schedule.Backward].lead = p.phases[schedule.Backward].lead
	}
	for i := range s.phases {
		to, from := &s.phases[i], &p.phases[i]
		to.each, to.host = to.each+n*from.each, to.host+n*from.host
		to.inter, to.sync = to.inter+n*from.inter, to.sync+n*from.sync
		if from.edge.Abs() > to.edge.Abs() {
			to.edge = from.edge
		}
	}
	for i := range s.saved {
		s.compute[i] += n * p.compute[i]
		s.saved[i] += n * p.saved[i]
	}
	s.reduce, s.gather, s.units = s.reduce+n*w.reduce, s.gather+n*w.gather, s.units+count
}

func (s *stageTime) length(phase schedule.Phase) time.Duration {
	p := &s.phases[phase]
	length := max(p.each+p.edge, p.host)
	if phase == schedule.Forward {
		return max(length, p.sync)
	}
	// A backward's gradient sums can run on under the next forward, but no further.
	return max(length, p.sync+s.phases[schedule.Forward].sync-s.length(schedule.Forward))
}

// stageTimes adds up each stage of o. Two copies of a stage count as the later rank's.
func (t *trial) stageTimes(o *outcome) []stageTime {
	stages := make([]stageTime, len(t.sends))
	o.ModelFLOPs = 0
	for rank, l := range o.loads {
		held := t.order.ranks[rank].stages
		for _, stage := range held {
			stages[stage] = stageTime{}
		}
		for _, g := range l.groups {
			stages[held[g.stage]].add(g.price, t.classes[g.class].weights, g.count)
		}
		if t.sharesTable(rank) {
			table, head := t.update(optim.Table(t.job)), &stages[len(stages)-1]
			head.reduce, head.gather = head.reduce-table.reduce, head.gather-table.gather
		}
	}
	for class := range t.classes {
		o.ModelFLOPs += float64(t.classes[class].count) * t.base[class].modelFLOPs * float64(t.job.Microbatches())
	}
	return stages
}

// time sets o's step time: that of its schedule on the stages' sums, and then the update.
func (t *trial) time(o *outcome) {
	stages := t.stageTimes(o)
	for i := range stages {
		work := float64(stages[i].length(schedule.Forward) + stages[i].length(schedule.Backward))
		o.spread += work * work
	}
	timing := t.run(t.order, stages)
	o.Time = t.step(o, stages, timing)
	if t.shorter != nil {
		have, less := t.order.schedule.Microbatches, t.shorter.schedule.Microbatches
		slope := float64(timing.Makespan-t.run(t.shorter, stages).Makespan) / float64(have-less)
		o.Time += time.Duration(max(slope, t.pace(stages)) * float64(t.job.Microbatches()-have))
	}
}

func (t *trial) run(o *order, stages []stageTime) schedule.Timing {
	blocks := o.timer.Blocks()
	times := make([]schedule.BlockTime, len(blocks))
	for i := range blocks {
		times[i] = t.blockTime(&blocks[i], stages)
	}
	return o.timer.Run(times)
}

// pace is the work that one more micro-batch adds to the busiest rank, in nanoseconds.
func (t *trial) pace(stages []stageTime) float64 {
	added := make([]time.Duration, len(t.order.ranks))
	for sign, o := range [...]*order{t.order, t.shorter} {
		blocks := o.timer.Blocks()
		for i := range blocks {
			added[blocks[i].Rank] += time.Duration((1-2*sign)*blocks[i].Count) * t.blockTime(&blocks[i], stages).Length
		}
	}
	busiest := time.Duration(0)
	for _, d := range added {
		busiest = max(busiest, d)
	}
	return float64(busiest) / float64(t.order.schedule.Microbatches-t.shorter.schedule.Microbatches)
}

func (t *trial) blockTime(b *schedule.Block, stages []stageTime) schedule.BlockTime {
	if b.Paired && t.mode.Overlap.FB && !b.Chained {
		return t.woven(b, stages)
	}
	first := t.half(b.Rank, b.Phase, b.Stage, stages)
	if !b.Paired {
		return first
	}
	second := t.half(b.Rank, b.WithPhase, b.WithStage, stages)
	return schedule.BlockTime{
		Length: first.Length + second.Length,
		Need:   [2]time.Duration{0, first.Length}, Ready: [2]time.Duration{first.Ready[0], first.Length + second.Ready[0]},
	}
}

// woven times a pair in which each half's transfers hide behind the other's kernels, as far as those go.
func (t *trial) woven(b *schedule.Block, stages []stageTime) schedule.BlockTime {
	f, back := &stages[b.Stage], &stages[b.WithStage]
	length := t.slowed(b.Rank, b.Phase, f) + t.slowed(b.Rank, b.WithPhase, back) - min(f.saved[0], back.compute[1]) - min(back.saved[1], f.compute[0])
	nic := f.phases[b.Phase].inter + back.phases[b.WithPhase].inter
	sends := [2]send{t.send(b.Phase, b.Stage), t.send(b.WithPhase, b.WithStage)}
	for _, s := range sends {
		if nic += s.time; !t.mode.Overlap.P2P {
			s.drag = 1
		}
		length += time.Duration(float64(s.time) * s.drag)
	}
	length = max(length, nic)
	both := schedule.BlockTime{Length: length, Ready: [2]time.Duration{length, length}}
	if t.mode.Overlap.P2P {
		both.Ready[0] += sends[0].time - min(f.lead[0], back.compute[1])
		both.Ready[1] += sends[1].time - min(back.lead[1], back.compute[1])
	}
	return both
}

// slowed is the length of a stage's phase on a rank, whose kernels a fault may slow.
func (t *trial) slowed(rank int, phase schedule.Phase, s *stageTime) time.Duration {
	length := s.length(phase)
	if slowdown := t.hw.Slowdown(rank); slowdown > 1 {
		share := float64(s.compute[0]+s.compute[1]) / float64(1+s.length(schedule.Forward)+s.length(schedule.Backward))
		length += time.Duration(float64(length) * share * (slowdown - 1))
	}
	return length
}

func (t *trial) half(rank int, phase schedule.Phase, stage int, stages []stageTime) schedule.BlockTime {
	s, send := &stages[stage], t.send(phase, stage)
	length := t.slowed(rank, phase, s)
	if !t.mode.Overlap.P2P {
		return schedule.BlockTime{Length: length + send.time, Ready: [2]time.Duration{length + send.time}}
	}
	// A send shares the NIC with the transfers that it meets, and slows the kernels that follow it.
	meets := float64(s.phases[phase].inter) / float64(length+1)
	length += time.Duration(float64(send.time) * meets * send.nic)
	return schedule.BlockTime{
		Length: length + time.Duration(float64(send.time)*send.drag*(1-meets)),
		Ready:  [2]time.Duration{length + send.time - min(s.phases[phase].lead, length)},
	}
}

func (t *trial) send(phase schedule.Phase, stage int) send {
	switch {
	case phase == schedule.Forward:
		return t.sends[stage]
	case phase == schedule.Dw || stage == 0:
		return send{}
	}
	return t.sends[stage-1]
}

// step adds to the pipeline's time what the update leaves exposed.
func (t *trial) step(o *outcome, stages []stageTime, timing schedule.Timing) time.Duration {
	overlapped := Overlapped(t.job)
	ends := timing.End
	var head, tail, step time.Duration
	for rank := range o.loads {
		exposed, w := t.exposedSums(rank, stages), &o.loads[rank].weights
		if ends[rank] += exposed; t.mode.Overlap.DP && w.drag > 0 {
			hidden := w.reduce + w.gather - exposed - t.exposedGathers(rank, stages)
			ends[rank] += time.Duration(float64(w.drag) * float64(hidden) / float64(w.reduce+w.gather))
		}
	}
	t.meetTwins(o, ends)
	for rank, l := range o.loads {
		after := l.weights.step
		if PrefetchesWeights(t.job, t.mode.Overlap) {
			head = max(head, t.exposedGathers(rank, stages)-timing.Start[rank])
		} else {
			after += l.weights.gather
		}
		if overlapped {
			step = max(step, ends[rank]+after-timing.Start[rank])
		} else {
			step, tail = max(step, ends[rank]), max(tail, after)
		}
	}
	if norm := optim.GradNorm(); !overlapped && t.job.Cluster.Devices > 1 {
		tail += t.hw.Price(&norm, 0).Time
	}
	return head + step + tail
}

// exposedSums is how long a rank's gradient sums go on after its last action.
func (t *trial) exposedSums(rank int, stages []stageTime) (exposed time.Duration) {
	r := &t.order.ranks[rank]
	last := &stages[r.stages[r.last]]
	var others, between time.Duration
	for _, stage := range r.stages {
		if s := &stages[stage]; s != last {
			others += s.reduce
			between += s.length(schedule.Backward) * time.Duration(max(1, t.order.schedule.Group))
		}
	}
	if !t.mode.Overlap.DP {
		return others + last.reduce
	}
	// The first sum starts after one unit's backward, and the last when all have ended.
	backward := last.length(schedule.Backward)
	if t.mode.Splits {
		backward = last.length(schedule.Dw)
	}
	beside := backward - backward/time.Duration(max(1, last.units))
	return max(last.firstReduce, last.reduce-beside+max(0, others-between))
}

// exposedGathers is how long after the step's start a rank's first forward can have run without a pause.
func (t *trial) exposedGathers(rank int, stages []stageTime) time.Duration {
	first := &stages[t.order.ranks[rank].stages[0]]
	forward := first.length(schedule.Forward)
	return max(first.firstGather, first.gather-forward+forward/time.Duration(max(1, first.units)))
}

// meetTwins adds the sums of gradients that two ranks both have.
func (t *trial) meetTwins(o *outcome, ends []time.Duration) {
	meet := func(a, b int, bytes int64) {
		op := optim.Twin(bytes, b)
		ends[a] = max(ends[a], ends[b]) + t.hw.Price(&op, a).Time
		ends[b] = ends[a]
	}
	s := t.order.schedule
	if s.Placement == schedule.Mirror {
		for rank := range len(ends) / 2 {
			meet(rank, len(ends)-1-rank, o.loads[rank].weights.twin)
		}
	} else if a, b := s.Rank(0, 0), s.Rank(s.Stages-1, 0); t.job.Model.TiedEmbeddings && a != b {
		meet(a, b, optim.Table(t.job).TwinBytes(t.job))
	}
}
