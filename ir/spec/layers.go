package spec

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/model/module"
)

// A range is 7, 0-15, 16- (to the last layer), or with a stride 0-34/2.
var layerRange = regexp.MustCompile(`^(\d{1,9})(?:\s*([-–])\s*(\d{0,9})(?:/([1-9]\d{0,8}))?)?$`)

// layers reads ranges, in a list or parted by commas, of a model that has count layers.
func (d *decoder) layers(key string, n *tree.Node, count int) (set LayerSet) {
	in := make([]bool, count)
	d.words(key, n, func(at *tree.Node, word string) {
		if strings.EqualFold(word, "all") {
			word = "0-"
		}
		parts := layerRange.FindStringSubmatch(word)
		if parts == nil {
			d.refuse(key, at, "Layers are written 7, 0-15, 16- for all from 16 on, or 0-34/2 for every second one.", "%s is not a range of layers", text.Quote(word))
			return
		}
		first, _ := strconv.Atoi(parts[1])
		last, stride := first, 1
		open := parts[2] != "" && parts[3] == ""
		if parts[2] != "" {
			last, _ = strconv.Atoi(cmp.Or(parts[3], strconv.Itoa(count-1)))
			stride, _ = strconv.Atoi(cmp.Or(parts[4], "1"))
		}
		if !open && (last < first || last >= count) && d.job.Model.Layers > 0 {
			d.refuse(key, at, "", "%s is not a range within the layers 0-%d", word, count-1)
			return
		}
		for layer := first; layer <= min(last, count-1); layer += stride {
			in[layer] = true
		}
	})
	for layer := range in {
		if in[layer] {
			set = append(set, layer)
		}
	}
	return set
}

// words visits the items of a list, or the parts between a scalar's commas.
func (d *decoder) words(key string, n *tree.Node, visit func(at *tree.Node, word string)) {
	items := n.Items
	if n.Kind != tree.List {
		items = []*tree.Node{n}
	}
	for _, item := range items {
		if item.Kind != tree.Scalar {
			d.refuse(key, item, "", "expected a word or a list of words, found %s", describe(item))
			continue
		}
		for word := range strings.SplitSeq(item.Text, ",") {
			if len(d.errs) <= maxErrors {
				visit(item, strings.TrimSpace(word))
			}
		}
	}
}

func (s *LayerSet) decode(d *decoder, key string, _ *field, n *tree.Node) {
	*s = d.layers(key, n, d.job.Model.Layers)
}

// String writes the set as a job file does: "0-3,7,10-34/2".
func (s LayerSet) String() string {
	return strings.NewReplacer("[", "", "]", "", " ", "").Replace(s.encode(nil).Flow())
}

func (s *LayerSet) encode(*field) *tree.Node {
	list := tree.ListOf()
	for rest := *s; len(rest) > 0; {
		run, stride := 1, 1
		if len(rest) > 3 && rest[3]-rest[2] == rest[1]-rest[0] && rest[2]-rest[1] == rest[1]-rest[0] {
			stride = rest[1] - rest[0]
		}
		for run < len(rest) && rest[run]-rest[run-1] == stride {
			run++
		}
		word := strconv.Itoa(rest[0])
		if run > 1 {
			word += fmt.Sprintf("-%d", rest[run-1])
		}
		if stride > 1 {
			word += fmt.Sprintf("/%d", stride)
		}
		list.Items, rest = append(list.Items, tree.Plain(word)), rest[run:]
	}
	if len(list.Items) == 1 {
		return list.Items[0]
	}
	return list
}

func (*LayerSet) schema(*field) object {
	one := object{"type": []string{"integer", "string"}}
	return anyOf(one, listOf(one))
}

// String lists the modules as a job file names them, "mla_kv, permute", or is "none".
func (m Modules) String() string { return cmp.Or(strings.Join(module.Names(m), ", "), "none") }

// names reads none, or some of the field's choices.
func (d *decoder) names(key string, f *field, n *tree.Node) (names []string) {
	if n.Is("none") || n.Is("false") || n.Kind == tree.List && len(n.Items) == 1 && n.Items[0].Is("none") {
		return nil
	}
	d.words(key, n, func(at *tree.Node, word string) {
		switch name := d.choose(key, at, word, append(slices.Clip(f.enum), "none")); name {
		case "none":
			d.refuse(key, at, "", "none cannot be listed with others")
		case "":
		default:
			names = append(names, name)
		}
	})
	return names
}

func encodeNames(names []string) *tree.Node {
	if len(names) == 0 || len(names) == 1 && names[0] == "full" {
		return tree.Plain(cmp.Or(strings.Join(names, ""), "none"))
	}
	list := tree.ListOf()
	for _, name := range names {
		list.Items = append(list.Items, tree.Plain(name))
	}
	return list
}

func namesSchema(f *field) object {
	return anyOf(oneOf(append([]string{"none"}, f.enum...)...), listOf(oneOf(f.enum...)))
}

func (d *decoder) modules(key string, f *field, n *tree.Node) (m Modules) {
	for _, name := range d.names(key, f, n) {
		m |= 1 << slices.IndexFunc(module.Table, func(m module.Info) bool { return m.Name == name })
	}
	return m
}

func (r *Rules) decode(d *decoder, key string, f *field, n *tree.Node) {
	*r = make(Rules, d.job.Model.Layers+d.job.Model.MTPLayers)
	rules := n.Items
	if n.Kind == tree.Map {
		rules = []*tree.Node{n}
	} else if len(rules) == 0 || rules[0].Kind != tree.Map {
		all := d.modules(key, f, n)
		for i := range *r {
			(*r)[i] = all
		}
		return
	}
	ruled := make([]bool, len(*r))
	for _, rule := range rules {
		layers, modules := rule.Get("layers"), rule.Get("modules")
		if layers == nil || modules == nil || len(rule.Items) != 2 {
			d.refuse(key, rule, "For example {layers: 0-15, modules: [activation]}.", "a rule has the keys layers and modules, and no others")
			continue
		}
		m := d.modules(key, f, modules)
		for _, layer := range d.layers(key, layers, len(*r)) {
			if ruled[layer] {
				d.refuse(key, layers, "List all of a layer's modules in one rule.", "layer %d is in two rules", layer)
				break
			}
			(*r)[layer], ruled[layer] = m, true
		}
	}
}

func (r *Rules) encode(*field) *tree.Node {
	var sets []Modules
	layers := map[Modules]LayerSet{}
	for layer, m := range *r {
		if layers[m] == nil {
			sets = append(sets, m)
		}
		layers[m] = append(layers[m], layer)
	}
	if len(sets) < 2 {
		return encodeNames(module.Names(cmp.Or(sets...)))
	}
	list := &tree.Node{Kind: tree.List}
	for _, m := range sets {
		set := layers[m]
		list.Items = append(list.Items, &tree.Node{Kind: tree.Map, Inline: true, Items: []*tree.Node{
			set.encode(nil).Named("layers"), encodeNames(module.Names(m)).Named("modules"),
		}})
	}
	return list
}

func (*Rules) schema(f *field) object {
	rule := object{"type": "object", "additionalProperties": false, "required": []string{"layers", "modules"},
		"properties": object{"layers": new(LayerSet).schema(f), "modules": namesSchema(f)}}
	return anyOf(namesSchema(f), listOf(rule))
}
