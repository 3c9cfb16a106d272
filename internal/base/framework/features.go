package framework

import (
	"cmp"
	"slices"

	"github.com/pipec-dev/pipec/internal/model/module"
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
}

func (f *feature) in(id set, release string) bool {
	return f.has&id != 0 && (id != megatron || release == "" || release >= f.since)
}

// lacking is the limit that a framework without the feature has.
func (f *feature) lacking(r *row) *limit {
	l := &limit{key: f.key, fix: f.fix, reason: f.lack, effect: f.effect, source: r.settings}
	if f.has&r.id != 0 {
		l.reason += " before its release of " + f.since
	}
	return l
}

var features = slices.Concat(schedules(), modelFeatures, mixerFeatures, trainingFeatures, recomputes(), swaps(), []feature{
	dispatcher("allgather", megatronFamily, ""),
	dispatcher("hierarchical", mindformers, ""),
	dispatcher("deepep", megatron|torch, "2025-02"),
	dispatcher("hybridep", megatron|torch, "2025-10"),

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

// having is which frameworks have a feature, and since when Megatron-LM does.
type having struct {
	has   set
	since string
}

// recomputes has a row for each module, so that no framework has a new one until it is listed.
func recomputes() []feature {
	return moduleRows("recompute", module.Recomputable&^module.Full, (*view).recomputes, map[spec.Modules]having{
		spec.GatedNorm:  {has: megatron},
		spec.Streams:    {has: megatron},
		spec.Attention:  {megatronFamily, ""},
		spec.MLAQKV:     {megatronFamily, "2025-04"},
		spec.Norm:       {megatronFamily, "2025-04"},
		spec.Activation: {megatronFamily | mindformers, "2025-04"},
		spec.Permute:    {mindspeed, ""},
		spec.MLP:        {megatronFamily, "2025-04"},
		spec.Experts:    {megatronFamily, ""},
		spec.ByOp:       {torch, ""},
	})
}

func swaps() []feature {
	return moduleRows("swap", module.Swappable, (*view).swaps, map[spec.Modules]having{
		spec.Attention:  {megatronFamily, "2026-01"},
		spec.Activation: {megatron, "2026-01"},
		spec.Probs:      {mindspeed, ""},
	})
}

func moduleRows(pass string, modules uint16, uses func(*view, spec.Modules) bool, table map[spec.Modules]having) (rows []feature) {
	for _, m := range module.Each(spec.Modules(modules)) {
		rows = append(rows, feature{
			key: "passes." + pass, value: m.String(), has: table[m].has, since: table[m].since, lack: "cannot " + pass + " " + m.String(),
			usedBy: func(v *view) bool { return uses(v, m) },
		})
	}
	return rows
}
