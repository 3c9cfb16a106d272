package patch

import (
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
)

// SetKeys writes each key=value into the text of a job file, and leaves its comments, layout and presets as they are.
// The value null takes a key away. What cannot be written is left out, so the caller must load the result to check it.
func SetKeys(job []byte, sets []string) []byte {
	d := &document{string(job)}
	for _, set := range sets {
		key, value, _ := strings.Cut(set, "=")
		s := setting{key, []string{value}}
		if value == "null" {
			d.remove(s.name())
			continue
		}
		for name, e := range d.entries() {
			if e.Kind == tree.Scalar && strings.HasPrefix(s.name(), name+".") { // a preset's name, which is to have a key changed
				d.set(setting{name, []string{"{from: " + e.Flow() + "}"}}, nil)
			}
		}
		d.set(s, nil)
	}
	return []byte(d.text)
}
