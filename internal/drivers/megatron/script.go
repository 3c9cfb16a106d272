package megatron

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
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

// settingMark starts a comment that carries a job setting which no flag can.
const settingMark = "# pipec --set "

var (
	slurmDirective = regexp.MustCompile(`(?m)^#SBATCH.*$`)
	slurmNodes     = regexp.MustCompile(`\s(?:--nodes[= ]|-N) *(\d+)`)
	slurmDevices   = regexp.MustCompile(`\s(?:--gpus-per-node[= ]|--gres[= ][gn]pu:)(?:\w+:)?(\d+)`)
	slurmTasks     = regexp.MustCompile(`\s--ntasks-per-node[= ](\d+)`)
)

// readScript interprets a launch script or a flag list, and keeps the flags that reach the launcher.
func (l *launch) readScript(variables map[string]string) error {
	for line := range strings.Lines(string(l.source.Data)) {
		if setting, ok := strings.CutPrefix(strings.TrimSpace(line), settingMark); ok {
			l.sets = append(l.sets, setting)
		}
	}
	s := &shell{launch: l, given: variables, vars: map[string]expand.Variable{}, functions: map[string]*syntax.Stmt{}}
	s.slurm(string(l.source.Data))
	s.script(l.source.Name, string(l.source.Data))
	if s.err != nil {
		return s.err
	}
	if len(s.flagLines) > 0 {
		s.launches = append(s.launches, s.flagLines)
	}
	if len(s.launches) == 0 {
		return l.errorf("It should have a command with flags such as --num-layers.", "no Megatron or MindSpeed launch is reached in this script")
	}
	// A script may also convert a checkpoint or prepare data, with fewer flags.
	words := slices.MaxFunc(s.launches, func(a, b []string) int { return cmp.Compare(len(a), len(b)) })
	if n := len(slices.DeleteFunc(s.launches, func(w []string) bool { return !slices.ContainsFunc(w, sizeFlag.MatchString) })); n > 1 {
		l.warnf("the script has %d launches, and this is the first of those with the most flags", n)
	}
	l.putWords(words)
	return nil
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
	for _, size := range []struct {
		value     int
		flag      string
		variables string
	}{
		{nodes, "nnodes", "SLURM_NNODES SLURM_JOB_NUM_NODES"},
		{cmp.Or(find(slurmDevices), tasks), "nproc_per_node", "SLURM_GPUS_ON_NODE SLURM_GPUS_PER_NODE"},
		{nodes * tasks, "", "SLURM_NTASKS"},
	} {
		if size.value <= 0 {
			continue
		}
		for name := range strings.FieldsSeq(size.variables) {
			s.vars[name] = scalar(strconv.Itoa(size.value))
		}
		if size.flag != "" {
			s.put(size.flag, tree.Pos{Source: s.source}, strconv.Itoa(size.value))
		}
	}
}

// shell interprets the part of Bash that decides a command line. It starts no process,
// writes nothing, and does not see the environment.
type shell struct {
	*launch
	given     map[string]string // the user's values, which win over the script's
	vars      map[string]expand.Variable
	functions map[string]*syntax.Stmt
	params    []string                   // of the function that is running
	hidden    map[string]expand.Variable // the values that its local variables hide
	inCall    bool
	shifted   int

	launches  [][]string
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
	s.err = cmp.Or(s.err, error(s.errorf("", format, args...)))
}

func (s *shell) spend(work int) bool {
	if s.work += work; s.work > maxWork {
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
		source := &tree.Source{Name: name, Data: []byte(code)}
		s.err = tree.Pos{Source: source, Line: int(at.Pos.Line()), Column: int(at.Pos.Col())}.Errorf("", "", "this is not a shell script: %s", at.Text)
	} else {
		s.fail("this is not a shell script: %v", err)
	}
	return status{}
}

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
	result := s.command(stmt.Cmd)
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
		outer := maps.Clone(s.vars)
		defer func() { s.vars, s.stop = outer, "" }()
		s.spend(50 * len(outer))
		return s.statements(c.Stmts)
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
		cause, _ := unknownIn(value)
		return status{ok: value != "0", cause: cause}
	case *syntax.LetClause:
		for _, x := range c.Exprs {
			s.arithmetic(x)
		}
	}
	return success
}

func (s *shell) sourceFile(name string) {
	path, found := s.beside(name)
	if !found {
		if !harmlessSource.MatchString(name) {
			s.warnf("the script sources %s, which is not beside it; what that file sets is unknown", strings.NewReplacer(unknownOpen, "$", unknownClose, "").Replace(name))
		}
		return
	}
	code, err := text.ReadFile(path, maxScriptBytes)
	if err != nil {
		s.err = cmp.Or(s.err, err)
		return
	}
	if s.script(path, string(code)); s.stop == "return" {
		s.stop = ""
	}
}

var harmlessSource = regexp.MustCompile(`set_env|activate|bashrc|profile|conda`)
