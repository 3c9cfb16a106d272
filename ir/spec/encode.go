package spec

import (
	"reflect"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
)

// YAML writes the job as a file that needs no other, and that loads back to the same job.
func (j *Job) YAML() []byte {
	plain := j.clone()
	plain.Model.forgetDerived()
	plain.forgetUsualSoftware()
	if plain.Model.MoE == nil {
		plain.Parallel.ETP = 0
	}
	root := encodeSection(reflect.ValueOf(plain).Elem(), "")
	root.Items = slices.Insert(root.Items, 0, tree.Plain(1).Named("format"))
	if j.origin != nil && !j.Passes.Schedule.Set && j.Parallel.VPP == 1 && !j.Given("parallel.vpp") {
		parallel := root.Get("parallel") // writing it would stop the planner from choosing a V
		parallel.Items = slices.DeleteFunc(parallel.Items, func(n *tree.Node) bool { return n.Key == "vpp" })
	}
	for _, section := range root.Items {
		section.Inline = false
	}
	return root.YAML()
}

// YAML writes the costs as a file that a job's costs key can name.
func (c Costs) YAML() []byte { return encodeSection(reflect.ValueOf(&c).Elem(), "").YAML() }

// encodeSection writes the keys of an addressable struct that differ from their
// defaults or, if it is named after a preset, from that preset.
func encodeSection(v reflect.Value, presetKind string) *tree.Node {
	base, from := baseOf(v, presetKind)
	n := encodeChanges(v, base, from == "")
	switch fields := fieldsOf(v.Type()); {
	case from != "" && len(n.Items) == 0:
		return tree.String(from)
	case from != "":
		n.Items = slices.Insert(n.Items, 0, tree.String(from).Named("from"))
	case len(n.Items) == 1 && fields[findField(fields, n.Items[0].Key)].short:
		return n.Items[0]
	}
	return n
}

func encodeChanges(v, base reflect.Value, whole bool) *tree.Node {
	n := &tree.Node{Kind: tree.Map, Inline: true}
	for _, f := range fieldsOf(v.Type()) {
		value, old := v.Field(f.index), base.Field(f.index)
		same := equal(value, old)
		switch {
		case same && (!whole || !f.always && !f.required):
		case value.IsZero() && f.fallback != nil && (f.min > 0 || f.enum != nil): // left unset by Go code
		case !whole && isSection(f.typ):
			n.Items = append(n.Items, encodeChanges(value, old, false).Named(f.key))
		case !whole && f.typ.Kind() == reflect.Pointer && isSection(f.typ.Elem()) && !value.IsNil() && !old.IsNil():
			n.Items = append(n.Items, encodeChanges(value.Elem(), old.Elem(), false).Named(f.key))
		default:
			n.Items = append(n.Items, encodeValue(value, f).Named(f.key))
		}
	}
	return n
}

func equal(a, b reflect.Value) bool {
	if k := a.Kind(); (k == reflect.Slice || k == reflect.Map) && a.Len() == 0 && b.Len() == 0 {
		return true
	}
	if isSection(a.Type()) {
		return !slices.ContainsFunc(fieldsOf(a.Type()), func(f *field) bool { return !equal(a.Field(f.index), b.Field(f.index)) })
	}
	return reflect.DeepEqual(a.Interface(), b.Interface())
}

// baseOf returns what v would be if a file gave none of its keys, and the preset that this takes.
func baseOf(v reflect.Value, presetKind string) (base reflect.Value, from string) {
	d, fields := newDecoder(&origin{}), fieldsOf(v.Type())
	base = reflect.New(v.Type()).Elem()
	if i := findField(fields, "name"); i >= 0 && slices.Contains(presetNames(presetKind), v.Field(fields[i].index).String()) {
		from = v.Field(fields[i].index).String()
		d.value(base, "", &field{preset: presetKind}, tree.String(from))
	} else {
		d.fallback(base, "", &field{typ: v.Type()})
	}
	return base, from
}

func encodeValue(v reflect.Value, f *field) *tree.Node {
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			return &tree.Node{}
		}
		v = v.Elem()
	}
	if own, ok := v.Addr().Interface().(syntax); ok {
		return own.encode(f)
	}
	switch v.Kind() {
	case reflect.Struct:
		return encodeSection(v, f.preset)
	case reflect.Slice, reflect.Array:
		n := tree.ListOf()
		for i := range v.Len() {
			n.Items = append(n.Items, encodeValue(v.Index(i), f.item()))
		}
		return n
	case reflect.Map:
		n := &tree.Node{Kind: tree.Map, Inline: true}
		for key, value := range v.Seq2() {
			addressable := reflect.New(value.Type()).Elem()
			addressable.Set(value)
			n.Items = append(n.Items, encodeValue(addressable, f.item()).Named(key.String()))
		}
		slices.SortFunc(n.Items, func(a, b *tree.Node) int { return strings.Compare(a.Key, b.Key) })
		return n
	case reflect.String:
		return tree.String(v.String())
	case reflect.Bool:
		return tree.Plain(v.Bool())
	}
	if v.IsZero() && f.min > 0 {
		return &tree.Node{} // unset
	}
	return tree.Plain(formatNumber(v.Type(), v.Convert(reflect.TypeFor[float64]()).Float()))
}
