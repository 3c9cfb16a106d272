// Package report says what a compile found, as JSON and as text.
package report

import (
	"time"

	"github.com/pipec-dev/pipec/internal/base/finding"
	"github.com/pipec-dev/pipec/internal/measure/trust"
	"github.com/pipec-dev/pipec/internal/show/breakdown"
	"github.com/pipec-dev/pipec/internal/study/network"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
)

// Convention is how the report counts the FLOPs behind MFU.
const Convention = "3 × forward matmuls and causal attention, MTP included, recompute not, over the 16-bit matrix peak"

// Report is the object that compile prints. Its keys are a promise: add to them, and change none.
type Report struct {
	Schema          int        `json:"schema"`
	Name            string     `json:"name"`
	Fits            bool       `json:"fits"`
	StepTimeS       float64    `json:"step_time_s"`
	StepRange       [2]float64 `json:"step_time_range_s"`
	TokensPerS      float64    `json:"tokens_per_s"`
	MFU             float64    `json:"mfu"`
	TFLOPSPerDevice float64    `json:"tflops_per_device"`
	FLOPConvention  string     `json:"flop_convention"`
	ModelFLOPs      float64    `json:"model_flops"`
	BubbleRatio     float64    `json:"bubble_ratio"`
	OverlapRatio    float64    `json:"overlap_ratio"`
	SteadyOverlap   float64    `json:"steady_overlap_ratio"`
	PeakMemoryBytes int64      `json:"peak_memory_bytes"`
	Devices         int        `json:"devices"`
	Microbatches    int        `json:"microbatches"`
	Ops             int        `json:"ops"`
	MeasuredRatio   float64    `json:"measured_ratio"`

	Footprint
	Accuracy   Accuracy         `json:"accuracy"`
	Params     Params           `json:"params"`
	Memory     Memory           `json:"memory"`
	Plan       Plan             `json:"plan"`
	Stages     []Stage          `json:"stages"`
	Ranks      []Rank           `json:"ranks"`
	Compute    []breakdown.Kind `json:"compute"`
	Comm       map[string]Comm  `json:"comm"`
	Network    *network.Summary `json:"network,omitempty"`
	Runners    []Runner         `json:"runners_up"`
	Framework  string           `json:"framework"`
	Frameworks []Framework      `json:"frameworks"`
	FreePlan   *FreePlan        `json:"free_plan,omitempty"`
	Routing    *Routing         `json:"routing,omitempty"`
	Documents  *Documents       `json:"documents,omitempty"`
	Run        *Run             `json:"run,omitempty"`
	Measured   *Measured        `json:"measured,omitempty"`
	Inferred   []string         `json:"inferred"`
	Warnings   []string         `json:"warnings"`
	Findings   finding.List     `json:"findings"` // the warnings as values

	given  *spec.Job // as the user wrote it, with its autos
	result *passes.Result
}

// Params counts the model's parameters.
type Params struct {
	Total     int64 `json:"total"`
	Active    int64 `json:"active"`
	MTP       int64 `json:"mtp"`
	Vision    int64 `json:"vision"`
	Trainable int64 `json:"trainable"`
}

// Stage is one model chunk.
type Stage struct {
	Ranks     []int `json:"ranks"`
	Layers    int   `json:"layers"`
	Embedding bool  `json:"embedding"`
	MTPLayers int   `json:"mtp_layers"`
	Head      bool  `json:"head"`
}

// Rank is one pipeline rank. Its five times add up to the step.
type Rank struct {
	ComputeS        float64            `json:"compute_s"`
	RecomputeS      float64            `json:"recompute_s"`
	ExposedCommS    float64            `json:"exposed_comm_s"`
	HostWaitS       float64            `json:"host_wait_s"`
	BubbleS         float64            `json:"bubble_s"`
	Bubbles         map[string]float64 `json:"bubbles"`
	PeakMemoryBytes int64              `json:"peak_memory_bytes"`
	Params          int64              `json:"params"`
	Footprint
}

// Comm is one kind of traffic, for the mean device.
type Comm struct {
	TotalS         float64 `json:"total_s"`
	ExposedS       float64 `json:"exposed_s"`
	OverlapRatio   float64 `json:"overlap_ratio"`
	IntraNodeBytes int64   `json:"intra_node_bytes"`
	InterNodeBytes int64   `json:"inter_node_bytes"`
}

// Runner is a schedule that auto did not choose, as the planner estimates it.
type Runner struct {
	Schedule        string  `json:"schedule"`
	StepTimeS       float64 `json:"step_time_s"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
	Fits            bool    `json:"fits"`
}

// Routing is what uneven routing does to the busiest device.
type Routing struct {
	Skew         float64 `json:"skew_ratio"`
	Load         float64 `json:"load_ratio"`
	DroppedRatio float64 `json:"dropped_ratio"`
}

// traffic lists the kinds that the report gives, in order.
var traffic = []traces.Traffic{traces.TP, traces.CP, traces.EP, traces.PP, traces.DP, traces.Swap}

// New reports on the compile of a job.
func New(given *spec.Job, result *passes.Result) *Report {
	job, sum := result.Job, result.Summary
	params := job.Model.Params()
	r := &Report{
		Schema: 1, Name: job.Name, Fits: result.Fits, StepTimeS: sum.Step.Seconds(), TokensPerS: tokens(job) / sum.Step.Seconds(),
		MFU: result.MFU, FLOPConvention: Convention, ModelFLOPs: result.ModelFLOPs, BubbleRatio: sum.BubbleRatio,
		OverlapRatio: sum.OverlapRatio, SteadyOverlap: steadyOverlap(result.Timeline), PeakMemoryBytes: sum.PeakMemory,
		Devices: job.Cluster.Devices, Microbatches: job.Microbatches(), Ops: result.Ops(), MeasuredRatio: measuredShare(result),
		Params: Params{Total: params.Total, Active: params.Active, MTP: params.MTP, Vision: params.Vision}, Memory: newMemory(result), Plan: NewPlan(result),
		Comm: map[string]Comm{}, Runners: []Runner{}, Inferred: append([]string{}, given.Inferred...), Findings: Findings(given, result),
		Accuracy: newAccuracy(job), StepRange: trust.Range(result), given: given, result: result,
	}
	r.Warnings, r.Footprint = r.Findings.Texts(), newFootprint(job, sum.PeakMemory)
	r.TFLOPSPerDevice = r.ModelFLOPs / r.StepTimeS / float64(r.Devices) / 1e12
	r.Compute = breakdown.Of(result.Timeline, breakdown.NewPeaks(&job.Cluster.Device, result.Program))
	r.addPipeline()
	for _, kind := range traffic {
		c := sum.Comm[kind]
		r.Comm[kind.String()] = Comm{c.Total.Seconds(), c.Exposed.Seconds(), c.OverlapRatio(), c.IntraNodeBytes, c.InterNodeBytes}
	}
	for _, x := range result.Runners {
		r.Runners = append(r.Runners, Runner{x.Schedule, x.StepTime.Seconds(), x.PeakMemory, x.Fits})
	}
	r.addFrameworks()
	r.addOptional()
	r.Network, _ = network.Summarize(job, result.Program) // it fails only on hardware that does not compile
	return r
}

func tokens(job *spec.Job) float64 {
	return float64(job.StepTokens())
}

func (r *Report) addPipeline() {
	order := r.result.Schedule
	for _, s := range r.result.Job.Passes.Balance.Value.Layout {
		r.Stages = append(r.Stages, Stage{Layers: s.Layers, Embedding: s.Embedding, MTPLayers: s.MTP, Head: s.Head})
	}
	for i, s := range r.result.Summary.Ranks {
		for _, stage := range order.Held(i) {
			r.Stages[stage].Ranks = append(r.Stages[stage].Ranks, i)
		}
		rank := Rank{
			ComputeS: s.Compute.Seconds(), RecomputeS: s.Recompute.Seconds(), ExposedCommS: s.ExposedComm.Seconds(),
			HostWaitS: s.HostWait.Seconds(), BubbleS: s.Bubble.Seconds(), Bubbles: map[string]float64{},
			PeakMemoryBytes: s.PeakMemory, Params: r.result.Params[i], Footprint: newFootprint(r.result.Job, s.PeakMemory),
		}
		for _, b := range bubbles {
			rank.Bubbles[b.key] = s.Idle[b.class].Seconds()
		}
		if r.result.Job.Training.Documents != nil {
			rank.Bubbles["imbalance_s"], rank.Bubbles["heavy_microbatch_s"] = (s.Idle[traces.Imbalance] - s.HeavyMicrobatch).Seconds(), s.HeavyMicrobatch.Seconds()
		}
		r.Ranks = append(r.Ranks, rank)
	}
}

// bubbles lists the classes of a simulated bubble, with their keys and the heads of their columns.
var bubbles = []struct {
	class       traces.WaitClass
	key, column string
}{
	{traces.WarmUp, "warm_up_s", "warm-up"}, {traces.CoolDown, "cool_down_s", "cool-down"}, {traces.Imbalance, "imbalance_s", "imbalance"},
	{traces.LateTransfer, "late_transfer_s", "transfer"}, {traces.Straggler, "straggler_s", "straggler"},
}

func (r *Report) addOptional() {
	job := r.result.Job
	if x := r.result.Routing; job.Model.MoE != nil {
		r.Routing = &Routing{x.Skew, x.Load, x.Dropped}
	}
	r.addTraining()
	r.addRun()
	r.Measured = newMeasured(r.result)
}

// steadyOverlap is the share of TP, CP, EP and PP transfer time that compute hides,
// between each rank's first backward and its last forward.
func steadyOverlap(t *traces.Timeline) float64 {
	var sum traces.Transfers
	for i := range t.Ranks {
		if from, to, ok := t.Ranks[i].SteadyState(); ok {
			comm := t.CommBetween(i, from, to)
			for _, kind := range traffic[:4] {
				sum.Total, sum.Hidden = sum.Total+comm[kind].Total, sum.Hidden+comm[kind].Hidden
			}
		}
	}
	return sum.OverlapRatio()
}

// measuredShare is the share of the ops' time that comes from a costs file.
func measuredShare(result *passes.Result) float64 {
	if result.Job.Costs == nil {
		return 0
	}
	var measured, all time.Duration
	for _, run := range result.Program.Runs {
		for i := range run.Graph.Ops {
			cost := &run.Graph.Ops[i].Cost
			all += cost.Time
			if cost.Measured {
				measured += cost.Time
			}
		}
	}
	return float64(measured) / float64(all)
}
