// Package huggingface translates a config.json into the model section of a job. A family
// is a row of families.yaml, and a key that its row does not account for is an error.
package huggingface

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

// Is reports whether a document looks like a config.json.
func Is(n *tree.Node) bool {
	return n.Kind == tree.Map && slices.ContainsFunc(n.Items, func(entry *tree.Node) bool {
		return slices.Contains([]string{"model_type", "architectures", "num_hidden_layers", "n_layer"}, strings.ToLower(entry.Key))
	})
}

// Warning is something that the model section leaves out or takes on trust.
type Warning struct{ ID, Text string }

// reader holds one translation. Values keep their positions, so that errors point into the config.
type reader struct {
	root  *tree.Node
	name  string     // the model_type, for messages
	scope *tree.Node // the text's or the vision encoder's part of the config
	row   *tree.Node // the table's row for it
	out   *tree.Node

	read     map[*tree.Node]bool
	layers   []layer
	warnings []Warning
	errs     text.Diagnostics
}

const (
	maxErrors = 20
	maxLayers = 4096
	maxNumber = 1 << 40
)

const ownKeys = "A job file can also describe the model with its own keys."

// Read returns the model section that a config means, or its errors.
func Read(root *tree.Node) (*tree.Node, []Warning, text.Diagnostics) {
	r := &reader{root: root, scope: root, out: &tree.Node{Kind: tree.Map, Pos: root.Pos}, read: map[*tree.Node]bool{}}
	if inner := r.get("text_config"); inner != nil {
		r.scope = inner
	}
	wrapper := r.family()
	r.refusals()
	if r.errs != nil {
		return nil, nil, r.errs
	}
	textScope, textRow := r.scope, r.row
	r.textModel()
	whole := r.vision(wrapper)
	if r.errs == nil {
		inert := slices.Concat(words(textRow.Get("inert")), words(r.row.Get("inert")))
		r.unread(textScope, inert)
		if textScope != root && whole {
			r.unread(root, inert)
		}
	}
	if r.errs != nil {
		return nil, nil, r.errs
	}
	return r.out, r.warnings, nil
}

// architectures gives the family of a config that has no model_type.
var architectures = map[string]string{"LongcatFlashForCausalLM": "longcat_flash", "LongcatFlashNgramForCausalLM": "longcat_flash"}

// family finds the text model's row, and returns that of the whole config, which may be nil.
func (r *reader) family() (wrapper *tree.Node) {
	typeOf := func(n *tree.Node) string { return strings.ToLower(cmp.Or(n.Get("model_type"), &tree.Node{}).Text) }
	outer := cmp.Or(typeOf(r.root), architectures[cmp.Or(r.root.Get("architectures", "0"), &tree.Node{}).Text])
	wrapper = families()[outer]
	r.name = cmp.Or(typeOf(r.scope), cmp.Or(wrapper.Get("text"), tree.String(outer)).Text)
	r.row = families()[r.name]
	switch {
	case r.row == nil || strings.HasPrefix(r.name, "."):
		r.row = families()[".unknown"]
		r.warnf("unknown-family", "model_type %q is not a known family, so the config is read as a Llama; compare the parameter count with the model's card", r.name)
	case wrapper.Get("defaults") != nil:
		r.row = r.row.Set([]string{"defaults"}, tree.Merge(r.row.Get("defaults"), wrapper.Get("defaults")))
	}
	r.name = text.Printable(cmp.Or(r.name, "a config with no model_type"))
	return wrapper
}

func (r *reader) refusals() {
	for _, refused := range items(r.row.Get("refuse")) {
		if n := r.get(refused.Key); !isOff(n) {
			r.fail(n.KeyErrorf(ownKeys, "%s has %s (%s), which pipec cannot read for this family", r.name, refused.Text, refused.Key))
		}
	}
	if needs := words(r.row.Get("needs")); needs != nil && r.errs == nil && !slices.ContainsFunc(needs, func(key string) bool { return r.get(key) != nil }) {
		r.fail(r.scope.Errorf("It gives the type of each layer.", "%s needs %s", r.name, text.List(needs, "or")))
	}
}

func (r *reader) textModel() {
	r.mapKeys()
	r.startLayers()
	r.runRules()
	r.readLists()
	if r.out.Get("mla") != nil || r.outNumber("kv_heads") == r.outNumber("heads") {
		r.drop("kv_heads")
	}
	if r.out.Get("mla") != nil {
		r.drop("head_dim")
	}
	// A section is there only if the size that switches it on is.
	for _, key := range []string{"moe.experts", "kv_reuse.layers", "lookup.width"} {
		if section, _, _ := strings.Cut(key, "."); r.outNumber(key) == 0 {
			r.drop(section)
		}
	}
	r.writeLayers()
}

// vision reads the encoder, and reports whether the config's top level is then known in full.
func (r *reader) vision(wrapper *tree.Node) (whole bool) {
	if r.get("^audio_config") != nil {
		r.warnf("audio-left-out", "the config's audio encoder is left out")
	}
	config, tower := r.get("^vision_config"), wrapper.Get("tower")
	switch {
	case config == nil:
		return false
	case tower == nil:
		r.warnf("vision-left-out", "the config's vision encoder is of a kind that pipec cannot read, and is left out; model.vision can describe it")
		return false
	}
	inert := r.row.Get("inert")
	r.scope, r.row = config, towers()[tower.Text]
	r.mapKeys()
	r.projectorWidths()
	r.runRules()
	if r.errs == nil {
		r.unread(config, slices.Concat(words(inert), words(r.row.Get("inert"))))
	}
	return true
}

// mapKeys applies the row's keys, implies, cases and only.
func (r *reader) mapKeys() {
	for _, key := range items(r.row.Get("keys")) {
		if n := r.get(words(key)...); n != nil {
			r.put(key.Key, r.uniform(n))
		}
	}
	r.imply(r.row.Get("implies"))
	for _, cases := range items(r.row.Get("cases")) {
		if n := r.get(cases.Key); n != nil {
			r.imply(r.choose(n, cases.Key, cases))
		}
	}
	for _, only := range items(r.row.Get("only")) {
		n := r.get(only.Key)
		for _, value := range items(n) {
			if !slices.ContainsFunc(words(only), value.Is) {
				r.fail(value.Errorf(ownKeys, "%s is %s, but %s is modelled only with %s", n.Key, text.Quote(value.Text), r.name, text.List(words(only), "or")))
				break
			}
		}
	}
}

func (r *reader) imply(keys *tree.Node) {
	for _, key := range items(keys) {
		r.set(key.Key, key.Text)
	}
}

// choose returns the option that a value names, or reports it and returns nil.
func (r *reader) choose(value *tree.Node, key string, options *tree.Node) *tree.Node {
	var known []string
	for _, option := range options.Items {
		if option.Kind == tree.Null {
			continue
		}
		if value.Is(option.Key) {
			return option
		}
		known = append(known, option.Key)
	}
	r.fail(value.Errorf(fmt.Sprintf("For %s, pipec knows %s.", r.name, text.List(known, "and")), "%s has %s, which is not modelled", key, text.Quote(value.Text)))
	return nil
}

// uniform returns the one value of a list that has it for every layer.
func (r *reader) uniform(n *tree.Node) *tree.Node {
	if n.Kind != tree.List || len(n.Items) == 0 {
		return n
	}
	if slices.ContainsFunc(n.Items, func(item *tree.Node) bool { return item.Text != n.Items[0].Text }) {
		r.fail(n.KeyErrorf("", "%s differs from layer to layer, which is not modelled", n.Key))
	}
	return n.Items[0]
}

// get returns the first of some keys or products that the config has, or else that has a
// default. All of them count as read.
func (r *reader) get(names ...string) (first *tree.Node) {
	var fallback *tree.Node
	for _, name := range names {
		n, stated := r.evaluate(name)
		if stated {
			first = cmp.Or(first, n)
		} else {
			fallback = cmp.Or(fallback, n)
		}
	}
	return cmp.Or(first, fallback)
}

// evaluate returns a key, a product of keys or a quotient of two, and whether the config states any of it.
func (r *reader) evaluate(expression string) (n *tree.Node, stated bool) {
	factors, divisor, _ := strings.Cut(expression, "/")
	if !strings.ContainsAny(expression, "*/") {
		return r.lookUp(expression)
	}
	product, whole := 1, true
	at := r.scope
	for factor := range strings.SplitSeq(factors, "*") {
		n, inConfig := r.lookUp(factor)
		if n == nil {
			whole = false
			continue
		}
		if inConfig {
			at, stated = n, true
		}
		product = times(product, r.integer(n))
	}
	if !whole {
		return nil, false
	}
	if divisor != "" {
		product /= max(1, r.number(divisor))
	}
	n = tree.Plain(product)
	n.Pos = at.Pos
	return n, stated
}

// times multiplies sizes, and stops at a value that every key refuses.
func times(a, b int) int {
	if b > 0 && a > maxNumber/b {
		return maxNumber
	}
	return a * max(b, 0)
}

func (r *reader) lookUp(name string) (n *tree.Node, stated bool) {
	if _, err := strconv.Atoi(name); err == nil {
		return tree.Plain(name), false
	}
	key, top := strings.CutPrefix(name, "^")
	n = r.scope
	if top {
		n = r.root
	}
	for part := range strings.SplitSeq(key, ".") {
		n = entry(n, part)
		r.read[n] = true
	}
	switch fallback := entry(r.row.Get("defaults"), key); {
	case n == nil && fallback != nil:
		return tree.Plain(fallback.Text).Named(key), false
	case n == nil || n.Kind == tree.Null:
		return nil, false
	}
	return n, true
}

// number returns a whole number of the config, or 0 if it is absent or refused.
func (r *reader) number(names ...string) int { return r.integer(r.get(names...)) }

func (r *reader) integer(n *tree.Node) int {
	if n == nil {
		return 0
	}
	v, err := text.Int(n.Text)
	if err != nil || v < -1 || v > maxNumber {
		r.fail(n.Errorf("", "%s: expected a size or a layer's number, found %s", cmp.Or(n.Key, "the list"), text.Quote(n.Text)))
		return 0
	}
	return int(v)
}

// outNumber returns a number of the model section. The job's decoder reports a bad one.
func (r *reader) outNumber(key string) int {
	n := r.out.Get(strings.Split(key, ".")...)
	if n == nil {
		return 0
	}
	v, err := text.Int(n.Text)
	if err != nil {
		return -1
	}
	return int(v)
}

func (r *reader) put(key string, n *tree.Node) {
	placed := *n
	placed.Source = cmp.Or(n.Source, r.root.Source)
	r.out = r.out.Set(strings.Split(key, "."), &placed)
}

func (r *reader) set(key string, value any) { r.put(key, tree.Plain(value)) }

func (r *reader) drop(key string) {
	if parts := strings.Split(key, "."); r.out.Get(parts...) != nil {
		r.put(key, &tree.Node{})
	}
}

func (r *reader) fail(d *text.Diagnostic) {
	if len(r.errs) < maxErrors && !slices.ContainsFunc(r.errs, func(e *text.Diagnostic) bool { return *e == *d }) {
		d.File = cmp.Or(d.File, cmp.Or(r.root.Source, &tree.Source{}).Name)
		r.errs = append(r.errs, d)
	}
}

func (r *reader) warnf(id, format string, args ...any) {
	r.warnings = append(r.warnings, Warning{id, text.Printable(fmt.Sprintf(format, args...))})
}

// isOff reports whether a value switches nothing on.
func isOff(n *tree.Node) bool {
	return n == nil || n.Is("false") || n.Is("0") || n.Is("0.0") || n.Is("") || n.Kind != tree.Scalar && len(n.Items) == 0
}

// readApart are the maps whose keys are checked by the code that reads them.
var readApart = []string{"text_config", "vision_config", "audio_config", "per_layer_config"}

var (
	// A key with text as its value is taken for a label unless its name says otherwise.
	structural = regexp.MustCompile(`(?i)type|kind|mode($|_)|act|pattern|layer|norm|att|expert|moe|mlp|embed|pos|impl|config|func|method|style|variant`)
	// A switch that is off is harmless unless a Llama has that part.
	partOfLlama = regexp.MustCompile(`(?i)glu|gated_(mlp|ffn)|use_mlp|affine|rms|causal`)
)

// unread reports the keys of a map that nothing asked for, and those that are given twice.
func (r *reader) unread(n *tree.Node, inert []string) {
	seen := map[string]bool{}
	for _, e := range n.Items {
		key := strings.ToLower(e.Key)
		if seen[key] {
			r.fail(e.KeyErrorf("Remove one.", "duplicate key: %s is given twice", text.Printable(e.Key)))
		}
		seen[key] = true
		_, err := text.Number(e.Text)
		label := e.Kind == tree.Scalar && err != nil && !e.Is("true") && !e.Is("false") && !structural.MatchString(key)
		switch {
		case slices.ContainsFunc(inert, func(pattern string) bool { ok, _ := path.Match(pattern, key); return ok }):
		case r.read[e] && e.Kind == tree.Map && !slices.Contains(readApart, key):
			r.unread(e, inert)
		case r.read[e], label, isOff(e) && (!e.Is("false") || !partOfLlama.MatchString(key)):
		default:
			r.fail(e.KeyErrorf("If it changes neither shapes nor cost, remove it from a copy of the config. "+ownKeys,
				"pipec does not know what %s does in %s, so its count could be wrong", text.Printable(e.Key), r.name))
		}
	}
}
