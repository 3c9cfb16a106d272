package tui

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/show/cause"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

func TestCausesAddUpToTheIdleTime(t *testing.T) {
	d := started(t, toyViewer(nil), "", 80, 24).doc()
	var byClass [traces.WaitClasses]time.Duration
	for _, g := range d.causes() {
		byClass[g.Class] += g.Mean
	}
	for class, want := range d.summary.Mean.Idle {
		if got := byClass[class]; (got - want).Abs() > 10 {
			t.Errorf("the causes of %s add up to %v, want %v", traces.WaitClass(class), got, want)
		}
	}
}

func TestAFilterKeepsToOneCause(t *testing.T) {
	m := started(t, toyViewer(nil), "", 100, 24)
	i := slices.IndexFunc(m.doc().causes(), func(g cause.Group) bool { return g.Class == traces.Imbalance })
	g := m.doc().causes()[i]
	play(m, "y "+strings.Repeat("down ", i)+"enter")
	seen := map[traces.Wait]bool{}
	for range g.Count + 2 {
		expect(t, m, "stage imbalance: stage 2 on rank 2 takes longer", "Origin ◆   stage 2 on rank 2: ", "longer than rank")
		seen[*m.pick.wait] = true
		play(m, "b")
	}
	if len(seen) != g.Count || g.Count < 2 {
		t.Errorf("b came to %d waits of %d", len(seen), g.Count)
	}
	play(m, "esc b")
	if *m.pick.wait != m.doc().ranking(bubbles).waits[0] {
		t.Errorf("after Esc, b finds %+v", m.pick.wait)
	}
}

func TestAdviceIsAskedOnceAndApplied(t *testing.T) {
	v, asked := toyViewer(nil), 0
	v.WhatIf.Advise = func(_ context.Context, sets []string) ([]Advice, error) {
		asked++
		return []Advice{
			{Group: "One change", Change: "after " + strings.Join(sets, " "), Gain: "+5%", Sets: []string{"microbatches=4"}},
			{Group: "Together", Change: "both", Notes: []string{"It pays twice."}, Sets: []string{"a=b", "microbatches=12"}},
		}, nil
	}
	m := started(t, v, "r", 80, 24)
	expect(t, m, "▸    +5%", "Together", "It pays twice.")
	play(m, "esc r down enter")
	if got := m.trial.sets(); asked != 1 || !slices.Equal(got, []string{"a=b", "microbatches=12"}) {
		t.Errorf("asked %d times, and set %q", asked, got)
	}
	play(m, "r")
	expect(t, m, "after a=b microbatches=12")
}

func TestUndoStopsAdvice(t *testing.T) {
	v := toyViewer(nil)
	v.WhatIf.Advise = func(ctx context.Context, _ []string) ([]Advice, error) { <-ctx.Done(); return nil, ctx.Err() }
	m := started(t, v, "", 80, 24)
	work := m.advise()
	play(m, "U")
	m.settle(work())
	if m.trial.busy || m.notice != nil {
		t.Errorf("the viewer shows:\n%s", screen(m))
	}
}

func TestSeveralStepsOpenOnTheMedian(t *testing.T) {
	in := toyInput(6)
	tenth := in.Timeline.Step / 10
	in.Steps = []Step{{7, 0, 5 * tenth}, {8, 5 * tenth, 8 * tenth}, {9, 8 * tenth, 10 * tenth}}
	m := started(t, Viewer{Inputs: []Input{in}}, "", 100, 24)
	if m.start != 5*tenth || m.length != 3*tenth {
		t.Errorf("it opens on %v from %v", m.length, m.start)
	}
	expect(t, m, "┃step 8", "3; step 8 takes")
	play(m, "] ]")
	expect(t, m, "3; step 9 takes")
	play(m, "0")
	expect(t, m, "┃step 7", "┃step 8", "┃step 9")
}

func TestTransfersTakeTheColourOfTheirPhase(t *testing.T) {
	inks := func(keys string) map[paint.Ink]bool {
		found := map[paint.Ink]bool{}
		for _, cell := range started(t, toyViewer(nil), keys, 200, 24).frame()[firstRow+1+tpLane] {
			found[cell.Ink], found[cell.On] = true, true
		}
		return found
	}
	if plain, byPhase := inks("space"), inks("P"); !plain[paint.TP] || plain[paint.Forward] || byPhase[paint.TP] || !byPhase[paint.Forward] {
		t.Errorf("the lane has the inks %v, and after P %v", plain, byPhase)
	}
}
