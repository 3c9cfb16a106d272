package search

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/schedule"
)

// How far the look for a cluster that would do goes.
const (
	mostGrowth  = 64 // times the job's devices
	mostSizes   = 96 // cluster sizes on which plans are weighed
	leanestSome = 24 // plans weighed at each: those whose weights take least
)

// waysOut returns, where nothing fits, the candidate that needs the least memory, and
// a plan on the fewest whole nodes, more than it has, on which its model does fit.
func (s *searcher) waysOut() (miss, cluster *Row) {
	var over []*entry
	for i := range s.entries {
		if e := &s.entries[i]; e.out == doesNotFit || e.out == weightsOver {
			over = append(over, e)
		}
	}
	// A bound says less than an estimate, so those that were weighed come first.
	slices.SortStableFunc(over, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.out, b.out), cmp.Compare(a.PeakMemoryBytes, b.PeakMemoryBytes))
	})
	rows := s.compileAll(over[:min(len(over), batch)], 0)
	if len(rows) == 0 {
		return nil, nil
	}
	miss = slices.MinFunc(rows, func(a, b *Row) int { return compare(&a.Figures, &b.Figures) })
	if miss.Estimated {
		return nil, nil
	}
	return miss, s.smallestCluster(miss)
}

func (s *searcher) smallestCluster(miss *Row) *Row {
	job, err := s.base.With(miss.sets...)
	if _, ok := s.space.(*plans); ok || err != nil {
		job = s.base
	}
	inner := &searcher{ctx: s.ctx, base: job}
	node, tried := job.Cluster.DevicesPerNode, 0
	for devices := (miss.Devices/node + 1) * node; devices <= mostGrowth*max(miss.Devices, 8*node) && tried < mostSizes && s.ctx.Err() == nil; devices += node {
		p := newPlans(job, devices)
		bounds := inner.bounds(p)
		var lean []int
		for i, c := range p.candidates {
			if c.kind == schedule.OneFOneB && bounds(i).Fits {
				lean = append(lean, i)
			}
		}
		slices.SortStableFunc(lean, func(a, b int) int {
			x, y := p.candidates[a].sizes, p.candidates[b].sizes
			return cmp.Or(p.sizes[x].microBatch-p.sizes[y].microBatch, cmp.Compare(bounds(a).PeakMemory, bounds(b).PeakMemory))
		})
		tried += min(len(lean), 1)
		for _, i := range lean[:min(len(lean), leanestSome)] {
			candidate, _ := p.job(i)
			if e, err := inner.root.Estimate(candidate); err != nil || !e.Fits {
				continue
			}
			if row := inner.newRow(p, i, candidate); inner.compile(row) == nil && row.Fits {
				if job != s.base { // keep what the sweep set, where the plan does not set it again
					row.sets = append(slices.Clone(miss.sets), row.sets...)
					for key, value := range miss.Set {
						row.Set[key] = cmp.Or(row.Set[key], value)
					}
				}
				return row
			}
		}
	}
	return nil
}
