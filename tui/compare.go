package tui

import (
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

func (m *model) showDifferences() {
	switch {
	case !m.needTwo():
	case m.docs[1].Differences == nil:
		m.notice = m.comparison()
	default:
		lines := plainLines(m.docs[1].Differences())
		m.page = &page{title: "Differences", key: "d", lines: func(int) []paint.Line { return lines }}
	}
}

// comparison says how the second document differs from the first in time and memory.
func (m *model) comparison() []paint.Line {
	a, b := m.docs[0], m.docs[1]
	line := func(label, from, to string, x, y float64, better float64) paint.Line {
		l := field(label, from+" → "+to)
		if x == 0 || y == 0 {
			return l
		}
		ink := paint.Muted
		if gain := (y/x - 1) * better; gain >= 0.0005 {
			ink = paint.Good
		} else if gain <= -0.0005 {
			ink = paint.Bad
		}
		return l.Add(paint.Style{Ink: ink, Bold: true}, "  "+units.Change(y/x-1))
	}
	sa, sb := a.summary, b.summary
	step := line("Step", units.Duration(sa.Step), units.Duration(sb.Step), float64(sa.Step), float64(sb.Step), -1)
	if a.Tokens != b.Tokens && a.Tokens > 0 && b.Tokens > 0 { // steps of different sizes compare by throughput
		x, y := a.Tokens/sa.Step.Seconds(), b.Tokens/sb.Step.Seconds()
		step = line("Tokens/s", units.Count(x), units.Count(y), x, y, 1).In(paint.Muted, "  step "+units.Duration(sa.Step)+" → "+units.Duration(sb.Step))
	}
	lines := []paint.Line{paint.Bold("A ").In(paint.Plain, a.Name).Add(paint.Style{Bold: true}, "  B ").In(paint.Plain, b.Name), step}
	if sa.PeakMemory > 0 && sb.PeakMemory > 0 {
		memory := line("Memory", units.Bytes(sa.PeakMemory), units.Bytes(sb.PeakMemory), float64(sa.PeakMemory), float64(sb.PeakMemory), -1)
		if b.DoesNotFit {
			memory = memory.In(paint.Bad, "  B does not fit")
		}
		lines = append(lines, memory)
	}
	return append(lines, field("Idle", fmt.Sprintf("bubble %s → %s, exposed comm %s → %s",
		units.Percent(sa.BubbleRatio), units.Percent(sb.BubbleRatio), a.share(sa.Mean.ExposedComm), b.share(sb.Mean.ExposedComm))))
}

// announce shows the comparison with the documents' notes, if they have any, however small the panel is.
func (m *model) announce() {
	if notes := slices.Concat(m.docs[0].Notes, m.docs[1].Notes); len(notes) > 0 {
		m.notice = m.comparison()
		for _, note := range notes {
			m.notice = append(m.notice, paint.Text(paint.Stall, note))
		}
	}
}

// needTwo reports whether there are two timelines, and says so if not.
func (m *model) needTwo() bool {
	if len(m.docs) < 2 {
		m.say("There is nothing to compare with. Give pipec view two inputs, or try a what-if.")
	}
	return len(m.docs) == 2
}

func (m *model) switchDocument() {
	if m.needTwo() {
		m.enter(1 - m.row.doc)
	}
}

// enter moves the cursor to a document, and drops what referred to the one it was in.
func (m *model) enter(doc int) {
	m.row = row{doc, min(m.row.rank, len(m.docs[doc].Timeline.Ranks)-1), ownRow}
	m.pick, m.trail, m.search, m.filter = pick{}, nil, nil, nil
}

func (m *model) toggleBoth() { m.both = m.needTwo() && !m.both }
