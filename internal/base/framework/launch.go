package framework

import (
	"embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/shell"
)

// flagFiles list every flag of a framework's parser, with its count of values as argparse
// writes it and its choices. They were printed by the parsers at the commits of the table.
//
//go:embed flags/*.tsv
var flagFiles embed.FS

type flagRow struct {
	count   string
	choices []string
}

var flagTables = sync.OnceValue(func() map[string]map[string]flagRow {
	tables := map[string]map[string]flagRow{}
	for _, name := range Names {
		data, _ := flagFiles.ReadFile("flags/" + name + ".tsv") // absent for a framework that takes no flags
		tables[name] = map[string]flagRow{}
		for line := range strings.Lines(string(data)) {
			if cells := strings.Split(line, "\t"); strings.HasPrefix(line, "--") {
				tables[name][cells[0]] = flagRow{cells[1], strings.Fields(cells[2])}
			}
		}
	}
	return tables
})

// Words splits one of a launch's flags into the flag and its values, as a shell would. A variable stays as it is written.
func Words(flag string) []string {
	words, err := shell.Fields(flag, func(name string) string {
		if name == "IFS" {
			return ""
		}
		return "${" + name + "}"
	})
	if err != nil || len(words) == 0 {
		return []string{flag}
	}
	return words
}

// ValueCount is how many values a flag takes, as argparse writes it: a number, + or *. It is "" if the framework has no such flag.
func ValueCount(name, flag string) string { return flagTables()[name][flag].count }

// FlagFault returns why a framework's parser refuses a flag with its values, or "".
func FlagFault(name string, words []string) string {
	table, flag, values := flagTables()[name], words[0], words[1:]
	row, known := table[flag]
	if !known {
		var longer []string // argparse takes any prefix that names one flag
		for other := range table {
			if strings.HasPrefix(other, flag) {
				longer = append(longer, other)
			}
		}
		if len(longer) != 1 {
			return "has no flag " + flag
		}
		row = table[longer[0]]
	}
	if count, err := strconv.Atoi(row.count); err == nil && count != len(values) || row.count == "+" && len(values) == 0 {
		return fmt.Sprintf("does not take %s with %d values", flag, len(values))
	}
	for _, value := range values {
		if len(row.choices) > 0 && !slices.Contains(row.choices, value) && !strings.Contains(value, "$") {
			return fmt.Sprintf("takes only %s for %s, not %s", strings.Join(row.choices, ", "), flag, value)
		}
	}
	return ""
}

// launched reports whether the job came from flags for this framework.
func (v *view) launched() bool { return v.Launch != nil && v.Launch.Format == v.name }

// passes reports whether the job's launch has a flag that no key holds.
func (v *view) passes(flag string) bool {
	return v.launched() && slices.ContainsFunc(v.Launch.Flags, func(f string) bool { return f == flag || strings.HasPrefix(f, flag+" ") })
}

// countsLayers reports whether the job's launch has one of MindSpeed's own ways to recompute only some layers.
// They come back with the launch's flags, and the planner does not choose them.
func (v *view) countsLayers() bool {
	return !v.passesOnly && slices.ContainsFunc([]string{
		"--recompute-activation-function-num-layers", "--recompute-norm-num-layers", "--enable-recompute-layers-per-pp-rank", "--recompute-num-layers",
	}, v.passes)
}

// pads reports whether MindSpeed gets the layout as empty layers: because an export
// writes it so, or because the launch has as many of them as this layout needs.
func (v *view) pads() bool {
	_, empty, _ := Slots(v.layout)
	return PadsWithEmptyLayers(v.Job) || !v.passesOnly && v.launched() && slices.ContainsFunc(v.Launch.Flags, func(flag string) bool {
		return strings.HasPrefix(flag, "--noop-layers ") && strings.Count(flag, ",")+1 == empty
	})
}

// omits reports whether the job's launch lacks a flag that an export of its keys alone would have.
func (v *view) omits(flag string) bool {
	return v.launched() && slices.Contains(v.Launch.Without, flag)
}

// current reports whether the job is for the parser that the tables describe. A run
// that was measured, or whose release is older than the tables, had another.
func (v *view) current() bool {
	return v.Measured.StepTime == 0 && (v.release == "" || v.release >= flagsRelease)
}

// flagFaults lists what the parser refuses in the launch's flags.
func (v *view) flagFaults() string {
	if !v.launched() || !v.current() {
		return ""
	}
	var faults, unknown []string
	for _, flag := range v.Launch.Flags {
		words := Words(flag)
		if len(words) > 2 && ValueCount(v.name, words[0]) == "1" { // a blank such as "your data path", which its user fills in
			words = words[:2]
		}
		fault := FlagFault(v.name, words)
		if flag, ok := strings.CutPrefix(fault, "has no flag "); ok {
			unknown = append(unknown, flag)
		} else if fault != "" {
			faults = append(faults, fault)
		}
	}
	if unknown != nil {
		faults = append(faults, "has no flag "+strings.Join(unknown, " or "))
	}
	return strings.Join(faults, "; it ")
}

// flagsRelease is the first month for which the tables of flags are taken to hold.
const flagsRelease = "2026-08"

// clash is a flag that no key holds, and that a framework refuses under some plans. An export leaves it out of those.
type clash struct {
	of     set
	flag   string
	when   func(*view) bool
	where  string // completes "refuses FLAG"
	source string
}

func (v *view) notInterleaved() bool { return v.Parallel.VPP == 1 || v.dualPipeV() }

var clashes = []clash{
	{megatron, "--moe-shared-expert-overlap", (*view).weaves, "with the fb overlap", megatronConfig + ":3040"},
	{megatronFamily, "--moe-shared-expert-overlap", func(v *view) bool { return v.dispatches("allgather") && v.Model.MoE.SharedFFN > 0 }, "with the allgather dispatcher", megatronConfig + ":1820"},
	{megatronFamily, "--overlap-param-gather-with-optimizer-step", func(v *view) bool { return v.notInterleaved() || v.Passes.Overlap.Set && !v.overlap.DP },
		"without interleaving and the dp overlap", megatronArguments + ":1066"},
	{megatronFamily, "--distribute-saved-activations", func(v *view) bool { return v.Parallel.TP == 1 || v.Passes.Recompute.Set && v.recompute.Full == 0 },
		"without tp and full recompute", megatronArguments + ":1410"},
	{megatronFamily, "--defer-embedding-wgrad-compute", func(v *view) bool { return v.Parallel.PP == 1 }, "without a pipeline", "megatron/core/model_parallel_config.py:545"},
	{mindspeed, "--moe-alltoall-overlap-comm", func(v *view) bool {
		return v.weaves() || v.dispatches("allgather") || v.moe && v.Parallel.ExpertRanks() == 1
	},
		"with the fb overlap, or without an all-to-all", "mindspeed/features_manager/moe/moe_alltoall_overlap.py:24"},
	{mindspeed, "--moe-allgather-overlap-comm", func(v *view) bool { return v.dispatches("alltoall") }, "with an all-to-all", "mindspeed/features_manager/moe/moe_allgather_overlap.py:24"},
	{mindspeed, "--mla-up-proj-tp-overlap", func(v *view) bool { return !v.Parallel.SequenceParallel && v.Parallel.TP > 1 }, "without sequence parallelism", mindspeedMLA + ":84"},
	{mindspeed, "--moe-tp-extend-ep", (*view).weaves, "with the fb overlap", mindspeedFB},
	{mindspeed, "--moe-zero-memory-num-layers", (*view).weaves, "with the fb overlap", mindspeedFB},
	{mindspeed, "--recompute-in-bubble", (*view).weaves, "with the fb overlap", mindspeedFB},
	{mindspeed, "--recompute-in-advance", (*view).weaves, "with the fb overlap", mindspeedFB},
}

func clashLimits() (rows []limit) {
	for _, c := range clashes {
		rows = append(rows, limit{
			of: c.of, key: "launch.flags", flag: c.flag, reason: "refuses " + c.flag + " " + c.where, source: c.source,
			when: func(v *view) bool { return v.passes(c.flag) && c.when(v) },
		})
	}
	return rows
}

var launchLimits = []limit{{
	of: megatronFamily, key: "launch.flags", source: megatronArguments,
	when:   func(v *view) bool { return v.flagFaults() != "" },
	reason: "{flag faults} (as of {commits})",
}, {
	of: megatron, key: "launch.flags", source: megatronArguments + ":1380",
	when:   func(v *view) bool { return v.passes("--moe-grouped-gemm") && v.moe && !v.groupsExperts() },
	reason: "has --moe-grouped-gemm only from Ampere on",
}, {
	of: megatron, key: "launch.flags", source: megatronArguments + ":1697",
	when: func(v *view) bool {
		return v.passes("--cross-entropy-fusion-impl te") && v.Software.Loss == "fused" && v.current()
	},
	reason: "refuses Transformer Engine's fused loss (as of {commits})",
}, {
	of: mindspeed, key: "launch.flags", source: megatronArguments + ":713, core_v0.12.1",
	when:   func(v *view) bool { return v.passes("--moe-grouped-gemm") && !v.groupsExperts() },
	reason: "has --moe-grouped-gemm only in bf16",
}, {
	of: megatron, key: "launch.without", source: megatronArguments + ":1332",
	when:   func(v *view) bool { return v.omits("--kv-channels") && v.Model.Hidden%v.Model.Heads != 0 },
	reason: "needs --kv-channels where hidden does not divide by heads",
}, {
	of: mindspeed, key: "launch.without", source: "MindSpeed-LLM pretrain_gpt.py:72", effect: OtherModel,
	when:   func(v *view) bool { return v.omits("--spec") },
	reason: "builds no MLA, query and key norms, shared-expert gate or sandwich norms without a --spec that has them",
}, {
	of: mindspeed, key: "launch.without", source: megatronArguments + ":560, core_v0.12.1",
	when:   func(v *view) bool { return v.omits("--no-gradient-accumulation-fusion") && v.Parallel.ZeRO > 1 },
	reason: "shards gradients only with --no-gradient-accumulation-fusion",
}, {
	of: mindspeed, key: "launch.without", source: mindspeedFB,
	when:   func(v *view) bool { return v.omits("--moe-grouped-gemm") && v.weaves() },
	reason: "needs --moe-grouped-gemm for the fb overlap",
}}
