package chart

import (
	"slices"

	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// look is an ink's name, and what stands for it without colour: a letter for a
// cell, and a line that fills a box.
type look struct{ name, letter, line string }

var looks = [paint.Inks]look{
	paint.Forward:   {"forward", "F", "─"},
	paint.Backward:  {"backward", "B", "═"},
	paint.Dw:        {"dw", "W", "┄"},
	paint.Woven:     {"woven", "X", "━"},
	paint.Recompute: {"recompute", "R", "─"},
	paint.Update:    {"update", "U", "─"},
	paint.Kernel:    {"compute", "K", "─"},
	paint.TP:        {"tp", "T", "─"},
	paint.CP:        {"cp", "C", "─"},
	paint.EP:        {"ep", "E", "─"},
	paint.PP:        {"pp", "P", "─"},
	paint.DP:        {"dp", "D", "─"},
	paint.Comm:      {"transfer", "N", "─"},
	paint.Copy:      {"copy", "S", "─"},
	paint.Host:      {"host", "H", "─"},
}

// later reports whether an ink is the darker shade of the one before it.
func later(ink paint.Ink) bool {
	return ink >= paint.Forward && ink <= paint.WovenLater && (ink-paint.Forward)%2 == 1
}

func lookOf(ink paint.Ink) look {
	if later(ink) {
		ink--
	}
	return looks[ink]
}

func (p *Pen) noteIdle(idle Idle) {
	if idle.Name != "" && !slices.Contains(p.idles, idle) {
		p.idles = append(p.idles, idle)
	}
}

// Legend explains what the pen has drawn, the most needed entries first.
func (p *Pen) Legend() []paint.Line {
	var entries []paint.Line
	shaded := false
	for ink := paint.Forward; ink < paint.Memory; ink++ {
		both := later(ink+1) && p.used[ink+1]
		if later(ink) || !p.used[ink] && !both {
			continue
		}
		swatch := p.swatch(ink)
		if both && !p.Mono {
			swatch, shaded = swatch.Then(p.swatch(ink+1)), true
		}
		entries = append(entries, swatch.In(paint.Muted, " "+looks[ink].name))
	}
	for _, idle := range p.idles {
		entries = append(entries, paint.Text(idle.Ink, idle.Glyph).In(paint.Muted, " "+idle.Name))
	}
	switch {
	case p.partly && p.Mono:
		entries = append(entries, paint.Text(paint.Muted, "lower case: under half busy"))
	case p.partly:
		entries = append(entries, paint.Text(paint.Muted, "▂▅▇ share busy"))
	}
	if shaded {
		entries = append(entries, paint.Text(paint.Muted, "darker: the rank's next stage"))
	}
	return entries
}

func (p *Pen) swatch(ink paint.Ink) paint.Line {
	switch {
	case !p.Mono:
		return paint.Text(ink, bars[7])
	case p.lines:
		return paint.Text(paint.Plain, looks[ink].letter+looks[ink].line)
	}
	return paint.Text(paint.Plain, looks[ink].letter)
}

// Flow sets entries side by side, two cells apart, on as many lines as they need.
func Flow(entries []paint.Line, width int) []paint.Line {
	var lines []paint.Line
	for _, entry := range entries {
		if n := len(lines); n > 0 && lines[n-1].Width()+2+entry.Width() <= width {
			lines[n-1] = lines[n-1].In(paint.Plain, "  ").Then(entry)
		} else {
			lines = append(lines, slices.Clone(entry))
		}
	}
	return lines
}
