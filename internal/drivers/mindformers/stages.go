package mindformers

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// stages is where the layers lie. The rules are those of LayerSetting in parallel_core/training_graph/transformer/utils.py.
type stages struct {
	ranks, chunks int
	v             bool  // zero_bubble_v, whose second chunk runs from the last rank back to the first
	layers        []int // of each stage, in forward order
}

// cell returns a stage's row and column in a matrix of the config.
func (s *stages) cell(stage int) (chunk, rank int) {
	chunk, rank = stage/s.ranks, stage%s.ranks
	if s.v && chunk == 1 {
		rank = s.ranks - 1 - rank
	}
	return chunk, rank
}

func passes(l *launch.Launch, m *spec.Model) {
	scheduler := l.Word(pipeline + "pipeline_scheduler")
	s := &stages{ranks: min(size(l, sizes+"pipeline_stage"), 1<<10), chunks: 1, v: scheduler == "zero_bubble_v"}
	if l.On(pipeline+"pipeline_interleave") && s.ranks > 1 {
		s.chunks = min(size(l, model+"pp_interleave_num"), 1<<6)
	}
	if !s.place(l, m.Layers) {
		return
	}
	kind := "1f1b"
	switch {
	case s.v:
		kind = "zb-v"
	case scheduler == "gpipe" && s.chunks == 1:
		kind = "gpipe"
	case s.chunks > 1:
		kind = "interleaved"
	}
	if s.chunks > 1 {
		l.Set("parallel.vpp", s.chunks, model+"pp_interleave_num")
		if !s.v && scheduler != "" && scheduler != "1f1b" {
			l.Warnf("the %s scheduler is modelled as interleaved 1F1B, which keeps more micro-batches alive", scheduler)
		}
	}
	l.Set("passes.balance", launch.Counts(s.layers), model+"offset")
	l.Set("passes.schedule", tree.Plain(kind), pipeline+"pipeline_scheduler")
	l.Set("passes.split_backward", s.v)
	l.Set("passes.overlap", launch.Words(overlapOf(l)))
	l.Set("passes.recompute", launch.Rules(s.recompute(l, m)), "recompute_config.recompute")
}

func overlapOf(l *launch.Launch) string {
	var names []string
	if size(l, "micro_batch_interleave_num") > 1 { // one part of a micro-batch computes while another's tp transfers run
		names = append(names, "tp")
	}
	return strings.Join(names, ", ")
}

// place applies the offsets to an even split.
func (s *stages) place(l *launch.Launch, layers int) bool {
	count := s.ranks * s.chunks
	offsets, ok := s.matrix(l, model+"offset", valueOf(l, model+"offset"))
	placed := 0
	for stage := range count {
		s.layers = append(s.layers, layers/count+offsets[stage])
		placed += s.layers[stage]
	}
	if ok && (placed != layers || slices.Min(s.layers) < 0) {
		l.Refuse(cmp.Or(l.Find(model+"offset"), l.Find(sizes+"pipeline_stage")), fmt.Sprintf("The offsets must add up to %d, and leave no stage below 0 layers.", layers%count),
			"%d stages of %d layers and their offsets hold %d of the %d layers", count, layers/count, placed, layers)
		return false
	}
	return ok
}

// valueOf returns an argument as the list or the word that it is.
func valueOf(l *launch.Launch, key string) *tree.Node {
	if n, err := tree.Parse("", []byte(l.Value(key))); err == nil {
		return n
	}
	return tree.Plain(l.Value(key))
}

// all stands for true in a matrix of counts.
const all = launch.MaxSlots

// matrix reads a number for each stage from one value, a row by rank, or rows by chunk.
func (s *stages) matrix(l *launch.Launch, key string, n *tree.Node) (values []int, ok bool) {
	values, ok = make([]int, s.ranks*s.chunks), true
	at := func(n *tree.Node, i, length int) *tree.Node {
		if n.Kind != tree.List {
			return n
		}
		if len(n.Items) != length {
			ok = false
			return &tree.Node{}
		}
		return n.Items[i]
	}
	for stage := range values {
		chunk, rank := s.cell(stage)
		cell := n
		if hasRows(n) {
			cell = at(n, chunk, s.chunks)
		}
		cell = at(cell, rank, s.ranks)
		switch {
		case cell.Is("true"):
			values[stage] = all
		case cell.Kind != tree.Null && !cell.Is("false"):
			v, err := strconv.Atoi(cell.Text)
			values[stage], ok = min(v, all), ok && err == nil && v > -all
		}
	}
	if !ok {
		l.Refuse(l.Find(key), "", "it must be one value, a list of %d (one for each rank), or such a list for each chunk (%d)", s.ranks, s.chunks)
	}
	return values, ok
}

func hasRows(n *tree.Node) bool {
	return slices.ContainsFunc(n.Items, func(row *tree.Node) bool { return row.Kind == tree.List })
}

// counts reads how many of each stage's first layers a key applies to. A rank's count is dealt to its chunks in turn.
func (s *stages) counts(l *launch.Launch, key string) []int {
	n := valueOf(l, key)
	counts, ok := s.matrix(l, key, n)
	if !ok || n.Kind != tree.List || hasRows(n) {
		return counts
	}
	dealt := make([]int, len(counts))
	for rank, left := range counts[:s.ranks] {
		for place := 0; place < slices.Max(s.layers); place++ {
			for stage := rank; stage < len(dealt); stage += s.ranks {
				if left > 0 && place < s.layers[stage] {
					dealt[stage], left = dealt[stage]+1, left-1
				}
			}
		}
	}
	return dealt
}

// recompute returns the modules that each layer recomputes.
func (s *stages) recompute(l *launch.Launch, m *spec.Model) (byLayer []spec.Modules) {
	const fullKey, someKey = "recompute_config.recompute", "recompute_config.select_recompute"
	if l.On("swap_config.swap") && valueOf(l, fullKey).Kind == tree.List { // the list then names layers
		byLayer = make([]spec.Modules, m.Layers+m.MTPLayers)
		for _, layer := range l.Integers(fullKey) {
			byLayer[min(layer, m.Layers-1)] = spec.Full
		}
		return byLayer
	}
	full, some := s.counts(l, fullKey), make([]int, len(s.layers))
	if patterns := l.Doc.Get("recompute_config", "select_recompute"); patterns != nil && (patterns.Kind == tree.Map || operatorName.MatchString(patterns.Flow())) {
		l.Warnf("recomputing operators by name is not modelled, so that memory is not freed")
	} else {
		some = s.counts(l, someKey)
	}
	of := func(stage, place int) spec.Modules {
		switch {
		case place < full[stage]:
			return spec.Full
		case place < some[stage]:
			return spec.Activation
		}
		return 0
	}
	for stage, layers := range s.layers {
		for place := range layers {
			byLayer = append(byLayer, of(stage, place))
		}
	}
	return append(byLayer, slices.Repeat([]spec.Modules{byLayer[len(byLayer)-1]}, m.MTPLayers)...) // MTP has the last layer's setting
}

var operatorName = regexp.MustCompile(`[._\\]|mul|add|norm|silu|attention`)
