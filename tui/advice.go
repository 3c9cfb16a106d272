package tui

import (
	"context"
	"fmt"

	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// advised is the outcome of asking for advice in the background.
type advised struct {
	serial int
	rows   []Advice
	err    error
}

// advise lists what to change in the job as the what-if has it.
func (m *model) advise() tea.Cmd {
	t, d := &m.trial, m.docs[len(m.docs)-1]
	switch {
	case m.viewer.WhatIf == nil || m.viewer.WhatIf.Advise == nil || len(m.viewer.Inputs) > 1:
		m.say("Advice needs one job file or output folder. For a measured trace, see pipec advise.")
	case t.busy:
		m.say("Ask again when the work at the bottom of the screen is done.")
	case d.advice != nil:
		m.showAdvice(d.advice)
	default:
		ctx, cancel := context.WithCancel(context.Background())
		t.begin("Trying changes; U stops", t.sets())
		t.cancel = cancel
		result, sets, advise := advised{serial: t.serial}, t.wanted, m.viewer.WhatIf.Advise
		return tea.Batch(t.spinner.Tick, func() tea.Msg {
			defer cancel()
			result.rows, result.err = advise(ctx, sets)
			return result
		})
	}
	return nil
}

func (m *model) adoptAdvice(a advised) {
	if a.serial != m.trial.serial {
		return
	}
	m.trial.busy = false
	if a.err != nil {
		m.fail("No advice", a.err)
		return
	}
	m.docs[len(m.docs)-1].advice = a.rows
	m.showAdvice(a.rows)
}

func (m *model) showAdvice(rows []Advice) {
	if len(rows) == 0 {
		m.say("No single change helps. pipec search changes several sizes at once.")
		return
	}
	const columns = "%7s %8s %10s  "
	var entries []entry
	for i, row := range rows {
		if i == 0 || row.Group != rows[i-1].Group {
			heading := entry{figures: paint.Text(paint.Muted, fmt.Sprintf(columns, "gain", "step", "memory")), title: row.Group}
			entries = append(entries, entry{}, heading)
		}
		figures := paint.Text(paint.Plain, fmt.Sprintf(columns, row.Gain, row.Step, row.Memory))
		entries = append(entries, entry{figures, row.Change, row.Notes, func() tea.Cmd { return m.change(row.Sets...) }})
	}
	m.showMenu("What to change", "r", "try it", entries[1:])
}
