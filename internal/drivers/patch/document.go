package patch

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
)

// document edits YAML or JSON as text, at the places that the parser gives, since writing a tree out again would lose its comments and layout.
type document struct{ text string }

func (d *document) String() string { return d.text }

// entry is a key of the document.
type entry struct {
	*tree.Node
	parent *tree.Node
}

// holders are the mappings whose keys a launch reads as if they stood one level up.
var holders = []string{"model_args", "flags", "args", "language_model", "model_parallel", "model.transformer"}

// entries returns each key by its setting's name. The root is under "".
func (d *document) entries() map[string]entry {
	root, err := tree.Parse("", []byte(d.text))
	if err != nil {
		return nil
	}
	found := map[string]entry{"": {Node: root}}
	var walk func(prefix string, parent *tree.Node)
	walk = func(prefix string, parent *tree.Node) {
		for _, n := range parent.Items {
			name := prefix + launch.NameOf(n.Key)
			found[name] = entry{n, parent}
			if n.Kind == tree.Map && slices.Contains(holders, name) {
				walk(prefix, n)
			} else if n.Kind == tree.Map {
				walk(name+".", n)
			}
		}
	}
	walk("", root)
	return found
}

func (d *document) stated() map[string]string {
	values := map[string]string{}
	for name, e := range d.entries() {
		values[name] = cmp.Or(e.Text, e.Flow())
	}
	delete(values, "")
	return values
}

// offset returns where a position is in the text.
func (d *document) offset(p tree.Pos) int {
	at := 0
	for range p.Line - 1 {
		at += strings.IndexByte(d.text[at:], '\n') + 1
	}
	column := 1
	for i := range d.text[at:] {
		if column >= p.Column {
			return at + i
		}
		column++
	}
	return len(d.text)
}

// inBraces reports whether a mapping is written as JSON writes one.
func (d *document) inBraces(n *tree.Node) bool {
	return strings.HasPrefix(d.text[d.offset(n.Pos):], "{")
}

var (
	keyAndAnchor = regexp.MustCompile(`^(?:"[^"]*"|'[^']*'|[^:\n]*)[ \t]*:(?:[ \t]+&\S+)?`)
	quotedText   = regexp.MustCompile(`^(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')`)
)

// span returns where an entry starts, where its key and anchor end, and where its value ends.
func (d *document) span(e entry) (key, value, end int) {
	key = d.offset(e.KeyPos)
	value = key + len(keyAndAnchor.FindString(d.text[key:]))
	braces, depth := d.inBraces(e.parent), 0
	end = value
	for i := value; i < len(d.text); i++ {
		c := d.text[i]
		switch quoted := quotedText.FindString(d.text[i:]); {
		case quoted != "" && (end == value || depth > 0):
			i += len(quoted) - 1
		case c == '#' && strings.ContainsRune(" \t\n", rune(d.text[i-1])):
			i += strings.IndexByte(d.text[i:]+"\n", '\n') - 1
			continue
		case c == '\n' && depth == 0 && !braces && !d.continues(e, i+1), depth == 0 && braces && (c == ',' || c == '}'):
			return key, value, end
		case c == ' ' || c == '\t' || c == '\r' || c == '\n':
			continue
		case (c == '[' || c == '{') && (end == value || depth > 0):
			depth++
		case (c == ']' || c == '}') && depth > 0:
			depth--
		}
		end = i + 1
	}
	return key, value, end
}

// continues reports whether the line at an offset may belong to the value of an entry before it.
func (d *document) continues(e entry, at int) bool {
	line, _, _ := strings.Cut(d.text[at:], "\n")
	code := strings.TrimLeft(line, " \t\r")
	indent := len(line) - len(code)
	return code == "" || code[0] == '#' || indent >= e.KeyPos.Column || indent == e.KeyPos.Column-1 && strings.HasPrefix(code, "- ")
}

// replace keeps an edit that leaves a document.
func (d *document) replace(from, to int, with string) bool {
	edited := d.text[:from] + with + d.text[to:]
	if _, err := tree.Parse("", []byte(edited)); err != nil {
		return false
	}
	d.text = edited
	return true
}

// literal writes a setting's value in YAML, which in braces is also JSON.
func literal(s setting, braces bool) string {
	word := strings.Join(s.values, " ")
	switch {
	case word == "":
		return "true"
	case len(s.values) > 1:
		word = "[" + strings.Join(s.values, ", ") + "]"
	}
	n, err := tree.Parse("", []byte(word))
	if err != nil || n.Kind == tree.Map && !strings.HasPrefix(word, "{") {
		n = tree.String(word)
	}
	if braces {
		return asJSON(n)
	}
	if n.Kind == tree.Scalar && !n.Quoted && strings.ContainsAny(word, "|*(") {
		return asJSON(tree.String(word))
	}
	return strings.ReplaceAll(word, "\n", " ")
}

func asJSON(n *tree.Node) string {
	var items []string
	for _, item := range n.Items {
		if n.Kind == tree.Map {
			items = append(items, asJSON(tree.String(item.Key))+": "+asJSON(item))
		} else {
			items = append(items, asJSON(item))
		}
	}
	switch {
	case n.Kind == tree.Null:
		return "null"
	case n.Kind == tree.List:
		return "[" + strings.Join(items, ", ") + "]"
	case n.Kind == tree.Map:
		return "{" + strings.Join(items, ", ") + "}"
	case !n.Quoted && json.Valid([]byte(n.Text)):
		return n.Text
	}
	quoted, _ := json.Marshal(n.Text) // a string cannot fail
	return string(quoted)
}

func (d *document) set(s setting, beside []string) bool {
	entries := d.entries()
	if e, has := entries[s.name()]; has {
		_, from, to := d.span(e)
		word := literal(s, d.inBraces(e.parent))
		if old := e.Text; (old == "True" || old == "False") && (word == "true" || word == "false") {
			word = strings.ToUpper(word[:1]) + word[1:]
		}
		return d.replace(from, to, " "+word)
	}
	for _, name := range beside {
		if e, has := entries[name]; has && section(name) == section(s.name()) {
			return d.insert(e, []string{spelledLike(e.Key, s.name()[len(section(name)):])}, s)
		}
	}
	path := strings.Split(s.name(), ".")
	for depth := len(path) - 1; depth >= 0; depth-- {
		switch e, has := entries[strings.Join(path[:depth], ".")]; {
		case has && e.Kind == tree.Map && len(e.Items) > 0:
			return d.insert(entry{e.Items[len(e.Items)-1], e.Node}, path[depth:], s)
		case has && depth > 0: // it is empty
			_, from, to := d.span(e)
			return d.replace(from, to, " {"+nested(path[depth:], s, true, "")+"}")
		}
	}
	return false
}

// spelledLike writes a name with the dashes of another key.
func spelledLike(key, name string) string {
	if strings.Contains(key, "-") && !strings.Contains(key, "_") {
		name = strings.ReplaceAll(name, "_", "-")
	}
	return key[:len(key)-len(strings.TrimLeft(key, "-"))] + name
}

// insert adds a setting, under the keys of a path, after an entry.
func (d *document) insert(after entry, path []string, s setting) bool {
	key, _, end := d.span(after)
	indent := d.text[strings.LastIndexByte(d.text[:key], '\n')+1 : key]
	if !d.inBraces(after.parent) {
		end += strings.IndexByte(d.text[end:]+"\n", '\n')
		return d.replace(end, end, "\n"+indent+nested(path, s, false, indent))
	}
	gap := " "
	if strings.TrimSpace(indent) == "" {
		gap = "\n" + indent
	}
	return d.replace(end, end, ","+gap+nested(path, s, true, ""))
}

func nested(path []string, s setting, braces bool, indent string) string {
	key := path[0]
	if braces {
		key = asJSON(tree.String(key))
	}
	switch {
	case len(path) == 1:
		return key + ": " + literal(s, braces)
	case braces:
		return key + ": {" + nested(path[1:], s, true, "") + "}"
	}
	return key + ":\n  " + indent + nested(path[1:], s, false, indent+"  ")
}

var nextEntry = regexp.MustCompile(`^\s*,\s*`)

func (d *document) remove(name string) bool {
	e, has := d.entries()[name]
	if !has {
		return true
	}
	from, _, to := d.span(e)
	rest, _, _ := strings.Cut(d.text[to:], "\n")
	switch comma := nextEntry.FindString(d.text[to:]); {
	case d.inBraces(e.parent) && comma != "":
		to += len(comma)
	case d.inBraces(e.parent):
		from = len(strings.TrimSuffix(strings.TrimRight(d.text[:from], " \t\r\n"), ","))
	case strings.TrimSpace(rest) != "": // its comment stays
		to += len(rest) - len(strings.TrimLeft(rest, " \t"))
	default:
		from, to = strings.LastIndexByte(d.text[:from], '\n')+1, min(len(d.text), to+len(rest)+1)
	}
	return d.replace(from, to, "") && d.remove(name) // a key may be given twice
}
