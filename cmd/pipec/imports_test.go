package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// layers lists the folders from the bottom up. A package belongs to the longest that it lies in.
var layers = []string{
	"internal/text", "internal/base", "schedule", "traces", "internal/model/opinfo", "ir", "internal/model", "ir/spec", "internal/base/traits", "internal/base/footprint", "replay/hardware", "replay",
	"internal/base/framework", "internal/base/choice", "passes", "internal", "tui", "cmd",
}

func layerOf(path string) int {
	if path == "internal/show/cause" || path == "internal/show/palette" { // the words and colours that the writers of traces share
		path = "traces"
	}
	best := -1
	for i, folder := range layers {
		if strings.HasPrefix(path+"/", folder+"/") && (best < 0 || len(folder) > len(layers[best])) {
			best = i
		}
	}
	return best
}

func TestImportsRunOneWay(t *testing.T) {
	const module = "github.com/pipec-dev/pipec/"
	list := exec.Command("go", "list", "-f", `{{.Name}} {{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Dir = testenv.Root()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		from := strings.TrimPrefix(words[1], module)
		if words[0] == "main" || slices.Contains(words, "testing") { // a program or a test's helper may use anything
			continue
		}
		for _, path := range words[2:] {
			if to, ours := strings.CutPrefix(path, module); ours && layerOf(to) > layerOf(from) {
				t.Errorf("%s imports %s, which is above it", from, to)
			}
		}
	}
}
