package spec

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
)

// object is a piece of JSON Schema.
type object = map[string]any

// Schema returns the JSON Schema of a job file, for editors. It knows each key's
// spelling, type and bounds; only loading the job checks that the keys agree.
func Schema() []byte {
	s := schemaOf(reflect.TypeFor[Job](), &field{})
	s["$schema"], s["title"] = "http://json-schema.org/draft-07/schema#", "pipec job"
	s["properties"].(object)["$schema"] = object{"type": "string"}
	data, _ := json.MarshalIndent(s, "", "  ") // it holds only plain values
	return append(data, '\n')
}

func anyOf(forms ...object) object { return object{"anyOf": forms} }
func oneOf(words ...string) object { return object{"enum": words} }
func listOf(item object) object    { return object{"type": "array", "items": item} }

func schemaOf(t reflect.Type, f *field) object {
	if own, ok := reflect.New(t).Interface().(syntax); ok {
		return own.schema(f)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return anyOf(schemaOf(t.Elem(), f), object{"type": "null"})
	case reflect.Struct:
		return sectionSchema(t, f)
	case reflect.Slice, reflect.Array:
		return listOf(schemaOf(t.Elem(), f))
	case reflect.Map:
		return object{"type": "object", "additionalProperties": schemaOf(t.Elem(), f)}
	case reflect.Bool:
		return object{"type": "boolean"}
	case reflect.String:
		if f.enum != nil {
			return oneOf(f.enum...)
		}
		return object{"type": "string"}
	}
	// A string is a number with a unit or a multiple: 64GiB, 4k.
	s := object{"type": []string{"integer", "string"}, "pattern": `^(auto$|[-+]?[0-9.])`, "minimum": f.min}
	if t.Kind() == reflect.Float64 {
		s["type"] = []string{"number", "string"}
	}
	if !math.IsInf(f.max, 1) {
		s["maximum"] = f.max
	}
	return s
}

func sectionSchema(t reflect.Type, parent *field) object {
	properties := object{}
	s := object{"type": "object", "properties": properties, "additionalProperties": false}
	forms := []object{s}
	var required []string
	for _, f := range fieldsOf(t) {
		inner := *f
		inner.underPreset = parent.underPreset || parent.preset != ""
		property := schemaOf(f.typ, &inner)
		if f.short {
			forms = append(forms, schemaOf(f.typ, f))
		}
		property["description"] = f.doc
		if f.fallback != nil {
			var value any = f.fallback.Text
			_ = json.Unmarshal([]byte(f.fallback.Text), &value) // a word stays a string
			property["default"] = value
		}
		properties[f.key] = property
		if f.required && !inner.underPreset {
			required = append(required, f.key)
		}
	}
	if required != nil {
		s["required"] = required
	}
	if parent.preset != "" {
		from := object{"type": "string", "description": "A preset's name or a file's path. Keys beside it win."}
		if names := presetNames(parent.preset); names != nil {
			from["examples"] = names
		}
		properties["from"], forms = from, append(forms, from)
	}
	if len(forms) > 1 {
		return anyOf(forms...)
	}
	return s
}

// Keys lists the dotted keys of a job file, with the words that each takes, if it takes words.
func Keys() map[string][]string {
	keys := map[string][]string{"passes.schedule": kindNames(), "passes.balance": {"even", "auto"}}
	var inList string
	walkKeys(reflect.TypeFor[Job](), "", func(key string, f *field) {
		switch {
		case keys[key] != nil || inList != "" && strings.HasPrefix(key, inList):
		case f.typ.Kind() == reflect.Bool || f.typ == reflect.TypeFor[Choice[bool]]():
			keys[key] = []string{"true", "false"}
		default:
			keys[key] = append(presetNames(f.preset), f.enum...)
		}
		if f.typ.Kind() == reflect.Slice {
			inList = key + "."
		}
	})
	return keys
}
