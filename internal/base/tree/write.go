package tree

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
)

const lineWidth = 110

// YAML writes a map as a document.
func (n *Node) YAML() []byte {
	var b bytes.Buffer
	n.writeBlock(&b, "")
	return b.Bytes()
}

func (n *Node) writeBlock(b *bytes.Buffer, indent string) {
	for _, item := range n.Items {
		head := indent + "-"
		if n.Kind == Map {
			head = indent + quoted(item.Key) + ":"
		}
		b.WriteString(head)
		value := ""
		if len(item.Items) == 0 || item.Inline {
			value = item.Flow()
		}
		// A long list of numbers reads better on one line than on a hundred.
		flat := item.Kind == List && !slices.ContainsFunc(item.Items, func(e *Node) bool { return e.Kind != Scalar || e.Quoted })
		oneLine := len(item.Items) == 0 || item.Inline && (flat || n.Kind == List || len(head)+len(value) < lineWidth)
		if oneLine {
			b.WriteString(" " + value)
		}
		if item.Comment != "" {
			b.WriteString("  # " + text.Printable(item.Comment))
		}
		b.WriteByte('\n')
		if !oneLine {
			item.writeBlock(b, indent+"  ")
		}
	}
}

// Flow writes a value on one line.
func (n *Node) Flow() string {
	parts := make([]string, len(n.Items))
	for i, item := range n.Items {
		parts[i] = item.Flow()
		if n.Kind == Map {
			parts[i] = quoted(item.Key) + ": " + parts[i]
		}
	}
	switch {
	case n.Kind == Null:
		return "null"
	case n.Kind == List:
		return "[" + strings.Join(parts, ", ") + "]"
	case n.Kind == Map:
		return "{" + strings.Join(parts, ", ") + "}"
	case n.Quoted || n.Source != nil && strings.ContainsAny(n.Text, ",[]{}#:\n"):
		return quoted(n.Text)
	}
	return n.Text
}

var (
	bareWord = regexp.MustCompile(`^\pL[\pL\pN_./-]*$`)
	keywords = []string{"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
)

// quoted writes text so that any YAML reader takes it as that text. Go's escapes are all YAML's too.
func quoted(s string) string {
	if s == Shorthand {
		return "from"
	}
	if bareWord.MatchString(s) && !slices.Contains(keywords, strings.ToLower(s)) {
		return s
	}
	return strconv.Quote(strings.ToValidUTF8(s, "\ufffd"))
}
