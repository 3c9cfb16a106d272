package choice

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/internal/model/module"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// What Value says of those that are too long to write.
const (
	aLayout = "a layout"
	byLayer = "by layer"
)

// The rows of the passes.
var (
	Recompute = pass[spec.Rules]{
		field: func(p *spec.Passes) *spec.Choice[spec.Rules] { return &p.Recompute }, write: rules,
		values: func(job *spec.Job) []spec.Rules { return uniform(job, spec.Modules(module.Recomputable)) },
		off:    func(job *spec.Job) spec.Rules { return Everywhere(job, spec.Full) },
	}.row(Choice{
		Key: "passes.recompute", AutoWhy: "Each layer then recomputes only what its rank has no room to keep.",
		Step: "recompute", Words: func(*spec.Job) string { return "the job's recompute and swap, in place of full recompute" },
	})

	Swap = pass[spec.Rules]{
		field: func(p *spec.Passes) *spec.Choice[spec.Rules] { return &p.Swap }, write: rules,
		values: func(job *spec.Job) []spec.Rules { return uniform(job, spec.Modules(module.Swappable)) },
		near:   func(plan *spec.Job) []spec.Rules { return uniform(plan, 0) },
		off:    func(job *spec.Job) spec.Rules { return Everywhere(job, 0) },
	}.row(Choice{Key: "passes.swap", AutoWhy: "Activations then go to the host only where memory is short and the copy hides."})

	Dispatch = pass[string]{
		field: func(p *spec.Passes) *spec.Choice[string] { return &p.Dispatch }, write: func(s string) string { return s },
		values: func(*spec.Job) []string { return layers.Dispatchers },
		off:    func(*spec.Job) string { return layers.Dispatchers[0] },
	}.row(Choice{
		Key: "passes.dispatch", AutoWhy: "Tokens then reach their experts by the quickest way on these links.", applies: hasExperts,
		Step: "dispatch", Words: func(plan *spec.Job) string { return plan.Passes.Dispatch.Value },
	})

	Overlap = pass[spec.Overlap]{
		field: func(p *spec.Passes) *spec.Choice[spec.Overlap] { return &p.Overlap }, write: overlap,
		values: func(*spec.Job) []spec.Overlap {
			return []spec.Overlap{{}, {P2P: true}, {DP: true, P2P: true}, {TP: true, DP: true, P2P: true}, {FB: true, TP: true, DP: true, P2P: true}}
		},
		near: otherOverlaps,
		off:  func(*spec.Job) spec.Overlap { return spec.Overlap{} },
	}.row(Choice{
		Key: "passes.overlap", AutoWhy: "Transfers then run beside compute wherever that pays.",
		Step: "overlap", Words: func(plan *spec.Job) string {
			return cmp.Or(text.List(OverlapNames(plan.Passes.Overlap.Value), "and"), "none")
		},
	})

	Split = toggle(func(p *spec.Passes) *spec.Choice[bool] { return &p.SplitBackward }).row(Choice{
		Key: "passes.split_backward", AutoWhy: "Weight gradients then run late where they hide a transfer, and at once where they only hold memory.",
		Step: "split", Words: func(plan *spec.Job) string {
			return pick(plan.Passes.SplitBackward.Value, "dw apart from dx, inside each backward", "none")
		},
	})

	Schedule = pass[spec.Schedule]{
		field: func(p *spec.Passes) *spec.Choice[spec.Schedule] { return &p.Schedule }, write: scheduleName,
		values: kinds,
	}.row(Choice{
		Key: "passes.schedule", AutoWhy: "The order of forwards and backwards sets the bubble, and how many micro-batches a rank holds.",
		Frees: []string{"passes.overlap", "passes.split_backward"},
		Step:  "schedule", Words: func(plan *spec.Job) string {
			return scheduleName(plan.Passes.Schedule.Value) + pick(plan.Passes.Overlap.Value.FB, ", with its pairs woven", "")
		},
	})

	HostOrder = toggle(func(p *spec.Passes) *spec.Choice[bool] { return &p.HostOrder }).row(Choice{
		Key: "passes.host_order", AutoWhy: "A kernel queued ahead of the router's sync keeps the device busy while the host waits.", applies: hasExperts,
		Step: "host_order", Words: func(plan *spec.Job) string {
			return pick(plan.Passes.HostOrder.Value, "kernels queued ahead of each sync", "none")
		},
	})

	Balance = pass[spec.Balance]{
		field:  func(p *spec.Passes) *spec.Choice[spec.Balance] { return &p.Balance },
		write:  func(b spec.Balance) string { return pick(b.Even, "even", aLayout) },
		values: func(*spec.Job) []spec.Balance { return []spec.Balance{{Even: true}} },
	}.row(Choice{Key: "passes.balance", AutoWhy: "The pipeline runs at the pace of its slowest stage, so layers move off it."})
)

var passes = []*Choice{Recompute, Swap, Dispatch, Overlap, Split, Schedule, HostOrder, Balance}

// pass is what a row needs to know of a key of spec.Passes.
type pass[T any] struct {
	field  func(*spec.Passes) *spec.Choice[T]
	write  func(T) string
	values func(job *spec.Job) []T
	near   func(plan *spec.Job) []T // all of values, if nil
	off    func(job *spec.Job) T
}

func toggle(field func(*spec.Passes) *spec.Choice[bool]) pass[bool] {
	return pass[bool]{
		field: field, write: strconv.FormatBool,
		values: func(*spec.Job) []bool { return []bool{true, false} }, off: func(*spec.Job) bool { return false },
	}
}

// row fills in the functions of c.
func (p pass[T]) row(c Choice) *Choice {
	c.Value = func(job *spec.Job) string {
		if given := p.field(&job.Passes); given.Set {
			return p.write(given.Value)
		}
		return "auto"
	}
	c.Values = func(job *spec.Job) []string {
		list := []string{"auto"}
		for _, v := range p.values(job) {
			list = append(list, p.write(v))
		}
		return list
	}
	c.Neighbours = func(plan *spec.Job) (list []Change) {
		for _, v := range pick(p.near != nil, p.near, p.values)(plan) {
			if word := p.write(v); word != c.Value(plan) {
				list = append(list, Change{Set: []string{c.Key + "=" + word}, Apply: func(job *spec.Job) { *p.field(&job.Passes) = spec.Fixed(v) }})
			}
		}
		return list
	}
	c.Copy = func(to, from *spec.Job) { *p.field(&to.Passes) = *p.field(&from.Passes) }
	if p.off != nil {
		c.Off = func(job *spec.Job) { *p.field(&job.Passes) = spec.Fixed(p.off(job)) }
	}
	return &c
}

// Everywhere returns the rules that give every layer of a job the same modules.
func Everywhere(job *spec.Job, m spec.Modules) spec.Rules {
	return slices.Repeat(spec.Rules{m}, job.Model.Layers+job.Model.MTPLayers)
}

// uniform lists the rules for no module, and then for each of some that the model has.
func uniform(job *spec.Job, of spec.Modules) []spec.Rules {
	list := []spec.Rules{Everywhere(job, 0)}
	for _, m := range module.Each(job.Model.Modules() & of) {
		list = append(list, Everywhere(job, m))
	}
	return list
}

func rules(r spec.Rules) string {
	switch distinct := slices.Compact(slices.Clone(r)); {
	case len(distinct) > 1:
		return byLayer
	case len(distinct) == 0 || distinct[0] == 0:
		return "none"
	case distinct[0] == spec.Full:
		return "full"
	}
	return "[" + r[0].String() + "]"
}

// Hideable returns the overlaps that have something to act on in a job, if its schedule pairs.
func Hideable(job *spec.Job) spec.Overlap {
	par := &job.Parallel
	return spec.Overlap{FB: true, P2P: par.PP > 1, TP: par.TP > 1 || par.ETP > 1, DP: par.DP*par.CP > 1 || hasExperts(job) && par.ExpertDP() > 1}
}

// otherOverlaps turns each overlap the other way, and all of them off.
func otherOverlaps(plan *spec.Job) (list []spec.Overlap) {
	useful := Hideable(plan)
	for i, is := range switches(&useful) {
		if other := plan.Passes.Overlap.Value; *is {
			on := switches(&other)[i]
			*on = !*on
			list = append(list, other)
		}
	}
	return append(list, spec.Overlap{})
}

func switches(o *spec.Overlap) [4]*bool { return [...]*bool{&o.FB, &o.TP, &o.DP, &o.P2P} }

// OverlapNames lists the overlaps that are on, as a job file names them.
func OverlapNames(o spec.Overlap) []string {
	names := []string{}
	for i, on := range switches(&o) {
		if *on {
			names = append(names, [...]string{"fb", "tp", "dp", "p2p"}[i])
		}
	}
	return names
}

func overlap(o spec.Overlap) string {
	return pick(o == spec.Overlap{}, "none", "["+strings.Join(OverlapNames(o), ", ")+"]")
}

func kinds(*spec.Job) (list []spec.Schedule) {
	for _, kind := range schedule.Kinds() {
		if kind != schedule.Auto {
			list = append(list, spec.Schedule{Kind: kind})
		}
	}
	return list
}

func scheduleName(s spec.Schedule) string {
	return pick(s.Kind == "" || s.Kind == schedule.Auto, "an order of its own", string(s.Kind))
}
