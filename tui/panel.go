package tui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/chart"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

// panel returns the text under the timeline, the most needed lines first.
func (m *model) panel() []paint.Line {
	switch {
	case m.notice != nil:
		return m.notice
	case m.picker != nil:
		return m.pickerLines()
	case !m.pointing && m.critical:
		return m.describePath()
	case !m.pointing && len(m.docs) == 2:
		return m.comparison()
	case !m.pointing:
		return m.overview()
	}
	switch s := m.selection(); {
	case s.wait != nil:
		return m.describeWait(*s.wait)
	case s.span != traces.None:
		return m.describeSpan(s)
	case s.action != nil:
		return m.describeAction(s)
	case m.row.lane <= memoryRow:
		return m.describeMemory()
	}
	return []paint.Line{paint.Text(paint.Muted, "Nothing runs here at "+m.window().Instant(m.at)+".")}
}

const labelWidth = 11

// field is a labelled line of the panel.
func field(label, value string) paint.Line {
	return padded(paint.Text(paint.Muted, label), labelWidth).In(paint.Plain, value)
}

func (d *document) share(part time.Duration) string {
	return units.Percent(float64(part) / float64(max(d.Timeline.Step, 1)))
}

func (m *model) overview() []paint.Line {
	d := m.doc()
	mean := &d.summary.Mean
	times := tally{"compute": mean.Compute, "recompute": mean.Recompute, "exposed comm": mean.ExposedComm, "host wait": mean.HostWait, "bubble": mean.Bubble}
	classes := tally{}
	for c := range traces.WaitClasses {
		if c.IsBubble() {
			classes[c.String()] = mean.Idle[c]
		}
	}
	lines := []paint.Line{field("Time", m.fit(d.shares(times))), field("Bubbles", cmp.Or(m.fit(d.shares(classes)), "none to speak of"))}
	if d.summary.PeakMemory > 0 {
		lines = append(lines, field("Memory", d.peak(d.summary.PeakRank)+" on "+d.rankName(d.summary.PeakRank)))
	}
	if len(d.Steps) > 1 {
		lines = append([]paint.Line{m.describeSteps()}, lines...)
	}
	next := field("", "").Then(hint("y", "totals the waits by cause")).In(paint.Plain, "  ").Then(hint("b", "explains the largest bubble"))
	if n := len(d.Timeline.Notes); n > 0 {
		next = field("", "").Then(hint("i", fmt.Sprintf("shows notes on this input (%d)", n))).In(paint.Plain, "  ").Then(hint("y", "totals the waits by cause"))
	}
	return append(lines, next)
}

// fit joins as many parts as a field has room for.
func (m *model) fit(parts []string) string {
	for n := len(parts); n > 1; n-- {
		s := strings.Join(parts[:n], ", ")
		if n < len(parts) {
			s += fmt.Sprintf(", %d more", len(parts)-n)
		}
		if len(s) <= m.width-2-labelWidth {
			return s
		}
	}
	return strings.Join(parts, ", ")
}

func (m *model) describeWait(w traces.Wait) []paint.Line {
	d, kind := m.doc(), kindOf(w.Class)
	title := string(kind)
	if m.pick.wait != nil {
		title += fmt.Sprintf(" %s of %s", units.Int(m.pick.nth+1), units.Int(m.ranking(kind).total))
	}
	heading := paint.Bold(title + ": " + units.Duration(length(w)) + " on " + d.rankName(w.Rank))
	lines := []paint.Line{
		m.withPath(heading, w.Critical),
		field("Class", "").Add(paint.Style{Ink: paint.Stall, Bold: true}, w.Class.String()).In(paint.Plain, ": "+d.teller.Reason(w)),
	}
	if w.For != traces.None {
		label := "Waits for"
		if w.Next == traces.None && kind == bubbles {
			label = "Step ends"
		}
		lines = append(lines, field(label, "").Then(d.mention(w.For)))
	}
	if origin := d.teller.Origin(w); origin != "" {
		lines = append(lines, padded(paint.Text(paint.Muted, "Origin ").In(paint.Found, originMark), labelWidth).In(paint.Plain, origin))
	}
	lines = append(lines, field("In all", d.total(w)))
	lines = append(lines, field("When", stretch{w.Start, w.End}.extent()+", "+d.share(length(w))+" of the step"))
	if w.Next != traces.None {
		lines = append(lines, field("Holds up", "").Then(d.mention(w.Next)))
	}
	return lines
}

// withPath ends a heading with whether it is on the critical path, briefly if room is short.
func (m *model) withPath(heading paint.Line, critical bool) paint.Line {
	ink, long, short := paint.Muted, "  off the critical path", "  not critical"
	if critical {
		ink, long, short = paint.Bad, "  on the critical path", "  critical"
	}
	if heading.Width()+len(long) > m.width-2 {
		return heading.In(ink, short)
	}
	return heading.In(ink, long)
}

// mention names a span in a few words.
func (d *document) mention(ref traces.Ref) paint.Line {
	return paint.Text(paint.Plain, d.rankName(int(ref.Rank))+"  "+chart.ShortName(d.op(ref).Name)).In(paint.Muted, "  "+d.work(ref, "mb"))
}

// work says which part of the step a span belongs to.
func (d *document) work(ref traces.Ref, microbatch string) string {
	op := d.op(ref)
	return describeWork(traces.Work{Phase: op.Phase, Stage: op.Stage, Microbatch: d.Timeline.Span(ref).Microbatch}, microbatch)
}

func describeWork(w traces.Work, microbatch string) string {
	var parts []string
	if w.Phase != traces.Other {
		parts = append(parts, w.Phase.String())
	}
	if w.Stage >= 0 {
		parts = append(parts, fmt.Sprint("stage ", w.Stage))
	}
	if w.Microbatch >= 0 {
		parts = append(parts, fmt.Sprint(microbatch, " ", w.Microbatch))
	}
	return strings.Join(parts, ", ")
}

func (m *model) describeSpan(s selection) []paint.Line {
	d, op := m.doc(), m.doc().op(s.span)
	heading := paint.Bold(chart.ShortName(op.Name) + ": " + s.duration() + " on " + d.rankName(int(s.span.Rank)))
	lines := []paint.Line{m.withPath(heading, d.why.OnPath(s.span))}
	if m.pick.followed != nil {
		lines = append(lines, m.progress())
	}
	lines = append(lines, field("Op", describeOp(op, s.end-s.start)))
	if cause := d.why.Cause(s.span); cause != traces.None {
		lines = append(lines, field("After", "").Then(d.mention(cause)))
	}
	if work := d.work(s.span, "micro-batch"); work != "" {
		lines = append(lines, field("Part of", work))
	}
	lines = append(lines, field("When", s.extent()))
	if chart.ShortName(op.Name) != op.Name {
		lines = append(lines, field("Full name", op.Name))
	}
	return lines
}

// progress says how far a wait has been followed.
func (m *model) progress() paint.Line {
	w := m.pick.followed
	what := fmt.Sprintf("%s's %s of %s", m.doc().rankName(w.Rank), units.Duration(length(*w)), w.Class)
	switch {
	case m.atOrigin():
		return paint.Line{}.Add(paint.Style{Ink: paint.Found, Bold: true}, originMark).Add(paint.Style{Bold: true}, " The origin").In(paint.Plain, " of "+what)
	case m.pick.past:
		return field("Back "+units.Int(m.pick.steps), "past the origin of "+what)
	}
	return field("Back "+units.Int(m.pick.steps), "from "+what)
}

func describeOp(op *traces.Op, took time.Duration) string {
	parts := slices.DeleteFunc([]string{op.Kind, op.Shape}, func(s string) bool { return s == "" })
	if op.Traffic != traces.NoTraffic {
		parts = append(parts, op.Traffic.String())
	}
	switch seconds := took.Seconds(); {
	case seconds == 0:
	case op.FLOPs > 0:
		parts = append(parts, units.FLOPs(op.FLOPs)+" at "+units.FLOPs(float64(op.FLOPs)/seconds)+"/s")
	case op.Bytes > 0:
		parts = append(parts, units.Bytes(op.Bytes)+" at "+units.Rate(float64(op.Bytes)/seconds))
	}
	return cmp.Or(strings.Join(parts, ", "), "of no known kind")
}

func (m *model) describeAction(s selection) []paint.Line {
	d, a := m.doc(), s.action
	lines := []paint.Line{
		paint.Bold(a.String() + ": " + s.duration() + " on " + d.rankName(m.row.rank)),
		field("Work", describeWork(a.Work, "micro-batch")),
	}
	if a.With.Phase != traces.Other {
		lines = append(lines, field("Woven with", describeWork(a.With, "micro-batch")))
	}
	if first := d.computing(m.row.rank, a.Start); first != traces.None {
		if cause := d.why.Cause(first); cause != traces.None {
			lines = append(lines, field("After", "").Then(d.mention(cause)))
		}
	}
	return append(lines, field("When", s.extent()))
}
