package abstract

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/schedule"
)

// Report is what pipec schedule prints. Times are in the unit of the costs, and memory in stage activations.
type Report struct {
	Schema       int           `json:"schema"`
	Name         string        `json:"name"`
	Kind         schedule.Kind `json:"kind,omitempty"` // for a file, the kind whose order it holds
	Placement    string        `json:"placement"`
	Stages       int           `json:"stages"`
	Microbatches int           `json:"microbatches"`
	Group        int           `json:"group,omitempty"`
	Objective    string        `json:"objective"`

	Makespan    float64 `json:"makespan"`
	MaxRankSpan float64 `json:"max_rank_span"`
	BubbleRatio float64 `json:"bubble_ratio"` // the ranks' mean idle share of the objective's time
	LowerBound  float64 `json:"lower_bound"`  // on the objective
	GapRatio    float64 `json:"gap_ratio"`    // by which the objective's time exceeds the bound
	PeakMemory  float64 `json:"peak_memory"`
	MemoryLimit float64 `json:"memory_limit,omitempty"`
	Fits        bool    `json:"fits"`

	Ranks      []Rank    `json:"ranks"`
	Frameworks []Verdict `json:"frameworks"`
	Warnings   []string  `json:"warnings"`
}

// Rank is one rank's share of a report.
type Rank struct {
	Stages     []int   `json:"stages"`
	Start      float64 `json:"start"`
	End        float64 `json:"end"`
	Busy       float64 `json:"busy"`
	PeakMemory float64 `json:"peak_memory"`
}

// Verdict is whether a framework runs the schedule.
type Verdict struct {
	Name schedule.Framework `json:"name"`
	// BuiltIn says that its own code gives this order at this size, and LoadsCSV that it runs the order from a file.
	BuiltIn  bool   `json:"built_in"`
	LoadsCSV bool   `json:"loads_csv"`
	Text     string `json:"text"`
	// The nearest sizes that its own code accepts, where it refuses this one.
	Microbatches []int `json:"nearest_microbatches,omitempty"`
	Groups       []int `json:"nearest_groups,omitempty"`
}

// measure times a sound order and writes its report. A bound of 0 is worked out here.
func (st *Study) measure(s *schedule.Schedule, name string, bound time.Duration) (err error) {
	st.Schedule = s
	if st.timer, err = schedule.NewTimer(s); err != nil {
		return err
	}
	if st.times, err = st.timer.BlockTimes(st.costs); err != nil {
		return err
	}
	peaks, err := s.Peaks(st.costs)
	if err == nil && bound == 0 {
		bound, err = s.LowerBound(st.costs)
	}
	if err != nil {
		return err
	}
	tm, busy := st.timer.Run(st.times), make([]time.Duration, len(s.Ranks))
	for i, b := range st.timer.Blocks() {
		busy[b.Rank] += time.Duration(b.Count) * st.times[i].Length
	}
	in := func(d time.Duration) float64 { return float64(d) / float64(st.unit) }
	r := &Report{
		Schema: 1, Name: name, Placement: s.Placement.String(), Stages: s.Stages, Microbatches: s.Microbatches,
		Objective: st.costs.Objective.String(), Makespan: in(tm.Makespan), MaxRankSpan: in(tm.Span), LowerBound: in(bound),
		Fits: true, Warnings: append([]string{}, s.Warnings()...),
	}
	step, idle := tm.Of(st.costs.Objective), 0.0
	for i, peak := range peaks {
		peak = math.Round(peak*1e9) / 1e9 // sums of shares leave dust
		r.Ranks = append(r.Ranks, Rank{s.Held(i), in(tm.Start[i]), in(tm.End[i]), in(busy[i]), peak})
		r.PeakMemory, idle = max(r.PeakMemory, peak), idle+float64(step-busy[i])
	}
	r.BubbleRatio, r.GapRatio = idle/float64(len(peaks))/float64(max(step, 1)), float64(step-bound)/float64(max(bound, 1))
	if len(st.costs.Limit) > 0 {
		r.MemoryLimit = st.costs.Limit[0]
		r.Fits = r.PeakMemory <= r.MemoryLimit+1e-9
	}
	r.judge(s)
	st.Report = r
	return nil
}

// judge asks each framework about s. Only the refusal of a framework that a user would expect to run it is a warning.
func (r *Report) judge(s *schedule.Schedule) {
	kind, shape := s.Kind, s.Shape()
	if kind == "" {
		kind, shape = s.Recognize()
	}
	r.Kind, r.Group = kind, shape.Group
	for _, f := range []schedule.Framework{schedule.PyTorch, schedule.Megatron, schedule.DeepSeek} {
		v, refused := Verdict{Name: f, Text: "has no such schedule"}, false
		if f.Has(kind) {
			refused = v.askAbout(kind, shape)
		} else if f == schedule.DeepSeek {
			continue
		}
		if f == schedule.PyTorch {
			refused = v.askAboutCSV(s, refused)
		}
		if refused {
			r.Warnings = append(r.Warnings, fmt.Sprint(f, " ", v.Text))
		}
		r.Frameworks = append(r.Frameworks, v)
	}
}

// askAbout fills in whether the framework's own code accepts a kind, and reports whether it refuses.
func (v *Verdict) askAbout(kind schedule.Kind, shape schedule.Shape) bool {
	var refusal *schedule.Refusal
	if errors.As(v.Name.Accepts(kind, shape), &refusal) {
		v.Text, v.Microbatches, v.Groups = "refuses this size: it"+withoutName(refusal), refusal.Microbatches, refusal.Groups
		return true
	}
	v.BuiltIn, v.Text = true, "runs it"
	if v.Name == schedule.Megatron && shape.Chunks > 1 && shape.Group != shape.Ranks {
		v.Text += fmt.Sprintf(" with --microbatch-group-size-per-virtual-pipeline-stage %d; its default is %d", shape.Group, shape.Ranks)
	}
	return false
}

// askAboutCSV adds whether PyTorch loads the order from a file, and reports whether there is a refusal to warn of.
func (v *Verdict) askAboutCSV(s *schedule.Schedule, refused bool) bool {
	var refusal *schedule.Refusal
	v.LoadsCSV = !errors.As(schedule.PyTorch.Runs(s), &refusal)
	switch {
	case !v.LoadsCSV:
		v.Text = "cannot run it: it" + withoutName(refusal)
		return s.Kind == ""
	case s.Kind == "":
		v.Text = "runs this file"
		return false
	case refused:
		v.Text += ". From a CSV, it runs this order as it is"
	case !v.BuiltIn:
		v.Text = "runs it from a CSV"
	}
	return refused
}

func withoutName(r *schedule.Refusal) string {
	return strings.TrimPrefix(r.Error(), string(r.Framework))
}

// Print writes the report for a person.
func (st *Study) Print(w io.Writer) error {
	r, out := st.Report, &strings.Builder{}
	line := func(label, format string, args ...any) {
		fmt.Fprintf(out, "  %-12s %s\n", label, fmt.Sprintf(format, args...))
	}
	fmt.Fprintln(out, r.title())
	bubble := map[string]string{r.Objective: ", of which " + units.Percent(r.BubbleRatio) + " is bubble"}
	line("makespan", "%s%s", number(r.Makespan), bubble[schedule.Makespan.String()])
	line("longest span", "%s%s", number(r.MaxRankSpan), bubble[schedule.Span.String()])
	if r.GapRatio == 0 {
		line("lower bound", "%s: no order has a shorter %s", number(r.LowerBound), r.Objective)
	} else {
		line("lower bound", "%s: the %s is %s above it", number(r.LowerBound), r.Objective, units.Percent(r.GapRatio))
	}
	fullest := slices.IndexFunc(r.Ranks, func(rank Rank) bool { return rank.PeakMemory == r.PeakMemory })
	limit := ""
	if r.MemoryLimit > 0 {
		limit = map[bool]string{true: ", within the limit of ", false: ", OVER the limit of "}[r.Fits] + number(r.MemoryLimit)
	}
	line("peak memory", "%s stage activations on rank %d%s", number(r.PeakMemory), fullest, limit)
	if st.Schedule.Placement == schedule.Mirror {
		line("weights", "two copies of each stage")
	}
	for _, v := range r.Frameworks {
		line(string(v.Name), "%s", v.Text)
	}
	fmt.Fprintf(out, "\nIn the timeline, a unit of time is %s.\n", units.Duration(st.unit))
	_, err := io.WriteString(w, out.String())
	return err
}

func (r *Report) title() string {
	title := text.Printable(r.Name)
	if r.Name != string(r.Kind) {
		title += " is sound"
		if r.Kind != "" {
			title += ", and is the order of " + string(r.Kind)
		}
	}
	title += fmt.Sprintf(": ranks %d, stages %d", len(r.Ranks), r.Stages)
	if r.Stages > len(r.Ranks) {
		title += " (" + r.Placement + " placement)"
	}
	title += fmt.Sprintf(", micro-batches %d", r.Microbatches)
	if r.Group > 0 && r.Stages > len(r.Ranks) {
		title += fmt.Sprintf(" in groups of %d", r.Group)
	}
	return title
}

// number writes x to ten digits, which hides the dust of a cost such as 6028.666667.
func number(x float64) string {
	x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'g', 10, 64), 64)
	return strconv.FormatFloat(x, 'f', -1, 64)
}
