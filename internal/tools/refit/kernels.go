package main

import (
	"cmp"
	"context"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/traits"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// sample is one measured kernel or collective.
type sample struct {
	class   string // the row of the error table that it counts in
	job     *spec.Job
	ranks   int
	ops     []ir.Op
	seconds float64
}

// alone is the constants of a benchmark: lone kernels on one device, in bursts too short to reach its power limit.
var alone = map[string]float64{"sustained_clock": 1, "clock_relief": 0, "jitter": 0, "rack_clock": 1, "grouped_rate": 1, "vector_passes": 1, "gather_copies": 0}

// traits names no trainer, since the tables time the kernels of inference engines and of benchmarks.
func (s *sample) traits() traits.Set {
	job := *s.job
	job.Software.Name = "benchmark"
	return traits.Of(&job)
}

// logError returns the logarithm of the model's time over the measured one.
func (s *sample) logError(constants map[string]float64) (float64, error) {
	constants = maps.Clone(constants)
	maps.Copy(constants, alone)
	m, err := hardware.NewCollective(withConstants(s.job, constants), max(s.ranks, 2), false)
	if err != nil {
		return 0, err
	}
	var seconds float64
	for i := range s.ops {
		seconds += m.Price(&s.ops[i], 0).Time.Seconds()
	}
	return math.Log(seconds / s.seconds), nil
}

// fitKernels fits the silicon's constants to the tables. No whole run bears on them.
func (s *study) fitKernels(steps int) error {
	if steps == 0 {
		return nil
	}
	p := fit.Problem{Priors: s.free("kernels"), Noise: 0.05, Steps: steps}
	rows := map[string]float64{}
	table := func(k *sample) string { return k.job.Cluster.Device.Name + k.class }
	for i := range s.kernels {
		rows[table(&s.kernels[i])]++
	}
	for i := range s.kernels {
		// Training spends its time in long ops, so one of under 300 µs counts for less.
		k := &s.kernels[i]
		weight := min(1, math.Sqrt(k.seconds/300e-6)) * min(1, math.Sqrt(alike/rows[table(k)]))
		p.Samples = append(p.Samples, fit.Sample{Traits: k.traits(), Weight: weight, Error: k.logError})
	}
	solution, err := p.Solve(context.Background(), s.unfitted())
	if err != nil {
		return err
	}
	for k, measurements := range s.fittedTo {
		if measurements == "kernels" {
			s.values[k] = solution.Values[k]
		}
	}
	return nil
}

// devices maps how a table's name for a device starts to the device's preset.
var devices = [][2]string{
	{"A100-SXM4-40GB", "a100-40g"}, {"A100", "a100-80g"}, {"H100", "h100"}, {"H200", "h200"}, {"H800", "h800"},
	{"B200", "b200"}, {"B300", "b300"}, {"GB200", "gb200"}, {"GB300", "gb300"}, {"MI300X", "mi300x"}, {"MI325X", "mi325x"}, {"MI355X", "mi355x"},
	{"Ascend910C", "ascend-910c"}, {"Ascend910B4", "ascend-910b4"}, {"Ascend910B", "ascend-910b2"},
}

// readKernels reads the rows of the tables that the model can express.
func (s *study) readKernels() error {
	jobs := map[string]*spec.Job{}
	for _, d := range devices {
		job, err := spec.ParseCluster(d[1], []byte("cluster: {device: "+d[1]+"}"))
		if err != nil {
			return err
		}
		jobs[d[0]] = job
	}
	jobs["Ascend910B4"].Cluster.Device.MemoryBandwidth /= 2 // the traced part is the one with 32 GiB
	for _, t := range []struct {
		name string
		read func([]string, spec.Job) sample
	}{{"kernels.csv", kernelSample}, {"collectives.csv", collectiveSample}} {
		table, err := s.readTable(t.name, "time_us")
		if err != nil {
			return err
		}
		for _, row := range table.Rows {
			cells := make([]string, len(table.Header))
			for i := range cells {
				cells[i] = row.Cell(i)
			}
			for _, d := range devices {
				if !strings.HasPrefix(cells[0], d[0]) {
					continue
				}
				if k := t.read(cells, *jobs[d[0]]); k.ops != nil {
					s.kernels = append(s.kernels, k)
				}
				break
			}
		}
	}
	return nil
}

// cell reads a number; an empty one, where the source does not say, is 0.
func cell(text string) float64 {
	v, _ := strconv.ParseFloat(text, 64)
	return v
}

// kernelSample reads device, op, dtype, shape, time_us, tflops, source.
func kernelSample(row []string, job spec.Job) sample {
	dim := map[string]int{}
	for field := range strings.FieldsSeq(row[3]) {
		name, value, _ := strings.Cut(field, "=")
		dim[name] = int(cell(value))
	}
	s, name, bits := sample{job: &job}, row[1], 16
	switch {
	case strings.HasSuffix(row[2], "fp4"):
		bits = 4
	case strings.HasPrefix(row[2], "fp8"):
		bits, job.Training.DType = 8, "fp8"
		job.Training.Recipe = map[string]string{"fp8_block": "blockwise", "fp8_row": "rowwise"}[row[2]]
	}
	switch kernel, _, _ := strings.Cut(name, "_"); {
	case strings.HasSuffix(name, "gemm"):
		s.class, s.ops = "matmul", []ir.Op{matmul(dim["g"], dim["m"], dim["n"], dim["k"], bits)}
		if bits < 16 {
			s.class = "FP8 and FP4 matmul"
		}
		if bits < 16 && strings.Contains(row[6], "aiconfigurator") { // its times include the cast of the input
			s.ops = append(s.ops, ir.Op{Kind: ir.Cast, Bytes: 3 * int64(dim["m"]) * int64(dim["k"])})
		}
	case name == "stream":
		s.class, s.ops = "elementwise", []ir.Op{{Kind: ir.Add, Bytes: int64(dim["bytes"])}}
	case name == "moe_fwd":
		s.class, s.ops = "experts", experts(dim, bits)
	case dim["h"] == 1: // these time the host's launch, not the kernel
	case kernel == "attn" || kernel == "mla":
		if strings.Contains(row[6], "FA2") {
			job.Software.Attention = "flash2"
		}
		s.class, s.ops = "attention", attention(dim, strings.HasSuffix(name, "causal"), strings.Contains(name, "bwd"))
	case kernel == "flash2" || kernel == "cudnn" || kernel == "flex":
		job.Software.Attention = kernel
		s.class, s.ops = "attention", attention(dim, true, strings.Contains(name, "bwd"))
	}
	if s.ops == nil {
		s.class, s.ops = mixerOps(name, row[3], dim, bits)
	}
	var flops float64
	for _, op := range s.ops {
		flops += float64(op.FLOPs)
	}
	s.seconds = cmp.Or(cell(row[4])*1e-6, flops/(cell(row[5])*1e12))
	return s
}

func matmul(groups, m, n, k, bits int) ir.Op {
	op := ir.Op{Kind: ir.Matmul, Width: (bits + 7) / 8, Bits: uint8(bits), Shape: ir.Shape{Batch: max(groups, 1), M: m, N: n, K: k}}
	if groups > 0 {
		op.Kind = ir.GroupedMatmul
	}
	g := int64(op.Shape.Batch)
	op.FLOPs, op.Bytes = 2*g*int64(m)*int64(n)*int64(k), g*(int64(m+n)*int64(k)*int64(bits)/8+2*int64(m)*int64(n))
	return op
}

// experts is one rank's part of a MoE layer under even routing, from the permute to the unpermute.
func experts(dim map[string]int, bits int) []ir.Op {
	local, each, h, f := dim["experts"]/dim["ep"], max(dim["tokens"]*dim["topk"]/dim["experts"], 1), dim["hidden"], dim["ffn"]
	rows := int64(local * each)
	return []ir.Op{
		{Kind: ir.Permute, Bytes: 4 * rows * int64(h)},
		matmul(local, each, (dim["matrices"]-1)*f, h, bits),
		{Kind: ir.Activation, Bytes: 2 * rows * int64(dim["matrices"]*f)},
		matmul(local, each, h, f, bits),
		{Kind: ir.Unpermute, Bytes: 2 * (rows + int64(dim["tokens"])) * int64(h)},
	}
}

func attention(dim map[string]int, causal, backward bool) []ir.Op {
	head, seq := cmp.Or(dim["d"], (dim["dqk"]+dim["dv"])/2), dim["s"]
	op := ir.Op{Kind: ir.Attention, Width: 2, Shape: ir.Shape{Batch: dim["b"] * dim["h"], M: seq, N: seq, K: head}}
	keys := seq
	if w := dim["w"]; w > 0 && w < seq {
		keys = w - w*w/(2*seq)
	} else if causal || w > 0 {
		keys = seq / 2
	}
	elements := int64(op.Shape.Batch) * int64(seq) * int64(head)
	op.FLOPs = 4 * elements * int64(keys)
	op.Bytes = 4 * (elements + elements*int64(cmp.Or(dim["kv"], dim["h"]))/int64(dim["h"]))
	if !backward {
		return []ir.Op{op}
	}
	back := op
	back.Phase, back.FLOPs, back.Bytes = ir.Dx, op.FLOPs*5/2, 2*op.Bytes
	return []ir.Op{op, back}
}

var collectiveKinds = map[string]ir.Kind{
	"all_reduce": ir.AllReduce, "all_gather": ir.AllGather, "reduce_scatter": ir.ReduceScatter,
	"alltoall": ir.AllToAll, "sendrecv": ir.Ring, "p2p_send": ir.Ring,
}

// collectiveSample reads hardware, nodes, ranks, nic_gbps_per_node, op, bytes, time_us, busbw_gbs.
func collectiveSample(row []string, job spec.Job) sample {
	kind, known := collectiveKinds[row[4]]
	nodes, ranks, nic := int(cell(row[1])), int(cell(row[2])), cell(row[3])*1e9/8
	bytes := cmp.Or(int64(cell(row[5])), 1<<30) // a row with no size is a peak rate
	// The RoCE rows belong to the fabrics' tests, CoreWeave's A100 run has an unknown number of NICs,
	// and Slingshot's steps take several times as long as InfiniBand's.
	if !known || strings.Contains(row[0], "RoCE") || strings.Contains(row[0], "Slingshot") || row[0] == "A100-SXM4-80GB IB" {
		return sample{}
	}
	s := sample{job: &job, ranks: ranks, ops: []ir.Op{{Kind: kind, Group: ir.DP, Bytes: bytes}}, class: "collectives in a node"}
	s.seconds = cmp.Or(cell(row[6])*1e-6, hardware.BusBytes(kind, bytes, ranks)/(cell(row[7])*1e9))
	c := &job.Cluster
	if nic > 0 {
		c.NIC = min(c.NIC, spec.Rate(nic/float64(ranks/nodes)))
	}
	if nodes > 1 {
		c.DevicesPerNode = ranks / nodes
	}
	switch {
	case bytes < 1e6:
		s.class = "collectives under 1 MB"
	case ranks > c.FastDomain():
		s.class = "collectives between nodes"
	}
	return s
}
