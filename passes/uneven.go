package passes

import (
	"slices"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/pack"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

// Packing is what packed documents do to a step. It is zero for a job that has none.
type Packing struct {
	Documents int
	Replica   int     // the one that the program is of: the slowest, or the first of those in lockstep with it
	Lockstep  int     // replicas that wait for each other in every layer, and so are replayed as one
	Classes   int     // of micro-batches, each with graphs of its own
	Heaviest  float64 // the work of its heaviest micro-batch, over that of the step's mean one
	// Wait is how long the mean replica waits for that one, as estimated.
	Wait time.Duration
	// FirstFit is the step under first-fit packing, if the job's is balanced. A large job's is an estimate.
	FirstFit time.Duration
}

// Bounds on the work for one job's documents. They are counts, so that results repeat.
const (
	mostClasses  = 12
	mostReplicas = 4       // replayed in search of the slowest
	spareOps     = 400_000 // built and replayed for those beyond the first
)

// replay deals the documents, and replays the plan of even, which is the typical job's result, on the slowest replica.
func (p *packed) replay(even *Result) (*Result, error) {
	pipeline := p.pipeline(even)
	deal := p.inOrder
	if p.job.Training.Packing == "balanced" {
		deal = p.problem.Balanced(pipeline)
	}
	// A document takes about as long to deal as a few ops to build, and the two are bounded together.
	perReplica := even.Ops() + even.Ops()/p.job.Microbatches()*min(mostClasses, p.job.Microbatches())*4 + 4*p.documents()
	spare := spareOps / perReplica
	r, times, err := p.slowest(even, deal, pipeline, 1+spare)
	if err != nil {
		return nil, err
	}
	if p.job.Training.Packing == "balanced" {
		r.Packing.FirstFit = r.Timeline.Step + time.Duration(slices.Max(p.problem.Times(p.inOrder, pipeline))-slices.Max(times))
	}
	if p.job.Training.Packing == "balanced" && spare > 0 {
		plain, _, err := p.slowest(even, p.inOrder, pipeline, 1+spare)
		if err != nil {
			return nil, err
		}
		if plain.Timeline.Step < r.Timeline.Step && plain.Fits { // the estimate misjudged two deals that are much alike
			r = plain
		}
		r.Packing.FirstFit = plain.Timeline.Step
	}
	return r, nil
}

// slowest replays at most so many of the replicas that may be the last to finish, and keeps the slowest. The others
// wait for it at the gradient reduction, so its step is the job's. It returns every group's estimated time too.
func (p *packed) slowest(even *Result, deal pack.Deal, pipeline *pack.Pipeline, most int) (*Result, []float64, error) {
	problem := &p.problem
	times := problem.Times(deal, pipeline)
	var slowest *Result
	var pace []pack.Microbatch
	var tried [][]pack.Microbatch
	for _, group := range pack.Slowest(times) {
		candidate := problem.Pace(nil, deal, group)
		if slices.ContainsFunc(tried, func(t []pack.Microbatch) bool { return pack.Same(t, candidate) }) {
			continue
		}
		r, err := p.build(even, candidate, mostClasses)
		if err != nil {
			return nil, nil, err
		}
		if slowest == nil || r.Timeline.Step > slowest.Timeline.Step {
			slowest, pace = r, candidate
			r.Packing.Replica, r.Packing.Lockstep = group*problem.Lockstep, problem.Lockstep
		}
		tried = append(tried, candidate)
		if len(tried) == min(most, mostReplicas) {
			break
		}
	}
	mean, wait := 0.0, 0.0
	for _, replica := range deal {
		mean += problem.Rate.Time(pack.Mean(replica)) / float64(len(deal))
		wait += (slices.Max(times) - pipeline.Time(replica)) / float64(len(deal))
	}
	slowest.Packing.Wait = time.Duration(wait)
	for _, m := range pace {
		slowest.Packing.Heaviest = max(slowest.Packing.Heaviest, problem.Rate.Time(m.Load)/mean)
	}
	return slowest, times, p.addFullest(slowest, even, pipeline, deal, pace)
}

// addFullest makes r's peaks those of the fullest replica, where that is clearly another one: the excess is held
// all step, under a name that says so. Peaks follow the tokens in flight, and even has those of full micro-batches.
func (p *packed) addFullest(r, even *Result, pipeline *pack.Pipeline, deal pack.Deal, pace []pack.Microbatch) error {
	replicas := pipeline.Fullest(deal, pace)
	if replicas == nil {
		return nil
	}
	peaks := make([]int64, len(r.Summary.Ranks))
	for _, replica := range replicas[:min(len(replicas), 2)] {
		fuller, err := p.build(even, deal[replica], mostClasses/3)
		if err != nil {
			return err
		}
		for rank := range peaks {
			peaks[rank] = max(peaks[rank], fuller.Summary.Ranks[rank].PeakMemory)
		}
		r.Fits = r.Fits && fuller.Fits
	}
	t := r.Timeline
	for rank, peak := range peaks {
		excess := ir.Resident{Name: "fuller_replica", Stage: -1, Tensor: ir.Tensor{Bytes: peak - r.Summary.Ranks[rank].PeakMemory}}
		if excess.Bytes <= 0 {
			continue
		}
		r.Program.Devices[rank].Resident = append(r.Program.Devices[rank].Resident, excess)
		t.Ops = append(t.Ops, traces.Op{Name: excess.Name, Kind: excess.Class.String(), Stage: -1})
		held := traces.Tensor{Died: t.Ranks[rank].Begin + t.Step, Bytes: excess.Bytes, Op: int32(len(t.Ops) - 1), Microbatch: -1}
		t.Ranks[rank].Tensors = slices.Insert(t.Ranks[rank].Tensors, 0, held)
	}
	r.Summary = traces.Summarize(t)
	return nil
}

// build replays the plan of even on one replica's micro-batches, in at most so many classes.
func (p *packed) build(even *Result, microbatches []pack.Microbatch, most int) (*Result, error) {
	classes := pack.Classes(microbatches, p.problem.Rate, most)
	slices.SortStableFunc(classes, func(a, b []int) int { return len(b) - len(a) })
	s := &shapes{classOf: make([]int, len(microbatches))}
	for k, class := range classes {
		members := make([]pack.Microbatch, len(class))
		for i, microbatch := range class {
			members[i], s.classOf[microbatch] = microbatches[microbatch], k
		}
		s.jobs = append(s.jobs, p.shapeOf(members))
	}
	return s.replay(p.hw, even.plan)
}

// pipeline reads off the typical job's ops what each phase of each stage takes for a token, and for attention.
func (p *packed) pipeline(even *Result) *pack.Pipeline {
	c := lower.Config(even.shapes.jobs[0], p.hw, "")
	tokens := float64(c.MicroBatch * c.Seq)
	attention := tokens * c.PerToken(p.perToken)
	rates, seen := make([][4]pack.Rate, even.Schedule.Stages), map[int]bool{}
	p.problem.Rate = pack.Rate{}
	for _, run := range even.Program.Runs {
		g := run.Graph
		if g.Stage < 0 || seen[g.Stage] {
			continue
		}
		seen[g.Stage] = true
		for i := range g.Ops {
			op := &g.Ops[i]
			if op.Async || op.Group == ir.Pipeline {
				continue
			}
			cost := pack.Rate{Tokens: float64(op.Cost.Time) / tokens}
			if attends(op) && attention > 0 {
				cost = pack.Rate{Attention: float64(op.Cost.Time) / attention}
			}
			for _, phase := range actionsOf(op.Phase) {
				rates[g.Stage][phase].Add(cost)
			}
			p.problem.Rate.Add(cost)
		}
	}
	return pack.NewPipeline(even.Schedule, func(stage int, phase schedule.Phase) pack.Rate { return rates[stage][phase] })
}

// actionsOf lists the kinds of action that run the ops of a phase.
func actionsOf(phase ir.Phase) []schedule.Phase {
	switch phase {
	case ir.Forward:
		return []schedule.Phase{schedule.Forward}
	case ir.Dw:
		return []schedule.Phase{schedule.Backward, schedule.Dw}
	}
	return []schedule.Phase{schedule.Backward, schedule.Dx}
}

// finish turns even, the result of the typical job, into that of the job itself.
func (p *packed) finish(even *Result, typical *spec.Job) (*Result, error) {
	even.shapes = &shapes{jobs: []*spec.Job{typical}}
	r, flops, step := even, even.ModelFLOPs, even.Timeline.Step
	r.Packing = Packing{Lockstep: p.problem.Replicas, Classes: 1, Heaviest: 1}
	if !p.uniform() {
		var err error
		r, err = p.replay(even)
		if err != nil {
			return nil, err
		}
	}
	r.Job, r.Runners, r.SkewExcess, r.RecomputeFrees, r.SwapFrees = even.Job, even.Runners, even.SkewExcess, even.RecomputeFrees, even.SwapFrees
	r.ModelFLOPs, r.Packing.Documents = p.modelFLOPs(), p.documents()
	r.MFU = even.MFU * r.ModelFLOPs / flops * float64(step) / float64(r.Timeline.Step)
	for i := range r.Runners { // they were weighed on typical micro-batches, and keep their distance
		r.Runners[i].StepTime += r.Timeline.Step - step
	}
	return r, nil
}
