package spec

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/internal/model/module"
)

// field is what a struct field's tags say about its key. Reading, writing, the JSON
// Schema and the key reference all follow from it.
//
//	key:"name,option"  required: must be given; always: written even at its default;
//	                   inferred: also takes auto; short: a lone value in place of the mapping sets it
//	doc, enum, min, max, default: as a job file would write them
//	preset:"kind"      takes a preset's name, a path, or a mapping with from
type field struct {
	index                             int
	typ                               reflect.Type
	key, doc, preset                  string
	required, always, inferred, short bool
	enum                              []string
	min, max                          float64
	fallback                          *tree.Node // the default, or nil
	underPreset                       bool       // for the schema: a preset may give its required keys
}

// namedEnums are the choices whose home is a table elsewhere.
var namedEnums = map[string][]string{
	"@recomputable": module.Names(module.Recomputable), "@swappable": module.Names(module.Swappable), "@dispatchers": layers.Dispatchers,
}

var fieldCache sync.Map // reflect.Type to []*field

// fieldsOf lists a struct's keys. A malformed tag is a bug that any test meets, so it panics.
func fieldsOf(t reflect.Type) []*field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]*field)
	}
	var fields []*field
	for i := range t.NumField() {
		sf := t.Field(i)
		options := strings.Split(sf.Tag.Get("key"), ",")
		if options[0] == "" {
			continue
		}
		has := func(option string) bool { return slices.Contains(options[1:], option) }
		f := &field{
			index: i, typ: sf.Type, key: options[0], doc: sf.Tag.Get("doc"), preset: sf.Tag.Get("preset"),
			required: has("required"), always: has("always"), inferred: has("inferred"), short: has("short"),
			min: bound(sf, "min", 0), max: bound(sf, "max", math.Inf(1)),
		}
		if enum := sf.Tag.Get("enum"); namedEnums[enum] != nil {
			f.enum = namedEnums[enum]
		} else if enum != "" {
			f.enum = strings.Split(enum, ",")
		}
		if value, ok := sf.Tag.Lookup("default"); ok {
			f.fallback = tree.Plain(value)
		}
		fields = append(fields, f)
	}
	fieldCache.Store(t, fields)
	return fields
}

func bound(sf reflect.StructField, tag string, otherwise float64) float64 {
	s, ok := sf.Tag.Lookup(tag)
	if !ok {
		return otherwise
	}
	v, err := parseNumber(element(sf.Type), s)
	if err != nil {
		panic(fmt.Sprintf("the %s tag of %s: %v", tag, sf.Name, err))
	}
	return v
}

// element strips pointers, lists and maps off a type.
func element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t
}

// item is f for the elements of a list or a map, which share its bounds and its choices.
func (f *field) item() *field {
	item := *f
	item.preset, item.fallback = "", nil
	return &item
}

func findField(fields []*field, key string) int {
	if i := slices.IndexFunc(fields, func(f *field) bool { return f.key == key || f.short && key == tree.Shorthand }); i >= 0 {
		return i
	}
	key = text.Fold(key)
	return slices.IndexFunc(fields, func(f *field) bool { return text.Fold(f.key) == key })
}

// syntax is a type with a written form of its own.
type syntax interface {
	decode(d *decoder, key string, f *field, n *tree.Node)
	encode(f *field) *tree.Node
	schema(f *field) object
}

// isSection reports whether t is written as a mapping of its tagged fields.
func isSection(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[syntax]())
}

// walkKeys visits every key under a struct, parents first.
func walkKeys(t reflect.Type, parent string, visit func(key string, f *field)) {
	for _, f := range fieldsOf(t) {
		key := join(parent, f.key)
		visit(key, f)
		if inner := element(f.typ); isSection(inner) {
			walkKeys(inner, key, visit)
		}
	}
}

func join(parent, key string) string {
	if parent == "" {
		return key
	}
	return parent + "." + key
}
