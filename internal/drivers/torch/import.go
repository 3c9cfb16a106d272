package torch

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
	"github.com/pipec-dev/pipec/ir/spec"
)

func detect(l *launch.Launch) bool {
	entry := strings.Join(l.Entry, " ")
	return l.Doc.Get("parallelism") != nil || l.Has("model.flavor") || strings.Contains(entry, "torchtitan") || strings.HasSuffix(entry, "run_train.sh")
}

const section = "parallelism."

// translate reads the config that torchtitan saves, and the TOML file that it had until February 2026.
func translate(l *launch.Launch) {
	if file := cmp.Or(l.Find("job.config_file").Text(), l.Env["CONFIG_FILE"]); file != "" && l.Doc == nil && !l.Has("model.flavor") {
		l.TOMLBeside(file)
	} else if l.Doc == nil && !l.Has("model.flavor") {
		l.Fail(launch.DumpTitan, "this launch names the recipe %s, which exists only as Python", text.Quote(shell.Plain(cmp.Or(l.Find("config").Text(), l.Env["CONFIG"]))))
	}
	if len(l.Errs) > 0 {
		return
	}
	if count := l.Env["NGPU"]; count != "" && l.World() == 0 {
		l.Assume("nproc_per_node", count)
	}
	if l.Doc != nil {
		l.Flatten("", l.Doc.Set([]string{"model_spec"}, &tree.Node{})) // readModel takes that part as a tree
	}
	l.DropNulls()
	m, layer := readModel(l)
	if m == nil {
		return
	}
	r := &run{Launch: l, model: m, layer: layer}
	r.tp, r.pp, r.cp = r.degree("tensor_parallel"), r.degree("pipeline_parallel"), r.degree("context_parallel")
	r.replicas()
	r.training()
	r.parallel()
	l.Set("cluster", &tree.Node{Kind: tree.Map})
	l.SetDevices()
	r.software()
	l.Set("framework", "torch")
	r.passes()
}

// run is a torchtitan config on its way to a job.
type run struct {
	*launch.Launch
	model              *spec.Model
	layer              *tree.Node // the config of the model's last layer, if the file has it
	tp, pp, cp, shards int
	dp                 int
}

func (r *run) degree(kind string) int { return min(r.Size(1, section+kind+"_degree"), 1<<15) }

// replicas works out dp. A shard degree of -1 takes the devices that are left.
func (r *run) replicas() {
	copies, rest := r.degree("data_parallel_replicate"), r.tp*r.pp*r.cp
	r.shards = min(r.Size(0, section+"data_parallel_shard_degree"), 1<<15)
	given, _ := strconv.Atoi(r.Given["parallel.dp"])
	switch {
	case given > 0:
		r.shards = max(1, given/copies)
	case r.World() > 0:
		r.shards = max(1, r.World()/(rest*copies))
	case r.shards == 0:
		r.shards = max(titanNode/(rest*copies), r.degree("expert_parallel")/(r.cp*r.tp), 1)
		r.Warnf("the config does not give its device count, so %d is assumed; --set cluster.devices=N on the config gives it, and the batch that follows", r.shards*copies*rest)
		fallthrough
	default:
		r.Assume("world_size", r.shards*copies*rest)
	}
	r.dp = r.shards * copies
}

// titanNode is the device count of run_train.sh, unless NGPU says otherwise.
const titanNode = 8

func (r *run) training() {
	seq := min(r.Copy("training.seq", 2048, "training.max_context_length", "training.seq_len"), 1<<26)
	micro, count, batch := max(1, r.Size(16384, "training.num_tokens_per_microbatch_per_dp_rank")/seq), 1, r.Size(0, "training.num_tokens_per_train_step")/seq
	if r.pp > 1 {
		count = r.Size(1, section+"num_pp_microbatches")
	}
	if r.Has("training.local_batch_size", "training.seq_len", "model.flavor") { // batches in sequences
		micro, batch = r.Size(8, "training.local_batch_size"), r.Size(0, "training.global_batch_size")
		if r.pp > 1 {
			local := micro
			micro = r.Size(1, section+"pipeline_parallel_microbatch_size")
			count = max(1, local/micro)
		}
	}
	round := min(micro, 1<<16) * min(count, 1<<17) * r.dp
	if batch > round && r.pp > 1 {
		r.Warnf("a step fills and drains the pipeline %d times, and this job is one of those rounds with an update", batch/max(1, round))
		batch = round
	}
	r.Set("training.global_batch", cmp.Or(batch, round), "training.num_tokens_per_train_step", "training.global_batch_size")
	r.Set("training.micro_batch", micro)
	r.precision()
	if inner := r.layer.Get("attention", "inner_attention"); inner.Get("block_size") != nil || inner.Get("window_size") != nil { // flex and varlen mask by document
		r.WarnOfPacking()
	}
	r.Flag("training.optimizer.offload", r.On("training.enable_cpu_offload"))
	if r.On("training.enable_cpu_offload") {
		r.Warnf("enable_cpu_offload also keeps weights and gradients on the host, and only the optimizer's offload is modelled")
	}
	if strings.Contains(strings.ToLower(r.Value("optimizer.name", "optimizer.param_groups")), "muon") {
		r.Set("training.optimizer.kind", "muon")
	}
	if r.Word("training.dtype") == "bfloat16" {
		r.Set("training.optimizer.master", "none")
	}
	if strings.Contains(r.Word("optimizer.implementation"), "bf16") || r.Word("training.dtype") == "bfloat16" {
		r.Set("training.optimizer.state_dtype", "bf16")
	}
}

func (r *run) precision() {
	if r.Word("training.mixed_precision_param") == "float32" {
		r.Warnf("a run in fp32 is not modelled; bf16 stands in for it")
	}
	switch converters := r.Value("model.converters"); { // a saved config no longer names them
	case strings.Contains(converters, "mx"):
		r.Set("training.dtype", "fp8")
		r.Set("training.recipe", "mxfp8")
	case strings.Contains(converters, "float8"):
		r.Set("training.dtype", "fp8")
		if strings.HasPrefix(r.Word("float8.recipe_name", "quantize.linear.float8.recipe_name"), "rowwise") {
			r.Set("training.recipe", "rowwise")
		}
	default:
		r.Set("training.dtype", "bf16")
	}
	if r.Doc != nil && r.On("compile.enable") && !r.Has("model.flavor") { // the converters need it
		r.Warnf("a saved config does not say whether its matmuls were converted to FP8 or FP4, so bf16 is assumed; training.dtype says otherwise")
	}
	if r.Word("training.mixed_precision_reduce") == "bfloat16" {
		r.Set("training.grad_dtype", "bf16")
	}
}

func (r *run) parallel() {
	r.Set("parallel.tp", r.tp, section+"tensor_parallel_degree")
	r.Set("parallel.pp", r.pp, section+"pipeline_parallel_degree")
	if r.model.MoE != nil {
		r.Copy("parallel.ep", 1, section+"expert_parallel_degree")
		whole := r.degree("expert_parallel") > 1
		r.Copy("parallel.etp", map[bool]int{true: 1, false: r.tp}[whole], section+"expert_tensor_parallel_degree")
	}
	if r.cp > 1 {
		r.Set("parallel.cp", r.cp, section+"context_parallel_degree")
	}
	r.Set("parallel.sequence_parallel", r.OnUnlessOff(section+"enable_sequence_parallel"))
	if r.shards*r.cp == 1 {
		r.Set("parallel.zero", 0)
		return
	}
	r.Set("parallel.zero", 3)
	if r.shards < r.dp {
		r.Set("parallel.shard", r.shards, section+"data_parallel_shard_degree")
	}
	if policy := r.Word(section + "fsdp_reshard_after_forward"); policy != "" && policy != "default" {
		r.Set("parallel.reshard", policy, section+"fsdp_reshard_after_forward")
	}
}

func (r *run) software() {
	r.Set("software.from", "torchtitan")
	switch inner := r.layer.Get("attention", "inner_attention"); {
	case inner.Get("block_size") != nil:
		r.Set("software.attention", "flex")
	case inner.Get("window_size") != nil: // the kernel for variable lengths
		r.Set("software.attention", "flash2")
	default:
		r.Set("software.attention", "sdpa")
	}
	if r.OnAscend() {
		r.Set("software.attention", "npu")
	}
	compiled := func(part string) bool {
		return r.On("compile.enable") && (!r.Has("compile.components") || slices.Contains(r.List("compile.components"), part))
	}
	r.Flag("software.compile", compiled("model") || r.On("training.compile"))
	switch {
	case r.Has("loss.num_chunks"):
		r.Set("software.loss", "chunked")
	case compiled("loss") || r.On("training.compile"):
		r.Set("software.loss", "fused")
	default:
		r.Set("software.loss", "unfused")
	}
	if r.Has("training.disable_cuda_graphs") && !r.On("training.disable_cuda_graphs") {
		r.Set("software.graphs", tree.Plain("step"))
	}
	if strings.HasSuffix(strings.Join(r.Entry, " "), "run_train.sh") { // which sets it
		r.Env["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"
	}
	r.SetVariables()
	r.Flag("software.deterministic", r.On("debug.deterministic", "training.deterministic"))
}

// schedules gives the kind of each of PyTorch's schedules, and the stages that a rank holds unless the config says.
var schedules = map[string]struct {
	kind   string
	chunks int
}{
	"1f1b": {"1f1b", 1}, "gpipe": {"gpipe", 1}, "interleaved1f1b": {"interleaved", 2}, "loopedbfs": {"looped-bfs", 2},
	"interleavedzerobubble": {"interleaved-zb", 2}, "zbvzerobubble": {"zb-v", 2}, "dualpipev": {"dualpipe-v", 2},
}

func (r *run) passes() {
	name := cmp.Or(r.Word(section+"pipeline_parallel_schedule"), "1f1b")
	if r.pp == 1 {
		name = "1f1b"
	}
	s, ok := schedules[name]
	if !ok {
		r.Refuse(r.Find(section+"pipeline_parallel_schedule"), text.Choices(name, slices.Sorted(maps.Keys(schedules))), "%s is not one of PyTorch's schedules", text.Quote(name))
		return
	}
	layers := r.stageLayers(r.pp * s.chunks)
	if vpp := len(layers) / r.pp; vpp > 1 {
		r.Set("parallel.vpp", vpp, section+"pipeline_parallel_layers_per_stage")
	}
	r.Set("passes.balance", launch.Counts(layers), section+"module_fqns_per_model_part", section+"pipeline_parallel_layers_per_stage")
	r.Set("passes.schedule", tree.Plain(s.kind), section+"pipeline_parallel_schedule")
	r.Set("passes.split_backward", strings.Contains(s.kind, "zb") || s.kind == "dualpipe-v")
	if csv := r.Value(section + "pipeline_parallel_schedule_csv"); csv != "" && r.pp > 1 {
		if file := shell.Near(r.Source.Name, csv, shell.IsFile); file != "" {
			absolute, _ := filepath.Abs(file) // it fails only with no working folder
			r.Set("passes.schedule", absolute, section+"pipeline_parallel_schedule_csv")
			r.Set("passes.split_backward", "auto")
		} else {
			r.Warnf("the order in %s is not near the config, so %s stands in for it; --set passes.schedule=PATH gives it", csv, s.kind)
		}
	}
	if r.model.MoE != nil {
		r.Set("passes.dispatch", r.dispatcher())
	}
	overlap := "dp, p2p"
	if r.On("compile.enable_async_tensor_parallel", section+"enable_async_tensor_parallel") {
		overlap = "tp, " + overlap
	}
	r.Set("passes.overlap", launch.Words(overlap))
	r.Set("passes.recompute", launch.Words(r.recompute()))
	r.Set("passes.swap", launch.Words("none"))
	r.Set("passes.host_order", false)
}

// stageLayers splits the layers as torchtitan/distributed/pipeline_parallel.py does.
func (r *run) stageLayers(stages int) (layers []int) {
	if r.pp == 1 {
		return []int{r.model.Layers}
	}
	if parts := r.Doc.Get("parallelism", "module_fqns_per_model_part"); parts != nil {
		for _, part := range parts.Items {
			layers = append(layers, strings.Count(part.Flow(), "layers."))
		}
		return layers
	}
	end := func(which string) int {
		return int(max(0, min(r.Number(1, section+"pipeline_parallel_"+which+"_stage_less_layers"), launch.MaxSlots)))
	}
	slots := r.model.Layers + end("first") + end("last")
	if each := r.Size(0, section+"pipeline_parallel_layers_per_stage"); each > 0 {
		stages = (slots + each - 1) / each
	}
	for stage := range stages {
		layers = append(layers, (slots+stages-1-stage)/stages) // the first stages take the remainder
	}
	layers[0] -= end("first")
	layers[stages-1] -= end("last")
	return layers
}

// dispatcher tells the token dispatchers apart by their fields, as the file has no class names.
func (r *run) dispatcher() string {
	fields := cmp.Or(r.layer.Get("moe", "routed_experts", "token_dispatcher"), &tree.Node{}).Flow()
	if strings.Contains(fields, "cudagraphable") || r.Word(section+"expert_parallel_comm_backend") == "deepep" {
		return "deepep"
	}
	if strings.Contains(fields, "non_blocking_capacity_factor") || r.Word(section+"expert_parallel_comm_backend") == "hybridep" {
		return "hybridep"
	}
	return "alltoall"
}

func (r *run) recompute() string {
	const prefix = "activation_checkpoint."
	mode := cmp.Or(map[string]string{fullAC: "full", selectiveAC: "selective"}[r.Value("activation_checkpoint")], r.Word(prefix+"mode"))
	switch {
	case r.Has(prefix+"memory_budget") && (mode == "" || mode == "memory_budget"):
		r.Warnf("recompute by a memory budget is not modelled; recompute by op stands in for it")
		return "by_op"
	case mode == "selective" && cmp.Or(r.Word(prefix+"selective_ac_option"), "op") != "op":
		r.Warnf("recomputing one layer in %s is modelled as recomputing all", r.Word(prefix+"selective_ac_option"))
		return "full"
	case mode == "selective", mode == "" && r.Has(prefix+"force_recompute_mm_shapes_by_fqns"):
		return "by_op"
	case mode == "full", mode == "" && r.Has(prefix+"preserve_rng_state"):
		return "full"
	}
	return "none"
}
