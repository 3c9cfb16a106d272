package advise

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/schedule"
)

// orders are the schedules that a measured pipeline is tried under, with their stages on a rank.
var orders = []struct {
	kind schedule.Kind
	vpp  int
	why  string
}{
	{schedule.OneFOneB, 1, "Sends least, and holds few activations"},
	{schedule.Interleaved, 2, "Smaller stages fill and drain the pipeline sooner"},
	{schedule.Interleaved, 4, "Smaller stages fill and drain the pipeline sooner"},
	{schedule.ZBH1, 1, "Weight gradients are put off into the cool-down"},
	{schedule.InterleavedZB, 2, "Smaller stages fill the pipeline sooner, and weight gradients fill its cool-down"},
	{schedule.ZBV, 2, "The first and the last stage share a rank, and weight gradients fill the gaps"},
}

// Measured returns up to top changes to a measured pipeline. Each row's settings are those of pipec replay.
func Measured(ctx context.Context, p *lift.Pipeline, top int) (*Result, error) {
	report, err := p.Replay(ctx, lift.WhatIf{})
	if err != nil {
		return nil, err
	}
	own, err := p.Predict(ctx, lift.WhatIf{})
	if err != nil {
		return nil, err
	}
	r := &Result{Schema: 1, Name: report.Name, StepTimeS: report.Replayed, Fits: true, measured: true}
	r.Warnings = append(report.Warnings, "a trace shows no memory, so none of these is checked to fit; pipec calibrate lets a job check them")
	// try fills in a row, and reports whether it can run.
	try := func(row *Row) bool {
		w, err := lift.ParseSettings(row.Set)
		if err != nil {
			return false
		}
		then, err := p.Predict(ctx, w)
		if err != nil || then.Step == 0 {
			return false
		}
		row.StepTimeS, row.GainRatio, row.Fits, row.Also = then.Step.Seconds(), float64(own.Step)/float64(then.Step)-1, true, nil
		if then.InFlight != own.InFlight {
			row.Also = []string{fmt.Sprintf("the fullest rank holds %.2f times the activations", then.InFlight/own.InFlight)}
		}
		return true
	}
	helpful := func(rows []Row) (kept []Row, ran int) {
		kept = []Row{}
		for _, row := range rows {
			if !try(&row) {
				continue
			}
			ran++
			if row.GainRatio >= least {
				kept = append(kept, row)
			}
		}
		slices.SortStableFunc(kept, func(a, b Row) int { return cmp.Compare(b.GainRatio, a.GainRatio) })
		return kept, ran
	}
	r.Advice, r.Tried = helpful(slices.Concat(otherOrders(report), otherLayout(report), noStragglers(report)))
	r.Worth, _ = helpful(fasterParts(p))
	r.Together = combine(r.Advice, try)
	r.Advice = r.Advice[:min(top, len(r.Advice))]
	return r, ctx.Err()
}

// combine adds to the best row each other one that still gains. Two orders exclude each other.
func combine(rows []Row, try func(*Row) bool) *Row {
	if len(rows) == 0 {
		return nil
	}
	best := rows[0]
	for _, row := range rows[1:] {
		both := Row{Set: best.Set.With(row.Set...), Change: best.Change + ", " + row.Change}
		if (!best.Set.Has("schedule") || !row.Set.Has("schedule")) && try(&both) && both.GainRatio >= best.GainRatio+least {
			best = both
		}
	}
	return &best
}

func otherOrders(r *lift.Report) (rows []Row) {
	was := r.Recorded
	for _, o := range orders {
		if was.Ranks > 1 && (o.kind != was.Schedule || o.vpp*was.Ranks != was.Stages) {
			rows = append(rows, Row{
				Set: choice.Settings{"schedule=" + string(o.kind), fmt.Sprint("vpp=", o.vpp)}, Why: o.why + ".",
				Change: fmt.Sprintf("%s with %s on a rank", o.kind, units.Counted(o.vpp, "stage")),
			})
		}
	}
	return rows
}

func otherLayout(r *lift.Report) []Row {
	s := r.HeaviestStage
	if s == nil {
		return nil
	}
	return []Row{{
		Set: choice.Settings{"even-stages=true"}, Change: fmt.Sprintf("move layers off stage %d", s.Number),
		Why: fmt.Sprintf("It takes %s longer than the others, which wait for it. The gain is that of even stages.", units.Percent(s.Excess)),
	}}
}

func noStragglers(r *lift.Report) (rows []Row) {
	for _, late := range r.Late {
		row, factor := Row{Why: late.Text}, 1/(1+late.Excess)
		switch late.Cause {
		case lift.SlowDevice:
			row.Change = fmt.Sprintf("replace the device of rank %d", late.Ranks[0])
			row.Set = choice.Settings{fmt.Sprintf("scale.rank%d=%.4f", late.Ranks[0], factor)}
		case lift.SlowLink:
			row.Change = fmt.Sprintf("mend the link between ranks %d and %d", late.Ranks[0], late.Ranks[1])
			row.Set = choice.Settings{fmt.Sprintf("scale.link%d-%d=%.4f", late.Ranks[0], late.Ranks[1], factor)}
		default:
			row.Change, row.Set = "even out the micro-batches", choice.Settings{"even-microbatches=true"}
		}
		rows = append(rows, row)
	}
	return rows
}

func fasterParts(p *lift.Pipeline) []Row {
	rows := []Row{
		{Set: choice.Settings{"scale.transfer=0.5"}, Change: "pipeline transfers twice as fast"},
		{Set: choice.Settings{"scale.update=0.5"}, Change: "gradient sync and the optimizer twice as fast"},
	}
	if kind := p.HeaviestKind(); kind != "" {
		rows = append(rows, Row{Set: choice.Settings{"scale." + kind + "=0.8"}, Change: kind + " kernels in 20% less time"})
	}
	return rows
}
