package search

import (
	"cmp"
	"maps"
	"slices"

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

	Held          []string `json:"held,omitempty"` // the keys that a plan search has left as they are
	SkewMargin    float64  `json:"skew_margin_ratio,omitempty"`
	MeasuredStepS float64  `json:"measured_step_time_s,omitempty"`
	// GainRatio is the best row's throughput over the job's, less 1. The job's is as predicted, or as measured
	// if that is higher. It is left out where the measurement contradicts the prediction.
	GainRatio float64  `json:"gain_ratio,omitempty"`
	Warnings  []string `json:"warnings"` // the job's, and those of the best row's compile

	Results []*Row `json:"results"` // those that fit, best first
	Own     *Row   `json:"own,omitempty"`
	// OwnRank is the job's place among the candidates that fit. It is 0 unless every one was evaluated.
	OwnRank int       `json:"own_rank,omitempty"`
	Front   []*Row    `json:"front"` // of time against memory, fastest first
	FellOut []FellOut `json:"fell_out"`

	ByDevices   []*Row `json:"by_devices,omitempty"`   // in a sweep of cluster.devices, the best row at each count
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
	r.Own = newRow(map[string]string{}, s.base)
	if s.ctx.Err() != nil || len(rows) == 0 && long(s.base) || s.compile(r.Own) != nil {
		r.Own = nil
	}
	fits := func(row *Row) bool { return row.Fits }
	if !slices.ContainsFunc(rows, fits) && !slices.ContainsFunc(s.entries, func(e entry) bool { return e.Fits && e.row == nil }) {
		rows = append(rows, s.leanest()...)
	}
	slices.SortStableFunc(rows, func(a, b *Row) int { return compare(&a.Figures, &b.Figures) })
	if !slices.ContainsFunc(rows, fits) && len(rows) > 0 && s.ctx.Err() == nil && !r.ownCompetes() {
		r.NearestMiss, r.SmallestCluster = rows[0], s.smallestCluster(rows[0])
	}
	rows = s.best(rows)
	if r.ownCompetes() && (len(rows) == 0 || compare(&r.Own.Figures, &rows[0].Figures) < 0) {
		rows = slices.Insert(rows, 0, r.Own) // it lies outside the space, and is better than all in it
	}
	r.Front = append([]*Row{}, front(rows, func(row *Row) int64 { return row.PeakMemoryBytes })...)
	if s.plans != nil {
		preferSound(rows, r.Own)
	}
	r.Results = append([]*Row{}, rows[:min(len(rows), s.Top)]...)
	r.addDevices()
	r.describe()
	r.addDecode()
	r.Interrupted = s.ctx.Err() != nil
	r.count()
	return r
}

// ownCompetes reports whether the job as it is may be among the results.
func (r *Result) ownCompetes() bool {
	s := r.search
	return s.plans != nil && r.Own != nil && r.Own.Fits && len(s.Where) == 0 && s.Shard.whole()
}

// mostSizesShown bounds the cluster sizes in the table of time against cost.
const mostSizesShown = 24

// addDevices compiles the best candidate at each count of devices, if that is swept.
func (r *Result) addDevices() {
	s := r.search
	k := slices.IndexFunc(s.Vary, func(a Axis) bool { return a.Key == "cluster.devices" })
	if k < 0 {
		return
	}
	best := map[string]*entry{}
	for _, e := range s.sorted(func(e *entry) bool { return e.out == "" }, func(a, b *entry) int { return compare(&a.Figures, &b.Figures) }) {
		if count := s.space.values(e.index)[k]; best[count] == nil && len(best) < mostSizesShown {
			best[count] = e
		}
	}
	s.compileAll(slices.DeleteFunc(slices.Collect(maps.Values(best)), func(e *entry) bool { return e.row != nil }))
	for _, e := range best {
		if e.row != nil && s.passes(e.row) {
			r.ByDevices = append(r.ByDevices, e.row)
		}
	}
	slices.SortFunc(r.ByDevices, func(a, b *Row) int { return a.Devices - b.Devices })
}

// fewLayerRuns is the layers × micro-batches whose timeline takes some tens of milliseconds.
const fewLayerRuns = 512

// describe adds what a reader needs beside the rows: the caveats, and the gain that can be claimed.
func (r *Result) describe() {
	s := r.search
	var once []*Row
	for i, row := range slices.Concat(r.Results, r.Front, r.ByDevices, []*Row{r.Own}) {
		// Failures change the days of every row. Otherwise only the best is worth the time of a large timeline.
		if row != nil && !slices.Contains(once, row) && (i == 0 || s.base.Failures != nil || row.job.Model.Layers*row.job.Microbatches() <= fewLayerRuns) {
			once = append(once, row)
		}
	}
	s.each(len(once), func(i int) { s.describe(once[i]) })
	r.Warnings, r.MeasuredStepS = append([]string{}, s.base.Warnings...), s.base.Measured.StepTime.Seconds()
	if s.plans != nil {
		r.Held, r.SkewMargin = s.held.list(), s.plans.base.Passes.SkewMargin
	}
	if len(r.Results) == 0 {
		return
	}
	for _, w := range r.Results[0].warnings {
		if !slices.Contains(r.Warnings, w) {
			r.Warnings = append(r.Warnings, w)
		}
	}
	if r.Own != nil && r.Own.Fits && !r.contradicted() {
		r.GainRatio = r.Results[0].TokensPerS/max(r.Own.TokensPerS, r.measuredSpeed()) - 1
	}
}

// contradicted reports whether the job's measured step lies outside the range of its prediction.
func (r *Result) contradicted() bool {
	return r.MeasuredStepS > 0 && (r.MeasuredStepS < r.Own.StepRange[0] || r.MeasuredStepS > r.Own.StepRange[1])
}

// measuredSpeed is the job's tokens a second in its real run, or 0.
func (r *Result) measuredSpeed() float64 {
	if r.MeasuredStepS == 0 {
		return 0
	}
	return float64(r.search.base.StepTokens()) / r.MeasuredStepS
}

// passes reports whether a row may be among the results.
func (s *searcher) passes(row *Row) bool { return row.Fits && tests(s.Where).admitResult(&row.Figures) }

// count tallies the candidates, and places the job among them: by their compiles, or else their estimates.
func (r *Result) count() {
	all := true
	for _, e := range r.search.entries {
		all = all && e.out != tooSlow && e.out != notReached
		if e.weighed {
			r.Evaluated++
		}
		figures := &e.Figures
		if e.row != nil && !e.row.Estimated {
			figures = &e.row.Figures
			r.Compiled++
		}
		if figures.Fits && e.out != excluded {
			r.fitting++
			if r.Own != nil && compare(figures, &r.Own.Figures) < 0 {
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
