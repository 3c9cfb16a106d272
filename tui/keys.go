package tui

import (
	"slices"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/tui/internal/chart"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// binding is one row of the key table. Where its keys come in opposite pairs,
// do gets 1 for the first of a pair and -1 for the second.
type binding struct {
	key.Binding
	do func(m *model, direction int) tea.Cmd
}

func pair(shown, help string, do func(*model, int), keys ...string) binding {
	return binding{key.NewBinding(key.WithKeys(keys...), key.WithHelp(shown, help)),
		func(m *model, direction int) tea.Cmd { do(m, direction); return nil }}
}

func single(shown, help string, do func(*model), keys ...string) binding {
	return pair(shown, help, func(m *model, _ int) { do(m) }, keys...)
}

func command(name, help string, do func(*model) tea.Cmd) binding {
	return binding{key.NewBinding(key.WithKeys(name), key.WithHelp(name, help)),
		func(m *model, _ int) tea.Cmd { return do(m) }}
}

type keyGroup struct {
	title    string
	bindings []binding
}

// keyTable lists every key of the timeline. The help page is made from it.
func keyTable() []keyGroup {
	stepper := func(kind waitKind) func(*model, int) { return func(m *model, by int) { m.stepWaits(kind, by) } }
	changer := func(setting string) func(*model) { return func(m *model) { m.openPicker(setting) } }
	return []keyGroup{
		{"Move", []binding{
			pair("← → h l", "along the row", (*model).moveAlong, "right", "left", "l", "h"),
			pair("↑ ↓ k j", "between rows", (*model).moveRows, "down", "up", "j", "k"),
			pair("H L", "half a screen along", (*model).pan, "L", "H", "shift+right", "shift+left"),
			pair("PgUp PgDn", "a screen of rows", (*model).pageRows, "pgdown", "pgup"),
			pair("g G", "start, end of the step", (*model).moveToEnd, "G", "g", "end", "home"),
			pair("[ ]", "previous, next step", (*model).moveSteps, "]", "["),
			pair("+ -", "zoom in, out", (*model).zoomStep, "+", "-", "=", "_"),
			single("z", "zoom to the selection", (*model).zoomToSelection, "z"),
			single("0", "the whole step", (*model).zoomOut, "0"),
			single("Space", "open the rank's lanes", (*model).toggleLanes, "space"),
			single("o", "open all lanes", (*model).toggleAllLanes, "o"),
			single("P", "colour transfers by phase", (*model).toggleByPhase, "P"),
			single("/", "find an op or micro-batch", (*model).askSearch, "/"),
			pair("n N", "next, previous match", (*model).stepMatches, "n", "N"),
		}},
		{"Memory", []binding{
			single("m", "curves under the ranks", (*model).toggleMemory, "m"),
			pair("a A", "alive at the cursor, peak", (*model).showAlive, "a", "A"),
		}},
		{"General", []binding{
			single("i", "all details, and notes", (*model).showDetails, "i"),
			single("?", "this help", (*model).showHelp, "?"),
			single("Esc", "go back", (*model).back, "esc", "backspace"),
			command("q", "leave", func(*model) tea.Cmd { return tea.Quit }),
		}},
		{"Where time goes", []binding{
			single("y", "waits by cause", (*model).showCauses, "y"),
			pair("b B", "bubbles, largest first", stepper(bubbles), "b", "B"),
			pair("e E", "exposed communication", stepper(exposed), "e", "E"),
			pair("w W", "host waits", stepper(hostWaits), "w", "W"),
			single("Enter", "follow back one op", (*model).followOp, "enter"),
			single("f", "follow to the next rank", (*model).followRank, "f"),
			single("F", "follow to the origin", (*model).followOrigin, "F"),
			single("c", "the critical path", func(m *model) { m.critical, m.search, m.filter = !m.critical, nil, nil }, "c"),
			single("t", "table by class and rank", (*model).showIdleTable, "t"),
			single("C", "compute by kind, module", (*model).showCompute, "C"),
		}},
		{"What if", []binding{
			command("r", "ranked advice", (*model).advise),
			single("s", "another schedule", changer("passes.schedule"), "s"),
			single("v", "another VPP", changer("parallel.vpp"), "v"),
			single("u", "more or fewer micro-batches", changer("microbatches"), "u"),
			single("p", "other passes", changer("passes.recompute"), "p"),
			single(":", "set any key=value", (*model).askSetting, ":"),
			command("U", "undo the last change", (*model).undo),
			single("S", "save as a new job file", (*model).askSave, "S"),
		}},
		{"Compare", []binding{
			single("Tab", "to the other timeline", (*model).switchDocument, "tab"),
			single("x", "show both, or one", (*model).toggleBoth, "x"),
			single("d", "table of differences", (*model).showDifferences, "d"),
		}},
	}
}

func (m *model) pressTimeline(msg tea.KeyPressMsg) tea.Cmd {
	for _, group := range keyTable() {
		for _, b := range group.bindings {
			if i := slices.Index(b.Keys(), msg.String()); i >= 0 {
				return b.do(m, 1-i%2*2)
			}
		}
	}
	return nil
}

const helpColumn = 39

func (m *model) showHelp() { m.page = &page{title: "Keys", key: "?", lines: helpLines} }

// helpLines sets the groups of keys in two columns, if they fit.
func helpLines(width int) []paint.Line {
	groups := keyTable()
	columns := min(max(width/helpColumn, 1), 2)
	var lines []paint.Line
	for c, part := range slices.Collect(slices.Chunk(groups, len(groups)/columns)) {
		y := 0
		put := func(line paint.Line) {
			if y == len(lines) {
				lines = append(lines, nil)
			}
			lines[y], y = padded(lines[y], c*helpColumn).Then(line), y+1
		}
		for _, group := range part {
			put(paint.Bold(group.title))
			for _, b := range group.bindings {
				put(padded(paint.Text(paint.Accent, " "+b.Help().Key), 11).In(paint.Plain, b.Help().Desc))
			}
		}
	}
	return append(lines, nil, paint.Text(paint.Muted, "The wheel zooms, a click selects, a drag pans, and a click on a name opens lanes. "+
		"A search takes words of an op's name or kind, a micro-batch (12) or an action (F12, 3B12)."))
}

// hints returns the keys that matter most just now, for the last line.
func (m *model) hints() paint.Line {
	var words []string
	switch {
	case m.page != nil && m.page.menu != nil:
		words = []string{"↑↓", "choose", "Enter", m.page.menu.does, "Esc", "back", "q", "quit"}
	case m.page != nil:
		words = []string{"↑↓", "scroll", "Esc", "back", "q", "quit"}
	case m.picker != nil:
		words = []string{"↑↓", "setting", "←→", "value", "Enter", "recompile", ":", "any key=value", "Esc", "back"}
	case m.filter != nil && m.pick.followed == nil:
		words = []string{"n N", "next, previous", "Enter", "follow back", "F", "origin", "y", "causes", "Esc", "end filter", "z", "zoom to it"}
	case m.pick.followed != nil || m.pointing && m.search == nil && m.selection().wait != nil:
		words = []string{"Enter", "follow back", "f", "by rank", "F", "origin", "b", "next bubble", "y", "by cause", "Esc", "back", "i", "details", "c", "critical path", "z", "zoom to it"}
	case m.search != nil:
		words = []string{"n N", "next, previous", "z", "zoom to it", "Enter", "follow back", "Esc", "end search"}
	case len(m.trial.sets()) > 0:
		words = []string{"Tab", "before/after", "x", "both", "d", "differences", "U", "undo", "S", "save", "r", "advice", "s", "what if", "b", "bubbles"}
	case len(m.docs) == 2:
		words = []string{"d", "differences", "Tab", "other", "x", "both/one", "b", "bubbles", "+ -", "zoom", "Space", "lanes", "q", "quit"}
	default:
		words = []string{"y", "why idle", "b", "bubbles"}
		if m.viewer.WhatIf != nil {
			words = append(words, "r", "advice", "s", "what if")
		}
		words = append(words, "+ -", "zoom", "q", "quit", "Space", "lanes")
		if m.memoryScale() > 0 {
			words = append(words, "m", "memory")
		}
		words = append(words, "/", "find", "C", "compute", "c", "critical path", "t", "idle table")
	}
	var entries []paint.Line
	for w := range slices.Chunk(words, 2) {
		entries = append(entries, hint(w[0], w[1]))
	}
	return chart.Flow(entries, m.width-len("  ? help"))[0]
}

func hint(key, does string) paint.Line {
	return paint.Line{}.Add(paint.Style{Ink: paint.Accent, Bold: true}, key).In(paint.Muted, " "+does)
}
