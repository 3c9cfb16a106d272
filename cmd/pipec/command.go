package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"
)

// command is one row of the command table.
type command struct {
	name     string
	args     string // as the usage line shows them
	min, max int    // how many it takes; max is -1 for any number
	summary  string // one line, for the list of commands
	help     string // a paragraph or two
	examples []string
	// flags declares the command's flags, and returns the function that runs it.
	flags func(fs *pflag.FlagSet) func(c *call) error
}

// commands is the command table.
var commands []command

// call is one run of a command.
type call struct {
	ctx            context.Context // done after Ctrl-C
	args           []string
	stdout, stderr io.Writer
}

// usageError is a mistake in the command line, as against one in an input.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// errDoesNotFit ends a command that has reported on a job too big for its devices.
var errDoesNotFit = errors.New("the job does not fit in memory")

// run runs a command line and returns its exit status.
func run(c *call, args []string) int {
	err := dispatch(c, args)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errDoesNotFit):
		return 3
	}
	fmt.Fprintln(c.stderr, err)
	if errors.As(err, new(usageError)) {
		return 2
	}
	return 1
}

func dispatch(c *call, args []string) error {
	if len(args) == 0 {
		return usagef("usage: pipec COMMAND [FLAGS]")
	}
	i := slices.IndexFunc(commands, func(cmd command) bool { return cmd.name == args[0] })
	if i < 0 {
		return usagef("pipec has no command %q", args[0])
	}
	cmd := commands[i]
	fs := pflag.NewFlagSet(cmd.name, pflag.ContinueOnError)
	fs.SortFlags = false
	do := cmd.flags(fs)
	if err := fs.Parse(args[1:]); err != nil {
		return usageError{err}
	}
	c.args = fs.Args()
	if n := len(c.args); n < cmd.min || cmd.max >= 0 && n > cmd.max {
		return usagef("usage: pipec %s %s", cmd.name, cmd.args)
	}
	return do(c)
}

// jsonFlag declares --json.
func jsonFlag(fs *pflag.FlagSet) *bool {
	return fs.Bool("json", false, "print one JSON object and nothing else")
}

// setFlag declares --set.
func setFlag(fs *pflag.FlagSet) *[]string {
	return fs.StringArray("set", nil, "change a job's `key=value`: a dotted key and a YAML value; repeatable")
}

func (c *call) printJSON(v any) error {
	enc := json.NewEncoder(c.stdout)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}

func (c *call) warn(warnings ...string) {
	for _, w := range warnings {
		fmt.Fprintln(c.stderr, "warning:", w)
	}
}
