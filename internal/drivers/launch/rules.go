package launch

import (
	"cmp"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Words writes "a, b" as a list, and none or full alone.
func Words(s string) *tree.Node {
	if s == "" || s == "none" || s == "full" {
		return tree.Plain(cmp.Or(s, "none"))
	}
	list := tree.ListOf()
	for word := range strings.SplitSeq(s, ", ") {
		list.Items = append(list.Items, tree.Plain(word))
	}
	return list
}

// Rules writes the modules of each layer as a job's recompute or swap.
func Rules(byLayer []spec.Modules) *tree.Node {
	var sets []spec.Modules
	layers := map[spec.Modules]spec.LayerSet{}
	for i, m := range byLayer {
		if layers[m] == nil {
			sets = append(sets, m)
		}
		layers[m] = append(layers[m], i)
	}
	if len(sets) <= 1 {
		return Words(cmp.Or(sets...).String())
	}
	list := &tree.Node{Kind: tree.List}
	for _, m := range sets {
		rule := []*tree.Node{tree.String(layers[m].String()).Named("layers"), Words(m.String()).Named("modules")}
		list.Items = append(list.Items, &tree.Node{Kind: tree.Map, Inline: true, Items: rule})
	}
	return list
}

// Counts writes whole numbers as a list.
func Counts(values []int) *tree.Node {
	list := tree.ListOf()
	for _, n := range values {
		list.Items = append(list.Items, tree.Plain(n))
	}
	return list
}
