package shell

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/pattern"
	"mvdan.cc/sh/v3/syntax"
)

// call interprets a simple command. Any command that the shell would start is only looked at.
func (s *shell) call(c *syntax.CallExpr) status {
	if len(c.Args) == 0 {
		for _, a := range c.Assigns {
			s.assign(a)
		}
		return success
	}
	if name := c.Args[0].Lit(); name == "[" || name == "test" {
		var words []string
		for _, w := range c.Args[1:] {
			words = append(words, s.literal(w))
		}
		return test(slices.DeleteFunc(words, func(w string) bool { return w == "]" }))
	}
	words := s.fields(c.Args...)
	if len(words) == 0 {
		return success
	}
	for _, a := range c.Assigns { // they hold for this command alone
		if a.Name != nil {
			name := a.Name.Value
			old, exported := s.vars[name], s.exported[name]
			defer func() { s.vars[name], s.exported[name] = old, exported }()
			s.exported[name] = true
			s.assign(a)
		}
	}
	if body := s.functions[words[0]]; body != nil {
		return s.function(body, words[1:])
	}
	return s.builtin(words[0], words[1:])
}

func (s *shell) function(body *syntax.Stmt, params []string) status {
	outer, hidden, wasInCall := s.params, s.hidden, s.inCall
	s.params, s.hidden, s.inCall = params, map[string]expand.Variable{}, true
	result := s.statement(body)
	maps.Copy(s.vars, s.hidden)
	s.params, s.hidden, s.inCall = outer, hidden, wasInCall
	if s.stop == "return" {
		s.stop = ""
	}
	return result
}

func (s *shell) builtin(name string, args []string) status {
	switch name {
	case "exit", "return", "break", "continue":
		s.stop = name
	case "false":
		return status{}
	case "true", ":", "set":
	case "cd":
		s.dir = s.path(last(args))
	case "unset":
		for _, variable := range args {
			delete(s.vars, variable)
		}
	case "read", "mapfile", "readarray":
		return s.read(name, args)
	case "shift":
		n, _ := strconv.Atoi(append(args, "1")[0])
		n = min(max(n, 0), maxWork)
		if s.inCall {
			s.params = s.params[min(n, len(s.params)):]
		} else {
			s.shifted += n
		}
	case "eval":
		if _, whole := UnknownIn(strings.Join(args, " ")); whole { // as in eval "$(conda shell.bash hook)"
			return status{cause: commandStatus}
		}
		return s.script("eval in "+s.source.Name, strings.Join(args, " "))
	case "source", ".":
		if len(args) > 0 {
			s.sourceFile(args[0])
		}
	default:
		if !s.utility(name, args) {
			return s.program(append([]string{name}, args...))
		}
	}
	return success
}

// program notes a command if it may be the launch.
func (s *shell) program(words []string) status {
	switch i := slices.IndexFunc(words, func(w string) bool { return w == "-c" || w == "-lc" }); {
	case s.out != nil && !s.isLaunch(words):
		s.print(Unknown(commandOutput))
		return status{cause: commandStatus}
	case strings.HasPrefix(words[0], "--") || override.MatchString(words[0]):
		s.flagLines = append(s.flagLines, words...)
	case i > 0 && i+1 < len(words) && startsShell(words[:i]): // srun bash -x -c "..."
		outer := s.starter
		s.starter = slices.Concat(outer, words[:i])
		defer func() { s.starter = outer }()
		return s.script("a quoted command in "+s.source.Name, words[i+1])
	case s.isLaunch(words):
		s.note(words)
		s.print(Unknown(commandOutput))
	case s.testing:
		return status{cause: commandStatus}
	}
	return success
}

// override matches a word of Hydra's kind, such as model.seq_length=4096.
var override = regexp.MustCompile(`^\+*\w+\.[\w.]+=|^(mixed_precision|comm_overlap)=`)

func (s *shell) note(words []string) {
	c := Command{slices.Concat(s.starter, words), map[string]string{}}
	for name, exported := range s.exported {
		if value := s.vars[name]; exported && value.IsSet() {
			c.Env[name] = cmp.Or(s.given[name], value.Str)
		}
	}
	if s.spend(100 * len(c.Env)) {
		s.Commands = append(s.Commands, c)
	}
}

// read fills variables from a here-string. Any other input is unknown.
func (s *shell) read(command string, args []string) status {
	names := slices.DeleteFunc(slices.Clone(args), func(w string) bool { return !syntax.ValidName(w) })
	if cause, _ := UnknownIn(s.in); command != "read" || s.in == "" || cause != "" || len(names) == 0 {
		for _, name := range names {
			s.vars[name] = scalar(Unknown(cmp.Or(cause, name)))
		}
		return status{cause: commandStatus}
	}
	line, rest, _ := strings.Cut(s.in, "\n")
	s.in = rest
	if slices.Contains(args, "-a") || slices.Contains(args, "-ra") {
		s.vars[names[0]] = expand.Variable{Set: true, Kind: expand.Indexed, List: expand.ReadFields(s.config(), line, -1, true)}
		return success
	}
	fields := append(expand.ReadFields(s.config(), line, len(names), true), make([]string, len(names))...)
	for i, name := range names {
		s.vars[name] = scalar(fields[i])
	}
	return success
}

// startsShell reports whether words end in a shell's name and its options.
func startsShell(words []string) bool {
	for _, w := range slices.Backward(words) {
		if !strings.HasPrefix(w, "-") {
			return strings.HasSuffix(w, "sh")
		}
	}
	return false
}

// submitted interprets the script that a statement hands to sbatch as a here-document.
func (s *shell) submitted(stmt *syntax.Stmt) {
	if c, ok := stmt.Cmd.(*syntax.CallExpr); !ok || len(c.Args) == 0 || c.Args[0].Lit() != "sbatch" {
		return
	}
	for _, r := range stmt.Redirs {
		if r.Hdoc == nil {
			continue
		}
		code := r.Hdoc.Lit()
		if word := r.Word.Lit(); word != "" && !strings.Contains(word, `\`) { // with no quotes on its end word, the text is expanded first
			code, _ = expand.Document(s.config(), s.marked(r.Hdoc)) // what fails is left empty
		}
		s.slurm(code)
		s.script("the job that sbatch gets in "+s.source.Name, code)
	}
}

// test is the [ command.
func test(words []string) status {
	if len(words) > 64 {
		return status{cause: commandStatus}
	}
	for _, op := range []string{"-o", "-a"} {
		if i := slices.Index(words, op); i > 0 {
			return combine(test(words[:i]), test(words[i+1:]), op == "-a")
		}
	}
	switch {
	case len(words) > 1 && words[0] == "!":
		return test(words[1:]).not()
	case len(words) < 2:
		return unary("-n", strings.Join(words, ""))
	case len(words) == 2:
		return unary(words[0], words[1])
	}
	return compare(words[0], words[1], words[2])
}

// testExpr is the [[ command.
func (s *shell) testExpr(expr syntax.TestExpr) status {
	word := func(x syntax.TestExpr) string {
		if w, ok := x.(*syntax.Word); ok {
			return s.literal(w)
		}
		return Unknown(commandStatus)
	}
	switch x := expr.(type) {
	case *syntax.ParenTest:
		return s.testExpr(x.X)
	case *syntax.UnaryTest:
		if x.Op != syntax.TsNot {
			return unary(x.Op.String(), word(x.X))
		}
		return s.testExpr(x.X).not()
	case *syntax.BinaryTest:
		if x.Op == syntax.AndTest || x.Op == syntax.OrTest {
			return combine(s.testExpr(x.X), s.testExpr(x.Y), x.Op == syntax.AndTest)
		}
		return compare(word(x.X), x.Op.String(), word(x.Y))
	}
	return unary("-n", word(expr))
}

func combine(a, b status, and bool) status {
	switch {
	case a.cause == "" && a.ok != and:
		return a
	case b.cause == "" && b.ok != and:
		return b
	}
	return status{and, cmp.Or(a.cause, b.cause), a.unset || b.unset}
}

// unary tests a string. A variable that nothing sets is empty here: that is how scripts give defaults.
func unary(op, word string) status {
	if (op == "-f" || op == "-e") && strings.HasSuffix(word, ".sh") && filepath.IsAbs(word) && IsFile(word) { // a script that is about to be sourced
		return success
	}
	if op != "-z" && op != "-n" {
		return status{cause: commandStatus}
	}
	if name, whole := UnknownIn(word); whole && strings.HasPrefix(name, "(") {
		return status{cause: name}
	} else if whole {
		return status{ok: op == "-z", unset: true}
	}
	return status{ok: (word == "") == (op == "-z"), unset: word == ""}
}

func compare(a, op, b string) status {
	if cause, _ := UnknownIn(a + b); cause != "" {
		return status{cause: cause}
	}
	switch op {
	case "=", "==":
		return matches(a, b)
	case "!=":
		return status{ok: !matches(a, b).ok}
	}
	x, errX := strconv.Atoi(strings.TrimSpace(a))
	y, errY := strconv.Atoi(strings.TrimSpace(b))
	ok, known := map[string]bool{"-eq": x == y, "-ne": x != y, "-lt": x < y, "-le": x <= y, "-gt": x > y, "-ge": x >= y}[op]
	if !known {
		return status{cause: commandStatus}
	}
	return status{ok: ok && errX == nil && errY == nil}
}

func matches(word, glob string) status {
	if word == glob || glob == "*" {
		return success
	}
	if cause, _ := UnknownIn(word + glob); cause != "" {
		return status{cause: cause}
	}
	if len(glob) > 200 || !pattern.HasMeta(glob, 0) {
		return status{}
	}
	expr, err := pattern.Regexp(glob, pattern.EntireString)
	ok, _ := regexp.MatchString(expr, word)
	return status{ok: ok && err == nil}
}
