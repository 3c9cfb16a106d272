package calibrate

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// File returns the costs file.
func (r *Result) File() []byte {
	const head = "# Written by pipec calibrate. A job uses it through `costs: FILE`.\n" +
		"# An op takes the first rule that matches it; a scale multiplies the time that pipec's model gives.\n" +
		"# A factor multiplies a constant of that model.\n"
	return append([]byte(head), r.Costs.YAML()...)
}

// Report is what `pipec calibrate --json` prints.
type Report struct {
	Schema       int                `json:"schema"`
	Rules        []Rule             `json:"rules"`
	Factors      map[string]float64 `json:"factors,omitempty"`
	Undetermined []string           `json:"undetermined"`
	Before       float64            `json:"uncalibrated_step_s"`
	After        float64            `json:"step_time_s"`
	Warnings     []string           `json:"warnings"`
}

// Rule is a spec.CostRule with its defaults filled in.
type Rule struct {
	Kind         string  `json:"kind"`
	Phase        string  `json:"phase,omitempty"`
	Unit         string  `json:"unit,omitempty"`
	Shape        []int   `json:"shape,omitempty"`
	Span         string  `json:"span,omitempty"`
	Scale        float64 `json:"scale"`
	LatencyScale float64 `json:"latency_scale,omitempty"`
	Origin       string  `json:"origin"`
	Samples      int     `json:"samples"`
	Residual     float64 `json:"residual_ratio"`
}

// Report returns the result for scripts.
func (r *Result) Report() *Report {
	report := &Report{1, []Rule{}, r.Costs.Factors, append([]string{}, r.Costs.Undetermined...), r.Before.Seconds(), r.After.Seconds(), append([]string{}, r.Warnings...)}
	for _, c := range r.Costs.Rules {
		report.Rules = append(report.Rules, Rule{c.Kind, c.Phase, c.Unit, c.Shape, c.Span, cmp.Or(c.Scale, 1), c.LatencyScale, c.Origin, c.Samples, c.Residual})
	}
	return report
}

// movedConstants lists those that step times moved by 1% or more.
func (r *Result) movedConstants() string {
	rows := [][]string{{"constant", "from", "to", "change"}}
	for _, c := range r.Constants {
		if by, moved := r.Costs.Factors[c.Name]; moved && math.Abs(by-1) >= 0.01 {
			rows = append(rows, []string{c.Name, fmt.Sprintf("%.3g", c.Value), fmt.Sprintf("%.3g", c.Value*by), units.Change(by - 1)})
		}
	}
	if len(rows) == 1 {
		return ""
	}
	return text.Columns("", 1, rows...)
}

// Text returns the result for a terminal.
func (r *Result) Text() string {
	var b strings.Builder
	rows := [][]string{{"ops", "times the model", "samples", "residual", "from"}}
	for _, rule := range r.Report().Rules {
		words := []string{rule.Unit, rule.Phase, rule.Kind, spanWords[rule.Span]}
		if s := rule.Shape; s != nil {
			words = append(words, fmt.Sprintf("%d×%d×%d", s[1], s[2], s[3]))
		}
		scale := fmt.Sprintf("%.3g", rule.Scale)
		if rule.LatencyScale > 0 {
			scale += fmt.Sprintf(", latency %.3g", rule.LatencyScale)
		}
		ops := strings.Join(slices.DeleteFunc(words, func(s string) bool { return s == "" }), " ")
		rows = append(rows, []string{ops, scale, units.Int(rule.Samples), units.Percent(rule.Residual), rule.Origin})
	}
	if len(rows) > 1 {
		b.WriteString(text.Columns("", len(rows[0]), rows...))
	}
	b.WriteString(r.movedConstants())
	if len(r.Costs.Undetermined) > 0 {
		b.WriteString("\nNot determined\n  - " + strings.Join(r.Costs.Undetermined, "\n  - ") + "\n")
	}
	fmt.Fprintf(&b, "\nThe job's step goes from %s to %s.\n", units.Duration(r.Before), units.Duration(r.After))
	return b.String()
}
