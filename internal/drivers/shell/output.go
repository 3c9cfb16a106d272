package shell

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// output is what a command substitution prints. It is known if only the shell and its utilities print it.
func (s *shell) output(list []*syntax.Stmt) string {
	noted := len(s.Commands)
	printed := s.capture(func() { s.subshell(list) })
	if len(s.Commands) > noted && len(s.Commands[noted].Words) < minLaunchWords { // a helper, such as python size.py
		s.Commands = s.Commands[:noted]
	}
	if strings.Contains(printed, Unknown(commandOutput)) {
		return Unknown(commandOutput)
	}
	return printed
}

const minLaunchWords = 10

func (s *shell) capture(run func()) string {
	outer := s.out
	s.out = new(strings.Builder)
	defer func() { s.out = outer }()
	run()
	return s.out.String()
}

func (s *shell) print(printed string) {
	if s.out != nil && s.spend(len(printed)) {
		s.out.WriteString(printed)
	}
}

// redirect applies a statement's redirections, and returns what undoes them.
func (s *shell) redirect(list []*syntax.Redirect) (restore func()) {
	if len(list) == 0 {
		return func() {}
	}
	in, out := s.in, s.out
	for _, r := range list {
		switch r.Op {
		case syntax.WordHdoc:
			s.in = s.literal(r.Word) + "\n"
		case syntax.RdrIn, syntax.Hdoc, syntax.DashHdoc:
			s.in = ""
		default:
			if r.N == nil || r.N.Value == "1" {
				s.out = nil
			}
		}
	}
	return func() { s.in, s.out = in, out }
}

// utility stands in for the commands that only compute a text, and reports whether name is one.
func (s *shell) utility(name string, args []string) bool {
	switch name {
	case "echo":
		s.print(strings.Join(slices.DeleteFunc(args, func(w string) bool { return w == "-n" || w == "-e" }), " ") + "\n")
	case "printf":
		if len(args) > 2 && args[0] == "-v" {
			s.setVariable(args[1], scalar(s.format(args[2], args[3:])))
		} else if len(args) > 0 && s.out != nil {
			s.print(s.format(args[0], args[1:]))
		}
	case "pwd":
		s.print(s.dir)
	case "dirname":
		s.print(known(last(args), path.Dir))
	case "basename":
		operands := append(slices.DeleteFunc(args, func(w string) bool { return w == "--" }), "", "")
		s.print(strings.TrimSuffix(known(operands[0], path.Base), operands[1]))
	case "realpath", "readlink":
		s.print(s.path(last(args)))
	case "expr":
		s.print(s.calculate(strings.Join(args, " ")))
	case "bc":
		s.print(pick(len(args) == 0 && !strings.Contains(s.in, "^"), s.calculate(s.in), Unknown(commandOutput)))
	case "seq":
		s.sequence(args)
	default:
		return false
	}
	return true
}

func last(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return words[len(words)-1]
}

// known applies f to a path, unless its last part is unknown.
func known(name string, f func(string) string) string {
	if cause, _ := UnknownIn(path.Base(name)); cause != "" {
		return Unknown(cause)
	}
	return f(name)
}

// wideField matches a field width that would make a format's output huge.
var wideField = regexp.MustCompile(`%\W*\d{4}`)

func (s *shell) format(format string, args []string) string {
	if cause, _ := UnknownIn(strings.Join(args, "")); cause != "" && strings.Count(format, "%") != strings.Count(format, "%s") {
		return Unknown(cause)
	}
	var b strings.Builder
	for !wideField.MatchString(format) {
		piece, used, err := expand.Format(s.config(), format, append([]string{}, args...))
		if err != nil || !s.spend(100+len(piece)+len(args)) {
			break
		}
		b.WriteString(piece)
		args = args[used:]
		if used == 0 || len(args) == 0 {
			return b.String()
		}
	}
	return Unknown(commandOutput)
}

// calculate evaluates whole-number arithmetic that is given as text.
func (s *shell) calculate(code string) string {
	if cause, _ := UnknownIn(code); cause != "" {
		return Unknown(cause)
	}
	if nesting(code) < maxNesting && !strings.ContainsAny(code, ";.") {
		if x, err := syntax.NewParser().Arithmetic(strings.NewReader(code)); err == nil && x != nil {
			return s.arithmetic(x)
		}
	}
	return Unknown(commandOutput)
}

// maxSequence is above any count of layers or nodes. A longer sequence counts steps or files, which no flag needs.
const maxSequence = 1 << 13

func (s *shell) sequence(args []string) {
	var n []int
	for _, arg := range args {
		v, err := strconv.ParseInt(arg, 10, 32)
		if cause, _ := UnknownIn(arg); err != nil {
			s.print(Unknown(cmp.Or(cause, commandOutput)))
			return
		}
		n = append(n, int(v))
	}
	if len(n) == 1 {
		n = []int{1, n[0]}
	}
	if len(n) == 2 {
		n = []int{n[0], 1, n[1]}
	}
	if len(n) != 3 || n[1] <= 0 || (n[2]-n[0])/n[1] > maxSequence {
		s.print(Unknown(commandOutput))
		return
	}
	for i := n[0]; i <= n[2]; i += n[1] {
		s.print(strconv.Itoa(i) + "\n")
	}
}
