package hardware

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

func TestEveryDeviceRunsALargeMatmulBelowItsPeak(t *testing.T) {
	for name := range strings.FieldsSeq(`ascend-910b2 ascend-910b3 ascend-910b4 ascend-910c v100-32g a100-40g a100-80g
		h100 h800 h200 h20 b200 gb200 mi300x`) {
		job := jobOn(t, "device: %s", name)
		m, op := modelOf(t, job, spec.Parallel{}), matmulOp(8192, 8192, 8192)
		within(t, name+"'s share of peak", float64(op.FLOPs)/m.Price(op, 0).Time.Seconds()/m.Peak(2), 0.4, 0.95)
		for _, c := range Constants(job.Cluster.Device.Family) {
			within(t, name+"'s "+c.Name, c.Value, c.Min, c.Max)
		}
	}
}

func TestMultiplesOf256WinOnAscend(t *testing.T) {
	m := pangu(t)
	rate := func(hidden int) float64 {
		op := matmulOp(8192, hidden, hidden)
		return float64(op.FLOPs) / m.Price(op, 0).Time.Seconds()
	}
	for _, hidden := range []int{2048, 6144, 7680} {
		for _, off := range []int{-64, 16, 128} {
			if rate(hidden+off) >= rate(hidden) {
				t.Errorf("a hidden size of %d is as efficient as %d", hidden+off, hidden)
			}
		}
	}
}

// The figures are from issue 109 of zzc0721/torch-performance-test-data, which is not in the fit.
func TestAscendMatmulsThatWereLeftOut(t *testing.T) {
	m := modelOf(t, jobOn(t, "device: ascend-910b2"), spec.Parallel{})
	for n, tflops := range map[int]float64{2048: 248.3, 4096: 315.4, 8192: 301.2, 10240: 300.9} {
		op := matmulOp(n, n, n)
		within(t, fmt.Sprint("the rate over the measured one at ", n), float64(op.FLOPs)/m.Price(op, 0).Time.Seconds()/(tflops*1e12), 0.8, 1.2)
	}
}

func TestPanguDispatch(t *testing.T) {
	const tokens = 1024 * 7680 * 2 // bytes of one device's tokens
	m := pangu(t)
	for _, c := range []struct {
		op           ir.Op
		lane         ir.Lane
		intra, inter int64
	}{
		{ir.Op{Kind: ir.AllToAll, Group: ir.EP, Bytes: 8 * tokens}, ir.InterLane, 8 * tokens * 7 / 32, 94_371_840},
		{ir.Op{Kind: ir.AllGather, Group: ir.EPOuter, Bytes: 4 * tokens}, ir.InterLane, 0, 47_185_920},
		{ir.Op{Kind: ir.AllToAll, Group: ir.EPInner, Bytes: 8 * tokens}, ir.IntraLane, 7 * tokens, 0},
		{ir.Op{Kind: ir.Send, Group: ir.Pipeline, Peer: 1, Bytes: tokens}, ir.SendLane, 0, tokens},
		{ir.Op{Kind: ir.ReduceScatter, Group: ir.DP, Bytes: 48 * tokens}, ir.SyncLane, 0, 47 * tokens},
		{ir.Op{Kind: ir.Offload, Bytes: tokens}, ir.OffloadLane, 0, 0},
	} {
		got := m.Price(&c.op, 0)
		if got.Lane != c.lane || got.IntraNodeBytes != c.intra || got.InterNodeBytes != c.inter || got.Time <= 0 || len(got.Load) == 0 {
			t.Errorf("%v on %v costs %+v, want lane %v and %d + %d bytes", c.op.Kind, c.op.Group, got, c.lane, c.intra, c.inter)
		}
	}
	if perNode, nodes := m.Span(ir.EP, 3); perNode != 8 || nodes != 4 {
		t.Errorf("EP lies as %d × %d", perNode, nodes)
	}
}

func TestSmallGroupsUseFewLinksOfAMesh(t *testing.T) {
	busRate := func(device string, tp int) float64 {
		m := modelOf(t, jobOn(t, "device: %s", device), spec.Parallel{TP: tp})
		return BusBytes(ir.AllGather, gib, tp) / m.Price(&ir.Op{Kind: ir.AllGather, Group: ir.TP, Bytes: gib}, 0).Time.Seconds()
	}
	within(t, "8 devices over 2 in a mesh", busRate("ascend-910b3", 8)/busRate("ascend-910b3", 2), 6.5, 7.5)
	within(t, "8 devices over 2 on a switch", busRate("a100-80g", 8)/busRate("a100-80g", 2), 1, 1.4)
}

func TestSupernodesKeepExpertsOffTheNIC(t *testing.T) {
	for cluster, nodes := range map[string]int{
		"device: ascend-910c, fabric: cloudmatrix384": 1, "device: gb200, fabric: nvl72": 1, "device: b200, fabric: fat-tree": 8,
	} {
		m := modelOf(t, jobOn(t, "%s", cluster), spec.Parallel{DP: 64, EP: 64})
		_, got := m.Span(ir.EP, 0)
		if cost := m.Price(&ir.Op{Kind: ir.AllToAll, Group: ir.EP, Bytes: gib}, 0); got != nodes || (cost.InterNodeBytes == 0) != (nodes == 1) {
			t.Errorf("%s: EP spans %d domains and costs %+v", cluster, got, cost)
		}
	}
}

func TestMegatronsGroups(t *testing.T) {
	// The example in the docstring of Megatron-LM's initialize_model_parallel: 16 GPUs, tp 2, pp 4.
	m := newMapping(&spec.Parallel{TP: 2, PP: 4, DP: 2}, megatronOrder, 8)
	for key, want := range map[groupKey]string{
		{ir.TP, 1, 0}: "[4 5][6 7]", {ir.DP, 2, 0}: "[8 10][9 11]", {ir.Pipeline, 1, 2}: "[4 8][5 9][6 10][7 11]",
	} {
		var got string
		for members := range m.groups(key) {
			got += fmt.Sprint(members)
		}
		if got != want {
			t.Errorf("%+v is %s, want %s", key, got, want)
		}
	}
}

func randomPlan(t *rapid.T) (spec.Parallel, string) {
	size := func(name string) int { return rapid.SampledFrom([]int{1, 1, 2, 2, 3, 4, 6, 8}).Draw(t, name) }
	p := spec.Parallel{TP: size("tp"), CP: min(size("cp"), 3), PP: size("pp"), EP: size("ep"), ETP: 1}
	p.DP = p.EP * min(size("dp"), 3)
	if p.TPExtendEP = rapid.Bool().Draw(t, "extend"); !p.TPExtendEP {
		p.ETP = p.TP
	}
	return p, strings.Join(rapid.Permutation([]string{"tp", "cp", "ep", "dp", "pp"}).Draw(t, "order"), "-")
}

func TestSpreadsAgreeWithCounting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, order := randomPlan(t)
		m := newMapping(&p, order, rapid.SampledFrom([]int{1, 4, 6, 8, 16, 72}).Draw(t, "domain"))
		for rank := range m.pp {
			for g := ir.TP; g <= ir.World; g++ {
				key := groupKey{g, rank, (rank + 1) % m.pp}
				if (g == ir.Pipeline || g == ir.Twin) && m.pp == 1 {
					continue
				}
				if got, want := m.spread(g, rank, key.peer), m.walk(key); got != want {
					t.Fatalf("%+v lies as %+v; counted, as %+v", key, got, want)
				}
			}
			if r, place := m.locate(m.device(rank, m.places-1)); r != rank || place != m.places-1 {
				t.Fatalf("the last place of rank %d is found at %d of %d", rank, place, r)
			}
		}
	})
}

func TestNoFabricBeatsTheIdealOne(t *testing.T) {
	clusters := []*spec.Job{}
	for _, fabric := range []string{"hpn", "astral", "dcn-plus", "fat-tree, oversubscription: 4"} {
		for _, routing := range []string{"ecmp", "planned", "spray"} {
			clusters = append(clusters, jobOn(t, `device: h800, fabric: {from: %s, routing: %s, pod_segments: 2, pods: 1000},
				placement: {hosts: scattered, hosts_per_segment: 2}`, fabric, routing))
		}
	}
	rapid.Check(t, func(rt *rapid.T) {
		job := *rapid.SampledFrom(clusters).Draw(rt, "cluster")
		p, order := randomPlan(rt)
		job.Cluster.Placement.Order = order
		m := modelOf(t, &job, p)
		job.Cluster.Fabric = spec.Fabric{}
		op := ir.Op{
			Kind:  ir.Kind(rapid.IntRange(int(ir.AllReduce), int(ir.Send)).Draw(rt, "kind")),
			Group: ir.Group(rapid.IntRange(int(ir.TP), int(ir.World)).Draw(rt, "group")),
			Bytes: 1 << rapid.IntRange(0, 33).Draw(rt, "size"), Peer: p.PP - 1,
		}
		got, ideal := m.Price(&op, 0), modelOf(t, &job, p).Price(&op, 0)
		bad := slices.ContainsFunc(got.Load, func(l ir.Load) bool { return !(l.Share > 0 && l.Share <= 1) })
		if bad || got.Time < ideal.Time || got.Time > 500*ideal.Time || got.InterNodeBytes != ideal.InterNodeBytes {
			rt.Fatalf("it costs %+v, and on the ideal fabric %+v", got, ideal)
		}
	})
}

func TestPricesDoNotDependOnWhoAsksFirst(t *testing.T) {
	job := jobOn(t, "device: ascend-910b3, fabric: {from: hpn, routing: ecmp}, placement: {hosts: scattered}")
	op := ir.Op{Kind: ir.AllGather, Group: ir.DP, Bytes: gib}
	shared := modelOf(t, job, panguPlan)
	var got [16]ir.Cost
	var wg sync.WaitGroup
	for rank := range got {
		wg.Go(func() { got[rank] = shared.Price(&op, rank) })
	}
	wg.Wait()
	for rank := range got {
		if want := modelOf(t, job, panguPlan).Price(&op, rank); got[rank].Time != want.Time || !slices.Equal(got[rank].Load, want.Load) {
			t.Errorf("rank %d costs %+v, and alone %+v", rank, got[rank], want)
		}
	}
}

func TestCostRules(t *testing.T) {
	job := jobOn(t, "device: ascend-910b3")
	plain := modelOf(t, job, panguPlan)
	job.Model.MoE = &spec.MoE{DenseLayers: 3}
	job.Costs = &spec.Costs{Format: 1, Rules: []spec.CostRule{
		{Kind: "matmul", Shape: []int{1, 512, 512, 512}, Time: time.Millisecond},
		{Kind: "compute", Unit: "moe", Phase: "backward", Scale: 2, Fixed: time.Microsecond},
		{Kind: "transfer", Span: "inter", Scale: 3, LatencyScale: 5},
	}}
	m := modelOf(t, job, panguPlan)
	kernel := func(unit string, phase ir.Phase) *ir.Op {
		op := matmulOp(4096, 4096, 4096)
		op.Unit, op.Phase = unit, phase
		return op
	}
	far := &ir.Op{Kind: ir.AllGather, Group: ir.DP, Bytes: gib}
	latency, moving := plain.Terms(far, 0)
	for op, want := range map[*ir.Op]time.Duration{ // 0 where no rule matches
		matmulOp(512, 512, 512):      time.Millisecond,
		kernel("layer3", ir.Dw):      2*plain.Price(kernel("", ir.Dw), 0).Time + time.Microsecond,
		kernel("layer2", ir.Dw):      0,
		kernel("layer3", ir.Forward): 0,
		kernel("head", ir.Dx):        0,
		far:                          5*latency + 3*moving,
		{Kind: ir.AllGather, Group: ir.TP, Bytes: gib}: 0,
	} {
		measured := want > 0
		if !measured {
			want = plain.Price(op, 0).Time
		}
		if got := m.Price(op, 0); got.Measured != measured || (got.Time-want).Abs() > 5 {
			t.Errorf("%+v costs %+v, want %v", *op, got, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for want, source := range map[string]string{
		`matmul_efficiency`:                `cluster: {device: {from: h100, constants: {matmul_eficiency: 0.5}}}`,
		`drag is 3, and must be from`:      `cluster: {device: {from: h100, constants: {drag: 3}}}`,
		`no kind of op "gemm"`:             "cluster: {device: h100}\ncosts: {format: 1, rules: [{kind: gemm}]}",
		`no unit "layers"`:                 "cluster: {device: h100}\ncosts: {format: 1, rules: [{unit: layers}]}",
		`a time holds for one shape`:       "cluster: {device: h100}\ncosts: {format: 1, rules: [{time: 1ms}]}",
		`hosts go from host0 to host7`:     `cluster: {device: h100, devices: 64, fabric: hpn, faults: [{link: host8/nic0/port0}]}`,
		`the fabric has no tor`:            `cluster: {device: h100, devices: 64, faults: [{switch: segment0/tor0}]}`,
		`not the name of one`:              `cluster: {device: h100, devices: 64, fabric: hpn, faults: [{link: segment0/tor0}]}`,
		`there is no device 64`:            `cluster: {device: h100, devices: 64, faults: [{device: 64, slowdown: 2}]}`,
		`has no slowdown`:                  `cluster: {device: h100, devices: 64, faults: [{device: 0}]}`,
		`each of tp, cp, ep, dp and pp`:    `cluster: {device: h100, placement: {order: tp-dp-pp}}`,
		`need 256 segments`:                `cluster: {device: h100, devices: 32768, fabric: dcn-plus}`,
		`has no switches`:                  `cluster: {device: h100, fabric: {oversubscription: 4}}`,
		`cannot be dealt evenly`:           `cluster: {device: h100, fabric: {from: hpn, tor_uplinks: 64}}`,
		`not a whole number of nodes of 5`: `cluster: {device: gb200, devices_per_node: 5}`,
	} {
		job, err := spec.ParseCluster("job.yaml", []byte(source))
		if err == nil {
			_, err = New(job)
		}
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "job.yaml:") {
			t.Errorf("%s: got %v, want a place and %q", source, err, want)
		}
	}
}

var pricedOps = map[string]*ir.Op{
	"matmul":     matmulOp(8192, 7680, 2048),
	"norm":       {Kind: ir.Norm, Bytes: 1 << 25},
	"all_to_all": {Kind: ir.AllToAll, Group: ir.EP, Bytes: 1 << 27},
	"all_reduce": {Kind: ir.AllReduce, Group: ir.DP, Bytes: 1 << 27},
}

func TestPriceAllocatesNothing(t *testing.T) {
	m := pangu(t)
	for name, op := range pricedOps {
		if n := testing.AllocsPerRun(10, func() { m.Price(op, 1) }); n > 0 {
			t.Errorf("%s allocates %v times", name, n)
		}
	}
}

func BenchmarkPrice(b *testing.B) {
	m := pangu(b)
	for name, op := range pricedOps {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				m.Price(op, 1)
			}
		})
	}
}

func BenchmarkNew(b *testing.B) {
	job := jobOn(b, "device: ascend-910b3")
	for b.Loop() {
		modelOf(b, job, panguPlan)
	}
}
