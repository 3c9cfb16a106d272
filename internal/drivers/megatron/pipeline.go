package megatron

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

const maxSlots = launch.MaxSlots

var (
	layerCount = []string{"num_layers", "encoder_num_layers"}
	chunkCount = []string{"virtual_pipeline_model_parallel_size", "num_virtual_stages_per_pipeline_rank", "num_layers_per_virtual_pipeline_stage"}

	notWithLayout = strings.Fields(`noop_layers num_virtual_stages_per_pipeline_rank num_layers_per_virtual_pipeline_stage
		decoder_first_pipeline_num_layers decoder_last_pipeline_num_layers account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split`)
)

// pipeline is where a launch puts its layers.
type pipeline struct {
	vpp     int
	slots   int // --num-layers, which in MindSpeed counts the empty ones
	layers  []layer
	balance *tree.Node
	from    []string // the arguments behind the balance
}

// layer is a real decoder layer.
type layer struct {
	slot  int
	place int // among its stage's slots
	chunk int // which of its rank's stages holds it
}

// place works out the layout from whichever of the many flags the launch uses.
func (t *translation) place() pipeline {
	p := pipeline{slots: t.Size(0, layerCount...), vpp: 1, balance: tree.Plain("even"), from: layerCount}
	if p.slots > maxSlots || t.pp > maxSlots {
		t.Refuse(t.Find(pick(t.pp > maxSlots, []string{"pipeline_model_parallel_size"}, layerCount)...), "", "it is above the limit of %d", maxSlots)
		return pipeline{vpp: 1, balance: p.balance}
	}
	empty := make([]bool, p.slots)
	for _, slot := range t.Integers("noop_layers") {
		if slot < p.slots {
			empty[slot] = true
		} else if p.slots > 0 {
			t.Refuse(t.Find("noop_layers"), "--num-layers includes the empty layers.", "slot %d is not among the slots 0-%d", slot, p.slots-1)
		}
	}
	counts, slot := t.stageSlots(&p), 0
	held := make([]int, len(counts))
	for stage, n := range counts {
		for place := 0; place < n && slot < p.slots; place, slot = place+1, slot+1 {
			if !empty[slot] {
				p.layers = append(p.layers, layer{slot, place, stage / t.pp})
				held[stage]++
			}
		}
	}
	for ; slot < p.slots; slot++ { // the job's own check says what is wrong
		if !empty[slot] {
			p.layers = append(p.layers, layer{slot: slot})
		}
	}
	if len(held) > 0 && p.balance.Is("even") && slices.Min(held) != slices.Max(held) {
		p.balance = launch.Counts(held)
	}
	return p
}

// stageSlots returns the slots of each stage in forward order, and sets p.vpp.
func (t *translation) stageSlots(p *pipeline) (counts []int) {
	if h := t.hybrid; h != nil && len(h.stages) > 1 {
		p.vpp, p.from = len(h.stages)/t.pp, []string{h.flag}
		for _, letters := range h.stages {
			counts = append(counts, len(letters))
		}
		return counts
	}
	if layout := t.Value("pipeline_model_parallel_layout"); layout != "" {
		layout = unquoted(layout)
		p.balance, p.from = tree.String(layout), []string{"pipeline_model_parallel_layout"}
		stages, _ := spec.ParseLayout(layout) // loading the job reports the error
		for _, s := range stages {
			counts = append(counts, s.Layers)
		}
		p.vpp = max(1, len(counts)/t.pp)
		for _, name := range notWithLayout {
			if t.On(name) {
				t.Refuse(t.Find(name), "A layout says by itself what each stage holds. Remove one of them.", "it cannot be combined with a layout")
			}
		}
		return counts
	}
	for _, name := range []string{"pipeline_num_transformer_layers", "num_layer_list"} {
		byRank := t.Integers(name) // [rank][chunk]
		if byRank == nil || name == "num_layer_list" && t.On("noop_layers") {
			continue
		}
		if sum := total(byRank); len(byRank)%t.pp != 0 || sum != p.slots {
			t.Refuse(t.Find(name), "", "it has %d layers in %d stages, but the launch has %d layers and %d ranks", sum, len(byRank), p.slots, t.pp)
			return nil
		}
		p.vpp, p.from = len(byRank)/t.pp, []string{name}
		for stage := range byRank {
			counts = append(counts, byRank[stage%t.pp*p.vpp+stage/t.pp])
		}
		return counts
	}
	return t.splitSlots(p)
}

func total(values []int) (sum int) {
	for _, v := range values {
		sum += v
	}
	return sum
}

// splitSlots applies Megatron's even split, and the flags that change its two ends.
func (t *translation) splitSlots(p *pipeline) []int {
	embedding, loss := pick(t.On("account_for_embedding_in_pipeline_split"), 1, 0), pick(t.On("account_for_loss_in_pipeline_split"), 1, 0)
	ranks := t.rankSlots(p.slots + embedding + loss)
	p.vpp = min(t.Size(1, chunkCount[:2]...), maxSlots)
	if each := t.Size(0, chunkCount[2]); each > 0 && ranks != nil && t.Find(chunkCount[:2]...) == nil {
		p.vpp = max(1, ranks[len(ranks)/2]/each)
		if ranks[len(ranks)/2]%each != 0 {
			t.Refuse(t.Find(chunkCount[2]), "It must divide that count.", "a rank's %d layers do not divide into stages of %d", ranks[len(ranks)/2], each)
			return nil
		}
	}
	if t.Word("schedules_method") == "dualpipev" {
		p.vpp = 2
	}
	var counts []int
	for stage := range min(len(ranks)*p.vpp, maxSlots) {
		if n := ranks[stage%t.pp]; n%p.vpp != 0 {
			if n*t.pp != p.slots || t.On("noop_layers") { // otherwise the job's own check offers the sizes that work
				t.Refuse(t.Find(append(slices.Clone(chunkCount), layerCount...)...), "", "rank %d's %d layers do not divide into %d stages", stage%t.pp, n, p.vpp)
			}
			return nil
		}
		counts = append(counts, ranks[stage%t.pp]/p.vpp)
	}
	if len(counts) > 0 {
		counts[0] -= embedding
		counts[len(counts)-1] -= loss
	}
	return counts
}

// rankSlots deals slots to ranks. A first- or last-rank flag fixes that rank's count,
// and the other ranks share the rest evenly.
func (t *translation) rankSlots(slots int) []int {
	if slots == 0 {
		return nil
	}
	ends := []string{"decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers"}
	ranks, sharing, rest := slices.Repeat([]int{-1}, t.pp), t.pp, slots
	for i, name := range ends {
		if n, rank := t.Size(0, name), i*(t.pp-1); (n > 0 || i == 0 && t.On("standalone_embedding_stage")) && ranks[rank] < 0 {
			ranks[rank], sharing, rest = n, sharing-1, rest-n
		}
	}
	if rest < 0 || sharing == 0 && rest != 0 || sharing > 0 && rest%sharing != 0 {
		if sharing < t.pp || t.On("noop_layers", "account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split") {
			t.Refuse(t.Find(append(ends, layerCount...)...), "Change the counts so that every layer is placed, or give a layout.",
				"%d of the %d layer slots remain for %d ranks, which do not share them evenly", rest, slots, sharing)
		}
		return nil
	}
	for i := range ranks {
		if ranks[i] < 0 {
			ranks[i] = rest / sharing
		}
	}
	return ranks
}

// ranges writes the layers that pass a test as a job file does.
func (p *pipeline) ranges(in func(layer) bool) *tree.Node {
	var set spec.LayerSet
	for i, l := range p.layers {
		if in(l) {
			set = append(set, i)
		}
	}
	return tree.String(set.String())
}

// layerPattern reads an argument that is a period, or a Python list with a 0 or 1 for
// each slot. It returns nil if the argument is absent.
func (t *translation) layerPattern(name string, periodic func(slot, period int) bool) []bool {
	s := strings.Trim(t.Value(name), `"' `)
	if period, err := strconv.Atoi(s); s == "" || err == nil && period <= 0 {
		return nil
	} else if err == nil {
		pattern := make([]bool, t.pipeline.slots)
		for slot := range pattern {
			pattern[slot] = periodic(slot, period)
		}
		return pattern
	}
	list, err := pythonList(s)
	pattern := make([]bool, len(list))
	for slot, n := range list {
		pattern[slot] = n != 0
	}
	if err == nil && len(pattern) != t.pipeline.slots {
		err = fmt.Errorf("it has %d entries for %d layers", len(pattern), t.pipeline.slots)
	}
	if err != nil {
		t.Refuse(t.Find(name), "It is a number, or a list such as ([0]*3+[1]*58).", "%v", err)
		return nil
	}
	return pattern
}

// pythonList evaluates lists of small numbers under +, * and parentheses.
func pythonList(s string) ([]int, error) {
	if !strings.Contains(s, "[") { // a YAML list
		s = "[" + strings.Join(strings.Fields(s), ",") + "]"
	}
	e := listExpr{rest: strings.NewReplacer(" ", "", `\`, "").Replace(s)}
	list := e.sum(0)
	if e.bad || e.rest != "" {
		return nil, errors.New("it is not a list of 0 and 1 within the limit on layers")
	}
	return list, nil
}

type listExpr struct {
	rest string
	bad  bool
}

func (e *listExpr) take(token string) (ok bool) {
	e.rest, ok = strings.CutPrefix(e.rest, token)
	return ok
}

func (e *listExpr) count() int {
	rest := strings.TrimLeft(e.rest, "0123456789")
	n, err := strconv.Atoi(e.rest[:len(e.rest)-len(rest)])
	e.rest, e.bad = rest, e.bad || err != nil || n > maxSlots
	return n
}

func (e *listExpr) sum(depth int) (list []int) {
	for more := true; more && !e.bad; more = e.take("+") {
		list = append(list, e.product(depth)...)
		e.bad = e.bad || len(list) > maxSlots
	}
	return list
}

func (e *listExpr) product(depth int) (list []int) {
	times := 1
	switch {
	case depth > 200:
		e.bad = true
	case e.take("("):
		list = e.sum(depth + 1)
		e.bad = e.bad || !e.take(")")
	case e.take("["):
		for !e.bad && !e.take("]") {
			list = append(list, e.count())
			e.take(",")
		}
	default:
		times = e.count()
		e.bad = e.bad || !e.take("*")
		if !e.bad {
			list = e.product(depth + 1)
		}
	}
	for !e.bad && times <= maxSlots && e.take("*") {
		times *= e.count()
	}
	e.bad = e.bad || times*len(list) > maxSlots
	if e.bad {
		return nil
	}
	return slices.Repeat(list, times)
}
