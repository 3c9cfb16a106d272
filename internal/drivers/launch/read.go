package launch

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
)

var (
	scriptTypes   = []string{".sh", ".bash", ".slurm", ".sbatch"}
	documentTypes = []string{".yaml", ".yml", ".json"}
	sizeFlag      = regexp.MustCompile(`(?i)--(num[-_]layers|hidden[-_]size|(micro|global)[-_]batch[-_]size|(tensor|pipeline)[-_]model[-_]parallel[-_]size)\b`)
)

// Read finds out what kind of file path is, and reads it. For a job file or a Hugging
// Face config it returns no launch, but the file's text. For a document that only a driver can tell from those, it returns both.
func Read(path string, variables map[string]string, follow bool) (*Launch, []byte, error) {
	f, err := os.Open(path)
	var raw []byte
	if err == nil {
		defer f.Close()
		raw, err = io.ReadAll(io.LimitReader(f, tree.MaxBytes+2)) // only a log may be longer
	}
	if err != nil {
		_, worded := text.ReadFile(path, 0)
		return nil, nil, cmp.Or(worded, err)
	}
	data, ext := text.Decode(raw), strings.ToLower(filepath.Ext(path))
	l := New(path, data)
	l.Given = variables
	isDocument := slices.Contains(documentTypes, ext)
	switch {
	case bytes.HasPrefix(raw, []byte("\x1f\x8b")):
		return nil, nil, l.Errorf("Unzip it first, as with gunzip -k.", "the file is gzipped")
	case text.Readable(path, data) != nil:
		return nil, nil, text.Readable(path, data)
	case bytes.HasPrefix(data, []byte(PlanMark)):
		return l, nil, l.readPlan()
	case ext == ".py":
		return nil, nil, l.Errorf(DumpBridge+"\n"+DumpTitan, "this is Python, which pipec does not run")
	case ext == ".toml":
		return l, nil, l.readAs(TOML, nil)
	case slices.Contains(scriptTypes, ext) || bytes.HasPrefix(data, []byte("#!")):
		return l, nil, l.readAs(Script, nil)
	case !isDocument && isLog(data):
		if info, err := f.Stat(); err == nil && info.Size() > maxLogBytes {
			return nil, nil, l.logTooLarge()
		}
		if err := l.readLog(text.NewReader(io.MultiReader(bytes.NewReader(raw), f))); err != nil || len(l.Args) > 0 || l.Doc != nil || !follow {
			return l, nil, err
		}
		l, err = l.withFlagsBeside(variables)
		return l, nil, err
	case len(raw) > tree.MaxBytes:
		return nil, nil, l.Errorf("", "the file is not a training log, and is larger than the limit of %d MiB for anything else", tree.MaxBytes>>20)
	case !mentions(data, "num-layers", "num_layers", "hidden-size", "batch-size", "parallel-size", "median_iteration_s",
		"batch_size", "parallel_size", "parallel_degree", "parallelism", "parallel_config", "seq_length", "max_length", "model_args"):
		return nil, data, nil
	}
	root, err := tree.Parse(path, data)
	switch {
	case err == nil && isConfig(root):
		l.Kind = Document
		return l, nil, l.readConfig(root, variables, follow)
	case !isDocument && root.Get("model") == nil && (sizeFlag.Match(data) || bridgeKey.Match(data)):
		return l, nil, l.readAs(Script, nil)
	case err == nil && root.Kind == tree.Map && !isJob(root):
		return l, data, l.readAs(Document, root)
	}
	return nil, data, nil
}

var bridgeKey = regexp.MustCompile(`\b(model|train)\.\w+=`)

// How to get the data of a recipe that is written in Python.
const (
	DumpBridge = `Megatron-Bridge saves a recipe as run_config.yaml in each checkpoint, or with config.to_yaml("run_config.yaml"); import that.`
	DumpTitan  = "torchtitan saves a recipe with --debug.save_config_file config.json, into its dump folder; import that."
)

// isJob holds for a job file, even one with mistakes in it, and for a Hugging Face config.
func isJob(root *tree.Node) bool {
	return root.Get("cluster") != nil || root.Get("training") != nil && root.Get("parallelism") == nil || root.Get("architectures") != nil
}

func mentions(data []byte, words ...string) bool {
	data = bytes.ToLower(data)
	return slices.ContainsFunc(words, func(word string) bool { return bytes.Contains(data, []byte(word)) })
}

// withFlagsBeside completes a log that has no argument dump from a file of the same name.
func (log *Launch) withFlagsBeside(variables map[string]string) (*Launch, error) {
	stem := strings.TrimSuffix(log.Source.Name, filepath.Ext(log.Source.Name))
	for _, ext := range slices.Concat(documentTypes, scriptTypes) {
		if !shell.IsFile(stem + ext) {
			continue
		}
		l, _, err := Read(stem+ext, variables, false)
		if err != nil {
			return nil, err
		}
		if l != nil {
			l.measured = log.measured
			l.Warnf("%s has no argument dump, so the flags are those of %s", filepath.Base(log.Source.Name), filepath.Base(stem+ext))
			return l, nil
		}
	}
	return nil, log.Errorf(fmt.Sprintf("Rank 0 prints it at the start. Import that node's log, or save the launch script beside this one as %s.sh.", filepath.Base(stem)),
		"the log has no argument dump")
}
