package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
)

// Plan is what each pass chose.
type Plan struct {
	Layout        string   `json:"layout"`
	Schedule      string   `json:"schedule"`
	VPP           int      `json:"vpp"`
	BoundGapRatio float64  `json:"bound_gap_ratio,omitempty"`
	SplitBackward bool     `json:"split_backward"`
	Dispatch      string   `json:"dispatch,omitempty"`
	Overlap       []string `json:"overlap"`
	Recompute     []Rule   `json:"recompute"`
	Swap          []Rule   `json:"swap"`
	HostOrder     bool     `json:"host_order"`
}

// Rule is the modules that some layers recompute, or swap. MTP layers follow the decoder's.
type Rule struct {
	Layers  []int  `json:"layers"`
	Modules string `json:"modules"`
}

// NewPlan reads the choices off a compiled job.
func NewPlan(result *passes.Result) Plan {
	job := result.Job
	passes := &job.Passes
	p := Plan{
		Layout: passes.Balance.Value.Layout.String(), Schedule: string(result.Schedule.Kind), VPP: job.Parallel.VPP,
		BoundGapRatio: result.Gap, SplitBackward: passes.SplitBackward.Value, Overlap: []string{},
		Recompute: rules(passes.Recompute.Value), Swap: rules(passes.Swap.Value), HostOrder: passes.HostOrder.Value,
	}
	switch result.Schedule.Kind {
	case "":
		p.Schedule = "custom"
	case schedule.Auto:
		p.Schedule = "optimised " + result.Schedule.Placement.String()
	}
	if job.Model.MoE != nil {
		p.Dispatch = passes.Dispatch.Value
	}
	o := passes.Overlap.Value
	for i, on := range []bool{o.FB, o.TP, o.DP, o.P2P} {
		if on {
			p.Overlap = append(p.Overlap, []string{"fb", "tp", "dp", "p2p"}[i])
		}
	}
	return p
}

// rules gathers the layers that have the same modules, in order of the first of each.
func rules(byLayer spec.Rules) []Rule {
	list, index := []Rule{}, map[spec.Modules]int{}
	for layer, modules := range byLayer {
		if modules == 0 {
			continue
		}
		if _, ok := index[modules]; !ok {
			index[modules], list = len(list), append(list, Rule{Modules: modules.String()})
		}
		list[index[modules]].Layers = append(list[index[modules]].Layers, layer)
	}
	return list
}

// writePlan gives a line to each pass. One that the planner chose is marked.
func (r *Report) writePlan(p *page) {
	plan, given, par := &r.Plan, &r.given.Passes, &r.result.Job.Parallel
	var unused []string
	row := func(pass string, set bool, format string, args ...any) {
		if !set {
			pass += " *"
		}
		if value := fmt.Sprintf(format, args...); value != "none" || p.details {
			p.row("  "+pass, "%s", value)
		} else {
			unused = append(unused, pass)
		}
	}
	p.row("Plan", "%s; %s micro-batches of %d (* by auto)", sizes(r.result.Job), units.Int(r.Microbatches), r.given.Training.MicroBatch)
	row("balance", given.Balance.Set, "%s", plan.Layout)
	row("schedule", given.Schedule.Set, "%s%s", plan.Schedule, gap(plan.BoundGapRatio))
	if len(r.Runners) > 0 {
		p.detail("runners-up, as estimated: %s", summarise(r.Runners, 4, func(x Runner) string {
			text := fmt.Sprintf("%s %s in %s", x.Schedule, units.Seconds(x.StepTimeS), units.Bytes(x.PeakMemoryBytes))
			return text + choose(x.Fits, "", " (too much)")
		}))
	}
	row("split", given.SplitBackward.Set, "%s", choose(plan.SplitBackward, "dw runs apart from dx", "none"))
	row("overlap", given.Overlap.Set, "%s", choose(len(plan.Overlap) > 0, strings.Join(plan.Overlap, ", "), "none"))
	if r.Routing != nil {
		row("dispatch", given.Dispatch.Set, "%s; %s", choose(par.ExpertRanks() > 1, plan.Dispatch, "none, as every device has every expert"), r.routing())
		row("host order", given.HostOrder.Set, "%s", choose(plan.HostOrder, "kernels are queued ahead of each sync", "none"))
	}
	row("recompute", given.Recompute.Set, "%s", r.describeRules(plan.Recompute, r.Memory.RecomputeFreesBytes))
	row("swap", given.Swap.Set, "%s", r.describeRules(plan.Swap, r.Memory.SwapFreesBytes))
	if r.Memory.HostBytes > 0 {
		p.row("", "a device keeps up to %s on its host", units.Bytes(r.Memory.HostBytes))
	}
	if len(unused) > 0 {
		p.row("  not used", "%s", strings.Join(unused, ", "))
	}
	if r.Devices > r.given.Cluster.DevicesPerNode {
		p.row("  network", "%s", r.Network.Setting())
	}
	r.writeFrameworks(p)
	if len(r.Inferred) > 0 {
		p.brief("  inferred", r.Inferred)
	}
}

func sizes(job *spec.Job) string {
	par := &job.Parallel
	text := fmt.Sprintf("tp %d, pp %d, vpp %d, dp %d", par.TP, par.PP, par.VPP, par.DP)
	if par.CP > 1 {
		text += fmt.Sprintf(", cp %d", par.CP)
	}
	if job.Model.MoE != nil {
		text += fmt.Sprintf(", ep %d", par.EP) + choose(par.TPExtendEP, " × tp", fmt.Sprintf(", etp %d", par.ETP))
	}
	return text + fmt.Sprintf(", zero %d", par.ZeRO)
}

func choose(yes bool, a, b string) string {
	if yes {
		return a
	}
	return b
}

func gap(ratio float64) string {
	return choose(ratio > 0, ", an order within "+units.Percent(ratio)+" of its lower bound", "")
}

func (r *Report) routing() string {
	x, given := r.result.Routing, r.given.Training.Routing
	switch {
	case given.Capacity > 0:
		return fmt.Sprintf("experts are padded to %.3g × the mean, and %s of tokens are dropped", x.Load, units.Percent(x.Dropped))
	case x.Placed < x.Skew:
		return fmt.Sprintf("placement brings the busiest device from %.3g to %.3g × the mean", x.Skew, x.Placed)
	case x.Skew > 1:
		return fmt.Sprintf("the busiest device has %.3g × the mean tokens", x.Skew)
	}
	return "routing is assumed even"
}

func (r *Report) describeRules(rules []Rule, frees int64) string {
	if len(rules) == 0 {
		return "none"
	}
	all := len(r.result.Job.Passes.Recompute.Value)
	var parts []string
	for _, rule := range rules {
		parts = append(parts, rule.Modules+choose(len(rule.Layers) == all, "", " in "+ranges(rule.Layers)))
	}
	return fmt.Sprintf("%s; %s %s on rank %d", strings.Join(parts, "; "), choose(frees < 0, "adds", "frees"), units.Bytes(max(frees, -frees)), r.Memory.Rank)
}

// ranges writes sorted layers as "layers 0-3,7", or counts them if that would be long.
func ranges(layers []int) string {
	const most = 4
	var runs []string
	for i := 0; i < len(layers); i++ {
		first := layers[i]
		for i+1 < len(layers) && layers[i+1] == layers[i]+1 {
			i++
		}
		runs = append(runs, strconv.Itoa(first)+choose(layers[i] > first, "-"+strconv.Itoa(layers[i]), ""))
	}
	if len(runs) > most {
		return fmt.Sprintf("%d layers from %d to %d", len(layers), layers[0], layers[len(layers)-1])
	}
	return choose(len(layers) > 1, "layers ", "layer ") + strings.Join(runs, ",")
}
