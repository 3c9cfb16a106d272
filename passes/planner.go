package passes

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// Planner weighs many jobs, and measures each distinct layer once. Jobs share its measurements if they
// differ only in their parallel sizes, batch sizes, layer count and passes. The zero value is ready
// to use, and is safe for concurrent use.
type Planner struct {
	mu     sync.Mutex
	orders *estimate.Orders
	tables *sync.Map // *profile.Tables by conditions
}

// Fresh returns a planner that shares with p the schedules it has built, and none of its measurements.
func (p *Planner) Fresh() *Planner {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.init()
	return &Planner{orders: p.orders}
}

func (p *Planner) init() {
	if p.orders == nil {
		p.orders = new(estimate.Orders)
	}
	if p.tables == nil {
		p.tables = new(sync.Map)
	}
}

// tablesFor returns the tables of the conditions under which job's layers run: everything in the job, but for
// what the tables' own keys hold or what no layer depends on. So a new key of the job file is safe by default.
func (p *Planner) tablesFor(job *spec.Job) (*profile.Tables, error) {
	rest := *job
	rest.Name, rest.Framework, rest.Inferred, rest.Warnings = "", "", nil, nil
	rest.Decode, rest.Failures = nil, nil
	rest.Parallel, rest.Passes, rest.Measured = spec.Parallel{}, spec.Passes{}, spec.Measured{}
	rest.Model.Layers, rest.Training.GlobalBatch, rest.Training.MicroBatch, rest.Cluster.Devices = 0, 0, 0, 0
	conditions, err := json.Marshal(&rest)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.init()
	tables, ok := p.tables.Load(string(conditions))
	if !ok {
		tables = profile.NewTables(measure)
		p.tables.Store(string(conditions), tables)
	}
	return tables.(*profile.Tables), nil
}

func (p *Planner) planner(job *spec.Job) (*plan.Planner, *hardware.Model, error) {
	if err := job.Check(); err != nil {
		return nil, nil, err
	}
	if err := checkPasses(job); err != nil {
		return nil, nil, err
	}
	job = under(framework.Resolve(job), job)
	hw, err := hardware.New(job)
	if err != nil {
		return nil, nil, err
	}
	typical := typicalOf(job, hw)
	tables, err := p.tablesFor(typical)
	if err != nil {
		return nil, nil, err
	}
	planner := plan.New(profile.New(typical, hw, tables), p.orders)
	if r := &job.Training.Routing; job.Model.MoE != nil && job.Parallel.ExpertRanks() > 1 && r.Capacity == 0 && r.Counts == nil && plan.SkewMargin(job) > 1 {
		planner.Skewed = sync.OnceValue(func() *plan.Planner { return p.skewed(job) })
	}
	return planner, hw, nil
}

// skewed returns the planner of a job at its margin of skew, or nil if routing cannot be so uneven.
func (p *Planner) skewed(job *spec.Job) *plan.Planner {
	uneven := *job
	uneven.Training.Routing.Skew *= plan.SkewMargin(job)
	planner, _, _ := p.planner(&uneven)
	return planner
}

// Estimate is what the planner's fast path says of a job, without the full replay.
type Estimate struct {
	StepTime   time.Duration
	PeakMemory int64
	Fits       bool
	MFU        float64
}

func newEstimate(job *spec.Job, hw *hardware.Model, e *estimate.Estimate) Estimate {
	_, mfu := utilisation(job, hw, e, e.Time)
	return Estimate{StepTime: e.Time, PeakMemory: slices.Max(e.Peaks), Fits: e.Excess == 0, MFU: mfu}
}

// Estimate times job's schedule on sums of its layers' measured blocks. Where balance
// is auto it takes the first layout, which Compile may improve on.
func (p *Planner) Estimate(job *spec.Job) (Estimate, error) { return p.EstimateWithin(job, 0) }

// ErrTooSlow is returned for a plan that takes longer than its cutoff.
var ErrTooSlow = plan.ErrTooSlow

// EstimateWithin is Estimate, but it may give up with ErrTooSlow once the step is
// sure to take longer than cutoff, which is most of the work saved. A cutoff of 0 is none.
func (p *Planner) EstimateWithin(job *spec.Job, cutoff time.Duration) (Estimate, error) {
	planner, hw, err := p.planner(job)
	if err != nil {
		return Estimate{}, err
	}
	e, err := planner.Quick(cutoff)
	if err != nil {
		return Estimate{}, err
	}
	return newEstimate(job, hw, &e), nil
}

// Bound returns a step time and a peak that no choice left on auto can bring job below.
func (p *Planner) Bound(job *spec.Job) (Estimate, error) {
	planner, _, err := p.planner(job)
	if err != nil {
		return Estimate{}, err
	}
	step, peak := planner.Bound()
	return Estimate{StepTime: step, PeakMemory: peak, Fits: peak <= estimate.Limit(job)}, nil
}
