package network

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// MaxBytes is the largest buffer of a collective.
const MaxBytes = 1 << 40

var opNames = []string{"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "sendrecv"}

// ParseOp returns the kind of op that nccl-tests' name stands for.
func ParseOp(name string) (ir.Kind, error) {
	i := slices.IndexFunc(opNames, func(op string) bool { return text.Fold(op) == text.Fold(name) })
	if i < 0 {
		return 0, fmt.Errorf("there is no op %s. %s", text.Quote(name), text.Choices(name, opNames))
	}
	return [...]ir.Kind{ir.AllReduce, ir.AllGather, ir.ReduceScatter, ir.AllToAll, ir.Ring}[i], nil
}

// Request is one collective to price.
type Request struct {
	Kind    ir.Kind
	Bytes   int64
	Ranks   int   // 0 is all the cluster's devices
	PerRail bool  // a group for each place in a node, all at once
	From    int64 // the sweep halves Bytes down to this; 0 is no sweep
}

// Collective is what a collective takes. Its keys are a promise: add to them, and change none.
type Collective struct {
	Schema    int    `json:"schema"`
	Op        string `json:"op"`
	Ranks     int    `json:"ranks"`
	GroupSize int    `json:"group_size"`
	Point
	Volume
	LoadBiasRatio float64  `json:"load_bias_ratio"`
	Sweep         []Point  `json:"sweep"`
	Network       *Summary `json:"network"`
}

// Point is the time at one size, with nccl-tests' two rates.
type Point struct {
	Bytes              int64   `json:"bytes"`
	TimeS              float64 `json:"time_s"`
	AlgorithmBytesPerS float64 `json:"algorithm_bytes_per_s"`
	BusBytesPerS       float64 `json:"bus_bytes_per_s"`
}

// Run prices a collective on a job's cluster.
func Run(job *spec.Job, r Request) (*Collective, error) {
	devices := job.Cluster.Devices
	ranks := cmp.Or(r.Ranks, devices)
	switch {
	case devices == 0:
		return nil, job.Errorf("cluster", "Add cluster.devices to the file, or pass --set cluster.devices=N.", "the cluster has no number of devices")
	case ranks > devices:
		return nil, job.Errorf("cluster.devices", fmt.Sprintf("Pass --set cluster.devices=%d.", ranks), "%d ranks are more than the cluster's %d devices", ranks, devices)
	}
	m, err := hardware.NewCollective(job, ranks, r.PerRail)
	if err != nil {
		return nil, err
	}
	perNode, nodes := m.Span(ir.DP, 0)
	op := ir.Op{Kind: r.Kind, Group: ir.DP, Bytes: r.Bytes}
	c := &Collective{Schema: 1, Op: r.Kind.String(), Ranks: ranks, GroupSize: perNode * nodes, Sweep: []Point{}}
	if r.Kind == ir.Ring {
		c.Op = "sendrecv"
	}
	c.Point = c.point(m, op)
	for smaller := op; r.From > 0 && smaller.Bytes >= r.From; smaller.Bytes /= 2 {
		c.Sweep = append(c.Sweep, c.point(m, smaller))
	}
	slices.Reverse(c.Sweep)

	program := &ir.Program{Runs: []ir.Run{{Graph: &ir.Graph{Ops: []ir.Op{op}}}}, Devices: []ir.Device{{Count: ranks}}}
	c.Network = newSummary(&job.Cluster, m.Traffic(program))
	c.Volume, c.LoadBiasRatio = c.Network.Traffic["dp"], c.Network.LoadBiasRatio
	c.Network.Order, c.Network.Traffic = "", nil // a collective has no kinds of parallelism
	return c, nil
}

func (c *Collective) point(m *hardware.Model, op ir.Op) Point {
	seconds := max(m.Price(&op, 0).Time, 1).Seconds()
	return Point{op.Bytes, seconds, float64(op.Bytes) / seconds, hardware.BusBytes(op.Kind, op.Bytes, c.GroupSize) / seconds}
}

// Text is the sweep, in the columns of nccl-tests, and then the figures at the full size.
func (c *Collective) Text() string {
	var b strings.Builder
	s := c.Network
	groups := ""
	if c.GroupSize < c.Ranks {
		groups = fmt.Sprintf(", in %d groups of %s", c.Ranks/c.GroupSize, units.Int(c.GroupSize))
	}
	fmt.Fprintf(&b, "# %s on %s × %s%s\n# %s\n", c.Op, units.Int(c.Ranks), text.Printable(s.cluster.Device.Name), groups, s.Setting())
	if len(c.Sweep) > 0 {
		const columns = "#%13s  %12s  %8s  %8s\n"
		fmt.Fprintf(&b, "#\n"+columns+columns, "size", "time", "algbw", "busbw", "(B)", "(us)", "(GB/s)", "(GB/s)")
	}
	for _, p := range c.Sweep {
		fmt.Fprintf(&b, "%14d  %12.1f  %8.2f  %8.2f\n", p.Bytes, p.TimeS*1e6, p.AlgorithmBytesPerS/1e9, p.BusBytesPerS/1e9)
	}
	row := func(label, format string, args ...any) {
		fmt.Fprintf(&b, "%-16s%s\n", label, fmt.Sprintf(format, args...))
	}
	b.WriteByte('\n')
	row("Time", "%s for %s, a bus bandwidth of %s", units.Seconds(c.TimeS), units.Bytes(c.Bytes), units.Rate(c.BusBytesPerS))
	row("Traffic", "%s in nodes, %s between nodes", units.Bytes(c.IntraNodeBytes), units.Bytes(c.InterNodeBytes))
	if s.Routing != "" {
		row("", "%s across segments, %s across pods", units.Bytes(c.CrossSegmentBytes), units.Bytes(c.CrossPodBytes))
		row("Load bias", "%s on ToR uplinks", units.Percent(c.LoadBiasRatio))
	}
	if len(s.HottestLinks) > 0 {
		l := s.HottestLinks[0]
		row("Hottest link", "%s %s, busy for %s", l.Name, l.Direction, units.Seconds(l.BusyS))
		row("", "%s", s.limits())
	}
	return b.String()
}
