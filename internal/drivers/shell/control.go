package shell

import (
	"maps"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

func (s *shell) binary(c *syntax.BinaryCmd) status {
	if c.Op != syntax.AndStmt && c.Op != syntax.OrStmt { // a pipe
		outer := s.in
		defer func() { s.in = outer }()
		s.in = s.capture(func() { s.statement(c.X) })
		return s.statement(c.Y)
	}
	left := s.statement(c.X)
	if s.stop != "" {
		return left
	}
	result, goOn := left, pick(c.Op == syntax.AndStmt, left, left.not())
	s.branch(goOn, func() { result = s.statement(c.Y) }, func() {})
	if left.cause != "" && (result.cause != "" || result.ok == (c.Op == syntax.AndStmt)) {
		return left
	}
	return result
}

func (s *shell) condition(list []*syntax.Stmt) status {
	was := s.testing
	s.testing = true
	defer func() { s.testing = was }()
	return s.statements(list)
}

func (s *shell) ifClause(c *syntax.IfClause) {
	if c != nil {
		s.branch(s.condition(c.Cond), func() { s.statements(c.Then) }, func() { s.ifClause(c.Else) })
	}
}

func (s *shell) caseItems(word string, items []*syntax.CaseItem) {
	if len(items) == 0 || !s.spend(100) {
		return
	}
	var matched status
	for _, p := range items[0].Patterns {
		if m := matches(word, s.literal(p)); m.ok || m.cause != "" {
			matched = m
		}
	}
	s.branch(matched, func() { s.statements(items[0].Stmts) }, func() { s.caseItems(word, items[1:]) })
}

func (s *shell) forClause(c *syntax.ForClause) {
	loop, ok := c.Loop.(*syntax.WordIter)
	if !ok {
		s.countingLoop(c.Loop.(*syntax.CStyleLoop), c.Do)
		return
	}
	for _, item := range s.fields(loop.Items...) {
		s.setVariable(loop.Name.Value, scalar(item))
		if !s.loopBody(c.Do) {
			break
		}
	}
}

func (s *shell) countingLoop(loop *syntax.CStyleLoop, body []*syntax.Stmt) {
	value := func(x syntax.ArithmExpr) string {
		if x == nil {
			return "1"
		}
		return s.arithmetic(x)
	}
	value(loop.Init)
	for again, launched := true, len(s.Commands); again && len(s.Commands) == launched; value(loop.Post) {
		goOn := value(loop.Cond)
		cause, _ := UnknownIn(goOn)
		again = false
		s.branch(status{ok: goOn != "0", cause: cause}, func() { again = s.loopBody(body) && cause == "" }, func() {})
	}
}

func (s *shell) whileClause(c *syntax.WhileClause) {
	// A loop that restarts a failed run would never end here, so a launch ends it.
	for again, launched := true, len(s.Commands); again && len(s.Commands) == launched; {
		cond := s.condition(c.Cond)
		cond.ok, again = cond.ok != c.Until, false
		s.branch(cond, func() { again = s.loopBody(c.Do) && cond.cause == "" }, func() {})
	}
}

// loopBody runs a loop's body once, and reports whether the loop goes on.
func (s *shell) loopBody(body []*syntax.Stmt) bool {
	s.statements(body)
	stop := s.stop
	if stop == "break" || stop == "continue" {
		s.stop = ""
	}
	return s.spend(100) && (stop == "" || stop == "continue")
}

// branch takes the side that a condition picks. If that is unknown it takes both, and
// whatever they disagree on becomes unknown. A side that exits is a check that a real run passed.
func (s *shell) branch(cond status, then, otherwise func()) {
	if cond.cause == "" {
		pick(cond.ok, then, otherwise)()
		if cond.unset && s.stop == "exit" { // a real run had the variable
			s.stop = ""
			pick(cond.ok, otherwise, then)()
		}
		return
	}
	if !s.spend(100 * len(s.vars)) {
		return
	}
	s.print(Unknown(commandOutput))
	before := maps.Clone(s.vars)
	then()
	first, firstStop := s.vars, s.stop
	s.vars, s.stop = before, ""
	otherwise()
	switch {
	case firstStop == "exit":
	case s.stop == "exit":
		s.vars, s.stop = first, firstStop
	default:
		for name := range first {
			s.vars[name] = merge(first[name], s.vars[name], causeFor(name, cond.cause))
		}
		for name, v := range s.vars {
			if _, both := first[name]; !both {
				s.vars[name] = merge(expand.Variable{}, v, causeFor(name, cond.cause))
			}
		}
	}
}

// causeFor is what the user must give to settle a variable: its own value, if the cause is not a variable.
func causeFor(name, cause string) string {
	if strings.HasPrefix(cause, "(") {
		return name
	}
	return cause
}

// merge keeps the words that two values start with, and marks the rest as unknown.
func merge(a, b expand.Variable, cause string) expand.Variable {
	if a.Str == b.Str && slices.Equal(a.List, b.List) {
		return a
	}
	x, y := append(strings.Fields(a.Str), a.List...), append(strings.Fields(b.Str), b.List...)
	n := 0
	for n < min(len(x), len(y)) && x[n] == y[n] {
		n++
	}
	words := append(x[:n:n], Unknown(cause))
	if slices.ContainsFunc(slices.Concat(x[n:], y[n:]), func(w string) bool { return strings.HasPrefix(w, "--") || strings.HasPrefix(w, FlagsUnknown) }) {
		words = slices.Insert(words, n, FlagsUnknown)
	}
	if a.Kind == expand.Indexed || b.Kind == expand.Indexed {
		return expand.Variable{Set: true, Kind: expand.Indexed, List: words}
	}
	return scalar(strings.Join(words, " "))
}

// FlagsUnknown is a flag whose value is the cause of other flags being unknown.
const FlagsUnknown = "--" + unknownClose
