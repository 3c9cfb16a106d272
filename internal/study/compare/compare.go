// Package compare says where two runs differ: in their settings, their times and their memory.
package compare

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/traces"
)

// Report is the comparison of run B with run A.
type Report struct {
	Schema      int       `json:"schema"`
	A           Run       `json:"a"`
	B           Run       `json:"b"`
	StepDelta   float64   `json:"step_time_delta_s"`      // B less A
	StepChange  float64   `json:"step_time_change_ratio"` // over A
	MemoryDelta int64     `json:"peak_memory_delta_bytes"`
	Settings    []Setting `json:"settings"`
	Modules     []Module  `json:"modules"`
	// Gap is there if one run is measured and the other predicted. Its parts add up to the measured step less the predicted.
	Gap      []Part   `json:"gap,omitempty"`
	Warnings []string `json:"warnings"`
}

// Run is one side of a comparison. Its keys mean what they do in compile's report.
type Run struct {
	Input    string  `json:"input"`
	Name     string  `json:"name"`
	Measured bool    `json:"measured"`
	StepTime float64 `json:"step_time_s"`
	*input.Figures
	BubbleRatio  float64            `json:"bubble_ratio"`
	OverlapRatio float64            `json:"overlap_ratio"`
	PeakMemory   int64              `json:"peak_memory_bytes"`
	Mean         Times              `json:"mean"`
	Bubbles      map[string]float64 `json:"bubbles"` // the mean bubble by class
	Memory       map[string]int64   `json:"memory"`  // the fullest rank's peak by class
	Comm         map[string]Comm    `json:"comm"`
	Ranks        []Rank             `json:"ranks"`
}

// Times divides a step into its five parts.
type Times struct {
	Compute     float64 `json:"compute_s"`
	Recompute   float64 `json:"recompute_s"`
	ExposedComm float64 `json:"exposed_comm_s"`
	HostWait    float64 `json:"host_wait_s"`
	Bubble      float64 `json:"bubble_s"`
}

// Rank is one rank of a run.
type Rank struct {
	Rank int `json:"rank"`
	Times
	PeakMemory int64 `json:"peak_memory_bytes"`
}

// Comm is one kind of traffic.
type Comm struct {
	Total          float64 `json:"total_s"`
	Exposed        float64 `json:"exposed_s"`
	IntraNodeBytes int64   `json:"intra_node_bytes"`
	InterNodeBytes int64   `json:"inter_node_bytes"`
}

// Module is the mean time of a step that a module takes in one phase, where it differs.
// For a transfer that is its exposed time.
type Module struct {
	Name  string  `json:"name"`
	Phase string  `json:"phase"`
	A     float64 `json:"a_s"`
	B     float64 `json:"b_s"`
}

// New compares b with a.
func New(a, b *input.Input) *Report {
	r := &Report{Schema: 1, Settings: settings(a.Resolved, b.Resolved), Modules: []Module{}, Warnings: []string{}}
	ta, tb := r.oneStep(a), r.oneStep(b)
	r.A, r.B = newRun(a, ta), newRun(b, tb)
	r.StepDelta, r.MemoryDelta = (tb.Step - ta.Step).Seconds(), r.B.PeakMemory-r.A.PeakMemory
	if ta.Step > 0 {
		r.StepChange = r.StepDelta / r.A.StepTime
	}
	// A kernel's name and a module's path have nothing in common.
	if ta.Measured == tb.Measured {
		r.compareModules(moduleTimes(ta), moduleTimes(tb))
	} else if ta.Measured {
		r.explainGap(tb, ta)
	} else {
		r.explainGap(ta, tb)
	}
	if x, y := a.Resolved, b.Resolved; x != nil && y != nil && x.StepTokens() != y.StepTokens() {
		r.warn("the two steps hold different numbers of tokens; compare tokens per second, not step time")
	}
	return r
}

func (r *Report) explainGap(predicted, measured *traces.Timeline) {
	r.Gap = gap(predicted, measured)
	if len(measured.Ranks) < len(predicted.Ranks) {
		r.warn(fmt.Sprintf("the job has %d pipeline ranks and the trace %d, so their mean ranks do other work; profile one rank of each stage", len(predicted.Ranks), len(measured.Ranks)))
	}
}

func (r *Report) warn(warning string) {
	if !slices.Contains(r.Warnings, warning) {
		r.Warnings = append(r.Warnings, warning)
	}
}

func (r *Report) oneStep(in *input.Input) *traces.Timeline {
	t, steps := in.OneStep()
	for _, w := range in.Warnings {
		r.warn(w)
	}
	for _, note := range t.Notes {
		r.warn(in.Name + ": " + note)
	}
	if steps > 1 {
		r.warn(fmt.Sprintf("%s holds %d steps; the one of median length is compared", in.Name, steps))
	}
	return t
}

func newRun(in *input.Input, t *traces.Timeline) Run {
	s := traces.Summarize(t)
	run := Run{
		Input: in.Name, Name: t.Name, Measured: t.Measured, StepTime: t.Step.Seconds(), Figures: in.Figures,
		BubbleRatio: s.BubbleRatio, OverlapRatio: s.OverlapRatio, PeakMemory: s.PeakMemory, Mean: seconds(s.Mean),
		Bubbles: map[string]float64{}, Memory: map[string]int64{}, Comm: map[string]Comm{}, Ranks: []Rank{},
	}
	for class := range traces.WaitClasses {
		if class.IsBubble() {
			run.Bubbles[bubbleKey(class)] = s.Mean.Idle[class].Seconds()
		}
	}
	for traffic, x := range s.Comm {
		run.Comm[traces.Traffic(traffic).String()] = Comm{x.Total.Seconds(), x.Exposed.Seconds(), x.IntraNodeBytes, x.InterNodeBytes}
	}
	for i, rank := range s.Ranks {
		run.Ranks = append(run.Ranks, Rank{t.Ranks[i].ID, seconds(rank.Times), rank.PeakMemory})
	}
	if s.PeakMemory > 0 {
		for class, bytes := range t.Ranks[s.PeakRank].MemoryAt(s.Ranks[s.PeakRank].PeakAt)[0] {
			run.Memory[memoryKey(traces.Class(class))] = bytes
		}
	}
	return run
}

func bubbleKey(c traces.WaitClass) string {
	return strings.NewReplacer(" ", "_", "-", "_").Replace(c.String()) + "_s"
}

func memoryKey(c traces.Class) string { return c.String() + "_bytes" }

func seconds(t traces.Times) Times {
	return Times{t.Compute.Seconds(), t.Recompute.Seconds(), t.ExposedComm.Seconds(), t.HostWait.Seconds(), t.Bubble.Seconds()}
}

// moduleTimes returns the mean time over devices, keyed by a Module without its times.
func moduleTimes(t *traces.Timeline) map[Module]time.Duration {
	sums, devices := make([]float64, len(t.Ops)), 0.0
	for i, r := range t.Ranks {
		n := float64(max(r.Devices, 1))
		devices += n
		t.Attribute(i, func(span traces.Ref, _, length time.Duration) {
			if span != traces.None && r.Lanes[span.Lane].Kind != traces.Host {
				sums[t.Span(span).Op] += float64(n * float64(length))
			}
		})
	}
	times := map[Module]time.Duration{}
	for i, sum := range sums {
		if sum > 0 {
			times[Module{Name: t.Ops[i].Module(), Phase: t.Ops[i].Phase.String()}] += time.Duration(sum / devices)
		}
	}
	return times
}

func (r *Report) compareModules(a, b map[Module]time.Duration) {
	all := maps.Clone(a)
	maps.Copy(all, b)
	for m := range all {
		// Less than a microsecond is the rounding of means.
		if x, y := a[m], b[m]; (x - y).Abs() >= time.Microsecond {
			r.Modules = append(r.Modules, Module{m.Name, m.Phase, x.Seconds(), y.Seconds()})
		}
	}
	slices.SortFunc(r.Modules, func(x, y Module) int {
		return cmp.Or(cmp.Compare(math.Abs(y.B-y.A), math.Abs(x.B-x.A)), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Phase, y.Phase))
	})
}
