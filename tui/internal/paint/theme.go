package paint

import (
	"image/color"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"

	"github.com/pipec-dev/pipec/internal/show/palette"
	"github.com/pipec-dev/pipec/traces"
)

// Ink is a colour by its meaning. The theme says what it looks like.
type Ink uint8

// The inks. Those from Dimmed on fill boxes, and each phase is followed by its
// darker shade, which marks every second stage of a rank.
const (
	Plain Ink = iota // the terminal's own colour
	Muted
	Faint
	Accent
	Good
	Bad
	Stall // text that marks exposed communication
	Label // text on a filled box

	Dimmed
	Critical
	Found
	Forward
	ForwardLater
	Backward
	BackwardLater
	Dw
	DwLater
	Woven
	WovenLater
	Recompute
	Update
	Kernel
	TP
	CP
	EP
	PP
	DP
	Comm
	Copy
	Host
	Memory
	Inks // how many there are
)

// Fills reports whether the ink is one that boxes are filled with.
func (i Ink) Fills() bool { return i >= Dimmed }

// colours says what each ink looks like. The fills are those of the SVG and the page.
var colours = [Inks]palette.Colour{
	Muted:  {Dark: 246, Light: 242, Basic: 8},
	Faint:  {Dark: 240, Light: 249, Basic: 8},
	Accent: {Dark: 75, Light: 26, Basic: 4},
	Good:   {Dark: 78, Light: 28, Basic: 2},
	Bad:    {Dark: 203, Light: 160, Basic: 1},
	Label:  {Dark: 16, Light: 16},
	Dimmed: {Dark: 242, Light: 251, Basic: 8},

	Stall: palette.Exposed, Critical: palette.Critical, Found: palette.Found,
	Forward: palette.Forward[0], ForwardLater: palette.Forward[1], Backward: palette.Backward[0], BackwardLater: palette.Backward[1],
	Dw: palette.Dw[0], DwLater: palette.Dw[1], Woven: palette.Woven[0], WovenLater: palette.Woven[1],
	Recompute: palette.Recompute, Update: palette.Update, Kernel: palette.Kernel, Host: palette.Host, Memory: palette.Memory,
	TP: palette.Traffic[traces.TP], CP: palette.Traffic[traces.CP], EP: palette.Traffic[traces.EP], PP: palette.Traffic[traces.PP],
	DP: palette.Traffic[traces.DP], Comm: palette.Traffic[traces.NoTraffic], Copy: palette.Traffic[traces.Swap],
}

// Theme turns styles into what one terminal understands. It is not safe for concurrent use.
type Theme struct {
	profile colorprofile.Profile
	light   bool
	opening map[Style]string
}

// NewTheme returns the theme for a terminal with the given colours and background.
func NewTheme(profile colorprofile.Profile, light bool) *Theme {
	return &Theme{profile: profile, light: light, opening: map[Style]string{}}
}

// Mono reports whether there are no colours, so that letters must tell things apart.
func (t *Theme) Mono() bool { return t.profile < colorprofile.ANSI }

// color returns nil for the terminal's own colour.
func (t *Theme) color(i Ink) color.Color {
	switch {
	case i == Plain || t.Mono():
		return nil
	case t.profile == colorprofile.ANSI && i == Muted:
		return nil // bright black is too dark to read in several common palettes
	case t.profile == colorprofile.ANSI && i >= Accent && i <= Stall && !t.light:
		return ansi.BasicColor(colours[i].Basic + 8) // text needs the bright form on a dark background
	case t.profile == colorprofile.ANSI:
		return ansi.BasicColor(colours[i].Basic)
	case t.light:
		return ansi.IndexedColor(colours[i].Light)
	}
	return ansi.IndexedColor(colours[i].Dark)
}

// open returns the escape sequence that starts a style. Lip Gloss is asked once for
// each style, because a frame changes style thousands of times.
func (t *Theme) open(s Style) string {
	if t.profile <= colorprofile.NoTTY || s == (Style{}) {
		return ""
	}
	seq, ok := t.opening[s]
	if !ok {
		style := lipgloss.NewStyle().Bold(s.Bold).Reverse(s.Reverse)
		if c := t.color(s.Ink); c != nil {
			style = style.Foreground(c)
		}
		if c := t.color(s.On); c != nil {
			style = style.Background(c)
		}
		seq, _, _ = strings.Cut(style.Render("x"), "x")
		t.opening[s] = seq
	}
	return seq
}

// Light reports whether the theme is for a light background.
func (t *Theme) Light() bool { return t.light }
