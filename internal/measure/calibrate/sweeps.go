package calibrate

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// transfer is a measured transfer, with the rule that it bears on.
type transfer struct {
	sample
	kind, span, origin string
	bytes              int64
}

func (c *calibration) fitSweeps(sweeps []Sweep) error {
	var transfers []transfer
	for _, s := range sweeps {
		file := text.Printable(filepath.Base(s.File))
		for _, note := range s.Notes {
			c.warn("%s: %s", file, note)
		}
		kind, ok := sweepKinds[s.Op]
		if !ok {
			c.warn("%s: its %s test is left out, since a training step has no such op", file, text.Printable(s.Op))
			continue
		}
		if chip, _, _ := strings.Cut(c.job.Cluster.Device.Name, "-"); s.Device != "" && !strings.Contains(text.Fold(s.Device), text.Fold(chip)) {
			c.warn("%s: it was measured on %s, and the job's device is %s", file, text.Printable(s.Device), c.job.Cluster.Device.Name)
		}
		timed, err := c.transfersOf(s, kind, fmt.Sprintf("%s (%d ranks)", file, s.Ranks))
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		transfers = append(transfers, timed...)
	}
	c.Costs.Rules = append(c.Costs.Rules, c.transferRules(transfers)...)
	return nil
}

// transfersOf sets a sweep's times against the model's for the same ranks and nodes.
func (c *calibration) transfersOf(s Sweep, kind ir.Kind, origin string) (transfers []transfer, err error) {
	job := *c.job
	job.Cluster.Faults, job.Cluster.Placement.Order = nil, ""
	if s.PerNode > 0 && s.PerNode < s.Ranks || s.PerNode > job.Cluster.DevicesPerNode {
		job.Cluster.DevicesPerNode = s.PerNode
	}
	add := func(model *hardware.Model, op ir.Op) {
		for _, p := range s.Points {
			op.Bytes = p.Bytes
			if p.Bytes > 0 { // a size below one element a rank is rounded to nothing, and no transfer is made
				op.Cost = model.Price(&op, 0)
				transfers = append(transfers, newTransfer(model, &op, 0, 1, p.Seconds, origin))
			}
		}
	}
	model, err := hardware.NewCollective(&job, s.Ranks, false)
	if err != nil {
		return nil, err
	}
	add(model, ir.Op{Kind: kind, Group: ir.DP})
	if kind != ir.Ring {
		return transfers, nil
	}
	// sendrecv takes as long as its slowest message, which is what a pipeline send over the same link takes.
	job.Parallel = spec.Parallel{TP: 1, PP: 2, EP: 1, ETP: 1, CP: 1, DP: 1}
	if domain := job.Cluster.FastDomain(); s.Ranks > domain {
		job.Parallel.DP = domain
	}
	job.Cluster.Devices = max(job.Cluster.Devices, 2*job.Parallel.DP)
	if model, err = hardware.New(&job); err == nil {
		add(model, ir.Op{Kind: ir.Send, Group: ir.Pipeline, Peer: 1})
	}
	return transfers, err
}

// newTransfer sets the seconds that one run of a priced op took against the model's.
func newTransfer(model *hardware.Model, op *ir.Op, rank, count int, seconds float64, origin string) transfer {
	latency, moving := model.Terms(op, rank)
	s := sample{count: count, measured: seconds, modelled: (latency + moving).Seconds(), latency: latency.Seconds()}
	return transfer{s, op.Kind.String(), spanOf(op), origin, op.Bytes}
}

// transferRules fits a rule for each kind and span that has none yet.
func (c *calibration) transferRules(transfers []transfer) (rules []spec.CostRule) {
	transfers = slices.DeleteFunc(transfers, func(t transfer) bool { return t.measured <= 0 || t.modelled <= 0 })
	for _, group := range groupBy(transfers, func(t transfer) string { return t.kind + t.span }) {
		rule := spec.CostRule{Kind: group[0].kind, Span: group[0].span}
		if slices.ContainsFunc(c.Costs.Rules, func(r spec.CostRule) bool { return r.Kind == rule.Kind && r.Span == rule.Span }) {
			continue
		}
		var samples []sample
		var origins []string
		for _, t := range group {
			samples, origins = append(samples, t.sample), append(origins, t.origin)
		}
		rule.Origin = strings.Join(slices.Compact(origins), ", ")
		rule = c.transferRule(rule, samples)
		c.noteWorstSize(rule, group)
		rules = append(rules, rule)
	}
	slices.SortStableFunc(rules, func(a, b spec.CostRule) int { return cmp.Compare(a.Kind, b.Kind) })
	return rules
}

// noteWorstSize warns if a rule is far off at a size that a training step may have. Its residual, a mean over all sizes, hides that.
func (c *calibration) noteWorstSize(rule spec.CostRule, group []transfer) {
	const smallest, far = 1 << 20, 0.25
	var worst float64
	var size int64
	for _, t := range group {
		fitted := cmp.Or(rule.LatencyScale, 1)*t.latency + cmp.Or(rule.Scale, 1)*(t.modelled-t.latency)
		if off := fitted/t.measured - 1; t.bytes >= smallest && math.Abs(off) > math.Abs(worst) {
			worst, size = off, t.bytes
		}
	}
	if math.Abs(worst) > far {
		c.warn("one latency and one bandwidth do not fit %s %s: at %s the fitted time is %s off the measured. "+
			"A log of only the sizes that the job sends fits them better", rule.Kind, spanWords[rule.Span], units.Bytes(size), units.Change(worst))
	}
}
