package main

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/traits"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/fit"
	"github.com/pipec-dev/pipec/internal/measure/trust"
	"github.com/pipec-dev/pipec/internal/measure/validate"
)

// table is a Markdown table, and the name by which the docs mark its place. One with no name is only printed.
type table struct{ name, text string }

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func header(titles ...string) string {
	return row(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}

func (s *study) tables(quick bool) ([]table, error) {
	kernels, badKernels := s.kernelTable(func(k *sample) string { return k.class })
	byFamily, badFamilies := s.kernelTable(func(k *sample) string { return k.job.Cluster.Device.Family + ", " + k.class })
	peers, badPeers := s.peerTable()
	tables := []table{
		{"", byFamily}, {"kernels", kernels}, {"headline", s.headlineTable()}, {"sources", s.sourceTable()}, {"peers", peers},
		{"ranges", s.rangeTable()}, {"calibration", s.calibrationTable()}, {"summary", s.summary()}, {"memory", s.memoryTable()}, {"", s.boundTable()},
	}
	if err := errors.Join(badKernels, badFamilies, badPeers); err != nil || quick {
		return tables, err
	}
	deepSeek, badDeepSeek := s.deepSeekTable()
	pangu, badPangu := s.panguTable()
	return append(tables, table{"deepseek", deepSeek}, table{"pangu", pangu}), errors.Join(badDeepSeek, badPangu)
}

// group is some of the runs, scored under each set of constants.
type group struct {
	name                                          string
	prior, fitted, leftOut, calibrated, replanned *validate.Result
}

// groups divides the runs by a key. It leaves out those whose job cannot state what ran.
func (s *study) groups(key func(*outcome) string) []group {
	members := map[string][]outcome{}
	for i := range s.runs {
		if o := &s.runs[i]; len(o.NotStated) == 0 {
			members[key(o)] = append(members[key(o)], *o)
		}
	}
	var all []group
	for _, name := range slices.Sorted(maps.Keys(members)) {
		scored := func(run func(*outcome) validate.Run) *validate.Result {
			var runs []validate.Run
			for i := range members[name] {
				if r := run(&members[name][i]); r.Name != "" {
					runs = append(runs, r)
				}
			}
			return validate.Summarize(runs)
		}
		all = append(all, group{
			name:       name,
			prior:      scored(func(o *outcome) validate.Run { return o.prior }),
			fitted:     scored(func(o *outcome) validate.Run { return o.fitted }),
			leftOut:    scored(func(o *outcome) validate.Run { return o.leftOut }),
			calibrated: scored(func(o *outcome) validate.Run { return o.calibrated }),
			replanned:  scored(func(o *outcome) validate.Run { return o.replanned }),
		})
	}
	return all
}

func together(*outcome) string   { return "all" }
func bySet(o *outcome) string    { return o.Set }
func bySource(o *outcome) string { return o.Source }

func median(s validate.Score) string {
	if s.TimedRuns == 0 {
		return ""
	}
	return units.Percent(s.MedianErrorRatio)
}

func both(s validate.Score) string {
	return units.Percent(s.MedianErrorRatio) + " / " + units.Percent(s.MeanErrorRatio)
}

func pairs(s validate.Score) string { return fmt.Sprintf("%d of %d", s.OrderedPairs, s.Pairs) }

func (s *study) headlineTable() string {
	out := header("Median / mean error", "Runs", "Fitted", "Source left out", "Priors alone", "Plan pairs in order")
	for _, g := range append(s.groups(bySet), s.groups(together)...) {
		out += row(g.name, strconv.Itoa(g.fitted.TimedRuns), both(g.fitted.Score), both(g.leftOut.Score), both(g.prior.Score), pairs(g.fitted.Score))
	}
	return out
}

// summary is the README's.
func (s *study) summary() string {
	all := s.groups(together)[0]
	return fmt.Sprintf("On %d published runs from %d sources, with each source left out of the fit in turn, the step time is **%s off at the median**.\n"+
		"Peak allocated memory is %s off.\n", all.fitted.TimedRuns, len(s.without), median(all.leftOut.Score), units.Percent(all.fitted.Memory[0].MedianErrorRatio))
}

func (s *study) calibrationTable() string {
	all := s.groups(together)[0]
	return header("Median / mean error, calibrated on", "Runs", "Error") +
		row("another plan of the same job", strconv.Itoa(all.replanned.TimedRuns), both(all.replanned.Score)) +
		row("any other run of the source on that device", strconv.Itoa(all.calibrated.TimedRuns), both(all.calibrated.Score))
}

func (s *study) sourceTable() string {
	out := header("Median error", "Runs", "Devices", "Fitted", "Left out", "Calibrated")
	for _, g := range s.groups(bySource) {
		var devices []string
		for _, r := range g.fitted.Runs {
			devices = append(devices, r.Device)
		}
		slices.Sort(devices)
		out += row(g.name, strconv.Itoa(g.fitted.TimedRuns), words(slices.Compact(devices)), median(g.fitted.Score), median(g.leftOut.Score), median(g.calibrated.Score))
	}
	return out
}

func (s *study) peerTable() (string, error) {
	peers, err := validate.ReadPeers(s.path(dataFolder + "peers.csv"))
	if err != nil {
		return "", err
	}
	r := s.groups(together)[0].leftOut
	r.Compare(peers)
	out := header("Median / mean error", "Runs", "Theirs", "pipec, source left out")
	for _, p := range r.Peers {
		out += row(p.Name, strconv.Itoa(p.Runs), both(p.Peer), both(p.Pipec))
	}
	return out, nil
}

// coverage returns the share of cases that lie in the range made without their source, and the ranges' median high end over their low end.
func coverage(cases []trust.Case) (inside, ratio float64) {
	var ratios []float64
	for _, c := range cases {
		others := slices.DeleteFunc(slices.Clone(cases), func(o trust.Case) bool { return o.Source == c.Source })
		low, high := trust.Ends(c.Profile, others)
		ratios = append(ratios, high/low)
		if measured := 1 / (1 + c.LeftOut); low <= measured && measured <= high {
			inside++
		}
	}
	ratio, _, _ = validate.Spread(ratios)
	return inside / float64(len(cases)), ratio
}

func (s *study) rangeTable() string {
	inside, ratio := coverage(s.cases())
	return header("Left-out runs inside their range", "High end over low end, median") + row(units.Percent(inside), fmt.Sprintf("%.2f", ratio))
}

func (s *study) memoryTable() string {
	r, tooBig := s.groups(together)[0].fitted, 0
	out := header("Memory", "Runs", "Median error", "Mean error")
	for _, m := range r.Memory {
		out += row(m.Kind, strconv.Itoa(m.Runs), units.Percent(m.MedianErrorRatio), units.Percent(m.MeanErrorRatio))
	}
	for _, run := range r.Runs {
		if !run.Fits {
			tooBig++
		}
	}
	return out + row("said not to fit", fmt.Sprintf("%d of %d", tooBig, len(r.Runs)), "", "")
}

func (s *study) kernelTable(key func(*sample) string) (string, error) {
	errs := map[string][]float64{}
	for i := range s.kernels {
		k := &s.kernels[i]
		e, err := k.logError(fit.Constants(s.priors, s.unfitted(), k.traits()))
		if err != nil {
			return "", err
		}
		errs[key(k)] = append(errs[key(k)], math.Expm1(e))
	}
	out := header("Measured alone", "Rows", "Median error")
	for _, name := range slices.Sorted(maps.Keys(errs)) {
		middle, _, _ := validate.Spread(errs[name])
		out += row(name, strconv.Itoa(len(errs[name])), units.Percent(middle))
	}
	return out, nil
}

// boundTable lists the fitted constants that sit on a bound for some run, each of which stands for a missing mechanism.
func (s *study) boundTable() string {
	found := map[string]bool{}
	for i := range s.runs {
		job := traits.Of(s.runs[i].Job)
		constants := fit.Constants(s.priors, s.values, job)
		for _, p := range s.priors {
			if v := constants[p.Name]; p.Spread > 0 && job.Meets(p.When) && (v <= p.Min || v >= p.Max) {
				found[row(p.Name, words(job[:2]), number(v))] = true
			}
		}
	}
	return header("On a bound", "For", "Value") + strings.Join(slices.Sorted(maps.Keys(found)), "")
}

func (s *study) runTable() string {
	out := header("Run", "Fitted", "Source left out", "Priors alone", "Host's share", "Memory")
	for _, o := range s.runs {
		r := o.fitted
		out += row(o.Job.Name, units.Change(r.ErrorRatio), units.Change(o.leftOut.ErrorRatio), units.Change(o.prior.ErrorRatio),
			units.Percent(o.profile.HostShare), units.Change(r.PeakErrorRatio+r.ReservedErrorRatio+r.UsedErrorRatio))
	}
	return out
}
