package paint

import (
	"fmt"
	"html"
	"strings"
)

// The size of a cell and of the margin in a picture, in pixels.
const cellWidth, cellHeight, margin = 8, 16, 12

const svgBackground, svgForeground = "#16161e", "#dcdce4"

// SVG returns the canvas as a picture. Block and line characters become
// rectangles, so that they join up whichever font the reader has.
func (c Canvas) SVG(t *Theme) string {
	var shapes, texts strings.Builder
	for y, row := range c {
		for x := 0; x < len(row); {
			n := row[x:].sameStyle()
			t.svgRun(&shapes, &texts, row[x:x+n], margin+x*cellWidth, margin+y*cellHeight)
			x += n
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" class="pipec" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d">
<style>text{white-space:pre}</style>
<rect width="100%%" height="100%%" rx="8" fill="%s"/>
<g shape-rendering="crispEdges">
%s</g>
<g font-family="Menlo,'DejaVu Sans Mono',Consolas,monospace" font-size="13.3" xml:space="preserve">
%s</g>
</svg>
`, 2*margin+c.Width()*cellWidth, 2*margin+len(c)*cellHeight, svgBackground, &shapes, &texts)
}

func (t *Theme) hex(i Ink, plain string) string {
	c := t.color(i)
	if c == nil {
		return plain
	}
	r, g, b, _ := c.RGBA()
	return fmt.Sprintf("#%02x%02x%02x", r>>8, g>>8, b>>8)
}

// svgRun draws cells of one style, whose top left corner is at x, y.
func (t *Theme) svgRun(shapes, texts *strings.Builder, cells Row, x, y int) {
	rect := func(x, y, w, h int, fill string) {
		fmt.Fprintf(shapes, `<path d="M%d %dh%dv%dh-%[3]dz" fill="%[5]s"/>`+"\n", x, y, w, h, fill)
	}
	ink, on := t.hex(cells[0].Ink, svgForeground), t.hex(cells[0].On, svgBackground)
	if cells[0].Reverse {
		ink, on = on, ink
	}
	if on != svgBackground {
		rect(x, y, len(cells)*cellWidth, cellHeight, on)
	}
	for i := 0; i < len(cells); {
		top, width, height := block(cells[i].Glyph)
		n := 1
		for ; i+n < len(cells); n++ {
			_, next, _ := block(cells[i+n].Glyph)
			if width == 0 && next > 0 || width > 0 && (width < cellWidth || cells[i+n] != cells[i]) {
				break
			}
		}
		if width > 0 {
			rect(x+i*cellWidth, y+top, n*width, height, ink)
		} else {
			svgText(texts, cells[i:i+n], x+i*cellWidth, y, ink)
		}
		i += n
	}
}

// block returns the rectangle that a glyph fills, with no width if it is text.
func block(glyph string) (top, width, height int) {
	switch r := append([]rune(glyph), 0)[0]; {
	case r >= '▁' && r <= '█':
		height = int(r-'▁'+1) * cellHeight / 8
		return cellHeight - height, cellWidth, height
	case r >= '▉' && r <= '▏':
		return 0, int('▏'-r+1) * cellWidth / 8, cellHeight
	case r == '─':
		return cellHeight / 2, cellWidth, 1
	}
	return 0, 0, 0
}

func svgText(b *strings.Builder, cells Row, x, y int, fill string) {
	for len(cells) > 0 && cells[0].Glyph == " " {
		cells, x = cells[1:], x+cellWidth
	}
	for len(cells) > 0 && cells[len(cells)-1].Glyph == " " {
		cells = cells[:len(cells)-1]
	}
	if len(cells) == 0 {
		return
	}
	weight := ""
	if cells[0].Bold {
		weight = ` font-weight="bold"`
	}
	fmt.Fprintf(b, `<text x="%d" y="%d" textLength="%d" fill="%s"%s>`, x, y+cellHeight-4, len(cells)*cellWidth, fill, weight)
	for _, cell := range cells {
		b.WriteString(html.EscapeString(cell.Glyph))
	}
	b.WriteString("</text>\n")
}
