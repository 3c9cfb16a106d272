package launch

import (
	"cmp"
	_ "embed"
	"errors"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
	"github.com/pipec-dev/pipec/ir/spec"
)

//go:embed models.yaml
var knownModelsFile []byte

// knownModels maps a squashed name to a job's model section: the presets, and the models of models.yaml.
var knownModels = sync.OnceValue(func() map[string]*tree.Node {
	known := map[string]*tree.Node{}
	for _, p := range spec.Presets() {
		for _, name := range p.Names() {
			if p.Kind == "model" {
				known[squash(name)] = tree.String(p.Name)
			}
		}
	}
	root, _ := tree.Parse("pipec's list of models", knownModelsFile) // a test reads every entry
	for _, entry := range root.Items {
		for name := range strings.FieldsSeq(entry.Key) {
			known[squash(name)] = cmp.Or(known[squash(name)], entry)
		}
	}
	return known
})

var squash = strings.NewReplacer("-", "", "_", "", ".", "").Replace

var (
	// otherModel matches a word that, after a known name, makes it another model's.
	otherModel = regexp.MustCompile(`^(a?[\d.]+[bm]|\d+layers?|air|flash|lite|mini|distill|vl|v|exp|proxy|tiny)$`)
	multimodal = regexp.MustCompile(`(?i)[-_]vl\b|_vl_|omni|internvl|glm-?4\.\dv`)
)

// KnownModel returns the longest name of a known model in a path or a hub name, or "".
func KnownModel(name string) (found string) {
	for _, part := range slices.Backward(strings.Split(strings.ToLower(name), "/")) {
		words := strings.FieldsFunc(part, func(r rune) bool { return r == '-' || r == '_' })
		words = words[:min(len(words), 32)]
		for from := range words {
			for to := from + 1; to <= len(words); to++ {
				candidate := strings.Join(words[from:to], "-")
				if knownModels()[squash(candidate)] != nil && len(candidate) > len(found) && !slices.ContainsFunc(words[to:], otherModel.MatchString) {
					found = candidate
				}
			}
		}
		if found != "" {
			break
		}
	}
	return found
}

// GivesModel reports whether the user, or an export's comment, gives the model as a whole.
func (l *Launch) GivesModel() bool { return slices.ContainsFunc(l.modelSettings(), isWholeModel) }

func isWholeModel(set string) bool {
	return strings.HasPrefix(set, "model=") || strings.HasPrefix(set, "model.from=")
}

// modelSettings lists the settings of the model's section, each after any that it refines.
func (l *Launch) modelSettings() []string {
	sets := slices.Clone(l.Sets)
	for _, key := range slices.Sorted(maps.Keys(l.Given)) {
		sets = append(sets, key+"="+l.Given[key])
	}
	return slices.DeleteFunc(sets, func(set string) bool { return !strings.HasPrefix(set, "model=") && !strings.HasPrefix(set, "model.") })
}

// NamedModel gives the job the model that the first of some arguments names: by the config.json in
// that folder, or else by its name. The user's own choice wins. It returns nil after an error.
func (l *Launch) NamedModel(names ...string) *spec.Model {
	if l.GivesModel() {
		return l.UseModel(&tree.Node{Kind: tree.Map})
	}
	const hint = "pipec downloads nothing. Give the model's config.json, or a name from pipec presets, with --set model=PATH."
	a := l.Find(names...)
	if a == nil {
		l.Fail(hint, "the launch gives neither the model's sizes nor its name")
		return nil
	}
	name := a.Text()
	hasConfig := func(dir string) bool { return shell.IsFile(filepath.Join(dir, "config.json")) }
	if dir := shell.Near(l.Source.Name, name, hasConfig); dir != "" && strings.Trim(name, "./") != "" {
		absolute, _ := filepath.Abs(dir) // it fails only with no working folder
		return l.UseModel(tree.String(absolute))
	}
	known := KnownModel(name)
	if known == "" {
		if variable, _ := shell.UnknownIn(path.Base(name)); variable != "" {
			l.Refuse(a, shell.SetHint(variable)+"\n"+hint, "the model depends on %s, which the file does not resolve", shell.Shown(variable))
		} else {
			l.Refuse(a, hint, "%s is not a folder here with a config.json, nor a model that pipec knows by name", text.Quote(shell.Plain(name)))
		}
		return nil
	}
	l.Warnf("%s has no config.json here, so the model is taken by its name as %s; --set model=PATH gives its own", name, known)
	model := l.UseModel(knownModels()[squash(known)])
	if model != nil && model.Vision == nil && multimodal.MatchString(name) {
		l.Warnf("only the language model of %s is modelled: its encoders' weights and time are left out", name)
	}
	return model
}

// NamedVocabulary returns the vocabulary of the known model that a tokenizer's path names, or 0.
func (l *Launch) NamedVocabulary(names ...string) int {
	a := l.Find(names...)
	if a == nil || KnownModel(a.Text()) == "" || l.Given["model.vocab"] != "" {
		return 0
	}
	job, err := l.modelJob(knownModels()[squash(KnownModel(a.Text()))], nil)
	if err != nil {
		return 0
	}
	l.Warnf("the tokenizer is not read, so the vocabulary is taken by its name as that of %s, %d", KnownModel(a.Text()), job.Model.Vocab)
	return job.Model.Vocab
}

// UseModel gives the job a model, in any form that a job file takes, under sets and then the user's settings.
// It returns nil after an error.
func (l *Launch) UseModel(model *tree.Node, sets ...string) *spec.Model {
	job, err := l.modelJob(model, append(sets, l.modelSettings()...))
	if err != nil {
		errs, _ := errors.AsType[text.Diagnostics](err)
		for _, d := range errs {
			if d.File == l.importedName() {
				l.repoint(d)
			}
		}
		if l.Errs = append(l.Errs, errs...); errs == nil {
			l.Fail("", "%v", err)
		}
		return nil
	}
	for _, w := range job.Warnings {
		l.Warnf("%s", w)
	}
	written, _ := tree.Parse("", job.YAML())
	l.Job, l.ownsModel = l.Job.Set([]string{"model"}, written.Get("model")), true
	return &job.Model
}

// modelJob loads the smallest job that has a model.
func (l *Launch) modelJob(model *tree.Node, sets []string) (*spec.Job, error) {
	root := &tree.Node{Kind: tree.Map, Items: []*tree.Node{model.Named("model")}}
	return spec.Parse(l.importedName(), root.YAML(), slices.Concat(sets, []string{"training={seq: 1024, global_batch: 1}", "cluster.device=h100"})...)
}

// OnAscend reports whether the settings put the job on an Ascend device.
func (l *Launch) OnAscend() bool {
	device := l.Given["cluster.device"]
	for _, set := range l.Sets {
		if value, ok := strings.CutPrefix(set, "cluster.device="); ok {
			device = cmp.Or(device, value)
		}
	}
	return strings.Contains(strings.ToLower(device), "ascend")
}
