package passes_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
)

// tie is how much slower than the best a plan may be and still match it. Plans that differ
// only in which of two equal layers does what end a few microseconds apart.
const tie = 1.002

// exhaustive compiles every variant of a job, and returns the fastest that fits.
func exhaustive[T any](t *testing.T, job *spec.Job, variants []T, set func(*spec.Passes, T)) (best *passes.Result) {
	t.Helper()
	var planner passes.Planner
	for _, v := range variants {
		other := *job
		set(&other.Passes, v)
		r, err := planner.Compile(&other)
		if err != nil {
			t.Fatal(err)
		}
		if r.Fits && (best == nil || r.Timeline.Step < best.Timeline.Step) {
			best = r
		}
	}
	if best == nil {
		t.Fatalf("none of %d variants fits", len(variants))
	}
	return best
}

func noSlower(t *testing.T, auto, other *passes.Result) {
	t.Helper()
	if !auto.Fits || auto.Timeline.Step.Seconds() > tie*other.Timeline.Step.Seconds() {
		a, b := &auto.Job.Passes, &other.Job.Passes
		t.Errorf("auto takes %v (fits: %t) with %s, %v, recompute %v;\nanother takes %v with %s, %v, recompute %v",
			auto.Timeline.Step, auto.Fits, auto.Schedule.Kind, a.Balance.Value.Layout, a.Recompute.Value,
			other.Timeline.Step, other.Schedule.Kind, b.Balance.Value.Layout, b.Recompute.Value)
	}
}

// withRoom returns job on devices that hold just so many bytes of tensors.
func withRoom(job *spec.Job, bytes int64) *spec.Job {
	other := *job
	const reserve = 1 << 30
	other.Cluster.Device.Reserve, other.Cluster.Device.Memory = reserve, reserve+spec.Bytes(bytes)
	return &other
}

// splits lists the ways to deal n things to some places in order.
func splits(n, places int) (all [][]int) {
	if places == 1 {
		return [][]int{{n}}
	}
	for first := range n + 1 {
		for _, rest := range splits(n-first, places-1) {
			all = append(all, append([]int{first}, rest...))
		}
	}
	return all
}

// everyLayout puts the MTP layers, together, in any stage from the last decoder layer's on.
func everyLayout(job *spec.Job) (all []spec.Layout) {
	units := job.Model.Units()
	for _, counts := range splits(job.Model.Layers, job.Stages()) {
		first := 1
		if slices.ContainsFunc(counts, func(n int) bool { first += n; return units[first].Joined }) {
			continue
		}
		for at := len(counts) - 1; at >= 0; at-- {
			layout := make(spec.Layout, len(counts))
			for s, n := range counts {
				layout[s].Layers = n
			}
			layout[0].Embedding, layout[at].MTP, layout[len(layout)-1].Head = true, job.Model.MTPLayers, true
			all = append(all, layout)
			if counts[at] > 0 || job.Model.MTPLayers == 0 {
				break
			}
		}
	}
	return all
}

func TestBalanceMatchesExhaustiveSearch(t *testing.T) {
	const interleaved = "passes.schedule=interleaved"
	for name, c := range map[string]struct {
		sets  []string
		tight bool
	}{
		"dense":         {sets: []string{"parallel.pp=4", "model.layers=7"}},
		"large head":    {sets: []string{"parallel.pp=3", "model.vocab=256k"}},
		"vpp":           {sets: []string{interleaved, "parallel.vpp=2"}},
		"mtp":           {sets: []string{"parallel.pp=3", moe, "model.mtp_layers=1"}},
		"vpp and mtp":   {sets: []string{interleaved, "parallel.vpp=2", "model.layers=5", "model.mtp_layers=2", "passes.overlap=auto"}},
		"woven":         {sets: []string{"passes.schedule=interleaved-fb", "passes.overlap=auto", "parallel.dp=2", "parallel.ep=2", moe}},
		"zero bubble":   {sets: []string{"passes.schedule=zb-v", "passes.split_backward=true", "model.layers=5"}},
		"hybrid":        {sets: []string{"parallel.pp=3", "model.layers=10", moe, mamba, "model.pattern=MEM*EM-ME*", "training.seq=16k"}},
		"vision":        {sets: []string{"parallel.pp=4", "model.layers=7", vision, "training.images={per_sequence: 2, patches: 4096}"}},
		"reused picks":  {sets: []string{"parallel.pp=3", "model.layers=9", mla, indexer, "model.pattern=sparse + 2*(sparse + 3*sparse_reuse)"}},
		"snapshots":     {sets: []string{"parallel.pp=3", "model.layers=7", "model.residual={kind: attention, block: 1}", "cluster.devices_per_node=1"}},
		"tight":         {sets: []string{"parallel.pp=3", "model.layers=9", "training.micro_batch=2"}, tight: true},
		"tight and vpp": {sets: []string{interleaved, "parallel.vpp=2", "model.layers=7", "training.seq=8k"}, tight: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := parse(t, plain, append(c.sets, "passes.balance=auto")...)
			if c.tight { // so that the fastest layout no longer fits
				job = withRoom(job, compile(t, job).Summary.PeakMemory*99/100)
			}
			noSlower(t, compile(t, job), exhaustive(t, job, everyLayout(job), func(p *spec.Passes, layout spec.Layout) {
				p.Balance = spec.Fixed(spec.Balance{Layout: layout})
			}))
		})
	}
}

func TestBalanceLeavesNoRankEmpty(t *testing.T) {
	for _, size := range [][2]string{{"4", "4"}, {"5", "4"}, {"9", "8"}, {"10", "8"}, {"17", "16"}, {"33", "16"}} {
		job := parse(t, plain, "passes.balance=auto", "model.vocab=1024", "training.global_batch=32", "model.layers="+size[0], "parallel.pp="+size[1])
		layout := compile(t, job).Job.Passes.Balance.Value.Layout
		if slices.ContainsFunc(layout, func(s spec.Stage) bool { return s.Layers == 0 }) {
			t.Errorf("%s layers on %s ranks are laid out as %v", size[0], size[1], layout)
		}
	}
}

func TestAutoOnPangu(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles the largest example four times")
	}
	t.Parallel()
	pangu := func(sets ...string) *passes.Result { return compile(t, panguJob(t, sets...)) }
	balanced, paper := pangu(), pangu("passes.balance=Ett|(tt|)*29tm|L")
	for _, pair := range [][2]*passes.Result{
		{balanced, paper},
		{balanced, pangu("passes.balance=Ett|(tt|)*29t|mL")}, // 64 slots, of which the last three are empty
		{pangu(allAuto...), balanced},
	} {
		if auto, other := pair[0], pair[1]; !auto.Fits || auto.Timeline.Step > other.Timeline.Step {
			t.Errorf("auto takes %v (fits: %t), and a fixed choice %v", auto.Timeline.Step, auto.Fits, other.Timeline.Step)
		}
	}
}

// everyRule lists the ways to give each of n layers one of some options.
func everyRule(n int, options []spec.Modules) []spec.Rules {
	all := []spec.Rules{nil}
	for range n {
		var longer []spec.Rules
		for _, rules := range all {
			for _, o := range options {
				longer = append(longer, append(slices.Clone(rules), o))
			}
		}
		all = longer
	}
	return all
}

// unions lists full recompute, and every set of some modules.
func unions(modules ...spec.Modules) []spec.Modules {
	all := []spec.Modules{0}
	for _, m := range modules {
		for _, set := range all {
			all = append(all, set|m)
		}
	}
	return append(all, spec.Full)
}

func TestRecomputeMatchesExhaustiveSearch(t *testing.T) {
	dense := unions(spec.Attention, spec.Norm, spec.Activation, spec.MLP)
	for name, c := range map[string]struct {
		sets    []string
		options []spec.Modules
	}{
		"one rank":  {[]string{"model.layers=2", "parallel.pp=1", "training.global_batch=2"}, dense},
		"two ranks": {[]string{"model.layers=2", "training.global_batch=4", "training.flash_attention=false"}, dense},
		"experts": {
			[]string{"model.layers=2", "training.global_batch=4", mla, moe, "model.moe.dense_layers=0"},
			unions(spec.MLAKV, spec.Norm, spec.Activation, spec.Permute),
		},
		"three layers": {[]string{"model.layers=3", "parallel.pp=1", "training.global_batch=1"}, unions(spec.Norm, spec.Activation, spec.MLP)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := parse(t, plain, append(c.sets, "model.vocab=1024", "training.seq=8k", "cluster.device=b200")...)
			var planner passes.Planner
			var all []*passes.Result
			for _, rules := range everyRule(job.Model.Layers, c.options) {
				job.Passes.Recompute = spec.Fixed(rules)
				r, err := planner.Compile(job)
				if err != nil {
					t.Fatal(err)
				}
				all = append(all, r)
			}
			slices.SortStableFunc(all, func(a, b *passes.Result) int { return int(a.Timeline.Step - b.Timeline.Step) })
			most, least := all[0].Summary.PeakMemory, all[0].Summary.PeakMemory
			for _, r := range all {
				least = min(least, r.Summary.PeakMemory)
			}
			job.Passes.Recompute = spec.Choice[spec.Rules]{}
			for step := range int64(8) {
				room := least + (most-least)*step/7
				best := all[slices.IndexFunc(all, func(r *passes.Result) bool { return r.Summary.PeakMemory <= room })]
				noSlower(t, compile(t, withRoom(job, room)), best)
			}
		})
	}
}

func TestLateRanksRecomputeLess(t *testing.T) {
	job := parse(t, plain, "model.layers=16", "parallel.pp=4", "model.vocab=1024", "training.seq=8k", "passes.recompute=auto")
	r := compile(t, withRoom(job, compile(t, job).Summary.PeakMemory*6/10))
	var spent []time.Duration
	for _, rank := range r.Summary.Ranks {
		spent = append(spent, rank.Recompute)
	}
	if !r.Fits || spent[0] <= spent[1] || spent[1] <= spent[2] || spent[2] <= spent[3] {
		t.Errorf("fits: %t; the ranks recompute for %v", r.Fits, spent)
	}
}

func TestScheduleAutoBeatsEveryKind(t *testing.T) {
	for name, sets := range map[string][]string{
		"dense":            {"parallel.pp=4", "model.layers=8"},
		"few microbatches": {"parallel.pp=4", "model.layers=8", "training.global_batch=4"},
		"tight":            {"parallel.pp=4", "model.layers=8", "training.seq=8k", "model.vocab=1024", "cluster.device.memory=14GiB"},
		"experts":          {moe, "parallel.dp=4", "parallel.ep=4", "cluster.devices_per_node=2", "training.global_batch=32"},
		"vpp":              {"parallel.vpp=3", "parallel.tp=2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := parse(t, plain, append(sets, "passes.balance=auto", "passes.split_backward=auto", "passes.overlap=auto", "passes.schedule=auto")...)
			auto, compared := compile(t, job), 0
			for _, kind := range schedule.Kinds() {
				named, err := job.With("passes.schedule=" + string(kind))
				if err != nil {
					continue // the kind does not go with the job's sizes
				}
				if r, err := passes.Compile(named); err == nil && r.Fits {
					noSlower(t, auto, r)
					compared++
				}
			}
			if compared < 3 {
				t.Errorf("only %d kinds ran", compared)
			}
		})
	}
}

func TestAutoSplitsOnlyWhereItPays(t *testing.T) {
	for _, sets := range [][]string{nil, {"parallel.pp=2"}, {"parallel.pp=2", "parallel.tp=2"}, {moe, "parallel.dp=2", "parallel.ep=2"}} {
		step := func(split string) time.Duration {
			return compile(t, parse(t, plain, append(sets, "passes.overlap=auto", "passes.split_backward="+split)...)).Timeline.Step
		}
		if auto, best := step("auto"), min(step("true"), step("false")); auto > best {
			t.Errorf("%v: auto takes %v, and a fixed choice %v", sets, auto, best)
		}
	}
}

func TestAutoKeepsToTheFramework(t *testing.T) {
	for _, name := range []string{"megatron", "mindspeed", "torch"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, sets := range [][]string{
				{"parallel.pp=4", "model.layers=9"},
				{"parallel.vpp=2", "parallel.tp=2", "parallel.dp=2", "model.layers=7"},
				{moe, mla, "model.mtp_layers=1", "parallel.vpp=2", "parallel.dp=4", "parallel.ep=4", "cluster.devices_per_node=2", "training.global_batch=16"},
			} {
				job := parse(t, plain, append(sets, "passes=null", "training.seq=8k", "framework="+name)...)
				if name == "torch" { // it has no MTP in a pipeline
					job.Model.MTPLayers = 0
				}
				roomy := compile(t, job)
				for _, r := range []*passes.Result{roomy, compile(t, withRoom(job, roomy.Summary.PeakMemory*7/10))} {
					if objections := framework.Objections(name, r.Job); len(objections) > 0 {
						t.Errorf("%v: %v", sets, objections)
					}
				}
			}
		})
	}
}

// Both take interleaved-fb only with fb, and fb on two ranks only with p2p. MindSpeed also needs the split.
func TestAutoFindsChoicesThatNeedEachOther(t *testing.T) {
	for _, name := range []string{"megatron", "mindspeed"} {
		r := compile(t, parse(t, plain, moe, "parallel={pp: 2, vpp: 2, dp: 2, ep: 2}", "passes={schedule: interleaved-fb}", "framework="+name))
		if o, objections := r.Job.Passes.Overlap.Value, framework.Objections(name, r.Job); !o.FB || !o.P2P || len(objections) > 0 {
			t.Errorf("auto overlaps %+v, and %s objects %v", o, name, objections)
		}
	}
}

func TestAScheduleThatTheFrameworkLacksStillCompiles(t *testing.T) {
	for _, name := range []string{"megatron", "mindspeed", "torch"} {
		for _, kind := range schedule.Kinds() {
			sets := []string{"passes={schedule: " + string(kind) + "}", "model.layers=8"}
			if kind.Chunks() == 0 {
				sets = append(sets, "parallel.vpp=2")
			}
			if _, err := passes.Compile(parse(t, plain, append(sets, "framework="+name)...)); err != nil {
				t.Errorf("%s under %s: %v", kind, name, err)
			}
		}
	}
}

func TestBoundIsNeverAboveACompile(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(9, 1))
	for checked := 0; checked < 20 || checked < 60 && testenv.Thorough(); {
		sets := randomModel(random)
		sets = append(sets, randomPlan(random, slices.Contains(sets, moe))...)
		job, err := spec.Parse("job.yaml", []byte(plain), sets...)
		if err != nil {
			continue
		}
		var planner passes.Planner
		r, err := planner.Compile(job)
		if err != nil {
			continue
		}
		checked++
		if b, err := planner.Bound(job); err != nil || b.StepTime > r.Timeline.Step || b.PeakMemory > r.Summary.PeakMemory {
			t.Errorf("the bound is %+v, %v; a compile takes %v and %d bytes\n%s", b, err, r.Timeline.Step, r.Summary.PeakMemory, strings.Join(sets, "\n"))
		}
	}
}

// In each of these a planner that overlooks the fixed choice is at least 3% behind it.
func TestAutoKeepsUpWithAFixedChoice(t *testing.T) {
	const job = `
model: {layers: 4, hidden: 4096, heads: 32, kv_heads: 8, ffn: 14336, vocab: 128256}
training: {seq: 4096, global_batch: 4}
parallel: {pp: 2, dp: 1}
cluster: {device: h100}
`
	const experts = "model.moe={experts: 32, top_k: 4, ffn: 1536, shared_experts: 1}"
	for fixed, sets := range map[string][]string{
		"passes.schedule=zb-v": {"cluster.device={from: h100, memory: 26GiB, reserve: 1GiB}", "framework=any"},
		"passes.schedule=dualpipe-v": {
			experts, "parallel={tp: 4, pp: 4, dp: 2, ep: 2, etp: 1, zero: 3}", "training={seq: 8k, global_batch: 32}",
			"model.layers=17", "model.tied_embeddings=true", "cluster.device.memory=24GiB",
		},
		"passes.recompute=[norm]": {
			experts, "parallel={pp: 4, dp: 16, ep: 8, etp: 1}", "training.global_batch=256", "model.layers=24",
			"cluster.device={from: a100-80g, memory: 24GiB}", "framework=megatron",
		},
		"passes.overlap=[dp]": {
			experts, "parallel={tp: 8, dp: 8, ep: 2, etp: 1, zero: 2}", "training.global_batch=32", "cluster.device=a100-80g", "passes.schedule=1f1b",
		},
		"passes.host_order=false": {
			experts, "parallel={tp: 4, pp: 2, vpp: 2, dp: 16, ep: 16, etp: 1}", "training={seq: 8k, global_batch: 64}", "passes.schedule=interleaved-fb",
		},
		"passes.balance=even": {
			experts, "parallel={tp: 8, pp: 2, dp: 16, ep: 2, etp: 1}", "training.global_batch=64", "passes.schedule=zb-v",
			"model.layers=12", "model.tied_embeddings=true", "cluster.device={from: a100-80g, memory: 40GiB}",
		},
	} {
		t.Run(fixed, func(t *testing.T) {
			t.Parallel()
			auto, other := compile(t, parse(t, job, sets...)), compile(t, parse(t, job, append(sets, fixed)...))
			if !auto.Fits || !other.Fits || auto.Timeline.Step > other.Timeline.Step*101/100 {
				t.Errorf("auto takes %v (fits: %t), and the fixed choice %v (fits: %t)", auto.Timeline.Step, auto.Fits, other.Timeline.Step, other.Fits)
			}
		})
	}
}
