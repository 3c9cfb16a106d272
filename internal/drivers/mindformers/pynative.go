package mindformers

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// eager is the section of parallel sizes in a config of the PyNative trainer (mindformers/pynative/config/config.py).
const eager = "parallelism."

func isPyNative(doc *tree.Node) bool {
	return doc.Get("parallelism") != nil && doc.Get("model", "model_type") != nil
}

// modelConfig returns the mapping that holds the model's sizes.
func modelConfig(l *launch.Launch) *tree.Node {
	return cmp.Or(l.Doc.Get("model", "model_config"), l.Doc.Get("model"))
}

// asGraphConfig gives the PyNative trainer's keys the names that the graph trainer has for them.
func asGraphConfig(l *launch.Launch) {
	for _, name := range l.Names() {
		if rest, ok := strings.CutPrefix(name, "model."); ok {
			l.Rename(name + "=" + model + rest)
		}
	}
	for old, name := range map[string]string{
		"tensor_parallel": sizes + "model_parallel", "pipeline_parallel": sizes + "pipeline_stage", "context_parallel": sizes + "context_parallel",
		"expert_parallel": sizes + "expert_parallel", "sequence_parallel": sizes + "use_seq_parallel", "moe_token_dispatcher_type": model + "moe_token_dispatcher_type",
	} {
		l.Rename(eager + old + "=" + name)
	}
	l.Rename("training.local_batch_size=runner_config.batch_size")
	if l.Word(eager+"context_parallel_method") == "ulysses" {
		l.Assume(sizes+"context_parallel_algo", "ulysses_cp")
	}
}

// pyNative fills in what that trainer does in its own way: FSDP over the devices that are left, and layers by their numbers.
func pyNative(l *launch.Launch, m *spec.Model) {
	l.Warnf("MindFormers' PyNative trainer is timed with the kernels of its graph mode, and its plan is held to no framework's limits")
	l.Set("framework", "any")
	l.Set("software.from", "mindformers")
	l.Flag("software.deterministic", l.On("training.deterministic"))
	l.Copy("training.global_batch", 1, "training.global_batch_size")
	l.Set("parallel.dp", &tree.Node{})
	l.Set("parallel.zero", 3)
	if shards := l.Size(0, eager+"data_parallel_shard"); shards > 0 {
		l.Set("parallel.shard", shards, eager+"data_parallel_shard")
	}
	if policy := l.Word(eager + "reshard_after_forward_policy"); policy == "always" || policy == "never" {
		l.Set("parallel.reshard", policy)
	}
	l.SetDevices()
	ranks, chunks := size(l, sizes+"pipeline_stage"), size(l, eager+"pipeline_parallel_interleave_num")
	kind := map[bool]string{true: "gpipe", false: "1f1b"}[l.Word(eager+"pipeline_parallel_schedule") == "gpipe"]
	overlap := []string{"dp"}
	if chunks > 1 && ranks > 1 {
		kind = "interleaved"
		l.Set("parallel.vpp", chunks, eager+"pipeline_parallel_interleave_num")
		if l.On(eager + "pipeline_parallel_overlap_b_f") {
			kind, overlap = "interleaved-fb", append(overlap, "fb")
		}
	}
	for _, pair := range [][2]string{{"pipeline_parallel_overlap_p2p", "p2p"}, {"enable_mc2", "tp"}} {
		if l.On(eager + pair[0]) {
			overlap = append(overlap, pair[1])
		}
	}
	l.Set("passes.balance", eagerBalance(l, ranks, chunks), eager+"pipeline_parallel_layers_per_stage")
	l.Set("passes.schedule", tree.Plain(kind), eager+"pipeline_parallel_schedule")
	l.Set("passes.split_backward", l.On(eager+"pipeline_parallel_enable_dxdw_split"))
	l.Set("passes.overlap", launch.Words(strings.Join(overlap, ", ")))
	byLayer := make([]spec.Modules, m.Layers+m.MTPLayers)
	if mode := l.Word("recompute.mode"); mode == "full" || mode == "select" {
		for _, span := range spans(l.Value("recompute.full_recompute_layer")) {
			for layer := span[0]; layer <= min(span[1], len(byLayer)-1); layer++ {
				byLayer[layer] = spec.Full
			}
		}
		if mode == "select" {
			l.Warnf("recomputing modules by name is not modelled, so that memory is not freed")
		}
	}
	l.Set("passes.recompute", launch.Rules(byLayer), "recompute.full_recompute_layer")
}

// eagerBalance reads the layers of each rank's chunks, which are listed rank by rank.
func eagerBalance(l *launch.Launch, ranks, chunks int) *tree.Node {
	const key = eager + "pipeline_parallel_layers_per_stage"
	byRank := spans(l.Value(key))
	if byRank == nil {
		return tree.Plain("even")
	}
	if len(byRank) != ranks*chunks {
		l.Refuse(l.Find(key), "", "it has %d ranges of layers, and %d ranks of %d chunks need %d", len(byRank), ranks, chunks, ranks*chunks)
		return tree.Plain("even")
	}
	slices.SortFunc(byRank, func(a, b [2]int) int { return a[0] - b[0] })
	var counts []int
	for _, span := range byRank {
		counts = append(counts, span[1]-span[0]+1)
	}
	return launch.Counts(counts)
}

var layerSpan = regexp.MustCompile(`(\d{1,6})(?:-(\d{1,6}))?`)

// spans returns the first and last layer of each 3 or 0-3 in a text.
func spans(text string) (found [][2]int) {
	for _, m := range layerSpan.FindAllStringSubmatch(text, -1) {
		first, _ := strconv.Atoi(m[1]) // the pattern takes only digits
		last, _ := strconv.Atoi(cmp.Or(m[2], m[1]))
		found = append(found, [2]int{first, last})
	}
	return found
}
