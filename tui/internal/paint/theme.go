package paint

import (
	"image/color"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"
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

// palette gives each ink as an index into the 256 colours, on a dark and on a light
// background, and as one of the 16 basic ones. Fills are mid-tones: they show on either
// background and carry black text.
var palette = [Inks]struct{ dark, light, basic uint8 }{
	Muted:  {246, 242, 8},
	Faint:  {240, 249, 8},
	Accent: {75, 26, 4},
	Good:   {78, 28, 2},
	Bad:    {203, 160, 1},
	Stall:  {209, 166, 1},
	Label:  {16, 16, 0},

	Dimmed:        {242, 251, 8},
	Critical:      {203, 203, 9},
	Found:         {220, 214, 11},
	Forward:       {75, 75, 12},
	ForwardLater:  {32, 32, 4},
	Backward:      {114, 114, 10},
	BackwardLater: {35, 35, 2},
	Dw:            {186, 185, 11},
	DwLater:       {142, 142, 3},
	Woven:         {141, 141, 13},
	WovenLater:    {98, 98, 5},
	Recompute:     {80, 80, 14},
	Update:        {175, 175, 6},
	Kernel:        {110, 110, 12},
	TP:            {215, 215, 3},
	CP:            {180, 180, 11},
	EP:            {209, 209, 9},
	PP:            {211, 211, 13},
	DP:            {173, 173, 1},
	Comm:          {215, 215, 3},
	Copy:          {109, 109, 6},
	Host:          {248, 247, 7},
	Memory:        {66, 109, 6},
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
		return ansi.BasicColor(palette[i].basic + 8) // text needs the bright form on a dark background
	case t.profile == colorprofile.ANSI:
		return ansi.BasicColor(palette[i].basic)
	case t.light:
		return ansi.IndexedColor(palette[i].light)
	}
	return ansi.IndexedColor(palette[i].dark)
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
