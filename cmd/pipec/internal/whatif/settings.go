package whatif

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/tui"
)

// settings lists what the viewer offers to change. The plan is the job with every auto resolved.
func settings(job, plan *spec.Job) []tui.Setting {
	asked, chosen := passValues(&job.Passes), passValues(&plan.Passes)
	pass := func(name string, choices ...string) tui.Setting {
		s := tui.Setting{Key: "passes." + name, Value: asked[name], Choices: append([]string{"auto"}, choices...)}
		if s.Value == "auto" && chosen[name] != "auto" {
			s.Chosen = chosen[name]
		}
		return s
	}
	var kinds []string
	for _, kind := range schedule.Kinds() {
		if kind != schedule.Auto {
			kinds = append(kinds, string(kind))
		}
	}
	recompute, swap := []string{"none", "[activation]", "[attention]"}, []string{"none", "[attention]", "[activation]"}
	if job.Model.MLA != nil {
		recompute = append(recompute, "[mla_kv]", "[mla_qkv]")
	}
	if job.Model.MoE != nil {
		recompute, swap = append(recompute, "[permute]", "[moe]"), append(swap, "[probs]")
	}
	m, pp := job.Microbatches(), job.Parallel.PP
	list := []tui.Setting{
		pass("schedule", kinds...),
		number(vppKey, plan.Parallel.VPP, 1, 2, 3, 4, 6, 8),
		number(microbatchesKey, m, pp, 2*pp, m/2, 2*m, 4*m),
		number("training.micro_batch", job.Training.MicroBatch, 1, 2, 4, 8),
		pass("recompute", append(recompute, "full")...),
		pass("swap", swap...),
		pass("overlap", "none", "[p2p]", "[dp, p2p]", "[tp, dp, p2p]", "[fb, tp, dp, p2p]"),
		pass("split_backward", "true", "false"),
		pass("balance", "even"),
	}
	if job.Model.MoE != nil {
		list = append(list, pass("dispatch", "alltoall", "allgather", "hierarchical", "deepep"), pass("host_order", "true", "false"))
	}
	return list
}

func number(key string, value int, others ...int) tui.Setting {
	s := tui.Setting{Key: key, Value: strconv.Itoa(value)}
	for _, n := range slices.Compact(slices.Sorted(slices.Values(append(others, value)))) {
		if n > 0 {
			s.Choices = append(s.Choices, strconv.Itoa(n))
		}
	}
	return s
}

// passValues writes each pass's value as a job file would, or in a few words where that would be long.
func passValues(p *spec.Passes) map[string]string {
	return map[string]string{
		"schedule": value(p.Schedule, func(s spec.Schedule) string {
			if s.Kind == "" || s.Kind == schedule.Auto {
				return "an order of its own"
			}
			return string(s.Kind)
		}),
		"balance": value(p.Balance, func(b spec.Balance) string {
			if b.Even {
				return "even"
			}
			return "a layout"
		}),
		"overlap":        value(p.Overlap, overlap),
		"recompute":      value(p.Recompute, rules),
		"swap":           value(p.Swap, rules),
		"split_backward": value(p.SplitBackward, strconv.FormatBool),
		"host_order":     value(p.HostOrder, strconv.FormatBool),
		"dispatch":       value(p.Dispatch, func(s string) string { return s }),
	}
}

func value[T any](c spec.Choice[T], write func(T) string) string {
	if !c.Set {
		return "auto"
	}
	return write(c.Value)
}

func overlap(o spec.Overlap) string {
	var on []string
	for i, is := range []bool{o.FB, o.TP, o.DP, o.P2P} {
		if is {
			on = append(on, []string{"fb", "tp", "dp", "p2p"}[i])
		}
	}
	if len(on) == 0 {
		return "none"
	}
	return "[" + strings.Join(on, ", ") + "]"
}

func rules(r spec.Rules) string {
	switch distinct := slices.Compact(slices.Clone(r)); {
	case len(distinct) > 1:
		return "by layer"
	case len(distinct) == 0 || distinct[0] == 0:
		return "none"
	case distinct[0] == spec.Full:
		return "full"
	}
	return fmt.Sprintf("[%s]", r[0])
}
