package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/validate"
)

// table is a Markdown table, and the name by which the docs mark its place.
type table struct{ name, text string }

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func header(titles ...string) string {
	return row(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}

func number(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

func (s *study) tables() ([]table, error) {
	headline, badHeadline := s.headlineTable()
	deepSeek, badDeepSeek := s.deepSeekTable()
	pangu, badPangu := s.panguTable()
	weak, badWeak := s.weakTable()
	return []table{
		{"headline", headline}, {"errors", s.errorTable()}, {"memory", s.memoryTable()}, {"worst", s.worstTable()},
		{"weak", weak}, {"deepseek", deepSeek}, {"pangu", pangu}, {"constants", s.constantTable()},
	}, errors.Join(badHeadline, badDeepSeek, badPangu, badWeak)
}

// group is some of the runs, scored under each set of constants.
type group struct {
	name                   string
	sources                int
	alone                  bool // the family of one of them has a single source
	prior, fitted, leftOut *validate.Result
}

// groups divides the runs by a key, and leaves out those whose key is empty.
func (s *study) groups(key func(*outcome) string) []group {
	members := map[string][]outcome{}
	for i := range s.runs {
		if k := key(&s.runs[i]); k != "" {
			members[k] = append(members[k], s.runs[i])
		}
	}
	var all []group
	for _, name := range slices.Sorted(maps.Keys(members)) {
		var prior, fitted, leftOut []validate.Run
		sources, alone := map[string]bool{}, false
		for _, o := range members[name] {
			prior, fitted, leftOut = append(prior, o.prior), append(fitted, o.fitted), append(leftOut, o.leftOut)
			sources[source(o.job)], alone = true, alone || o.alone
		}
		all = append(all, group{name, len(sources), alone, validate.Summarize(prior), validate.Summarize(fitted), validate.Summarize(leftOut)})
	}
	return all
}

func together(*outcome) string   { return "All runs" }
func byDevice(o *outcome) string { return o.job.Cluster.Device.Name }
func bySource(o *outcome) string { return source(o.job) }

func severalSources(o *outcome) string {
	if o.alone {
		return ""
	}
	return "Families with several sources"
}

// bySourceOnDevice leaves out the runs of a device that has one source, as those are a group already.
func (s *study) bySourceOnDevice(o *outcome) string {
	for i := range s.runs {
		if other := &s.runs[i]; byDevice(other) == byDevice(o) && bySource(other) != bySource(o) {
			return byDevice(o) + ", " + bySource(o)
		}
	}
	return ""
}

// fitted is all the runs with the fitted constants, beside the peers.
func (s *study) fitted() (*validate.Result, error) {
	peers, err := validate.ReadPeers(s.path(runsFolder + "/peers.csv"))
	if err != nil {
		return nil, err
	}
	r := s.groups(together)[0].fitted
	r.Compare(peers)
	return r, nil
}

var scoreTitles = []string{"Runs", "Median error", "Mean error", "Worst", "Plan pairs in order"}

func scoreRow(name string, runs int, s validate.Score) string {
	return row(name, strconv.Itoa(runs), units.Percent(s.MedianErrorRatio), units.Percent(s.MeanErrorRatio),
		units.Percent(s.MaxErrorRatio), fmt.Sprintf("%d of %d", s.OrderedPairs, s.Pairs))
}

func (s *study) headlineTable() (string, error) {
	r, err := s.fitted()
	if err != nil {
		return "", err
	}
	out := header(append([]string{"Step time"}, scoreTitles...)...) + scoreRow("pipec", len(r.Runs), r.Score)
	for _, p := range r.Peers {
		out += scoreRow(p.Name, p.Runs, p.Peer) + scoreRow("pipec on "+p.Name+"'s runs", p.Runs, p.Pipec)
	}
	return out, nil
}

func (s *study) weakTable() (string, error) {
	jobs, err := s.load(runsFolder + "/weak")
	if err != nil {
		return "", err
	}
	for i, job := range jobs {
		jobs[i] = s.with(job, family(job))
	}
	r, err := validate.Compile(context.Background(), jobs)
	if err != nil {
		return "", err
	}
	return header(append([]string{"Never fitted to"}, scoreTitles...)...) + scoreRow("`weak/`", len(jobs), r.Score), nil
}

func (s *study) errorTable() string {
	both := func(r *validate.Result) string {
		return units.Percent(r.MedianErrorRatio) + " / " + units.Percent(r.MeanErrorRatio)
	}
	out := header("Median / mean error", "Runs", "Fitted", "Source left out", "Priors alone")
	for _, g := range slices.Concat(s.groups(together), s.groups(severalSources), s.groups(byDevice), s.groups(s.bySourceOnDevice)) {
		out += row(g.name, strconv.Itoa(len(g.fitted.Runs)), both(g.fitted), both(g.leftOut), both(g.prior))
	}
	return out
}

func (s *study) memoryTable() string {
	out := header("Peak memory", "Runs", "Mean error", "Lowest", "Highest")
	for _, g := range s.groups(bySource) {
		var errs []float64
		for _, r := range g.fitted.Runs {
			if r.MeasuredPeakBytes > 0 {
				errs = append(errs, r.PeakErrorRatio)
			}
		}
		if errs != nil {
			out += row(g.name+" runs", strconv.Itoa(len(errs)), units.Percent(g.fitted.MeanPeakErrorRatio), units.Change(slices.Min(errs)), units.Change(slices.Max(errs)))
		}
	}
	return out
}

// miss is the error from which a run is listed by name.
const miss = 0.15

func (s *study) worstTable() string {
	out := header("Over 15% off", "Error")
	for _, o := range s.runs {
		if e := o.fitted.ErrorRatio; e > miss || e < -miss {
			out += row("`"+o.job.Name+"`", units.Change(e))
		}
	}
	return out
}

func (s *study) constantTable() string {
	families := slices.Sorted(maps.Keys(s.priors))
	cells := map[string][]string{}
	for i, family := range families {
		for k, p := range s.priors[family] {
			if cells[p.Name] == nil {
				cells[p.Name] = make([]string, len(families))
			}
			cells[p.Name][i] = number(p.Value) + " → " + number(s.values[family][k])
		}
	}
	out := header(append([]string{"Prior → fitted"}, families...)...)
	for _, name := range slices.Sorted(maps.Keys(cells)) {
		out += row(append([]string{"`" + name + "`"}, cells[name]...)...)
	}
	return out
}

func (s *study) runTable() string {
	out := header("Run", "Fitted", "Source left out", "Priors alone")
	for _, o := range s.runs {
		out += row(o.job.Name, units.Change(o.fitted.ErrorRatio), units.Change(o.leftOut.ErrorRatio), units.Change(o.prior.ErrorRatio))
	}
	return out
}
