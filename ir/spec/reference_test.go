package spec

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

var update = flag.Bool("update", false, "rewrite the key reference in docs/job.md")

// keyReference writes a table of keys for each section of a job.
func keyReference() string {
	tables, sections := map[string]string{}, []string{}
	walkKeys(reflect.TypeFor[Job](), "", func(key string, f *field) {
		section, name, _ := strings.Cut(key, ".")
		if name == "" {
			section, name = "Top level", key
		} else if inner, rest, ok := strings.Cut(name, "."); ok && (inner == "device" || inner == "fabric") {
			section, name = section+"."+inner, rest
		}
		if tables[section] == "" {
			sections = append(sections, section)
			tables[section] = "\n### " + section + "\n\n| Key | Default | Meaning |\n|---|---|---|\n"
		}
		fallback := ""
		switch {
		case f.required:
			fallback = "required"
		case f.fallback != nil:
			fallback = f.fallback.Text
		case strings.HasPrefix(f.typ.Name(), "Choice"):
			fallback = "auto"
		case f.typ.Kind() == reflect.Bool:
			fallback = "false"
		}
		tables[section] += fmt.Sprintf("| `%s` | %s | %s%s |\n", name, fallback, f.doc, choices(f))
	})
	var page string
	for _, section := range sections {
		page += tables[section]
	}
	return page
}

// choices lists the words that a key takes, unless its description names them all.
func choices(f *field) string {
	if !slices.ContainsFunc(f.enum, func(word string) bool { return !strings.Contains(f.doc, word) }) {
		return ""
	}
	return " Takes " + strings.Join(f.enum, ", ") + "."
}

func TestKeyReferenceFollowsTheTags(t *testing.T) {
	const mark = "<!-- The tables below come from the struct tags: go test ./ir/spec -run KeyReference -update -->\n"
	path := testenv.Root("docs", "job.md")
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	prose, tables, _ := strings.Cut(strings.ReplaceAll(string(page), "\r", ""), mark)
	if *update {
		if err := os.WriteFile(path, []byte(prose+mark+keyReference()), 0o666); err != nil {
			t.Fatal(err)
		}
	} else if tables != keyReference() {
		t.Error("docs/job.md is out of date: run go test ./ir/spec -run KeyReference -update")
	}
}

func TestSchemaDescribesEveryKey(t *testing.T) {
	if !json.Valid(Schema()) {
		t.Fatal("the schema is not JSON")
	}
	schema := string(Schema())
	walkKeys(reflect.TypeFor[Job](), "", func(key string, f *field) {
		if f.doc == "" || !strings.Contains(schema, `"`+f.key+`": {`) {
			t.Errorf("%s has no doc tag, or is not in the schema", key)
		}
	})
}
