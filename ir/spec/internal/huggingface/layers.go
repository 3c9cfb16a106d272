package huggingface

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
)

// layer is one layer's type, in the words of model.pattern.
type layer struct {
	mixer, mlp string
	window     string // windowed, chunked or full
}

// edit applies a word of families.yaml.
func (l *layer) edit(word string) {
	switch word {
	case "windowed", "chunked", "full":
		l.window = word
	case "reuse":
		if l.mixer == "sparse" {
			l.mixer = "sparse_reuse"
		}
	default:
		mixer, mlp, _ := strings.Cut(word, "/")
		l.mixer, l.mlp = cmp.Or(mixer, l.mixer), cmp.Or(mlp, l.mlp)
	}
}

// editWhere edits the layers that pass a test.
func (r *reader) editWhere(word string, in func(layer int) bool) {
	for i := range r.layers {
		if in(i) {
			r.layers[i].edit(word)
		}
	}
}

// startLayers gives each layer the type that its family has where the config lists none.
func (r *reader) startLayers() {
	if r.out.Get("layers") == nil {
		for _, list := range items(r.row.Get("lists")) {
			if values := r.perLayer(list.Key); values != nil {
				r.set("layers", len(values))
			}
		}
	}
	r.layers = make([]layer, max(0, min(r.outNumber("layers"), maxLayers)))
	for i := range r.layers {
		r.layers[i] = layer{"attention", "moe", "full"}
		r.layers[i].edit(cmp.Or(r.row.Get("all"), &tree.Node{}).Text)
	}
	r.editWhere("/dense", func(i int) bool { return i < r.outNumber("moe.dense_layers") })
	if every := words(r.row.Get("every")); every != nil {
		r.every(r.number(every[0]), every[1], every[2])
	}
}

// every edits the last layer of each period in one way, and the others in another.
func (r *reader) every(period int, others, last string) {
	period = max(period, 1)
	r.editWhere(others, func(i int) bool { return (i+1)%period != 0 })
	r.editWhere(last, func(i int) bool { return (i+1)%period == 0 })
}

// perLayer returns a value for each layer, from a list or from a string of letters.
func (r *reader) perLayer(key string) (values []*tree.Node) {
	n := r.get(key)
	if n == nil || n.Kind != tree.Scalar {
		return items(n)
	}
	for _, letter := range n.Text {
		values = append(values, &tree.Node{Kind: tree.Scalar, Text: string(letter), Pos: n.Pos})
	}
	return values
}

// readLists applies the config's lists of layer types. A short one repeats, and what
// follows the last layer is the MTP layers'.
func (r *reader) readLists() {
	for _, list := range items(r.row.Get("lists")) {
		values := r.perLayer(list.Key)
		for i := 0; i < len(r.layers) && len(values) > 0; i++ {
			edit := r.choose(values[i%len(values)], list.Key, list)
			if edit == nil {
				return
			}
			r.layers[i].edit(edit.Text)
		}
	}
}

// listed reports which layers a config key names, in a list or parted by commas, counting from first.
func (r *reader) listed(key string, first int) func(layer int) bool {
	in := map[int]bool{}
	for _, item := range items(r.get(key)) {
		for word := range strings.SplitSeq(item.Text, ",") {
			in[r.integer(&tree.Node{Kind: tree.Scalar, Text: strings.TrimSpace(word), Pos: item.Pos, Key: key})-first] = true
		}
	}
	return func(layer int) bool { return in[layer] }
}

// writeLayers states the layers' types with the job's keys.
func (r *reader) writeLayers() {
	has := func(test func(layer) bool) bool { return slices.ContainsFunc(r.layers, test) }
	halves := has(func(l layer) bool { return l.mixer == "none" || l.mlp == "none" })
	r.writePattern(halves)
	r.writeWindow()
	if !has(func(l layer) bool { return l.mlp == "moe" }) && halves {
		r.drop("moe")
	}
	if r.out.Get("moe") != nil && !halves {
		r.writeDense()
	}
	if r.outNumber("mtp_layers") == 0 {
		r.drop("mtp_type")
	}
	for section, mixers := range map[string]string{"mamba": "mamba", "delta_net": "delta_net", "kda": "kda", "lightning": "lightning", "indexer": "sparse csa"} {
		mtp := cmp.Or(r.out.Get("mtp_type"), tree.String("none")).Text
		used := func(l layer) bool {
			return slices.ContainsFunc(strings.Fields(mixers), func(m string) bool { return strings.HasPrefix(l.mixer, m) })
		}
		if !has(used) && !used(layer{mixer: mtp}) {
			r.drop(section)
		}
	}
}

func (r *reader) writePattern(halves bool) {
	types := make([]string, len(r.layers))
	for i, l := range r.layers {
		types[i] = l.mixer
		if halves {
			types[i] += "/" + l.mlp
		}
	}
	if slices.ContainsFunc(types, func(t string) bool { return t != "attention" }) {
		types = types[:period(len(types), func(a, b int) bool { return types[a] == types[b] })]
		r.set("pattern", strings.Join(types, " "))
	}
}

func (r *reader) writeWindow() {
	windowed := r.ranges(func(i int) bool { return r.layers[i].window != "full" })
	if windowed == "" || r.outNumber("window") == 0 {
		r.drop("window")
		r.drop("windowed")
		return
	}
	if slices.ContainsFunc(r.layers, func(l layer) bool { return l.window == "full" }) {
		r.set("window_layers", windowed)
	}
	r.set("window_chunked", slices.ContainsFunc(r.layers, func(l layer) bool { return l.window == "chunked" }))
}

func (r *reader) writeDense() {
	leading := 0
	for leading < len(r.layers) && r.layers[leading].mlp == "dense" {
		leading++
	}
	stated := r.outNumber("moe.dense_layers")
	if !slices.ContainsFunc(r.layers[leading:], func(l layer) bool { return l.mlp == "dense" }) {
		if stated != leading && stated >= 0 && stated <= len(r.layers) {
			r.set("moe.dense_layers", leading)
		}
		return
	}
	if stated > leading {
		r.drop("moe.dense_layers")
	}
	r.set("moe.also_dense", r.ranges(func(i int) bool { return r.layers[i].mlp == "dense" }))
}

// period returns the least distance at which n values repeat at least once, or else n.
func period(n int, same func(a, b int) bool) int {
	const longest = 16
next:
	for p := 1; p <= min(n/2, longest); p++ {
		for i := p; i < n; i++ {
			if !same(i, i-p) {
				continue next
			}
		}
		return p
	}
	return n
}

// ranges writes the layers that pass a test. The ranges are open if they repeat, so that a
// job which changes the depth keeps the pattern.
func (r *reader) ranges(in func(layer int) bool) string {
	var ranges []string
	p := period(len(r.layers), func(a, b int) bool { return in(a) == in(b) })
	for i := range p {
		switch {
		case !in(i):
		case p == len(r.layers):
			ranges = append(ranges, fmt.Sprint(i))
		default:
			ranges = append(ranges, fmt.Sprintf("%d-/%d", i, p))
		}
	}
	return strings.Join(ranges, ",")
}
