// Package validate sets predictions beside the measurements that jobs carry.
package validate

import (
	"context"
	"math"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/footprint"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// Run is one job, measured and predicted. An error is the prediction over the measurement, less 1.
// What was not measured is 0, and so is its error.
type Run struct {
	Name       string   `json:"name"`
	Source     string   `json:"source,omitempty"`
	Device     string   `json:"device"`
	Devices    int      `json:"devices"`
	MeasuredS  float64  `json:"measured_s"`
	PredictedS float64  `json:"predicted_s"`
	ErrorRatio float64  `json:"error_ratio"`
	Fits       bool     `json:"fits"`
	NotStated  []string `json:"not_stated_by_job,omitempty"` // such a run is in no score

	// Memory is of the rank that was measured, or else of the fullest.
	MeasuredPeakBytes  int64   `json:"measured_peak_memory_bytes,omitempty"`
	PredictedPeakBytes int64   `json:"predicted_peak_memory_bytes"`
	PeakErrorRatio     float64 `json:"peak_memory_error_ratio,omitempty"`
	ReservedErrorRatio float64 `json:"reserved_memory_error_ratio,omitempty"`
	UsedErrorRatio     float64 `json:"used_memory_error_ratio,omitempty"`

	entry Entry
}

// Prediction is what pipec, or a peer, says of a run.
type Prediction struct {
	Step                      float64 // seconds
	Allocated, Reserved, Used int64
	Fits                      bool
}

// Predict reads a compiled job's prediction, with the memory of the rank that was measured.
func Predict(r *passes.Result, measured spec.Measured) Prediction {
	p := Prediction{Step: r.Summary.Step.Seconds(), Fits: r.Fits}
	for i, rank := range r.Summary.Ranks {
		if measured.Rank == nil || *measured.Rank == r.Timeline.Ranks[i].ID {
			p.Allocated = max(p.Allocated, rank.PeakMemory)
		}
	}
	margin := footprint.Of(r.Job)
	p.Reserved, p.Used = margin.Reserved(p.Allocated), margin.Used(p.Allocated)
	return p
}

// NewRun sets an entry's measurements beside a prediction.
func NewRun(e Entry, p Prediction) Run {
	job, m := e.Job, &e.Job.Measured
	off := func(predicted, measured float64) float64 {
		if measured == 0 {
			return 0
		}
		return predicted/measured - 1
	}
	return Run{
		Name: job.Name, Source: e.Source, Device: job.Cluster.Device.Name, Devices: job.Cluster.Devices, Fits: p.Fits, NotStated: e.NotStated, entry: e,
		MeasuredS: m.StepTime.Seconds(), PredictedS: p.Step, ErrorRatio: off(p.Step, m.StepTime.Seconds()),
		MeasuredPeakBytes: int64(m.PeakMemory), PredictedPeakBytes: p.Allocated, PeakErrorRatio: off(float64(p.Allocated), float64(m.PeakMemory)),
		ReservedErrorRatio: off(float64(p.Reserved), float64(m.ReservedMemory)), UsedErrorRatio: off(float64(p.Used), float64(m.UsedMemory)),
	}
}

// timed reports whether the run's step counts in the scores.
func (r Run) timed() bool { return r.MeasuredS > 0 && len(r.NotStated) == 0 }

// Result is the object that validate prints.
type Result struct {
	Schema int   `json:"schema"`
	Runs   []Run `json:"runs"`
	Score
	PeakRuns           int           `json:"peak_memory_runs"`
	MeanPeakErrorRatio float64       `json:"mean_peak_memory_error_ratio"`
	Memory             []MemoryScore `json:"memory,omitempty"`
	Peers              []Peer        `json:"peers,omitempty"`
}

// MemoryScore is how well one measure of memory is predicted. Its errors are absolute.
type MemoryScore struct {
	Kind             string  `json:"kind"` // allocated, reserved or used
	Runs             int     `json:"runs"`
	MedianErrorRatio float64 `json:"median_error_ratio"`
	MeanErrorRatio   float64 `json:"mean_error_ratio"`
}

// Score is how well step times are predicted. Its errors are absolute.
type Score struct {
	TimedRuns        int     `json:"timed_runs"`
	MedianErrorRatio float64 `json:"median_error_ratio"`
	MeanErrorRatio   float64 `json:"mean_error_ratio"`
	MaxErrorRatio    float64 `json:"max_error_ratio"`
	// Pairs counts two plans for the same work whose measured steps are over 2% apart.
	Pairs        int `json:"plan_pairs"`
	OrderedPairs int `json:"plan_pairs_in_order"`
	// Misordered names the others: the plan that was measured to be faster, and the one predicted to be.
	Misordered [][2]string `json:"misordered_plan_pairs,omitempty"`
}

// distinct is how far apart two measured steps must be for their order to count.
const distinct = 1.02

// Compile compiles the entries' jobs, several at a time, and scores them.
func Compile(ctx context.Context, entries []Entry) (*Result, error) {
	runs, shared := make([]Run, len(entries)), new(passes.Planner)
	err := fit.Each(ctx, len(entries), func(i int) error {
		r, err := shared.Fresh().Compile(entries[i].Job)
		if err == nil {
			runs[i] = NewRun(entries[i], Predict(r, entries[i].Job.Measured))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return Summarize(runs), nil
}

// memory returns a run's measured bytes and their errors: allocated, reserved and used.
func (r Run) memory() (measured [3]spec.Bytes, errs [3]float64) {
	m := &r.entry.Job.Measured
	return [...]spec.Bytes{m.PeakMemory, m.ReservedMemory, m.UsedMemory}, [...]float64{r.PeakErrorRatio, r.ReservedErrorRatio, r.UsedErrorRatio}
}

var memoryKinds = [3]string{"allocated", "reserved", "used"}

// Summarize scores runs.
func Summarize(runs []Run) *Result {
	r := &Result{Schema: 1, Runs: runs, Score: score(runs)}
	for k, kind := range memoryKinds {
		var errs []float64
		for _, run := range runs {
			if measured, off := run.memory(); measured[k] > 0 && len(run.NotStated) == 0 {
				errs = append(errs, off[k])
			}
		}
		if errs == nil {
			continue
		}
		median, mean, _ := Spread(errs)
		r.Memory = append(r.Memory, MemoryScore{kind, len(errs), median, mean})
		if k == 0 {
			r.PeakRuns, r.MeanPeakErrorRatio = len(errs), mean
		}
	}
	return r
}

// Spread returns the median, the mean and the largest of the sizes of some errors.
func Spread(errs []float64) (median, mean, worst float64) {
	n := len(errs)
	if n == 0 {
		return 0, 0, 0
	}
	sizes := make([]float64, n)
	for i, e := range errs {
		sizes[i] = math.Abs(e)
		mean += sizes[i] / float64(n)
	}
	slices.Sort(sizes)
	return (sizes[(n-1)/2] + sizes[n/2]) / 2, mean, sizes[n-1]
}

func score(all []Run) (s Score) {
	runs := slices.DeleteFunc(slices.Clone(all), func(r Run) bool { return !r.timed() })
	var errs []float64
	for _, a := range runs {
		errs = append(errs, a.ErrorRatio)
		for _, b := range runs {
			if b.MeasuredS <= distinct*a.MeasuredS || !sameWork(a.entry, b.entry) {
				continue
			}
			s.Pairs++
			if b.PredictedS > a.PredictedS {
				s.OrderedPairs++
			} else {
				s.Misordered = append(s.Misordered, [2]string{a.Name, b.Name})
			}
		}
	}
	s.TimedRuns = len(runs)
	s.MedianErrorRatio, s.MeanErrorRatio, s.MaxErrorRatio = Spread(errs)
	return s
}

// sameWork reports whether two jobs are plans for the same batch of the same model on the same devices.
func sameWork(x, y Entry) bool {
	if x.Group != "" || y.Group != "" || x.Source != y.Source {
		return x.Group == y.Group && x.Source == y.Source
	}
	a, b := x.Job, y.Job
	return a.Cluster.Device.Name == b.Cluster.Device.Name && a.Cluster.Devices == b.Cluster.Devices && a.Cluster.NIC == b.Cluster.NIC &&
		a.Training.Seq == b.Training.Seq && a.Training.GlobalBatch == b.Training.GlobalBatch && a.Training.DType == b.Training.DType &&
		a.Model.Params() == b.Model.Params()
}
