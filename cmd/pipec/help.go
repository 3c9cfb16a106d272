package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
)

var helpCommand = command{
	name: "help", args: "[COMMAND]", max: 1,
	summary:  "List the commands, or explain one",
	help:     "pipec COMMAND --help says the same.",
	examples: []string{"pipec help compile"},
	flags: noFlags(func(c *call) error {
		page := overview()
		if len(c.args) > 0 {
			cmd, err := findCommand(c.args[0])
			if err != nil {
				return err
			}
			page = cmd.manual()
		}
		_, err := io.WriteString(c.stdout, page)
		return err
	}),
}

func commandNames() (names []string) {
	for _, cmd := range commands {
		names = append(names, cmd.name)
	}
	return names
}

func findCommand(name string) (*command, error) {
	if i := slices.IndexFunc(commands, func(cmd command) bool { return cmd.name == name }); i >= 0 {
		return &commands[i], nil
	}
	hint := "pipec help lists the commands."
	if _, err := os.Stat(name); err == nil && strings.ContainsAny(name, `./\`) {
		hint = "Did you mean pipec compile " + text.Printable(name) + "?"
	} else if strings.HasPrefix(name, "-") {
		hint = "Flags come after the command. " + hint
	} else if meant := text.Suggest(name, commandNames()); meant != "" {
		hint = "Did you mean " + meant + "? " + hint
	}
	return nil, usagef("pipec has no command %s. %s", text.Quote(name), hint)
}

func overview() string {
	var b strings.Builder
	b.WriteString(`pipec compiles a training job into a pipeline schedule, replays it on a model of the
hardware, and shows where the time and the memory go.

Usage: pipec COMMAND [ARGUMENTS] [FLAGS]
`)
	for _, t := range tasks {
		b.WriteString("\n" + t.title + ":\n")
		for _, cmd := range t.commands {
			fmt.Fprintf(&b, "  %-11s %s\n", cmd.name, cmd.summary)
		}
	}
	b.WriteString(`
Start with a job file, or with a training log or launch script that you have:
  pipec compile examples/pangu-ultra-moe.yaml
  pipec compile train.log --set cluster.device=h100

Exit status: 0 done; 1 the input is wrong, or the job cannot run; 2 the command line is
wrong; 3 done, but the job does not fit in memory. pipec help COMMAND says more.
`)
	return b.String()
}

func (cmd *command) usage() string {
	return strings.TrimSpace("Usage: pipec " + cmd.name + " " + cmd.args)
}

func (cmd *command) manual() string {
	page := cmd.summary + ".\n\n" + cmd.usage() + "\n\n" + strings.TrimSpace(cmd.help) + "\n"
	if fs, _ := cmd.flagSet(); fs.HasFlags() {
		page += "\nFlags:\n" + strings.ReplaceAll(fs.FlagUsagesWrapped(110), "[=true|false]", strings.Repeat(" ", len("[=true|false]")))
	}
	return page + "\nExamples:\n  " + strings.Join(cmd.examples, "\n  ") + "\n"
}

func (cmd *command) misuse(mistake string) error {
	return usagef("pipec %s: %s\n%s\npipec help %[1]s says more.", cmd.name, text.Printable(mistake), cmd.usage())
}

func flagMistake(fs *pflag.FlagSet, err error) string {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err.Error()
	}
	var names []string
	fs.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	word, _, _ := strings.Cut(unknown.GetSpecifiedShortnames(), "=") // -json, with one dash
	if word == "" {
		word = unknown.GetSpecifiedName()
	}
	if meant := text.Suggest(word, names); meant != "" {
		return fmt.Sprintf("%v. Did you mean --%s?", err, meant)
	}
	return err.Error()
}

func extraArgument(fs *pflag.FlagSet, arg string) string {
	mistake := "one argument too many: " + text.Quote(arg)
	if strings.Contains(arg, "=") && fs.Lookup("set") != nil {
		mistake += ". Each setting needs a --set of its own."
	}
	return mistake
}
