package main

import (
	"cmp"
	"embed"
	"encoding/csv"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// The tables hold published measurements, each row with its source.
//
//go:embed kernels.csv collectives.csv
var tables embed.FS

// sample is one measured op.
type sample struct {
	class   string // the row of the error table that it counts in
	job     *spec.Job
	ranks   int
	ops     []ir.Op
	seconds float64
	heldOut bool // it is reported, and not fitted to
}

// predict returns the model's seconds with the given constants in place of the table's.
func (s *sample) predict(constants map[string]float64) (float64, error) {
	job := *s.job
	// The tables time lone kernels on one device, in bursts too short to reach its power limit.
	job.Cluster.Device.Constants = map[string]float64{"sustained_clock": 1, "jitter": 0}
	maps.Copy(job.Cluster.Device.Constants, constants)
	m, err := hardware.NewCollective(&job, max(s.ranks, 2), false)
	if err != nil {
		return 0, err
	}
	var seconds float64
	for i := range s.ops {
		seconds += m.Price(&s.ops[i], 0).Time.Seconds()
	}
	return seconds, nil
}

// presets maps how a table's name for a device starts to the device's preset.
var presets = [][2]string{
	{"A100-SXM4-40GB", "a100-40g"}, {"A100", "a100-80g"}, {"H100", "h100"}, {"H200", "h200"}, {"H800", "h800"},
	{"B200", "b200"}, {"GB200", "gb200"}, {"MI300X", "mi300x"}, {"Ascend910C", "ascend-910c"}, {"Ascend910B", "ascend-910b2"},
}

// samples returns the rows of both tables that the model can express.
func samples() ([]sample, error) {
	jobs := map[string]*spec.Job{}
	for _, p := range presets {
		job, err := spec.ParseCluster(p[1], []byte("cluster: {device: "+p[1]+"}"))
		if err != nil {
			return nil, err
		}
		jobs[p[0]] = job
	}
	var all []sample
	for i, read := range []func([]string, spec.Job) (sample, bool){kernelSample, collectiveSample} {
		data, err := tables.ReadFile([]string{"kernels.csv", "collectives.csv"}[i])
		if err != nil {
			return nil, err
		}
		rows, err := csv.NewReader(strings.NewReader(string(data))).ReadAll()
		if err != nil {
			return nil, fmt.Errorf("reading a table: %w", err)
		}
		for _, row := range rows[1:] {
			for _, p := range presets {
				if strings.HasPrefix(row[0], p[0]) {
					if s, ok := read(row, *jobs[p[0]]); ok {
						all = append(all, s)
					}
					break
				}
			}
		}
	}
	return all, nil
}

// number reads a cell; an empty one, where the source does not say, is 0.
func number(cell string) float64 {
	v, _ := strconv.ParseFloat(cell, 64)
	return v
}

// kernelSample reads device, op, dtype, shape, time_us, tflops.
func kernelSample(row []string, job spec.Job) (sample, bool) {
	dim := map[string]int{}
	for field := range strings.FieldsSeq(row[3]) {
		name, value, _ := strings.Cut(field, "=")
		dim[name] = int(number(value))
	}
	s := sample{job: &job}
	if strings.HasSuffix(row[1], "gemm") {
		s.class, s.ops = "matmul", []ir.Op{matmul(dim, row[2])}
		if s.ops[0].Width == 1 {
			s.class = "FP8 matmul"
		}
	} else {
		s.class, s.ops = "attention", attention(dim, row[1])
		switch {
		case dim["h"] == 1: // these time the host's launch, not the kernel
			return s, false
		case len(s.ops) == 2 && job.Cluster.Device.Family == "hopper":
			// FlashAttention-2 leaves half of Hopper unused; training there runs version 3 or cuDNN.
			s.class, s.heldOut = "attention, FlashAttention-2", true
		}
	}
	var flops float64
	for _, op := range s.ops {
		flops += float64(op.FLOPs)
	}
	s.seconds = cmp.Or(number(row[4])*1e-6, flops/(number(row[5])*1e12))
	return s, true
}

func matmul(dim map[string]int, dtype string) ir.Op {
	op := ir.Op{Kind: ir.Matmul, Width: 2, Shape: ir.Shape{Batch: max(dim["g"], 1), M: dim["m"], N: dim["n"], K: dim["k"]}}
	if dim["g"] > 0 {
		op.Kind = ir.GroupedMatmul
	}
	if strings.HasPrefix(dtype, "fp8") {
		op.Width = 1
	}
	g, m, n, k := int64(op.Shape.Batch), int64(dim["m"]), int64(dim["n"]), int64(dim["k"])
	op.FLOPs, op.Bytes = 2*g*m*n*k, g*(int64(op.Width)*(m+n)*k+2*m*n)
	return op
}

func attention(dim map[string]int, name string) []ir.Op {
	head := cmp.Or(dim["d"], (dim["dqk"]+dim["dv"])/2)
	op := ir.Op{Kind: ir.Attention, Width: 2, Shape: ir.Shape{Batch: dim["b"] * dim["h"], M: dim["s"], N: dim["s"], K: head}}
	elements := int64(op.Shape.Batch) * int64(dim["s"]) * int64(head)
	op.FLOPs = 4 * elements * int64(dim["s"])
	op.Bytes = 4 * (elements + elements*int64(cmp.Or(dim["kv"], dim["h"]))/int64(dim["h"]))
	if strings.HasSuffix(name, "causal") {
		op.FLOPs /= 2
	}
	if !strings.Contains(name, "bwd") {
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
func collectiveSample(row []string, job spec.Job) (sample, bool) {
	kind, known := collectiveKinds[row[4]]
	nodes, ranks, nic := int(number(row[1])), int(number(row[2])), number(row[3])*1e9/8
	bytes := cmp.Or(int64(number(row[5])), 1<<30) // a row with no size is a peak rate
	// The RoCE rows belong to the fabrics' tests, and CoreWeave's A100 run has an unknown number of NICs.
	if !known || strings.Contains(row[0], "RoCE") || row[0] == "A100-SXM4-80GB IB" {
		return sample{}, false
	}
	s := sample{job: &job, ranks: ranks, ops: []ir.Op{{Kind: kind, Group: ir.DP, Bytes: bytes}}, class: "collectives in a node"}
	s.seconds = cmp.Or(number(row[6])*1e-6, hardware.BusBytes(kind, bytes, ranks)/(number(row[7])*1e9))
	c := &job.Cluster
	if nic > 0 {
		c.NIC = min(c.NIC, spec.Rate(nic/float64(ranks/nodes)))
	}
	if nodes > 1 {
		c.DevicesPerNode = ranks / nodes
	}
	if ranks > c.FastDomain() {
		s.class = "collectives between nodes"
	}
	switch {
	case bytes < 1e6:
		s.class = "collectives under 1 MB"
	case strings.Contains(row[0], "Slingshot"): // its steps take several times as long as InfiniBand's
		s.class, s.heldOut = "collectives on Slingshot", true
	}
	return s, true
}
