package launch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Keep puts the arguments for which carried holds, and more, into the job, so that an export to the same format writes them again.
func (l *Launch) Keep(format string, carried func(name string, a *Arg) bool, more ...string) {
	list := &tree.Node{Kind: tree.List}
	for _, flag := range more {
		list.Items = append(list.Items, tree.String(flag))
	}
	for _, name := range slices.SortedFunc(maps.Keys(l.stated), func(a, b string) int { return l.stated[a].order - l.stated[b].order }) {
		a := l.stated[name]
		if !carried(name, a) || !plainName.MatchString(a.Flag) {
			continue
		}
		words := []string{a.Flag}
		for _, word := range a.written {
			words = append(words, shell.Plain(word))
		}
		switch {
		case strings.HasPrefix(a.Flag, "--"):
		case strings.Contains(a.Flag, ".") || format != "swift":
			words = []string{a.Flag + "=" + strings.Join(words[1:], " ")}
		default: // a key of a flat file, whose lists are the words of a flag
			words = append([]string{"--" + a.Flag}, listWords(words[1:])...)
		}
		list.Items = append(list.Items, tree.String(Quote(words)))
	}
	l.Set("launch.format", format)
	if len(list.Items) > 0 {
		l.Set("launch.flags", list)
	}
}

func listWords(words []string) (items []string) {
	list, err := tree.Parse("", []byte(strings.Join(words, " ")))
	if err != nil || list.Kind != tree.List {
		return words
	}
	for _, item := range list.Items {
		items = append(items, item.Text)
	}
	return items
}

// Kept returns the words of each flag that import kept of a launch in one format.
func Kept(job *spec.Job, format string) (flags [][]string) {
	if job.Launch == nil || job.Launch.Format != format {
		return nil
	}
	for _, line := range job.Launch.Flags {
		if words := framework.Words(line); len(words) > 0 {
			flags = append(flags, words)
		}
	}
	return flags
}

// KeyOf returns the name of a flag or of a key=value.
func KeyOf(flag []string) string {
	name, _, _ := strings.Cut(flag[0], "=")
	return NameOf(name)
}

// ReadBack checks an export by importing it.
type ReadBack struct {
	Job       *spec.Job
	Translate func(*Launch)
	Kept      [][]string // the flags of the job's launch, which win over the export's own where they still give the job
	Given     []string   // settings of what the format cannot say
}

// Complete gives an export the launch's flags, and the settings with which import makes the job of it again.
// It returns the keys that the run itself will lack, of which it also warns.
func (r ReadBack) Complete(e *Exported) (unsaid []string, err error) {
	want, err := KeysOf(r.Job)
	if err != nil {
		return nil, err
	}
	e.Settings = slices.Clone(r.Given)
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if key == "name" || strings.HasPrefix(key, "cluster.") && key != "cluster.placement" {
			e.Settings = append(e.Settings, key+"="+want[key])
		}
	}
	differing, err := r.merge(e, want)
	if err != nil {
		return nil, fmt.Errorf("the export does not read back, which is a bug in pipec:\n%w", err)
	}
	unsaid = slices.DeleteFunc(slices.Clone(differing), func(key string) bool { return !ChangesTheRun(key, want[key]) })
	if len(unsaid) > 0 {
		e.Inexact, e.Warnings = true, append(e.Warnings, fmt.Sprintf("Nothing here gives %s as the job has it.", text.List(unsaid, "or")))
	}
	for range 2 { // a setting can move the default of another key
		for _, key := range differing {
			e.Settings = append(e.Settings, key+"="+cmp.Or(want[key], "null"))
		}
		if len(differing) > 0 {
			differing, err = r.differing(*e, want)
		}
	}
	return unsaid, err
}

// ChangesTheRun holds for the keys that a launch decides.
func ChangesTheRun(key, value string) bool {
	section, _, _ := strings.Cut(key, ".")
	return slices.Contains([]string{"model", "training", "parallel", "passes"}, section) && !IsAssumption(key) ||
		key == "software.graphs" || key == "software.compile" || key == "cluster.placement" && strings.Contains(value, "pp-")
}

// merge lays the kept flags over the export's: all if that loses no key, and else each one that loses none.
func (r ReadBack) merge(e *Exported, want Keys) (differing []string, err error) {
	differing, err = r.differing(*e, want)
	take := func(flags ...[]string) bool {
		trial := *e
		trial.Flags = slices.Clone(e.Flags)
		for _, flag := range flags {
			if i := slices.IndexFunc(trial.Flags, func(own []string) bool { return KeyOf(own) == KeyOf(flag) }); i >= 0 {
				trial.Flags[i] = flag
			} else {
				trial.Flags = append(trial.Flags, flag)
			}
		}
		now, failed := r.differing(trial, want)
		if failed != nil || err == nil && slices.ContainsFunc(now, func(key string) bool { return !IsAssumption(key) && !slices.Contains(differing, key) }) {
			return false
		}
		e.Flags, differing, err = trial.Flags, now, nil
		return true
	}
	if len(r.Kept) > 0 && !take(r.Kept...) {
		for _, flag := range r.Kept {
			take(flag)
		}
	}
	return differing, err
}

// differing imports an export, and lists the keys that did not come back.
func (r ReadBack) differing(e Exported, want Keys) ([]string, error) {
	l := New("export", []byte(e.String()))
	if e.Nested {
		l.Doc = e.Document()
		l.readSettings()
	} else if err := l.readScript(); err != nil {
		return nil, err
	}
	r.Translate(l)
	back, err := l.Load(nil)
	if err != nil {
		return nil, err
	}
	got, err := KeysOf(back)
	return want.Differing(got), err
}

// Nodes returns a job's nodes, and the devices that it uses on each.
func Nodes(job *spec.Job) (count, width int) {
	c := &job.Cluster
	return (c.Devices + c.DevicesPerNode - 1) / c.DevicesPerNode, min(c.Devices, c.DevicesPerNode)
}
