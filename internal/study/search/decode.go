package search

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/plot"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/decode"
)

// This file is a sweep's second objective: how fast a candidate decodes, where the job has a decode section.

// decodeFigures are those that a test can name.
var decodeFigures = map[string]func(*report.DecodeFigures) float64{
	"decode.token_time_s":            func(f *report.DecodeFigures) float64 { return f.TokenTimeS },
	"decode.tokens_per_s_per_device": func(f *report.DecodeFigures) float64 { return f.TokensPerSPerDevice },
	"decode.kv_bytes_per_token":      func(f *report.DecodeFigures) float64 { return f.KVBytesPerToken },
	"decode.max_batch":               func(f *report.DecodeFigures) float64 { return float64(f.MaxBatch) },
	"decode.fits":                    func(f *report.DecodeFigures) float64 { return truth[strconv.FormatBool(f.Fits)] },
}

var truth = map[string]float64{"true": 1, "yes": 1, "false": 0, "no": 0}

// checkDecode refuses a test of decoding in a search that does not decode.
func (s *searcher) checkDecode(t Test) error {
	switch {
	case decodeFigures[t.key] == nil:
	case s.plans != nil:
		return fmt.Errorf("--where cannot test %s in a plan search, as every plan decodes alike; use --vary, or pipec decode", t.key)
	case s.base.Decode == nil && !slices.ContainsFunc(s.Vary, func(a Axis) bool { return within(a.Key, "decode") }):
		return fmt.Errorf("--where cannot test %s, as the job has no decode section; add one, as by --set decode.tp=8", t.key)
	}
	return nil
}

// decodeTables returns those of a family that still has a candidate to weigh.
func (s *searcher) decodeTables(family int) *decode.Tables {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &s.families[family].decode
}

// admitDecode estimates how a candidate decodes, and reports whether it is still in.
func (s *searcher) admitDecode(e *entry, job *spec.Job, tables *decode.Tables) bool {
	if job.Decode == nil {
		return true
	}
	estimate, err := tables.Estimate(job)
	most := 0 // it takes a search of its own, so it is found only for a test
	if err == nil && slices.ContainsFunc(s.Where, func(t Test) bool { return t.key == "decode.max_batch" }) {
		most, err = tables.MaxBatch(job)
	}
	if err != nil {
		e.refuse(err)
		return false
	}
	e.decode = new(report.NewDecodeFigures(&estimate, most))
	if !tests(s.Where).admitDecode(e.decode) {
		e.out = excluded
	}
	return e.out != excluded
}

func (ts tests) admitDecode(f *report.DecodeFigures) bool {
	return !slices.ContainsFunc(ts, func(t Test) bool { return decodeFigures[t.key] != nil && !t.holdsFor(decodeFigures[t.key](f)) })
}

// mostCompiledOnFront bounds the work for the front. A longer one keeps training's estimates.
const mostCompiledOnFront = 16

// addDecode finds the front of training against decoding, and replays the decode step of every row.
func (r *Result) addDecode() {
	s := r.search
	if !r.decodes() {
		return
	}
	fitting := s.sorted(func(e *entry) bool { return e.out == "" && e.decode != nil && e.decode.Fits }, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(b.TokensPerS, a.TokensPerS), cmp.Compare(b.decode.TokensPerSPerDevice, a.decode.TokensPerSPerDevice))
	})
	edge := rising(fitting, func(e *entry) float64 { return e.decode.TokensPerSPerDevice })
	var rows []*Row
	if len(edge) <= mostCompiledOnFront {
		s.compileAll(slices.DeleteFunc(slices.Clone(edge), func(e *entry) bool { return e.row != nil }))
	}
	for _, e := range edge {
		if len(edge) > mostCompiledOnFront {
			rows = append(rows, s.estimatedRow(e))
		} else if e.row != nil && s.passes(e.row) {
			rows = append(rows, e.row)
		}
	}
	if len(edge) <= mostCompiledOnFront { // a compile can find more than the estimate did
		rows = append(rows, r.Results...)
	}
	for _, row := range slices.Concat(rows, r.Results, r.Front, []*Row{r.Own}) {
		if row == nil || row.Decode != nil || row.job.Decode == nil {
			continue
		}
		if step, err := decode.Run(row.job); err == nil {
			row.Decode = new(report.NewDecodeFigures(&step.Estimate, step.MaxBatch))
		}
	}
	rows = slices.DeleteFunc(rows, func(row *Row) bool { return row.Decode == nil || !row.Decode.Fits })
	slices.SortStableFunc(rows, func(a, b *Row) int {
		return cmp.Or(cmp.Compare(b.TokensPerS, a.TokensPerS), cmp.Compare(b.Decode.TokensPerSPerDevice, a.Decode.TokensPerSPerDevice))
	})
	r.DecodeFront = rising(rows, func(row *Row) float64 { return row.Decode.TokensPerSPerDevice })
}

// decodes reports whether the search has decoding as an objective.
func (r *Result) decodes() bool {
	return slices.ContainsFunc(r.search.entries, func(e entry) bool { return e.decode != nil })
}

// rising keeps each of a list that is higher than all before it.
func rising[T any](list []T, height func(T) float64) (kept []T) {
	for _, x := range list {
		if len(kept) == 0 || height(x) > height(kept[len(kept)-1]) {
			kept = append(kept, x)
		}
	}
	return kept
}

// decodeCell is a row's decoded tokens a second for each device.
func decodeCell(row *Row) string {
	if row.Decode == nil {
		return ""
	}
	return marked(!row.Decode.Fits, "over: ", units.Int(int64(row.Decode.TokensPerSPerDevice+0.5)))
}

func (p *page) decodeFront() {
	if !p.decodes() {
		return
	}
	p.WriteByte('\n')
	if len(p.DecodeFront) == 0 {
		p.say("No candidate fits both to train and to decode; lower decode.batch, or raise decode.tp or decode.ep.")
		return
	}
	p.say("The front: none other both trains and decodes faster (decode is tokens/s a device)")
	p.table(p.DecodeFront)
}

// decodeHeads returns the CSV's columns for decoding, if it has any.
func (r *Result) decodeHeads() []string {
	if !r.decodes() {
		return nil
	}
	return []string{"decode_token_time_s", "decode_tokens_per_s_per_device", "decode_kv_bytes_per_token", "decode_fits"}
}

// decodeCells fills so many of those columns.
func (e *entry) decodeCells(columns int) []string {
	if d := e.decode; d != nil {
		return strings.Fields(fmt.Sprintf("%.6f %.1f %.0f %t", d.TokenTimeS, d.TokensPerSPerDevice, d.KVBytesPerToken, d.Fits))
	}
	return make([]string, columns)
}

// plotBoth plots each candidate's training against its decoding, with the front and the job as it is.
func (r *Result) plotBoth(w io.Writer) error {
	at := func(f *Figures, d *report.DecodeFigures) plot.Point {
		return plot.Point{X: f.TokensPerS / 1e3, Y: d.TokensPerSPerDevice}
	}
	var fits, over, front, own []plot.Point
	for i := range r.search.entries {
		switch e := &r.search.entries[i]; {
		case !e.weighed || e.out == excluded || e.decode == nil:
		case e.Fits && e.decode.Fits:
			fits = append(fits, at(&e.Figures, e.decode))
		default:
			over = append(over, at(&e.Figures, e.decode))
		}
	}
	for _, row := range r.DecodeFront {
		p := at(&row.Figures, row.Decode)
		p.Label = strings.Join(pairs(row.set), " ")
		front = append(front, p)
	}
	if r.Own != nil && r.Own.Decode != nil {
		own = []plot.Point{at(&r.Own.Figures, r.Own.Decode)}
	}
	axis := func(label string, of func(plot.Point) float64) plot.Axis {
		all := slices.Concat(fits, over, front, own)
		if len(all) == 0 {
			return plot.Linear(label, 0, 1)
		}
		order := func(a, b plot.Point) int { return cmp.Compare(of(a), of(b)) }
		return plot.Linear(label, of(slices.MinFunc(all, order)), of(slices.MaxFunc(all, order)))
	}
	size := dotSize(len(fits) + len(over))
	p := plot.Scatter{
		Title: fmt.Sprintf("%s: %s of %s candidates", text.Printable(r.Name), units.Int(len(fits)+len(over)), units.Int(r.Candidates)),
		X:     axis("training: thousand tokens a second", func(p plot.Point) float64 { return p.X }),
		Y:     axis("decoding: tokens a second for each device", func(p plot.Point) float64 { return p.Y }),
		Series: []plot.Series{
			{Name: "does not fit", Colour: overColour, Size: size, Points: over}, {Name: "fits", Colour: fitsColour, Size: size, Points: fits},
			{Name: "the job as it is", Colour: ownColour, Size: 12, Points: own}, {Name: "the front", Colour: bestColour, Size: 8, Points: front},
		},
	}
	return p.WriteSVG(w)
}
