package tui

import (
	"charm.land/bubbles/v2/textinput"
	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// prompt asks for a line of text, or for a single key, on the last line of the screen.
type prompt struct {
	question string
	example  string // shown until something is typed
	oneKey   bool
	input    textinput.Model
	answer   func(string) tea.Cmd
}

func (m *model) ask(question, example, text string, answer func(string) tea.Cmd) {
	input := textinput.New()
	input.CharLimit = 4096
	input.KeyMap.Paste.SetEnabled(false) // it would run a clipboard program; the terminal's own paste works
	input.SetVirtualCursor(false)
	input.SetValue(text)
	input.Focus()
	m.prompt = &prompt{question: question, example: example, input: input, answer: answer}
}

func (p *prompt) edit(msg tea.Msg) { p.input, _ = p.input.Update(msg) }

func (m *model) pressPrompt(key tea.KeyPressMsg) tea.Cmd {
	switch p := m.prompt; {
	case p.oneKey:
		m.prompt = nil
		return p.answer(key.String())
	case key.String() == "esc":
		m.prompt = nil
	case key.String() == "enter":
		m.prompt = nil
		return p.answer(p.input.Value())
	default:
		p.edit(key)
	}
	return nil
}

func (p *prompt) draw(line paint.Row) {
	line = line.Put(paint.Line{}.Add(paint.Style{Ink: paint.Accent, Bold: true}, p.question+" "))
	text, at := []rune(p.input.Value()+" "), p.input.Position()
	from := max(at-len(line), 0)
	for from < at && paint.Text(paint.Plain, string(text[from:at+1])).Width() > len(line) {
		from++
	}
	shown := paint.Text(paint.Plain, string(text[from:at])).Add(paint.Style{Reverse: true}, string(text[at]))
	if len(text) == 1 {
		shown = shown.In(paint.Muted, p.example)
	} else if rest := text[at+1:]; len(rest) > 0 {
		shown = shown.In(paint.Plain, string(rest[:len(rest)-1]))
	}
	line.Put(shown)
}
