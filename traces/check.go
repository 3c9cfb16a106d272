package traces

import (
	"errors"
	"fmt"
	"math"
)

// Check returns the first way in which the timeline breaks the rules that its
// types state. Everything else in this package and its writers relies on them.
func (t *Timeline) Check() error {
	if t.Step < 0 {
		return fmt.Errorf("the step time %v is negative", t.Step)
	}
	if len(t.Ranks) > math.MaxUint16 {
		return fmt.Errorf("%d ranks are more than the limit of %d", len(t.Ranks), math.MaxUint16)
	}
	for i, op := range t.Ops {
		if op.Phase > Update || op.Traffic > Swap {
			return fmt.Errorf("op %d (%q) has an unknown phase or kind of traffic", i, op.Name)
		}
	}
	for i := range t.Ranks {
		if err := t.checkRank(&t.Ranks[i]); err != nil {
			return fmt.Errorf("rank %d: %w", t.Ranks[i].ID, err)
		}
	}
	return nil
}

func (t *Timeline) checkRank(r *Rank) error {
	if r.Begin < 0 {
		return fmt.Errorf("it begins at %v", r.Begin)
	}
	if len(r.Lanes) > math.MaxUint16 {
		return fmt.Errorf("%d lanes are more than the limit of %d", len(r.Lanes), math.MaxUint16)
	}
	for i := range r.Lanes {
		l := &r.Lanes[i]
		if l.Kind > Host {
			return fmt.Errorf("lane %q is of an unknown kind", l.Name)
		}
		for j := range l.Spans {
			if err := t.checkSpan(l, j); err != nil {
				return fmt.Errorf("lane %q: span %d, from %v to %v, %w", l.Name, j, l.Spans[j].Start, l.Spans[j].End, err)
			}
		}
	}
	for i, a := range r.Actions {
		switch {
		case a.Phase > Update || a.With.Phase > Update:
			return fmt.Errorf("action %d has an unknown phase", i)
		case a.Start < 0 || a.End < a.Start:
			return fmt.Errorf("action %v runs from %v to %v", a, a.Start, a.End)
		case i > 0 && a.Start < r.Actions[i-1].End:
			return fmt.Errorf("action %v starts at %v, before %v ends at %v", a, a.Start, r.Actions[i-1], r.Actions[i-1].End)
		}
	}
	for i, x := range r.Tensors {
		switch {
		case x.Class > Workspace || int(x.Op) >= len(t.Ops) || x.Bytes < 0:
			return fmt.Errorf("tensor %d has an unknown class or op, or a negative size", i)
		case x.Died < x.Born:
			return fmt.Errorf("tensor %d dies at %v, before its birth at %v", i, x.Died, x.Born)
		case i > 0 && x.Born < r.Tensors[i-1].Born:
			return fmt.Errorf("tensor %d is born before the one listed before it", i)
		}
	}
	return nil
}

func (t *Timeline) checkSpan(l *Lane, i int) error {
	s := &l.Spans[i]
	switch {
	case s.Op < 0 || int(s.Op) >= len(t.Ops):
		return fmt.Errorf("is of op %d, and there are %d", s.Op, len(t.Ops))
	case s.Start < 0 || s.End < s.Start:
		return errors.New("has a negative start or length")
	case i > 0 && s.Start < l.Spans[i-1].End:
		return fmt.Errorf("starts before the one before it ends at %v", l.Spans[i-1].End)
	case s.Cause == None:
		return nil
	case !t.has(s.Cause):
		return fmt.Errorf("has a cause %v that does not exist", s.Cause)
	}
	switch cause := t.Span(s.Cause); {
	case cause == s:
		return errors.New("is its own cause")
	case cause.End > s.Start && l.Kind != Receive:
		return fmt.Errorf("starts before its cause ends at %v", cause.End)
	}
	return nil
}

func (t *Timeline) has(r Ref) bool {
	return int(r.Rank) < len(t.Ranks) && int(r.Lane) < len(t.Ranks[r.Rank].Lanes) &&
		r.Index >= 0 && int(r.Index) < len(t.Ranks[r.Rank].Lanes[r.Lane].Spans)
}
