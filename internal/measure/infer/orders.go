package infer

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

// guess is a shape of pipeline, and perhaps an order, that may explain the ranks' words.
type guess struct {
	stages, microbatches int
	// orders holds each rank's actions. It is nil with one stage on a rank: the word then gives the order, whatever it is.
	orders [][]traces.Work
	// lazy says that the first stage's dx is empty and its dw is its whole backward, as in PyTorch.
	lazy   bool
	hinted bool
}

// pass is an action that holds attention: a forward, or a backward or dx. first and last are indices of its anchors.
type pass struct {
	stage, microbatch int32
	backward          bool
	first, last       int
}

// Bounds on the search.
const (
	maxChunks  = 16  // stages on a rank
	maxSplits  = 500 // ways to share a rank's layers among them
	maxDecided = 48  // guesses that spell the words, and whose kernels are divided
)

// solve returns the simplest explanation of one pipeline's ranks, or nil. Other copies of it must follow the first's.
func solve(ranks []*rank, hint *traces.Timeline, others []*solution) (best *solution) {
	if slices.ContainsFunc(ranks, func(r *rank) bool { return len(r.steps) == 0 || len(r.transfers) == 0 }) {
		return nil
	}
	if len(others) > 0 {
		return others[0].try(ranks, new(int))
	}
	decided := 0
	for g := range guesses(ranks, hint) {
		s := g.try(ranks, &decided)
		if s != nil && (best == nil || s.irregular < best.irregular/2) {
			best = s
		}
		if best != nil && (best.irregular == 0 || best.hinted) || decided >= maxDecided {
			break
		}
	}
	return best
}

// guesses yields the job's order, and then all others from the fewest stages and micro-batches up.
func guesses(ranks []*rank, hint *traces.Timeline) iter.Seq[guess] {
	common, layers, calls := 0, len(ranks[0].word), 0
	for _, r := range ranks {
		backwards := strings.Count(r.word, "b")
		common, layers = gcd(common, gcd(backwards, len(r.word))), min(layers, backwards)
	}
	for _, lane := range ranks[0].transfers {
		calls += len(lane)
	}
	return func(yield func(guess) bool) {
		// each yields a guess, and for one that splits the backward its lazy form too.
		each := func(g guess) bool {
			lazy := g
			lazy.lazy = true
			return yield(g) && (!g.splits() || yield(lazy))
		}
		if g, ok := fromJob(hint, len(ranks)); ok && !each(g) {
			return
		}
		for _, m := range divisors(common) {
			if m <= calls && !yield(guess{stages: len(ranks), microbatches: m}) {
				return
			}
		}
		for _, otherGroups := range []bool{false, true} {
			for chunks := 2; chunks <= maxChunks; chunks++ {
				for _, m := range divisors(common) {
					if chunks*m > min(layers, 2*calls) {
						break
					}
					for g := range known(schedule.Shape{Ranks: len(ranks), Chunks: chunks, Microbatches: m}, otherGroups) {
						if !each(g) {
							return
						}
					}
				}
			}
		}
	}
}

// known yields the fixed orders of a shape, with their usual group size or with the others.
func known(shape schedule.Shape, otherGroups bool) iter.Seq[guess] {
	return func(yield func(guess) bool) {
		for _, kind := range schedule.Kinds() {
			if kind.Searches() || kind.Pairs() || kind.Chunks() == 1 || otherGroups && !kind.Grouped() {
				continue
			}
			first, last := 0, 0
			if otherGroups {
				first, last = shape.Ranks, min(shape.Microbatches, 4*shape.Ranks)
			}
			for shape.Group = first; shape.Group <= last; shape.Group++ {
				s, err := schedule.Build(kind, shape, nil)
				if err == nil && !yield(fromSchedule(s)) {
					return
				}
			}
		}
	}
}

func fromSchedule(s *schedule.Schedule) guess {
	phases := [...]traces.Phase{schedule.Forward: traces.Forward, schedule.Backward: traces.Backward, schedule.Dx: traces.Dx, schedule.Dw: traces.Dw}
	g := guess{stages: s.Stages, microbatches: s.Microbatches, orders: make([][]traces.Work, len(s.Ranks))}
	for r, actions := range s.Ranks {
		for _, a := range actions {
			g.orders[r] = append(g.orders[r], traces.Work{Phase: phases[a.Phase], Stage: a.Stage, Microbatch: a.Microbatch})
		}
	}
	return g
}

// fromJob reads the order of a compiled job. The kernels of a woven pair cannot be told apart.
func fromJob(t *traces.Timeline, ranks int) (guess, bool) {
	if t == nil || len(t.Ranks) != ranks {
		return guess{}, false
	}
	g := guess{hinted: true, orders: make([][]traces.Work, ranks)}
	for r, rank := range t.Ranks {
		for _, a := range rank.Actions {
			if a.With.Phase != traces.Other {
				return guess{}, false
			}
			if a.Stage >= 0 {
				g.orders[r] = append(g.orders[r], a.Work)
				g.stages, g.microbatches = max(g.stages, int(a.Stage)+1), max(g.microbatches, int(a.Microbatch)+1)
			}
		}
	}
	return g, g.microbatches > 0
}

func (g *guess) splits() bool {
	return slices.ContainsFunc(g.orders, func(order []traces.Work) bool {
		return slices.ContainsFunc(order, func(w traces.Work) bool { return w.Phase == traces.Dw })
	})
}

// holdsAttention reports whether a work of the guess's order has anchors.
func (g *guess) holdsAttention(w traces.Work) bool {
	if g.lazy && w.Stage == 0 {
		return w.Phase != traces.Dx
	}
	return w.Phase != traces.Dw
}

// try returns the guess worked out, or nil if it does not explain the ranks. It counts the costly tries.
func (g guess) try(ranks []*rank, decided *int) *solution {
	s := &solution{guess: g}
	for place, r := range ranks {
		d := &division{rank: r}
		if g.orders == nil {
			d.passes = readPasses(r.word, int32(place), g.microbatches)
		} else {
			d.order = g.orders[place]
			d.passes = g.fitPasses(r, d.order)
		}
		if d.passes == nil {
			return nil
		}
		s.ranks = append(s.ranks, d)
	}
	*decided++
	if !s.divide() || !s.causal() {
		return nil
	}
	return s
}

// readPasses reads the word of a rank that holds one stage. It starts from the end, since a backward ends
// with a backward anchor but may begin with forward ones that it recomputes.
func readPasses(word string, stage int32, microbatches int) []pass {
	layers := strings.Count(word, "b") / microbatches
	inBackward := len(word)/microbatches - layers
	var passes []pass
	forwards, backwards := microbatches, microbatches // that are still to be read
	for end := len(word); end > 0; {
		p, length, want, left := pass{stage: stage, last: end - 1}, layers, 0, &forwards
		if word[end-1] == 'b' {
			p.backward, length, want, left = true, inBackward, layers, &backwards
		}
		*left--
		if length > end || *left < 0 || forwards < backwards || strings.Count(word[end-length:end], "b") != want {
			return nil
		}
		end -= length
		p.first, p.microbatch = end, int32(*left)
		passes = append(passes, p)
	}
	slices.Reverse(passes)
	return passes
}

// fitPasses finds how many layers each stage of an order must have to spell a rank's word. Of several
// answers it takes the one whose passes most often end where a transfer starts or ends.
func (g *guess) fitPasses(r *rank, order []traces.Work) (best []pass) {
	var passes []pass
	chunks := map[int32]int{}
	turns := 0
	for _, w := range order {
		if !g.holdsAttention(w) {
			continue
		}
		if _, ok := chunks[w.Stage]; !ok {
			chunks[w.Stage] = len(chunks)
		}
		p := pass{stage: w.Stage, microbatch: w.Microbatch, backward: w.Phase != traces.Forward}
		if n := len(passes); n > 0 && p.backward && !passes[n-1].backward {
			turns++
		}
		passes = append(passes, p)
	}
	backwards := strings.Count(r.word, "b")
	recomputes := 2*backwards < len(r.word)
	if backwards%g.microbatches != 0 || !recomputes && turns != strings.Count(r.word, "fb") {
		return nil
	}
	var marks []float32 // after each anchor
	var most float32
	for layers := range shares(backwards/g.microbatches, len(chunks)) {
		if !spell(r.word, passes, chunks, layers) {
			continue
		}
		if marks == nil {
			marks = r.marksAfterAnchors(len(passes))
		}
		var sum float32
		for _, p := range passes {
			sum += marks[p.last]
		}
		if best == nil || sum > most+0.5 {
			best, most = slices.Clone(passes), sum
		}
	}
	return best
}

// spell gives each pass its anchors, and reports whether they make the word.
func spell(word string, passes []pass, chunks map[int32]int, layers []int) bool {
	inBackward := make([]int, len(layers))
	at := 0
	for i := range passes {
		p := &passes[i]
		chunk := chunks[p.stage]
		p.first = at
		for left := layers[chunk]; left > 0; at++ {
			if at == len(word) || word[at] == 'b' && !p.backward {
				return false
			}
			if word[at] == 'b' || !p.backward {
				left--
			}
		}
		p.last = at - 1
		if p.backward {
			inBackward[chunk] = cmp.Or(inBackward[chunk], at-p.first)
			if inBackward[chunk] != at-p.first {
				return false
			}
		}
	}
	return at == len(word)
}

// marksAfterAnchors returns the strongest sign of a transfer between each anchor and the next.
func (r *rank) marksAfterAnchors(passes int) []float32 {
	anchors, signs := r.steps[0].anchors, r.signsOf(passes)
	marks := make([]float32, len(anchors))
	for i := range len(anchors) - 1 {
		for p := anchors[i].last + 1; p <= anchors[i+1].first; p++ {
			if r.matmuls[p] > r.matmuls[anchors[i].last] && r.matmuls[p] < r.matmuls[anchors[i+1].first] {
				marks[i] = max(marks[i], signs.sent[p], signs.fed[p])
			}
		}
	}
	return marks
}

// shares yields up to maxSplits ways to share layers among chunks, the most even first. It reuses the slice.
func shares(layers, chunks int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		list, budget, mean := make([]int, chunks), maxSplits, layers/max(chunks, 1)
		// fill shares what is left among the chunks from i on, so that they lie off the mean by exactly off in all.
		var fill func(i, left, off int) bool
		fill = func(i, left, off int) bool {
			if i == chunks {
				if left != 0 || off != 0 {
					return true
				}
				budget--
				return yield(list) && budget > 0
			}
			// The rest must lie above the mean by over and below it by under, and each keeps a layer.
			over := (off + left - mean*(chunks-i)) / 2
			if under := off - over; over < 0 || under < 0 || under > (mean-1)*(chunks-i-min(over, 1)) {
				return true
			}
			for list[i] = max(mean-off, 1); list[i] <= mean+off; list[i]++ {
				if !fill(i+1, left-list[i], off-abs(list[i]-mean)) {
					return false
				}
			}
			return true
		}
		for off := layers - mean*chunks; mean > 0 && off <= min(2*layers, maxSplits); off += 2 {
			if !fill(0, layers, off) {
				return
			}
		}
	}
}

func abs(n int) int { return max(n, -n) }
