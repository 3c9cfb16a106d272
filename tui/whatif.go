package tui

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"charm.land/bubbles/v2/spinner"
	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// trial is the state of the what-if.
type trial struct {
	history [][]string // the settings of each change that compiled; the last is on the screen
	wanted  []string   // those of the latest compile, while it is busy
	busy    bool
	doing   string             // what it is busy with
	cancel  context.CancelFunc // ends that, where it can be ended
	serial  int                // counts compiles, so that a slow one cannot replace a later one
	spinner spinner.Model
}

// sets returns the settings behind the second document.
func (t *trial) sets() []string {
	if len(t.history) == 0 {
		return nil
	}
	return t.history[len(t.history)-1]
}

// begin turns to other work. The outcome of any that is under way will be dropped.
func (t *trial) begin(doing string, sets []string) {
	t.stop()
	t.busy, t.doing, t.wanted = true, doing, sets
}

func (t *trial) stop() {
	if t.cancel != nil {
		t.cancel()
	}
	t.serial, t.busy, t.cancel = t.serial+1, false, nil
}

// compiled is the outcome of a compile in the background.
type compiled struct {
	serial  int
	history [][]string
	doc     *document
	err     error
}

// canChange reports whether there is a job to change, and says so if not.
func (m *model) canChange() bool {
	ok := m.viewer.WhatIf != nil && len(m.viewer.Inputs) == 1
	if !ok {
		m.say("A what-if needs one job file or output folder. For a measured trace, see pipec replay.")
	}
	return ok
}

// change recompiles with more of key=value, each of which replaces an earlier one for that key.
func (m *model) change(more ...string) tea.Cmd {
	sets := m.trial.sets()
	if m.trial.busy {
		sets = m.trial.wanted
	}
	for _, set := range more {
		key, _, _ := strings.Cut(set, "=")
		sets = append(slices.DeleteFunc(slices.Clone(sets), func(s string) bool { return strings.HasPrefix(s, key+"=") }), set)
	}
	return m.compile(append(slices.Clone(m.trial.history), sets))
}

func (m *model) compile(history [][]string) tea.Cmd {
	t := &m.trial
	t.begin("Compiling "+strings.Join(history[len(history)-1], "  "), history[len(history)-1])
	result, sets, compile := compiled{serial: t.serial, history: history}, t.wanted, m.viewer.WhatIf.Compile
	return tea.Batch(t.spinner.Tick, func() tea.Msg {
		var in Input
		if in, result.err = compile(sets); result.err == nil {
			in.Name = strings.Join(sets, " ")
			result.doc, result.err = newDocument(in)
		}
		return result
	})
}

func (m *model) adopt(c compiled) {
	if c.serial != m.trial.serial {
		return
	}
	m.trial.busy, m.page = false, nil
	if c.err != nil {
		m.fail("Cannot run with "+m.trial.wanted[len(m.trial.wanted)-1], c.err)
		return
	}
	m.trial.history = c.history
	m.show(m.docs[0], c.doc)
	m.announce()
}

// show replaces the documents and turns to the last. A view of the whole step stays one.
func (m *model) show(docs ...*document) {
	whole := m.length == m.end()
	m.docs, m.picker = docs, nil
	m.enter(len(docs) - 1)
	m.both = len(docs) == 2 && (m.both || len(docs[0].Timeline.Ranks)+len(docs[1].Timeline.Ranks) <= m.height-chrome-maxPanel)
	m.pointing, m.at = false, min(m.at, m.end()-1)
	m.setWindow(m.start, m.length)
	if whole {
		m.zoomOut()
	}
}

func (m *model) fail(what string, err error) {
	m.notice = append([]paint.Line{paint.Line{}.Add(paint.Style{Ink: paint.Bad, Bold: true}, what)}, plainLines(err.Error())...)
}

// undo drops a compile that is under way, or else the last change.
func (m *model) undo() tea.Cmd {
	switch t := &m.trial; {
	case t.busy:
		t.stop()
	case len(t.history) == 0:
		m.say("There is no change to undo.")
	case len(t.history) == 1:
		t.history = nil
		m.show(m.docs[0])
	default:
		return m.compile(t.history[:len(t.history)-1])
	}
	return nil
}

func (m *model) askSetting() {
	if !m.canChange() {
		return
	}
	m.picker = nil
	m.ask("Set", "a key of the job file, such as parallel.tp=4", "", func(set string) tea.Cmd {
		key, value, ok := strings.Cut(set, "=")
		if ok {
			return m.change(strings.TrimSpace(key) + "=" + strings.TrimSpace(value))
		}
		if set != "" {
			m.say("A setting is a dotted key, = and a value: parallel.tp=4.")
		}
		return nil
	})
}

func (m *model) askSave() {
	switch {
	case !m.canChange():
	case m.trial.busy:
		m.say("The change is still compiling. Save it when it shows.")
	case len(m.trial.history) == 0:
		m.say("Nothing has changed yet. Press s to try another schedule.")
	default:
		m.ask("Save as", "", m.viewer.WhatIf.Path, func(path string) tea.Cmd {
			path = strings.TrimSpace(path)
			if path != "" {
				m.save(path, false)
			}
			return nil
		})
	}
}

func (m *model) save(path string, overwrite bool) {
	switch err := m.viewer.WhatIf.Save(m.trial.sets(), path, overwrite); {
	case err == nil:
		m.say("Saved " + path + ".")
	case errors.Is(err, fs.ErrExist) && !overwrite:
		m.say(path + " exists.")
		m.ask("Overwrite it?", "y overwrites; any other key keeps it", "", func(key string) tea.Cmd {
			if key == "y" {
				m.save(path, true)
			} else {
				m.say("Not saved: " + path + " is as it was.")
			}
			return nil
		})
		m.prompt.oneKey = true
	default:
		m.fail("Not saved", err)
	}
}
