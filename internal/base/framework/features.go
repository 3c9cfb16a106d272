package framework

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// feature is a value of a job's key that some framework lacks, or gained in a known release.
// Every framework has the values that are not listed.
type feature struct {
	key, value string
	has        set
	since      string // the month in which Megatron-LM's main branch gained it, by the history of its arguments
	usedBy     func(*view) bool
	lack       string // what to say of a framework without it
	fix        string
	effect     Effect
	module     spec.Modules // if it is a value of recompute or swap
}

func (f *feature) in(id set, release string) bool {
	return f.has&id != 0 && (id != megatron || release == "" || release >= f.since)
}

// lacking is the limit that a framework without the feature has.
func (f *feature) lacking(id set) *limit {
	l := &limit{key: f.key, fix: f.fix, reason: f.lack, effect: f.effect, source: featureSources[id]}
	if f.has&id != 0 {
		l.reason += " before its release of " + f.since
	}
	return l
}

// featureSources are where each framework lists what it has.
var featureSources = map[set]string{
	megatron:    "megatron/training/arguments.py",
	mindspeed:   "mindspeed_llm/features_manager/__init__.py",
	mindformers: "mindformers/parallel_core/transformer_config.py",
	torch:       "torchtitan/config/configs.py",
}

var features = slices.Concat(schedules(), modelFeatures, []feature{
	dispatcher("allgather", megatronFamily, ""),
	dispatcher("hierarchical", mindformers, ""),
	dispatcher("deepep", megatron|torch, "2025-02"),

	recompute(spec.Attention, megatronFamily, ""),
	recompute(spec.MLAKV, 0, ""),
	recompute(spec.MLAQKV, megatronFamily, "2025-04"),
	recompute(spec.Norm, megatronFamily, "2025-04"),
	recompute(spec.Activation, megatronFamily|mindformers, "2025-04"),
	recompute(spec.Permute, mindspeed, ""),
	recompute(spec.MLP, megatronFamily, "2025-04"),
	recompute(spec.Experts, megatronFamily, ""),

	swap(spec.Attention, megatronFamily, "2026-01"),
	swap(spec.Activation, megatron, "2026-01"),
	swap(spec.Probs, mindspeed, ""),

	{
		key: "passes.overlap", value: "fb", has: megatronFamily, since: "2025-08", effect: OtherRun,
		usedBy: func(v *view) bool { return v.overlap.FB },
		lack:   "does not overlap a forward with a backward",
	}, {
		key: "passes.overlap", value: "dp", has: all &^ mindformers, effect: OtherRun,
		usedBy: func(v *view) bool { return v.overlap.DP },
		lack:   "has no setting that overlaps the gradient reduction",
	}, {
		key: "passes.overlap", value: "p2p", has: all &^ mindformers, effect: OtherRun,
		usedBy: func(v *view) bool { return v.overlap.P2P },
		lack:   "has no setting that overlaps pipeline sends",
	}, {
		key: "passes.host_order", value: "true",
		usedBy: func(v *view) bool {
			return v.Passes.HostOrder.Set && v.Passes.HostOrder.Value && v.moe && v.Training.Routing.Capacity == 0
		},
		lack: "has no flag that reorders kernels to cover a host sync",
	}, {
		key: "training.optimizer.state_dtype", value: "bf16", has: all &^ mindspeed, since: "2024-12", fix: "fp32",
		usedBy: func(v *view) bool { return v.Training.Optimizer.StateDType == "bf16" },
		lack:   "has no optimizer state in bf16",
	}, {
		key: "training.optimizer_sync", value: "post-validate", fix: "barrier",
		usedBy: func(v *view) bool { return v.Training.OptimizerSync == "post-validate" },
		lack:   "ends each step at a barrier, and has no post-validation",
	}, {
		key: "training.routing.placement", value: "balanced", fix: "contiguous",
		usedBy: func(v *view) bool { return v.moe && v.Training.Routing.Placement == "balanced" },
		lack:   "does not move experts to even out devices",
	},
})

// schedules has a row for each kind. PyTorch loads any order from a CSV, but keeps each stage on one rank.
func schedules() (rows []feature) {
	builtIn := map[schedule.Kind]set{
		schedule.OneFOneB:      all,
		schedule.Interleaved:   all,
		schedule.InterleavedFB: megatronFamily | torch,
		schedule.DualPipeV:     mindspeed | torch,
		schedule.GPipe:         mindformers | torch,
		schedule.ZBV:           mindformers | torch,
	}
	for _, kind := range schedule.Kinds() {
		f := feature{
			key: "passes.schedule", value: string(kind), has: cmp.Or(builtIn[kind], torch), lack: "has no " + string(kind) + " schedule",
			usedBy: func(v *view) bool { return v.kind == kind },
		}
		switch kind {
		case schedule.DualPipe:
			f.has = 0
		case schedule.InterleavedFB:
			f.since = "2025-08"
		}
		rows = append(rows, f)
	}
	return rows
}

func dispatcher(name string, has set, since string) feature {
	return feature{
		key: "passes.dispatch", value: name, has: has, since: since, lack: "has no " + name + " dispatcher",
		usedBy: func(v *view) bool { return v.dispatch == name },
	}
}

func recompute(m spec.Modules, has set, since string) feature {
	return feature{
		key: "passes.recompute", value: m.String(), module: m, has: has, since: since, lack: "cannot recompute " + m.String(),
		usedBy: func(v *view) bool { return v.recomputes(m) },
	}
}

func swap(m spec.Modules, has set, since string) feature {
	return feature{
		key: "passes.swap", value: m.String(), module: m, has: has, since: since, lack: "cannot swap " + m.String(),
		usedBy: func(v *view) bool { return v.swaps(m) },
	}
}
