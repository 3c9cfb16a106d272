package host

import (
	"cmp"
	"regexp"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// StepPrefix starts the name of the annotation with which PyTorch's profiler marks a step.
const StepPrefix = "ProfilerStep#"

// Annotation is a stretch of time that the program marked on the host.
type Annotation struct {
	Start, End time.Duration
	Name       string
	Marker
	number int32 // of a step
	outer  int   // the latest annotation before it that ends after it, or -1
}

// Marker is a pipeline action, as torch.distributed.pipelining names it.
type Marker struct {
	Kind       string // record.Whole, Send or Receive
	Work, With traces.Work
}

// On returns the marker's work. One that names no stage is of the only stage of its rank.
func (m Marker) On(rank int) traces.Work {
	if m.Work.Stage == record.Unknown {
		m.Work.Stage = int32(min(max(rank, 0), record.MaxIndex))
	}
	return m.Work
}

// ActionName matches an action in the notation of PyTorch's schedule CSV: its stage, verb and micro-batch.
var ActionName = regexp.MustCompile(`^(?:PP:)?(\d{1,6})(F|B|I|W|SEND_F|RECV_F|SEND_B|RECV_B)(\d{1,6})$`)

var (
	pairMarker  = regexp.MustCompile(`^(?:PP:)?\((\w+);(\w+)\)OVERLAP_F_B$`)
	gpipeMarker = regexp.MustCompile(`^(Forward|Backward) (\d{1,6})$`)
)

func parseMarker(name string) (Marker, bool) {
	var stage, verb, microbatch string
	if m := ActionName.FindStringSubmatch(name); m != nil {
		stage, verb, microbatch = m[1], m[2], m[3]
	} else if m := gpipeMarker.FindStringSubmatch(name); m != nil {
		verb, microbatch = m[1], m[2]
	} else if m := pairMarker.FindStringSubmatch(name); m != nil {
		f, okF := parseMarker(m[1])
		b, okB := parseMarker(m[2])
		f.With = b.Work
		return f, okF && okB
	}
	v, ok := record.FindVerb(verb)
	work := traces.Work{Phase: v.Phase, Stage: int32(record.Index(stage)), Microbatch: int32(record.Index(microbatch))}
	return Marker{Kind: v.Kind, Work: work}, ok
}

// Marks is a trace's annotations, by what they mark.
type Marks struct{ steps, Actions, Regions annotations }

// annotations are in order of their start.
type annotations []Annotation

// Sort tells steps, actions and other regions apart.
func Sort(all []Annotation) *Marks {
	slices.SortStableFunc(all, func(a, b Annotation) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End)) })
	m := &Marks{}
	for _, a := range all {
		var isAction bool
		if number, isStep := strings.CutPrefix(a.Name, StepPrefix); isStep {
			a.number = int32(record.Index(number))
			m.steps.add(a)
		} else if a.Marker, isAction = parseMarker(a.Name); isAction {
			m.Actions.add(a)
		} else {
			m.Regions.add(a)
		}
	}
	if len(m.steps) == 0 {
		m.stepsFromActions()
	}
	return m
}

// stepsFromActions starts a step wherever a marker comes round again.
func (m *Marks) stepsFromActions() {
	seen := map[Marker]bool{}
	for i, a := range m.Actions {
		if i == 0 || seen[a.Marker] {
			clear(seen)
			m.steps.add(Annotation{Start: a.Start, number: int32(len(m.steps))})
		}
		seen[a.Marker] = true
		m.steps[len(m.steps)-1].End = a.End + 1
	}
}

func (list *annotations) add(a Annotation) {
	a.outer = len(*list) - 1
	for a.outer >= 0 && (*list)[a.outer].End <= a.End {
		a.outer = (*list)[a.outer].outer
	}
	*list = append(*list, a)
}

// holding returns the index of the innermost annotation that holds a moment, or -1.
func (list annotations) holding(at time.Duration) int {
	i := sort.Search(len(list), func(i int) bool { return list[i].Start > at }) - 1
	for i >= 0 && list[i].End <= at {
		i = list[i].outer
	}
	return i
}

// Step returns the number of the step that holds a moment, or record.Unknown.
func (m *Marks) Step(at time.Duration) int32 {
	if i := m.steps.holding(at); i >= 0 {
		return max(m.steps[i].number, record.Unknown)
	}
	return record.Unknown
}

// Attribute gives each kernel the step, the action and the region under which it was launched.
// It looks across threads, because autograd launches from one that has no annotations.
func (m *Marks) Attribute(f *record.File, rank *record.Rank) {
	if rank.Regions == nil {
		rank.Regions = map[string]record.Tally{}
	}
	actions := make([]record.Action, len(m.Actions))
	for e := range rank.Events.All() {
		if e.Launch == record.Never {
			e.Step = m.Step(e.Start)
			continue
		}
		e.Step = m.Step(e.Launch)
		if j := m.Regions.holding(e.Launch); j >= 0 && f.Ops[e.Op].Class != record.Copy {
			name := m.Regions[j].Name
			rank.Regions[name] = rank.Regions[name].Plus(e.End - e.Start)
		}
		j := m.Actions.holding(e.Launch)
		if j < 0 {
			continue
		}
		switch op, marker := f.Ops[e.Op], m.Actions[j].Marker; {
		case marker.Kind != record.Whole && op.Class == record.Comm:
			op.Kind, op.Traffic = marker.Kind, traces.PP
			e.Op, e.Work = f.Op(op), marker.On(rank.ID)
		case marker.Kind == record.Whole:
			e.Work = marker.On(rank.ID)
			if a := &actions[j]; op.Class == record.Compute && a.Phase == traces.Other {
				*a = record.Action{Action: traces.Action{Start: e.Start, End: e.End, Work: e.Work, With: marker.With}, Step: e.Step}
			} else if op.Class == record.Compute {
				a.Start, a.End = min(a.Start, e.Start), max(a.End, e.End)
			}
		}
	}
	rank.Actions = m.fillEmpty(actions, rank.ID)
}

// fillEmpty keeps the actions that compute. One that launched no kernel,
// as the first stage's dx does not, takes no time where the one before it ended.
func (m *Marks) fillEmpty(actions []record.Action, rank int) []record.Action {
	var kept []record.Action
	for j, a := range actions {
		mark := m.Actions[j]
		if mark.Kind != record.Whole {
			continue
		}
		if a.Phase == traces.Other {
			a.Work, a.With, a.Step, a.Start = mark.On(rank), mark.With, m.Step(mark.Start), mark.Start
			if n := len(kept); n > 0 {
				a.Start = max(a.Start, kept[n-1].End)
			}
			a.End = a.Start
		}
		kept = append(kept, a)
	}
	return kept
}
