package tui

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/tui/internal/chart"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// typicalStep returns the step of median length, so that a slow first one does not count.
func (d *document) typicalStep() Step {
	return slices.SortedStableFunc(slices.Values(d.Steps), func(a, b Step) int { return cmp.Compare(a.End-a.Start, b.End-b.Start) })[(len(d.Steps)-1)/2]
}

func (m *model) showStep(s Step) {
	m.setWindow(s.Start, s.End-s.Start)
	m.at, m.pointing, m.pick, m.trail = s.Start+(s.End-s.Start)/2, false, pick{}, nil
}

// stepShown returns the index of the step in the middle of the window, or of the last one before that.
func (m *model) stepShown() int {
	after := slices.IndexFunc(m.doc().Steps, func(s Step) bool { return s.Start > m.start+m.length/2 })
	if after < 0 {
		after = len(m.doc().Steps)
	}
	return max(after-1, 0)
}

func (m *model) moveSteps(by int) {
	if steps := m.doc().Steps; len(steps) > 1 {
		m.showStep(steps[min(max(m.stepShown()+by, 0), len(steps)-1)])
	} else {
		m.say("This timeline is one step.")
	}
}

// drawSteps marks on the axis where each step starts, with its number where that has room.
func (d *document) drawSteps(w chart.Window, axis paint.Row) {
	for _, s := range d.Steps {
		x, label := w.Col(s.Start), fmt.Sprint("┃step ", s.Number, " ")
		if w.Col(s.End)-x < len(label) {
			label = "┃"
		}
		if x >= 0 && x < len(axis) {
			line := paint.Text(paint.Accent, label)
			for i := x; i < x+line.Width(); i++ {
				clearLabel(axis, i)
			}
			axis[x:].Put(line)
		}
	}
}

func (m *model) describeSteps() paint.Line {
	d := m.doc()
	s, typical := d.Steps[m.stepShown()], d.typicalStep()
	words := fmt.Sprintf("%s; step %d takes %s", units.Int(len(d.Steps)), s.Number, units.Duration(s.End-s.Start))
	if s == typical {
		words += ", the median"
	} else {
		words += ", the median " + units.Duration(typical.End-typical.Start)
	}
	return field("Steps", words+"  ").Then(hint("[ ]", "others")).In(paint.Plain, "  ").Then(hint("0", "all"))
}
