package choice

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// Settings is a list of key=value, as --set takes them. In JSON it is an object.
type Settings []string

// With returns s with more settings, each in place of any that has its key.
func (s Settings) With(more ...string) Settings {
	all := slices.Clone(s)
	for _, set := range more {
		key, _, _ := strings.Cut(set, "=")
		if i := all.index(key); i >= 0 {
			all[i] = set
		} else {
			all = append(all, set)
		}
	}
	return all
}

// Has reports whether s sets a key.
func (s Settings) Has(key string) bool { return s.index(key) >= 0 }

func (s Settings) index(key string) int {
	return slices.IndexFunc(s, func(set string) bool { return strings.HasPrefix(set, key+"=") })
}

// Command writes the one that compiles the job at path with s, its lines continued at a width as a shell would.
func (s Settings) Command(path string, width int) string { return s.CommandOf("compile", path, width) }

// CommandOf is Command for another of pipec's commands.
func (s Settings) CommandOf(name, path string, width int) string {
	word := func(w string) string { return text.ShellWord(text.Printable(w)) }
	done, line := "", "  pipec "+name+" "+word(path)
	for _, set := range s {
		next := " --set " + word(set)
		if text.Width(line+next+` \`) > width {
			done, line = done+line+" \\\n", "   "
		}
		line += next
	}
	return done + line + "\n"
}

// MarshalJSON writes numbers and booleans as such, and any other value as its text.
func (s Settings) MarshalJSON() ([]byte, error) {
	object := map[string]any{}
	for _, set := range s {
		key, value, _ := strings.Cut(set, "=")
		object[key] = value
		if plain := value == "true" || value == "false" || strings.Trim(value, "0123456789.eE+-") == ""; plain && json.Valid([]byte(value)) {
			object[key] = json.RawMessage(value)
		}
	}
	return json.Marshal(object)
}
