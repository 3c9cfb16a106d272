package chart

import (
	"cmp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// track is things in time order that do not overlap: a rank's actions, or a lane's spans.
type track interface {
	Len() int
	Bounds(i int) (start, end time.Duration)
	near(t time.Duration) int // an item no later than the first that ends after t
	ink(i int) paint.Ink
	labels(i int) []string // longest first
}

// seek returns the first item from index from on that ends after t, or Len.
func seek(k track, from int, t time.Duration) int {
	after := func(i int) bool { _, end := k.Bounds(i); return end > t }
	n, stride := k.Len(), 1
	from = max(from, k.near(t))
	for from+stride <= n && !after(from+stride-1) {
		from, stride = from+stride, stride*4
	}
	return from + sort.Search(min(stride, n-from), func(i int) bool { return after(from + i) })
}

// spans is a lane with running totals, so that its busy time between any two moments is a look-up.
type spans struct {
	rank   *Rank
	kind   traces.LaneKind
	list   []traces.Span
	totals []time.Duration // totals[i] is the length of the spans before span i×totalEvery
	busy   time.Duration
	// starts[i] is the first span to end after i×slot. It cuts a search
	// to a few steps, however many spans there are.
	starts []int32
	slot   time.Duration

	byPhase bool
}

const totalEvery = 8

func newSpans(r *Rank, kind traces.LaneKind, list []traces.Span) *spans {
	s := &spans{rank: r, kind: kind, list: list, totals: make([]time.Duration, len(list)/totalEvery+1)}
	if len(list) == 0 {
		return s
	}
	s.slot, s.starts = list[len(list)-1].End/time.Duration(len(s.totals))+1, make([]int32, 0, len(s.totals)+1)
	for i := range list {
		for time.Duration(len(s.starts))*s.slot < list[i].End {
			s.starts = append(s.starts, int32(i))
		}
		s.busy += list[i].End - list[i].Start
		if (i+1)%totalEvery == 0 {
			s.totals[(i+1)/totalEvery] = s.busy
		}
	}
	return s
}

func (s *spans) near(t time.Duration) int {
	if len(s.starts) == 0 || t < 0 {
		return 0
	}
	return int(s.starts[min(t/s.slot, time.Duration(len(s.starts)-1))])
}

// merge lays the compute streams of a measured rank into one, cutting off what overlaps.
func merge(lanes [][]traces.Span) []traces.Span {
	if len(lanes) == 1 {
		return lanes[0]
	}
	all := slices.Concat(lanes...)
	slices.SortStableFunc(all, func(a, b traces.Span) int { return cmp.Compare(a.Start, b.Start) })
	merged := all[:0]
	for _, s := range all {
		if n := len(merged); n > 0 {
			s.Start = max(s.Start, merged[n-1].End)
		}
		if s.End > s.Start {
			merged = append(merged, s)
		}
	}
	return merged
}

func (s *spans) Len() int                                { return len(s.list) }
func (s *spans) Bounds(i int) (start, end time.Duration) { return s.list[i].Start, s.list[i].End }

// busyUntil returns the time spent in spans before t, given the first span that ends after t.
func (s *spans) busyUntil(i int, t time.Duration) time.Duration {
	total := s.totals[i/totalEvery]
	for j := i / totalEvery * totalEvery; j < i; j++ {
		total += s.list[j].End - s.list[j].Start
	}
	if i < len(s.list) {
		total += max(t-s.list[i].Start, 0)
	}
	return total
}

var trafficInks = [...]paint.Ink{
	traces.NoTraffic: paint.Comm, traces.TP: paint.TP, traces.CP: paint.CP, traces.EP: paint.EP,
	traces.PP: paint.PP, traces.DP: paint.DP, traces.Swap: paint.Copy,
}

func (s *spans) ink(i int) paint.Ink {
	op := &s.rank.ops[s.list[i].Op]
	switch {
	case s.kind == traces.Host:
		return paint.Host
	case s.kind == traces.Compute, s.byPhase && op.Phase != traces.Other:
		return s.rank.ink(op.Phase, op.Stage)
	case s.kind == traces.Copy:
		return paint.Copy
	}
	return trafficInks[op.Traffic]
}

// labels offers the op's path, or a kernel's qualified name, and then ever shorter ends of it.
func (s *spans) labels(i int) []string {
	name := ShortName(s.rank.ops[s.list[i].Op].Name)
	labels := []string{name}
	for {
		_, rest, ok := strings.Cut(name, "/")
		if !ok {
			_, rest, _ = strings.Cut(name, "::")
		}
		if rest == "" {
			return labels
		}
		labels, name = append(labels, rest), rest
	}
}

// ShortName cuts the result type and the parameters off a C++ kernel's name, and leaves other names alone.
func ShortName(name string) string {
	short, isCpp := strings.CutPrefix(name, "void ")
	short = strings.ReplaceAll(short, "(anonymous namespace)::", "")
	if i := strings.IndexAny(short, "<("); i > 0 && (isCpp || strings.HasSuffix(short, ")") && !strings.Contains(short[:i], " ")) {
		return short[:i]
	}
	return short
}

type actions struct{ rank *Rank }

func (a actions) Len() int               { return len(a.rank.actions) }
func (a actions) near(time.Duration) int { return 0 }

func (a actions) Bounds(i int) (start, end time.Duration) {
	return a.rank.actions[i].Start, a.rank.actions[i].End
}

func (a actions) ink(i int) paint.Ink {
	action := &a.rank.actions[i]
	if action.With.Phase != traces.Other {
		return paint.Woven + a.rank.shade(action.Stage)
	}
	return a.rank.ink(action.Phase, action.Stage)
}

func (a actions) labels(i int) []string {
	action := &a.rank.actions[i]
	if action.Microbatch < 0 {
		return []string{action.Phase.String(), letter(action.Phase)}
	}
	number := strconv.Itoa(int(action.Microbatch))
	short := letter(action.Phase) + number
	stage := " stage " + strconv.Itoa(int(action.Stage))
	if with := action.With; with.Phase != traces.Other {
		other := letter(with.Phase) + strconv.Itoa(int(with.Microbatch))
		return []string{short + stage + " + " + other + " stage " + strconv.Itoa(int(with.Stage)), short + "+" + other, number}
	}
	return []string{short + stage, short, number}
}

// letter follows PyTorch's schedule CSV, where I is dx and W is dw.
func letter(p traces.Phase) string { return "KFBIWRU"[p : p+1] }
