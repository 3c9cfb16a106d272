package tui

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"

	tea "charm.land/bubbletea/v2"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// search is the matches of a query in one document.
type search struct {
	text    string
	doc     int
	matches []match // in order of time
	current int
	marks   marks
}

// match is a span or, if ref has no index, an action on ref's rank.
type match struct {
	stretch
	ref traces.Ref
}

// query is what a match must have. A number below 0 and an empty phase match anything.
type query struct {
	words             []string // in an op's name, kind, phase or traffic
	phase             string   // F, B, I or W
	stage, microbatch int32
}

// workWord is a micro-batch (12, mb12) or an action (F12, 3B12). It is compiled on first use.
var workWord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:mb|(\d{1,6})?([fbiw]))?(\d{1,9})$`) })

func parseQuery(text string) query {
	q := query{stage: -1, microbatch: -1}
	for word := range strings.FieldsSeq(strings.ToLower(text)) {
		parts := workWord().FindStringSubmatch(word)
		if parts == nil {
			q.words = append(q.words, word)
			continue
		}
		if stage, err := strconv.Atoi(parts[1]); err == nil {
			q.stage = int32(stage)
		}
		microbatch, _ := strconv.Atoi(parts[3])
		q.phase, q.microbatch = parts[2], int32(microbatch)
	}
	return q
}

// phaseLetters holds the letters that find each phase: B finds every part of a backward.
var phaseLetters = [traces.Update + 1]string{
	traces.Forward: "f", traces.Backward: "b", traces.Dx: "bi", traces.Dw: "bw", traces.Recompute: "b",
}

func (q *query) hasWork(w traces.Work) bool {
	return (q.microbatch < 0 || w.Microbatch == q.microbatch) && (q.stage < 0 || w.Stage == q.stage) &&
		strings.Contains(phaseLetters[w.Phase], q.phase)
}

func (q *query) actions(t *traces.Timeline) (found []match) {
	for rank, r := range t.Ranks {
		for _, a := range r.Actions {
			if q.hasWork(a.Work) || a.With.Phase != traces.Other && q.hasWork(a.With) {
				found = append(found, match{stretch{a.Start, a.End}, traces.Ref{Rank: uint16(rank), Index: -1}})
			}
		}
	}
	return found
}

func (q *query) spans(t *traces.Timeline) (found []match) {
	wanted := make([]bool, len(t.Ops))
	for i, op := range t.Ops {
		about := strings.ToLower(op.Name + " " + op.Kind)
		wanted[i] = !slices.ContainsFunc(q.words, func(word string) bool {
			return !strings.Contains(about, word) && word != op.Phase.String() && word != op.Traffic.String()
		})
	}
	for rank, r := range t.Ranks {
		for lane, l := range r.Lanes {
			for i, s := range l.Spans {
				if op := &t.Ops[s.Op]; wanted[s.Op] && q.hasWork(traces.Work{Phase: op.Phase, Stage: op.Stage, Microbatch: s.Microbatch}) {
					found = append(found, match{stretch{s.Start, s.End}, traces.Ref{Rank: uint16(rank), Lane: uint16(lane), Index: int32(i)}})
				}
			}
		}
	}
	return found
}

func (m *model) askSearch() {
	m.ask("Find", "an op (experts/up), a micro-batch (12) or an action (3B12)", "", func(text string) tea.Cmd {
		m.search = nil
		if strings.TrimSpace(text) != "" {
			m.find(text)
		}
		return nil
	})
}

func (m *model) find(text string) {
	t, q := m.doc().Timeline, parseQuery(text)
	spans := q.spans(t)
	s := &search{text: text, doc: m.row.doc, marks: marks{}, matches: spans}
	for _, span := range spans {
		s.marks.add(int(span.ref.Rank), int(span.ref.Lane), span.stretch)
	}
	if len(q.words) == 0 {
		if actions := q.actions(t); len(actions) > 0 {
			s.matches = actions
		}
	}
	if len(s.matches) == 0 {
		m.say(fmt.Sprintf("Nothing matches %q. Try part of an op's name or kind, a micro-batch (12) or an action (F12, 3B12).", text))
		return
	}
	slices.SortFunc(s.matches, func(a, b match) int {
		return cmp.Or(cmp.Compare(a.start, b.start), int(a.ref.Rank)-int(b.ref.Rank), int(a.ref.Lane)-int(b.ref.Lane), int(a.ref.Index-b.ref.Index))
	})
	for _, match := range s.matches {
		s.marks.add(int(match.ref.Rank), ownRow, match.stretch)
	}
	s.current = sort.Search(len(s.matches), func(i int) bool { return s.matches[i].start >= m.start })
	m.search, m.filter, m.critical = s, nil, false
	m.stepMatches(0)
}

func (m *model) stepMatches(by int) {
	s := m.search
	if m.filter != nil {
		m.stepWaits(kindOf(m.filter.Class), by)
		return
	}
	if s == nil {
		m.say("Press / to search first.")
		return
	}
	s.current = (s.current + by + len(s.matches)) % len(s.matches)
	match := s.matches[s.current]
	m.row.doc = s.doc
	if match.ref.Index >= 0 {
		m.goTo(match.ref)
		return
	}
	m.row.rank, m.row.lane = int(match.ref.Rank), ownRow
	m.point(match.start)
}

func (s *search) status() string {
	return fmt.Sprintf("%s: match %s of %s", s.text, units.Int(s.current+1), units.Int(len(s.matches)))
}
