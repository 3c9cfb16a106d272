package compare

import (
	"cmp"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/html"
	"github.com/pipec-dev/pipec/traces"
)

// Page is the comparison for a browser, given the two steps that it is of.
func (r *Report) Page(a, b *traces.Timeline, top int) *html.Page {
	tile := func(label string, a, b float64, format func(float64) string) html.Tile {
		t := html.Tile{Label: label + " of B", Value: format(b), Note: "A: " + format(a)}
		if format(a) != format(b) {
			t.Tone = html.Tone(pick(b-a, string(html.Good), string(html.Bad)))
		}
		return t
	}
	p := &html.Page{
		Title: "B against A", Subtitle: r.verdict(), Warnings: r.Warnings,
		Tiles:    []html.Tile{tile("Step", r.A.StepTime, r.B.StepTime, units.Seconds), tile("Bubble", r.A.BubbleRatio, r.B.BubbleRatio, units.Percent)},
		Sections: html.Timelines(html.Run{Name: r.A.Input, Timeline: a}, html.Run{Name: r.B.Input, Timeline: b}),
	}
	if r.hasMemory() {
		p.Tiles = append(p.Tiles, tile("Peak memory", float64(r.A.PeakMemory), float64(r.B.PeakMemory), units.Bytes))
	}
	if len(r.Gap) > 0 {
		rows, verdict := r.gapTable(top)
		p.Sections = append(p.Sections, html.Section{Title: gapTitle, Facts: []html.Fact{{Label: "Verdict", Value: verdict}}, Table: html.NewTable(1, rows)})
	}
	figures := new(table)
	r.writeFigures(figures, top)
	p.Sections = append(p.Sections, html.Section{Title: "Figures", Half: true, Table: html.NewTable(1, figures.rows)})
	settings := html.Section{Title: "Settings that differ, with each auto resolved", Half: true}
	for _, s := range r.Settings {
		settings.Facts = append(settings.Facts, html.Fact{Label: s.Key, Value: cmp.Or(s.A, "(default)") + " → " + cmp.Or(s.B, "(default)")})
	}
	if len(settings.Facts) > 0 {
		p.Sections = append(p.Sections, settings)
	}
	return p
}
