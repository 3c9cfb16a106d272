package spec

import (
	"embed"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/ir/spec/internal/huggingface"
)

//go:embed presets
var presetFiles embed.FS

// Preset is a built-in model, device, fabric or software.
type Preset struct {
	Kind    string `json:"kind"` // model, device, fabric or software
	Name    string `json:"name"`
	Summary string `json:"summary"`
	Text    string `json:"yaml"` // YAML, with the source of each figure in its comments
}

// Names returns the preset's name, and those of the other models with its shapes, which its comment "# Also:" lists.
func (p Preset) Names() []string {
	_, rest, _ := strings.Cut(p.Text, "\n# Also:")
	also, _, _ := strings.Cut(rest, "\n")
	return append([]string{p.Name}, strings.Fields(strings.ReplaceAll(also, ",", " "))...)
}

// Presets lists the presets by kind and name.
func Presets() []Preset { return slices.Clone(presets()) }

var presets = sync.OnceValue(func() (all []Preset) {
	for _, kind := range []string{"model", "device", "fabric", "software"} {
		paths, _ := fs.Glob(presetFiles, "presets/"+kind+"/*.yaml") // the pattern is sound
		for _, p := range paths {
			data, _ := presetFiles.ReadFile(p) // it was just listed
			summary := strings.TrimSpace(strings.TrimPrefix(text.Line(text.Decode(data), 1), "#"))
			all = append(all, Preset{kind, strings.TrimSuffix(path.Base(p), ".yaml"), summary, string(data)})
		}
	}
	return all
})

func presetNames(kind string) (names []string) {
	for _, p := range presets() {
		if p.Kind == kind {
			names = append(names, p.Name)
		}
	}
	return names
}

var presetTrees sync.Map // kind/name to *tree.Node

// presetTree returns a parsed preset, or nil if there is none of that name.
func presetTree(kind, name string) (*tree.Node, error) {
	name = text.Fold(name)
	if cached, ok := presetTrees.Load(kind + "/" + name); ok {
		return cached.(*tree.Node), nil
	}
	i := slices.IndexFunc(presets(), func(p Preset) bool { return p.Kind == kind && text.Fold(p.Name) == name })
	if i < 0 {
		return nil, nil
	}
	n, err := tree.Parse("preset "+presets()[i].Name, []byte(presets()[i].Text))
	if err == nil {
		presetTrees.Store(kind+"/"+name, n)
	}
	return n, err
}

const maxFromDepth = 8

// expand lays the keys of n over those of the preset or file that it is from. It
// returns nil after an error.
func (d *decoder) expand(key, kind string, n *tree.Node, depth int) *tree.Node {
	if kind == "model" && huggingface.Is(n) {
		return d.fromHuggingFace(key, n)
	}
	own := *n
	var from *tree.Node
	if n.Kind == tree.Scalar {
		from, own.Kind = n, tree.Map
	}
	own.Items = slices.DeleteFunc(slices.Clone(n.Items), func(entry *tree.Node) bool {
		if entry.Key != tree.Shorthand && !strings.EqualFold(entry.Key, "from") {
			return false
		}
		if from != nil && from.Key != tree.Shorthand {
			d.repeated(join(key, "from"), from, entry)
		}
		from = entry
		return true
	})
	switch {
	case from == nil || from.Kind == tree.Null:
		return &own
	case from.Kind != tree.Scalar:
		d.refuse(key, from, "", "from is a preset's name or a path, not %s", describe(from))
		return nil
	case depth > maxFromDepth:
		d.refuse(key, from, "Is one of them from itself?", "more than %d files are each from the next", maxFromDepth)
		return nil
	}
	base := d.open(key, kind, from)
	if base != nil {
		base = d.expand(key, kind, base, depth+1)
	}
	if base == nil {
		return nil
	}
	return tree.Merge(base, &own)
}

// open returns the preset or the file that from names, or nil after an error.
func (d *decoder) open(key, kind string, from *tree.Node) *tree.Node {
	base, err := presetTree(kind, from.Text)
	switch names := presetNames(kind); {
	case base != nil || err != nil:
	case kind == "model":
		base, err = d.openModel(key, from)
	case len(names) > 0 && !looksLikePath(from.Text) && !exists(d.locate(from)):
		d.refuse(key, from, text.Choices(from.Text, names), "there is no %s preset or file called %s", kind, text.Quote(from.Text))
	default:
		base, err = readOnce(d, d.locate(from), tree.Parse)
	}
	switch {
	case err != nil:
		d.include(key, from, err)
	case base == nil:
	case base.Kind != tree.Map:
		d.refuse(key, from, "", "%s holds %s, where keys with values were expected", from.Text, describe(base))
	default:
		return base
	}
	return nil
}

func looksLikePath(s string) bool {
	return strings.ContainsAny(s, `/\`) || slices.Contains([]string{".json", ".yaml", ".yml", ".csv"}, strings.ToLower(filepath.Ext(s)))
}

// locate resolves a path against the file that gives it. One in a setting is first
// tried against the working folder, where the shell completed it.
func (d *decoder) locate(n *tree.Node) string {
	file, source := filepath.FromSlash(n.Text), n.Source
	if _, err := os.Stat(file); err != nil && strings.Contains(file, `\`) {
		file = filepath.FromSlash(strings.ReplaceAll(file, `\`, "/")) // written on Windows
	}
	if filepath.IsAbs(file) || source == nil {
		return file
	}
	if isSetting(n) {
		if _, err := os.Stat(file); err == nil {
			return file
		}
		source = d.job.origin.root.Source
	}
	return filepath.Join(filepath.Dir(source.Name), file)
}

// readOnce parses a file, or returns what it gave when this job or its parent read it.
func readOnce[T any](d *decoder, file string, parse func(name string, data []byte) (*T, error)) (*T, error) {
	cached, _ := d.job.origin.files.Load(file)
	if v, ok := cached.(*T); ok {
		return v, nil
	}
	data, err := text.ReadFile(file, tree.MaxBytes)
	if err != nil {
		return nil, err
	}
	v, err := parse(file, data)
	if err == nil {
		d.job.origin.files.Store(file, v)
	}
	return v, err
}
