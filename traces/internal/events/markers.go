package events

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

const stepPrefix = "ProfilerStep#"

// annotation is a span that the program marked on the host.
type annotation struct {
	start, end time.Duration
	name       string
	marker
	number int32 // of a step
	outer  int   // the latest annotation before it that ends after it, or -1
}

// marker is a pipeline action, as torch.distributed.pipelining names it.
type marker struct {
	kind       string // record.Whole, Send or Receive
	work, with traces.Work
}

// on returns the marker's work. One that names no stage is of the only stage of its rank.
func (m marker) on(rank int) traces.Work {
	if m.work.Stage == record.Unknown {
		m.work.Stage = int32(min(max(rank, 0), record.MaxIndex))
	}
	return m.work
}

var (
	csvMarker   = regexp.MustCompile(`^(?:PP:)?(\d{1,6})(F|B|I|W|SEND_F|RECV_F|SEND_B|RECV_B)(\d{1,6})$`)
	pairMarker  = regexp.MustCompile(`^(?:PP:)?\((\w+);(\w+)\)OVERLAP_F_B$`)
	gpipeMarker = regexp.MustCompile(`^(Forward|Backward) (\d{1,6})$`)
)

func parseMarker(name string) (marker, bool) {
	var stage, verb, microbatch string
	if m := csvMarker.FindStringSubmatch(name); m != nil {
		stage, verb, microbatch = m[1], m[2], m[3]
	} else if m := gpipeMarker.FindStringSubmatch(name); m != nil {
		verb, microbatch = m[1], m[2]
	} else if m := pairMarker.FindStringSubmatch(name); m != nil {
		f, okF := parseMarker(m[1])
		b, okB := parseMarker(m[2])
		f.with = b.work
		return f, okF && okB
	}
	v, ok := record.FindVerb(verb)
	work := traces.Work{Phase: v.Phase, Stage: int32(record.Index(stage)), Microbatch: int32(record.Index(microbatch))}
	return marker{kind: v.Kind, work: work}, ok
}

// marks is a trace's annotations, by what they mark.
type marks struct{ steps, actions, regions annotations }

// annotations are in order of their start.
type annotations []annotation

func sortAnnotations(all []annotation) *marks {
	slices.SortStableFunc(all, func(a, b annotation) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end)) })
	m := &marks{}
	for _, a := range all {
		var isAction bool
		if number, isStep := strings.CutPrefix(a.name, stepPrefix); isStep {
			a.number = int32(record.Index(number))
			m.steps.add(a)
		} else if a.marker, isAction = parseMarker(a.name); isAction {
			m.actions.add(a)
		} else {
			m.regions.add(a)
		}
	}
	if len(m.steps) == 0 {
		m.stepsFromActions()
	}
	return m
}

// stepsFromActions starts a step wherever a marker comes round again.
func (m *marks) stepsFromActions() {
	seen := map[marker]bool{}
	for i, a := range m.actions {
		if i == 0 || seen[a.marker] {
			clear(seen)
			m.steps.add(annotation{start: a.start, number: int32(len(m.steps))})
		}
		seen[a.marker] = true
		m.steps[len(m.steps)-1].end = a.end + 1
	}
}

func (list *annotations) add(a annotation) {
	a.outer = len(*list) - 1
	for a.outer >= 0 && (*list)[a.outer].end <= a.end {
		a.outer = (*list)[a.outer].outer
	}
	*list = append(*list, a)
}

// holding returns the index of the innermost annotation that holds a moment, or -1.
func (list annotations) holding(at time.Duration) int {
	i := sort.Search(len(list), func(i int) bool { return list[i].start > at }) - 1
	for i >= 0 && list[i].end <= at {
		i = list[i].outer
	}
	return i
}

func (m *marks) step(at time.Duration) int32 {
	if i := m.steps.holding(at); i >= 0 {
		return max(m.steps[i].number, record.Unknown)
	}
	return record.Unknown
}
