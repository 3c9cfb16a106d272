package spec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/schedule"
)

// Limits on products of keys. Those on single keys are in their tags.
const (
	maxDevices      = 1 << 20
	maxStages       = 4096
	maxParams       = 1e15
	maxMicrobatches = 1 << 17
	maxTokens       = 1 << 26 // in a micro-batch
)

// Check reports whether the sizes in a job agree, after Go code has changed them.
// Unlike With it infers nothing.
// errors.As finds a *Diagnostic in its error, whose Key is the first key at fault.
func (j *Job) Check() error {
	r := reporter{job: j}
	m, t, p := &j.Model, &j.Training, &j.Parallel
	sizes := [...]int{m.Layers, m.Hidden, m.Heads, m.KVHeads, m.HeadDim, m.Vocab, t.Seq, t.GlobalBatch, t.MicroBatch,
		p.TP, p.PP, p.VPP, p.EP, p.ETP, p.CP, p.DP, j.Cluster.Devices}
	for i, size := range sizes {
		if size < 1 {
			r.errorf(sizeKeys[i], "", "%s is %d, and must be at least 1", sizeKeys[i], size)
		}
	}
	r.check()
	return r.errs.Err()
}

var sizeKeys = strings.Fields(`model.layers model.hidden model.heads model.kv_heads model.head_dim model.vocab
	training.seq training.global_batch training.micro_batch
	parallel.tp parallel.pp parallel.vpp parallel.ep parallel.etp parallel.cp parallel.dp cluster.devices`)

// splits reports whether n divides into equal parts. A size of 0 was refused when it
// was read, and passes, so that one mistake gets one error.
func splits(n, parts int) bool { return parts <= 0 || n%parts == 0 }

func (r *reporter) check() {
	r.checkPattern()
	r.checkSections()
	r.checkImages()
	runs := r.job.Model.runs()
	limits := limitsOf(runs)
	r.checkModel(runs)
	r.checkTP(limits, "parallel.tp", r.job.Parallel.TP)
	r.checkSequence(limits)
	sound := r.checkDevices()
	if sound {
		r.checkBatch()
	}
	r.checkExperts(sound)
	r.checkRouting()
	r.checkSharding(sound)
	r.checkTuning(runs)
	r.checkDocuments()
	r.checkNumerics()
	r.checkStages()
	r.checkCluster()
	r.checkDecode(limits)
}

func (r *reporter) checkCluster() {
	if len(r.errs) == 0 || !r.failed("cluster") && r.job.Cluster.Devices > 0 {
		r.job.Cluster.check(r)
	}
}

func (r *reporter) checkModel(runs []run) {
	m, t := &r.job.Model, &r.job.Training
	if !splits(m.Heads, m.KVHeads) {
		r.errorf(r.blame("model.kv_heads", "model.heads"), offerKey("kv_heads", nearest(m.KVHeads, m.Heads, func(n int) bool { return m.Heads%n == 0 })),
			"heads %d does not divide by kv_heads %d", m.Heads, m.KVHeads)
	}
	if e := m.MoE; e != nil && e.TopK > e.Experts && e.Experts > 0 {
		r.errorf(r.blame("model.moe.top_k", "model.moe.experts"), "", "top_k %d is more than the %d experts", e.TopK, e.Experts)
	}
	if e := m.MoE; e != nil && e.DenseLayers > m.Layers && m.Layers > 0 {
		r.errorf(r.blame("model.moe.dense_layers", "model.layers"), "Lower model.moe.dense_layers.", "dense_layers %d is more than the %d layers", e.DenseLayers, m.Layers)
	}
	if total, _, mtp := m.count(runs); total+mtp > maxParams {
		r.errorf("model", "", "the model has %.3g parameters, above the limit of %g", total+mtp, maxParams)
	}
	if m.Positions > 0 && t.Seq > m.Positions {
		r.warnf("seq-over-positions", "seq %d is longer than the %d learned positions; a real run needs model.positions: %[1]d", t.Seq, m.Positions).
			About("model.positions").Mend(fmt.Sprint("model.positions=", t.Seq))
	}
}

// obstacle returns the first size that tp cannot split, or where an all-to-all shares it tp × cp.
func obstacle(limits []layers.Limit, tp, cp int, ring bool) (layers.Limit, bool) {
	for _, l := range limits {
		if !splits(l.Size, tp) && (!l.OrFewer || !splits(tp, l.Size)) || l.ByCP && (l.NoRing || !ring) && !splits(l.Size, tp*cp) {
			return l, true
		}
	}
	return layers.Limit{}, false
}

// checkTP checks a tensor-parallel size, which has the given key.
func (r *reporter) checkTP(limits []layers.Limit, key string, tp int) {
	if l, found := obstacle(limits, tp, 1, false); found && l.Why != "" {
		r.errorf(r.blame(key, l.Key), "Set tp to 1.", "tp is %d, but %s", tp, l.Why)
	} else if found {
		works := func(n int) bool { _, found := obstacle(limits, n, 1, false); return !found }
		r.errorf(r.blame(key, l.Key), offerKey("tp", nearest(tp, r.job.Model.Heads, works)), "%s %d does not divide by tp %d", strings.TrimPrefix(l.Key, "model."), l.Size, tp)
	}
}

func (r *reporter) checkSequence(limits []layers.Limit) {
	t, p := &r.job.Training, &r.job.Parallel
	ring := p.CP > 1 && p.CPExchange != "alltoall"
	parts := p.CP
	if p.SequenceParallel {
		parts *= p.TP
	}
	if ring && parts%(2*p.CP) != 0 {
		parts *= 2
	}
	if !splits(t.Seq, parts) {
		var reasons []string
		if p.SequenceParallel {
			reasons = append(reasons, fmt.Sprintf("Sequence parallelism splits it over tp %d.", p.TP))
		}
		if ring {
			reasons = append(reasons, fmt.Sprintf("A ring gives each of cp %d devices two equal parts.", p.CP))
		} else if p.CP > 1 {
			reasons = append(reasons, fmt.Sprintf("It is split over cp %d devices.", p.CP))
		}
		r.errorf(r.blame("training.seq", "parallel.cp"), strings.Join(append(reasons, offerKey("seq", multiples(t.Seq, parts))), " "), "seq %d does not divide by %d", t.Seq, parts)
	}
	works := func(cp int) bool { _, found := obstacle(limits, p.TP, cp, ring); return !found }
	if l, found := obstacle(limits, p.TP, p.CP, ring); found && works(1) {
		why := "An all-to-all trades tokens for heads; a ring does not. "
		if l.NoRing {
			why = "This mixer always trades tokens for heads. "
		}
		r.errorf("parallel.cp", why+offerKey("cp", nearest(p.CP, l.Size, works)),
			"%s %d does not divide by tp %d × cp %d", strings.TrimPrefix(l.Key, "model."), l.Size, p.TP, p.CP)
	}
	if t.Seq*t.MicroBatch > maxTokens {
		r.errorf("training.micro_batch", "", "a micro-batch has %s tokens, above the limit of %s", units.Int(t.Seq*t.MicroBatch), units.Int(maxTokens))
	}
}

// checkDevices reports whether dp is known and agrees with the device count.
func (r *reporter) checkDevices() bool {
	p, devices := &r.job.Parallel, r.job.Cluster.Devices
	replica := p.TP * p.PP * p.CP
	switch {
	case replica <= 0 || p.DP <= 0 || devices <= 0:
	case devices > maxDevices:
		r.errorf(r.blame("cluster.devices", "parallel.dp"), "", "%s devices are above the limit of %s", units.Int(devices), units.Int(maxDevices))
	case replica*p.DP != devices:
		hint := offer("device count", "device counts", multiples(devices, replica))
		if devices%replica == 0 {
			hint = fmt.Sprintf("These devices need dp %d.", devices/replica)
		}
		r.errorf(r.blame("cluster.devices", "parallel.dp", "parallel.tp", "parallel.pp", "parallel.cp"), hint+" Either key can be left out to be inferred, as by --set parallel.dp=auto.",
			"the cluster has %d devices, but %s × dp %d is %d", devices, replicaText(p), p.DP, replica*p.DP)
	default:
		return true
	}
	return false
}

func (r *reporter) checkBatch() {
	j := r.job
	t, p := &j.Training, &j.Parallel
	switch step := p.DP * t.MicroBatch; {
	case step <= 0:
	case t.GlobalBatch%step != 0:
		hint := offer("batch", "batches", multiples(t.GlobalBatch, step))
		if !r.given("parallel.dp") {
			hint = fmt.Sprintf("dp is %d devices / (%s). %s", j.Cluster.Devices, replicaText(p), hint)
		}
		r.errorf("training.global_batch", hint, "global_batch %d does not divide by dp %d × micro_batch %d", t.GlobalBatch, p.DP, t.MicroBatch)
	case j.Microbatches() > maxMicrobatches || j.Microbatches()*j.Stages() > schedule.MaxForwards:
		r.errorf("training.global_batch", "global_batch counts sequences, not tokens. Lower it, or raise dp or micro_batch.",
			"%s micro-batches on %d stages are above the limit of %s micro-batches, or of %s for micro-batches × stages",
			units.Int(j.Microbatches()), j.Stages(), units.Int(maxMicrobatches), units.Int(schedule.MaxForwards))
	case j.Passes.Schedule.Value.Order != nil && j.Passes.Schedule.Set && t.GlobalBatch > 0:
		if m := j.Passes.Schedule.Value.Order.Microbatches; m != j.Microbatches() {
			r.errorf("passes.schedule", fmt.Sprintf("The order fits global_batch %d. For this batch, use a kind of schedule or auto.", m*step),
				"the order has %d micro-batches, but global_batch %d / (dp %d × micro_batch %d) is %d", m, t.GlobalBatch, p.DP, t.MicroBatch, j.Microbatches())
		}
	}
}

func (r *reporter) checkExperts(dpKnown bool) {
	e, p := r.job.Model.MoE, &r.job.Parallel
	if e == nil {
		if p.EP > 1 && r.job.Model.Layers > 0 && !r.failed("model") {
			r.errorf("parallel.ep", "Set ep to 1, or give model.moe.", "ep is %d, but the model has no experts", p.EP)
		}
		if d := r.job.Passes.Dispatch; d.Set && d.Value != "alltoall" {
			r.noEffect("passes.dispatch", ": the model has no experts")
		}
		return
	}
	if p.TPExtendEP && p.ETP > 1 {
		r.errorf("parallel.etp", "Remove one of them.", "tp_extend_ep keeps experts whole, which is etp 1, but etp is %d", p.ETP)
		return
	}
	stage := 0 // the devices of one pipeline rank
	if dpKnown {
		stage = p.TP * p.CP * p.DP
	}
	if splits(e.Experts, p.ExpertRanks()) && splits(e.FFN, p.ETP) && splits(stage, p.ExpertRanks()*p.ETP) || p.EP <= 0 {
		return
	}
	perEP := p.ExpertRanks() / p.EP
	works := func(ep, etp int) bool {
		return splits(e.Experts, ep*perEP) && splits(e.FFN, etp) && splits(stage, ep*perEP*etp)
	}
	hint, ranks := offerKey("ep", nearest(p.EP, e.Experts, func(n int) bool { return works(n, p.ETP) })), fmt.Sprintf("ep %d", p.EP)
	if p.TPExtendEP {
		ranks += fmt.Sprintf(" × tp %d", p.TP)
	} else {
		hint = strings.TrimSpace(offerKey("etp", nearest(p.ETP, max(p.TP, p.ETP), func(n int) bool { return works(p.EP, n) })) + " " + hint)
		if !r.given("parallel.etp") && p.ETP > 1 && splits(e.Experts, p.EP) {
			hint = "etp is not given, so it equals tp. " + hint
		}
	}
	switch {
	case !splits(e.Experts, p.ExpertRanks()):
		r.errorf(r.blame("parallel.ep", "model.moe.experts"), hint, "%d experts do not divide by %s", e.Experts, ranks)
	case !splits(e.FFN, p.ETP):
		r.errorf(r.blame("parallel.etp", "model.moe.ffn"), hint, "moe.ffn %d does not divide by etp %d", e.FFN, p.ETP)
	default:
		r.errorf(r.blame("parallel.ep", "parallel.etp"), hint, "a pipeline rank's %d devices (tp %d × cp %d × dp %d) do not divide into expert groups of %s × etp %d = %d",
			stage, p.TP, p.CP, p.DP, ranks, p.ETP, p.ExpertRanks()*p.ETP)
	}
}

func (r *reporter) checkRouting() {
	e, routing := r.job.Model.MoE, &r.job.Training.Routing
	switch counts := routing.Counts; {
	case e == nil:
		if routing.Skew > 1 || counts != nil || routing.Capacity > 0 || strings.HasSuffix(routing.LossScope, "_group") {
			r.noEffect("training.routing", ": the model has no experts")
		}
	case len(counts) == 0:
		if n := r.job.Parallel.ExpertRanks(); routing.Skew > float64(n) && n > 0 {
			r.warnf("skew-capped", "training.routing.skew is taken as %d, the size of an expert group: a device cannot get more than all of its group's tokens", n).
				About("training.routing.skew").Mend(fmt.Sprint("training.routing.skew=", n))
		}
	case routing.Skew > 1:
		r.errorf("training.routing.skew", "The counts imply a skew. Remove one of them.", "routing has both skew and counts")
	case len(counts) != e.Experts:
		r.errorf("training.routing.counts", "", "routing has %d counts for %d experts", len(counts), e.Experts)
	case slices.Max(counts) == 0:
		r.errorf("training.routing.counts", "", "routing's counts are all 0")
	}
}

func (r *reporter) checkStages() {
	j := r.job
	p, s, stages := &j.Parallel, j.Passes.Schedule.Value, j.Stages()
	switch chunks := s.Kind.Chunks(); {
	case p.PP <= 0 || p.VPP <= 0:
		return
	case stages > maxStages:
		r.errorf("parallel.vpp", "", "%d stages are above the limit of %d", stages, maxStages)
		return
	case !j.Passes.Schedule.Set:
	case s.Order != nil && len(s.Order.Ranks) != p.PP:
		r.errorf("passes.schedule", fmt.Sprintf("Set pp to %d.", len(s.Order.Ranks)), "the order has %d ranks, but pp is %d", len(s.Order.Ranks), p.PP)
		return
	case s.Order != nil && (stages+p.PP-1)/p.PP != p.VPP:
		r.errorf("parallel.vpp", "Leave vpp out: the order implies it.", "the order has %d stages on %d ranks, but vpp is %d", stages, p.PP, p.VPP)
		return
	case chunks != 0 && chunks != p.VPP:
		hint := fmt.Sprintf("Set vpp to %d, or choose a schedule that takes any vpp, such as interleaved.", chunks)
		r.errorf(r.blame("parallel.vpp", "passes.schedule"), hint, "%s needs vpp %d, but vpp is %d", s.Kind, chunks, p.VPP)
		return
	}
	if j.Passes.Group > 0 && j.Passes.Schedule.Set && !s.Kind.Grouped() {
		r.noEffect("passes.group", ": only the interleaved schedules have groups")
	}
	if balance := &j.Passes.Balance; balance.Set && j.Model.Layers > 0 {
		if balance.Value.Even {
			r.checkEven(stages)
			if j.Model.Layers%stages == 0 {
				r.checkJoins(EvenLayout(&j.Model, stages))
			}
		} else if len(balance.Value.Layout) > 0 {
			r.checkLayout(balance.Value.Layout, stages)
			r.checkJoins(balance.Value.Layout)
		}
	}
}

func (r *reporter) checkEven(stages int) {
	m, p := &r.job.Model, &r.job.Parallel
	if m.Layers%stages == 0 {
		return
	}
	hint := offerKey("pp", nearest(p.PP, m.Layers, func(n int) bool { return m.Layers%(n*p.VPP) == 0 }))
	if m.Layers%p.PP == 0 {
		hint = offerKey("vpp", nearest(p.VPP, m.Layers, func(n int) bool { return m.Layers%(n*p.PP) == 0 }))
	}
	hint += " balance: auto places any number of layers"
	if stages <= 32 {
		hint += ", and so does a list such as " + EvenLayout(m, stages).counts().Flow()
	}
	r.errorf("passes.balance", strings.TrimSpace(hint)+".", "%d layers do not divide evenly into %d stages (pp %d × vpp %d): %d would be left over",
		m.Layers, stages, p.PP, p.VPP, m.Layers%stages)
}

func (r *reporter) checkLayout(layout Layout, stages int) {
	m, p := &r.job.Model, &r.job.Parallel
	layers, mtp := 0, 0
	for _, s := range layout {
		layers, mtp = layers+s.Layers, mtp+s.MTP
	}
	if len(layout) != stages {
		hint := "The stage count must be a multiple of pp. " + offer("stage count", "stage counts", multiples(len(layout), p.PP))
		if len(layout)%p.PP == 0 {
			hint = fmt.Sprintf("The layout implies vpp %d.", len(layout)/p.PP)
		}
		r.errorf("passes.balance", hint, "the layout has %d stages, but pp %d × vpp %d is %d", len(layout), p.PP, p.VPP, stages)
	}
	if layers != m.Layers {
		r.errorf("passes.balance", "Every layer must be placed exactly once.", "the layout places %d layers, but the model has %d", layers, m.Layers)
	}
	if mtp != m.MTPLayers {
		r.errorf("passes.balance", "Write an m for each MTP layer, after the last t.", "the layout places %d MTP layers, but the model has %d", mtp, m.MTPLayers)
	}
}
