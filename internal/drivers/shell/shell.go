// Package shell interprets the part of Bash that decides a command line. It starts no
// process, writes nothing, and does not see the environment.
package shell

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

// The limits of a script.
const (
	maxScriptBytes = 1 << 20
	maxNesting     = 200      // of brackets, functions, eval and source
	maxWork        = 64 << 20 // bytes expanded, with each statement counted as a hundred
)

var (
	slurmDirective = regexp.MustCompile(`(?m)^#SBATCH.*$`)
	slurmNodes     = regexp.MustCompile(`\s(?:--nodes[= ]|-N) *(\d+)`)
	slurmDevices   = regexp.MustCompile(`\s(?:--gpus-per-node[= ]|--gres[= ][gn]pu:)(?:\w+:)?(\d+)`)
	slurmTasks     = regexp.MustCompile(`\s--ntasks-per-node[= ](\d+)`)
)

// Result is what a script would start.
type Result struct {
	Commands     []Command       // those that passed the caller's test; a list of bare flags or overrides is one too
	Nodes, Width int             // from Slurm's directives: the nodes, and the devices on each
	Looked       map[string]bool // the variables that the script reads
	Warnings     []string
}

// Command is a program that a script would start.
type Command struct {
	Words []string          // with those of an srun or the like that starts a shell for it
	Env   map[string]string // the variables that the script gives it
}

// Run interprets a script. The given variables win over the script's own, and "1" is its first argument.
func Run(source *tree.Source, given map[string]string, isLaunch func(words []string) bool) (*Result, error) {
	s := newShell(source, given, isLaunch)
	s.enter(source.Name)
	s.vars["0"] = scalar(s.vars["BASH_SOURCE"].List[0])
	s.slurm(string(source.Data))
	s.script(source.Name, string(source.Data))
	if len(s.flagLines) > 0 {
		s.note(s.flagLines)
	}
	return &s.Result, s.err
}

func newShell(source *tree.Source, given map[string]string, isLaunch func([]string) bool) *shell {
	return &shell{
		Result: Result{Looked: map[string]bool{}}, source: source, given: given, isLaunch: isLaunch, dir: ".",
		vars: map[string]expand.Variable{}, functions: map[string]*syntax.Stmt{}, exported: map[string]bool{},
	}
}

// slurm reads the job's size from its directives, for the launcher and for Slurm's variables.
func (s *shell) slurm(code string) {
	directives := strings.Join(slurmDirective.FindAllString(code, -1), "\n")
	find := func(re *regexp.Regexp) int {
		n := 0
		if m := re.FindStringSubmatch(directives); m != nil {
			n, _ = strconv.Atoi(m[1])
		}
		return n
	}
	nodes, tasks := find(slurmNodes), find(slurmTasks)
	s.Nodes, s.Width = cmp.Or(nodes, s.Nodes), cmp.Or(find(slurmDevices), tasks, s.Width)
	for names, value := range map[string]int{"SLURM_NNODES SLURM_JOB_NUM_NODES": s.Nodes, "SLURM_GPUS_ON_NODE SLURM_GPUS_PER_NODE": s.Width, "SLURM_NTASKS": nodes * tasks} {
		for name := range strings.FieldsSeq(pick(value > 0, names, "")) {
			s.vars[name] = scalar(strconv.Itoa(value))
		}
	}
}

type shell struct {
	Result
	source    *tree.Source
	isLaunch  func([]string) bool
	given     map[string]string // the user's values, which win over the script's
	vars      map[string]expand.Variable
	functions map[string]*syntax.Stmt
	params    []string                   // of the function that is running
	hidden    map[string]expand.Variable // the values that its local variables hide
	inCall    bool
	shifted   int
	exported  map[string]bool
	dir       string           // as cd was given it
	out       *strings.Builder // what a command substitution or a pipe has been sent; nil outside one
	in        string           // the running command's standard input, if it is known
	starter   []string         // the command that started this shell, such as srun -N 2 bash

	flagLines []string // commands that start with a flag, which is how a flag list parses
	stop      string   // exit, return, break or continue, while it unwinds
	testing   bool     // in the condition of an if
	depth     int
	work      int
	err       error
}

// status is a command's success, or the cause that keeps it unknown.
type status struct {
	ok    bool
	cause string
	unset bool // it took a variable that nothing sets as empty
}

func (s status) not() status {
	s.ok = !s.ok
	return s
}

var success = status{ok: true}

func (s *shell) fail(format string, args ...any) {
	s.err = cmp.Or(s.err, error(tree.Pos{Source: s.source}.Errorf("", "", format, args...)))
}

func (s *shell) spend(work int) bool {
	s.work += work
	if s.work > maxWork {
		s.fail("the script does more work than the limit allows; does it loop, or double a value again and again?")
	}
	return s.err == nil
}

func (s *shell) script(name, code string) status {
	if len(code) > maxScriptBytes {
		s.fail("the script is larger than the limit of %d MiB", maxScriptBytes>>20)
	} else if nesting(code) > maxNesting {
		s.fail("the script nests more deeply than the limit of %d", maxNesting)
	}
	if !s.spend(10 * len(code)) {
		return status{}
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(code), name)
	if err == nil {
		return s.statements(file.Stmts)
	}
	if words, ok := plainFlags(code); ok && s.depth == 0 {
		s.flagLines = words
	} else if at, ok := errors.AsType[syntax.ParseError](err); ok {
		// In an array, Bash takes [0]*3+[1]*58 as a word, and the parser as a broken subscript.
		if i := int(at.Pos.Offset()); strings.HasPrefix(at.Text, "`[x]`") && i < len(code) && code[i] == '[' {
			return s.script(name, code[:i]+`\`+code[i:])
		}
		if blank := placeholder.FindString(text.Line([]byte(code), int(at.Pos.Line()))); blank != "" { // its reader is meant to fill that in
			return s.script(name, strings.ReplaceAll(code, blank, "${"+strings.Map(nameRune, strings.Trim(blank, "<>"))+"}"))
		}
		source := &tree.Source{Name: name, Data: []byte(code)}
		s.err = tree.Pos{Source: source, Line: int(at.Pos.Line()), Column: int(at.Pos.Col())}.Errorf("", "", "this is not a shell script: %s", at.Text)
	} else {
		s.fail("this is not a shell script: %v", err)
	}
	return status{}
}

// placeholder matches a blank in an example, such as <path to data>, which is no valid shell. It is read as a variable.
var placeholder = regexp.MustCompile(`<[A-Za-z][\w ./,'-]*>`)

func nameRune(r rune) rune { return pick(strings.ContainsRune(" ./,'-", r), '_', r) }

// nesting estimates the depth of brackets, so that the parser's stack stays small.
func nesting(code string) (deepest int) {
	depth := 0
	for _, c := range []byte(code) {
		switch c {
		case '(', '{':
			depth++
		case ')', '}':
			depth = max(0, depth-1)
		}
		deepest = max(deepest, depth)
	}
	return deepest
}

// plainFlags splits a flag list that is not valid shell, as when a layout has no quotes.
func plainFlags(code string) (words []string, ok bool) {
	for line := range strings.Lines(code) {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsSeq(line) {
			if word != `\` {
				words = append(words, strings.Trim(word, `"'`))
			}
		}
	}
	return words, len(words) > 0 && strings.HasPrefix(words[0], "--")
}

func (s *shell) statements(list []*syntax.Stmt) status {
	result := success
	for _, stmt := range list {
		if s.stop == "" {
			result = s.statement(stmt)
		}
	}
	return result
}

func (s *shell) statement(stmt *syntax.Stmt) status {
	s.depth++
	defer func() { s.depth-- }()
	if s.depth > maxNesting {
		s.fail("the script nests more deeply than the limit of %d", maxNesting)
	}
	if !s.spend(100) {
		return status{}
	}
	restore := s.redirect(stmt.Redirs)
	result := s.command(stmt.Cmd)
	restore()
	s.submitted(stmt)
	result.ok = result.ok != stmt.Negated
	return result
}

func (s *shell) command(cmd syntax.Command) status {
	switch c := cmd.(type) {
	case *syntax.CallExpr:
		return s.call(c)
	case *syntax.DeclClause:
		s.declare(c)
	case *syntax.Block:
		return s.statements(c.Stmts)
	case *syntax.Subshell:
		return s.subshell(c.Stmts)
	case *syntax.TimeClause:
		if c.Stmt != nil {
			return s.statement(c.Stmt)
		}
	case *syntax.FuncDecl:
		if c.Name != nil {
			s.functions[c.Name.Value] = c.Body
		}
	case *syntax.BinaryCmd:
		return s.binary(c)
	case *syntax.IfClause:
		s.ifClause(c)
	case *syntax.CaseClause:
		s.caseItems(s.literal(c.Word), c.Items)
	case *syntax.ForClause:
		s.forClause(c)
	case *syntax.WhileClause:
		s.whileClause(c)
	case *syntax.TestClause:
		return s.testExpr(c.X)
	case *syntax.ArithmCmd:
		value := s.arithmetic(c.X)
		cause, _ := UnknownIn(value)
		return status{ok: value != "0", cause: cause}
	case *syntax.LetClause:
		for _, x := range c.Exprs {
			s.arithmetic(x)
		}
	}
	return success
}

func (s *shell) subshell(list []*syntax.Stmt) status {
	outer, dir := maps.Clone(s.vars), s.dir
	defer func() { s.vars, s.dir, s.stop = outer, dir, "" }()
	s.spend(50 * len(outer))
	return s.statements(list)
}

func pick[T any](cond bool, yes, no T) T {
	if cond {
		return yes
	}
	return no
}
