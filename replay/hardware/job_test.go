package hardware_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/replay"
	"github.com/pipec-dev/pipec/replay/hardware"
	"github.com/pipec-dev/pipec/traces"
)

func compile(tb testing.TB, example string, sets ...string) (*passes.Result, *hardware.Model) {
	tb.Helper()
	job, err := spec.Load(testenv.Root("examples", example+".yaml"), sets...)
	if err != nil {
		tb.Fatal(err)
	}
	result, err := passes.Compile(job)
	if err != nil {
		tb.Fatal(err)
	}
	m, err := hardware.New(result.Job)
	if err != nil {
		tb.Fatal(err)
	}
	return result, m
}

func step(r *passes.Result) float64 { return r.Timeline.Step.Seconds() }

func TestAJobGainsInProportionToItsExposedTraffic(t *testing.T) {
	for seed := 1; seed <= 3; seed++ {
		var ratios []float64
		for _, batch := range []int{448, 896, 3584} {
			size := fmt.Sprint("training.global_batch=", batch)
			hpn, _ := compile(t, "fabrics", size)
			dcn, _ := compile(t, "fabrics", size, fmt.Sprintf("cluster.fabric={from: dcn-plus, seed: %d}", seed))
			gain, exposed := step(dcn)/step(hpn)-1, hpn.Summary.Comm[traces.DP].Exposed.Seconds()/step(hpn)
			t.Logf("seed %d, batch %d: %.1f%% exposed, %+.1f%%", seed, batch, 100*exposed, 100*gain)
			if ratios = append(ratios, gain/exposed); gain/exposed < 0.4 || gain/exposed > 1.7 || math.Abs(gain/exposed/ratios[0]-1) > 0.05 {
				t.Errorf("gains over exposed shares are %.2f", ratios)
			}
		}
	}
}

func TestADeadPortSlowsAJobOnHPN(t *testing.T) {
	whole, _ := compile(t, "fabrics")
	broken, _ := compile(t, "fabrics", "cluster.faults=[{link: host3/nic0/port0}]")
	// At worst the exposed gradient sync takes twice as long.
	if loss, most := step(broken)-step(whole), whole.Summary.Comm[traces.DP].Exposed.Seconds(); loss < most/2 || loss > most {
		t.Errorf("the step is %.3f s longer; its exposed sync is %.3f s", loss, most)
	}
}

func TestMostPairsOfALargeJobAreSilent(t *testing.T) {
	r, m := compile(t, "pangu-ultra-moe", "cluster.fabric=hpn", "training.global_batch=1536", "passes.balance=Ett|(tt|)*29tm|L")
	traffic := m.Traffic(r.Program)
	// Each device has at least the 7 others of its node and two neighbours in a ring.
	if traffic.Pairs < 9.0/6143 || traffic.Pairs > 0.01 {
		t.Errorf("%.3f%% of pairs exchange something", 100*traffic.Pairs)
	}
	var between float64
	for _, v := range traffic.ByGroup {
		between += v.InterNode
	}
	if want := 6144 * float64(r.Summary.Comm.Sum().InterNodeBytes); math.Abs(between/want-1) > 1e-4 {
		t.Errorf("%g bytes leave nodes, and in the replay %g", between, want)
	}
}

func TestBestOrderKeepsTheHeavierTrafficInSegments(t *testing.T) {
	// Eight hosts in two segments: either the pipeline or the gradient ring must cross.
	small := []string{
		"model.layers=8", "parallel={tp: 8, pp: 4, dp: 2}", "cluster.devices=64",
		"cluster.fabric={from: hpn, segment_hosts: 4, oversubscription: 8}",
	}
	for batch, pipelineCrosses := range map[int]bool{16: true, 1024: false} {
		sets := append(slices.Clone(small), fmt.Sprint("training.global_batch=", batch))
		r, m := compile(t, "fabrics", sets...)
		order := m.BestOrder(r.Program)
		r, m = compile(t, "fabrics", append(sets, "cluster.placement.order="+order)...)
		by := m.Traffic(r.Program).ByGroup
		if (by[ir.Pipeline].CrossSegment > 0) != pipelineCrosses || (by[ir.DP].CrossSegment > 0) == pipelineCrosses {
			t.Errorf("with a batch of %d, %s gives %+v", batch, order, by)
		}
	}
}

func TestFoldedAndUnfoldedReplaysAgree(t *testing.T) {
	const moe = "model.moe={experts: 16, top_k: 2, ffn: 4096}"
	for _, c := range [][]string{
		{"cluster.fabric={from: hpn, routing: spray}"},
		{"cluster.fabric={from: fat-tree, routing: spray, segment_hosts: 1, oversubscription: 8}"},
		{"cluster.fabric={from: fat-tree, routing: spray, segment_hosts: 2, oversubscription: 8}", "cluster.placement.order=tp-cp-ep-pp-dp"},
		{"cluster.fabric={from: dcn-plus, segment_hosts: 1, tor_uplinks: 8, seed: 1}"},
		{"cluster.fabric={from: dcn-plus, segment_hosts: 1, tor_uplinks: 8, seed: 2}"},
		{"cluster.fabric={from: hpn, routing: ecmp}", "cluster.faults=[{link: host1/nic0/port0}]"},
		{"cluster.fabric={from: astral, routing: spray, segment_hosts: 1, oversubscription: 4}", moe, "parallel.ep=2", "passes.dispatch=alltoall"},
	} {
		sets := append([]string{"model.layers=4", "training.global_batch=16", "parallel={tp: 4, pp: 2, dp: 2}", "cluster.devices=16", "cluster.devices_per_node=4"}, c...)
		folded, m := compile(t, "fabrics", sets...)
		program := m.Unfold(folded.Program)
		if err := program.Check(); err != nil || len(program.Devices) != 16 {
			t.Fatalf("%d devices: %v", len(program.Devices), err)
		}
		unfolded, err := replay.Run(program)
		if err != nil {
			t.Fatal(err)
		}
		ideal, _ := compile(t, "fabrics", append(sets, "cluster.fabric=ideal", "cluster.faults=[]")...)
		off := step(folded)/unfolded.Step.Seconds() - 1
		t.Logf("%+.2f%% folded, where the fabric costs %+.0f%%: %v", 100*off, 100*(step(folded)/step(ideal)-1), c)
		if math.Abs(off) > 0.03 {
			t.Error("that is over 3%")
		}
	}
}

// BenchmarkLargeFabrics compiles a job and follows its traffic, beside the Pangu example on the ideal fabric.
func BenchmarkLargeFabrics(b *testing.B) {
	for _, c := range [][]string{
		{"pangu", "pangu-ultra-moe"},
		{"hpn-98304", "fabrics-large"},
		{"astral-262144", "fabrics-large", "cluster.fabric=astral", "cluster.devices=262144", "training.global_batch=262144"},
	} {
		b.Run(c[0], func(b *testing.B) {
			for b.Loop() {
				r, m := compile(b, c[1], c[2:]...)
				m.Traffic(r.Program)
			}
		})
	}
}

func Example() {
	job, err := spec.Parse("job.yaml", []byte(`
model: {from: pangu-ultra-moe}
training: {seq: 4096, global_batch: 6144}
parallel: {tp: 8, pp: 16, ep: 4, tp_extend_ep: true, dp: 48}
cluster: {device: ascend-910b3, fabric: hpn}
`))
	if err != nil {
		fmt.Println(err)
		return
	}
	m, err := hardware.New(job)
	if err != nil {
		fmt.Println(err)
		return
	}
	perNode, nodes := m.Span(ir.EP, 0)
	cost := m.Price(&ir.Op{Kind: ir.AllToAll, Group: ir.EP, Bytes: 128 << 20}, 0)
	fmt.Printf("%d members on each of %d nodes; %d MiB leave on the %v lane\n", perNode, nodes, cost.InterNodeBytes>>20, cost.Lane)
	// Output: 8 members on each of 4 nodes; 96 MiB leave on the inter-node lane
}
