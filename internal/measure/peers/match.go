package peers

import (
	"slices"

	"github.com/pipec-dev/pipec/traces"
)

// Match finds the peers of a timeline's calls, whose clocks must be aligned. neighbours lists
// for each rank those with which it exchanges activations, and is nil where no pipeline is known.
func Match(t *traces.Timeline, neighbours [][]int) Waits {
	w, families := Waits{}, map[family][]*channel{}
	ofRank := make([][]*channel, len(t.Ranks)) // the pipeline's
	for _, c := range channelsOf(t) {
		if c.pipeline && neighbours != nil {
			ofRank[c.rank] = append(ofRank[c.rank], c)
		} else {
			families[c.family] = append(families[c.family], c)
		}
	}
	for f, channels := range families {
		for _, group := range communicators(channels) {
			w.meet(group)
		}
		if f.name == "" && len(channels) <= maxPaired {
			w.pairStrangers(channels)
		}
	}
	for rank, others := range neighbours {
		var theirs []*channel
		for _, other := range others {
			theirs = append(theirs, ofRank[other]...)
		}
		for _, c := range ofRank[rank] {
			w.pair(c, theirs, true)
		}
	}
	return w
}

// maxPaired is the most channels of sends and receives that are each tried against all others.
const maxPaired = 256

// share returns how many of a channel's calls end with one of another's, from 0 to 1. It looks at
// a sample of those that end while both were recorded, since captures start and stop apart.
func share(a, b *channel) float64 {
	const sample = 32
	first, last := b.calls[0], b.calls[len(b.calls)-1]
	within := a.calls[a.calls.after(first.start):a.calls.after(last.end+Together+last.length()/8+1)]
	if a.rank == b.rank || 2*len(within) < min(len(a.calls), len(b.calls)) {
		return 0
	}
	n, met := min(len(within), sample), 0
	for i := range n {
		if c := within[i*len(within)/n]; c.endsWith(b.calls.nearest(c.end)) {
			met++
		}
	}
	return float64(met) / float64(n)
}

// communicators groups the channels whose calls nearly all end together.
func communicators(channels []*channel) (groups [][]*channel) {
	for _, c := range channels {
		i := slices.IndexFunc(groups, func(g []*channel) bool {
			return g[len(g)-1].rank != c.rank && min(share(c, g[0]), share(g[0], c)) >= 0.7
		})
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], c)
	}
	return groups
}

// meet notes, for each transfer of a communicator, the member that came last.
func (w Waits) meet(group []*channel) {
	var members calls
	for _, c := range group[0].calls {
		members = append(members[:0], c)
		last := c
		for _, other := range group[1:] {
			// The test both ways keeps a call out of two transfers that end close together.
			if d := other.calls.nearest(c.end); c.endsWith(d) && group[0].calls.nearest(d.end) == c {
				members = append(members, d)
				if d.start > last.start {
					last = d
				}
			}
		}
		for _, m := range members {
			if len(members) > 1 {
				w.note(m, last)
			}
		}
	}
}

// pairStrangers pairs sends and receives where no pipeline is known. A stage in the middle has half its calls with each neighbour.
func (w Waits) pairStrangers(channels []*channel) {
	for _, c := range channels {
		w.pair(c, slices.DeleteFunc(slices.Clone(channels), func(d *channel) bool { return min(share(c, d), share(d, c)) < 0.3 }), false)
	}
}

// pair matches each call of a channel with those of its partners that end with it. Where the partners are sure, a call that
// ends alone takes the last of theirs to start before its end: a batch may go on for another peer, and gloo's calls for the host.
func (w Waits) pair(c *channel, partners []*channel, sure bool) {
	partners = slices.DeleteFunc(slices.Clone(partners), func(p *channel) bool { return p.group != c.group || p.kind == c.kind && c.kind != "send_recv" })
	for _, own := range c.calls {
		met := false
		for _, p := range partners {
			if d := p.calls.nearest(own.end); own.endsWith(d) && d.start <= own.end {
				w.note(own, d)
				met = true
			}
		}
		for _, p := range partners {
			if met || !sure {
				break
			}
			// Calls on one stream start in the order in which they end.
			i := p.calls.after(own.end)
			if i == len(p.calls) || p.calls[i].start > own.end {
				i--
			}
			if i >= 0 {
				w.note(own, p.calls[i])
			}
		}
	}
}
