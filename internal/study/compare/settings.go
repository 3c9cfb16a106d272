package compare

import (
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Setting is a key of the resolved jobs whose values differ. Each is YAML, or "" where a job leaves it at its default.
type Setting struct {
	Key string `json:"key"`
	A   string `json:"a"`
	B   string `json:"b"`
}

func settings(a, b *spec.Job) []Setting {
	list := []Setting{}
	if a == nil || b == nil {
		return list
	}
	x, errA := tree.Parse("", a.YAML())
	y, errB := tree.Parse("", b.YAML())
	if errA != nil || errB != nil {
		return list // a job always writes what it can read
	}
	return appendDifferences(list, "", x, y)
}

// appendDifferences descends into the maps that both jobs have.
func appendDifferences(list []Setting, prefix string, a, b *tree.Node) []Setting {
	seen := map[string]bool{}
	for _, side := range [...]*tree.Node{a, b} {
		for _, entry := range side.Items {
			if seen[entry.Key] {
				continue
			}
			seen[entry.Key] = true
			x, y, key := a.Get(entry.Key), b.Get(entry.Key), prefix+entry.Key
			if x != nil && y != nil && x.Kind == tree.Map && y.Kind == tree.Map {
				list = appendDifferences(list, key+".", x, y)
			} else if s := (Setting{key, flow(x), flow(y)}); s.A != s.B && key != "name" {
				list = append(list, s)
			}
		}
	}
	return list
}

func flow(n *tree.Node) string {
	if n == nil {
		return ""
	}
	return n.Flow()
}
