package launch

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
)

// SettingMark starts a comment that carries a job setting which no flag can.
const SettingMark = "# pipec --set "

// readScript interprets a launch script or a flag list, and keeps the flags that reach the launcher.
func (l *Launch) readScript() error {
	l.readSettings()
	hasSizes := func(c shell.Command) bool { return slices.ContainsFunc(c.Words, sizeFlag.MatchString) }
	run, err := shell.Run(l.Source, l.Given, func(words []string) bool {
		return hasSizes(shell.Command{Words: words}) || entryOf(words) >= 0 || isRayStart(words)
	})
	if err != nil {
		return err
	}
	var ray []string
	commands := slices.DeleteFunc(run.Commands, func(c shell.Command) bool {
		if isRayStart(c.Words) && ray == nil {
			ray = c.Words
		}
		return isRayStart(c.Words)
	})
	if len(commands) == 0 {
		return l.Errorf("It should have a command with flags such as --num-layers. If it starts another script, import that one.",
			"no training launch is reached in this script")
	}
	l.looked = run.Looked
	for _, warning := range run.Warnings {
		l.Warnf("%s", warning)
	}
	for flag, size := range map[string]int{"nnodes": run.Nodes, "nproc_per_node": run.Width} {
		if size > 0 {
			l.Assume(flag, size)
		}
	}
	// A script may also convert a checkpoint or prepare data, with fewer flags.
	chosen := slices.MaxFunc(commands, func(a, b shell.Command) int { return cmp.Compare(len(a.Words), len(b.Words)) })
	if bare := slices.IndexFunc(commands, func(c shell.Command) bool { return strings.HasPrefix(c.Words[0], "--") }); bare > 0 && entryOf(commands[bare-1].Words) >= 0 {
		flag := commands[bare].Words[0]
		return l.locate(&Arg{Flag: flag}).Errorf(flag, "A line of the launch before it lacks the backslash at its end, or a comment or a space follows one.",
			"%s begins a command of its own, so it and the flags after it never reach the program", shell.Plain(flag))
	}
	l.Env = chosen.Env
	l.putCommand(chosen.Words)
	if devices := option(ray, "--num-gpus"); devices != "" && !l.Has(slices.Concat(worldSize, nodeSize)...) {
		l.Assume("ray_gpus", devices)
	}
	if n := len(slices.DeleteFunc(commands, func(c shell.Command) bool { return !hasSizes(c) })); n > 1 {
		l.Warnf("the script has %d launches, and this is the first of those with the most flags", n)
	}
	return nil
}

// readSettings reads the comments that an export leaves.
func (l *Launch) readSettings() {
	for line := range strings.Lines(string(l.Source.Data)) {
		if setting, ok := strings.CutPrefix(strings.TrimSpace(line), SettingMark); ok {
			l.Sets = append(l.Sets, setting)
		}
	}
}

var (
	trainerModule = regexp.MustCompile(`^(verl\.|recipe\.|torchtitan\.train|swift\.)`)
	override      = regexp.MustCompile(`^(\+*\w+\.[\w.]+|mixed_precision|comm_overlap|engine|model_engine|ulysses_sequence_parallel_size)=`)
	assignment    = regexp.MustCompile(`^([A-Z][A-Z0-9_]+)=(.*)`)
	rayVariable   = regexp.MustCompile(`"([A-Z][A-Z0-9_]+)": *"([^"]*)"`)
)

// entryOf returns the place of the training program among a command's words, or -1.
func entryOf(words []string) int {
	for i, w := range words {
		switch next := strings.Join(words[i+1:min(i+2, len(words))], ""); {
		case sizeFlag.MatchString(w):
			return -1
		case strings.HasSuffix(w, ".py"), trainerModule.MatchString(w) && i > 0 && words[i-1] == "-m",
			(w == "megatron" || w == "swift") && slices.Contains([]string{"pt", "sft", "rlhf"}, next), strings.HasSuffix(w, "run_train.sh"),
			strings.HasSuffix(w, "train.sh") && slices.Contains(words, "--recipe"), strings.HasPrefix(w, "run_mindformer.py "):
			return i
		}
	}
	return -1
}

// putCommand records a command: its launchers, its program, and that program's flags and overrides.
func (l *Launch) putCommand(words []string) {
	if i := entryOf(words); i >= 0 {
		l.putLaunchers(words[:i])
		words = slices.Concat(strings.Fields(words[i]), words[i+1:])
	}
	flags := slices.DeleteFunc(slices.Clone(words), override.MatchString)
	first := slices.IndexFunc(append(flags, "--"), func(w string) bool { return strings.HasPrefix(w, "--") })
	l.words = words
	l.Entry = slices.Clone(flags[:first])
	l.PutWords(flags)
	for _, w := range words {
		if key, value, _ := strings.Cut(w, "="); override.MatchString(w) {
			l.Put(key, tree.Pos{}, strings.Trim(value, `"'`))
		}
	}
}
