package schedule

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Check returns an error if the order is unsound, so that no runtime could carry it out: if an
// action is missing or repeated, a backward is not where its forward was, or ranks wait for each
// other in a cycle. For a file that spells out its sends and receives, it checks those too.
func (s *Schedule) Check() error {
	g, err := newGraph(s)
	if err != nil {
		return err
	}
	if _, err := g.sort(); err != nil {
		return err
	}
	return s.file.checkTransfers(g)
}

// place locates an action in a schedule.
type place struct{ rank, index int32 }

var nowhere = place{-1, -1}

func (p place) String() string { return fmt.Sprintf("rank %d, action %d", p.rank, p.index+1) }

// graph is a schedule with the place of every piece of work.
type graph struct {
	*Schedule
	places [][3]place // by stage and micro-batch: the forward, the backward or dx, and the dw
	// sentAfter, if set, gives the action of its rank after which a piece of work's output leaves.
	sentAfter func(Work) int32
}

var column = [...]int{Forward: 0, Backward: 1, Dx: 1, Dw: 2}

func (g *graph) at(w Work) *place {
	return &g.places[int(w.Stage)*g.Microbatches+int(w.Microbatch)][column[w.Phase]]
}

func (g *graph) action(p place) *Action { return &g.Ranks[p.rank][p.index] }

// spelled returns w with the phase that the order gives it, which may be Dx for Backward.
func (g *graph) spelled(w Work) Work {
	a := g.action(*g.at(w))
	if a.Paired && w.Phase != Forward {
		return a.With
	}
	return a.Work
}

// upstream returns the work of another stage whose output w takes.
func (g *graph) upstream(w Work) (Work, bool) {
	if w.Phase == Forward {
		return Work{Forward, w.Stage - 1, w.Microbatch}, w.Stage > 0
	}
	return Work{Backward, w.Stage + 1, w.Microbatch}, w.Phase != Dw && int(w.Stage) < g.Stages-1
}

// downstream returns the work of another stage that takes w's output.
func (g *graph) downstream(w Work) (Work, bool) {
	if w.Phase == Forward {
		return Work{Forward, w.Stage + 1, w.Microbatch}, int(w.Stage) < g.Stages-1
	}
	return Work{Backward, w.Stage - 1, w.Microbatch}, w.Phase != Dw && w.Stage > 0
}

func (g *graph) sends(rank int, w Work) bool {
	to, ok := g.downstream(w)
	return ok && int(g.at(to).rank) != rank
}

// faults gathers what is wrong with an order, and keeps the first few.
type faults struct {
	lines []string
	total int
}

func (f *faults) add(format string, args ...any) {
	const shown = 10
	f.total++
	if f.total <= shown {
		f.lines = append(f.lines, fmt.Sprintf(format, args...))
	}
}

func (f *faults) err() error {
	if f.total == 0 {
		return nil
	}
	text := strings.Join(f.lines, "\n")
	if more := f.total - len(f.lines); more > 0 {
		text += fmt.Sprintf("\nand %d more", more)
	}
	return errors.New(text)
}

// newGraph finds every piece of work, and checks that each is there once.
func newGraph(s *Schedule) (*graph, error) {
	switch {
	case len(s.Ranks) == 0 || s.Stages < 1 || s.Microbatches < 1:
		return nil, errors.New("the schedule has no actions")
	case s.Stages > MaxForwards/s.Microbatches:
		return nil, fmt.Errorf("%d stages × %d micro-batches is past the limit of %d forwards in a step", s.Stages, s.Microbatches, MaxForwards)
	}
	g := &graph{Schedule: s, places: slices.Repeat([][3]place{{nowhere, nowhere, nowhere}}, s.Stages*s.Microbatches)}
	var f faults
	for r, order := range s.Ranks {
		if len(order) == 0 {
			f.add("rank %d has no actions", r)
		}
		for i := range order {
			g.enter(place{int32(r), int32(i)}, &f)
		}
	}
	for i := range g.places {
		g.checkWork(int32(i/s.Microbatches), int32(i%s.Microbatches), &f)
	}
	return g, f.err()
}

func (g *graph) enter(p place, f *faults) {
	a := g.action(p)
	halves, n := a.halves()
	for h, w := range halves[:n] {
		switch {
		case w.Phase > Dw:
			f.add("%v: there is no phase %d", p, w.Phase)
		case w.Stage < 0 || int(w.Stage) >= g.Stages || w.Microbatch < 0 || int(w.Microbatch) >= g.Microbatches:
			f.add("%v: %v is outside %d stages and %d micro-batches", p, w, g.Stages, g.Microbatches)
		case a.Paired && column[w.Phase] != h:
			f.add("%v: a pair is a forward and then a backward or a dx, and %v is out of place in it", p, w)
		case *g.at(w) != nowhere:
			f.add("%v: %v is repeated; %v is already at %v", p, w, g.spelled(w), *g.at(w))
		default:
			*g.at(w) = p
		}
	}
}

// checkWork checks that a stage does all its work on a micro-batch, on one rank and in order.
func (g *graph) checkWork(stage, mb int32, f *faults) {
	fw, bw, dw := Work{Forward, stage, mb}, Work{Backward, stage, mb}, Work{Dw, stage, mb}
	if *g.at(fw) == nowhere {
		f.add("%v is missing: stage %d never runs the forward of micro-batch %d", fw, stage, mb)
	}
	if *g.at(bw) == nowhere {
		f.add("%v is missing: stage %d never runs the backward of micro-batch %d, as B or as I and W", bw, stage, mb)
		return
	}
	bw = g.spelled(bw)
	g.checkAfter(fw, bw, f)
	switch hasDw := *g.at(dw) != nowhere; {
	case bw.Phase == Dx && !hasDw:
		f.add("%v is missing: %v at %v leaves the weight gradients to it", dw, bw, *g.at(bw))
	case bw.Phase == Backward && hasDw:
		f.add("%v: %v repeats the weight gradients of %v; write %v for that", *g.at(dw), dw, bw, Work{Dx, stage, mb})
	case hasDw:
		g.checkAfter(bw, dw, f)
	}
}

func (g *graph) checkAfter(first, then Work, f *faults) {
	switch a, b := *g.at(first), *g.at(then); {
	case a == nowhere:
	case a.rank != b.rank:
		f.add("%v: %v needs the activations that %v leaves on rank %d", b, then, first, a.rank)
	case b.index < a.index:
		f.add("%v: %v comes before %v, which it needs", b, then, first)
	}
}

// blocker returns the input that the action at p lacks, when each rank has done so many actions.
func (g *graph) blocker(p place, done []int32) (Work, bool) {
	halves, n := g.action(p).halves()
	for _, w := range halves[:n] {
		if in, ok := g.upstream(w); ok {
			from := *g.at(in)
			if g.sentAfter != nil {
				from.index = g.sentAfter(in)
			}
			if from.index >= done[from.rank] {
				return in, true
			}
		}
	}
	return Work{}, false
}

// sort lists the actions so that each follows all that it waits for. A deadlock is an error.
func (g *graph) sort() ([]place, error) {
	total := 0
	done := make([]int32, len(g.Ranks))
	ready := make([]int32, len(g.Ranks))
	waiters := make([][]int32, len(g.Ranks)) // the ranks that are stuck until a rank does more
	for r, order := range g.Ranks {
		total += len(order)
		ready[r] = int32(r)
	}
	sorted := make([]place, 0, total)
	for len(ready) > 0 {
		r, before := ready[len(ready)-1], len(sorted)
		ready = ready[:len(ready)-1]
		for ; int(done[r]) < len(g.Ranks[r]); done[r]++ {
			if in, waits := g.blocker(place{r, done[r]}, done); waits {
				waiters[g.at(in).rank] = append(waiters[g.at(in).rank], r)
				break
			}
			sorted = append(sorted, place{r, done[r]})
		}
		if len(sorted) > before {
			ready, waiters[r] = append(ready, waiters[r]...), waiters[r][:0]
		}
	}
	if len(sorted) < total {
		return nil, g.deadlock(done)
	}
	return sorted, nil
}

// deadlock describes a cycle among the ranks that are stuck after doing so many actions.
func (g *graph) deadlock(done []int32) error {
	var r int32
	for int(done[r]) == len(g.Ranks[r]) {
		r++
	}
	var lines []string
	seen := map[int32]int{}
	for {
		if from, ok := seen[r]; ok {
			return errors.New("deadlock: these actions wait for each other in a cycle\n" + strings.Join(lines[from:], "\n"))
		}
		seen[r] = len(lines)
		p := place{r, done[r]}
		in, _ := g.blocker(p, done)
		r = g.at(in).rank
		line := fmt.Sprintf("  %v on rank %d waits for %v", g.action(p), p.rank, g.spelled(in))
		switch head := (place{r, done[r]}); {
		case g.at(in).index > head.index:
			line += fmt.Sprintf(", which rank %d runs after %v", r, g.action(head))
		case g.at(in).index < head.index:
			line += fmt.Sprintf(", which rank %d sends after %v", r, g.action(head))
		default:
			line += fmt.Sprintf(" on rank %d", r)
		}
		lines = append(lines, line)
	}
}
