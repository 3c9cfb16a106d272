// Package cause puts the causes of a timeline's waits into words, for the viewer, the traces and the page.
package cause

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// Teller words the waits of one timeline. It is safe for concurrent use.
type Teller struct {
	t     *traces.Timeline
	work  [][]time.Duration          // of each rank's actions: their lengths, less the bubbles inside them
	usual map[likeness]time.Duration // the median of that
}

// likeness is what comparable actions have in common. A rank or a stage of -1 stands for all.
type likeness struct {
	rank, stage int32
	phase, with traces.Phase
}

// New returns a teller, given every bubble of the timeline by rank and time.
func New(t *traces.Timeline, bubbles []traces.Wait) *Teller {
	c := &Teller{t: t, work: make([][]time.Duration, len(t.Ranks)), usual: map[likeness]time.Duration{}}
	for rank, r := range t.Ranks {
		for _, a := range r.Actions {
			c.work[rank] = append(c.work[rank], a.End-a.Start)
		}
	}
	for _, w := range bubbles {
		if r := &t.Ranks[w.Rank]; r.ActionAt(w.Start) >= 0 {
			i := r.ActionAt(w.Start)
			c.work[w.Rank][i] -= min(w.End, r.Actions[i].End) - w.Start
		}
	}
	all := map[likeness][]time.Duration{}
	for rank, r := range t.Ranks {
		for i, a := range r.Actions {
			for _, k := range [...]likeness{{int32(rank), -1, a.Phase, a.With.Phase}, {-1, a.Stage, a.Phase, a.With.Phase}} {
				all[k] = append(all[k], c.work[rank][i])
			}
		}
	}
	for k, list := range all {
		slices.Sort(list)
		c.usual[k] = list[(len(list)-1)/2]
	}
	return c
}

// RankName returns a rank's name, fit to be shown.
func RankName(r *traces.Rank) string {
	return cmp.Or(text.Printable(r.Name), fmt.Sprint("rank ", r.ID))
}

// Letters name the phases of actions.
var Letters = [traces.Update + 1]string{traces.Forward: "F", traces.Backward: "B", traces.Dx: "dx", traces.Dw: "dw", traces.Recompute: "R"}

// OpName begins with the op's phase, so that this shows however short the name is cut.
func OpName(op *traces.Op) string {
	name := cmp.Or(text.Printable(op.Name), "op")
	if op.Phase == traces.Other || name == op.Phase.String() {
		return name
	}
	return op.Phase.String() + " " + name
}

// Span names a span and its place. It is "" for None.
func (c *Teller) Span(ref traces.Ref) string {
	if ref == traces.None {
		return ""
	}
	name := text.Cut(OpName(c.op(ref)), 100) + " on " + c.rank(ref)
	if stage, microbatch := c.op(ref).Stage, c.t.Span(ref).Microbatch; stage >= 0 && microbatch >= 0 {
		name += fmt.Sprintf(", stage %d, micro-batch %d", stage, microbatch)
	}
	return name
}

func (c *Teller) rank(ref traces.Ref) string   { return RankName(&c.t.Ranks[ref.Rank]) }
func (c *Teller) op(ref traces.Ref) *traces.Op { return &c.t.Ops[c.t.Span(ref).Op] }

// place names the stage of a span, if it has one, and its rank.
func (c *Teller) place(ref traces.Ref) string {
	if stage := c.op(ref).Stage; stage >= 0 {
		return fmt.Sprintf("stage %d on %s", stage, c.rank(ref))
	}
	return c.rank(ref)
}

func (c *Teller) isTransfer(ref traces.Ref) bool {
	kind := c.t.Ranks[ref.Rank].Lanes[ref.Lane].Kind
	return kind != traces.Compute && kind != traces.Host
}

// transfer names a transfer as it is in every layer and micro-batch.
func (c *Teller) transfer(ref traces.Ref) string {
	op := c.op(ref)
	switch op.Traffic {
	case traces.PP:
		return "a pipeline send"
	case traces.NoTraffic:
		return text.Cut(text.Printable(op.Module()), 48)
	}
	return op.Traffic.String() + " " + text.Cut(text.Printable(op.Module()), 48)
}

var reasons = map[traces.WaitClass]string{
	traces.WarmUp:       "the pipeline is still filling",
	traces.CoolDown:     "the pipeline is draining",
	traces.Imbalance:    "another stage has more work than this one",
	traces.LateTransfer: "a transfer elsewhere holds up the work",
	traces.Straggler:    "another device is slower than its like",
	traces.Unexplained:  "the trace does not show the cause",
	traces.ExposedComm:  "no compute hides this transfer",
	traces.HostWait:     "the host has not launched the next op",
}

// Reason says why a rank waits. Waits that tell the same story have the same class and reason.
func (c *Teller) Reason(w traces.Wait) string {
	switch {
	case w.Origin == traces.None:
	case w.Heavy:
		return "a heavy micro-batch takes longer"
	case w.Class == traces.Straggler:
		return c.rank(w.Origin) + " is slower than its like"
	case w.Class == traces.Imbalance && c.op(w.Origin).Stage >= 0:
		return c.place(w.Origin) + " takes longer"
	case w.Class == traces.LateTransfer && c.isTransfer(w.Origin):
		return c.transfer(w.Origin) + " holds up the work"
	case w.Class == traces.ExposedComm:
		return c.transfer(w.Origin)
	case w.Class == traces.HostWait && c.op(w.Origin).Kind == "sync":
		return "the host waits for a result before it launches more"
	}
	return reasons[w.Class]
}

// Origin says which stage or transfer was late, and by how much. It is "" if the timeline does not show that.
func (c *Teller) Origin(w traces.Wait) string {
	if w.Origin == traces.None || !w.Class.IsBubble() {
		return ""
	}
	span, r := c.t.Span(w.Origin), &c.t.Ranks[w.Origin.Rank]
	if c.isTransfer(w.Origin) {
		return fmt.Sprintf("%s of %s takes %s", c.transfer(w.Origin), c.place(w.Origin), units.Duration(span.End-span.Start))
	}
	i := sort.Search(len(r.Actions), func(i int) bool { return r.Actions[i].End >= span.End })
	if i == len(r.Actions) || r.Actions[i].Start > span.Start {
		return c.place(w.Origin) + c.lateness(w, span.End, " ends its work ")
	}
	a, took := &r.Actions[i], c.work[w.Origin.Rank][i]
	what := fmt.Sprintf("%s: %s takes %s", c.place(w.Origin), a, units.Duration(took))
	like, than := likeness{int32(w.Rank), -1, a.Phase, a.With.Phase}, RankName(&c.t.Ranks[w.Rank])+"'s"
	if w.Class == traces.Straggler || w.Heavy {
		if usual := (likeness{-1, a.Stage, a.Phase, a.With.Phase}); took > c.usual[usual]*11/10 {
			like, than = usual, "is usual"
		}
	}
	if usual, ok := c.usual[like]; ok && took > usual+usual/100 {
		return fmt.Sprintf("%s, %s longer than %s", what, units.Duration(took-usual), than)
	}
	return what + c.lateness(w, a.End, " and ends ")
}

// lateness says how far into a wait something ended, if it did end in it.
func (c *Teller) lateness(w traces.Wait, end time.Duration, verb string) string {
	if end <= w.Start {
		return ""
	}
	return verb + units.Duration(end-w.Start) + " into the wait"
}
