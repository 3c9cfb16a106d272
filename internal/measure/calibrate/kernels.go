package calibrate

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

// A framework's kernels are not the IR's ops one for one: it launches casts, slices and copies that
// no op stands for. So both sides are sorted into pools, and each pool's time is set against the other's.
type pool struct{ kind, phase, unit string }

// named lists the kinds that a kernel's name tells reliably. All other vector kernels are pooled by where they run.
var named = []string{"attention", "norm", "activation", "rope", "softmax", "dropout"}

var backwardName = regexp.MustCompile(`(?i)grad|bwd|backward`)

// kernel is the runs of one op of a trace on one rank.
type kernel struct {
	*traces.Op
	count       int
	time, least time.Duration
	computes    bool
	spread      float64 // see sample; 0 if its runs may be of different shapes
}

// kernelFit gathers the samples of all ranks.
type kernelFit struct {
	*calibration
	origin    string
	pools     map[pool][]sample
	order     []pool
	shapes    []shaped
	streams   []sample
	transfers []transfer
}

// shaped is a matmul whose shape both sides give.
type shaped struct {
	sample
	shape ir.Shape
}

func (c *calibration) fitKernels(tr *measured.Trace) error {
	f := &kernelFit{calibration: c, origin: "kernels of " + text.Printable(tr.Name), pools: map[pool][]sample{}}
	for i, rank := range tr.Ranks {
		position, err := c.position(&rank)
		if err != nil {
			return err
		}
		f.addRank(kernelsOf(tr.Timeline, i), position, max(len(tr.Steps[i]), 1))
		if len(tr.Steps[i]) == 0 {
			c.warn("the trace marks no steps, and is taken to be one")
		}
	}
	c.Costs.Rules = append(c.Costs.Rules, f.rules()...)
	return nil
}

// position returns the pipeline rank that a rank of a trace is: by its markers, or else with the pipeline outermost, as in Megatron.
func (c *calibration) position(rank *traces.Rank) (int, error) {
	s, devices := c.base.Schedule, c.job.Cluster.Devices
	for _, a := range rank.Actions {
		if a.Stage >= 0 && int(a.Stage) < s.Stages && int(a.Microbatch) < s.Microbatches {
			return s.Rank(int(a.Stage), int(a.Microbatch)), nil
		}
	}
	if rank.ID >= devices {
		return 0, c.job.Errorf("cluster.devices", "Calibrate the job that was traced.", "the trace has rank %d, and the job only %d devices", rank.ID, devices)
	}
	return rank.ID / (devices / c.job.Parallel.PP), nil
}

func kernelsOf(t *traces.Timeline, rank int) []kernel {
	kernels := make([]kernel, len(t.Ops))
	for _, lane := range t.Ranks[rank].Lanes {
		for _, s := range lane.Spans {
			k, d := &kernels[s.Op], s.End-s.Start
			if lane.Kind == traces.Copy || lane.Kind == traces.Host {
				break
			}
			*k = kernel{&t.Ops[s.Op], k.count + 1, k.time + d, min(cmp.Or(k.least, d), d), lane.Kind == traces.Compute, 0}
		}
	}
	for _, lane := range t.Ranks[rank].Lanes {
		for _, s := range lane.Spans {
			if k := &kernels[s.Op]; k.count > 0 && k.Shape != "" {
				k.spread += (s.End - s.Start - k.time/time.Duration(k.count)).Abs().Seconds()
			}
		}
	}
	return slices.DeleteFunc(kernels, func(k kernel) bool { return k.count == 0 })
}

// rankWork is what the job has one pipeline rank do in a step.
type rankWork struct {
	pools     map[pool]sample
	matmuls   map[[3]int][]*ir.Op
	transfers []*ir.Op
	layerRuns int    // layers × micro-batches
	end       string // the unit that is not a layer, if there is one
}

func (f *kernelFit) work(position int) *rankWork {
	w := &rankWork{pools: map[pool]sample{}, matmuls: map[[3]int][]*ir.Op{}}
	layers := map[string]int{}
	eachOp(f.base.Program, position, func(op *ir.Op, _, count int) {
		unit := f.unitOf(op)
		p := pool{op.Kind.String(), phaseOf(op.Phase), ""}
		switch {
		case !op.Kind.Computes():
			w.transfers = append(w.transfers, op)
			return
		case op.Kind.Info().Class == opinfo.Matmul:
			p = pool{kind: "matmul"}
			if key := product(op.Shape.M, op.Shape.N, op.Shape.K); op.Kind == ir.Matmul {
				w.matmuls[key] = append(w.matmuls[key], op)
			}
		case op.Phase == ir.Update:
			p = pool{"vector", "update", ""}
		case slices.Contains(named, p.kind):
		case unit == "embedding" || unit == "head":
			p, w.end = pool{"vector", "", unit}, max(w.end, unit)
		default:
			p, layers[op.Unit] = pool{"vector", "", "layer"}, count
		}
		s := w.pools[p]
		w.pools[p] = sample{count: s.count + count*max(op.Pieces, 1), modelled: s.modelled + float64(count)*op.Cost.Time.Seconds()}
	})
	for unit, count := range layers {
		if unit != "" {
			w.layerRuns += count
		}
	}
	return w
}

// product names a matmul whichever way round its result is stored.
func product(m, n, k int) [3]int { return [3]int{min(m, n), max(m, n), k} }

var twoMatrices = regexp.MustCompile(`^(\d{1,9}),(\d{1,9});\d+,\d+(?:;.*)? -> (\d{1,9}),(\d{1,9})$`)

// productOf reads the shape of a measured matmul.
func productOf(op *traces.Op) (key [3]int, ok bool) {
	m := twoMatrices.FindStringSubmatch(op.Shape)
	if m == nil {
		return key, false
	}
	var n [4]int
	for i := range n {
		n[i], _ = strconv.Atoi(m[i+1])
	}
	return product(n[2], n[3], n[0]*n[1]/max(n[2], 1)), true
}

// poolOf sorts a kernel. How often it runs in a step tells a layer's from the embedding's or the head's, and those from the optimizer's.
func (w *rankWork) poolOf(k kernel, steps, microbatches int) pool {
	p := pool{kind: k.Kind, phase: "forward"}
	if backwardName.MatchString(k.Name) {
		p.phase = "backward"
	}
	switch runs := k.count / steps; {
	case strings.HasSuffix(k.Kind, "matmul"):
		return pool{kind: "matmul"}
	case slices.Contains(named, k.Kind) && w.pools[p].modelled > 0:
		return p
	case k.Kind == "adam":
	case runs >= w.layerRuns && w.layerRuns > 0:
		return pool{"vector", "", "layer"}
	case runs >= microbatches && runs%microbatches == 0:
		return pool{"vector", "", cmp.Or(w.end, "layer")}
	}
	return pool{"vector", "update", ""}
}

// streamed is the size from which a kernel's operands fit in no device's cache.
const streamed = 512 << 20

// readsPart matches the kernels whose operands' sizes do not tell what they move.
var readsPart = regexp.MustCompile(`(?i)zeros|fill|gather|embedding|index|slice|adam`)

func (f *kernelFit) addRank(kernels []kernel, position, steps int) {
	w := f.work(position)
	sums := map[pool]sample{}
	var order []pool
	var strange time.Duration
	for _, k := range kernels {
		if !k.computes {
			f.addTransfer(k, w, position)
			continue
		}
		p := w.poolOf(k, steps, f.job.Microbatches())
		if _, ok := sums[p]; !ok {
			order = append(order, p)
		}
		sums[p] = sample{count: sums[p].count + k.count, measured: sums[p].measured + k.time.Seconds(), spread: sums[p].spread + k.spread}
		if key, ok := productOf(k.Op); p.kind == "matmul" && ok && w.matmuls[key] == nil {
			strange += k.time
		} else if p.kind == "matmul" && ok {
			for _, group := range groupBy(w.matmuls[key], func(op *ir.Op) ir.Shape { return op.Shape }) {
				modelled := float64(k.count) * group[0].Cost.Time.Seconds() / float64(max(group[0].Pieces, 1))
				f.shapes = append(f.shapes, shaped{sample{count: k.count, measured: k.time.Seconds(), modelled: modelled, spread: k.spread}, group[0].Shape})
			}
		} else if p.kind == "vector" && k.Bytes >= streamed && !readsPart.MatchString(k.Name) {
			modelled := f.model.Price(&ir.Op{Kind: ir.Add, Bytes: k.Bytes}, position).Time
			f.streams = append(f.streams, sample{count: k.count, measured: k.time.Seconds(), modelled: float64(k.count) * modelled.Seconds()})
		}
	}
	f.checkMatch(w, sums[pool{kind: "matmul"}], strange, steps)
	for _, p := range order {
		if p.phase == "update" && !slices.ContainsFunc(kernels, func(k kernel) bool { return k.Kind == "adam" }) {
			f.undetermined("the optimizer, whose kernels the trace does not have")
			continue
		}
		s := sums[p]
		s.modelled = w.pools[p].modelled * float64(steps)
		if s.modelled == 0 {
			f.warn("%s of %s kernels are left out: the job has no such op on that rank", units.Seconds(s.measured), strings.Join([]string{p.kind, p.phase + p.unit}, " "))
			continue
		}
		if f.pools[p] == nil {
			f.order = append(f.order, p)
		}
		f.pools[p] = append(f.pools[p], s)
	}
}

// checkMatch warns if the trace does not look like the job.
func (f *kernelFit) checkMatch(w *rankWork, matmuls sample, strange time.Duration, steps int) {
	const hint = "check that the job is the one traced, and that whole steps were recorded"
	if strange.Seconds() > matmuls.measured/4 {
		f.warn("%s of the matmul time is in shapes that the job does not have; %s", units.Percent(strange.Seconds()/matmuls.measured), hint)
	}
	if want := w.pools[pool{kind: "matmul"}].count; math.Abs(float64(matmuls.count/steps-want)) > float64(want)/4 {
		f.warn("a rank runs %d matmuls a step, and the job gives it %d; %s", matmuls.count/steps, want, hint)
	}
}

// addTransfer takes the quickest run of a collective that the job has too: the others waited longer for their peers.
func (f *kernelFit) addTransfer(k kernel, w *rankWork, position int) {
	i := slices.IndexFunc(w.transfers, func(op *ir.Op) bool {
		return op.Kind.String() == k.Kind && op.Pieces <= 1 && k.Bytes > 0 && math.Abs(float64(op.Bytes-k.Bytes)) < 0.01*float64(k.Bytes)
	})
	if i < 0 {
		f.undetermined("bandwidth from the trace's transfers that give no size, or a size that the job does not have; a log of nccl-tests or hccl_test gives it")
		return
	}
	f.transfers = append(f.transfers, newTransfer(f.model, w.transfers[i], position, k.count, k.least.Seconds(), f.origin))
}

// rules lists the narrowest first, since the first that matches an op holds.
func (f *kernelFit) rules() (rules []spec.CostRule) {
	var all []sample
	for _, group := range groupBy(f.shapes, func(s shaped) ir.Shape { return s.shape }) {
		var samples []sample
		for _, s := range group {
			samples = append(samples, s.sample)
		}
		s := group[0].shape
		rules = append(rules, scaled(spec.CostRule{Kind: "matmul", Shape: []int{s.Batch, s.M, s.N, s.K}, Origin: f.origin}, samples...))
		all = append(all, samples...)
	}
	narrowness := func(p pool) int {
		return slices.Index([]string{"update", "layer", "embedding", "head"}, p.phase+p.unit)
	}
	slices.SortStableFunc(f.order, func(a, b pool) int {
		return cmp.Or(cmp.Compare(narrowness(a), narrowness(b)), cmp.Compare(a.kind, b.kind), cmp.Compare(b.phase, a.phase))
	})
	for _, p := range f.order {
		rule := scaled(spec.CostRule{Kind: p.kind, Phase: p.phase, Unit: p.unit, Origin: f.origin}, f.pools[p]...)
		if p.kind != "matmul" {
			rules = append(rules, rule)
			continue
		}
		if all != nil { // the shapes show how far one scale is from each
			rule.Residual = scaled(spec.CostRule{}, all...).Residual
		}
		for _, kind := range f.matmulKinds() {
			rule.Kind = kind
			rules = append(rules, rule)
		}
	}
	if f.streams != nil {
		origin := fmt.Sprintf("memory bandwidth in the %s that move over %s", f.origin, units.Bytes(streamed))
		rules = append(rules, scaled(spec.CostRule{Kind: "vector", Origin: origin}, f.streams...))
	}
	if f.pools[pool{"vector", "", "head"}] == nil {
		f.undetermined("the head and the loss, which no traced rank runs: they take the scales of other matmuls and of memory bandwidth")
	}
	f.undetermined("the time that the device waits for its host")
	return append(rules, f.transferRules(f.transfers)...)
}

// matmulKinds lists those that the job has. A kernel's name does not tell them apart.
func (f *kernelFit) matmulKinds() []string {
	kinds := []string{ir.Matmul.String()}
	if f.job.Model.MoE != nil {
		kinds = append(kinds, ir.GroupedMatmul.String())
	}
	if !f.job.Training.FlashAttention {
		kinds = append(kinds, ir.BatchMatmul.String())
	}
	return kinds
}
