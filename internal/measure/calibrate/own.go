package calibrate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

// rounds is how often a fit is made again on its own result. An op's length in a replay depends on
// the transfers beside it, and an action's on what is exposed in it, and both move with the costs.
const rounds = 3

// identity is what makes two ops the same, in whichever plan.
type identity struct {
	path, kind, phase string
	flops, bytes      int64
}

func lengths(t *traces.Timeline) map[identity]measured.Total {
	sums := make([]measured.Total, len(t.Ops))
	for _, rank := range t.Ranks {
		for _, lane := range rank.Lanes {
			for _, s := range lane.Spans {
				if lane.Kind != traces.Receive {
					sums[s.Op].Count, sums[s.Op].Time = sums[s.Op].Count+1, sums[s.Op].Time+s.End-s.Start
				}
			}
		}
	}
	totals := map[identity]measured.Total{}
	for i, op := range t.Ops {
		id := identity{op.Name, op.Kind, op.Phase.String(), op.FLOPs, op.Bytes}
		totals[id] = measured.Total{Count: totals[id].Count + sums[i].Count, Time: totals[id].Time + sums[i].Time}
	}
	return totals
}

func meanSeconds(t measured.Total) float64 {
	return (t.Time / time.Duration(max(t.Count, 1))).Seconds()
}

// fitOwn fits to a trace that pipec wrote, whose ops are the job's own and can be matched one by one.
func (c *calibration) fitOwn(tr *measured.Trace) error {
	given, origin := lengths(tr.Timeline), "ops of "+text.Printable(tr.Name)
	var rules []spec.CostRule
	undetermined := slices.Clip(c.Costs.Undetermined)
	for range rounds {
		now, err := c.compile(c.job, slices.Concat(c.Costs.Rules, rules))
		if err != nil {
			return err
		}
		kernels, transfers := c.matchOwn(given, now, origin)
		if len(kernels[ir.Matmul]) == 0 { // a scalar all-reduce is the same in any job
			c.warn("%s has no matmul in common with the job; it is of another model or another batch", text.Printable(tr.Name))
			return nil
		}
		rules = nil
		for _, kind := range slices.Sorted(maps.Keys(kernels)) {
			rules = append(rules, simplest(spec.CostRule{Kind: kind.String(), Origin: origin}, kernels[kind])...)
		}
		c.Costs.Undetermined = undetermined // only the last round's hold
		rules = append(rules, c.transferRules(transfers)...)
	}
	c.Costs.Rules = append(c.Costs.Rules, rules...)
	return nil
}

func (c *calibration) matchOwn(given map[identity]measured.Total, now *passes.Result, origin string) (kernels map[ir.Kind][]sample, transfers []transfer) {
	kernels = map[ir.Kind][]sample{}
	replayed, seen := lengths(now.Timeline), map[identity]bool{}
	for rank := range now.Job.Parallel.PP {
		eachOp(now.Program, rank, func(op *ir.Op, _, _ int) {
			id := identity{op.Path(), op.Kind.String(), op.Phase.String(), op.FLOPs, op.Bytes}
			if seen[id] || given[id].Time == 0 || replayed[id].Time == 0 {
				return
			}
			seen[id] = true
			// What the op would have taken alone, if it was slowed as much as it is in our replay.
			alone := op.Cost.Time.Seconds() * meanSeconds(given[id]) / meanSeconds(replayed[id])
			if n := given[id].Count; op.Kind.Computes() {
				kernels[op.Kind] = append(kernels[op.Kind], sample{
					phase: phaseOf(op.Phase), unit: c.unitOf(op), count: n,
					measured: float64(n) * alone, modelled: float64(n) * c.model.Price(op, rank).Time.Seconds(),
				})
			} else {
				transfers = append(transfers, newTransfer(c.model, op, rank, n, alone, origin))
			}
		})
	}
	return kernels, transfers
}

// simplest returns the fewest rules that explain the samples of one kind: one, or one for each phase or unit or both.
func simplest(rule spec.CostRule, samples []sample) []spec.CostRule {
	const explained = 0.005
	var rules []spec.CostRule
	for _, by := range []struct{ phase, unit bool }{{}, {phase: true}, {unit: true}, {true, true}} {
		rules = nil
		selectors := func(s sample) (phaseAndUnit [2]string) {
			if by.phase {
				phaseAndUnit[0] = s.phase
			}
			if by.unit {
				phaseAndUnit[1] = s.unit
			}
			return phaseAndUnit
		}
		for _, group := range groupBy(samples, selectors) {
			rule.Phase, rule.Unit = selectors(group[0])[0], selectors(group[0])[1]
			rules = append(rules, scaled(rule, group...))
		}
		if !slices.ContainsFunc(rules, func(r spec.CostRule) bool { return r.Residual > explained }) {
			break
		}
	}
	// A rule for ops of no unit would match those of any, so it goes last.
	slices.SortStableFunc(rules, func(a, b spec.CostRule) int { return cmp.Compare(min(len(b.Unit), 1), min(len(a.Unit), 1)) })
	return rules
}
