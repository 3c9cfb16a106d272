// Package svg draws a timeline as a picture that is small enough for a README. It has no
// background, and its colours and grey text read on light and dark pages alike.
package svg

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/cause"
	"github.com/pipec-dev/pipec/traces"
)

// The layout, in pixels.
const (
	width     = 1200
	left      = 84 // for the ranks' names
	plotWidth = 1000
	top       = 64
	rowPitch  = 24
	barHeight = 16
	maxRows   = 64 // more ranks are sampled evenly
)

const grey = "#7d8590"

// picture collects shapes by colour, so that each colour is one path.
type picture struct {
	t      *traces.Timeline
	scale  float64 // pixels in a nanosecond
	paths  [inks]bytes.Buffer
	labels bytes.Buffer
	woven  bool
}

// Write draws each rank's actions along the step, with its exposed communication below them.
func Write(w io.Writer, t *traces.Timeline) error {
	end := max(t.Step, 1)
	for _, r := range t.Ranks {
		end = max(end, r.Begin+t.Step)
	}
	p := &picture{t: t, scale: plotWidth / float64(end)}
	summary := traces.Summarize(t)
	rows := min(len(t.Ranks), maxRows)
	for row := range rows {
		rank := row * (len(t.Ranks) - 1) / max(rows-1, 1)
		p.row(rank, float64(top+row*rowPitch), &summary.Ranks[rank])
	}
	bottom := float64(top + rows*rowPitch)
	p.heading(summary, rows)
	p.axis(end, bottom)
	p.legend(bottom + 34)

	var out bytes.Buffer
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" class="pipec" width="%d" height="%v" viewBox="0 0 %[1]d %[2]v" role="img" `+
		`font-family="-apple-system,'Segoe UI',Helvetica,Arial,sans-serif" font-size="12" fill="%s">`+"\n", width, bottom+56, grey)
	fmt.Fprintf(&out, "<title>%s</title>\n", escape(p.title()))
	out.WriteString("<style>.e{text-anchor:end}.m{text-anchor:middle}.n{text-anchor:middle;fill:#000;font-size:10px}" +
		".h{font-size:16px;font-weight:600}</style>\n")
	for ink := range p.paths {
		if p.paths[ink].Len() > 0 {
			fmt.Fprintf(&out, `<path %s d="%s"/>`+"\n", looks[ink].paint, &p.paths[ink])
		}
	}
	fmt.Fprintf(&out, "%s</svg>\n", &p.labels)
	_, err := out.WriteTo(w)
	return err
}

func (p *picture) title() string {
	if p.t.Name == "" {
		return "timeline"
	}
	return p.t.Name
}

func (p *picture) heading(s *traces.Summary, rows int) {
	p.label(left, 22, "h", text.Cut(p.title(), 100))
	facts := []string{"step " + units.Duration(s.Step), "bubble " + units.Percent(s.BubbleRatio)}
	if p.t.Measured {
		facts[0] = "measured over " + units.Duration(s.Step)
	}
	if s.Comm.Sum().Total > 0 {
		facts = append(facts, units.Percent(s.OverlapRatio)+" of communication hidden")
	}
	if rows < len(p.t.Ranks) {
		facts = append(facts, fmt.Sprintf("%d of %d ranks shown", rows, len(p.t.Ranks)))
	}
	p.label(left, 42, "", strings.Join(facts, " · "))
	p.label(left+plotWidth+46, top-8, "e", "bubble")
	if s.PeakMemory > 0 {
		p.label(width-4, top-8, "e", "memory")
	}
}

func (p *picture) row(rank int, y float64, s *traces.RankSummary) {
	r := &p.t.Ranks[rank]
	p.label(left-8, y+12, "e", text.Cut(cause.RankName(r), 11))
	p.label(left+plotWidth+46, y+12, "e", units.Percent(float64(s.Bubble)/float64(max(p.t.Step, 1))))
	if s.PeakMemory > 0 {
		p.label(width-4, y+12, "e", units.Bytes(s.PeakMemory))
	}
	p.box(idleInk, p.x(r.Begin), p.x(r.Begin+p.t.Step), y, barHeight)
	columns := p.columns(rank)
	if len(r.Actions) > 0 && len(r.Actions) <= plotWidth/2 {
		p.actions(r, y, columns)
	} else {
		p.runs(y, barHeight, func(x int) ink { return columns[x].busiest() })
	}
	p.runs(y+barHeight+1, 3, func(x int) ink { return exposure(columns, x) })
}

// axis marks round times, five to twelve of them.
func (p *picture) axis(end time.Duration, y float64) {
	step := time.Duration(1)
	for i := 0; end/step > 12; i++ {
		step = step * [...]time.Duration{4, 5, 4}[i%3] / 2
	}
	unit, name := time.Nanosecond, "ns"
	for _, larger := range []string{"µs", "ms", "s"} {
		if end >= 1000*unit {
			unit, name = 1000*unit, larger
		}
	}
	p.box(axisInk, left, left+plotWidth, y, 1)
	for i := range end/step + 1 {
		at := i * step
		p.box(axisInk, p.x(at)-0.5, p.x(at)+0.5, y, 5)
		p.label(p.x(at), y+18, "m", strconv.FormatFloat(float64(at)/float64(unit), 'f', -1, 64)+" "+name)
	}
}

func (p *picture) legend(y float64) {
	x := float64(left)
	entry := func(name string) {
		p.label(x+19, y+11, "", name)
		x += 38 + 6.3*float64(len(name))
	}
	deeper := false
	for i := idleInk; i < axisInk; i += 2 {
		if p.paths[i].Len()+p.paths[i+1].Len() > 0 {
			deeper = deeper || i != exposedInk && p.paths[i+1].Len() > 0
			p.box(i, x, x+14, y, 14)
			entry(looks[i].name)
		}
	}
	if p.woven {
		p.box(forwardInk, x, x+14, y, 7)
		p.box(backwardInk, x, x+14, y+7, 7)
		entry("woven")
	}
	if deeper {
		p.label(x, y+11, "", "darker: the rank's next stage")
	}
}

func (p *picture) x(at time.Duration) float64 { return left + float64(at)*p.scale }

func (p *picture) box(i ink, from, to, y, height float64) {
	if w := tenths(to) - tenths(from); w > 0 {
		fmt.Fprintf(&p.paths[i], "M%g %gh%gv%gh-%[3]gz", tenths(from)/10, y, w/10, height)
	}
}

func (p *picture) label(x, y float64, class, s string) {
	if class != "" {
		class = ` class="` + class + `"`
	}
	fmt.Fprintf(&p.labels, `<text x="%g" y="%g"%s>%s</text>`+"\n", tenths(x)/10, y, class, escape(s))
}

func tenths(x float64) float64 { return math.Round(10 * x) }

func escape(s string) string {
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(text.Printable(s))) // into memory
	return b.String()
}
