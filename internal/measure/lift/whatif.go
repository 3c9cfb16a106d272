package lift

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

// WhatIf is the changes to make to a measured pipeline. They are made in the order of its fields.
type WhatIf struct {
	Ideal bool // no stragglers: every op takes its kind's typical time
	// The stages share the model's time evenly; every micro-batch takes its stage's mean.
	EvenStages, EvenMicrobatches bool
	Scales                       []Scale

	// Each of these stays as it was recorded if it is zero.
	Schedule          schedule.Kind
	VPP, Microbatches int
	// Dx and Dw are the shares of a whole backward's time that they take when it is split; half each if zero.
	Dx, Dw float64
}

func (w *WhatIf) reorders() bool { return w.Schedule != "" || w.VPP > 0 || w.Microbatches > 0 }

func (w *WhatIf) changes() bool {
	return w.Ideal || w.EvenStages || w.EvenMicrobatches || len(w.Scales) > 0 || w.reorders()
}

// Scale multiplies the time of the work that a selector picks.
type Scale struct {
	text        string
	stage, rank int    // -1 for any
	phase       string // or "", or compute, transfer or update
	kind        string // of kernel, or the name of a chore, or ""
	link        []int  // the ranks at its ends, or nil
	factor      float64
}

var (
	numbered    = regexp.MustCompile(`^(stage|rank)[ :=_-]?(\d{1,7})$`)
	linkTerm    = regexp.MustCompile(`^link[ :=_]?(\d{1,7})-(\d{1,7})$`)
	phaseWords  = []string{"forward", "backward", "dx", "dw", "compute", "transfer", "update"}
	scaleSyntax = "SELECTOR=FACTOR, such as stage3=0.8, rank2/backward=0.9, transfer=0 or matmul=0.5"
)

// ParseScale reads SELECTOR=FACTOR. A selector is any of stageN, rankN, a phase and a kind of op, joined by slashes; or linkA-B.
func ParseScale(s string) (Scale, error) {
	i := strings.LastIndexByte(s, '=')
	if i <= 0 {
		return Scale{}, fmt.Errorf("%s is not %s", text.Quote(s), scaleSyntax)
	}
	factor, err := text.Number(s[i+1:])
	if err != nil || factor < 0 || factor > 1000 {
		return Scale{}, fmt.Errorf("in %s the factor multiplies a time, and must be a number from 0 to 1000", text.Quote(s))
	}
	sc := Scale{text: s, stage: -1, rank: -1, factor: factor}
	if m := linkTerm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(s[:i]))); m != nil {
		a, _ := strconv.Atoi(m[1])
		b, _ := strconv.Atoi(m[2])
		sc.link = []int{a, b}
		return sc, nil
	}
	for term := range strings.SplitSeq(strings.ToLower(s[:i]), "/") {
		term = strings.TrimSpace(term)
		m := numbered.FindStringSubmatch(term)
		switch {
		case m != nil && m[1] == "stage" && sc.stage < 0:
			sc.stage, _ = strconv.Atoi(m[2])
		case m != nil && m[1] == "rank" && sc.rank < 0:
			sc.rank, _ = strconv.Atoi(m[2])
		case slices.Contains(phaseWords, term) && sc.phase == "":
			sc.phase = term
		case m == nil && term != "" && sc.kind == "" && !slices.Contains(phaseWords, term):
			sc.kind = term
		default:
			return Scale{}, fmt.Errorf("%s has an empty term, or two of a sort; write %s, and repeat --scale for more", text.Quote(s), scaleSyntax)
		}
	}
	return sc, nil
}

func (sc *Scale) picks(w traces.Work) bool {
	return (sc.stage < 0 || sc.stage == int(w.Stage)) &&
		(sc.phase == "" || sc.phase == "compute" || sc.phase == w.Phase.String() || sc.phase == "backward" && w.Phase != traces.Forward)
}

// clone copies a pipeline, so that the copy's times can be changed.
func (p *Pipeline) clone(steps ...*step) *Pipeline {
	q := *p
	q.steps, q.assumptions = nil, nil
	for _, s := range steps {
		c := *s
		c.workers = slices.Clone(s.workers)
		for i := range c.workers {
			w := &c.workers[i]
			w.pieces, w.before, w.after, w.transfers = slices.Clone(w.pieces), slices.Clone(w.before), slices.Clone(w.after), maps.Clone(w.transfers)
		}
		q.steps = append(q.steps, &c)
	}
	return &q
}

func (p *Pipeline) change(w *WhatIf) (*Pipeline, error) {
	q := p.clone(p.steps...)
	if w.Ideal {
		q.idealise()
	}
	if w.EvenStages {
		q.evenStages()
	}
	if w.EvenMicrobatches {
		q.evenMicrobatches()
	}
	for _, sc := range w.Scales {
		if !q.scale(sc) {
			return nil, fmt.Errorf("--scale %s picks nothing in this trace, %s", text.Printable(sc.text), p.lacks(sc))
		}
	}
	if !p.keepsOrder(w) {
		return q, q.reorder(w)
	}
	return q, nil
}

// keepsOrder reports whether a what-if asks for the order that was recorded.
func (p *Pipeline) keepsOrder(w *WhatIf) bool {
	if w.Schedule != "" {
		if _, shape := p.target(w); w.Schedule != p.kind || w.Dx+w.Dw > 0 || shape.Chunks > 0 && shape.Chunks*p.ranks != p.stages {
			return false
		}
	}
	return (w.VPP == 0 || w.VPP*p.ranks == p.stages) && (w.Microbatches == 0 || w.Microbatches == p.steady()[0].microbatches)
}

// lacks says why a scale picks nothing.
func (p *Pipeline) lacks(sc Scale) string {
	var ranks []int
	for _, w := range p.steps[0].workers {
		ranks = append(ranks, p.trace.Ranks[w.rank].ID)
	}
	switch {
	case sc.link != nil:
		return "which times no transfer between those two ranks"
	case sc.rank >= 0 && !slices.Contains(ranks, sc.rank):
		return fmt.Sprintf("which has no rank %d; its ranks lie between %d and %d", sc.rank, slices.Min(ranks), slices.Max(ranks))
	case sc.stage >= p.stages || sc.kind != "":
	case (sc.phase == "dx" || sc.phase == "dw") && slices.Max(p.stageMeans()[traces.Dw]) == 0:
		return "whose backwards are whole; scale backward, or give --split with a --schedule that splits them"
	case sc.phase == "transfer" && !p.recorded:
		return "which does not time its transfers; transfer=FACTOR alone scales the latency fitted to all of them"
	case sc.phase == "update" && sc.stage >= 0:
		return "where an update belongs to a rank and not to a stage; write rankN/update"
	case sc.phase == "update":
		return "which records no optimizer or gradient sync there"
	}
	return fmt.Sprintf("which has stages 0 to %d. %s", p.stages-1, text.Choices(sc.kind, p.selectors()))
}

func (p *Pipeline) selectors() []string {
	words := map[string]bool{}
	for _, op := range p.trace.Ops {
		if op.Stage >= 0 && op.Phase != traces.Update && op.Traffic == traces.NoTraffic && op.Kind != "action" {
			words[op.Kind] = true
		}
	}
	for _, w := range p.steps[0].workers {
		for c := range w.chores {
			words[text.Printable(c.name)] = true
		}
	}
	return slices.Concat([]string{"stageN", "rankN"}, phaseWords, slices.Sorted(maps.Keys(words)))
}

// chores yields all of a worker's chores.
func (w *worker) chores(yield func(*chore) bool) {
	for _, list := range [][]chore{w.before, w.after} {
		for i := range list {
			if !yield(&list[i]) {
				return
			}
		}
	}
}

func times(d time.Duration, factor float64) time.Duration {
	return time.Duration(float64(d)*factor + 0.5)
}

// scale applies sc, and reports whether it picked anything.
func (p *Pipeline) scale(sc Scale) (picked bool) {
	if sc.link != nil {
		return p.scaleLink(sc)
	}
	if sc.phase == "transfer" && !p.recorded && sc.stage < 0 && sc.rank < 0 && sc.kind == "" {
		p.overheads.latency = [2]time.Duration{times(p.overheads.latency[0], sc.factor), times(p.overheads.latency[1], sc.factor)}
		return true
	}
	for _, s := range p.steps {
		for i := range s.workers {
			if w := &s.workers[i]; sc.rank < 0 || sc.rank == p.trace.Ranks[w.rank].ID {
				picked = p.scaleWorker(w, sc) || picked
			}
		}
	}
	return picked
}

func (p *Pipeline) scaleLink(sc Scale) (picked bool) {
	for _, s := range p.steps {
		for _, l := range p.links(s) {
			transfers := s.workers[l.to.worker].transfers
			if d, ok := transfers[l.input]; ok && slices.Contains(sc.link, p.id(l.from.worker)) && slices.Contains(sc.link, p.id(l.to.worker)) {
				transfers[l.input], picked = times(d, sc.factor), true
			}
		}
	}
	return picked
}

func (p *Pipeline) scaleWorker(w *worker, sc Scale) (picked bool) {
	for m, d := range w.transfers {
		if sc.phase == "transfer" && sc.kind == "" && (sc.stage < 0 || sc.stage == int(m.stage)) {
			w.transfers[m], picked = times(d, sc.factor), true
		}
	}
	for c := range w.chores {
		if sc.stage < 0 && (sc.phase == "update" && sc.kind == "" || (sc.phase == "update" || sc.phase == "") && sc.kind == c.name) {
			c.time, picked = times(c.time, sc.factor), true
		}
	}
	for i := range w.pieces {
		piece := &w.pieces[i]
		part := time.Duration(0)
		for work := range piece.works {
			if sc.picks(work) {
				part, picked = part+piece.timeOf(work), picked || sc.kind == ""
			}
		}
		if sc.kind != "" && part > 0 {
			part = times(part, p.shareOf(sc.kind, w, piece))
			picked = picked || part > 0
		}
		piece.time += times(part, sc.factor) - part
	}
	return picked
}

// timeOf returns a work's part of a piece's time. Of a pair that was timed as one, the forward has a third.
func (p *piece) timeOf(w traces.Work) time.Duration {
	switch {
	case p.With.Phase == traces.Other:
		return p.time
	case w == p.Work:
		return p.time / 3
	}
	return p.time - p.time/3
}

// shareOf returns the share of a piece that kernels of a kind took, as it was recorded.
func (p *Pipeline) shareOf(kind string, w *worker, piece *piece) float64 {
	var sum time.Duration
	for _, lane := range p.trace.Ranks[w.rank].Lanes {
		if lane.Kind != traces.Compute {
			continue
		}
		for _, s := range lane.Spans[lane.Search(piece.Start-w.offset):] {
			if s.Start >= piece.End-w.offset {
				break
			} else if p.trace.Ops[s.Op].Kind == kind {
				sum += s.End - s.Start
			}
		}
	}
	return min(float64(sum)/float64(max(piece.recorded, 1)), 1)
}

// workTimes returns the time of each of a worker's works.
func (w *worker) workTimes() map[traces.Work]time.Duration {
	sums := make(map[traces.Work]time.Duration, len(w.pieces))
	for i := range w.pieces {
		for work := range w.pieces[i].works {
			sums[work] += w.pieces[i].timeOf(work)
		}
	}
	return sums
}

// idealise follows "Understanding Stragglers in Large Model Training Using What-if Analysis" (OSDI 2025): compute
// takes its mean, since work can be moved but not removed, and a transfer its median, since a slow one is a fault.
func (p *Pipeline) idealise() {
	type kind struct {
		name     string
		computes bool
	}
	samples := map[kind][]time.Duration{}
	transfer := func(m message) kind { return kind{name: strconv.Itoa(direction(m))} }
	compute := func(piece *piece, work traces.Work) kind {
		if piece.overlaps() {
			return kind{"paired " + work.Phase.String(), true}
		}
		return kind{work.Phase.String(), true}
	}
	for _, s := range p.steady() {
		for _, w := range s.workers {
			sums := w.workTimes()
			for i := range w.pieces {
				for work := range w.pieces[i].works {
					if d, first := sums[work]; first {
						k := compute(&w.pieces[i], work)
						samples[k] = append(samples[k], d)
						delete(sums, work)
					}
				}
			}
			for m, d := range w.transfers {
				samples[transfer(m)] = append(samples[transfer(m)], d)
			}
			for c := range w.chores {
				samples[kind{c.name, c.computes}] = append(samples[kind{c.name, c.computes}], c.time)
			}
		}
	}
	typical := map[kind]time.Duration{}
	for k, list := range samples {
		typical[k] = median(list)
		if k.computes {
			typical[k] = mean(list)
		}
	}
	for _, s := range p.steps {
		for _, w := range s.workers {
			sums := w.workTimes()
			for i := range w.pieces {
				piece, d := &w.pieces[i], time.Duration(0)
				for work := range piece.works {
					d += times(typical[compute(piece, work)], float64(max(piece.timeOf(work), 1))/float64(max(sums[work], 1)))
				}
				piece.time = d
			}
			for m := range w.transfers {
				w.transfers[m] = typical[transfer(m)]
			}
			for c := range w.chores {
				c.time = typical[kind{c.name, c.computes}]
			}
		}
	}
	p.assume("with no stragglers each forward, backward and optimizer takes the mean of its kind over all ranks and steps, and each transfer the median of its kind")
}
