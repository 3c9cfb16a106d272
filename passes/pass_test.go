package passes

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/passes/internal/plan"
	"github.com/pipec-dev/pipec/passes/internal/profile"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/schedule"
)

// tiny returns a compilation of one stage that is made of ops. Op i writes tensor i.
func tiny(t *testing.T, p plan.Plan, ops []ir.Op, sets ...string) (*compilation, *stage) {
	t.Helper()
	job, err := spec.Parse("job", []byte("{model: {layers: 2, hidden: 64, heads: 4, ffn: 128, vocab: 128}, training: {seq: 64, global_batch: 4}}"),
		append(sets, testenv.FrozenDevice())...)
	if err != nil {
		t.Fatal(err)
	}
	hw, err := hardware.New(job)
	if err != nil {
		t.Fatal(err)
	}
	s := &stage{units: []layers.Unit{{}}, graph: &ir.Graph{}}
	for _, op := range ops {
		op.Writes = []ir.TensorID{s.graph.NewTensor(ir.Tensor{Bytes: 1024})}
		s.graph.Ops = append(s.graph.Ops, op)
	}
	s.buckets = optim.Buckets(s.graph)
	c := newCompilation(job, hw, &p, 100)
	c.stages = []*stage{s}
	return c, s
}

func op(kind ir.Kind, name string, modules spec.Modules, reads ...ir.TensorID) ir.Op {
	o := ir.Op{Kind: kind, Name: name, Modules: uint16(modules), Reads: reads, Bits: 16, Bytes: 1 << 28}
	if kind == ir.Matmul {
		o.Shape, o.FLOPs = ir.Shape{Batch: 1, M: 8192, N: 8192, K: 8192}, 2<<39
		o.Weight, o.Params = ir.Weight{Count: 1, Rows: 8192, Cols: 8192, Group: ir.DP}, 1<<26
	}
	if kind.Transfers() {
		o.Group = ir.TP
	}
	return o
}

// mlp is a norm, a matmul and an activation, between a receive and a send.
func mlp() []ir.Op {
	return []ir.Op{op(ir.Receive, "in", 0), op(ir.Norm, "norm", spec.Norm, 0), op(ir.Matmul, "up", 0, 1), op(ir.Activation, "act", spec.Activation, 2), op(ir.Send, "out", 0, 3)}
}

func listed(g *ir.Graph, indices ...int32) string {
	var words []string
	for _, i := range indices {
		op := &g.Ops[i]
		words = append(words, strings.TrimPrefix(fmt.Sprint(op.Phase, ":", strings.TrimPrefix(op.Name, "pipeline/")), "forward:"))
	}
	return strings.Join(words, " ")
}

func TestEachPassOnATinyStage(t *testing.T) {
	const forward, backward = "in norm up act out ", "dx:receive dx:act dx:up dw:up dx:norm dx:send"
	synced := []ir.Op{op(ir.Receive, "in", 0), op(ir.Sync, "sync", 0, 0), op(ir.Matmul, "routed", 0, 1), op(ir.Matmul, "shared", 0, 0)}
	gathered := []ir.Op{op(ir.Receive, "in", 0), op(ir.AllGather, "gather", 0, 0), op(ir.Matmul, "up", 0, 1)}
	type step = func(*compilation, *stage)
	for name, c := range map[string]struct {
		plan   plan.Plan
		sets   []string
		ops    []ir.Op
		passes []step
		want   string
	}{
		"backward": {ops: mlp(), passes: []step{deriveBackward}, want: forward + backward},
		"recompute": {plan: plan.Plan{Recompute: spec.Rules{spec.Norm}}, ops: mlp(), passes: []step{deriveBackward, recompute},
			want: forward + "dx:receive dx:act recompute:norm dx:up dw:up dx:norm dx:send"},
		"swap": {plan: plan.Plan{Swap: spec.Rules{spec.Activation}}, ops: mlp(), passes: []step{deriveBackward, swap},
			want: "in norm up act_offload act out dx:act_prefetch " + backward},
		"shard": {sets: []string{"parallel.dp=2", "parallel.zero=3"}, ops: mlp(), passes: []step{deriveBackward, shard},
			want: "in weight_gather norm up act out dx:receive dx:weight_gather dx:act dx:up dw:up dw:grad_sync dw:up_accumulate dx:norm dx:send"},
		"hostorder": {plan: plan.Plan{Mode: profile.Mode{HostOrder: true}}, ops: synced, passes: []step{coverSyncs}, want: "in shared sync routed"},
		"tile": {plan: plan.Plan{Mode: profile.Mode{Overlap: spec.Overlap{TP: true}}}, sets: []string{"parallel.tp=4"}, ops: gathered, passes: []step{tile},
			want: "in gather gather up up"},
	} {
		t.Run(name, func(t *testing.T) {
			comp, s := tiny(t, c.plan, c.ops, c.sets...)
			for _, pass := range c.passes {
				pass(comp, s)
			}
			all := make([]int32, len(s.graph.Ops))
			for i := range all {
				all[i] = int32(i)
			}
			if got, err := listed(s.graph, all...), s.graph.Check(); got != c.want || err != nil {
				t.Errorf("got  %s (%v)\nwant %s", got, err, c.want)
			}
		})
	}
}

func TestPriceHandsOverOnOneDevice(t *testing.T) {
	c, s := tiny(t, plan.Plan{}, mlp())
	price(c, s)
	// The matmul cannot beat the device's 1,000 TFLOP/s, and reaches over half of that.
	if ms := s.graph.Ops[2].Cost.Time.Seconds() * 1e3; ms < 1.1 || ms > 2.2 || s.graph.Ops[4].Kind != ir.Receive {
		t.Errorf("the matmul takes %g ms, and the send is a %v", ms, s.graph.Ops[4].Kind)
	}
}

func TestSplitAndWeaveSendBeforeTheDw(t *testing.T) {
	ops := mlp()
	ops[0].Group, ops[0].Peer, ops[0].BackBytes, ops[4].Group, ops[4].Peer = ir.Pipeline, 1, 1<<24, ir.Pipeline, 1
	c, s := tiny(t, plan.Plan{Mode: profile.Mode{Split: true, Overlap: spec.Overlap{P2P: true}}}, ops, "parallel.pp=2")
	deriveBackward(c, s)
	price(c, s)
	splitBackward(c, s)
	if got := listed(s.graph, s.phases[schedule.Dw]...); got != "dw:up" {
		t.Errorf("the dw phase is %s", got)
	}
	var order []int32
	for _, slot := range c.block(blockKey{{s, schedule.Backward}}).Slots {
		order = append(order, slot.Op)
	}
	if got := listed(s.graph, order...); got != "dx:receive dx:act dx:up dx:norm dx:send dw:up" {
		t.Errorf("the backward is %s", got)
	}
}

func TestPlaceLowerAndOrderTwoStages(t *testing.T) {
	sched, err := schedule.Build(schedule.GPipe, schedule.Shape{Ranks: 2, Chunks: 1, Microbatches: 4}, nil)
	if err != nil {
		t.Fatal(err)
	}
	c, _ := tiny(t, plan.Plan{Schedule: sched, Layout: spec.Layout{{Embedding: true}, {Layers: 2, Head: true}}}, nil, "parallel.pp=2")
	c.stages = nil
	if err := c.run("", nil); err != nil {
		t.Fatal(err)
	}
	first, last := c.stages[0], c.stages[1]
	if got := fmt.Sprint(first.units[0].UnitID, len(first.units), last.units[0].UnitID, len(last.units), last.prev); got != "embedding 1 layer0 3 0" {
		t.Errorf("the stages hold %s", got)
	}
	if got := listed(first.graph, first.phases[schedule.Forward]...); got != "tokens send" {
		t.Errorf("the first stage's forward is %s", got)
	}
	// Each micro-batch crosses twice, and the update follows each rank's eight actions.
	if p := c.program; len(p.Edges) != 8 || len(p.Devices[0].Instances) != 9 || len(p.Meetings) != 1 {
		t.Errorf("%d edges, %d instances, %d meetings", len(p.Edges), len(p.Devices[0].Instances), len(p.Meetings))
	}
}

func TestPassesOutOfOrderAreRefused(t *testing.T) {
	reversed := slices.Clone(pipeline)
	slices.Reverse(reversed)
	if err := checkOrder(reversed); err == nil || !strings.Contains(err.Error(), "weave pass must follow split") {
		t.Errorf("got %v", err)
	}
}
