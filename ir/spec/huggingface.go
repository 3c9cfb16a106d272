package spec

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/ir/spec/internal/huggingface"
)

// translation is what a config.json means.
type translation struct {
	model    *tree.Node
	warnings []huggingface.Warning
}

// fromHuggingFace returns the model section that a config means, or nil after an error.
func (d *decoder) fromHuggingFace(key string, root *tree.Node) *tree.Node {
	cached, _ := d.job.origin.files.Load(root)
	t, ok := cached.(translation)
	if !ok {
		var errs text.Diagnostics
		t.model, t.warnings, errs = huggingface.Read(root)
		if errs != nil {
			d.include(key, root, errs)
			return nil
		}
		d.job.origin.files.Store(root, t)
	}
	for _, w := range t.warnings {
		d.warnf(w.ID, "%s", w.Text).About(key)
	}
	return t.model
}

// hubName matches a model's name on Hugging Face, such as Qwen/Qwen3-8B.
var hubName = regexp.MustCompile(`^\w[\w-]*/\w[\w.-]*$`)

// cachedConfig returns the path of a model's config.json in the local Hugging Face cache, or "".
// The variables and the layout are those of huggingface_hub.
func cachedConfig(name string) string {
	if !hubName.MatchString(name) {
		return ""
	}
	home, _ := os.UserHomeDir() // without one, only the variables count
	base := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(home, ".cache")), "huggingface"))
	cache := cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(base, "hub"))
	repos, _ := os.ReadDir(cache) // no cache is an empty one
	for _, repo := range repos {
		if !strings.EqualFold(repo.Name(), "models--"+strings.ReplaceAll(name, "/", "--")) {
			continue
		}
		folder := filepath.Join(cache, repo.Name())
		main, _ := text.ReadFile(filepath.Join(folder, "refs", "main"), 1<<10) // a download of one revision has no such file
		revisions := []string{filepath.Base(strings.TrimSpace(string(main)))}
		snapshots, _ := os.ReadDir(filepath.Join(folder, "snapshots"))
		for _, snapshot := range snapshots {
			revisions = append(revisions, snapshot.Name())
		}
		for _, revision := range revisions {
			if file := filepath.Join(folder, "snapshots", revision, "config.json"); exists(file) {
				return file
			}
		}
	}
	return ""
}

var (
	// hubVariant matches the endings of a name that mark another tuning or precision of the same shapes.
	hubVariant = regexp.MustCompile(`(?i)([-_](base|instruct|chat|thinking|think|it|pt|hf|bf16|fp8|nvfp4|exp|v0\.\d|2\d{3}|0[1-9]\d\d))+$`)
	hubMaker   = regexp.MustCompile(`(?i)^(meta|nvidia)-`)
)

// modelPreset returns the preset for a model's name on Hugging Face, or for a folder of that name, or "".
func modelPreset(name string) string {
	name = path.Base(strings.ReplaceAll(name, `\`, "/"))
	wanted := text.Fold(hubVariant.ReplaceAllString(hubMaker.ReplaceAllString(name, ""), ""))
	for _, p := range presets() {
		for _, known := range p.Names() {
			if p.Kind == "model" && text.Fold(known) == wanted {
				return p.Name
			}
		}
	}
	return ""
}

// openModel returns the model that from names, where that is not a preset's own name: a file, a folder with
// a config.json, a model in the Hugging Face cache, or else a preset of that model. It returns nil after an error.
func (d *decoder) openModel(key string, from *tree.Node) (*tree.Node, error) {
	file := d.locate(from)
	if info, err := os.Stat(file); err == nil && info.IsDir() {
		file = filepath.Join(file, "config.json")
	}
	if exists(file) {
		return readOnce(d, file, tree.Parse)
	}
	if cached := cachedConfig(from.Text); cached != "" {
		d.inferf(key, from.Text, "from the Hugging Face cache")
		return readOnce(d, cached, tree.Parse)
	}
	if name := modelPreset(strings.TrimSuffix(filepath.ToSlash(from.Text), "/config.json")); name != "" {
		d.inferf(key, name, "the preset for "+text.Printable(from.Text))
		return presetTree("model", name)
	}
	names := presetNames("model")
	switch base := path.Base(from.Text); {
	case hubName.MatchString(from.Text) && !exists(filepath.Dir(file)) && !looksLikePath(base):
		hint := "pipec downloads nothing. Save the model's config.json and give its path, or pick a name from pipec presets."
		if near := text.Suggest(base, names); near != "" {
			hint += " The nearest is " + near + "."
		}
		d.refuse(key, from, hint, "there is no model preset, file or model in the Hugging Face cache called %s", text.Quote(from.Text))
	case !looksLikePath(from.Text):
		d.refuse(key, from, text.Choices(from.Text, names), "there is no model preset or file called %s", text.Quote(from.Text))
	default:
		return readOnce(d, file, tree.Parse)
	}
	return nil, nil
}
