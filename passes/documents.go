package passes

import (
	"math"
	"slices"
	"sort"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/pack"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// packed is a job with documents. The planner works on one typical micro-batch; only the plan
// that it chooses is replayed with micro-batches that differ.
type packed struct {
	job     *spec.Job
	hw      *hardware.Model
	problem pack.Problem
	inOrder pack.Deal
	// The forward time of attention for a token in documents of some lengths, and that of the other kernels.
	lengths   []int
	attention []float64
	rest      float64
}

func newPacked(job *spec.Job, hw *hardware.Model) *packed {
	t := &job.Training
	p := &packed{job: job, hw: hw}
	p.probe()
	p.problem = pack.Problem{
		Sequences: job.Sequences(), Seq: t.Seq, MicroBatch: t.MicroBatch, Replicas: job.Parallel.DP, Lockstep: lockstep(job),
		Load: p.load, Rate: pack.Rate{Tokens: p.rest, Attention: 1},
	}
	p.inOrder = p.problem.InOrder()
	return p
}

// lockstep is how many neighbouring replicas wait for each other in every layer: those that
// exchange tokens with the same experts, or shards of weights or gradients, or counts for the balancing loss.
func lockstep(job *spec.Job) int {
	p, n := &job.Parallel, 1
	if job.Model.MoE != nil {
		n = graph.Ceil(p.ExpertRanks()*p.ETP, p.TP*p.CP)
		if job.Training.Routing.LossScope == "dp_group" {
			return p.DP
		}
	}
	if lower.ShardLevel(job) >= 2 {
		n = max(n, p.DP/p.Replicas())
	}
	for p.DP%n != 0 {
		n++
	}
	return n
}

// eachKind lowers one of each kind of unit, and visits it with the number of its kind.
func eachKind(units []layers.Unit, c *graph.Config, visit func(g *ir.Graph, count float64)) {
	counts := map[layers.Unit]int{}
	var kinds []layers.Unit
	for _, u := range units {
		key := layers.Unit{Body: u.Body, In: u.In}
		if counts[key] == 0 {
			kinds = append(kinds, u)
		}
		counts[key]++
	}
	for _, u := range kinds {
		visit(u.Alone(c), float64(counts[layers.Unit{Body: u.Body, In: u.In}]))
	}
}

// attends tells the kernels whose work depends on the lengths of the documents.
func attends(op *ir.Op) bool {
	return op.Modules&module.Attention != 0 && op.Kind.Computes() && !op.MultipliesByWeight()
}

// probe reads off the model's ops how attention grows with a document's length, so that it holds for any mixer.
func (p *packed) probe() {
	const shortest, factor = 256, 2
	units, c := lower.Units(p.job), lower.Config(p.job, p.hw, "alltoall")
	tokens := float64(c.MicroBatch * c.Seq)
	for length := 0; length < c.Seq; {
		length = min(max(length*factor, shortest), c.Seq)
		c.Documents = &graph.Documents{Lengths: []int{length}}
		attention := 0.0
		p.rest = 0
		eachKind(units, c, func(g *ir.Graph, count float64) {
			for i := range g.Ops {
				switch op := &g.Ops[i]; {
				case attends(op):
					attention += count * float64(p.hw.Price(op, 0).Time) / tokens
				case op.Kind.Computes():
					p.rest += count * float64(p.hw.Price(op, 0).Time) / tokens
				}
			}
		})
		p.lengths, p.attention = append(p.lengths, length), append(p.attention, attention)
	}
	p.lengths, p.attention = slices.Insert(p.lengths, 0, 0), slices.Insert(p.attention, 0, p.attention[0])
}

// perToken is the attention of a token in a document, between the lengths that were probed.
func (p *packed) perToken(length int) float64 {
	i, _ := slices.BinarySearch(p.lengths, length)
	i = min(max(i, 1), len(p.lengths)-1)
	along := float64(length-p.lengths[i-1]) / float64(p.lengths[i]-p.lengths[i-1])
	return p.attention[i-1] + along*(p.attention[i]-p.attention[i-1])
}

// padded is a document's length as it is run. Megatron's context parallelism cuts every document
// into 2 × cp equal parts and gives each device one from either end, so that all have the same work.
func (p *packed) padded(length int) int {
	if cp := p.job.Parallel.CP; cp > 1 {
		return graph.Ceil(length, 2*cp) * 2 * cp
	}
	return length
}

func (p *packed) load(length int) pack.Load {
	length = p.padded(length)
	return pack.Load{Tokens: float64(length), Attention: float64(length) * p.perToken(length)}
}

// shaped is the job whose every micro-batch has so many tokens, from documents of the given mix of lengths.
func (p *packed) shaped(tokens float64, lengths []int) *spec.Job {
	job := *p.job
	multiple := job.Parallel.CP
	if multiple > 1 {
		multiple *= 2
	}
	if job.Parallel.SequenceParallel {
		multiple *= job.Parallel.TP
	}
	job.Training.Seq = graph.Ceil(int(math.Round(tokens)), job.Training.MicroBatch*multiple) * multiple
	job.Training.Documents = &spec.Documents{Lengths: lengths}
	return &job
}

// shapeOf is the job whose every micro-batch is the mean of some.
func (p *packed) shapeOf(microbatches []pack.Microbatch) *spec.Job {
	var lengths []int
	for _, m := range microbatches {
		for _, length := range m.Lengths {
			lengths = append(lengths, p.padded(length))
		}
	}
	return p.shaped(pack.Mean(microbatches).Tokens, lengths)
}

// uniform reports whether every sequence holds the same documents.
func (p *packed) uniform() bool {
	all := p.problem.Sequences
	return !slices.ContainsFunc(all, func(s []int) bool { return !slices.Equal(s, all[0]) })
}

func (p *packed) documents() (n int) {
	for _, sequence := range p.problem.Sequences {
		n += len(sequence)
	}
	return n
}

// typicalOf is the job that the planner sees: job itself, unless it has documents.
func typicalOf(job *spec.Job, hw *hardware.Model) *spec.Job {
	if job.Training.Documents == nil {
		return job
	}
	return newPacked(job, hw).typical()
}

// typical is the job whose micro-batches are all as full as any, since they must
// fit, and their documents have the one length that gives them the work of the busiest replica's.
func (p *packed) typical() *spec.Job {
	problem := &p.problem
	if p.uniform() {
		return p.shapeOf(p.inOrder[0][:1])
	}
	var pace []pack.Microbatch
	var busiest, mean, tokens float64
	for group := range problem.Replicas / problem.Lockstep {
		pace = problem.Pace(pace[:0], p.inOrder, group)
		busiest = max(busiest, problem.Rate.Time(pack.Mean(pace)))
	}
	fullest := float64(problem.Seq * problem.MicroBatch)
	for _, replica := range p.inOrder {
		mean += problem.Rate.Time(pack.Mean(replica)) / float64(problem.Replicas)
		for _, m := range replica {
			fullest, tokens = max(fullest, m.Tokens), tokens+m.Tokens
		}
	}
	if p.job.Training.Packing == "balanced" {
		busiest = mean
	}
	// Lengths go in steps, so that the candidates of a search share their tables.
	const step = 1.05
	shortest := tokens / float64(p.documents())
	length := func(i int) int { return min(int(math.Ceil(shortest*math.Pow(step, float64(i)))), problem.Seq) }
	i := sort.Search(400, func(i int) bool { return fullest*(p.rest+p.perToken(length(i+1))) > busiest })
	return p.shaped(fullest, []int{length(i)})
}

// modelFLOPs is that of the step's real tokens, each in its own document.
func (p *packed) modelFLOPs() (flops float64) {
	c := lower.Config(p.job, p.hw, "alltoall")
	c.Documents = &graph.Documents{Lengths: slices.Concat(p.problem.Sequences...)}
	eachKind(lower.Units(p.job), c, func(g *ir.Graph, count float64) {
		graph.Backward(c, g)
		for i := range g.Ops {
			flops += count * g.Ops[i].ModelFLOPs
		}
	})
	return flops * float64(c.TP*c.CP) * float64(p.job.StepTokens()) / float64(c.MicroBatch*c.Seq)
}
