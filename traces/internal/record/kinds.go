package record

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces"
)

// Class says what an event's time counts as.
type Class uint8

// The classes.
const (
	Compute Class = iota
	Comm
	Copy
	Host    // the device waits for its host, as in a garbage collection
	Ignored // by a rule of the user's
)

// Kinds of op that readers and their callers agree on. The others are the IR's.
const (
	Other       = "other" // a kernel that no rule knows
	Whole       = "action"
	Send        = "send"
	Receive     = "receive"
	SendReceive = "send_recv" // a batch of both, which may also be an all-to-all or a step of ring attention
	Launch      = "launch"    // the device is idle until its host launches the next kernel
	Post        = "post"      // hands a send or a receive to the library, and does not wait for it
	Optimizer   = "optimizer"
)

// kind is a kind of op, and the pieces of a lower-case name that give it away.
type kind struct {
	name   string
	pieces []string
}

// libraries are the pieces that mark a kernel as communication.
var libraries = []string{
	"nccl", "rccl", "mscclpp", "hcom_", "gloo:", "nvshmemi_", "_on_stream_kernel",
	"multimem_", "one_shot_all_reduce", "two_shot_all_reduce", "ag_nvl_kernel",
}

// expertTransfer matches the kernels with which DeepEP and HybridEP move tokens. Their others
// (epilogues, scans, permutes and the layout) work on one device, and are compute.
var expertTransfer = regexp.MustCompile(`^[^<(]*(?:(?:dpsk::ep|deep_ep)::(?:legacy::)?(?:inter|intra)node` +
	`|deep_ep::elastic::(?:(?:hybrid_)?(?:dispatch|combine)|barrier|pp_send|pp_recv)_impl` +
	`|hybrid_ep::(?:dispatch|combine|device_sync|rdma_sync)_kernel)`)

// In both tables the first match wins.
var (
	commKinds = []kind{
		{"reduce_scatter", []string{"reducescatter", "reduce_scatter", "_rr_rs", "_rw_rs"}},
		{"all_reduce", []string{"allreduce", "all_reduce"}},
		{"all_gather", []string{"allgather", "all_gather", "_rr_ag", "_rw_ag", "ag_nvl", "fcollect"}},
		{"all_to_all", []string{"alltoall", "all_to_all", "internode", "intranode", "dispatch_", "combine_"}},
		{"broadcast", []string{"broadcast"}},
		{"barrier", []string{"barrier", "_sync_kernel"}},
		{SendReceive, []string{"sendrecv"}},
		{Send, []string{"send"}},
		{Receive, []string{"recv", "receive"}},
	}
	computeKinds = []kind{
		{"attention", []string{"flash", "fmha", "attention", "attn", "sdpa"}},
		{"convolution", []string{"conv2d", "conv3d", "convolution", "convolve", "fprop", "dgrad", "wgrad"}},
		{"grouped_matmul", []string{"groupedmatmul", "grouped_gemm", "groupedgemm"}},
		{"batch_matmul", []string{"batchmatmul", "aten::bmm"}},
		{"matmul", []string{"gemm", "gemv", "matmul", "nvjet", "cijk_", "cutlass", "aten::linear", "addmm", "mmbackward", "aten::mm"}},
		{"adam", []string{"adam", "lpnorm", "l2norm", "multi_tensor", "optimizer"}},
		{"norm", []string{"norm", "bn_fw", "bn_bw", "ln_fwd", "ln_bwd"}},
		{"loss", []string{"crossentropy", "cross_entropy", "nllloss", "nll_loss"}},
		{"softmax", []string{"softmax"}},
		{"dropout", []string{"dropout", "genbitmask"}},
		{"rope", []string{"rotary", "rope"}},
		{"activation", []string{"swiglu", "geglu", "gelu", "silu", "relu", "sigmoid"}},
		{"unpermute", []string{"unpermute"}},
		{"permute", []string{"permute"}},
		{"route", []string{"topk", "top2", "moegating", "router"}},
		{"lookup", []string{"embedding", "gather", "indexselect", "index_select"}},
		{"cast", []string{"cast", "copy", "transpose", "transdata", "tensormove", "concat", "slice"}},
		{"add", []string{"functor_add", "_add", "::add", "addbackward", "accumulategrad"}},
		{"elementwise", []string{
			"elementwise", "reduce", "fill", "zeros", "memset", "triton_poi", "triton_red", "triton_per",
			"_mul", "_sub", "div", "_exp", "_cos", "_sin", "argmax",
		}},
	}
)

func find(kinds []kind, lower string) string {
	for _, k := range kinds {
		if containsAny(lower, k.pieces) {
			return k.name
		}
	}
	return Other
}

func containsAny(s string, pieces []string) bool {
	return slices.ContainsFunc(pieces, func(piece string) bool { return strings.Contains(s, piece) })
}

// CommKind returns the kind of transfer that a name speaks of, or Other.
func CommKind(name string) string { return find(commKinds, strings.ToLower(name)) }

// Rule is a user's class, and perhaps kind, for the names that match a pattern.
type Rule struct {
	pattern *regexp.Regexp
	class   Class
	kind    string
}

// Rules are tried in order, before the built-in ones.
type Rules []Rule

// ParseRule reads PATTERN=CLASS.
func ParseRule(s string) (Rule, error) {
	targets := map[string]Rule{
		"compute": {kind: "compute"}, "comm": {class: Comm, kind: "comm"},
		"copy": {class: Copy, kind: "copy"}, "ignore": {class: Ignored},
	}
	names := []string{"compute", "comm", "copy", "ignore"}
	for class, kinds := range [][]kind{Compute: computeKinds, Comm: commKinds} {
		for _, k := range kinds {
			targets[k.name], names = Rule{class: Class(class), kind: k.name}, append(names, k.name)
		}
	}
	i := strings.LastIndexByte(s, '=')
	if i <= 0 {
		return Rule{}, fmt.Errorf("the rule %s is not PATTERN=CLASS, such as my_allreduce=comm", text.Quote(s))
	}
	target := strings.ToLower(strings.TrimSpace(s[i+1:]))
	rule, ok := targets[target]
	if !ok {
		return Rule{}, fmt.Errorf("the rule %s has no class that pipec knows. %s", text.Quote(s), text.Choices(target, names))
	}
	var err error
	if rule.pattern, err = regexp.Compile("(?i)" + strings.TrimSpace(s[:i])); err != nil {
		return Rule{}, fmt.Errorf("the rule %s: %w", text.Quote(s), err)
	}
	return rule, nil
}

// Apply returns op as the first rule that matches its name would have it.
func (rules Rules) Apply(op Op) (Op, bool) {
	for _, r := range rules {
		if r.pattern.MatchString(op.Name) {
			op.Class, op.Kind = r.class, r.kind
			return op, true
		}
	}
	return op, false
}

// Copy classifies a copy or a fill of memory.
func (rules Rules) Copy(name string) Op {
	op, _ := rules.Apply(Op{Name: name, Kind: "copy", Class: Copy})
	return op
}

// Kernel classifies a kernel by its name.
func (rules Rules) Kernel(name string) Op {
	op, ruled := rules.Apply(Op{Name: name})
	lower := strings.ToLower(name)
	switch {
	case ruled:
	case expertTransfer.MatchString(lower):
		function := expertTransfer.FindString(lower) // its arguments' names say nothing
		op.Class, op.Kind, op.Traffic = Comm, find(commKinds, function), traces.EP
		if op.Kind == Send || op.Kind == Receive {
			op.Traffic = traces.PP
		}
	case strings.Contains(lower, "userbuffers_"):
		op.Class, op.Kind, op.Traffic = Comm, find(commKinds, lower), traces.TP
		if op.Kind == Other && strings.Contains(lower, "sum_inplace") {
			op.Kind = "all_reduce"
		}
	case containsAny(lower, libraries):
		op.Class, op.Kind = Comm, find(commKinds, lower)
	default:
		op.Kind = find(computeKinds, lower)
	}
	return op
}
