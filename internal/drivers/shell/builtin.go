package shell

import (
	"cmp"
	"maps"
	"os"
	"path"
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
			old := s.vars[a.Name.Value]
			defer func() { s.vars[a.Name.Value] = old }()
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
	if s.params, s.hidden, s.inCall = outer, hidden, wasInCall; s.stop == "return" {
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
	case "true", ":", "echo", "printf", "set":
	case "unset":
		for _, variable := range args {
			delete(s.vars, variable)
		}
	case "read", "mapfile", "readarray":
		for _, variable := range args {
			if syntax.ValidName(variable) {
				s.vars[variable] = scalar(Unknown(variable))
			}
		}
		return status{cause: commandStatus}
	case "shift":
		n, _ := strconv.Atoi(append(args, "1")[0])
		if n = min(max(n, 0), maxWork); s.inCall {
			s.params = s.params[min(n, len(s.params)):]
		} else {
			s.shifted += n
		}
	case "eval":
		return s.script("eval in "+s.source.Name, strings.Join(args, " "))
	case "source", ".":
		if len(args) > 0 {
			s.sourceFile(args[0])
		}
	default:
		return s.program(append([]string{name}, args...))
	}
	return success
}

// program notes a command if it may be the launch.
func (s *shell) program(words []string) status {
	switch i := slices.IndexFunc(words, func(w string) bool { return w == "-c" || w == "-lc" }); {
	case strings.HasPrefix(words[0], "--"):
		s.flagLines = append(s.flagLines, words...)
	case i > 0 && i+1 < len(words) && startsShell(words[:i]): // srun bash -x -c "..."
		s.Launches = append(s.Launches, words[:i])
		return s.script("a quoted command in "+s.source.Name, words[i+1])
	case s.isLaunch(words):
		s.Launches = append(s.Launches, words)
	case s.testing:
		return status{cause: commandStatus}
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

// beside finds a sourced file: as written from the script's folder or one above it, or by its name alone.
func (s *shell) beside(name string) (string, bool) {
	dir := filepath.Dir(s.source.Name)
	candidates := []string{filepath.Join(dir, name), filepath.Join(dir, "..", name), filepath.Join(dir, "..", "..", name), filepath.Join(dir, path.Base(name))}
	if i := slices.IndexFunc(candidates, IsFile); i >= 0 && !harmlessSource.MatchString(name) {
		return candidates[i], true
	}
	return "", false
}

// output is what a command substitution prints, for the few commands that only compute.
func (s *shell) output(c *syntax.CmdSubst) string {
	if len(c.Stmts) != 1 {
		return Unknown(commandOutput)
	}
	call, ok := c.Stmts[0].Cmd.(*syntax.CallExpr)
	if !ok {
		return Unknown(commandOutput)
	}
	switch words := append(s.fields(call.Args...), ""); words[0] {
	case "echo":
		return strings.Join(words[1:len(words)-1], " ")
	case "expr":
		if cause, _ := UnknownIn(strings.Join(words, "")); cause != "" {
			return Unknown(cause)
		}
		if code := strings.Join(words[1:], " "); nesting(code) < maxNesting {
			if x, err := syntax.NewParser().Arithmetic(strings.NewReader(code)); err == nil && x != nil {
				return s.arithmetic(x)
			}
		}
	}
	return Unknown(commandOutput)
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
	if op != "-z" && op != "-n" {
		return status{cause: commandStatus}
	}
	if name, whole := UnknownIn(word); whole && strings.HasPrefix(name, "(") {
		return status{cause: name}
	} else if whole {
		return status{ok: op == "-z", unset: true}
	}
	return status{ok: (word == "") == (op == "-z")}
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

// IsFile reports whether path is a regular file, which unlike a pipe can be read twice.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
