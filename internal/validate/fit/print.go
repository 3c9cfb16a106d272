package main

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/units"
	"github.com/pipec-dev/pipec/internal/validate"
)

// scores is the errors of some runs under each set of constants.
type scores struct {
	runs, sources          int
	alone                  bool // the family of one of them has a single source
	prior, fitted, leftOut validate.Score
}

// scoresBy groups runs by a key, and leaves out those whose key is empty.
func scoresBy(runs []outcome, key func(*outcome) string) map[string]scores {
	groups := map[string][]outcome{}
	for i := range runs {
		if k := key(&runs[i]); k != "" {
			groups[k] = append(groups[k], runs[i])
		}
	}
	all := map[string]scores{}
	for k, group := range groups {
		var prior, fitted, leftOut []validate.Run
		sources, alone := map[string]bool{}, false
		for _, o := range group {
			prior, fitted, leftOut = append(prior, o.prior), append(fitted, o.fitted), append(leftOut, o.leftOut)
			sources[source(o.job)], alone = true, alone || o.alone
		}
		all[k] = scores{len(group), len(sources), alone, validate.Summarize(prior).Score, validate.Summarize(fitted).Score, validate.Summarize(leftOut).Score}
	}
	return all
}

func byDevice(o *outcome) string { return o.job.Cluster.Device.Name }

// groupings are the rows of the table of errors.
var groupings = []func(*outcome) string{
	func(*outcome) string { return "All runs" },
	func(o *outcome) string {
		if o.alone {
			return ""
		}
		return "Families with several sources"
	},
	byDevice,
	func(o *outcome) string { return byDevice(o) + ", " + source(o.job) },
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func header(titles ...string) string {
	return row(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}

// text is the constants and the errors, as Markdown tables.
func (f *findings) text(each bool) string {
	out := header("Family", "Constant", "Prior", "Spread", "Fitted")
	for _, family := range slices.Sorted(maps.Keys(f.fitted)) {
		for k, p := range f.priors[family] {
			out += row(family, "`"+p.Name+"`", number(p.Value), number(p.spread), number(f.fitted[family][k]))
		}
	}
	both := func(s validate.Score) string {
		return units.Percent(s.MedianErrorRatio) + " / " + units.Percent(s.MeanErrorRatio)
	}
	out += "\n" + header("Median / mean error", "Runs", "Priors", "Fitted", "Source left out")
	for _, key := range groupings {
		groups := scoresBy(f.runs, key)
		for _, name := range slices.Sorted(maps.Keys(groups)) {
			s := groups[name]
			out += row(name, strconv.Itoa(s.runs), both(s.prior), both(s.fitted), both(s.leftOut))
		}
	}
	if each {
		out += "\n" + header("Run", "Priors", "Fitted", "Source left out")
		for _, o := range f.runs {
			out += row(o.job.Name, units.Change(o.prior.ErrorRatio), units.Change(o.fitted.ErrorRatio), units.Change(o.leftOut.ErrorRatio))
		}
	}
	return out
}

func number(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }
