package passes

import (
	"slices"
	"sync"
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// Planner weighs many jobs, and measures each distinct layer once. The jobs must
// differ only in their parallel sizes, batch sizes, layer count and passes: for any
// other, use Fresh. The zero value is ready to use, and is safe for concurrent use.
type Planner struct {
	once   sync.Once
	orders *plan.Orders
	tables *plan.Tables
}

// Fresh returns a planner for another model or other hardware, which shares with p the schedules it has built.
func (p *Planner) Fresh() *Planner {
	p.init()
	return &Planner{orders: p.orders}
}

func (p *Planner) init() {
	p.once.Do(func() {
		if p.orders == nil {
			p.orders = new(plan.Orders)
		}
		p.tables = plan.NewTables(measure, p.orders)
	})
}

func (p *Planner) planner(job *spec.Job) (*plan.Planner, *hardware.Model, error) {
	if err := job.Check(); err != nil {
		return nil, nil, err
	}
	if err := checkPasses(job); err != nil {
		return nil, nil, err
	}
	hw, err := hardware.New(job)
	if err != nil {
		return nil, nil, err
	}
	p.init()
	return plan.New(job, hw, p.tables), hw, nil
}

// Estimate is what the planner's fast path says of a job, without the full replay.
type Estimate struct {
	StepTime   time.Duration
	PeakMemory int64
	Fits       bool
	MFU        float64
}

func newEstimate(job *spec.Job, hw *hardware.Model, e *plan.Estimate) Estimate {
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
	return Estimate{StepTime: step, PeakMemory: peak, Fits: peak <= plan.Limit(job)}, nil
}
