package spec

import (
	"bytes"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/schedule"
)

// into decodes n into what target points to.
func (d *decoder) into(target any, key string, f *field, n *tree.Node) {
	d.value(reflect.ValueOf(target).Elem(), key, f, n)
}

func (c *Choice[T]) decode(d *decoder, key string, f *field, n *tree.Node) {
	c.Set = !n.Is("auto")
	if c.Set {
		d.into(&c.Value, key, f, n)
	}
}

func (c *Choice[T]) encode(f *field) *tree.Node {
	if !c.Set {
		return tree.Plain("auto")
	}
	return encodeValue(reflect.ValueOf(&c.Value).Elem(), f)
}

func (*Choice[T]) schema(f *field) object {
	return anyOf(oneOf("auto"), schemaOf(reflect.TypeFor[T](), f))
}

func (o *Overlap) decode(d *decoder, key string, f *field, n *tree.Node) {
	names := d.names(key, f, n)
	for i, on := range o.switches() {
		*on = slices.Contains(names, f.enum[i])
	}
}

func (o *Overlap) encode(f *field) *tree.Node {
	var names []string
	for i, on := range o.switches() {
		if *on {
			names = append(names, f.enum[i])
		}
	}
	return encodeNames(names)
}

// switches is in the order of the key's choices.
func (o *Overlap) switches() []*bool { return []*bool{&o.FB, &o.TP, &o.DP, &o.P2P} }

func (*Overlap) schema(f *field) object { return namesSchema(f) }

func kindNames() (names []string) {
	for _, kind := range schedule.Kinds() {
		names = append(names, string(kind))
	}
	return names
}

func (s *Schedule) decode(d *decoder, key string, _ *field, n *tree.Node) {
	var err error
	switch {
	case n.Kind == tree.List:
		var rows []string
		d.into(&rows, key, &field{}, n)
		if !d.failed(key) {
			s.Order, err = parseOrder(key, []byte(strings.Join(rows, "\n")))
		}
	case n.Kind != tree.Scalar:
		d.refuse(key, n, "", "expected a kind, a path or a list of rows, found %s", describe(n))
	case looksLikePath(n.Text) || !isKind(n.Text) && exists(d.locate(n)):
		s.Order, err = readOnce(d, d.locate(n), parseOrder)
	default:
		s.Kind = schedule.Kind(d.choose(key, n, n.Text, kindNames()))
	}
	if err != nil {
		d.include(key, n, err)
	} else if s.Order != nil {
		for _, w := range s.Order.Warnings() {
			d.warnf("schedule-file", "%s", w).About(key)
		}
	}
}

func isKind(word string) bool {
	return slices.ContainsFunc(kindNames(), func(kind string) bool { return kind == word || text.Fold(kind) == text.Fold(word) })
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

func parseOrder(name string, data []byte) (*schedule.Schedule, error) {
	order, err := schedule.ReadCSV(name, bytes.NewReader(data))
	if err == nil {
		err = order.Check()
	}
	if err != nil {
		return nil, err
	}
	return order, nil
}

func (s *Schedule) encode(*field) *tree.Node {
	if s.Kind != "" && s.Kind != schedule.Auto || s.Order == nil {
		return tree.Plain(s.Kind)
	}
	rows := &tree.Node{Kind: tree.List}
	for _, actions := range s.Order.Ranks {
		cells := make([]string, len(actions))
		for i, a := range actions {
			cells[i] = a.String()
		}
		rows.Items = append(rows.Items, tree.String(strings.Join(cells, ",")))
	}
	return rows
}

func (*Schedule) schema(*field) object {
	return anyOf(oneOf(kindNames()...), object{"type": "string", "pattern": `[./\\]`}, listOf(object{"type": "string"}))
}
