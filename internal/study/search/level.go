package search

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

const (
	// level is the share of the throughput within which the model cannot tell two plans apart.
	level = 0.01
	// alike is that within which a plan folds into a faster one with the same parallel sizes.
	alike = 0.02
	// swapGrain is the bytes on the host by which plans must differ for that to count.
	swapGrain = 16 << 30
)

// division is how a plan divides the devices. Plans with the same differ only in their schedule, vpp and micro-batch.
type division struct{ tp, cp, pp, ep, etp, zero, shard int }

// fold returns, of a list that is fastest first, each that does not fold into an earlier one. It calls into for the others.
func fold[T any](list []T, of func(T) (division, float64), into func(kept T)) (kept []T) {
	latest := map[division]T{}
	for _, x := range list {
		key, speed := of(x)
		if head, ok := latest[key]; ok {
			if _, faster := of(head); speed >= (1-alike)*faster {
				into(head)
				continue
			}
		}
		latest[key], kept = x, append(kept, x)
	}
	return kept
}

// distinct folds the entries of a plan search, which are fastest first. A sweep's all stay.
func (s *searcher) distinct(entries []*entry) []*entry {
	if s.plans == nil {
		return entries
	}
	return fold(entries, func(e *entry) (division, float64) { return s.plans.sizesOf(e.index).division, e.TokensPerS }, func(*entry) {})
}

// distinctRows is distinct for rows, each of which counts those that fold into it.
func (s *searcher) distinctRows(rows []*Row) []*Row {
	if s.plans == nil {
		return rows
	}
	for _, row := range rows {
		row.Similar = 0
	}
	return fold(rows, func(row *Row) (division, float64) { return row.division, row.TokensPerS }, func(row *Row) { row.Similar++ })
}

// preferSound marks the rows that are level with the fastest, and moves the soundest of them to the
// front: the simplest to run, then the one that swaps clearly less, and then the one with clearly
// more room. It is never slower than the job's own.
func preferSound(rows []*Row, own *Row) {
	n := 0
	for n < len(rows) && rows[n].TokensPerS >= (1-level)*rows[0].TokensPerS {
		n++
	}
	if n < 2 {
		return
	}
	best := 0
	for i, row := range rows[:n] {
		row.Level = true
		roomier := float64(row.PeakMemoryBytes) < 0.9*float64(rows[best].PeakMemoryBytes)
		order := cmp.Or(cmp.Compare(row.intricacy(), rows[best].intricacy()), cmp.Compare(row.host/swapGrain, rows[best].host/swapGrain))
		if (order < 0 || order == 0 && roomier) && (own == nil || !own.Fits || row.TokensPerS >= own.TokensPerS) {
			best = i
		}
	}
	first := rows[best]
	copy(rows[1:], rows[:best])
	rows[0] = first
}

// intricacy counts what a plan has that can go wrong in a real run, or that takes work to set up.
func (row *Row) intricacy() (n int) {
	passes, kind := &row.job.Passes, row.job.Passes.Schedule.Value.Kind
	for _, has := range []bool{
		row.Framework == "", row.host > 0, row.job.Parallel.CP > 1, row.job.Parallel.VPP > 1, passes.Overlap.Value.FB,
		kind != schedule.OneFOneB && kind != schedule.Interleaved && kind != schedule.InterleavedFB,
		slices.ContainsFunc(passes.Recompute.Value, func(m spec.Modules) bool { return m != passes.Recompute.Value[0] }),
	} {
		if has {
			n++
		}
	}
	return n
}
