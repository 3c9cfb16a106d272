package tui

import (
	"fmt"
	"io"
	"strings"

	"charm.land/bubbles/v2/spinner"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// WriteText writes the frame that a terminal of the given size would show after the
// viewer's keys, in the colours that w supports.
func (v Viewer) WriteText(w io.Writer, width, height int) error {
	theme := paint.NewTheme(profileOf(w), false)
	frame, err := v.capture(width, height, theme)
	if err == nil {
		_, err = fmt.Fprintln(w, frame.Render(theme))
	}
	return err
}

// WriteSVG writes the same frame as a picture of a dark terminal.
func (v Viewer) WriteSVG(w io.Writer, width, height int) error {
	theme := paint.NewTheme(colorprofile.ANSI256, false)
	frame, err := v.capture(width, height, theme)
	if err == nil {
		_, err = io.WriteString(w, frame.SVG(theme))
	}
	return err
}

func (v Viewer) capture(width, height int, theme *paint.Theme) (paint.Canvas, error) {
	if width < minWidth || height < minHeight || max(width, height) > maxSize {
		return nil, fmt.Errorf("a frame of %d×%d is not between %d×%d and %d×%[5]d", width, height, minWidth, minHeight, maxSize)
	}
	m, err := v.start(width, height)
	if err != nil {
		return nil, err
	}
	m.theme = theme
	return m.frame(), nil
}

// settle handles a message, and waits for the work that it starts.
func (m *model) settle(msg tea.Msg) {
	var cmds []tea.Cmd
	switch msg := msg.(type) {
	case spinner.TickMsg:
	case tea.BatchMsg:
		cmds = msg
	default:
		_, cmd := m.Update(msg)
		cmds = append(cmds, cmd)
	}
	for _, cmd := range cmds {
		if cmd != nil {
			m.settle(cmd())
		}
	}
}

var namedKeys = map[string]tea.KeyPressMsg{
	"enter": {Code: tea.KeyEnter}, "esc": {Code: tea.KeyEscape}, "tab": {Code: tea.KeyTab},
	"space": {Code: tea.KeySpace, Text: " "}, "backspace": {Code: tea.KeyBackspace},
	"left": {Code: tea.KeyLeft}, "right": {Code: tea.KeyRight}, "up": {Code: tea.KeyUp}, "down": {Code: tea.KeyDown},
	"home": {Code: tea.KeyHome}, "end": {Code: tea.KeyEnd}, "pgup": {Code: tea.KeyPgUp}, "pgdown": {Code: tea.KeyPgDown},
	"shift+left": {Code: tea.KeyLeft, Mod: tea.ModShift}, "shift+right": {Code: tea.KeyRight, Mod: tea.ModShift},
	"ctrl+u": {Code: 'u', Mod: tea.ModCtrl},
}

func parseKeys(words string) (keys []tea.KeyPressMsg) {
	for word := range strings.FieldsSeq(words) {
		if key, ok := namedKeys[word]; ok {
			keys = append(keys, key)
			continue
		}
		for _, r := range word {
			keys = append(keys, tea.KeyPressMsg{Code: r, Text: string(r)})
		}
	}
	return keys
}
