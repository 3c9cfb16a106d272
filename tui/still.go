// Package tui draws a timeline in a terminal: as a still picture for a report, or
// in a viewer that zooms from the whole step to single ops and explains every wait.
package tui

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/term"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/chart"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

const (
	stillRanks = 64 // of more ranks than this, the still picture shows an even sample
	minWidth   = 40
	pipeWidth  = 100
)

// Still draws the whole step as plain text, in lines of at most width cells (at least
// 40): a time axis, a row for each rank, and a legend. Each line ends in a newline.
func Still(t *traces.Timeline, width int) string {
	return still(t, width, paint.NewTheme(colorprofile.NoTTY, false))
}

// Print writes the still timeline to w, as wide as Width says and in the colours
// that w supports. It sends the terminal no query.
func Print(w io.Writer, t *traces.Timeline) error {
	_, err := io.WriteString(w, still(t, Width(w), paint.NewTheme(profileOf(w), false)))
	return err
}

// Width returns the width of the terminal that w is, or else $COLUMNS, or else 100.
func Width(w io.Writer) int {
	if f, ok := w.(term.File); ok {
		if width, _, err := term.GetSize(f.Fd()); err == nil && width > 0 {
			return width
		}
	}
	if width, err := strconv.Atoi(os.Getenv("COLUMNS")); err == nil && width > 0 {
		return min(width, maxSize)
	}
	return pipeWidth
}

// maxSize bounds a width or a height that does not come from a terminal.
const maxSize = 1000

// profileOf follows no-color.org, for which any value of NO_COLOR counts.
func profileOf(w io.Writer) colorprofile.Profile {
	profile := colorprofile.Detect(w, os.Environ())
	if os.Getenv("NO_COLOR") != "" {
		return min(profile, colorprofile.ASCII)
	}
	return profile
}

func still(t *traces.Timeline, width int, theme *paint.Theme) string {
	if len(t.Ranks) == 0 {
		return "The timeline is empty.\n"
	}
	width = max(width, minWidth)
	shown := *t
	shown.Ranks = sample(t.Ranks, stillRanks)
	c := chart.New(&shown)
	gutter := c.NameWidth(width/4) + 1
	pen := &chart.Pen{Window: chart.Window{Length: c.End, Cols: width - gutter}, Mono: theme.Mono()}

	canvas := paint.New(width, 1+len(c.Ranks))
	pen.Axis(canvas[0][gutter:])
	idle := func(time.Duration) chart.Idle { return chart.Idle{Glyph: "·", Ink: paint.Muted, Name: "idle"} }
	for i, r := range c.Ranks {
		canvas[1+i][:gutter-1].Put(paint.Text(paint.Muted, r.Name))
		pen.Rank(canvas[1+i][gutter:], c, r, true, idle)
	}

	entries := pen.Legend()
	if len(shown.Ranks) < len(t.Ranks) {
		entries = append(entries, paint.Text(paint.Muted, fmt.Sprintf("%d of %d ranks shown", len(shown.Ranks), len(t.Ranks))))
	}
	lines := chart.Flow(entries, width-gutter)
	legend := paint.New(width, len(lines))
	legend.Columns(gutter, width).Put(lines...)
	return append(canvas, legend...).Render(theme) + "\n"
}

// sample returns at most n ranks, evenly spread, with the first and the last among them.
func sample(ranks []traces.Rank, n int) []traces.Rank {
	if len(ranks) <= n {
		return ranks
	}
	picked := make([]traces.Rank, n)
	for i := range picked {
		picked[i] = ranks[i*(len(ranks)-1)/(n-1)]
	}
	return picked
}
