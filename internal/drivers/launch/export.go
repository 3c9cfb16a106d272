package launch

import (
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// Plan is what a driver exports.
type Plan struct {
	Job   *spec.Job // with every pass chosen, and no objection from the framework
	Order *schedule.Schedule
	CSV   string // where the caller writes the order, for a framework that loads it
}

// Exported is a plan in a framework's flags.
type Exported struct {
	Flags    [][]string // each with its values
	Settings []string   // what the flags cannot say, as --set takes it
	Launch   string     // how to start it
	Warnings []string
	Text     string // the whole export, for a framework that takes no flags
}

// String writes one flag to a line, quoted for a shell, as a Bash array holds them.
// Import reads the comments back.
func (e *Exported) String() string {
	if e.Text != "" {
		return e.Text
	}
	var b strings.Builder
	for _, note := range append([]string{e.Launch}, e.Warnings...) {
		b.WriteString("# " + text.Printable(note) + "\n")
	}
	for _, setting := range e.Settings {
		b.WriteString(SettingMark + setting + "\n")
	}
	for _, flag := range e.Flags {
		words := make([]string, len(flag))
		for i, word := range flag {
			words[i] = text.ShellWord(word)
		}
		b.WriteString(strings.Join(words, " ") + "\n")
	}
	return b.String()
}
