package tree

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// The limits of a document.
const (
	MaxBytes  = 32 << 20
	MaxValues = 200_000 // with aliases expanded
	MaxDepth  = 32
)

// Parse reads one YAML or JSON document. An empty one is Null. Repeated keys are
// kept, for the reader to refuse along with its other errors.
func Parse(name string, data []byte) (*Node, error) {
	src := &Source{Name: name, Data: text.Decode(data)}
	start := Pos{Source: src}
	if err := text.Readable(name, src.Data); err != nil {
		return nil, err
	}
	if len(src.Data) > MaxBytes {
		return nil, start.Errorf("", "", "the file is larger than the limit of %d MiB", MaxBytes>>20)
	}
	if separators(src.Data) > 4*MaxValues {
		return nil, start.Errorf("", "", "the file has more than the limit of %d values", MaxValues)
	}
	root := &Node{Pos: start}
	decoder := yaml.NewDecoder(bytes.NewReader(joinSurrogates(src.Data)))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, syntaxError(src, err)
		}
		c := converter{src: src}
		for _, content := range doc.Content {
			switch n := c.convert(content, 0); {
			case c.err != nil:
				return nil, c.err
			case n.Kind != Null && root.Kind != Null:
				return nil, n.Errorf("Keep one document to a file.", "a second YAML document starts here")
			case n.Kind != Null:
				root = n
			}
		}
	}
}

var surrogatePair = regexp.MustCompile(`(?i)\\(\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})`)

// joinSurrogates rewrites the one escape of JSON that YAML lacks, as Python's json.dump writes an emoji.
func joinSurrogates(data []byte) []byte {
	if !bytes.Contains(data, []byte(`\u`)) {
		return data
	}
	return surrogatePair.ReplaceAllFunc(data, func(escape []byte) []byte {
		var s string
		if len(escape) == 2 || json.Unmarshal(slices.Concat([]byte(`"`), escape, []byte(`"`)), &s) != nil {
			return escape
		}
		return []byte(s)
	})
}

// separators counts the marks that can start a value, so that a huge document is refused
// before the YAML library builds it. A list item that is one quoted string counts once.
func separators(data []byte) (n int) {
	for line := range bytes.Lines(data) {
		line = bytes.TrimSpace(line)
		if !bytes.HasPrefix(line, []byte(`- "`)) || bytes.IndexByte(line[3:], '"') != len(line)-4 {
			for _, c := range line {
				if c == ',' || c == '[' || c == '{' || c == '-' || c == ':' || c == '?' {
					n++
				}
			}
		}
		n++
	}
	return n
}

var slashComment = regexp.MustCompile(`(?m)^\s*//`)

func syntaxError(src *Source, err error) error {
	cause, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return Pos{Source: src}.Errorf("", "", "this is not YAML or JSON: %v", err)
	}
	d := Pos{src, cause.Mark.Line, cause.Mark.Column}.Errorf("", "", "this is not YAML or JSON: %s", cause.Message)
	switch indent := d.Source[:len(d.Source)-len(strings.TrimLeft(d.Source, " \t\u00a0"))]; {
	case strings.ContainsAny(indent, "\t\u00a0"):
		d.Hint = "YAML is indented with plain spaces, and this line has a tab or a no-break space."
	case bytes.Contains(src.Data, []byte(":\u00a0")):
		d.Hint = "A colon in the file is followed by a no-break space, where YAML needs a plain one."
	case strings.HasPrefix(d.Source, "```"):
		d.Hint = "Remove the lines of backticks that were copied with the text."
	case slashComment.Match(src.Data):
		d.Hint = "A comment starts with #, not //."
	case cause.ContextMsg != "" && cause.ContextMark.Line > 0 && cause.ContextMark.Line != d.Line:
		d.Hint = "That is " + cause.ContextMsg + " that starts on " + cause.ContextMark.String() + "."
	}
	return d
}

type converter struct {
	src    *Source
	values int
	err    *text.Diagnostic
}

func (c *converter) convert(y *yaml.Node, depth int) *Node {
	n := &Node{Pos: Pos{c.src, y.Line, y.Column}}
	c.values++
	switch {
	case c.err != nil:
	case depth > MaxDepth:
		c.err = n.Errorf("", "values are nested more deeply than the limit of %d", MaxDepth)
	case c.values > MaxValues:
		c.err = n.Errorf("", "the file has more than the limit of %d values, with its aliases expanded", MaxValues)
	case strings.ContainsRune(y.Value, utf8.RuneError):
		c.err = n.Errorf(text.SaveAsUTF8, "this value has a character that is not UTF-8")
	case y.Kind == yaml.AliasNode && y.Alias != nil:
		return c.convert(y.Alias, depth+1)
	case y.Kind == yaml.SequenceNode:
		n.Kind = List
		for _, item := range y.Content {
			n.Items = append(n.Items, c.convert(item, depth+1))
		}
	case y.Kind == yaml.MappingNode:
		n.Kind = Map
		c.entries(n, y.Content, depth+1)
	case y.ShortTag() != "!!null":
		n.Kind, n.Text, n.Quoted = Scalar, y.Value, y.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
	}
	return n
}

func (c *converter) entries(n *Node, pairs []*yaml.Node, depth int) {
	var inherited []*Node
	for pair := range slices.Chunk(pairs, 2) {
		key, value := c.convert(pair[0], depth), c.convert(pair[len(pair)-1], depth)
		switch {
		case key.Text == "<<" && !key.Quoted && value.Kind == Map:
			inherited = append(inherited, value)
		case key.Text == "<<" && !key.Quoted && value.Kind == List:
			inherited = append(inherited, value.Items...)
		default:
			value.Key, value.KeyPos = key.Text, key.Pos
			n.Items = append(n.Items, value)
		}
	}
	if inherited == nil {
		return
	}
	has := map[string]bool{}
	for _, from := range slices.Insert(inherited, 0, n) {
		for _, entry := range from.Items {
			if from != n && !has[entry.Key] {
				n.Items = append(n.Items, entry)
			}
			has[entry.Key] = true
		}
	}
}

// ParseSetting reads key=value, a dotted key and a YAML value, as --set takes it.
func ParseSetting(setting string) (path []string, value *Node, err error) {
	name := "--set " + setting
	if len(name) > 80 {
		name = strings.ToValidUTF8(name[:80], "") + "…"
	}
	key, yamlText, ok := strings.Cut(setting, "=")
	path = strings.Split(strings.NewReplacer("[", ".", "]", "").Replace(strings.TrimSpace(key)), ".")
	if !ok || slices.Contains(path, "") || len(path) > MaxDepth || strings.TrimSpace(yamlText) == "" {
		return nil, nil, &text.Diagnostic{File: name, Message: "a setting is a dotted key, = and a value", Hint: "For example parallel.tp=8, or parallel.dp=null to remove a key."}
	}
	if value, err = Parse(name, []byte(yamlText)); err != nil {
		return nil, nil, err
	}
	value.Source.Data = nil // the name shows it all
	return path, value, nil
}
