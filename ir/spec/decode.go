package spec

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// decoder fills tagged structs from a tree, in the order of their fields. A value
// that it refuses stays zero, which the checks that follow take as "already reported".
type decoder struct {
	reporter
	defaulting bool     // the value being read is a default, and so not given
	defaults   []string // the switches that took theirs
}

// refuse reports a bad value at its node.
func (d *decoder) refuse(key string, n *tree.Node, hint, format string, args ...any) {
	d.add(key, func() *Diagnostic { return n.Errorf(hint, "%s: %s", key, fmt.Sprintf(format, args...)) })
}

func (d *decoder) value(v reflect.Value, key string, f *field, n *tree.Node) {
	if !d.defaulting {
		d.job.origin.nodes[key] = n
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if own, ok := v.Addr().Interface().(syntax); ok {
		own.decode(d, key, f, n)
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		if f.preset != "" {
			n = d.expand(key, f.preset, n, 0)
		}
		if n != nil {
			d.section(v, key, n)
		}
	case reflect.Slice, reflect.Array:
		d.list(v, key, f.item(), n)
	case reflect.Map:
		d.table(v, key, f.item(), n)
	default:
		d.scalar(v, key, f, n)
	}
}

func (d *decoder) section(v reflect.Value, key string, n *tree.Node) {
	fields := fieldsOf(v.Type())
	if n.Kind == tree.Scalar && findField(fields, tree.Shorthand) >= 0 {
		n = &tree.Node{Kind: tree.Map, Items: []*tree.Node{n.Named(tree.Shorthand)}}
	}
	if n.Kind != tree.Map {
		hint := "Its keys are " + text.List(keysOf(fields), "and") + "."
		if strings.ContainsAny(n.Text, ":：=") {
			hint = "Write key: value, with a plain colon and then a space. " + hint
		}
		d.refuse(key, n, hint, "expected keys with values, found %s", describe(n))
		return
	}
	entries, mistyped := d.match(fields, key, n)
	for i, f := range fields {
		entry, name := entries[i], join(key, f.key)
		switch {
		case entry != nil && entry.Kind != tree.Null && (!f.inferred || !entry.Is("auto")):
			d.value(v.Field(f.index), name, f, entry)
		case mistyped[i]:
			d.job.origin.nodes[name] = n // it counts as given, and as refused
		case f.required:
			d.missing(name, f, n)
		default:
			d.fallback(v.Field(f.index), name, f)
		}
	}
}

// match finds each field's entry, and reports the entries that are unknown or repeated.
func (d *decoder) match(fields []*field, key string, n *tree.Node) (entries []*tree.Node, mistyped []bool) {
	entries, mistyped = make([]*tree.Node, len(fields)), make([]bool, len(fields))
	for _, entry := range n.Items {
		switch i := findField(fields, entry.Key); {
		case len(d.errs) > maxErrors:
		case i < 0 && entry.Key == tree.Shorthand:
			d.refuse(key, entry, "", "expected keys with values, found %s", describe(entry))
		case i < 0 && (key != "" || entry.Key != "$schema"):
			meant, hint := suggestKey(fields, key, entry)
			if meant >= 0 {
				mistyped[meant] = true
			}
			d.add(join(key, entry.Key), func() *Diagnostic { return entry.KeyErrorf(hint, "unknown key %s", text.Quote(join(key, entry.Key))) })
		case i < 0:
		case entries[i] != nil && entries[i].Key != tree.Shorthand:
			d.repeated(join(key, fields[i].key), entries[i], entry)
		default:
			entries[i] = entry
		}
	}
	return entries, mistyped
}

func (d *decoder) repeated(key string, first, second *tree.Node) {
	d.add(key, func() *Diagnostic {
		return second.KeyErrorf(fmt.Sprintf("The first is on line %d. Remove one.", first.KeyPos.Line), "duplicate key: %s is given twice", key)
	})
}

// suggestKey guesses what an unknown key was meant to be: a field's index, or -1.
func suggestKey(fields []*field, parent string, entry *tree.Node) (meant int, hint string) {
	if _, err := strconv.Atoi(strings.TrimRight(entry.Key, "sGiB")); err == nil && entry.Kind == tree.Null {
		return -1, "Inside { } a comma ends a value. Write the number with no digit groups and with a decimal point, or quote it."
	}
	elsewhere := ""
	walkKeys(reflect.TypeFor[Job](), "", func(key string, f *field) {
		if folded := text.Fold(entry.Key); elsewhere == "" && (text.Fold(f.key) == folded || text.Fold(key) == folded) {
			elsewhere = key
		}
	})
	if section, name, ok := cutLast(elsewhere); ok && strings.Contains(entry.Key, ".") {
		return -1, fmt.Sprintf("Only --set takes dotted keys. Write %s under %s.", name, section)
	} else if ok && section != parent {
		return -1, fmt.Sprintf("Did you mean %s? Write %s under %s.", elsewhere, name, section)
	}
	keys := keysOf(fields)
	return slices.Index(keys, text.Suggest(entry.Key, keys)), text.Choices(entry.Key, keys)
}

func keysOf(fields []*field) []string {
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.key
	}
	return keys
}

func (d *decoder) missing(key string, f *field, parent *tree.Node) {
	if isSection(f.typ) && f.preset == "" { // name the keys that it needs
		d.section(reflect.New(f.typ).Elem(), key, &tree.Node{Kind: tree.Map, Pos: tree.Pos{Source: parent.Source}})
		return
	}
	hint := fmt.Sprintf("%s Add it to the file, or pass --set %s=VALUE.", f.doc, key)
	if names := presetNames(f.preset); len(names) > 0 {
		hint += "\nThe presets are " + text.List(names, "and") + "."
	}
	d.add(key, func() *Diagnostic { return parent.Errorf(hint, "%s is missing", key) })
}

// fallback gives a key that the file leaves out its default.
func (d *decoder) fallback(v reflect.Value, key string, f *field) {
	was := d.defaulting
	d.defaulting = true
	switch {
	case f.fallback != nil:
		d.value(v, key, f, f.fallback)
	case isSection(f.typ):
		for _, inner := range fieldsOf(f.typ) {
			d.fallback(v.Field(inner.index), join(key, inner.key), inner)
		}
	}
	d.defaulting = was
	if section, _, _ := cutLast(key); f.always && f.fallback != nil && (section == "training" || key == "parallel.zero") {
		d.defaults = append(d.defaults, f.key+" "+f.fallback.Text)
	}
}

func (d *decoder) list(v reflect.Value, key string, item *field, n *tree.Node) {
	switch {
	case n.Is("none") && v.Kind() == reflect.Slice:
		return
	case n.Kind != tree.List:
		d.refuse(key, n, "Write it in brackets: [a, b].", "expected a list, found %s", describe(n))
		return
	case v.Kind() == reflect.Array && len(n.Items) != v.Len():
		d.refuse(key, n, "", "expected %d values, found %d", v.Len(), len(n.Items))
		return
	case v.Kind() == reflect.Slice && len(n.Items) > 0:
		v.Set(reflect.MakeSlice(v.Type(), len(n.Items), len(n.Items)))
	}
	for i, entry := range n.Items {
		d.value(v.Index(i), key+"."+strconv.Itoa(i), item, entry)
	}
}

func (d *decoder) table(v reflect.Value, key string, item *field, n *tree.Node) {
	if n.Kind != tree.Map {
		d.refuse(key, n, "", "expected keys with values, found %s", describe(n))
		return
	}
	seen := map[string]*tree.Node{}
	for _, entry := range n.Items {
		if first := seen[entry.Key]; first != nil {
			d.repeated(join(key, entry.Key), first, entry)
		}
		seen[entry.Key] = entry
		if entry.Kind == tree.Null {
			continue
		}
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		value := reflect.New(v.Type().Elem()).Elem()
		d.value(value, join(key, entry.Key), item, entry)
		v.SetMapIndex(reflect.ValueOf(entry.Key).Convert(v.Type().Key()), value)
	}
}

func (d *decoder) scalar(v reflect.Value, key string, f *field, n *tree.Node) {
	switch {
	case n.Kind != tree.Scalar:
		d.refuse(key, n, f.doc, "expected a single value, found %s", describe(n))
	case v.Kind() == reflect.Bool:
		word := strings.ToLower(strings.TrimSpace(n.Text))
		v.SetBool(slices.Contains([]string{"true", "yes", "on", "1"}, word))
		if !v.Bool() && !slices.Contains([]string{"false", "no", "off", "0"}, word) {
			d.refuse(key, n, "", "%s is neither true nor false", text.Quote(n.Text))
		}
	case v.Kind() == reflect.String && f.enum != nil:
		v.SetString(d.choose(key, n, n.Text, f.enum))
	case v.Kind() == reflect.String:
		v.SetString(n.Text)
	default:
		d.number(v, key, f, n)
	}
}

// spellings are other frameworks' words for the same thing.
var spellings = map[string]string{"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "adamw": "adam", "pytorch": "torch"}

// choose returns the option that word spells, or reports it and returns "".
func (d *decoder) choose(key string, n *tree.Node, word string, options []string) string {
	if slices.Contains(options, word) {
		return word
	}
	folded := text.Fold(word)
	for _, option := range options {
		if text.Fold(option) == folded || option == spellings[folded] {
			return option
		}
	}
	d.refuse(key, n, text.Choices(word, options), "unknown value %s", text.Quote(word))
	return ""
}

func (d *decoder) number(v reflect.Value, key string, f *field, n *tree.Node) {
	x, err := parseNumber(v.Type(), n.Text)
	switch {
	case err != nil:
		d.refuse(key, n, "", "%v", err)
		return
	case x < f.min:
		d.refuse(key, n, "", "%s is below the least value, %s", n.Text, formatNumber(v.Type(), f.min))
		return
	case x > f.max:
		d.refuse(key, n, "", "%s is above the limit of %s", n.Text, formatNumber(v.Type(), f.max))
		return
	case v.CanFloat():
		v.SetFloat(x)
	case math.Abs(x) >= 1<<53 || v.CanInt() && v.OverflowInt(int64(x)):
		d.refuse(key, n, "", "%s is too large", n.Text)
		return
	default:
		v.Set(reflect.ValueOf(int64(x)).Convert(v.Type()))
	}
	// Say how a multiple that could be decimal or binary was read.
	unit := strings.ToLower(n.Text[strings.LastIndexAny(n.Text, "0123456789")+1:])
	if unit != "" && !strings.Contains(unit, "i") && unit != "b" && !d.defaulting && (v.Kind() == reflect.Int || v.Type() == bytesType) {
		d.inferf(key, formatNumber(v.Type(), x), "written as "+n.Text)
	}
}

var (
	bytesType    = reflect.TypeFor[Bytes]()
	rateType     = reflect.TypeFor[Rate]()
	durationType = reflect.TypeFor[time.Duration]()
)

func parseNumber(t reflect.Type, s string) (float64, error) {
	switch {
	case t == bytesType:
		return toFloat(units.ParseMemory(s))
	case t == rateType:
		return units.ParseRate(s)
	case t == durationType:
		return toFloat(units.ParseDuration(s))
	case t.Kind() == reflect.Float64:
		return units.ParseCount(s)
	}
	return toFloat(units.ParseInt(s))
}

func toFloat[T ~int64](n T, err error) (float64, error) { return float64(n), err }

func formatNumber(t reflect.Type, x float64) string {
	switch {
	case t == bytesType:
		return units.ExactBytes(int64(x))
	case t == rateType:
		return units.ExactRate(x)
	case t == durationType:
		return units.ExactDuration(time.Duration(x))
	case t.Kind() != reflect.Float64:
		return strconv.FormatInt(int64(x), 10)
	}
	for _, exponent := range []int{12, 9} { // 13e12 reads better than 1.3e+13
		s := strconv.FormatFloat(x/math.Pow10(exponent), 'f', -1, 64) + "e" + strconv.Itoa(exponent)
		if back, _ := strconv.ParseFloat(s, 64); back == x && x >= math.Pow10(exponent) && len(s) < 12 {
			return s
		}
	}
	return strconv.FormatFloat(x, 'g', -1, 64)
}

func describe(n *tree.Node) string {
	return [...]string{tree.Null: "nothing", tree.Scalar: text.Quote(n.Text), tree.List: "a list", tree.Map: "keys with values"}[n.Kind]
}

// cutLast splits a dotted key into its section and its last part.
func cutLast(key string) (section, name string, ok bool) {
	i := strings.LastIndexByte(key, '.')
	return key[:max(i, 0)], key[i+1:], i >= 0
}
