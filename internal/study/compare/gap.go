package compare

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// Part is the mean rank's time for one thing, in a predicted and in a measured step.
type Part struct {
	Group     string  `json:"group"` // kernels, transfer, host or bubble
	Name      string  `json:"name"`
	Predicted float64 `json:"predicted_s"`
	Measured  float64 `json:"measured_s"`
	Delta     float64 `json:"delta_s"`
}

// gap divides the difference between a measured step and a predicted one into parts that add up to it, largest first.
func gap(predicted, measured *traces.Timeline) []Part {
	// A trace of whole actions shows neither their kernels nor what they wait for inside.
	whole := slices.ContainsFunc(measured.Ops, func(op traces.Op) bool { return op.Kind == "action" })
	a, b := partsOf(predicted, whole), partsOf(measured, whole)
	all, parts := maps.Clone(a), []Part{}
	maps.Copy(all, b)
	for p := range all {
		if a[p] != 0 || b[p] != 0 {
			parts = append(parts, Part{p.Group, p.Name, a[p], b[p], b[p] - a[p]})
		}
	}
	slices.SortFunc(parts, func(p, q Part) int {
		return cmp.Or(cmp.Compare(math.Abs(q.Delta), math.Abs(p.Delta)), cmp.Compare(p.Name, q.Name), cmp.Compare(p.Group, q.Group))
	})
	return parts
}

// partsOf returns the seconds of the mean rank, keyed by a Part without its times.
func partsOf(t *traces.Timeline, whole bool) map[Part]float64 {
	parts, devices, summary := map[Part]float64{}, 0.0, traces.Summarize(t)
	for _, r := range t.Ranks {
		devices += float64(max(r.Devices, 1))
	}
	for i := range t.Ranks {
		r, sums := &t.Ranks[i], map[Part]time.Duration{}
		t.Attribute(i, func(span traces.Ref, start, length time.Duration) {
			if span != traces.None {
				sums[partOf(r, r.Lanes[span.Lane].Kind, &t.Ops[t.Span(span).Op], start, whole)] += length
			}
		})
		for class := range traces.ExposedComm {
			sums[Part{Group: "bubble", Name: class.String()}] = summary.Ranks[i].Idle[class]
		}
		for p, d := range sums {
			parts[p] += d.Seconds() * float64(max(r.Devices, 1)) / devices
		}
	}
	return parts
}

// partOf names what a stretch of a rank's time counts as, in words that a profiler's trace and pipec's own share.
func partOf(r *traces.Rank, lane traces.LaneKind, op *traces.Op, at time.Duration, whole bool) Part {
	if whole {
		if i := r.ActionAt(at); i >= 0 && r.Actions[i].Phase == traces.Forward {
			return Part{Group: "kernels", Name: "forward"}
		} else if i >= 0 && r.Actions[i].Phase != traces.Update {
			return Part{Group: "kernels", Name: "backward"}
		} else if lane == traces.Compute {
			return Part{Group: "kernels", Name: "optimizer"}
		}
	}
	switch {
	case lane == traces.Compute:
		return Part{Group: "kernels", Name: op.Kind}
	case lane == traces.Host:
		return Part{Group: "host", Name: "wait for launches"}
	case lane == traces.Copy:
		return Part{Group: "transfer", Name: "copies"}
	case op.Traffic == traces.PP && op.Phase != traces.Update && op.Kind != "all_reduce":
		return Part{Group: "transfer", Name: "pipeline"}
	}
	return Part{Group: "transfer", Name: op.Kind}
}

const gapTitle = "Why the run differs from the prediction, on the mean rank"

func (r *Report) gapText(top int) string {
	if len(r.Gap) == 0 {
		return ""
	}
	rows, verdict := r.gapTable(top)
	return "\n" + gapTitle + "\n" + text.Columns("", 1, rows...) + "\n" + text.Wrap("", "Verdict: "+verdict, nameWidth+4*valueWidth)
}

// gapTable lists the largest parts of the gap, and the rest as one, and sums them up in a sentence.
func (r *Report) gapTable(top int) (rows [][]string, verdict string) {
	var whole, rest Part
	groups, shown := map[string]float64{}, min(2*top, len(r.Gap))
	rows = [][]string{{"", "predicted", "measured", "gap"}}
	add := func(name string, p Part) {
		rows = append(rows, []string{"  " + name, units.Seconds(p.Predicted), units.Seconds(p.Measured), milliseconds(p.Delta)})
	}
	for i, p := range r.Gap {
		whole.add(p)
		if i < shown {
			add(text.Cut(p.Group+": "+text.Printable(p.Name), nameWidth), p)
		} else {
			rest.add(p)
		}
		groups[p.Group] += p.Delta
	}
	if shown < len(r.Gap) {
		add(units.Counted(len(r.Gap)-shown, "smaller part"), rest)
	}
	add("the step", whole)
	var words []string
	for _, g := range slices.SortedFunc(maps.Keys(groups), func(g, h string) int {
		return cmp.Or(cmp.Compare(math.Abs(groups[h]), math.Abs(groups[g])), cmp.Compare(g, h))
	}) {
		words = append(words, g+" "+milliseconds(groups[g]))
	}
	return rows, fmt.Sprintf("the run is %.1f ms %s than predicted: %s.", math.Abs(whole.Delta)*1e3, pick(whole.Delta, "faster", "slower"), strings.Join(words, ", "))
}

func (p *Part) add(q Part) {
	p.Predicted, p.Measured, p.Delta = p.Predicted+q.Predicted, p.Measured+q.Measured, p.Delta+q.Delta
}

func milliseconds(seconds float64) string { return fmt.Sprintf("%+.1f ms", seconds*1e3) }
