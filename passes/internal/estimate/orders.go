package estimate

import (
	"slices"
	"sync/atomic"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/schedule"
)

// Orders remembers schedules in the form that the planner times. It is safe for concurrent use.
type Orders struct {
	known   profile.Memo[orderKey, orderOrError]
	actions atomic.Int64
}

// maxRemembered bounds the actions that Orders holds, at some 60 bytes each.
const maxRemembered = 4 << 20

type orderKey struct {
	schedule.Kind
	schedule.Shape
}

type orderOrError struct {
	*Order
	err error
}

// Order is a schedule, ready to be timed and to have its memory counted.
type Order struct {
	Schedule *schedule.Schedule
	timer    *schedule.Timer
	ranks    []rankOrder
}

type rankOrder struct {
	stages  []int
	moments []moment // among which is the one at which memory peaks, whatever the stages hold
	most    []int32  // for each stage, the most micro-batches that it has alive, and at least 1
	last    int      // the index in stages of that whose backward ends the rank's step
}

// moment is the start of an action.
type moment struct {
	forward, backward int // the indices in stages of what the action runs, or -1
	// For each stage, the micro-batches between forward and backward; then those between dx and dw.
	alive []int32
}

// Get returns the order of a kind and size.
func (o *Orders) Get(kind schedule.Kind, shape schedule.Shape) (*Order, error) {
	if o.actions.Load() > maxRemembered {
		o.known.Forget()
		o.actions.Store(0)
	}
	r := o.known.Get(orderKey{kind, shape}, func() orderOrError {
		s, err := schedule.Build(kind, shape, &schedule.Costs{Effort: schedule.LowEffort})
		if err != nil {
			return orderOrError{err: err}
		}
		o.actions.Add(int64(len(s.Ranks) * len(s.Ranks[0])))
		built, err := NewOrder(s)
		return orderOrError{built, err}
	})
	return r.Order, r.err
}

// NewOrder prepares s, or says why it is unsound.
func NewOrder(s *schedule.Schedule) (*Order, error) {
	timer, err := schedule.NewTimer(s)
	if err != nil {
		return nil, err
	}
	o := &Order{Schedule: s, timer: timer, ranks: make([]rankOrder, len(s.Ranks))}
	local := make([]int, s.Stages)
	for r, actions := range s.Ranks {
		o.ranks[r].stages = s.Held(r)
		for i, stage := range o.ranks[r].stages {
			local[stage] = i
		}
		o.ranks[r].walk(actions, local)
	}
	return o, nil
}

// walk finds the moments of a rank's actions. Memory is linear in the counts, so of the
// moments of one kind of action it needs only those that are neither below another nor between two.
func (r *rankOrder) walk(actions []schedule.Action, local []int) {
	n := len(r.stages)
	alive := make([]int32, 2*n)
	byKind := make([][]moment, (n+1)*(n+1))
	for _, a := range actions {
		m, back := moment{-1, -1, alive}, a.Work
		if a.Phase == schedule.Forward {
			m.forward, back = local[a.Stage], a.With
		}
		backward := a.Paired || a.Phase != schedule.Forward
		if backward && back.Phase != schedule.Dw {
			m.backward = local[back.Stage]
		}
		if kind := &byKind[(m.forward+1)*(n+1)+m.backward+1]; m.forward >= 0 || m.backward >= 0 {
			*kind = keep(*kind, m)
		}
		if m.forward >= 0 {
			alive[m.forward]++
		}
		if !backward {
			continue
		}
		r.last = local[back.Stage]
		switch back.Phase {
		case schedule.Dx:
			alive[n+r.last]++
			alive[r.last]--
		case schedule.Dw:
			alive[n+r.last]--
		default:
			alive[r.last]--
		}
	}
	r.moments, r.most = slices.Concat(byKind...), make([]int32, n)
	for _, at := range r.moments {
		for i := range r.most {
			r.most[i] = max(r.most[i], at.alive[i], 1)
		}
	}
}

func keep(moments []moment, m moment) []moment {
	for i := len(moments) - 1; i >= 0; i-- {
		if atMost(m.alive, moments[i].alive) {
			return moments
		}
	}
	if n := len(moments); n >= 1 && atMost(moments[n-1].alive, m.alive) || n >= 2 && between(moments[n-2].alive, moments[n-1].alive, m.alive) {
		copy(moments[n-1].alive, m.alive)
		return moments
	}
	m.alive = slices.Clone(m.alive)
	return append(moments, m)
}

func atMost(a, b []int32) bool {
	for i, x := range a {
		if x > b[i] {
			return false
		}
	}
	return true
}

// between reports whether b is on the straight line from a to c.
func between(a, b, c []int32) bool {
	var in, out int32 // the two steps, along the first axis on which either moves
	for i := range a {
		if in == 0 && out == 0 {
			in, out = b[i]-a[i], c[i]-b[i]
		}
		if (b[i]-a[i])*out != (c[i]-b[i])*in {
			return false
		}
	}
	return in*out > 0
}

// Traits reports whether a schedule has dw actions, and pairs.
func Traits(s spec.Schedule) (splits, pairs bool) {
	if s.Order == nil {
		return s.Kind.Splits(), s.Kind.Pairs()
	}
	for _, actions := range s.Order.Ranks {
		for _, a := range actions {
			splits, pairs = splits || a.Phase == schedule.Dw, pairs || a.Paired
		}
	}
	return splits, pairs
}
