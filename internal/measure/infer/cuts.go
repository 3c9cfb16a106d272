package infer

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// action is a work, and its kernels from place from up to place to.
type action struct {
	traces.Work
	from, to int
	// Before refine, it starts at some place from from to latest. Its output is made by place made.
	latest, made int
}

func (d *division) length(a action) time.Duration { return d.timed(a).End - d.timed(a).Start }

// timed returns an action with its times. One with no kernels takes none, where the next begins.
func (d *division) timed(a action) traces.Action {
	t := traces.Action{Work: a.Work, Start: d.kernels[a.from].Start, End: d.kernels[a.from].Start}
	for _, k := range d.kernels[a.from:a.to] {
		t.End = max(t.End, k.End)
	}
	if a.to < len(d.kernels) {
		t.End = min(t.End, d.kernels[a.to].Start)
	}
	return t
}

// outline lists each step's actions, each with the stretch between two matmuls in which it starts.
// The last entry of a step has no phase, and stands for the step's end.
func (s *solution) outline(d *division) bool {
	weights := s.weights(d)
	d.actions = make([][]action, len(d.steps))
	for k := range d.steps {
		dws := s.dwOrder(d)
		spare, due := 0, 0
		for j := range d.passes {
			spare += s.spare(d, d.seam(k, j+1))
		}
		for _, w := range dws {
			due += weights[w.Stage]
		}
		var list []action
		ready := map[traces.Work]bool{}
		for j := range len(d.passes) + 1 {
			seam := d.seam(k, j)
			add := func(w traces.Work, matmuls int) {
				low, high := d.stretch(seam, matmuls)
				list = append(list, action{Work: w, from: low, latest: high})
			}
			tail := d.count(seam) - s.rest(d, seam)
			if seam.before != nil {
				list[len(list)-1].made, _ = d.stretch(seam, tail)
			}
			// The dw actions share the spare matmuls in proportion to their forwards'.
			for room, used := float64(s.spare(d, seam)), 0.0; len(dws) > 0; dws = dws[1:] {
				size := float64(weights[dws[0].Stage]*spare) / float64(due)
				if used+size/2 >= room {
					break
				}
				if !ready[dws[0]] {
					return false
				}
				add(dws[0], tail+int(used+0.5))
				used += size
			}
			if seam.after == nil {
				add(traces.Work{}, d.count(seam))
				break
			}
			w := s.workOf(seam.after)
			add(w, d.count(seam)-s.heads[seam.after.task()])
			if seam.before != nil {
				s.followSigns(d, seam, &list[len(list)-1])
				list[len(list)-2].made = min(list[len(list)-2].made, list[len(list)-1].from)
			}
			w.Phase = traces.Dw
			ready[w] = ready[w] || seam.after.backward
		}
		if len(dws) > 0 {
			return false
		}
		d.actions[k] = list
	}
	return true
}

// followSigns starts an action at the surest sign in its seam, or else after the loss, where counts cannot be trusted.
// Where they can, only a wait for an input that takes most of the seam's time overrules them.
func (s *solution) followSigns(d *division, seam seam, a *action) {
	if !d.varies {
		p := best(seam.low, seam.high, func(p int) float32 { return d.fed[p] * float32(d.pause(p)) })
		if !s.split && d.fed[p] >= sure && 2*d.pause(p) > d.kernels[seam.high].Start-d.kernels[seam.low-1].End {
			a.from, a.latest = p, p
		}
		return
	}
	if t := seam.before.task(); int(t.stage) == s.stages-1 && !t.backward {
		a.from, a.latest = d.stretch(seam, d.lossAt(seam))
		return
	}
	low, _ := d.stretch(seam, 1)
	_, high := d.stretch(seam, d.count(seam)-1)
	surest := float32(sure)
	for p := low; p <= high; p++ {
		if sign := d.sent[p] + d.fed[p]; sign > surest {
			surest, a.from, a.latest = sign, p, p
		}
	}
}

func (s *solution) workOf(p *pass) traces.Work {
	w := traces.Work{Phase: traces.Forward, Stage: p.stage, Microbatch: p.microbatch}
	switch {
	case !p.backward:
	case !s.split:
		w.Phase = traces.Backward
	case s.lazy && p.stage == 0:
		w.Phase = traces.Dw
	default:
		w.Phase = traces.Dx
	}
	return w
}

// dwOrder returns a rank's dw actions that have no anchors: as guessed, or else in the order of their dx.
func (s *solution) dwOrder(d *division) (list []traces.Work) {
	for _, w := range d.order {
		if w.Phase == traces.Dw && !s.holdsAttention(w) {
			list = append(list, w)
		}
	}
	for i := range d.passes {
		if w := s.workOf(&d.passes[i]); w.Phase == traces.Dx && d.order == nil {
			list = append(list, traces.Work{Phase: traces.Dw, Stage: w.Stage, Microbatch: w.Microbatch})
		}
	}
	return list
}

// sure is the least sign that places a cut by itself.
const sure = 0.5

// habit is one thing that the sure cuts show of an action of a stage, or with stage -1 of any.
type habit struct {
	phase traces.Phase
	stage int32
	trait int
}

// The traits: the kernels after an action's last matmul, those before its first, and the op of its first kernel.
const (
	closing = iota
	opening
	opener
)

// habits counts the values seen of each.
type habits map[habit]map[int]int

func (h habits) add(w traces.Work, trait, value int) {
	for _, stage := range [...]int32{w.Stage, -1} {
		key := habit{w.Phase, stage, trait}
		if h[key] == nil {
			h[key] = map[int]int{}
		}
		h[key][value]++
	}
}

// share returns how often a value was seen, from 0 to 1. What only other stages show counts half.
func (h habits) share(w traces.Work, trait, value int) float32 {
	seen, weight := h[habit{w.Phase, w.Stage, trait}], float32(1)
	if seen == nil {
		seen, weight = h[habit{w.Phase, -1, trait}], 0.5
	}
	all := 0
	for _, n := range seen {
		all += n
	}
	return weight * float32(seen[value]) / float32(max(all, 1))
}

// refine picks the place in each stretch. The cuts that a transfer shows teach how each action
// begins and ends, which places the others.
func (s *solution) refine() {
	h := habits{}
	each := func(visit func(d *division, before traces.Work, a *action)) {
		for _, d := range s.ranks {
			for _, list := range d.actions {
				var before traces.Work
				for i := range list {
					visit(d, before, &list[i])
					before = list[i].Work
				}
			}
		}
	}
	each(func(d *division, before traces.Work, a *action) {
		p := best(a.from, a.latest, func(p int) float32 { return d.sent[p] + d.fed[p] })
		if d.sent[p]+d.fed[p] >= sure && a.from < a.latest && before.Phase != traces.Other {
			h.add(before, closing, p-a.from)
			if a.Phase != traces.Other {
				h.add(a.Work, opening, a.latest-p)
				h.add(a.Work, opener, int(d.kernels[p].Op))
			}
		}
	})
	each(func(d *division, before traces.Work, a *action) { a.from = s.place(d, h, before, a) })
	for _, d := range s.ranks {
		for k, list := range d.actions {
			for i := range len(list) - 1 {
				list[i].to = list[i+1].from
			}
			d.actions[k] = s.addEmptyDx(d, list[:len(list)-1])
		}
	}
}

// best returns the first place from low to high with the highest score.
func best(low, high int, score func(p int) float32) int {
	at, most := low, score(low)
	for p := low + 1; p <= high; p++ {
		if n := score(p); n > most {
			at, most = p, n
		}
	}
	return at
}

// place weighs all that speaks for each place at which an action may start. A transfer counts 1, and each habit a little over half.
func (s *solution) place(d *division, h habits, before traces.Work, a *action) int {
	low, high := a.from, a.latest
	turn, longest := -1, time.Duration(1) // turn is where the kernels change direction
	for p := a.from; p < a.latest; p++ {
		longest = max(longest, d.pause(p), d.pause(p+1))
		switch role := d.role(p); {
		case role.backward && before.Phase == traces.Forward && a.Phase != traces.Forward:
			high = min(high, p)
		case role.backward && before.Phase != traces.Other && (a.Phase == traces.Forward || a.Phase == traces.Other):
			low, turn = p+1, p+1
		case role.loss && before.Phase == traces.Forward && p < high:
			low, turn = p+1, p+1
		}
	}
	if int(before.Stage) == s.stages-1 && before.Phase == traces.Forward && turn < 0 {
		turn = d.afterLastCollective(low, high) // Megatron's loss ends with an all-reduce
	}
	return best(low, high, func(p int) float32 {
		score := d.sent[p] + d.fed[p] + 0.1*min(float32(d.pause(p))/float32(longest), 1)
		if p == turn {
			score += 0.35
		}
		if before.Phase != traces.Other {
			score += 0.6 * h.share(before, closing, p-a.from)
		}
		if a.Phase != traces.Other {
			score += 0.6 * h.share(a.Work, opening, a.latest-p)
			if op := d.kernels[p].Op; p == a.from || d.kernels[p-1].Op != op {
				score += 0.4 * h.share(a.Work, opener, int(op))
			}
		}
		return score
	})
}

// afterLastCollective returns the last place from low to high at which a collective has just ended, or else high.
func (d *division) afterLastCollective(low, high int) int {
	i, _ := slices.BinarySearch(d.collectives, d.kernels[high].Start+1)
	if i > 0 && d.collectives[i-1] > d.kernels[low].Start {
		return d.placeAt(d.collectives[i-1])
	}
	return high
}

// addEmptyDx gives a lazy first stage the dx actions that launched nothing: where the guess has them, or else before their dw.
func (s *solution) addEmptyDx(d *division, list []action) []action {
	if !s.lazy {
		return list
	}
	empty := map[traces.Work][]traces.Work{} // by the work that follows
	var pending []traces.Work
	for _, w := range d.order {
		if w.Stage == 0 && w.Phase == traces.Dx {
			pending = append(pending, w)
		} else {
			empty[w], pending = pending, nil
		}
	}
	var all []action
	for _, a := range list {
		if d.order == nil && a.Stage == 0 && a.Phase == traces.Dw {
			empty[a.Work] = []traces.Work{{Phase: traces.Dx, Microbatch: a.Microbatch}}
		}
		for _, w := range empty[a.Work] {
			all = append(all, action{Work: w, from: a.from, to: a.from, made: a.from})
		}
		all = append(all, a)
	}
	return all
}

// irregularity returns the share of actions whose matmuls are not the usual number for their stage and phase.
func (s *solution) irregularity() float64 {
	counts := map[traces.Work]map[int32]int{}
	for _, d := range s.ranks {
		for _, list := range d.actions {
			for _, a := range list {
				a.Microbatch = 0
				if counts[a.Work] == nil {
					counts[a.Work] = map[int32]int{}
				}
				counts[a.Work][d.matmuls[a.to]-d.matmuls[a.from]]++
			}
		}
	}
	all, usual := 0, 0
	for _, byCount := range counts {
		most := 0
		for _, n := range byCount {
			all, most = all+n, max(most, n)
		}
		usual += most
	}
	return 1 - float64(usual)/float64(all)
}

// delay is the least time from an output on one rank to its use on another, each by its own clock.
type delay struct {
	least, waited time.Duration // waited is over the uses that came after a pause, and never if there are none
	pass          time.Duration // the shortest of the passes that use it
}

const never = time.Duration(1 << 61)

// delays returns the delay between each two places of the pipeline that exchange anything.
func (s *solution) delays() map[[2]int]delay {
	type output struct {
		task
		step       int
		microbatch int32
	}
	type source struct {
		place int
		at    time.Duration
	}
	made, delays := map[output]source{}, map[[2]int]delay{}
	each := func(visit func(place int, d *division, a action, o output)) {
		for place, d := range s.ranks {
			for k, list := range d.actions {
				for _, a := range list {
					if a.Phase != traces.Dw {
						visit(place, d, a, output{task{a.Stage, a.Phase != traces.Forward}, d.steps[k].number, a.Microbatch})
					}
				}
			}
		}
	}
	each(func(place int, d *division, a action, o output) {
		made[o] = source{place, d.kernels[max(a.made, 1)-1].End}
	})
	each(func(place int, d *division, a action, o output) {
		o.stage--
		if o.backward {
			o.stage += 2
		}
		from, ok := made[o]
		if !ok || from.place == place {
			return
		}
		key, took := [2]int{from.place, place}, d.kernels[a.from].Start-from.at
		old := cmp.Or(delays[key], delay{never, never, never})
		old.least = min(old.least, took)
		if d.fed[a.from] >= sure || a.from == 0 {
			old.waited = min(old.waited, took)
		}
		if a.from < a.to {
			old.pass = min(old.pass, d.kernels[a.to-1].End-d.kernels[a.from].Start)
		}
		delays[key] = old
	})
	return delays
}

// causal reports whether some setting of the clocks has no action start before its input is made.
// A round trip is the same by any clocks, so none may be negative by more than a cut can be off.
func (s *solution) causal() bool {
	delays := s.delays()
	for pair, there := range delays {
		back, ok := delays[[2]int{pair[1], pair[0]}]
		if !ok || there.least+back.least < -min(there.pass, back.pass)/10 {
			return false
		}
	}
	return len(delays) > 0
}

// strangers finds neighbours whose round trip, less its transfers, has room for a whole stage.
func (s *solution) strangers() (a, b int, found bool) {
	delays := s.delays()
	for place := 1; place < len(s.ranks); place++ {
		there, back := delays[[2]int{place - 1, place}], delays[[2]int{place, place - 1}]
		quickest := never
		for _, lane := range s.ranks[place].transfers {
			for _, call := range lane {
				quickest = min(quickest, call.End-call.Start)
			}
		}
		if max(there.waited, back.waited, back.pass) < never && there.least+back.least-4*quickest > (there.pass+back.pass)*3/4 {
			return s.ranks[place-1].id, s.ranks[place].id, true
		}
	}
	return 0, 0, false
}
