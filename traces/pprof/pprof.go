// Package pprof writes a timeline as a profile for `go tool pprof`.
//
// Stacks run from the rank through the phase down to the module. They name no
// micro-batch, stage or layer, so -diff_base compares any two schedules or layouts.
package pprof

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/pprof/profile"
	"github.com/klauspost/compress/gzip"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/cause"
	"github.com/pipec-dev/pipec/traces"
)

// The sample types.
const (
	wall = iota
	flops
	bytesMoved
	peakMemory
	sampleTypes
)

type values [sampleTypes]int64

// Write writes a gzipped profile. Each rank's wall time adds up to the step.
func Write(w io.Writer, t *traces.Timeline) error {
	b := &builder{t: t, frames: map[string]*profile.Location{}, modules: map[string][]*profile.Location{}}
	b.p = &profile.Profile{
		SampleType: []*profile.ValueType{
			wall:       {Type: "wall", Unit: "nanoseconds"},
			flops:      {Type: "flops", Unit: "count"},
			bytesMoved: {Type: "bytes_moved", Unit: "bytes"},
			peakMemory: {Type: "peak_memory", Unit: "bytes"},
		},
		DefaultSampleType: "wall",
		PeriodType:        &profile.ValueType{Type: "wall", Unit: "nanoseconds"},
		Period:            1,
		DurationNanos:     int64(t.Step),
		// A mapping that claims its functions keeps pprof from looking for a binary.
		Mapping: []*profile.Mapping{{ID: 1, File: "pipec", HasFunctions: true}},
	}
	if t.Name != "" {
		b.p.Comments = []string{"job: " + text.Printable(t.Name)}
	}
	summary := traces.Summarize(t)
	for rank := range t.Ranks {
		b.root = b.frame(cause.RankName(&t.Ranks[rank]))
		b.addOps(rank)
		b.addBubbles(&summary.Ranks[rank])
		b.addMemory(rank, summary.Ranks[rank].PeakAt)
	}
	zip := gzip.NewWriter(w)
	if err := b.p.WriteUncompressed(zip); err != nil {
		return err
	}
	return zip.Close()
}

type builder struct {
	t       *traces.Timeline
	p       *profile.Profile
	frames  map[string]*profile.Location
	modules map[string][]*profile.Location // leaf first
	root    *profile.Location              // the rank being added
	totals  [traces.Host + 1][]values      // scratch, by kind of lane and op
}

func (b *builder) addOps(rank int) {
	lanes := b.t.Ranks[rank].Lanes
	for _, l := range lanes {
		if b.totals[l.Kind] == nil {
			b.totals[l.Kind] = make([]values, len(b.t.Ops))
		}
		if l.Kind == traces.Receive || l.Kind == traces.Host {
			continue
		}
		for i := range l.Spans {
			op := l.Spans[i].Op
			b.totals[l.Kind][op][flops] += b.t.Ops[op].FLOPs
			b.totals[l.Kind][op][bytesMoved] += b.t.Ops[op].Bytes
		}
	}
	b.t.Attribute(rank, func(span traces.Ref, _, length time.Duration) {
		if span != traces.None {
			l := &lanes[span.Lane]
			b.totals[l.Kind][l.Spans[span.Index].Op][wall] += int64(length)
		}
	})
	for kind, totals := range b.totals {
		for i, v := range totals {
			if v != (values{}) {
				b.addOp(traces.LaneKind(kind), &b.t.Ops[i], v)
			}
		}
		clear(totals)
	}
}

// addOp files an op under one of the parts of a step that the report gives.
func (b *builder) addOp(kind traces.LaneKind, op *traces.Op, v values) {
	var s *profile.Sample
	switch {
	case kind == traces.Host:
		s = b.add(v, op.Module(), "host wait")
	case kind != traces.Compute:
		s = b.add(v, op.Module(), "communication", op.Traffic.String()+" communication")
	case op.Phase == traces.Recompute:
		s = b.add(v, op.Module(), "recompute")
	default:
		s = b.add(v, op.Module(), "compute", op.Phase.String())
	}
	s.Label = map[string][]string{"phase": {op.Phase.String()}}
	if op.Kind != "" {
		s.Label["kind"] = []string{text.Printable(op.Kind)}
	}
	if op.Stage >= 0 {
		s.Label["stage"] = []string{"s" + strconv.Itoa(int(op.Stage))} // -tagfocus takes a bare number for a range
	}
	if layer, ok := strings.CutSuffix(op.Name, "/"+op.Module()); ok {
		s.Label["layer"] = []string{layer}
	}
}

func (b *builder) addBubbles(r *traces.RankSummary) {
	for class := range traces.WaitClasses {
		if class.IsBubble() && r.Idle[class] > 0 {
			b.add(values{wall: int64(r.Idle[class])}, "", "bubble", "bubble: "+class.String())
		}
	}
}

func (b *builder) addMemory(rank int, peak time.Duration) {
	for _, h := range b.t.Alive(rank, peak) {
		b.add(values{peakMemory: h.Bytes}, h.Module, h.Class.String())
	}
}

// add adds a sample whose stack is the rank, then parents, then the parts of the module's path.
func (b *builder) add(v values, module string, parents ...string) *profile.Sample {
	leaves := b.module(module)
	stack := append(make([]*profile.Location, 0, len(leaves)+len(parents)+1), leaves...)
	for _, name := range slices.Backward(parents) {
		stack = append(stack, b.frame(name))
	}
	s := &profile.Sample{Location: append(stack, b.root), Value: v[:]}
	b.p.Sample = append(b.p.Sample, s)
	return s
}

// module names each frame by its whole path: pprof would take mlp/up and experts/up for one function.
func (b *builder) module(path string) []*profile.Location {
	frames, ok := b.modules[path]
	if !ok {
		for rest := path; rest != ""; rest = rest[:max(strings.LastIndexByte(rest, '/'), 0)] {
			frames = append(frames, b.frame(text.Printable(rest)))
		}
		b.modules[path] = frames
	}
	return frames
}

func (b *builder) frame(name string) *profile.Location {
	l := b.frames[name]
	if l == nil {
		id := uint64(len(b.frames) + 1)
		f := &profile.Function{ID: id, Name: name}
		l = &profile.Location{ID: id, Mapping: b.p.Mapping[0], Line: []profile.Line{{Function: f}}}
		b.frames[name], b.p.Function, b.p.Location = l, append(b.p.Function, f), append(b.p.Location, l)
	}
	return l
}
