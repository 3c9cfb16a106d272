package search

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/report"
	"github.com/pipec-dev/pipec/internal/text"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// Result is the object that search prints.
type Result struct {
	Schema      int    `json:"schema"`
	Name        string `json:"name"`
	Candidates  int    `json:"candidates"`
	Evaluated   int    `json:"evaluated"` // on the fast path, to the end
	Compiled    int    `json:"compiled"`
	Interrupted bool   `json:"interrupted"`

	Results []*Row    `json:"results"` // those that fit, best first
	Own     *Row      `json:"own,omitempty"`
	Front   []*Row    `json:"front"` // of time against memory, fastest first
	FellOut []FellOut `json:"fell_out"`

	// Where nothing fits.
	NearestMiss     *Row `json:"nearest_miss,omitempty"`
	SmallestCluster *Row `json:"smallest_cluster,omitempty"`

	search *searcher
}

// Figures is how fast a candidate is, and how full.
type Figures struct {
	StepTimeS       float64 `json:"step_time_s"`
	TokensPerS      float64 `json:"tokens_per_s"`
	MFU             float64 `json:"mfu"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	Fits            bool    `json:"fits"`
}

func newFigures(job *spec.Job, e passes.Estimate) Figures {
	tokens := float64(job.Training.GlobalBatch) * float64(job.Training.Seq)
	return Figures{e.StepTime.Seconds(), tokens / e.StepTime.Seconds(), e.MFU, e.PeakMemory, e.Fits}
}

// Row is a candidate that has been compiled.
type Row struct {
	Set map[string]any `json:"set"`
	Figures
	Estimated bool          `json:"estimated,omitempty"` // an interrupt came before its compile
	Devices   int           `json:"devices"`
	Params    report.Params `json:"params"`
	Plan      *report.Plan  `json:"plan,omitempty"`
	// Rank is, for the job's own plan, its place among those that were evaluated.
	Rank int `json:"rank,omitempty"`

	sets   []string
	values []string
	job    *spec.Job // with every auto resolved
	ops    int
}

// FellOut counts the candidates that fell out for one reason.
type FellOut struct {
	Reason  string `json:"reason"`
	Count   int    `json:"count"`
	Example string `json:"example,omitempty"`
}

// How many candidates are compiled in full beyond those that must be. They are counts, so that results repeat.
const (
	finalistOps   = 2_000_000
	buildCost     = 30 // building an op takes about as long as replaying this many
	mostFinalists = 160
	batch         = 8
	margin        = 1.2 // how much slower or fuller than it must be a candidate may look, and still be compiled
	frontSize     = 3   // plans compiled for the front alone
)

func (s *searcher) result() (*Result, error) {
	r := &Result{Schema: 1, Name: s.base.Name, Candidates: len(s.entries), Results: []*Row{}, Front: []*Row{}, search: s}
	var weighed []*entry
	for i := range s.entries {
		if e := &s.entries[i]; e.weighed {
			if r.Evaluated++; e.out != excluded {
				weighed = append(weighed, e)
			}
		}
	}
	slices.SortStableFunc(weighed, func(a, b *entry) int { return compare(&a.Figures, &b.Figures) })
	r.FellOut = s.fellOut()
	if all := r.FellOut; len(all) > 0 && all[0].Example != "" && all[0].Count == len(s.entries) && s.Shards == 0 {
		job, err := s.space.job(0) // every candidate has the same fault, so it is the input's
		if err == nil {
			_, err = passes.Compile(job)
		}
		if err != nil {
			return nil, fmt.Errorf("no candidate can run; the first gives\n%w", err)
		}
	}
	rows := s.finalists(weighed)
	r.Compiled = len(rows)
	rows = slices.DeleteFunc(rows, func(row *Row) bool { return !row.Fits || !tests(s.Where).admitResult(&row.Figures) })
	r.Own = s.own(weighed, rows)
	if _, ok := s.space.(*plans); ok && r.Own != nil && r.Own.Fits && len(s.Where) == 0 && s.Shards == 0 &&
		(len(rows) == 0 || r.Own.StepTimeS < rows[0].StepTimeS) {
		rows = slices.Insert(rows, 0, r.Own) // it lies outside the space, and is better than all in it
	}
	r.Results = append(r.Results, rows[:min(len(rows), s.Top)]...)
	r.Front = append(r.Front, front(rows, func(row *Row) int64 { return row.PeakMemoryBytes })...)
	if len(rows) == 0 && s.ctx.Err() == nil {
		r.NearestMiss, r.SmallestCluster = s.waysOut()
	}
	r.Interrupted = s.ctx.Err() != nil
	return r, nil
}

// compare puts those that fit first, by their throughput, and then the others by their memory.
func compare(a, b *Figures) int {
	switch {
	case a.Fits && b.Fits:
		return cmp.Compare(b.TokensPerS, a.TokensPerS)
	case a.Fits:
		return -1
	case b.Fits:
		return 1
	}
	return cmp.Compare(a.PeakMemoryBytes, b.PeakMemoryBytes)
}

// front keeps, of a list that is fastest first, each that needs clearly less memory than all before it.
func front[T any](list []T, memory func(T) int64) (kept []T) {
	const clearly = 0.97
	for _, x := range list {
		if len(kept) == 0 || float64(memory(x)) < clearly*float64(memory(kept[len(kept)-1])) {
			kept = append(kept, x)
		}
	}
	return kept
}

// finalists compiles the best by estimate, a few from the front, and then, while
// the budget lasts, any that a better layout could yet bring among the best.
func (s *searcher) finalists(weighed []*entry) []*Row {
	fitting := slices.IndexFunc(weighed, func(e *entry) bool { return !e.Fits })
	if fitting < 0 {
		fitting = len(weighed)
	}
	next := slices.Clone(weighed[:min(fitting, s.Top)])
	edge := front(weighed[:fitting], func(e *entry) int64 { return e.PeakMemoryBytes })
	for k := 1; k <= frontSize && len(edge) > 0; k++ {
		if e := edge[k*(len(edge)-1)/frontSize]; !slices.Contains(next, e) {
			next = append(next, e)
		}
	}
	rest := slices.DeleteFunc(slices.Clone(weighed), func(e *entry) bool { return slices.Contains(next, e) })
	slices.SortStableFunc(rest, func(a, b *entry) int { return cmp.Compare(b.TokensPerS, a.TokensPerS) })
	var rows []*Row
	for ops := 0; ; {
		for _, row := range s.compileAll(next, len(rows)) {
			rows, ops = append(rows, row), ops+row.ops
		}
		slices.SortStableFunc(rows, func(a, b *Row) int { return compare(&a.Figures, &b.Figures) })
		enough := len(rows) >= s.Top && rows[s.Top-1].Fits
		limit := float64(s.base.Cluster.Device.Memory)
		rest = slices.DeleteFunc(rest, func(e *entry) bool {
			return enough && e.TokensPerS*margin < rows[s.Top-1].TokensPerS || !e.Fits && float64(e.PeakMemoryBytes) > limit*margin
		})
		if len(rest) == 0 || s.ctx.Err() != nil || len(rows) >= s.Top+mostFinalists || ops >= finalistOps && (enough || len(rows) >= s.Top+frontSize+batch) {
			return rows
		}
		next, rest = rest[:min(batch, len(rest))], rest[min(batch, len(rest)):]
	}
}

// compileAll leaves out any that the compiler refuses after all.
func (s *searcher) compileAll(entries []*entry, before int) []*Row {
	rows := make([]*Row, len(entries))
	for i, e := range entries {
		job, _ := s.space.job(e.index)
		rows[i] = s.newRow(s.space, e.index, job)
		rows[i].Figures, rows[i].Estimated = e.Figures, true
	}
	done := before
	s.each(len(rows), func(i int) {
		err := s.compile(rows[i])
		s.mu.Lock()
		defer s.mu.Unlock()
		if done++; err != nil {
			entries[i].refuse(err)
			rows[i] = nil
		}
		if s.Progress != nil {
			s.Progress("compiling", done, before+len(rows))
		}
	})
	return slices.DeleteFunc(rows, func(row *Row) bool { return row == nil })
}

func (s *searcher) newRow(from space, index int, job *spec.Job) *Row {
	set := settings(from, index, s.base, job)
	params := job.Model.Params()
	row := &Row{
		Set: map[string]any{}, Devices: job.Cluster.Devices, sets: pairs(set), values: from.values(index), job: job,
		Params: report.Params{Total: params.Total, Active: params.Active, MTP: params.MTP},
	}
	for key, value := range set {
		if row.Set[key] = value; value == "true" || value == "false" {
			row.Set[key] = value == "true"
		} else if _, err := text.Number(value); err == nil && json.Valid([]byte(value)) {
			row.Set[key] = json.Number(value)
		}
	}
	return row
}

// compile fills in a row from its settings, as pipec compile with them would.
func (s *searcher) compile(row *Row) error {
	job, err := s.base.With(row.sets...)
	if err != nil {
		return err
	}
	planner := &s.root
	if _, ok := s.space.(*plans); !ok || job.Cluster.Devices != s.base.Cluster.Devices {
		planner = s.root.Fresh()
	}
	r, err := planner.Compile(job)
	if err != nil {
		return err
	}
	plan := report.NewPlan(r)
	row.Figures = newFigures(job, passes.Estimate{StepTime: r.Timeline.Step, PeakMemory: r.Summary.PeakMemory, Fits: r.Fits, MFU: r.MFU})
	row.Estimated, row.Plan, row.job = false, &plan, r.Job
	row.ops = r.Ops() + r.Ops()/job.Microbatches()*buildCost
	return nil
}

// own compiles the job as it is, and places it among the others.
func (s *searcher) own(weighed []*entry, rows []*Row) *Row {
	params := s.base.Model.Params()
	row := &Row{Set: map[string]any{}, Devices: s.base.Cluster.Devices, Params: report.Params{Total: params.Total, Active: params.Active, MTP: params.MTP}}
	if s.ctx.Err() != nil || s.compile(row) != nil {
		return nil
	}
	ahead := func(f *Figures) bool { return f.Fits && compare(f, &row.Figures) < 0 }
	row.Rank = 1 + len(slices.DeleteFunc(slices.Clone(rows), func(r *Row) bool { return !ahead(&r.Figures) }))
	if row.Rank > len(rows) || row.Rank > s.Top {
		row.Rank = max(row.Rank, 1+len(slices.DeleteFunc(slices.Clone(weighed), func(e *entry) bool { return !ahead(&e.Figures) })))
	}
	return row
}

func (s *searcher) fellOut() []FellOut {
	list, index := []FellOut{}, map[string]int{}
	for _, e := range s.entries {
		if e.out == "" {
			continue
		}
		if _, ok := index[e.out]; !ok {
			index[e.out], list = len(list), append(list, FellOut{Reason: e.out, Example: e.example})
		}
		list[index[e.out]].Count++
	}
	slices.SortStableFunc(list, func(a, b FellOut) int { return b.Count - a.Count })
	return list
}
