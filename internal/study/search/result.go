package search

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/internal/show/report"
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

	Results []*Row `json:"results"` // those that fit, best first
	Own     *Row   `json:"own,omitempty"`
	// OwnRank is the job's place among the candidates that fit. It is 0 unless every one was evaluated.
	OwnRank int       `json:"own_rank,omitempty"`
	Front   []*Row    `json:"front"` // of time against memory, fastest first
	FellOut []FellOut `json:"fell_out"`

	DecodeFront []*Row `json:"decode_front,omitempty"` // of training against decoding, fastest to train first

	// Where nothing fits.
	NearestMiss     *Row `json:"nearest_miss,omitempty"`
	SmallestCluster *Row `json:"smallest_cluster,omitempty"`

	search         *searcher
	fitting, ahead int // candidates known to fit, and those of them that beat the job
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
	tokens := float64(job.StepTokens())
	return Figures{e.StepTime.Seconds(), tokens / e.StepTime.Seconds(), e.MFU, e.PeakMemory, e.Fits}
}

// Row is a candidate that has been compiled.
type Row struct {
	Set map[string]any `json:"set"`
	Figures
	Estimated bool          `json:"estimated,omitempty"` // not compiled: an interrupt came first, or it is a way out with a long step
	Devices   int           `json:"devices"`
	Params    report.Params `json:"params"`
	Plan      *report.Plan  `json:"plan,omitempty"`

	Decode *report.DecodeFigures `json:"decode,omitempty"`

	set       map[string]string
	values    []string  // of the space's keys
	job       *spec.Job // with every auto resolved
	recompute float64   // the share of the step that it takes on the rank that does most
	host      int64     // bytes
	ops       int
}

// FellOut counts the candidates that fell out for one reason.
type FellOut struct {
	Reason  string `json:"reason"`
	Count   int    `json:"count"`
	Example string `json:"example,omitempty"`
}

func (s *searcher) result() *Result {
	r := &Result{Schema: 1, Name: s.base.Name, Candidates: len(s.entries), FellOut: s.fellOut(), search: s}
	s.done = 0
	rows := s.finalists()
	if r.Own = newRow(map[string]string{}, s.base); s.ctx.Err() != nil || len(rows) == 0 && long(s.base) || s.compile(r.Own) != nil {
		r.Own = nil
	}
	fits := func(row *Row) bool { return row.Fits }
	if !slices.ContainsFunc(rows, fits) && !slices.ContainsFunc(s.entries, func(e entry) bool { return e.Fits && e.row == nil }) {
		rows = append(rows, s.leanest()...)
	}
	slices.SortStableFunc(rows, func(a, b *Row) int { return compare(&a.Figures, &b.Figures) })
	if s.plans != nil && r.Own != nil && r.Own.Fits && len(s.Where) == 0 && s.Shard.whole() &&
		(len(rows) == 0 || compare(&r.Own.Figures, &rows[0].Figures) < 0) {
		rows = slices.Insert(rows, 0, r.Own) // it lies outside the space, and is better than all in it
	}
	if len(rows) > 0 && !rows[0].Fits && s.ctx.Err() == nil {
		r.NearestMiss, r.SmallestCluster = rows[0], s.smallestCluster(rows[0])
	}
	rows = slices.DeleteFunc(rows, func(row *Row) bool { return !s.passes(row) })
	r.Results = append([]*Row{}, rows[:min(len(rows), s.Top)]...)
	r.Front = append([]*Row{}, front(rows, func(row *Row) int64 { return row.PeakMemoryBytes })...)
	r.addDecode()
	r.Interrupted = s.ctx.Err() != nil
	r.count()
	return r
}

// passes reports whether a row may be among the results.
func (s *searcher) passes(row *Row) bool { return row.Fits && tests(s.Where).admitResult(&row.Figures) }

// count tallies the candidates, and places the job among them: by their compiles, or else their estimates.
func (r *Result) count() {
	all := true
	for _, e := range r.search.entries {
		if all = all && e.out != tooSlow && e.out != notReached; e.weighed {
			r.Evaluated++
		}
		figures := &e.Figures
		if e.row != nil && !e.row.Estimated {
			figures = &e.row.Figures
			r.Compiled++
		}
		if figures.Fits && e.out != excluded {
			if r.fitting++; r.Own != nil && compare(figures, &r.Own.Figures) < 0 {
				r.ahead++
			}
		}
	}
	if all && r.Own != nil && r.Own.Fits {
		r.OwnRank = r.ahead + 1
	}
}

// compare puts those that fit first, by their throughput, and then the others. Memory settles the rest.
func compare(a, b *Figures) int {
	memory := cmp.Compare(a.PeakMemoryBytes, b.PeakMemoryBytes)
	switch {
	case a.Fits && b.Fits:
		return cmp.Or(cmp.Compare(b.TokensPerS, a.TokensPerS), memory)
	case a.Fits:
		return -1
	case b.Fits:
		return 1
	}
	return memory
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
