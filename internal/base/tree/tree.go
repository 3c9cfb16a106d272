// Package tree holds a YAML or JSON document as values that remember where they were
// written. Nodes are never changed once built, so trees share them freely.
package tree

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// Kind is the shape of a value.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Scalar
	List
	Map
)

// Source is a decoded file, or anything else that errors can name.
type Source struct {
	Name string
	Data []byte
}

// Pos is a place in a source. Line and Column count from 1, and are 0 if unknown.
type Pos struct {
	Source       *Source
	Line, Column int
}

// Node is a value, with its key if it is an entry of a map.
type Node struct {
	Kind   Kind
	Text   string // of a scalar
	Quoted bool   // the scalar is text, whatever it looks like
	Items  []*Node
	Pos

	Key    string
	KeyPos Pos

	Comment string // written after the value
	Inline  bool   // written on one line if short enough
}

// Plain returns a scalar that is a number, a switch or a keyword.
func Plain(v any) *Node { return &Node{Kind: Scalar, Text: fmt.Sprint(v)} }

// String returns a scalar that is text.
func String(s string) *Node { return &Node{Kind: Scalar, Text: s, Quoted: true} }

// ListOf returns a list.
func ListOf(items ...*Node) *Node { return &Node{Kind: List, Items: items, Inline: true} }

// Named returns a copy of n as a map's entry.
func (n *Node) Named(key string) *Node {
	named := *n
	named.Key = key
	return &named
}

// Get returns the entry at a path of keys and list indices, or nil if it is missing
// or null. Keys match whatever their letter case, hyphens and underscores.
func (n *Node) Get(path ...string) *Node {
	for _, key := range path {
		i := n.index(key)
		if i < 0 {
			return nil
		}
		n = n.Items[i]
	}
	if n == nil || n.Kind == Null {
		return nil
	}
	return n
}

func (n *Node) index(key string) int {
	if n == nil {
		return -1
	}
	if n.Kind == List {
		if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(n.Items) {
			return i
		}
		return -1
	}
	if i := slices.IndexFunc(n.Items, func(e *Node) bool { return e.Key == key }); i >= 0 {
		return i
	}
	key = text.Fold(key)
	return slices.IndexFunc(n.Items, func(e *Node) bool { return text.Fold(e.Key) == key })
}

// Is reports whether n is the scalar word, in any letter case.
func (n *Node) Is(word string) bool {
	return n != nil && n.Kind == Scalar && strings.EqualFold(strings.TrimSpace(n.Text), word)
}

// Shorthand is the key under which Set keeps a scalar that it had to turn into a
// map, as when device.memory is set and the device was just a name.
const Shorthand = "\x00"

// Set returns n with value at a path, making the maps on the way.
func (n *Node) Set(path []string, value *Node) *Node {
	if len(path) == 0 {
		return value
	}
	out := Node{Kind: Map, Pos: value.Pos}
	i := n.index(path[0])
	switch {
	case n == nil || n.Kind == Null:
	case n.Kind == Map || i >= 0:
		out = *n
		out.Items = slices.Clone(n.Items)
	default:
		out.Pos, out.Items = n.Pos, []*Node{n.Named(Shorthand)}
	}
	if i < 0 {
		entry := (*Node)(nil).Set(path[1:], value).Named(path[0])
		entry.KeyPos = value.Pos
		out.Items = append(out.Items, entry)
		return &out
	}
	old := out.Items[i]
	out.Items[i] = old.Set(path[1:], value).Named(old.Key)
	out.Items[i].KeyPos = old.KeyPos
	return &out
}

// Merge returns base overridden by over: maps merge key by key, and any other value replaces.
func Merge(base, over *Node) *Node {
	if base == nil || base.Kind != Map || over.Kind != Map {
		return over
	}
	out := *over
	out.Items = slices.Clone(base.Items)
	merged := make([]bool, len(base.Items))
	for _, entry := range over.Items {
		if i := base.index(entry.Key); i >= 0 && !merged[i] {
			out.Items[i], merged[i] = Merge(base.Items[i], entry), true
		} else {
			out.Items = append(out.Items, entry) // a repeat stays, for the reader to refuse
		}
	}
	return &out
}

// Errorf returns a diagnostic that underlines the value, or the key of a map or a list.
func (n *Node) Errorf(hint, format string, args ...any) *text.Diagnostic {
	if n.Kind != Scalar && n.KeyPos.Source != nil && n.KeyPos.Source == n.Source {
		return n.KeyErrorf(hint, format, args...)
	}
	return n.Pos.Errorf(n.Text, hint, format, args...)
}

// KeyErrorf returns a diagnostic that underlines the entry's key.
func (n *Node) KeyErrorf(hint, format string, args ...any) *text.Diagnostic {
	return n.KeyPos.Errorf(n.Key, hint, format, args...)
}

// Errorf returns a diagnostic that underlines word, which starts at p.
func (p Pos) Errorf(word, hint, format string, args ...any) *text.Diagnostic {
	d := &text.Diagnostic{Message: fmt.Sprintf(format, args...), Hint: hint}
	if p.Source == nil {
		return d
	}
	d.File = p.Source.Name
	if p.Line > 0 && p.Source.Data != nil {
		d.Line, d.Column, d.Length = p.Line, p.Column, utf8.RuneCountInString(word)
		d.Source = text.Line(p.Source.Data, p.Line)
		column := 0
		for _, r := range d.Source {
			column++
			if column == p.Column {
				if r == '"' || r == '\'' {
					d.Length += 2
				}
				break
			}
		}
	}
	return d
}
