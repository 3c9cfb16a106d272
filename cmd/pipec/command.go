package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/output"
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

// task is the commands that serve one purpose.
type task struct {
	title    string
	commands []command
}

// tasks is the command table, in the order that a new user needs them. commands is the same as one list.
var (
	tasks    []task
	commands []command
)

// The table is filled here because help and completion, which are in it, read it.
func init() {
	tasks = []task{
		{"Plan a job", []command{compileCommand, adviseCommand, searchCommand, ablateCommand}},
		{"See where the time goes", []command{viewCommand, openCommand, diffCommand}},
		{"Learn from a real run", []command{analyzeCommand, replayCommand, calibrateCommand, validateCommand}},
		{"Work with a framework's launch", []command{importCommand, exportCommand}},
		{"Study one part alone", []command{scheduleCommand, collectiveCommand, decodeCommand}},
		{"Look things up", []command{presetsCommand, schemaCommand, completionCommand, versionCommand, helpCommand}},
	}
	for _, t := range tasks {
		commands = append(commands, t.commands...)
	}
}

// call is one run of a command.
type call struct {
	ctx            context.Context // done after Ctrl-C, SIGTERM or SIGHUP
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
	case isClosedPipe(err): // the reader, such as head, has all that it wants
		return 0
	case c.ctx.Err() != nil && errors.Is(err, c.ctx.Err()):
		fmt.Fprintln(c.stderr, "interrupted")
		if s, ok := errors.AsType[signalled](context.Cause(c.ctx)); ok {
			return 128 + int(s) // as a shell reports it
		}
		return 130
	}
	fmt.Fprintln(c.stderr, err)
	if errors.As(err, new(usageError)) {
		return 2
	}
	return 1
}

func isClosedPipe(err error) bool {
	const brokenPipe, noData = syscall.Errno(109), syscall.Errno(232)
	return errors.Is(err, syscall.EPIPE) || runtime.GOOS == "windows" && (errors.Is(err, brokenPipe) || errors.Is(err, noData))
}

func dispatch(c *call, args []string) error {
	if len(args) == 0 {
		return usagef("%s", strings.TrimSpace(overview()))
	}
	name, args := args[0], args[1:]
	switch name {
	case "-h", "--help", "-help":
		name = "help"
	case "-V", "--version", "-version":
		name = "version"
	}
	cmd, err := findCommand(name)
	if err != nil {
		return err
	}
	fs, do := cmd.flagSet()
	if err := fs.Parse(args); errors.Is(err, pflag.ErrHelp) {
		_, err = io.WriteString(c.stdout, cmd.manual())
		return err
	} else if err != nil {
		return cmd.misuse(flagMistake(fs, err))
	}
	c.args = fs.Args()
	if n := len(c.args); n < cmd.min {
		return cmd.misuse("an argument is missing")
	} else if cmd.max >= 0 && n > cmd.max {
		return cmd.misuse(extraArgument(fs, c.args[cmd.max]))
	}
	if sets, err := fs.GetStringArray("set"); err == nil {
		if i := slices.IndexFunc(sets, func(set string) bool { return strings.IndexByte(set, '=') < 1 }); i >= 0 {
			return cmd.misuse("--set takes key=value, such as parallel.tp=8, and not " + text.Quote(sets[i]))
		}
	}
	if f := fs.Lookup("output"); f != nil && f.Changed && f.Value.String() == "" {
		return cmd.misuse("-o is empty; is a shell variable unset?")
	}
	return do(c)
}

func (cmd *command) flagSet() (*pflag.FlagSet, func(*call) error) {
	fs := pflag.NewFlagSet(cmd.name, pflag.ContinueOnError)
	fs.SortFlags, fs.Usage = false, func() {}
	fs.SetOutput(io.Discard)
	return fs, cmd.flags(fs)
}

// noFlags is the flags function of a command that has none.
func noFlags(do func(*call) error) func(*pflag.FlagSet) func(*call) error {
	return func(*pflag.FlagSet) func(*call) error { return do }
}

// jsonFlag declares --json.
func jsonFlag(fs *pflag.FlagSet) *bool {
	return fs.Bool("json", false, "print one JSON object and nothing else")
}

// setFlag declares --set.
func setFlag(fs *pflag.FlagSet) *[]string {
	return fs.StringArray("set", nil, "change a job's `key=value`: a dotted key and a YAML value; repeatable")
}

// untilInterrupt returns what work does, or gives up on it at Ctrl-C. It is for long work
// that takes no context and writes nothing: the process ends under it.
func untilInterrupt[T any](c *call, work func() (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-c.ctx.Done():
		return none, c.ctx.Err()
	}
}

// checkSVG keeps a slip on the command line from replacing a job or a trace with a picture.
func checkSVG(flag, path string) error {
	if path != "" && !strings.EqualFold(filepath.Ext(path), ".svg") {
		return usagef("%s writes an SVG, so %s should end in .svg", flag, text.Quote(path))
	}
	return nil
}

// jsonFile returns a function that writes v as --json prints it.
func jsonFile(v any) func(io.Writer) error {
	return func(w io.Writer) error {
		enc := json.NewEncoder(w)
		enc.SetEscapeHTML(false)
		enc.SetIndent("", "  ")
		return enc.Encode(v)
	}
}

// writeNamed writes the file that a flag names. The command's arguments count as inputs.
func (c *call) writeNamed(path string, write func(io.Writer) error) error {
	note, err := output.Named(path, c.args, write)
	if errors.Is(err, output.ErrInput) {
		return usageError{err}
	}
	if note != "" {
		c.warn(note)
	}
	return err
}

func (c *call) printJSON(v any) error { return jsonFile(v)(c.stdout) }

func (c *call) warn(warnings ...string) {
	for _, w := range warnings {
		fmt.Fprintln(c.stderr, "warning:", text.Printable(w))
	}
}
