package search

import (
	"io"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/html"
)

// writePage writes the tables, with every column, and the plot.
func (r *Result) writePage(w io.Writer) error {
	p := &page{Result: r, width: 150, path: "JOB"}
	doc := html.Page{Title: r.Name, Subtitle: units.Counted(r.Candidates, "candidate") + ", " + units.Int(r.Compiled) + " compiled in full"}
	if r.Interrupted {
		doc.Warnings = []string{"The search was interrupted: these are the best so far."}
	}
	doc.Warnings = append(doc.Warnings, r.Warnings...)
	switch rows := r.Results; {
	case len(rows) > 0:
		if r.Own != nil && !slices.Contains(rows, r.Own) {
			rows = append(slices.Clip(rows), r.Own)
		}
		p.command(rows[0])
		doc.Sections = []html.Section{{Title: "The best", Notes: p.notes(), Table: p.htmlTable(rows), Code: p.String()}}
	case r.NearestMiss != nil:
		p.miss()
		doc.Sections = []html.Section{{Code: p.String()}}
	}
	if len(r.Front) > 1 {
		doc.Sections = append(doc.Sections, html.Section{Title: "Slower, but with less memory", Table: p.htmlTable(r.Front[1:])})
	}
	fellOut := html.Section{Title: "Why the others fell out", Half: true}
	for _, f := range r.FellOut {
		fellOut.Facts = append(fellOut.Facts, html.Fact{Label: units.Int(f.Count), Value: strings.TrimSuffix(f.Reason+"; for one, "+f.Example, "; for one, ")})
	}
	doc.Sections = append(doc.Sections, html.Section{Title: "Every candidate", Half: true, Picture: r.writeSVG})
	if len(fellOut.Facts) > 0 {
		doc.Sections = append(doc.Sections, fellOut)
	}
	return doc.Write(w)
}

func (p *page) htmlTable(rows []*Row) *html.Table {
	lines := make([][]string, 1+len(rows))
	for _, c := range slices.Concat(p.choices(rows), p.figures(rows)[1:]) {
		for i, cell := range c.cells {
			lines[i] = append(lines[i], cell)
		}
	}
	return html.NewTable(0, lines)
}
