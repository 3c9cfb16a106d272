package lift

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

func (r *Run) String() string {
	count := func(n int, one, many string) string {
		if n == 1 {
			return "1 " + one
		}
		return fmt.Sprint(n, " ", many)
	}
	return fmt.Sprintf("%s, %s, %s, %s", cmp.Or(string(r.Schedule), "an order of its own"),
		count(r.Ranks, "rank", "ranks"), count(r.Stages, "stage", "stages"), count(r.Microbatches, "micro-batch", "micro-batches"))
}

// Text returns the report for a terminal, with a row for each step if everyStep is set.
func (r *Report) Text(everyStep bool) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s; %s", text.Printable(r.Name), r.Format, &r.Recorded)
	if r.Pipelines > 1 {
		fmt.Fprintf(&b, ", in each of %d pipelines", r.Pipelines)
	}
	b.WriteString("\n\n")
	r.writeHeadline(&b)
	if everyStep {
		r.writeSteps(&b)
	}
	if s := r.HeaviestStage; s != nil {
		which := ""
		if s.Number == len(r.Stages)-1 {
			which = ", the last,"
		}
		fmt.Fprintf(&b, "\nHeaviest: stage %d%s takes %s longer than the others. At their time the step would be %s shorter.\n",
			s.Number, which, units.Percent(s.Excess), units.Percent(s.Gain))
	}
	if s := r.SlowestRank; s != nil {
		fmt.Fprintf(&b, "\nSlowest: rank %d takes %s longer than the others that hold its stage. At their time the step would be %s shorter.\n",
			s.Number, units.Percent(s.Excess), units.Percent(s.Gain))
	}
	for _, late := range r.Late {
		b.WriteString("\n" + text.Wrap("", late.Text, 100))
	}
	r.writeWaits(&b)
	if len(r.Assumptions) > 0 {
		b.WriteString("\nAssumed\n")
	}
	for _, a := range r.Assumptions {
		b.WriteString(text.Wrap("  - ", a+".", 100))
	}
	return b.String()
}

func (r *Report) writeHeadline(w io.Writer) {
	steps, unseen := 0, 0
	for _, s := range r.Steps {
		if !s.WarmUp {
			steps++
		}
		if !s.WarmUp && !s.Fitted {
			unseen++
		}
	}
	of := fmt.Sprintf("the median of %d steps", steps)
	if steps == 1 {
		of = "one step"
	}
	if n := len(r.Steps) - steps; n > 0 {
		of += fmt.Sprintf(", after %d of warm-up", n)
	}
	on := ""
	if unseen == 0 {
		on = " on the step that it was fitted to"
	} else if unseen < steps {
		on = " on the steps that the fit has not seen"
	}
	fmt.Fprintf(w, "measured  %9s  %s\n", units.Seconds(r.Measured), of)
	fmt.Fprintf(w, "replayed  %9s  %s%s\n", units.Seconds(r.Replayed), units.Change(r.Error), on)
	if r.WhatIf != nil {
		fmt.Fprintf(w, "predicted %9s  %s on the replay: %s\n", units.Seconds(r.Predicted), units.Change(change(r.Predicted, r.Replayed)), r.WhatIf)
	}
}

func (r *Report) writeSteps(w io.Writer) {
	rows := [][]string{{"step", "measured", "replayed", "error", "predicted"}}
	for _, s := range r.Steps {
		role := ""
		if s.WarmUp {
			role = "warm-up"
		} else if s.Fitted {
			role = "fitted"
		}
		rows = append(rows, []string{fmt.Sprint(s.Step), units.Seconds(s.Measured), units.Seconds(s.Replayed),
			units.Change(change(s.Replayed, s.Measured)), units.Seconds(s.Predicted), role})
	}
	fmt.Fprint(w, "\n", text.Columns("  ", 0, rows...))
}

func (r *Report) writeWaits(w io.Writer) {
	runs, rows := []*Run{&r.Recorded}, [][]string{{"The mean rank's step", "replayed", ""}}
	if r.WhatIf != nil {
		runs, rows[0] = append(runs, r.WhatIf), append(rows[0], "predicted")
	}
	add := func(name string, of func(*traces.Summary) float64) {
		if !slices.ContainsFunc(runs, func(run *Run) bool { return of(run.summary) > 0 }) {
			return
		}
		row := []string{"  " + name}
		for _, run := range runs {
			row = append(row, units.Seconds(of(run.summary)), units.Percent(of(run.summary)/max(run.summary.Step.Seconds(), 1e-9)))
		}
		rows = append(rows, row)
	}
	add("compute", func(s *traces.Summary) float64 { return s.Mean.Compute.Seconds() })
	for class := range traces.WaitClasses {
		add(class.String(), func(s *traces.Summary) float64 { return s.Mean.Idle[class].Seconds() })
	}
	fmt.Fprint(w, "\n", text.Columns("", 1, rows...))
}
