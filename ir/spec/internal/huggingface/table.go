package huggingface

import (
	_ "embed"
	"slices"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/base/tree"
)

var (
	//go:embed families.yaml
	familiesFile []byte
	//go:embed towers.yaml
	towersFile []byte

	families = sync.OnceValue(func() map[string]*tree.Node { return parseTable("families.yaml", familiesFile) })
	towers   = sync.OnceValue(func() map[string]*tree.Node { return parseTable("towers.yaml", towersFile) })
)

// Families lists the values of model_type that have a row.
func Families() (names []string) {
	for name := range families() {
		if !strings.HasPrefix(name, ".") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// parseTable returns each row by all of its names, with the rows that it is like merged in.
// A malformed table is a bug that any test meets, so it panics.
func parseTable(name string, data []byte) map[string]*tree.Node {
	root, err := tree.Parse(name, data)
	if err != nil {
		panic(err)
	}
	written, rows := map[string]*tree.Node{}, map[string]*tree.Node{}
	for _, row := range root.Items {
		written[row.Key] = row
	}
	var whole func(name string) *tree.Node
	whole = func(name string) *tree.Node {
		if rows[name] == nil {
			row := &tree.Node{Kind: tree.Map}
			for _, part := range words(written[name].Get("like")) {
				row = inherit(row, whole(part))
			}
			rows[name] = inherit(row, written[name])
		}
		return rows[name]
	}
	for _, row := range root.Items {
		for _, alias := range append(words(row.Get("also")), row.Key) {
			rows[alias] = whole(row.Key)
		}
	}
	return rows
}

// inherit lays a row over another. Their rules and inert keys add up.
func inherit(base, over *tree.Node) *tree.Node {
	row := tree.Merge(base, over)
	for _, key := range []string{"rules", "inert"} {
		row = row.Set([]string{key}, tree.ListOf(slices.Concat(items(base.Get(key)), items(over.Get(key)))...))
	}
	return row
}

// items returns the entries of a list or a map, or a scalar as a list of one.
func items(n *tree.Node) []*tree.Node {
	switch {
	case n == nil:
		return nil
	case n.Kind == tree.Scalar:
		return []*tree.Node{n}
	}
	return n.Items
}

func words(n *tree.Node) (all []string) {
	for _, item := range items(n) {
		all = append(all, item.Text)
	}
	return all
}

// entry returns a map's entry, even a null one, whatever the key's letter case.
func entry(n *tree.Node, key string) *tree.Node {
	if n == nil || n.Kind != tree.Map {
		return n.Get(key)
	}
	if i := slices.IndexFunc(n.Items, func(e *tree.Node) bool { return strings.EqualFold(e.Key, key) }); i >= 0 {
		return n.Items[i]
	}
	return nil
}
