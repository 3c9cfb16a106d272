package search

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// How many candidates are compiled in full beyond those that must be. They are counts, so that results repeat.
const (
	finalistOps   = 2_000_000
	buildCost     = 30 // building an op takes about as long as replaying this many
	mostFinalists = 160
	batch         = 8
	margin        = 1.2 // how much slower or fuller than it must be a candidate may look, and still be compiled
	frontSize     = 3   // plans compiled for the front alone
)

// finalists compiles the best by estimate, a few from the front, and then, while
// the budget lasts, any that a better layout could yet bring among the best.
func (s *searcher) finalists() (rows []*Row) {
	rest := s.sorted(func(e *entry) bool { return e.out == "" || e.out == doesNotFit && e.fullness <= margin },
		func(a, b *entry) int { return cmp.Compare(b.TokensPerS, a.TokensPerS) })
	fitting := slices.DeleteFunc(slices.Clone(rest), func(e *entry) bool { return !e.Fits })
	next := slices.Clone(fitting[:min(len(fitting), s.Top)])
	edge := front(fitting, func(e *entry) int64 { return e.PeakMemoryBytes })
	for k := 1; k <= frontSize && len(edge) > 0; k++ {
		if e := edge[k*(len(edge)-1)/frontSize]; !slices.Contains(next, e) {
			next = append(next, e)
		}
	}
	var speeds []float64 // of the rows that pass
	for ops := 0; ; next = slices.Clone(rest[:min(batch, len(rest))]) {
		extra := len(rows) > 0
		for _, row := range s.compileAll(next) {
			if extra {
				ops += row.ops
			}
			if rows = append(rows, row); s.passes(row) {
				speeds = append(speeds, row.TokensPerS)
			}
		}
		slices.Sort(speeds)
		enough := len(speeds) >= s.Top
		rest = slices.DeleteFunc(rest, func(e *entry) bool {
			return slices.Contains(next, e) || enough && e.TokensPerS*margin < speeds[len(speeds)-s.Top]
		})
		spent := len(rows) >= s.Top+mostFinalists || ops >= finalistOps && (enough || len(rows) >= s.Top+frontSize+batch)
		if len(rest) == 0 || spent || s.ctx.Err() != nil {
			return rows
		}
	}
}

// compileAll gives each entry a row, unless the compiler refuses it after all.
func (s *searcher) compileAll(entries []*entry) (rows []*Row) {
	for _, e := range entries {
		e.row = s.estimatedRow(e)
	}
	total := s.done + len(entries)
	s.each(len(entries), func(i int) {
		if s.compile(entries[i].row) != nil {
			entries[i].row = nil
		}
		s.tick("compiling", total)
	})
	for _, e := range entries {
		if e.row != nil {
			rows = append(rows, e.row)
		}
	}
	return rows
}

func (s *searcher) estimatedRow(e *entry) *Row {
	job, _ := s.space.job(e.index) // it has been admitted
	row := newRow(settings(s.space, e.index, s.base, job), job)
	row.Figures, row.Estimated, row.values = e.Figures, true, s.space.values(e.index)
	return row
}

func newRow(set map[string]string, job *spec.Job) *Row {
	params := job.Model.Params()
	row := &Row{
		Set: map[string]any{}, Devices: job.Cluster.Devices, set: set, job: job,
		Params: report.Params{Total: params.Total, Active: params.Active, MTP: params.MTP},
	}
	for key, value := range set {
		if row.Set[key] = value; value == "true" || value == "false" {
			row.Set[key] = value == "true"
		} else if isNumber(value) && json.Valid([]byte(value)) {
			row.Set[key] = json.Number(value)
		}
	}
	return row
}

// compile fills in a row from its settings, as pipec compile with them would.
func (s *searcher) compile(row *Row) error {
	job, err := s.base.With(pairs(row.set)...)
	if err != nil {
		return err
	}
	planner := &s.root
	if s.plans == nil {
		planner = s.root.Fresh()
	}
	r, err := planner.Compile(job)
	if err != nil {
		return err
	}
	row.Figures = newFigures(job, passes.Estimate{StepTime: r.Timeline.Step, PeakMemory: r.Summary.PeakMemory, Fits: r.Fits, MFU: r.MFU})
	row.Estimated, row.Plan, row.job, row.host = false, new(report.NewPlan(r)), r.Job, r.HostMemory
	row.ops = r.Ops() + r.Ops()/job.Microbatches()*buildCost
	for _, rank := range r.Summary.Ranks {
		row.recompute = max(row.recompute, rank.Recompute.Seconds()/row.StepTimeS)
	}
	return nil
}
