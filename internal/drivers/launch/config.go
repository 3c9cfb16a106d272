package launch

import (
	"bytes"
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
)

// sections are where configs keep their arguments: Megatron's functional tests, a
// recorded launch, and the two parts of a --yaml-cfg file. Others are at the top level.
var sections = []string{"MODEL_ARGS", "flags", "args", "language_model", "model_parallel"}

func isConfig(root *tree.Node) bool {
	if root.Kind == tree.List { // a command line as a JSON array
		return slices.ContainsFunc(root.Items, func(n *tree.Node) bool { return sizeFlag.MatchString(n.Text) })
	}
	return slices.ContainsFunc(append([]string{"num_layers", "platforms", "TEST_TYPE"}, sections...), func(key string) bool { return root.Get(key) != nil }) &&
		root.Get("model_type") == nil && root.Get("training") == nil
}

func (l *Launch) readConfig(root *tree.Node, variables map[string]string, follow bool) error {
	if platforms := root.Get("platforms"); platforms != nil && follow {
		return l.readResults(platforms, variables)
	}
	if root.Kind == tree.List || root.Get("MODEL_ARGS") == nil && root.Get("flags") == nil {
		l.readArgs(root, variables)
	} else if world := root.Get("world_size"); world != nil {
		l.Put(world.Key, world.KeyPos, world.Text)
	}
	for _, name := range sections {
		if section := root.Get(name); section != nil {
			l.readArgs(section, variables)
		}
	}
	l.ReadVariables(root.Get("ENV_VARS"))
	if root.Get("MODE").Is("inference") {
		l.Assume("inference", true)
	}
	l.measured.from = l.Source.Name
	for i, t := range cmp.Or(root.Get("iteration_ms"), &tree.Node{}).Items {
		if ms := l.figure(t); i > 0 {
			l.measured.stepsMS = append(l.measured.stepsMS, ms)
		}
	}
	for _, rank := range cmp.Or(root.Get("memory_mib"), &tree.Node{}).Items {
		l.measured.peakMiB = max(l.measured.peakMiB, l.figure(rank.Get("max allocated memory")))
	}
	if name := root.Get("log"); name != nil && follow {
		path := filepath.Join(filepath.Dir(l.Source.Name), filepath.Base(name.Text))
		if !shell.IsFile(path) {
			l.Warnf("the log %s is not beside the file, so there is no measured time", name.Text)
		} else if log, _, err := Read(path, nil, false); err != nil {
			return err
		} else if log != nil {
			l.measured = log.measured
		}
	}
	return nil
}

// ReadVariables takes the program's variables from a mapping, which may be nil.
func (l *Launch) ReadVariables(variables *tree.Node) {
	for _, entry := range cmp.Or(variables, &tree.Node{}).Items {
		l.Env[entry.Key] = entry.Text
	}
}

func (l *Launch) figure(n *tree.Node) float64 {
	if n == nil {
		return 0
	}
	v, err := text.Number(n.Text)
	if err != nil {
		l.Errs = append(l.Errs, n.Errorf("", "%v", err))
	}
	return v
}

func (l *Launch) readArgs(section *tree.Node, variables map[string]string) {
	words := func(n *tree.Node) (words []string) {
		for _, item := range append([]*tree.Node{n}, n.Items...) {
			if item.Kind == tree.Scalar {
				words = append(words, os.Expand(item.Text, func(name string) string { return cmp.Or(variables[name], shell.Unknown(name)) }))
			} else if item != n {
				words = append(words, item.Flow())
			}
		}
		return words
	}
	if section.Kind != tree.Map {
		l.PutWords(strings.Fields(strings.Join(words(section), " ")))
		return
	}
	seen := map[string]bool{}
	for _, entry := range section.Items {
		if seen[entry.Key] {
			l.Warnf("duplicate key: %s is given again on line %d, and the last value counts", entry.Key, entry.KeyPos.Line)
		}
		seen[entry.Key] = true
		if entry.Kind == tree.Scalar || entry.Kind == tree.List {
			l.Put(entry.Key, entry.KeyPos, words(entry)...)
		}
	}
}

// readResults reads NAME.measured.json, the step times of the functional test in
// NAME.model_config.yaml on each machine. Its memory is one rank's, so it is not a peak.
func (l *Launch) readResults(platforms *tree.Node, variables map[string]string) error {
	from := l.Source.Name
	config, _, err := Read(strings.TrimSuffix(from, ".measured.json")+".model_config.yaml", variables, false)
	if err != nil || config == nil {
		return cmp.Or(err, error(l.Errorf("", "the file beside these results is not a Megatron config")))
	}
	*l = *config
	for _, p := range platforms.Items {
		device := p.Key[strings.LastIndexByte(p.Key, '_')+1:]
		if wanted := variables["cluster.device"]; strings.HasPrefix(wanted, device) || wanted == "" {
			l.measured = measured{stepsMS: []float64{1000 * l.figure(p.Get("median_iteration_s"))}, from: from + " " + p.Key}
			l.Sets = append(l.Sets, "cluster.device="+strings.Replace(device, "a100", "a100-80g", 1))
			if wanted == "" && len(platforms.Items) > 1 {
				l.Warnf("the results are from %d machines, and this is %s; --set cluster.device picks another", len(platforms.Items), p.Key)
			}
			break
		}
	}
	return nil
}

// ConfigBeside parses a config that a script names. It returns nil after an error.
func (l *Launch) ConfigBeside(name string) *tree.Node {
	source := l.fileBeside(name)
	if source == nil {
		return nil
	}
	root, err := tree.Parse(source.Name, source.Data)
	if err != nil {
		l.Fail("", "its config cannot be read: %v", err)
		return nil
	}
	return root
}

// TOMLBeside records the values of a TOML file that a script names, under the command's own.
func (l *Launch) TOMLBeside(name string) {
	if source := l.fileBeside(name); source != nil {
		args := maps.Clone(l.Args)
		l.putTOML(source)
		maps.Copy(l.Args, args)
	}
}

func (l *Launch) fileBeside(name string) *tree.Source {
	file := shell.Near(l.Source.Name, name, shell.IsFile)
	if file == "" {
		l.Fail("Import that file itself.", "the launch's settings are in %s, which is not near the script", text.Quote(shell.Plain(name)))
		return nil
	}
	data, err := text.ReadFile(file, tree.MaxBytes)
	if err != nil {
		l.Fail("", "its config cannot be read: %v", err)
		return nil
	}
	return &tree.Source{Name: file, Data: data}
}

var tomlLine = regexp.MustCompile(`^\s*(?:\[([\w.]+)\]|(\w+)\s*=\s*("[^"]*"|'[^']*'|[^#]*))`)

// putTOML records the tables and one-line values of a config such as torchtitan had until 2026.
func (l *Launch) putTOML(source *tree.Source) {
	table, n := "", 0
	for line := range bytes.Lines(source.Data) {
		n++
		if m := tomlLine.FindSubmatch(line); m != nil && m[1] != nil {
			table = string(m[1]) + "."
		} else if m != nil && len(l.Args) < maxArgs {
			l.Put(table+string(m[2]), tree.Pos{Source: source, Line: n}, strings.Trim(strings.TrimSpace(string(m[3])), `"'`))
		}
	}
}

func (l *Launch) readTOML() error {
	l.putTOML(l.Source)
	if !l.Has("model.flavor") {
		return l.Errorf("A job file is YAML or JSON.", "this TOML file is not a torchtitan config: it has no flavor under [model]")
	}
	return nil
}
