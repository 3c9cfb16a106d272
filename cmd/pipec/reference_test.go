package main

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/measure/analyze"
	"github.com/pipec-dev/pipec/internal/measure/calibrate"
	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/internal/measure/validate"
	"github.com/pipec-dev/pipec/internal/show/report"
	"github.com/pipec-dev/pipec/internal/study/ablate"
	"github.com/pipec-dev/pipec/internal/study/abstract"
	"github.com/pipec-dev/pipec/internal/study/advise"
	"github.com/pipec-dev/pipec/internal/study/compare"
	"github.com/pipec-dev/pipec/internal/study/network"
	"github.com/pipec-dev/pipec/internal/study/search"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
)

var referencePage = testenv.Root("docs", "commands.md")

// TestCommandReference keeps the part of docs/commands.md between its two comments equal to the command table.
func TestCommandReference(t *testing.T) {
	const begin, end = "go test ./cmd/pipec -run CommandReference -update -->\n", "\n<!-- The rest is written by hand. -->"
	page := readText(t, referencePage)
	before, rest, _ := strings.Cut(page, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		t.Fatal("docs/commands.md has lost the comments around its generated part")
	}
	want := before + begin + commandReference() + end + after
	if *update {
		if err := os.WriteFile(referencePage, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if page != want {
		t.Error("docs/commands.md is behind the command table; run go test ./cmd/pipec -run CommandReference -update")
	}
}

func commandReference() string {
	cell := strings.NewReplacer("|", `\|`).Replace
	var b strings.Builder
	for _, cmd := range commands {
		help := strings.ReplaceAll(strings.TrimSpace(cmd.help), "\n  ", "\n    ") // an indented line is code
		fmt.Fprintf(&b, "\n## pipec %s\n\n`%s`\n\n%s\n", cmd.name, strings.TrimPrefix(cmd.usage(), "Usage: "), help)
		fs, _ := cmd.flagSet()
		header := "\n| Flag | Meaning | Default |\n|---|---|---|\n"
		var common []string
		fs.VisitAll(func(f *pflag.Flag) {
			if f.Name == "set" || f.Name == "json" { // the page explains these once
				common = append(common, "`--"+f.Name+"`")
				return
			}
			if f.Hidden {
				return
			}
			value, meaning := pflag.UnquoteUsage(f)
			name, byDefault := strings.TrimSpace("--"+f.Name+" "+strings.ToUpper(value)), ""
			if f.Value.Type() == "bool" {
				name = "--" + f.Name
			}
			if f.Shorthand != "" {
				name = "-" + f.Shorthand + ", " + name
			}
			if !slices.Contains([]string{"", "0", "false", "[]"}, f.DefValue) {
				byDefault = "`" + f.DefValue + "`"
			}
			fmt.Fprintf(&b, "%s| `%s` | %s | %s |\n", header, cell(name), cell(meaning), byDefault)
			header = ""
		})
		if len(common) > 0 {
			fmt.Fprintf(&b, "\nIt takes %s.\n", strings.Join(common, " and "))
		}
	}
	return b.String()
}

func TestEveryJSONKeyIsInTheReference(t *testing.T) {
	page := readText(t, referencePage)
	// These have sections of their own, which the others point to.
	shared := map[string]any{"plan": report.Plan{}, "network": network.Summary{}, "run": report.Run{}}
	objects := map[string]any{
		"compile": report.Report{}, "advise": advise.Result{}, "ablate": ablate.Result{}, "diff": compare.Report{}, "search": search.Result{},
		"schedule": abstract.Report{}, "collective": network.Collective{}, "analyze": analyze.Report{}, "replay": lift.Report{},
		"calibrate": calibrate.Report{}, "validate": validate.Result{}, "export": exportReport{}, "presets": spec.Preset{},
		"decode": report.Decode{},
	}
	seen := func() map[reflect.Type]bool { return map[reflect.Type]bool{} }
	check := func(name string, object any, seen map[reflect.Type]bool) {
		_, section, _ := strings.Cut(page, "\n### "+name+"\n")
		section, _, _ = strings.Cut(section, "\n#")
		code := strings.Join(regexp.MustCompile("`[^`]*`").FindAllString(section, -1), " ")
		words := regexp.MustCompile(`\w+`).FindAllString(code, -1)
		for _, key := range jsonKeys(reflect.TypeOf(object), seen) {
			if key != "schema" && !slices.Contains(words, key) {
				t.Errorf("docs/commands.md lacks the key %s under ### %s", key, name)
			}
		}
	}
	for name, object := range shared {
		check(name, object, seen())
	}
	for name, object := range objects {
		elsewhere := seen()
		for _, other := range shared {
			elsewhere[reflect.TypeOf(other)] = true
		}
		check(name, object, elsewhere)
	}
}

func jsonKeys(t reflect.Type, seen map[reflect.Type]bool) (keys []string) {
	for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, t.Kind()) {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || seen[t] {
		return nil
	}
	seen[t] = true
	for f := range t.Fields() {
		key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case key == "-" || !f.IsExported() && !f.Anonymous:
			continue
		case key != "":
			keys = append(keys, key)
		case !f.Anonymous:
			keys = append(keys, f.Name)
		}
		keys = append(keys, jsonKeys(f.Type, seen)...)
	}
	return keys
}
