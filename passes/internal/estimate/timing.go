package estimate

import (
	"time"

	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/schedule"
)

// stageTime is the sum of a stage's units.
type stageTime struct {
	phases         [profile.Woven]profile.Span
	compute, saved [2]time.Duration
	lead           time.Duration // of its backward
	wovenLead      [2]time.Duration
	units          int
	// Of its weights: their sums and gathers, and those of its first unit and its slowest alone.
	reduce, gather, firstReduce, firstGather time.Duration
}

func (s *stageTime) add(p *profile.Price, w *profile.Weights, count int) {
	n := time.Duration(count)
	if s.units == 0 { // backward ends with the stage's first unit
		s.firstReduce, s.firstGather = w.Reduce, w.Gather
	}
	for k := s.units; k < min(s.units+count, len(p.Lead)); k++ {
		s.lead, s.wovenLead[0], s.wovenLead[1] = s.lead+p.Lead[k], s.wovenLead[0]+p.WovenLead[0][k], s.wovenLead[1]+p.WovenLead[1][k]
	}
	for i := range s.phases {
		to, from := &s.phases[i], &p.Phases[i]
		to.Each, to.Host = to.Each+n*from.Each, to.Host+n*from.Host
		to.Inter, to.Sync = to.Inter+n*from.Inter, to.Sync+n*from.Sync
		to.Launches, to.Syncs = to.Launches+count*from.Launches, to.Syncs+count*from.Syncs
		if from.Edge.Abs() > to.Edge.Abs() {
			to.Edge = from.Edge
		}
	}
	for i := range s.saved {
		s.compute[i] += n * p.Compute[i]
		s.saved[i] += n * p.Saved[i]
	}
	s.reduce, s.gather, s.units = s.reduce+n*w.Reduce, s.gather+n*w.Gather, s.units+count
}

// length is what a phase takes, one micro-batch after another.
func (s *stageTime) length(phase schedule.Phase) time.Duration {
	return max(s.onDevice(phase), s.phases[phase].Host)
}

// onDevice is what a phase takes if its host is ahead.
func (s *stageTime) onDevice(phase schedule.Phase) time.Duration {
	p := &s.phases[phase]
	return max(p.Each+p.Edge, p.Sync)
}

// stageTimes adds up each stage of o. Two copies of a stage count as the later rank's.
func (t *Trial) stageTimes(o *Outcome) []stageTime {
	stages := make([]stageTime, len(t.sends))
	o.ModelFLOPs = 0
	for rank, l := range o.loads {
		held := t.Order.ranks[rank].stages
		for _, stage := range held {
			stages[stage] = stageTime{}
		}
		for _, g := range l.groups {
			stages[held[g.stage]].add(g.price, t.Classes[g.class].Weights, g.count)
		}
		for _, stage := range t.borrowers(o.Cuts, rank) {
			s := &stages[stage]
			s.reduce, s.gather = s.reduce-t.Table().Reduce, s.gather-t.Table().Gather
		}
	}
	for class := range t.Classes {
		o.ModelFLOPs += float64(t.Classes[class].Count) * t.Base[class].ModelFLOPs * float64(t.Job.Microbatches())
	}
	return stages
}

// time sets o's step time: that of its schedule on the stages' sums, and then the update.
func (t *Trial) time(o *Outcome) {
	stages := t.stageTimes(o)
	for i := range stages {
		work := float64(stages[i].length(schedule.Forward) + stages[i].length(schedule.Backward))
		o.spread += work * work
	}
	timing := t.run(t.Order, stages)
	o.Time = t.step(o, stages, timing)
	if t.Shorter != nil {
		have, less := t.Order.Schedule.Microbatches, t.Shorter.Schedule.Microbatches
		slope := float64(timing.Makespan-t.run(t.Shorter, stages).Makespan) / float64(have-less)
		rest := max(slope, t.pace(stages)) * float64(t.Job.Microbatches()-have)
		o.Time, o.PeriodsLeft = o.Time+time.Duration(rest), rest/(slope*float64(have-less))
	}
}

func (t *Trial) run(o *Order, stages []stageTime) schedule.Timing {
	blocks := o.timer.Blocks()
	times := make([]schedule.BlockTime, len(blocks))
	for i := range blocks {
		times[i] = t.blockTime(&blocks[i], stages)
	}
	return o.timer.Run(times)
}

// pace is the work that one more micro-batch adds to the busiest rank, in nanoseconds.
func (t *Trial) pace(stages []stageTime) float64 {
	added := make([]time.Duration, 2*len(t.Order.ranks)) // to each rank's device, and to its host
	for sign, o := range [...]*Order{t.Order, t.Shorter} {
		blocks := o.timer.Blocks()
		for i := range blocks {
			count, each := time.Duration((1-2*sign)*blocks[i].Count), t.blockTime(&blocks[i], stages)
			added[2*blocks[i].Rank] += count * each.Length
			added[2*blocks[i].Rank+1] += count * each.Launch
		}
	}
	busiest := time.Duration(0)
	for _, d := range added {
		busiest = max(busiest, d)
	}
	return float64(busiest) / float64(t.Order.Schedule.Microbatches-t.Shorter.Schedule.Microbatches)
}

// blockTime is a block's time on its device, and what its host must do for it.
func (t *Trial) blockTime(b *schedule.Block, stages []stageTime) schedule.BlockTime {
	bt, host := t.onDevice(b, stages), stages[b.Stage].phases[b.Phase]
	if b.Paired {
		with := &stages[b.WithStage].phases[b.WithPhase]
		host.Host, host.Launches, host.Syncs = host.Host+with.Host, host.Launches+with.Launches, host.Syncs+with.Syncs
		if !t.Mode.Overlap.FB && with.Syncs == 0 && host.Syncs > 0 { // the backward's launches follow the forward's last sync
			late := max(0, with.Host-stages[b.WithStage].onDevice(b.WithPhase))
			bt.Length, bt.Ready[1] = bt.Length+late, bt.Ready[1]+late
		}
	}
	bt.Launch, bt.Synced = host.Host, host.Syncs > 0
	receives := b.Phase == schedule.Forward && b.Stage > 0 || b.Phase != schedule.Forward && b.Phase != schedule.Dw && b.Stage < len(stages)-1
	launch := host.Host / time.Duration(max(1, host.Launches))
	if t.Mode.Overlap.P2P || !receives {
		bt.Ahead = launch * opinfo.LaunchQueue
		return bt
	}
	late := t.wake + launch // the host has waited for the input, and the device now waits for its first kernel
	bt.Length, bt.Launch, bt.Ready = bt.Length+late, bt.Launch+t.wake, [2]time.Duration{bt.Ready[0] + late, bt.Ready[1] + late}
	return bt
}

func (t *Trial) onDevice(b *schedule.Block, stages []stageTime) schedule.BlockTime {
	if b.Paired && t.Mode.Overlap.FB && !b.Chained {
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
func (t *Trial) woven(b *schedule.Block, stages []stageTime) schedule.BlockTime {
	f, back := &stages[b.Stage], &stages[b.WithStage]
	length := t.slowed(b.Rank, b.Phase, f) + t.slowed(b.Rank, b.WithPhase, back) - min(f.saved[0], back.compute[1]) - min(back.saved[1], f.compute[0])
	nic := f.phases[b.Phase].Inter + back.phases[b.WithPhase].Inter
	sends := [2]send{t.send(b.Phase, b.Stage), t.send(b.WithPhase, b.WithStage)}
	for _, s := range sends {
		nic += s.time
		if !t.Mode.Overlap.P2P {
			s.drag = 1
		}
		length += time.Duration(float64(s.time) * s.drag)
	}
	length = max(length, nic)
	both := schedule.BlockTime{Length: length, Ready: [2]time.Duration{length, length}}
	if t.Mode.Overlap.P2P {
		both.Ready[0] += sends[0].time - min(f.wovenLead[0], back.compute[1])
		both.Ready[1] += sends[1].time - min(back.wovenLead[1], back.compute[1])
	}
	return both
}

// slowed is the length of a stage's phase on a rank, whose kernels a fault may slow.
func (t *Trial) slowed(rank int, phase schedule.Phase, s *stageTime) time.Duration {
	length := s.onDevice(phase)
	if slowdown := t.HW.Slowdown(rank); slowdown > 1 {
		share := float64(s.compute[0]+s.compute[1]) / float64(1+s.length(schedule.Forward)+s.length(schedule.Backward))
		length += time.Duration(float64(length) * share * (slowdown - 1))
	}
	return length
}

func (t *Trial) half(rank int, phase schedule.Phase, stage int, stages []stageTime) schedule.BlockTime {
	s, send := &stages[stage], t.send(phase, stage)
	length := t.slowed(rank, phase, s)
	if !t.Mode.Overlap.P2P {
		return schedule.BlockTime{Length: length + send.time, Ready: [2]time.Duration{length + send.time}}
	}
	// A send shares the NIC with the transfers that it meets, and slows the kernels that follow it.
	meets := float64(s.phases[phase].Inter) / float64(length+1)
	length += time.Duration(float64(send.time) * meets * send.nic)
	ready := length + send.time
	if phase == schedule.Backward {
		ready -= min(s.lead, length)
	}
	return schedule.BlockTime{Length: length + time.Duration(float64(send.time)*send.drag*(1-meets)), Ready: [2]time.Duration{ready}}
}

func (t *Trial) send(phase schedule.Phase, stage int) send {
	switch {
	case phase == schedule.Forward:
		return t.sends[stage]
	case phase == schedule.Dw || stage == 0:
		return send{}
	}
	return t.sends[stage-1]
}

// step adds to the pipeline's time what the update leaves exposed.
func (t *Trial) step(o *Outcome, stages []stageTime, timing schedule.Timing) time.Duration {
	overlapped := Overlapped(t.Job)
	ends := timing.End
	var head, tail, step time.Duration
	for rank := range o.loads {
		exposed, w := t.exposedSums(rank, stages), &o.loads[rank].weights
		ends[rank] += exposed
		// A device that waits for its host has time to spare for the drag.
		last := &stages[t.Order.ranks[rank].stages[t.Order.ranks[rank].last]]
		if t.Mode.Overlap.DP && w.Drag > 0 && last.onDevice(schedule.Backward) >= last.phases[schedule.Backward].Host {
			hidden := w.Reduce + w.Gather - exposed - t.exposedGathers(rank, stages)
			ends[rank] += time.Duration(float64(w.Drag) * float64(hidden) / float64(w.Reduce+w.Gather))
		}
	}
	t.meetTwins(o, ends)
	for rank, l := range o.loads {
		after := l.weights.Step
		if PrefetchesWeights(t.Job, t.Mode.Overlap) {
			head = max(head, t.exposedGathers(rank, stages)-timing.Start[rank])
		} else {
			after += l.weights.Gather
		}
		if overlapped {
			step = max(step, ends[rank]+after-timing.Start[rank])
		} else {
			step, tail = max(step, ends[rank]), max(tail, after)
		}
	}
	return head + step + tail + t.norm
}

// exposedSums is how long a rank's gradient sums go on after its last action.
func (t *Trial) exposedSums(rank int, stages []stageTime) (exposed time.Duration) {
	r := &t.Order.ranks[rank]
	last := &stages[r.stages[r.last]]
	var others, between time.Duration
	for _, stage := range r.stages {
		if s := &stages[stage]; s != last {
			others += s.reduce
			between += s.length(schedule.Backward) * time.Duration(max(1, t.Order.Schedule.Group))
		}
	}
	if !t.Mode.Overlap.DP {
		return others + last.reduce
	}
	if t.Job.Software.OneBucket(r.stages[r.last]) {
		return last.reduce + max(0, others-between)
	}
	// The first sum starts after one unit's backward, and the last when all have ended.
	backward := last.length(schedule.Backward)
	if t.Mode.Splits {
		backward = last.length(schedule.Dw)
	}
	beside := backward - backward/time.Duration(max(1, last.units))
	return max(last.firstReduce, last.reduce+others-max(beside, between), last.reduce-beside)
}

// exposedGathers is how long after the step's start a rank's first forward can have run without a pause.
func (t *Trial) exposedGathers(rank int, stages []stageTime) time.Duration {
	first := &stages[t.Order.ranks[rank].stages[0]]
	forward := first.length(schedule.Forward)
	return max(first.firstGather, first.gather-forward+forward/time.Duration(max(1, first.units)))
}

// meetTwins adds the sums of gradients that two ranks both have.
func (t *Trial) meetTwins(o *Outcome, ends []time.Duration) {
	meet := func(a, b int, bytes int64) {
		op := optim.Twin(bytes, b)
		ends[a] = max(ends[a], ends[b]) + t.HW.Price(&op, a).Time
		ends[b] = ends[a]
	}
	s := t.Order.Schedule
	if s.Placement == schedule.Mirror {
		for rank := range len(ends) / 2 {
			meet(rank, len(ends)-1-rank, o.loads[rank].weights.Twin)
		}
		return
	}
	if a, b := s.Rank(0, 0), s.Rank(o.Cuts.stageOf(t.TableUsers[len(t.TableUsers)-1]), 0); a != b {
		meet(a, b, optim.Table(t.Job).TwinBytes(t.Job))
	}
}
