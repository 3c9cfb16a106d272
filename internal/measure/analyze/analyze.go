// Package analyze breaks a measured trace down: each rank's compute, communication and idle time,
// the heaviest kernels, and what could not be classified.
package analyze

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

// Report is what `pipec analyze` prints. Times are in seconds.
type Report struct {
	Schema int    `json:"schema"`
	Name   string `json:"name"`
	Format string `json:"format"`
	Ranks  []Rank `json:"ranks"`
	// Slowest is the rank that computes longest, and Excess how far that is over the median rank.
	Slowest      int            `json:"slowest_rank"`
	Excess       float64        `json:"slowest_excess_ratio"`
	Kernels      []Total        `json:"kernels"`
	Kinds        []Total        `json:"kinds"`
	Annotations  []Total        `json:"annotations"`
	HostOps      []Total        `json:"host_ops"` // for which devices stood idle
	Unclassified []Unclassified `json:"unclassified"`
	Pipeline     *Pipeline      `json:"pipeline,omitempty"`
	Late         []lift.Late    `json:"late"`
	Warnings     []string       `json:"warnings"`
}

// Pipeline is the pipeline that the trace's markers or kernels show.
type Pipeline struct {
	Schedule     schedule.Kind `json:"schedule"` // empty if it is of no known kind
	Stages       int           `json:"stages"`
	Microbatches int           `json:"microbatches"`
	words        string
}

// Rank is one rank's times over the whole trace, and in each step.
type Rank struct {
	Rank int `json:"rank"`
	Times
	Steps []Step `json:"steps"`
}

// Step is one rank's times in one step.
type Step struct {
	Step int `json:"step"`
	Times
}

// Times divides a span, from the first start to the last end of a device's work, into
// compute, exposed communication, exposed copies and idle time. Concurrent work counts once.
type Times struct {
	Span     float64 `json:"span_s"`
	Compute  float64 `json:"compute_s"`
	Comm     float64 `json:"comm_s"`
	Exposed  float64 `json:"exposed_comm_s"`
	Copy     float64 `json:"exposed_copy_s"`
	Idle     float64 `json:"idle_s"`
	Overlap  float64 `json:"overlap_ratio"`
	Pipeline float64 `json:"pipeline_comm_s"` // the part of Comm in sends and receives
	// Aside is the optimizer and garbage collection in a table of actions,
	// and waits for the host in a simulated trace. It is in none of the above but Idle.
	Aside float64 `json:"aside_s"`
	// HostWait is the part of Idle in which the host had not yet launched the next kernel.
	HostWait float64 `json:"host_wait_s"`
	// PeerWait is the part of Exposed, and PipelineWait that of Pipeline, in which another rank had not yet come.
	PeerWait     float64 `json:"peer_wait_s"`
	PipelineWait float64 `json:"pipeline_wait_s"`
	// NotComputing is what every report calls idle time. Idle is the part of it in which the device runs nothing at all.
	NotComputing float64 `json:"not_computing_s"`
}

// Total is the summed time of the events of one name, over all ranks.
type Total struct {
	Name  string  `json:"name"`
	Kind  string  `json:"kind,omitempty"`
	Count int     `json:"count"`
	Time  float64 `json:"time_s"`
}

// Unclassified is a name that no rule knows, and what it was counted as: compute, comm or nothing.
type Unclassified struct {
	Total
	CountedAs string `json:"counted_as"`
}

// New analyzes a trace, and lists its top heaviest kernels. job is a timeline of its job, or nil.
// It leaves the trace as view shows it: with its pipeline found, and each wait for a peer a bubble.
func New(tr *measured.Trace, job *traces.Timeline, top int) *Report {
	waits, pipeline := lift.FindWaits(tr, job)
	r := &Report{Schema: 1, Name: tr.Name, Format: tr.Format, Warnings: append([]string{}, tr.Notes...), Ranks: ranks(tr), Late: []lift.Late{}}
	if pipeline != nil {
		shape := pipeline.Shape()
		r.Pipeline, r.Late = &Pipeline{shape.Schedule, shape.Stages, shape.Microbatches, shape.String()}, pipeline.Lateness()
	}
	r.total(tr)
	waits.Trim(tr.Timeline)
	if len(waits) > 0 {
		for i, trimmed := range ranks(tr) {
			r.Ranks[i].setWaits(trimmed.Times)
			for k, step := range trimmed.Steps {
				r.Ranks[i].Steps[k].setWaits(step.Times)
			}
		}
	}
	r.addSums(tr.Sums)
	if late, ok := r.lastToCollectives(tr.Timeline, waits); ok {
		r.Late = append(r.Late, late)
	}
	byCompute := slices.SortedStableFunc(slices.Values(r.Ranks), func(a, b Rank) int { return cmp.Compare(b.Compute, a.Compute) })
	r.Slowest = byCompute[0].Rank
	if median := byCompute[len(byCompute)/2].Compute; median > 0 {
		r.Excess = byCompute[0].Compute/median - 1
	}
	r.Kernels, r.HostOps = r.Kernels[:min(top, len(r.Kernels))], r.HostOps[:min(top, len(r.HostOps))]
	return r
}

func ranks(tr *measured.Trace) []Rank {
	list := make([]Rank, len(tr.Ranks))
	for i := range list {
		list[i] = Rank{Rank: tr.Ranks[i].ID, Times: measure(tr.Timeline, i, 0, forever), Steps: []Step{}}
		for k, step := range tr.Steps[i] {
			until := step.End + 1
			if k+1 < len(tr.Steps[i]) {
				until = tr.Steps[i][k+1].Start
			}
			list[i].Steps = append(list[i].Steps, Step{step.Number, measure(tr.Timeline, i, step.Start, until)})
		}
	}
	return list
}

// setWaits takes as waiting what the communication has lost by being trimmed.
func (t *Times) setWaits(trimmed Times) {
	t.PeerWait, t.PipelineWait = max(t.Exposed-trimmed.Exposed, 0), max(t.Pipeline-trimmed.Pipeline, 0)
}

// addSums takes from the profiler's own sums what a file without kernels does not show.
func (r *Report) addSums(sums []measured.Sums) {
	totals := map[int]measured.Sums{}
	for _, s := range sums {
		rank, t := &r.Ranks[s.Rank], totals[s.Rank]
		if k := slices.IndexFunc(rank.Steps, func(step Step) bool { return step.Step == s.Step }); k >= 0 {
			rank.Steps[k].setSums(s)
		}
		totals[s.Rank] = measured.Sums{Compute: t.Compute + s.Compute, Comm: t.Comm + s.Comm, Exposed: t.Exposed + s.Exposed, Idle: t.Idle + s.Idle}
	}
	for rank, s := range totals {
		r.Ranks[rank].setSums(s)
	}
}

func (t *Times) setSums(s measured.Sums) {
	t.Compute, t.Comm, t.Exposed, t.Idle = s.Compute.Seconds(), s.Comm.Seconds(), s.Exposed.Seconds(), s.Idle.Seconds()
	t.Span, t.NotComputing = (s.Compute + s.Exposed + s.Idle).Seconds(), (s.Exposed + s.Idle).Seconds()
	t.Overlap, t.PeerWait = float64(s.Comm-s.Exposed)/float64(max(s.Comm, 1)), min(t.PeerWait, t.Exposed)
}

// tally sums times by name and kind.
type tally map[Total]measured.Total

func (t tally) add(name, kind string, count int, d time.Duration) {
	key := Total{Name: name, Kind: kind}
	t[key] = measured.Total{Count: t[key].Count + count, Time: t[key].Time + d}
}

func (t tally) longestFirst() []Total {
	list := []Total{}
	for key, sum := range t {
		list = append(list, Total{key.Name, key.Kind, sum.Count, sum.Time.Seconds()})
	}
	slices.SortFunc(list, func(a, b Total) int {
		return cmp.Or(cmp.Compare(b.Time, a.Time), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return list
}

func (r *Report) total(tr *measured.Trace) {
	type use struct {
		measured.Total
		comm bool
	}
	uses := make([]use, len(tr.Ops))
	kernels, kinds, regions, unknown, hostOps := tally{}, tally{}, tally{}, tally{}, tally{}
	for i, rank := range tr.Ranks {
		for _, lane := range rank.Lanes {
			for _, s := range lane.Spans {
				u := &uses[s.Op]
				u.Count, u.Time, u.comm = u.Count+1, u.Time+s.End-s.Start, lane.Kind != traces.Compute
			}
		}
		for _, region := range tr.Regions[i] {
			regions.add(region.Name, "", region.Count, region.Time)
		}
	}
	for id, u := range uses {
		op := &tr.Ops[id]
		if u.Count == 0 {
			continue
		}
		if op.Kind == launch {
			hostOps.add(op.Name, "", u.Count, u.Time)
			continue
		}
		kernels.add(op.Module(), op.Kind, u.Count, u.Time)
		kinds.add(op.Kind, "", u.Count, u.Time)
		if op.Kind == "other" && u.comm {
			unknown.add(op.Name, "comm", u.Count, u.Time)
		} else if op.Kind == "other" {
			unknown.add(op.Name, "compute", u.Count, u.Time)
		}
	}
	for _, s := range tr.Skipped {
		unknown.add(s.Name, "nothing", s.Count, s.Time)
	}
	r.Kernels, r.Kinds, r.Annotations, r.Unclassified = kernels.longestFirst(), kinds.longestFirst(), regions.longestFirst(), []Unclassified{}
	r.HostOps = hostOps.longestFirst()
	for _, t := range unknown.longestFirst() {
		r.Unclassified = append(r.Unclassified, Unclassified{Total{t.Name, "", t.Count, t.Time}, t.Kind})
	}
}
