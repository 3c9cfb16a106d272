package lift

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// Late is a reason why some ranks keep others waiting.
type Late struct {
	Cause  string  `json:"cause"` // one of those below
	Ranks  []int   `json:"ranks"`
	Excess float64 `json:"excess_ratio"` // over its like; for the data, the spread of a micro-batch's time
	Text   string  `json:"text"`
}

// The causes of lateness.
const (
	SlowDevice = "device"
	SlowHost   = "host"
	SlowLink   = "link"
	UnevenData = "data"
)

// A rank or a link is always late if it is so this often, in at least so many samples.
const (
	Always       = 0.85
	LeastSamples = 8
)

// Lateness names the device and the link that are always slower than their like, and says if the times follow the data.
func (p *Pipeline) Lateness() []Late {
	list := []Late{}
	for _, find := range []func() (Late, bool){p.slowDevice, p.slowLink, p.unevenData} {
		if late, ok := find(); ok && !p.simulated {
			list = append(list, late)
		}
	}
	return list
}

func (p *Pipeline) id(worker int) int { return p.trace.Ranks[p.steps[0].workers[worker].rank].ID }

// slowDevice finds the rank whose actions are nearly all longer than the same ones in the other pipelines.
func (p *Pipeline) slowDevice() (worst Late, found bool) {
	busy := p.busy()
	for place := range p.ranks {
		var copies []time.Duration
		for w := place; w < len(busy); w += p.ranks {
			copies = append(copies, busy[w])
		}
		n, over := excess(copies)
		if over < max(noticeable, worst.Excess) {
			continue
		}
		slow, longer, all := n*p.ranks+place, 0, 0
		for _, s := range p.steady() {
			for i, piece := range s.workers[slow].pieces {
				var others []time.Duration
				for w := place; w < len(busy); w += p.ranks {
					if w != slow && i < len(s.workers[w].pieces) {
						others = append(others, s.workers[w].pieces[i].time)
					}
				}
				all++
				if piece.time > median(others) {
					longer++
				}
			}
		}
		if all >= LeastSamples && float64(longer) >= Always*float64(all) {
			worst, found = Late{SlowDevice, []int{p.id(slow)}, over, fmt.Sprintf(
				"Rank %d is always late: %d of its %d actions are longer than on the other ranks of its stage, by %s in all. Check that device and its host.",
				p.id(slow), longer, all, units.Percent(over))}, true
		}
	}
	return worst, found
}

// slowLink finds the two ranks whose transfers nearly all take twice as long as their like. Links inside a node
// and between nodes differ by design, so a link is compared with the same one in the other pipelines, if there are any.
func (p *Pipeline) slowLink() (worst Late, found bool) {
	var pairs [][2]int
	times, likes := map[[2]int][]time.Duration{}, map[int][][2]int{}
	for _, s := range p.steady() {
		for _, l := range p.links(s) {
			pair := [2]int{min(l.from.worker, l.to.worker), max(l.from.worker, l.to.worker)}
			if d, ok := s.workers[l.to.worker].transfers[l.input]; ok {
				if times[pair] == nil {
					pairs = append(pairs, pair)
				}
				times[pair] = append(times[pair], d)
			}
		}
	}
	for _, pair := range pairs {
		like := min(p.copies-1, 1) * (pair[0] % p.ranks)
		likes[like] = append(likes[like], pair)
	}
	for like := range p.ranks {
		var medians []time.Duration
		for _, pair := range likes[like] {
			medians = append(medians, median(times[pair]))
		}
		if len(medians) < 2 {
			continue
		}
		n, over := excess(medians)
		pair, usual := likes[like][n], time.Duration(float64(medians[n])/(1+over))
		longer := slices.DeleteFunc(slices.Clone(times[pair]), func(d time.Duration) bool { return d < usual*3/2 })
		if all := len(times[pair]); over >= max(1, worst.Excess) && medians[n]-usual > clockNoise && all >= LeastSamples && float64(len(longer)) >= Always*float64(all) {
			a, b := p.id(pair[0]), p.id(pair[1])
			worst, found = Late{SlowLink, []int{a, b}, over, fmt.Sprintf("The link between ranks %d and %d is always slow: a transfer takes %s on it, and %s on its like.",
				a, b, units.Duration(medians[n]), units.Duration(usual))}, true
		}
	}
	return worst, found
}

// unevenData tests whether a micro-batch whose forward is long has a long backward too. "Understanding Stragglers in Large
// Model Training Using What-if Analysis" (OSDI 2025) takes a correlation of 0.9 for uneven sequence lengths.
func (p *Pipeline) unevenData() (Late, bool) {
	var ff, bb, fb, n float64
	for first := 0; first < p.ranks*p.copies; first += p.ranks {
		var forwards, backwards [][]time.Duration
		for _, s := range p.steady() {
			t := p.tabulate(s.workers[first : first+p.ranks])
			forwards, backwards = append(forwards, t[traces.Forward]...), append(backwards, t[traces.Backward]...)
		}
		for stage := range p.stages {
			f, b := deviations(forwards, stage), deviations(backwards, stage)
			for i := range f {
				ff, bb, fb, n = ff+f[i]*f[i], bb+b[i]*b[i], fb+f[i]*b[i], n+1
			}
		}
	}
	spread, correlation := math.Sqrt(ff/n), fb/math.Sqrt(ff*bb)
	return Late{UnevenData, []int{}, spread, fmt.Sprintf("The lateness follows the data: a micro-batch's forward varies by %s, and its backward with it "+
		"(correlation %.2f). Pack the sequences by cost.", units.Percent(spread), correlation)}, n >= 2*LeastSamples && spread > noticeable && correlation >= 0.9
}

// deviations returns by what share each time in a column is over the column's mean.
func deviations(rows [][]time.Duration, column int) []float64 {
	var sum float64
	for _, row := range rows {
		sum += float64(row[column])
	}
	list := make([]float64, len(rows))
	for i, row := range rows {
		list[i] = change(float64(row[column]), sum/float64(len(rows)))
	}
	return list
}
