package search

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
)

// How far the look for a way out goes.
const (
	mostGrowth  = 64  // times the job's devices
	mostSizes   = 96  // cluster sizes on which plans are weighed
	leanestSome = 200 // plans weighed at each: those whose weights take least
	leanestFew  = 2   // and compiled
)

// long reports whether a job takes seconds to compile, as a large batch on a small cluster
// does. A way out that is so long keeps its estimate: what counts is its memory.
func long(job *spec.Job) bool { return job.Model.Layers*job.Microbatches() > 20_000 }

// leanest returns the candidates that come nearest to fitting, of those not yet compiled.
func (s *searcher) leanest() []*Row {
	// A bound says less than an estimate, so those that were weighed come first.
	over := s.sorted(func(e *entry) bool { return e.row == nil && (e.out == doesNotFit || e.out == weightsOver) }, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.out, b.out), cmp.Compare(a.fullness, b.fullness), cmp.Compare(a.PeakMemoryBytes, b.PeakMemoryBytes))
	})
	if len(over) == 0 {
		return nil
	}
	if job, _ := s.space.job(over[0].index); !long(job) { // it has been admitted
		return s.compileAll(over[:min(len(over), 2*batch)])
	}
	if over[0].weighed {
		return []*Row{s.estimatedRow(over[0])}
	}
	var plain []int
	for _, e := range over {
		if s.plans.candidates[e.index].kind == schedule.OneFOneB {
			plain = append(plain, e.index)
		}
	}
	if best := s.weighSome(s.plans, &s.root, plain); len(best) > 0 {
		return []*Row{s.estimatedRow(&best[0])}
	}
	return s.compileAll(over[:1])
}

// smallestCluster returns a plan on the fewest whole nodes, more than miss has, on which its model fits.
func (s *searcher) smallestCluster(miss *Row) *Row {
	job, kept := s.base, map[string]string{}
	if s.plans == nil { // the model may be the sweep's
		job, _ = s.base.With(miss.Set...) // as it was weighed
		kept = miss.set
	}
	node, tried := job.Cluster.DevicesPerNode, 0
	most := mostGrowth * max(miss.Devices, 8*node)
	for devices := (miss.Devices/node + 1) * node; devices <= most && tried < mostSizes && s.ctx.Err() == nil; devices += node {
		p, planner := newPlans(job, devices, s.held), s.root.Fresh()
		best := s.weighSome(p, planner, p.lean(p.bounds(planner)))
		tried += min(len(best), 1)
		for _, e := range best[:min(len(best), leanestFew)] {
			candidate, set := p.jobOf(p.candidates[e.index]), maps.Clone(kept)
			maps.Copy(set, settings(p, e.index, job, candidate))
			row := newRow(set, candidate)
			row.Figures, row.Estimated = e.Figures, true
			if (long(candidate) || e.fullness <= margin && s.compile(row) == nil) && row.Fits {
				return row
			}
		}
	}
	return nil
}

// weighSome estimates the likeliest to fit of the first of some plans, and returns them best first.
// It picks them by their peaks under full recompute, which need no table of the other options.
func (s *searcher) weighSome(p *plans, planner *passes.Planner, candidates []int) []entry {
	entries := make([]entry, min(len(candidates), leanestSome))
	for i := range entries {
		entries[i].index = candidates[i]
	}
	weigh := func(rough bool) {
		s.each(len(entries), func(i int) {
			e := &entries[i]
			job := p.jobOf(p.candidates[e.index])
			e.weighed = false
			if len(framework.Objections(job.Framework, job)) > 0 {
				return
			}
			if to := &job.Passes; rough {
				to.Recompute, to.Swap = spec.Fixed(slices.Repeat(spec.Rules{spec.Full}, job.Model.Layers+job.Model.MTPLayers)), spec.Fixed(spec.Rules(nil))
				to.Overlap, to.Dispatch = spec.Fixed(spec.Overlap{}), spec.Fixed("alltoall")
			}
			s.weigh(e, job, planner, 0)
		})
		entries = slices.DeleteFunc(entries, func(e entry) bool { return !e.weighed })
	}
	weigh(true)
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.PeakMemoryBytes, b.PeakMemoryBytes) })
	entries = entries[:min(len(entries), 4*batch)]
	weigh(false)
	slices.SortStableFunc(entries, func(a, b entry) int { return compare(&a.Figures, &b.Figures) })
	return entries
}

// lean lists the plans with the smallest micro-batch whose weights fit, lightest
// first. Of those that are long it lists only 1F1B, whose order is quick to time.
func (p *plans) lean(bound boundFunc) (list []int) {
	weights := map[int]int64{}
	for i, c := range p.candidates {
		if p.sizes[c.sizes].microBatch > 1 || c.kind != schedule.OneFOneB && long(p.jobOf(c)) {
			continue
		}
		if b, err := bound(i); err == nil && b.Fits {
			list, weights[i] = append(list, i), b.PeakMemory
		}
	}
	slices.SortStableFunc(list, func(a, b int) int { return cmp.Compare(weights[a], weights[b]) })
	return list
}
