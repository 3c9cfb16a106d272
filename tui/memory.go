package tui

import (
	"fmt"
	"math"
	"sort"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/chart"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// curve is a rank's memory over time, as a tree of maxima, so that no peak is lost at any zoom.
type curve struct {
	moments []time.Duration
	tree    []int64 // the second half holds the bytes from each moment on; node i covers 2i and 2i+1
}

func (d *document) curve(rank int) *curve {
	if d.curves[rank] == nil {
		moments, usage := d.Timeline.Ranks[rank].MemoryCurve()
		c := &curve{moments, make([]int64, 2*len(moments))}
		for i, u := range usage {
			c.tree[len(moments)+i] = u.Total()
		}
		for i := len(moments) - 1; i > 0; i-- {
			c.tree[i] = max(c.tree[2*i], c.tree[2*i+1])
		}
		d.curves[rank] = c
	}
	return d.curves[rank]
}

// most returns the most bytes held at any moment from from until to.
func (c *curve) most(from, to time.Duration) (bytes int64) {
	n := len(c.moments)
	i := n + max(sort.Search(n, func(i int) bool { return c.moments[i] > from })-1, 0)
	j := n + sort.Search(n, func(i int) bool { return c.moments[i] >= to })
	for ; i < j; i, j = (i+1)/2, j/2 {
		bytes = max(bytes, c.tree[i], c.tree[j-1])
	}
	return bytes
}

// hasMemory reports whether the timeline records memory, and says so if not.
func (m *model) hasMemory() bool {
	if m.memoryScale() == 0 {
		m.say("This timeline does not record memory.")
	}
	return m.memoryScale() > 0
}

func (m *model) toggleMemory() { m.memory = m.hasMemory() && !m.memory }

// memoryScale is the height of every curve, so that ranks and documents compare. It is the
// devices' capacity, unless that is exceeded or unknown, and 0 if no memory is recorded.
func (m *model) memoryScale() (bytes int64) {
	for _, d := range m.docs {
		if d.summary.PeakMemory > 0 {
			bytes = max(bytes, d.summary.PeakMemory, d.Timeline.Ranks[d.summary.PeakRank].Capacity)
		}
	}
	return bytes
}

func (m *model) drawCurve(w chart.Window, cells paint.Row, r row) {
	d, height, scale := m.docs[r.doc], m.curveHeight(), float64(m.memoryScale())
	c, capacity := d.curve(r.rank), d.Timeline.Ranks[r.rank].Capacity
	floor := float64(height - 1 - (memoryRow - r.lane)) // lines below this one
	// level is how much of this line some bytes fill. The top eighth stays free, to keep the curve off the row above.
	level := func(bytes int64) float64 { return float64(bytes)/scale*(float64(height)-1.0/8) - floor }
	for x := range cells {
		bytes := c.most(w.Bounds(x))
		switch share := level(bytes); {
		case share > 0:
			cells[x] = paint.Cell{Glyph: string('▁' + rune(min(max(math.Round(share*8), 1), 8)) - 1), Style: paint.Style{Ink: paint.Memory}}
			if capacity > 0 && bytes > capacity {
				cells[x].Ink = paint.Critical
			}
		case level(capacity) > 0 && level(capacity) <= 1:
			cells[x] = paint.Cell{Glyph: capacityMark, Style: paint.Style{Ink: paint.Bad}}
		}
	}
}

const capacityMark = "┄"

// peak writes a rank's peak against its capacity.
func (d *document) peak(rank int) string {
	s := "peak " + units.Bytes(d.summary.Ranks[rank].PeakMemory)
	if capacity := d.Timeline.Ranks[rank].Capacity; capacity > 0 {
		s += " of " + units.Bytes(capacity)
	}
	return s
}

func (m *model) describeMemory() []paint.Line {
	d, rank, w := m.doc(), m.row.rank, m.window()
	return []paint.Line{
		paint.Bold(d.rankName(rank) + " holds " + units.Bytes(d.curve(rank).most(m.at, m.at+1)) + " at " + w.Instant(m.at)),
		field("Memory", d.peak(rank)+", at "+w.Instant(d.summary.Ranks[rank].PeakAt)),
		field("", "").Then(hint("a", "lists what is alive here")).In(paint.Plain, "  ").Then(hint("A", "what is alive at the peak")),
	}
}

// showAlive lists what the cursor's rank holds at the cursor or, for -1, at its
// peak. Before the cursor has been used it is the peak of the fullest rank.
func (m *model) showAlive(where int) {
	if !m.hasMemory() {
		return
	}
	d, when, key := m.doc(), "", "a"
	if !m.pointing {
		m.row.rank, m.row.lane, where = d.summary.PeakRank, ownRow, -1
	}
	if where < 0 {
		m.point(d.summary.Ranks[m.row.rank].PeakAt)
		when, key = "its peak, ", "A"
	}
	holdings := d.Timeline.Alive(m.row.rank, m.at)
	var usage traces.Usage
	for _, h := range holdings {
		usage[h.Class] += h.Bytes
	}
	m.page = &page{
		title: fmt.Sprintf("%s holds %s at %s%s", d.rankName(m.row.rank), units.Bytes(usage.Total()), when, m.window().Instant(m.at)),
		key:   key,
		lines: func(width int) []paint.Line { return aliveLines(usage, holdings, width) },
	}
}

func aliveLines(usage traces.Usage, holdings []traces.Holding, width int) []paint.Line {
	barWidth := min(width/6, 30)
	line := func(bytes int64, name string) paint.Line {
		share := float64(bytes) / float64(max(usage.Total(), 1))
		bar := strings.Repeat(chart.Bar(1), int(math.Round(share*float64(barWidth))))
		return padded(paint.Text(paint.Plain, fmt.Sprintf("%9s %6s ", units.Bytes(bytes), units.Percent(share))).In(paint.Memory, bar), 18+barWidth).In(paint.Plain, name)
	}
	lines := []paint.Line{paint.Bold("By class")}
	for class, bytes := range usage {
		if bytes > 0 {
			lines = append(lines, line(bytes, traces.Class(class).String()))
		}
	}
	lines = append(lines, nil, paint.Bold("By module"))
	for _, h := range holdings {
		detail := "  " + h.Class.String()
		if h.Microbatches > 0 {
			detail += fmt.Sprintf(" × %d mb", h.Microbatches)
		}
		lines = append(lines, line(h.Bytes, h.Module).In(paint.Muted, detail))
	}
	return lines
}
