package launch

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
)

// SettingMark starts a comment that carries a job setting which no flag can.
const SettingMark = "# pipec --set "

// readScript interprets a launch script or a flag list, and keeps the flags that reach the launcher.
func (l *Launch) readScript(variables map[string]string) error {
	for line := range strings.Lines(string(l.Source.Data)) {
		if setting, ok := strings.CutPrefix(strings.TrimSpace(line), SettingMark); ok {
			l.Sets = append(l.Sets, setting)
		}
	}
	hasSizes := func(words []string) bool { return slices.ContainsFunc(words, sizeFlag.MatchString) }
	run, err := shell.Run(l.Source, variables, func(words []string) bool {
		return hasSizes(words) || slices.ContainsFunc(words, func(w string) bool { return strings.HasSuffix(w, ".py") })
	})
	if err != nil {
		return err
	}
	if len(run.Launches) == 0 {
		return l.Errorf("It should have a command with flags such as --num-layers.", "no Megatron or MindSpeed launch is reached in this script")
	}
	l.looked = run.Looked
	for _, warning := range run.Warnings {
		l.Warnf("%s", warning)
	}
	for flag, size := range map[string]int{"nnodes": run.Nodes, "nproc_per_node": run.Width} {
		if size > 0 {
			l.Put(flag, tree.Pos{Source: l.Source}, strconv.Itoa(size))
		}
	}
	// A script may also convert a checkpoint or prepare data, with fewer flags.
	l.PutWords(slices.MaxFunc(run.Launches, func(a, b []string) int { return cmp.Compare(len(a), len(b)) }))
	if n := len(slices.DeleteFunc(run.Launches, func(words []string) bool { return !hasSizes(words) })); n > 1 {
		l.Warnf("the script has %d launches, and this is the first of those with the most flags", n)
	}
	return nil
}
