package cause

import (
	"cmp"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// Story is a class of wait with its reason.
type Story struct {
	Class  traces.WaitClass
	Reason string
}

func (s Story) String() string { return s.Class.String() + ": " + s.Reason }

// Story returns the story of a wait.
func (c *Teller) Story(w traces.Wait) Story { return Story{w.Class, c.Reason(w)} }

// Group is all the waits with one story.
type Group struct {
	Story
	Mean    time.Duration // that the mean device loses
	Count   int
	Largest traces.Wait
}

// Groups gathers every wait of the timeline by its story, the costliest first.
func (c *Teller) Groups(why *traces.Explanation) []Group {
	type source struct {
		class traces.WaitClass
		heavy bool
		rank  uint16
		op    int32
	}
	var groups []Group
	var totals []float64
	byStory, bySource, devices := map[Story]int{}, map[source]int{}, 0.0
	for rank, r := range c.t.Ranks {
		n := float64(max(r.Devices, 1))
		devices += n
		for _, w := range why.Waits(rank, r.Begin, r.Begin+c.t.Step) {
			from := source{w.Class, w.Heavy, w.Origin.Rank, -1}
			if w.Origin != traces.None {
				from.op = c.t.Span(w.Origin).Op
			}
			i, known := bySource[from] // saves wording each of a large job's many waits
			if !known {
				story := c.Story(w)
				i, known = byStory[story]
				if !known {
					i, groups, totals = len(groups), append(groups, Group{Story: story}), append(totals, 0)
				}
				byStory[story], bySource[from] = i, i
			}
			g := &groups[i]
			g.Count++
			totals[i] += n * float64(w.End-w.Start)
			if w.End-w.Start > g.Largest.End-g.Largest.Start {
				g.Largest = w
			}
		}
	}
	for i := range groups {
		groups[i].Mean = time.Duration(totals[i] / devices)
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(b.Mean, a.Mean) })
	return groups
}
