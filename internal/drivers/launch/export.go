package launch

import (
	"regexp"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// Plan is what a driver exports.
type Plan struct {
	Job      *spec.Job // with every pass chosen
	Order    *schedule.Schedule
	CSV      string // where the caller writes the order, for a framework that loads it
	PlanOnly bool   // leave out the model, the numerics and the launch's other flags
}

// Exported is a plan in a framework's flags.
type Exported struct {
	Flags    [][]string // each with its values
	Settings []string   // what the flags cannot say, as --set takes it
	Launch   string     // how to start it
	Warnings []string
	Inexact  bool     // the flags train another model than the job's, or lose some of its launch; a warning says how
	Left     []string // what the job does not know of the model, and the user must add
	Nested   bool     // each flag is key=value with a dotted key, and together they are a YAML file
	Text     string   // the whole export, for a framework that takes no flags
}

// String writes one flag to a line, quoted for a shell, as a Bash array holds them.
// Import reads the comments back.
func (e *Exported) String() string {
	if e.Text != "" {
		return e.Text
	}
	var b strings.Builder
	notes := []string{e.Launch}
	if len(e.Left) > 0 {
		notes = append(notes, "Left for you, since the job does not say: "+strings.Join(e.Left, "; ")+".")
	}
	for _, note := range append(notes, e.Warnings...) {
		b.WriteString("# " + text.Printable(note) + "\n")
	}
	for _, setting := range e.Settings {
		b.WriteString(SettingMark + setting + "\n")
	}
	if e.Nested {
		return b.String() + string(e.Document().YAML())
	}
	for _, flag := range e.Flags {
		b.WriteString(Quote(flag) + "\n")
	}
	return b.String()
}

// Document returns the flags of a nested export as the mapping that they make.
func (e *Exported) Document() *tree.Node {
	root := &tree.Node{Kind: tree.Map}
	for _, flag := range e.Flags {
		key, word, _ := strings.Cut(flag[0], "=")
		value, err := tree.Parse("", []byte(word))
		if err != nil || value.Kind == tree.Map || word == "" {
			value = tree.String(word)
		} else if value.Kind == tree.Null { // Set would take it for a removal
			value = tree.Plain("null")
		}
		value.Inline = true
		root = root.Set(strings.Split(key, "."), value)
	}
	return root
}

var variable = regexp.MustCompile(`\$\{\w+\}`)

// Quote writes a flag and its values for a shell. A ${NAME} in them, which is
// what a script left unknown, stays a variable.
func Quote(flag []string) string {
	words := make([]string, len(flag))
	for i, word := range flag {
		names := variable.FindAllString(word, -1)
		for j, literal := range variable.Split(word, -1) {
			if literal != "" || word == "" {
				words[i] += text.ShellWord(literal)
			}
			if j < len(names) {
				words[i] += `"` + names[j] + `"`
			}
		}
	}
	return strings.Join(words, " ")
}
