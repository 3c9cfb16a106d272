// Package breakdown divides a timeline's compute time by kind of kernel and by module.
package breakdown

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// Kind is the kernels of one kind, recompute included.
type Kind struct {
	Kind string `json:"kind"`
	Time
	Modules []Module `json:"modules"` // largest first
}

// Module is the kernels of one kind that a module runs, in all layers.
type Module struct {
	Name string `json:"name"`
	Time
}

// Time is what some kernels take on the mean device, and how near they come to its data sheet.
type Time struct {
	TimeS float64 `json:"time_s"`
	// PeakRatio is the time that they would take at the peak rate over the time that they do take.
	// The rate is that of whichever Limit is nearer: "FLOP/s" or "memory". Both are empty if the device is unknown.
	PeakRatio float64 `json:"peak_ratio,omitempty"`
	Limit     string  `json:"limit,omitempty"`
}

// sums holds seconds: as taken, and at each of the two peak rates.
type sums struct{ taken, flops, memory float64 }

func (s *sums) add(x sums) { *s = sums{s.taken + x.taken, s.flops + x.flops, s.memory + x.memory} }

func (s sums) time() Time {
	switch {
	case s.flops > s.memory:
		return Time{s.taken, s.flops / s.taken, "FLOP/s"}
	case s.memory > 0:
		return Time{s.taken, s.memory / s.taken, "memory"}
	}
	return Time{TimeS: s.taken}
}

// Of returns the kinds, largest first. The peaks may be nil.
func Of(t *traces.Timeline, peaks *Peaks) []Kind {
	type key struct{ kind, module string }
	var order []key
	byModule := map[key]*sums{}
	for i, s := range byOp(t, peaks) {
		if s.taken == 0 {
			continue
		}
		k := key{cmp.Or(t.Ops[i].Kind, "other"), t.Ops[i].Module()}
		if byModule[k] == nil {
			byModule[k], order = new(sums), append(order, k)
		}
		byModule[k].add(s)
	}
	kinds, index := []Kind{}, map[string]int{}
	var totals []sums
	for _, k := range order {
		i, ok := index[k.kind]
		if !ok {
			i = len(kinds)
			index[k.kind], kinds, totals = i, append(kinds, Kind{Kind: k.kind}), append(totals, sums{})
		}
		totals[i].add(*byModule[k])
		kinds[i].Modules = append(kinds[i].Modules, Module{k.module, byModule[k].time()})
	}
	for i := range kinds {
		kinds[i].Time = totals[i].time()
		slices.SortStableFunc(kinds[i].Modules, func(a, b Module) int { return cmp.Compare(b.TimeS, a.TimeS) })
	}
	slices.SortStableFunc(kinds, func(a, b Kind) int { return cmp.Compare(b.TimeS, a.TimeS) })
	return kinds
}

// byOp returns the mean device's time in each of the timeline's ops.
func byOp(t *traces.Timeline, peaks *Peaks) []sums {
	nanoseconds, runs := make([]int64, len(t.Ops)), make([]int64, len(t.Ops))
	devices := 0.0
	for _, r := range t.Ranks {
		n := int64(max(r.Devices, 1))
		devices += float64(n)
		for _, lane := range r.Lanes {
			for i := 0; i < len(lane.Spans) && lane.Kind == traces.Compute; i++ {
				span := &lane.Spans[i]
				nanoseconds[span.Op] += n * int64(span.End-span.Start)
				runs[span.Op] += n
			}
		}
	}
	all := make([]sums, len(t.Ops))
	for i := range all {
		if nanoseconds[i] == 0 {
			continue
		}
		all[i].taken = float64(nanoseconds[i]) / 1e9 / devices
		if op, n := &t.Ops[i], float64(runs[i])/devices; peaks != nil {
			all[i].flops, all[i].memory = n*float64(op.FLOPs)/peaks.flops(op), n*float64(op.Bytes)/float64(peaks.device.MemoryBandwidth)
		}
	}
	return all
}

// Rows returns a table with a header: each kind, and under it up to modules of its modules.
// What takes under a thousandth of the step is left out.
func Rows(kinds []Kind, stepS float64, modules int) [][]string {
	rows := [][]string{{"Compute", "time", "of the step"}}
	if len(kinds) > 0 && kinds[0].Limit != "" {
		rows[0] = append(rows[0], "of the peak", "of")
	}
	add := func(name string, t Time) {
		row := []string{text.Cut(text.Printable(name), 36), units.Seconds(t.TimeS), units.Percent(t.TimeS / stepS)}
		if t.Limit != "" {
			row = append(row, strconv.Itoa(int(100*t.PeakRatio+0.5))+"%", t.Limit)
		}
		if t.TimeS*1000 >= stepS {
			rows = append(rows, row)
		}
	}
	for _, k := range kinds {
		add(k.Kind, k.Time)
		for i := 0; i < min(len(k.Modules), modules) && len(k.Modules) > 1; i++ {
			add("  "+k.Modules[i].Name, k.Modules[i].Time)
		}
	}
	return rows
}

// Text lays out Rows, with four modules of each kind.
func Text(kinds []Kind, stepS float64) string { return text.Columns("", 1, Rows(kinds, stepS, 4)...) }
