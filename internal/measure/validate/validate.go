// Package validate sets predictions beside the measurements that jobs carry.
package validate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// Run is one job, measured and predicted. An error is the prediction over the measurement, less 1.
type Run struct {
	Name       string  `json:"name"`
	Device     string  `json:"device"`
	Devices    int     `json:"devices"`
	MeasuredS  float64 `json:"measured_s"`
	PredictedS float64 `json:"predicted_s"`
	ErrorRatio float64 `json:"error_ratio"`
	Fits       bool    `json:"fits"`

	MeasuredPeakBytes  int64   `json:"measured_peak_memory_bytes,omitempty"`
	PredictedPeakBytes int64   `json:"predicted_peak_memory_bytes"`
	PeakErrorRatio     float64 `json:"peak_memory_error_ratio,omitempty"`

	job *spec.Job
}

// NewRun sets a job's measurements beside a predicted step, in seconds, and peak.
func NewRun(job *spec.Job, step float64, peak int64, fits bool) Run {
	r := Run{
		Name: job.Name, Device: job.Cluster.Device.Name, Devices: job.Cluster.Devices, Fits: fits, job: job,
		MeasuredS: job.Measured.StepTime.Seconds(), PredictedS: step,
		MeasuredPeakBytes: int64(job.Measured.PeakMemory), PredictedPeakBytes: peak,
	}
	r.ErrorRatio = r.PredictedS/r.MeasuredS - 1
	if r.MeasuredPeakBytes > 0 {
		r.PeakErrorRatio = float64(peak)/float64(r.MeasuredPeakBytes) - 1
	}
	return r
}

// Result is the object that validate prints.
type Result struct {
	Schema int   `json:"schema"`
	Runs   []Run `json:"runs"`
	Score
	PeakRuns           int     `json:"peak_memory_runs"`
	MeanPeakErrorRatio float64 `json:"mean_peak_memory_error_ratio"`
	Peers              []Peer  `json:"peers,omitempty"`
}

// Score is how well step times are predicted. Its errors are absolute.
type Score struct {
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

// Load reads job files, and those that lie directly in folders. Each must have a measured step.
func Load(paths []string, load func(path string) (*spec.Job, error)) ([]*spec.Job, error) {
	var jobs []*spec.Job
	var errs []error
	for _, path := range paths {
		files, err := jobFiles(path)
		errs = append(errs, err)
		for _, file := range files {
			job, err := load(file)
			if err == nil && job.Measured.StepTime <= 0 {
				err = job.Errorf("measured.step_time", "Add what a real run took, as in measured: {step_time: 17.2s}.",
					"there is no measured step time to compare with")
			}
			jobs, errs = append(jobs, job), append(errs, err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return jobs, nil
}

func jobFiles(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, nil //nolint:nilerr // loading it says what is wrong
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, e := range entries {
		ext := strings.ToLower(filepath.Ext(e.Name()))
		if !e.IsDir() && !strings.HasPrefix(e.Name(), ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, ext) {
			files = append(files, filepath.Join(path, e.Name()))
		}
	}
	if files == nil {
		return nil, fmt.Errorf("%s holds no .yaml, .yml or .json file; folders inside it are not read", path)
	}
	return files, nil
}

// Compile compiles the jobs, several at a time, and scores them.
func Compile(ctx context.Context, jobs []*spec.Job) (*Result, error) {
	runs, shared := make([]Run, len(jobs)), new(passes.Planner)
	err := Each(ctx, len(jobs), func(i int) error {
		r, err := shared.Fresh().Compile(jobs[i])
		if err == nil {
			runs[i] = NewRun(jobs[i], r.Summary.Step.Seconds(), r.Summary.PeakMemory, r.Fits)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return Summarize(runs), nil
}

// mostAtOnce bounds memory: the replay of a large job takes some hundreds of megabytes.
const mostAtOnce = 8

// Each calls do for 0 to n-1, in parallel, and returns its errors in that order.
func Each(ctx context.Context, n int, do func(i int) error) error {
	errs, next := make([]error, n), make(chan int)
	var workers sync.WaitGroup
	for range min(n, runtime.GOMAXPROCS(0), mostAtOnce) {
		workers.Go(func() {
			for i := range next {
				errs[i] = do(i)
			}
		})
	}
	for i := 0; i < n && ctx.Err() == nil; i++ {
		next <- i
	}
	close(next)
	workers.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	return errors.Join(errs...)
}

// Summarize scores runs.
func Summarize(runs []Run) *Result {
	r := &Result{Schema: 1, Runs: runs, Score: score(runs)}
	for _, run := range runs {
		if run.MeasuredPeakBytes > 0 {
			r.PeakRuns++
			r.MeanPeakErrorRatio += math.Abs(run.PeakErrorRatio)
		}
	}
	r.MeanPeakErrorRatio /= float64(max(r.PeakRuns, 1))
	return r
}

func score(runs []Run) (s Score) {
	n := len(runs)
	if n == 0 {
		return s
	}
	errs := make([]float64, n)
	for i, a := range runs {
		errs[i] = math.Abs(a.ErrorRatio)
		s.MeanErrorRatio += errs[i] / float64(n)
		for _, b := range runs {
			if b.MeasuredS > distinct*a.MeasuredS && sameWork(a.job, b.job) {
				s.Pairs++
				if b.PredictedS > a.PredictedS {
					s.OrderedPairs++
				} else {
					s.Misordered = append(s.Misordered, [2]string{a.Name, b.Name})
				}
			}
		}
	}
	slices.Sort(errs)
	s.MedianErrorRatio, s.MaxErrorRatio = (errs[(n-1)/2]+errs[n/2])/2, errs[n-1]
	return s
}

// sameWork reports whether two jobs are plans for the same batch of the same model on the same devices.
func sameWork(a, b *spec.Job) bool {
	return a.Cluster.Device.Name == b.Cluster.Device.Name && a.Cluster.Devices == b.Cluster.Devices && a.Cluster.NIC == b.Cluster.NIC &&
		a.Training.Seq == b.Training.Seq && a.Training.GlobalBatch == b.Training.GlobalBatch && a.Training.DType == b.Training.DType &&
		a.Model.Params() == b.Model.Params()
}
