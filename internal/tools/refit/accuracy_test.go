package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
)

// page is docs/accuracy.md.
type page struct {
	*testing.T
	text string
}

// stated returns the numbers in the row of a table that has the given name, with percentages as ratios.
func (p page) stated(name string) []float64 {
	p.Helper()
	_, rest, found := strings.Cut(p.text, "\n| "+name+" |")
	if !found {
		p.Fatalf("%s has no row %q", docsFile, name)
	}
	line, _, _ := strings.Cut(rest, "\n")
	var numbers []float64
	for _, m := range regexp.MustCompile(`([\d.]+)(%?)`).FindAllStringSubmatch(line, -1) {
		v, err := strconv.ParseFloat(m[1], 64)
		if err != nil {
			p.Fatal(err)
		}
		if m[2] != "" {
			v /= 100
		}
		numbers = append(numbers, v)
	}
	return numbers
}

func (p page) atMost(what string, got, limit float64) {
	p.Helper()
	if got > limit {
		p.Errorf("%s is %.2f%%, over %.2f%%. If that is meant, run `go run ./internal/tools/refit -write`.", what, 100*got, 100*limit)
	}
}

// rounding is the most that a figure in the docs can be short of the true one.
const rounding = 0.00051

func TestAccuracyIsAsTheDocsState(t *testing.T) {
	if testenv.Race() {
		t.Skip("the race detector makes the 105 replays take minutes; the tests of package validate race the same code")
	}
	data, err := os.ReadFile(testenv.Root(docsFile))
	if err != nil {
		t.Fatal(err)
	}
	s, err := newStudy(testenv.Root())
	if err != nil {
		t.Fatal(err)
	}
	err = s.each(func(o *outcome) error {
		err := errors.Join(o.compile(o.job, &o.fitted), o.compile(s.with(o.job, fold(o.job)), &o.leftOut))
		o.prior = o.leftOut // that column is not checked
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	p := page{t, strings.ReplaceAll(string(data), "\r\n", "\n")}
	p.checkHeadline(s)
	p.checkGroups(s)
	for name, aim := range map[string]float64{"b200": 0.03, "zb": 0.08} {
		groups := s.groups(bySource)
		r := groups[slices.IndexFunc(groups, func(g group) bool { return g.name == name })].fitted
		p.atMost("the error in memory on the "+name+" runs", r.MeanPeakErrorRatio, min(aim, p.stated(name + " runs")[1]+rounding))
	}
}

func (p page) checkHeadline(s *study) {
	r, err := s.fitted()
	if err != nil {
		p.Fatal(err)
	}
	stated := p.stated("pipec") // runs, median, mean, worst, pairs in order, pairs
	if len(r.Runs) != int(stated[0]) || r.Pairs != int(stated[5]) || r.OrderedPairs < int(stated[4]) || 10*r.OrderedPairs < 9*r.Pairs {
		p.Errorf("%d runs, and %d of %d pairs in order; the docs say %v, and the aim is 90%%", len(r.Runs), r.OrderedPairs, r.Pairs, stated)
	}
	p.atMost("the median error", r.MedianErrorRatio, min(0.05, stated[1]+rounding))
	p.atMost("the mean error", r.MeanErrorRatio, min(0.08, stated[2]+rounding))
	p.atMost("the worst error", r.MaxErrorRatio, stated[3]+rounding)
	for _, peer := range r.Peers {
		p.atMost("the median error beside "+peer.Name, peer.Pipec.MedianErrorRatio, peer.Peer.MedianErrorRatio)
		p.atMost("the mean error beside "+peer.Name, peer.Pipec.MeanErrorRatio, peer.Peer.MeanErrorRatio)
	}
}

func (p page) checkGroups(s *study) {
	several := s.groups(severalSources)
	p.atMost("the left-out median", several[0].leftOut.MedianErrorRatio, 0.065)
	for _, g := range append(several, s.groups(byDevice)...) {
		stated := p.stated(g.name) // runs, then the median and mean of each column
		p.atMost(g.name+": the median error", g.fitted.MedianErrorRatio, stated[1]+rounding)
		p.atMost(g.name+": the mean error", g.fitted.MeanErrorRatio, stated[2]+rounding)
		p.atMost(g.name+": the left-out median", g.leftOut.MedianErrorRatio, stated[3]+rounding)
		p.atMost(g.name+": the left-out mean", g.leftOut.MeanErrorRatio, stated[4]+rounding)
	}
}

func TestReportsStateWhatTheDocsDo(t *testing.T) {
	docs, err := os.ReadFile(testenv.Root(docsFile))
	if err != nil {
		t.Fatal(err)
	}
	table, err := os.ReadFile(testenv.Root(accuracyFile))
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range strings.Fields(string(table))[1:] {
		cells := strings.Split(line, ",")
		stated := page{t, string(docs)}.stated(cells[0])
		for column, want := range map[int]float64{1: stated[0], 3: stated[1], 4: stated[3]} {
			if got, _ := strconv.ParseFloat(cells[column], 64); math.Abs(got-want) > 1e-9 {
				t.Errorf("%s has %s, and the docs %v", accuracyFile, line, stated)
			}
		}
	}
}

// Runs made with known constants must lead the fit to them, whatever one wild run says.
func TestFitRecoversKnownConstants(t *testing.T) {
	all, err := priors()
	if err != nil {
		t.Fatal(err)
	}
	free := slices.DeleteFunc(all["ampere"], func(p prior) bool { return p.Name != "sustained_clock" && p.Name != "vector_efficiency" })
	free[0].spread, free[1].spread = 0.3, 0.3
	truth := []float64{0.8, 0.55}
	var jobs []*spec.Job
	for i := range 24 {
		job, err := spec.Parse(fmt.Sprintf("source%d-run", i), fmt.Appendf(nil, `
model: {layers: 4, hidden: %d, heads: 16, ffn: %[1]d, vocab: 1024}
training: {seq: 2048, global_batch: 8, micro_batch: 8, flash_attention: %t}
cluster: {device: a100-80g, devices: 1}
passes: {schedule: 1f1b, recompute: none, swap: none}`, 1024*(1+i/2), i%2 == 0))
		if err != nil {
			t.Fatal(err)
		}
		e, err := planner.Fresh().Estimate(with(job, free, truth))
		if err != nil {
			t.Fatal(err)
		}
		job.Measured.StepTime = e.StepTime
		jobs = append(jobs, job)
	}
	jobs[11].Measured.StepTime *= 3
	got, err := solve(jobs, free)
	if err != nil || math.Abs(got[0]-truth[0]) > 0.02 || math.Abs(got[1]-truth[1]) > 0.02 {
		t.Errorf("got %v, want %v (%v)", got, truth, err)
	}
}
