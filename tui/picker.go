package tui

import (
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// picker is the list of settings for a what-if, with one value of one of them marked.
type picker struct {
	settings    []Setting
	row, choice int
}

// openPicker opens the list at the setting with a key, if there is one.
func (m *model) openPicker(key string) {
	if !m.canChange() {
		return
	}
	settings := slices.Clone(m.docs[len(m.docs)-1].Settings)
	if len(settings) == 0 {
		m.askSetting()
		return
	}
	for i, s := range settings {
		if !slices.Contains(s.Choices, s.Value) {
			settings[i].Choices = append([]string{s.Value}, s.Choices...)
		}
	}
	m.picker = &picker{settings: settings}
	m.picker.moveTo(slices.IndexFunc(settings, func(s Setting) bool { return s.Key == key }))
}

func (p *picker) moveTo(row int) {
	p.row = min(max(row, 0), len(p.settings)-1)
	p.choice = slices.Index(p.settings[p.row].Choices, p.settings[p.row].Value)
}

// pressPicker reports whether it took the key. Any other key closes the list and does its usual work.
func (m *model) pressPicker(key tea.KeyPressMsg) (tea.Cmd, bool) {
	p := m.picker
	s := p.settings[p.row]
	switch key.String() {
	case "down", "j":
		p.moveTo(p.row + 1)
	case "up", "k":
		p.moveTo(p.row - 1)
	case "right", "l", "tab":
		p.choice = (p.choice + 1) % len(s.Choices)
	case "left", "h", "shift+tab":
		p.choice = (p.choice + len(s.Choices) - 1) % len(s.Choices)
	case "enter":
		m.picker = nil
		if s.Choices[p.choice] != s.Value {
			return m.change(s.Key + "=" + s.Choices[p.choice]), true
		}
	case "esc":
		m.picker = nil
	default:
		m.picker = nil
		return nil, false
	}
	return nil, true
}

func (m *model) pickerLines() []paint.Line {
	p := m.picker
	const nameWidth = 17
	var lines []paint.Line
	for i, s := range p.settings {
		name := s.Key[strings.LastIndex(s.Key, ".")+1:]
		if i == p.row {
			line := padded(paint.Line{}.Add(paint.Style{Ink: paint.Accent, Bold: true}, "▸"+name), nameWidth)
			lines = append(lines, line.Then(p.choices(m.width-2-nameWidth)))
			continue
		}
		line := padded(paint.Text(paint.Muted, " "+name), nameWidth+2).In(paint.Plain, s.Value)
		if s.Chosen != "" {
			line = line.In(paint.Muted, ": "+s.Chosen)
		}
		lines = append(lines, line)
	}
	room := max((m.height-chrome)*2/3-1, 1)
	first := max(min(p.row-room/2, len(lines)-room), 0)
	return append([]paint.Line{paint.Bold("What if")}, lines[first:min(first+room, len(lines))]...)
}

// choices sets the marked value between as many of its neighbours as fit.
func (p *picker) choices(width int) paint.Line {
	all := p.settings[p.row].Choices
	from, to, used := p.choice, p.choice+1, len(all[p.choice])+4
	for grew := true; grew; {
		grew = false
		if to < len(all) && used+len(all[to])+2 <= width {
			to, used, grew = to+1, used+len(all[to])+2, true
		}
		if from > 0 && used+len(all[from-1])+2 <= width {
			from, used, grew = from-1, used+len(all[from-1])+2, true
		}
	}
	line := paint.Text(paint.Muted, " ")
	if from > 0 {
		line = paint.Text(paint.Muted, "‹")
	}
	for i := from; i < to; i++ {
		if i == p.choice {
			line = line.Add(paint.Style{Reverse: true, Bold: true}, "▸"+all[i]+" ")
		} else {
			line = line.In(paint.Plain, " "+all[i]+" ")
		}
	}
	if to < len(all) {
		line = line.In(paint.Muted, "›")
	}
	return line
}
