package advise

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/breakdown"
	"github.com/pipec-dev/pipec/ir/spec"
)

// purchase is something to buy or to build.
type purchase struct {
	words, why string
	set        choice.Settings
	always     bool // that it gains nothing is worth knowing too
	trial
}

// purchases lists those that have something to act on.
func (a *adviser) purchases() (list []*purchase) {
	cluster, par := &a.job.Cluster, &a.job.Parallel
	add := func(applies, always bool, words, why string, set ...string) {
		if applies {
			list = append(list, &purchase{words: words, why: why, set: set, always: always})
		}
	}
	fits, device := a.compiled.Fits, &cluster.Device
	add(fits && cluster.Devices > max(cluster.DevicesPerNode, device.Domain), true, "twice the NIC rate", "Transfers between nodes then take less time.",
		"cluster.nic="+units.ExactRate(2*float64(cluster.NIC)))
	if kinds := breakdown.Of(a.compiled.Timeline, nil); fits && a.job.Costs == nil { // a rule would take the place of the measured ones
		share := units.Percent(kinds[0].TimeS / a.compiled.Timeline.Step.Seconds())
		add(true, true, kinds[0].Kind+" kernels 20% shorter", "They are the heaviest kind, with "+share+" of the step.",
			"costs={format: 1, rules: [{kind: "+kinds[0].Kind+", scale: 0.8}]}")
	}
	add(fits && a.job.Costs != nil, true, "25% more matrix rate", "Matmuls and attention then take less time.",
		fmt.Sprintf("cluster.device.tflops=%.0f", 1.25*device.TFLOPS))
	add(fits && cluster.Devices > 1, false, "twice the scale-up rate", "Transfers inside a node then take less time.",
		"cluster.device.scale_up="+units.ExactRate(2*float64(device.ScaleUp)))
	add(!fits || a.saves(), false, "50% more memory", "A device then has room for what it now recomputes, swaps or cannot hold.",
		"cluster.device.memory="+units.ExactBytes(int64(device.Memory)/2*3))
	add(fits && a.home != "any", false, "passes that "+framework.Title(a.home)+" lacks", "Auto may then choose what the framework cannot run today.", "framework=any")
	twice := fmt.Sprint("cluster.devices=", 2*cluster.Devices)
	add(!fits, false, "twice the devices, in dp", "Each device then holds less of what the replicas share.", twice, fmt.Sprint("parallel.dp=", 2*par.DP))
	add(!fits, false, "twice the devices, in pp", "Each rank then holds half the layers.",
		append(freed(a.job, choice.Balance.Key), twice, fmt.Sprint("parallel.pp=", 2*par.PP))...)
	return list
}

// saves reports whether auto has had to recompute or swap.
func (a *adviser) saves() bool {
	given, chosen := &a.job.Passes, &a.compiled.Job.Passes
	some := func(m spec.Modules) bool { return m != 0 }
	return !given.Recompute.Set && slices.ContainsFunc(chosen.Recompute.Value, some) || !given.Swap.Set && slices.ContainsFunc(chosen.Swap.Value, some)
}

// worth evaluates the purchases, and returns those that pay or cure, best first.
func (a *adviser) worth() []Row {
	list := a.purchases()
	each(list, func(p *purchase) {
		job, err := a.job.With(p.set...)
		if err != nil {
			return
		}
		p.trial = trial{moves: []move{{}}, set: p.set, job: job}
		if !p.always {
			p.Estimate, _ = a.planner.Estimate(job) // one that cannot run does not fit
		}
		if p.always || p.Fits && (!a.compiled.Fits || a.gain(&p.trial) > doubt) {
			a.decide(&p.trial)
		}
	})
	rows := []Row{}
	for _, p := range list {
		if p.outcome != nil && (p.always && p.Fits || a.helps(&p.trial)) {
			row := a.row(&p.trial)
			row.Change, row.Why = p.words, p.why
			rows = append(rows, row)
		}
	}
	slices.SortStableFunc(rows, func(x, y Row) int { return cmp.Compare(y.GainRatio, x.GainRatio) })
	return rows
}
