package schedule

// The fixed orders in which a rank holds two stages that micro-batches cross in opposite directions.

// The two sides of such a rank.
const (
	near = iota // the stage that micro-batches reach first
	far
)

// script writes a rank's order from calls that name only a phase and a side. The patterns need
// some least number of micro-batches. With fewer, it drops the work of those that do not exist,
// which leaves a sound order.
type script struct {
	stage      [2]int
	first, end [2]int    // each side's micro-batches
	done       [2][3]int // each side's forwards, backwards and dw actions so far
	late       []Work    // dx actions whose dw is still to come, oldest first
	order      []Action
}

func vScript(sh Shape, rank int) *script {
	m := sh.Microbatches
	return &script{stage: [2]int{rank, 2*sh.Ranks - 1 - rank}, end: [2]int{m, m}, order: make([]Action, 0, 6*m)}
}

// next returns a side's next piece of work in a phase, with a micro-batch of -1 if it is dropped.
func (s *script) next(phase Phase, side int) Work {
	n := &s.done[side][column[phase]]
	mb := s.first[side] + *n
	*n++
	if mb >= s.end[side] {
		mb = -1
	}
	return Work{phase, int32(s.stage[side]), int32(mb)}
}

func (s *script) add(w Work) {
	if w.Microbatch >= 0 {
		s.order = append(s.order, Action{Work: w})
	}
}

func (s *script) run(side int, phases ...Phase) {
	for _, phase := range phases {
		s.add(s.next(phase, side))
	}
}

// pair overlaps a forward on one side with a backward on the other.
func (s *script) pair(forwardSide int) {
	f, b := s.next(Forward, forwardSide), s.next(Backward, 1-forwardSide)
	if f.Microbatch < 0 || b.Microbatch < 0 {
		s.add(f)
		s.add(b)
		return
	}
	s.order = append(s.order, Action{Work: f, With: b, Paired: true})
}

// backward runs a whole backward or, if split, a dx whose dw is left for catchUp.
func (s *script) backward(side int, split bool) {
	if !split {
		s.run(side, Backward)
		return
	}
	w := s.next(Dx, side)
	s.add(w)
	s.late = append(s.late, w)
}

func (s *script) catchUp() {
	w := s.late[0]
	s.late = s.late[1:]
	w.Phase = Dw
	s.add(w)
}

// zbV is ZB-V of arXiv 2401.10241 in the order that PyTorch gives it, which assumes equal times.
func zbV(sh Shape, rank int) []Action {
	s, p := vScript(sh, rank), sh.Ranks
	m := max(sh.Microbatches, 2*p-1)
	for range 2*(p-rank) - 1 {
		s.run(near, Forward)
	}
	for range rank {
		s.run(far, Forward)
		s.run(near, Forward)
	}
	for range p - rank {
		s.run(far, Forward, Dx, Dw)
	}
	for range m - p {
		s.run(near, Forward, Dx, Dw)
		s.run(far, Forward, Dx, Dw)
	}
	for range rank {
		s.run(near, Dx)
		s.run(far, Dx)
	}
	for range p - rank {
		s.run(near, Dx, Dw)
	}
	for _, side := range []int{far, near} {
		for range rank {
			s.run(side, Dw)
		}
	}
	return s.order
}

func dualPipeV(sh Shape, rank int) []Action {
	return vScript(sh, rank).dual(sh.Ranks, rank, sh.Microbatches)
}

// dualPipe is two DualPipeV orders back to back, each on half the ranks and half the micro-batches.
func dualPipe(sh Shape, rank int) []Action {
	p, m := sh.Ranks, sh.Microbatches
	half, depth := (m+1)/2, min(rank, p-1-rank)
	s := &script{stage: [2]int{depth, p - 1 - depth}, first: [2]int{0, half}, end: [2]int{half, m}}
	if rank != depth {
		s.first, s.end = [2]int{half, 0}, [2]int{m, half}
	}
	return s.dual(p/2, depth, half)
}

// dual writes the eight phases of DeepSeek's order (arXiv 2412.19437) for rank r of p.
func (s *script) dual(p, r, m int) []Action {
	inner := p - 1 - r // ranks between this one and the turn
	for range 2 * inner {
		s.run(near, Forward)
	}
	for range r + 1 {
		s.run(near, Forward)
		s.run(far, Forward)
	}
	for range inner {
		s.backward(far, true)
		s.catchUp()
		s.run(far, Forward)
	}
	for i := range max(m-2*p, 0) + r + 1 {
		if i == 0 && inner == 0 { // apart, so that the first gradient leaves sooner
			s.run(near, Forward)
			s.run(far, Backward)
		} else {
			s.pair(near)
		}
		s.pair(far)
	}
	for range inner {
		s.run(far, Backward)
		s.pair(far)
	}
	for i := range 2 * (r + 1) { // the later half of these are split
		s.backward(1-i%2, i > r)
	}
	for range inner {
		s.catchUp()
		s.backward(near, true)
	}
	for range r + 1 {
		s.catchUp()
	}
	return s.order
}
