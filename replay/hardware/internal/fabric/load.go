package fabric

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/mathext"
)

// classesKept is how many of the fullest classes of each tier and direction a load lists.
const classesKept = 4

// Load is what a transfer's pace, and its effect on other transfers, depend on.
type Load struct {
	Busiest     float64 // the busy time of the fullest link
	BusiestPort float64 // and of the fullest port of a NIC
	Classes     []Class
}

// Class is all the links into, or all those out of, one segment or pod.
type Class struct {
	ID   int // dense, and the same in every load of a fabric
	Busy float64
}

// Load sums up the tally.
func (t *Tally) Load() Load {
	var load Load
	for u := range t.uses(false) {
		load.Busiest = max(load.Busiest, u.Busy)
		if u.tier == portTier {
			load.BusiestPort = max(load.BusiestPort, u.Busy)
		}
	}
	for tier, direction := range allSides {
		busiest := t.busiestCounted(tier, direction)
		load.Busiest = max(load.Busiest, busiest)
		if tier == portTier {
			load.BusiestPort = max(load.BusiestPort, busiest)
		} else {
			load.Classes = append(load.Classes, t.fullestClasses(tier, direction)...)
		}
	}
	return load
}

// lottery is a number of links that each draw from the same connections.
type lottery struct {
	connections, chance float64 // that a link gets each one
	base, each          float64 // a link's busy time with none, and for each that it gets
	links               float64
}

// busiestCounted returns the busy time of the fullest link, where connections were only
// counted. A planner deals them out evenly. Under a hash each link's number is binomial,
// and the answer is the median of the largest.
func (t *Tally) busiestCounted(tier tier, direction int) float64 {
	var lotteries []lottery
	index := map[lottery]int{}
	var dealt, most float64
	s := &t.sides[tier][direction]
	for _, i := range s.touched {
		b, h := &s.bundles[i], t.f.health(tier, i)
		if b.counted == 0 || h.live == 0 {
			continue
		}
		n := max(1, math.Round(b.counted*b.counted/b.squares)) // equal connections with the same variance
		rate, links := t.f.rate[tier], float64(h.live)
		dealt = max(dealt, (b.spread/h.sum+math.Ceil(n/h.sum)*b.counted/n)/rate)
		if t.f.Routing != "ecmp" {
			continue
		}
		// Rounding makes bundles that differ only in the order of their sums equal.
		round := func(bytes float64) float64 { return float64(float32(bytes / (rate * h.slowest))) }
		l := lottery{connections: n, chance: 1 / links, base: round(b.spread / links), each: round(b.counted / n)}
		if _, ok := index[l]; !ok {
			index[l], lotteries = len(lotteries), append(lotteries, l)
		}
		lotteries[index[l]].links += links
		most = max(most, l.base+n*l.each)
	}
	least := 0.0
	for most-least > 1e-4*most {
		if mid := (least + most) / 2; noneAbove(lotteries, mid) < 0.5 {
			least = mid
		} else {
			most = mid
		}
	}
	return max(most, dealt)
}

// noneAbove returns the chance that no link is busy for longer than limit.
func noneAbove(lotteries []lottery, limit float64) float64 {
	chance := 1.0
	for _, l := range lotteries {
		switch k := math.Floor((limit - l.base) / l.each); {
		case k < 0:
			return 0
		case k < l.connections: // the binomial's distribution function
			chance *= math.Pow(mathext.RegIncBeta(l.connections-k, k+1, 1-l.chance), l.links)
		}
	}
	return chance
}

func (t *Tally) fullestClasses(tier tier, direction int) []Class {
	f := t.f
	bundles, first := f.rails*f.Ports, 0
	if tier == coreTier {
		bundles, first = f.sets, f.segments
	}
	s := &t.sides[tier][direction]
	seen := map[int]bool{}
	var classes []Class
	for _, i := range s.touched {
		if place := i / bundles; !seen[place] {
			seen[place] = true
			var bytes, rate float64
			for j := place * bundles; j < (place+1)*bundles; j++ {
				bytes, rate = bytes+s.bundles[j].bytes(), rate+f.health(tier, j).sum*f.rate[tier]
			}
			classes = append(classes, Class{ID: 2*(first+place) + direction, Busy: bytes / rate})
		}
	}
	slices.SortFunc(classes, func(a, b Class) int { return cmp.Or(cmp.Compare(float32(b.Busy), float32(a.Busy)), a.ID-b.ID) })
	return classes[:min(len(classes), classesKept)]
}

// Bias returns the standard deviation of the bytes on a ToR's uplinks over their mean, averaged over the ToRs by their bytes.
func (t *Tally) Bias() float64 {
	s := &t.sides[torTier][up]
	var deviation, total float64 // of each ToR, times its live links
	for _, i := range s.touched {
		b, links := &s.bundles[i], float64(t.f.health(torTier, i).live)
		total += b.bytes()
		switch {
		case b.followed > 0:
			var squares float64
			for _, bytes := range t.linksOf(torTier, up, i) {
				squares += bytes * bytes
			}
			deviation += math.Sqrt(max(0, links*squares-b.followed*b.followed))
		case b.counted == 0 || links == 0:
		case t.f.Routing == "ecmp":
			deviation += math.Sqrt(b.squares * (links - 1))
		default: // some links have one connection more than the others
			size := b.squares / b.counted
			_, more := math.Modf(math.Round(b.counted/size) / links)
			deviation += links * size * math.Sqrt(more*(1-more))
		}
	}
	if total == 0 {
		return 0
	}
	return deviation / total
}
