// Package html writes a result as one page that needs no network: figures, tables and a timeline that zooms.
package html

import (
	"bytes"
	"embed"
	"encoding/base64"
	"html/template"
	"io"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// Page is a whole file. All its text is shown as text.
type Page struct {
	Title, Subtitle string
	Tiles           []Tile
	Warnings        []string
	Sections        []Section
}

// Tile is a headline figure.
type Tile struct {
	Label, Value, Note string
	Tone               Tone
}

// Tone colours a figure.
type Tone string

// The tones, besides the empty one.
const (
	Good Tone = "good"
	Bad  Tone = "bad"
)

// Section is a heading, and those of the parts below it that are not empty, in this order.
type Section struct {
	Title   string
	Half    bool // it shares a wide window with the next
	Notes   []string
	Facts   []Fact
	Table   *Table
	Code    string
	Picture func(io.Writer) error // writes an SVG

	timeline *drawing
}

// Fact is a labelled line. One without a label continues the one before.
type Fact struct{ Label, Value string }

// Table has its first Left columns set left, and the others right.
type Table struct {
	Head []string
	Left int
	Rows []Row
}

// Row is a line of a table. A row of one cell is a title, and spaces before the first cell indent it.
type Row struct {
	Cells []string
	Notes []string // sentences below the first cell
	Share float64  // the length of a bar after the cells, from 0 to 1
	Fill  string   // its colour

	story string // the waits that a click shows
}

// NewTable returns the table that text.Columns would lay out, whose first row is its head.
func NewTable(left int, rows [][]string) *Table {
	t := &Table{Head: rows[0], Left: left}
	for _, cells := range rows[1:] {
		t.Rows = append(t.Rows, Row{Cells: cells})
	}
	return t
}

//go:embed page.html page.css timeline.js
var files embed.FS

var layout = sync.OnceValue(func() *template.Template {
	file := func(name string) string {
		data, _ := files.ReadFile(name) // it is embedded
		return string(data)
	}
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(file("page.css")) },
		"script":   func() template.JS { return template.JS(file("timeline.js")) },
		"text":     func(s string) string { return text.Printable(strings.Trim(s, " \n")) },
		"indent":   func(s string) int { return (len(s) - len(strings.TrimLeft(s, " "))) / 2 },
		"percent":  func(share float64) float64 { return float64(int(1000*min(share, 1))) / 10 },
		"picture":  picture,
		"timeline": func(s Section) *drawing { return s.timeline },
		"story":    func(r Row) string { return r.story },
	}).Parse(file("page.html")))
})

// picture makes an image of an SVG, in which a browser runs no script.
func picture(write func(io.Writer) error) (template.URL, error) {
	var svg bytes.Buffer
	err := write(&svg)
	return template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(svg.Bytes())), err
}

// Write writes the page.
func (p *Page) Write(w io.Writer) error { return layout().Execute(w, p) }
