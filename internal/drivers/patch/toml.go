package patch

import (
	"regexp"
	"slices"
	"strings"
)

// toml edits the one-line values of a TOML file.
type toml struct{ text string }

func (t *toml) String() string { return t.text }

var tomlLine = regexp.MustCompile(`(?m)^[ \t]*(?:\[([\w.]+)\]|(\w+)[ \t]*=[ \t]*("[^"\n]*"|'[^'\n]*'|[^#\n]*[^#\s])).*\n?`)

// tomlEntry is where a line starts and ends, and where its value does.
type tomlEntry struct{ start, end, from, to int }

// entries returns each key by its dotted name, and the last line of each table by its name and a dot.
func (t *toml) entries() map[string]tomlEntry {
	found, table := map[string]tomlEntry{}, ""
	for _, m := range tomlLine.FindAllStringSubmatchIndex(t.text, -1) {
		if m[2] >= 0 {
			table = t.text[m[2]:m[3]] + "."
		} else {
			found[table+t.text[m[4]:m[5]]] = tomlEntry{m[0], m[1], m[6], m[7]}
		}
		found[table] = tomlEntry{start: m[0], end: m[1]}
	}
	return found
}

func (t *toml) stated() map[string]string {
	values := map[string]string{}
	for name, e := range t.entries() {
		values[name] = t.text[e.from:e.to]
	}
	return values
}

func (t *toml) set(s setting, _ []string) bool {
	if slices.Equal(s.values, []string{"null"}) { // TOML has no such value
		return t.remove(s.name())
	}
	entries, table, value := t.entries(), section(s.name()), literal(s, true)
	if e, has := entries[s.name()]; has {
		t.text = t.text[:e.from] + value + t.text[e.to:]
		return true
	}
	line := s.name()[len(table):] + " = " + value + "\n"
	last, has := entries[table]
	if !has {
		last.end, line = len(t.text), "\n["+strings.TrimSuffix(table, ".")+"]\n"+line
	}
	if !strings.HasSuffix(t.text[:last.end], "\n") {
		line = "\n" + line
	}
	t.text = t.text[:last.end] + line + t.text[last.end:]
	return true
}

func (t *toml) remove(name string) bool {
	e := t.entries()[name]
	t.text = t.text[:e.start] + t.text[e.end:]
	return true
}
