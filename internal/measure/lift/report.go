package lift

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

// maxWorks is the limit on a what-if's stages × micro-batches × pipelines × steps.
const maxWorks = 10_000_000

func tooLarge(n int) error {
	return fmt.Errorf("the what-if has %s forwards over all its steps, and the limit is %s; ask for fewer micro-batches", units.Int(n), units.Int(maxWorks))
}

// Report is what `pipec replay` prints. Times are in seconds; medians leave out warm-up steps.
type Report struct {
	Schema    int    `json:"schema"`
	Name      string `json:"name"`
	Format    string `json:"format"`
	Pipelines int    `json:"pipelines"`

	Steps     []StepTimes `json:"steps"`
	Measured  float64     `json:"measured_step_s"`
	Replayed  float64     `json:"replayed_step_s"`
	Predicted float64     `json:"predicted_step_s"` // the replayed time, if nothing is changed
	// Error is the median of each step's replayed time over its measured, less 1, on the steps that no fit has seen, if there are any.
	Error float64 `json:"error_ratio"`

	Recorded Run  `json:"recorded"`
	WhatIf   *Run `json:"what_if,omitempty"`

	Stages        []StageTimes `json:"stages"`
	HeaviestStage *Outlier     `json:"heaviest_stage,omitempty"`
	SlowestRank   *Outlier     `json:"slowest_rank,omitempty"`
	Late          []Late       `json:"late"`

	Assumptions []string `json:"assumptions"`
	Warnings    []string `json:"warnings"`

	// Timeline is the median step as it was replayed, with the changes if there are any.
	Timeline *traces.Timeline `json:"-"`
}

// StepTimes is one step's length.
type StepTimes struct {
	Step      int     `json:"step"`
	Measured  float64 `json:"measured_s"`
	Replayed  float64 `json:"replayed_s"`
	Predicted float64 `json:"predicted_s"`
	WarmUp    bool    `json:"warm_up"`
	Fitted    bool    `json:"fitted"` // latency and gap were fitted on it
}

// Run is a pipeline's shape, and why its ranks wait in its median step.
type Run struct {
	Schedule     schedule.Kind      `json:"schedule"` // empty if it is of no known kind
	Ranks        int                `json:"ranks"`
	Stages       int                `json:"stages"`
	Microbatches int                `json:"microbatches"`
	BubbleRatio  float64            `json:"bubble_ratio"`
	Waits        map[string]float64 `json:"waits_s"` // the mean rank's, by cause
	summary      *traces.Summary
}

// StageTimes is a stage's mean time for a micro-batch.
type StageTimes struct {
	Stage    int     `json:"stage"`
	Forward  float64 `json:"forward_s"`
	Backward float64 `json:"backward_s"`
	Dw       float64 `json:"dw_s"` // the part of Backward, if the schedule splits it
}

// Stages returns each stage's mean times over the steps after warm-up.
func (p *Pipeline) Stages() []StageTimes {
	means, stages := p.stageMeans(), make([]StageTimes, p.stages)
	for s := range stages {
		stages[s] = StageTimes{s, means[traces.Forward][s].Seconds(), means[traces.Backward][s].Seconds(), means[traces.Dw][s].Seconds()}
	}
	return stages
}

// Shape returns the recorded pipeline's schedule and sizes.
func (p *Pipeline) Shape() *Run {
	return &Run{Schedule: p.kind, Ranks: p.ranks, Stages: p.stages, Microbatches: p.steady()[0].microbatches}
}

// Outlier is a stage or a rank that takes longer than its like.
type Outlier struct {
	Number int     `json:"number"`
	Excess float64 `json:"excess_ratio"` // over the median of the others
	Gain   float64 `json:"gain_ratio"`   // the share of the median step that would go if it did not
}

// Replay replays every step as it was recorded, and again with the changes.
func (p *Pipeline) Replay(ctx context.Context, w WhatIf) (*Report, error) {
	replayed, err := p.replayAll(ctx)
	if err != nil {
		return nil, err
	}
	r := &Report{
		Schema: 1, Name: p.trace.Name, Format: p.trace.Format, Pipelines: p.copies,
		Assumptions: append([]string{}, p.assumptions...), Warnings: append([]string{}, p.warnings...),
	}
	warm := len(p.steps) - len(p.steady())
	typical := warm + slices.Index(replayed[warm:], slices.Sorted(slices.Values(replayed[warm:]))[len(replayed[warm:])/2])
	r.Recorded, r.Timeline = p.describe(typical)
	predicted := replayed
	if w.changes() {
		q, err := p.change(&w)
		if err == nil {
			predicted, err = q.replayAll(ctx)
		}
		if err != nil {
			return nil, err
		}
		r.WhatIf = new(Run)
		*r.WhatIf, r.Timeline = q.describe(typical)
		r.Assumptions, r.Warnings = append(r.Assumptions, q.assumptions...), append([]string{}, q.warnings...)
	}
	if w.Ideal {
		if err := r.explainIdeal(ctx, p, replayed); err != nil {
			return nil, err
		}
	}
	r.Timeline.Notes = r.Assumptions
	r.Late = p.Lateness()
	r.addSteps(p, replayed, predicted)
	r.addOutliers(p, typical, replayed[typical])
	return r, nil
}

// explainIdeal warns if evening out the times makes the step longer, and names the rank that it gives most work.
func (r *Report) explainIdeal(ctx context.Context, p *Pipeline, replayed []time.Duration) error {
	q := p.clone(p.steady()...)
	q.idealise()
	ideal, err := q.replayAll(ctx)
	longer := change(float64(median(ideal)), float64(median(replayed[len(replayed)-len(ideal):])))
	if err != nil || longer < 0.0005 {
		return err
	}
	before, after, most := p.busy(), q.busy(), 0
	for w := range after {
		if after[w]-before[w] > after[most]-before[most] {
			most = w
		}
	}
	why := "the ops and transfers that were quicker than their kind lay on the critical path"
	if change(float64(after[most]), float64(before[most])) > 0.005 {
		why = fmt.Sprintf("it also evens out the stages, which takes rank %d from %s of compute a step to %s, and the uneven ones suit this order better",
			p.trace.Ranks[p.steps[0].workers[most].rank].ID, units.Duration(before[most]), units.Duration(after[most]))
	}
	r.Warnings = append(r.Warnings, fmt.Sprintf("--ideal makes the step %s longer: %s. --scale rankN=FACTOR changes one rank alone", units.Percent(longer), why))
	return nil
}

// busy returns each worker's mean time in actions, over the steady steps.
func (p *Pipeline) busy() []time.Duration {
	steps, sums := p.steady(), make([]time.Duration, p.ranks*p.copies)
	for w := range sums {
		for _, s := range steps {
			for _, piece := range s.workers[w].pieces {
				sums[w] += piece.time
			}
		}
		sums[w] /= time.Duration(len(steps))
	}
	return sums
}

func (p *Pipeline) replayAll(ctx context.Context) ([]time.Duration, error) {
	lengths, errs := make([]time.Duration, len(p.steps)), make([]error, len(p.steps))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, s := range p.steps {
		group.Go(func() error {
			if ctx.Err() == nil {
				var t *traces.Timeline
				if t, errs[i] = p.replay(s); t != nil {
					lengths[i] = t.Step
				}
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	return lengths, cmp.Or(err, cmp.Or(errs...))
}

// describe replays a step that is known to run.
func (p *Pipeline) describe(step int) (Run, *traces.Timeline) {
	t, _ := p.replay(p.steps[step])
	summary := traces.Summarize(t)
	run := Run{p.kind, p.ranks, p.stages, p.steps[step].microbatches, summary.BubbleRatio, map[string]float64{}, summary}
	for class, d := range summary.Mean.Idle {
		run.Waits[traces.WaitClass(class).String()] = d.Seconds()
	}
	return run, t
}

func (r *Report) addSteps(p *Pipeline, replayed, predicted []time.Duration) {
	var steady [3][]float64
	var errs [2][]float64 // on steps that the fit has not seen, and on all
	for i, s := range p.steps {
		st := StepTimes{s.number, s.measured.Seconds(), replayed[i].Seconds(), predicted[i].Seconds(), s.warmUp, p.overheads.fitted[s]}
		r.Steps = append(r.Steps, st)
		if s.warmUp {
			continue
		}
		for k, v := range []float64{st.Measured, st.Replayed, st.Predicted} {
			steady[k] = append(steady[k], v)
		}
		if errs[1] = append(errs[1], change(st.Replayed, st.Measured)); !st.Fitted {
			errs[0] = append(errs[0], change(st.Replayed, st.Measured))
		}
	}
	r.Measured, r.Replayed, r.Predicted = median(steady[0]), median(steady[1]), median(steady[2])
	if r.Error = median(errs[0]); len(errs[0]) == 0 {
		r.Error = median(errs[1])
	}
	if math.Abs(r.Error) > 0.05 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("the replay is %s off the measured step, so the trace leaves out something that takes time, "+
			"and a what-if may be as far off", units.Change(r.Error)))
	}
}

func change(after, before float64) float64 {
	if before == 0 {
		return 0
	}
	return after/before - 1
}

// noticeable is how much longer than its like a stage or a rank must take to be named.
const noticeable = 0.05

// excess returns the index of the longest of times, and how far it is over the median of the others.
func excess[T ~int64 | ~float64](times []T) (int, float64) {
	i := slices.Index(times, slices.Max(times))
	return i, change(float64(times[i]), float64(median(slices.Delete(slices.Clone(times), i, i+1))))
}

func (r *Report) addOutliers(p *Pipeline, typical int, length time.Duration) {
	outlier := func(number int, over float64, sc Scale) *Outlier {
		q := p.clone(p.steps[typical])
		sc.factor = 1 / (1 + over)
		q.scale(sc)
		t, _ := q.replay(q.steps[0])
		return &Outlier{number, over, -change(float64(t.Step), float64(length))}
	}
	r.Stages = p.Stages()
	var totals []float64
	apart := p.clone(p.steady()...)
	apart.unpair() // or a stage that is in fewer pairs would seem heavier
	for _, s := range apart.Stages() {
		totals = append(totals, s.Forward+s.Backward)
	}
	if stage, over := excess(totals); over > noticeable {
		r.HeaviestStage = outlier(stage, over, Scale{stage: stage, rank: -1})
	}
	all := p.busy()
	for place := range p.ranks {
		busy := make([]time.Duration, p.copies)
		for n := range busy {
			busy[n] = all[n*p.ranks+place]
		}
		if n, over := excess(busy); over > noticeable && (r.SlowestRank == nil || over > r.SlowestRank.Excess) {
			id := p.trace.Ranks[p.steps[0].workers[n*p.ranks+place].rank].ID
			r.SlowestRank = outlier(id, over, Scale{stage: -1, rank: id})
		}
	}
}
