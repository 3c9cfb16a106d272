package lift

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// place locates a piece in a step.
type place struct{ worker, piece int }

// link is an input that crosses ranks.
type link struct {
	from, to    place
	sent, input message
}

func (s *step) at(p place) *piece { return &s.workers[p.worker].pieces[p.piece] }

// links lists the inputs that cross ranks, in the order of the pieces that read them.
func (p *Pipeline) links(s *step) []link {
	var links []link
	outputs, read := map[message]place{}, map[message]bool{}
	for first := 0; first < len(s.workers); first += p.ranks {
		clear(outputs)
		clear(read)
		for w := first; w < first+p.ranks; w++ {
			for i := range s.workers[w].pieces {
				for work := range s.workers[w].pieces[i].works {
					if at, ok := outputs[messageOf(work)]; work.Phase != traces.Dw && (!ok || !s.at(at).sends) {
						outputs[messageOf(work)] = place{w, i}
					}
				}
			}
		}
		for w := first; w < first+p.ranks; w++ {
			for i := range s.workers[w].pieces {
				for work := range s.workers[w].pieces[i].works {
					sent, reads := p.source(work)
					if from, ok := outputs[sent]; reads && ok && from.worker != w && !read[sent] {
						links, read[sent] = append(links, link{from, place{w, i}, sent, messageOf(work)}), true
					}
				}
			}
		}
	}
	return links
}

// meetings lists the chores that workers do together.
func (p *Pipeline) meetings(s *step) [][]member {
	type key struct {
		name          string
		after         bool
		repeat, group int
	}
	var meetings [][]member
	index := map[key]int{}
	for w := range s.workers {
		for side, chores := range [][]chore{s.workers[w].before, s.workers[w].after} {
			repeats := map[string]int{}
			for i := range chores {
				c := &chores[i]
				k := key{c.name, side == 1, repeats[c.name], [...]int{alone: w, sameStage: w % p.ranks, samePipeline: w / p.ranks, everyone: 0}[c.meets]}
				if _, ok := index[k]; !ok {
					index[k], meetings = len(meetings), append(meetings, nil)
				}
				meetings[index[k]] = append(meetings[index[k]], member{w, c})
				repeats[c.name]++
			}
		}
	}
	return meetings
}

type member struct {
	worker int
	*chore
}

func lastToCome(members []member) member {
	return slices.MaxFunc(members, func(a, b member) int { return cmp.Compare(a.start, b.start) })
}

// timeChores takes the waiting out of each collective: data moves only once its last member has come.
func (p *Pipeline) timeChores(s *step) {
	for _, members := range p.meetings(s) {
		last := lastToCome(members).start
		for _, m := range members {
			m.time = max(m.end-last, 0)
		}
	}
}

// timeTransfers pairs each receive with its send, and takes the waiting out of it in the same way.
func (p *Pipeline) timeTransfers() {
	links, received, late := 0, 0, 0
	for _, s := range p.steps {
		for _, l := range p.links(s) {
			links++
			receive, ok := s.workers[l.to.worker].receives[l.input]
			send := s.workers[l.from.worker].sends[l.sent]
			if !ok {
				continue
			}
			received++
			if l.to.piece == 0 || receive.start+clockNoise >= s.at(place{l.to.worker, l.to.piece - 1}).End {
				late++
			}
			ready := max(receive.start, s.at(l.from).End, send.start)
			s.workers[l.to.worker].transfers[l.input] = max(receive.end-ready, 0)
		}
	}
	p.recorded = received > links/2
	p.blocking = p.recorded && late > received*9/10
	p.blockingSends = p.recorded && p.sendsBlock()
	if p.blockingSends {
		p.assume("a rank computes nothing while its send moves data")
	}
	switch {
	case !p.recorded:
		for _, s := range p.steps {
			for _, w := range s.workers {
				clear(w.transfers)
			}
		}
		return
	case p.blocking:
		p.assume("a transfer takes from when both its ends are ready until its receive ends, and the receiver does nothing else meanwhile")
	default:
		p.assume("a transfer takes from when both its ends are ready until its receive ends, and runs beside compute")
	}
	if received < links {
		p.warn("%d of %d transfers have no recorded receive, and take no time", links-received, links)
	}
}

// clockNoise is how far out of order two times may be through rounding alone.
const clockNoise = 50 * time.Microsecond

// align moves the clocks of workers that seem to read an input before it was made. As in NTP,
// the least delay from a neighbour and the least delay to it are taken to be the same.
// Clocks that break no causality are left alone: what they are off by is less than a transfer.
func (p *Pipeline) align(s *step) {
	least := make([]map[int]time.Duration, len(s.workers))
	first := slices.Repeat([]int{len(s.workers)}, len(s.workers)) // of the workers that each hears from
	observe := func(from, to int, delay time.Duration) {
		first[to] = min(first[to], from)
		if least[from] == nil {
			least[from] = map[int]time.Duration{}
		}
		if old, ok := least[from][to]; !ok || delay < old {
			least[from][to] = delay
		}
	}
	for _, l := range p.links(s) {
		observe(l.from.worker, l.to.worker, s.at(l.to).Start-s.at(l.from).End)
	}
	// Copies of the pipeline are tied by a collective, whose members end together.
	for _, members := range p.meetings(s) {
		for _, m := range members[1:] {
			if hub := members[0]; m.meets == sameStage && m.worker%p.ranks == 0 {
				length := min(m.end-m.start, hub.end-hub.start)
				observe(hub.worker, m.worker, m.end-hub.end+length)
				observe(m.worker, hub.worker, hub.end-m.end+length)
			}
		}
	}
	offsets := make([]time.Duration, len(s.workers))
	for w := 1; w < len(s.workers); w++ {
		other := first[w]
		if other >= w {
			continue
		}
		out, hasOut := least[w][other]
		in, out := least[other][w]-offsets[other], out+offsets[other]
		if !hasOut {
			offsets[w] = max(-in, 0)
		} else if min(in, out) < -clockNoise {
			offsets[w] = (out - in) / 2
			p.checkNeighbours(&s.workers[other], &s.workers[w], in+out)
		}
	}
	earliest := slices.Min(offsets)
	for w, offset := range offsets {
		s.workers[w].shift(offset - earliest)
		p.aligned = max(p.aligned, offset.Abs())
	}
}

// checkNeighbours warns if a round trip between two workers is too early by most of a forward and a backward, which no clock explains.
func (p *Pipeline) checkNeighbours(a, b *worker, roundTrip time.Duration) {
	var lengths []time.Duration
	for _, piece := range b.pieces {
		lengths = append(lengths, piece.time)
	}
	if !p.strangers && roundTrip < -mean(lengths)*3/2 {
		p.strangers = true
		p.warn("ranks %d and %d do not wait for each other as neighbours in a pipeline do, so the replay may be of a pipeline that never ran. "+
			"Where a trace names no stages, each rank is taken as one: if these hold the same stage, record it, in markers such as PP:2F5 or a CSV's column stage",
			p.trace.Ranks[a.rank].ID, p.trace.Ranks[b.rank].ID)
	}
}

func (w *worker) shift(by time.Duration) {
	w.offset = by
	for i := range w.pieces {
		w.pieces[i].Start += by
		w.pieces[i].End += by
	}
	for c := range w.chores {
		c.interval = c.shifted(by)
	}
	for _, transfers := range []map[message]interval{w.sends, w.receives} {
		for m, t := range transfers {
			transfers[m] = t.shifted(by)
		}
	}
}

func (p *Pipeline) noteAlignment() {
	if p.aligned > 0 {
		p.assume("some ranks seem to read an input before it was made, so their clocks are moved, by up to %s", units.Duration(p.aligned))
	}
}
