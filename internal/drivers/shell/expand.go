package shell

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

func scalar(value string) expand.Variable {
	return expand.Variable{Set: true, Kind: expand.String, Str: value}
}

// positional returns $1 and on: a function's arguments, or those that the user gave the script.
func (s *shell) positional() (params []string) {
	if s.inCall {
		return s.params
	}
	for i := s.shifted + 1; ; i++ {
		value, ok := s.given[strconv.Itoa(i)]
		if !ok {
			return params
		}
		params = append(params, value)
	}
}

// variables lets the expand package read and write the shell's variables.
type variables struct{ *shell }

func (v variables) Get(name string) expand.Variable {
	value := v.vars[name]
	v.Looked[name] = true
	n, err := strconv.Atoi(name)
	if err == nil && n > 0 && !v.inCall {
		name = strconv.Itoa(n + v.shifted)
	}
	switch given, ok := v.given[name]; {
	case name == "@" || name == "*":
		value = expand.Variable{Set: true, Kind: expand.Indexed, List: v.positional()}
	case name == "#" && len(v.positional()) > 0:
		value = scalar(strconv.Itoa(len(v.positional())))
	case err == nil && v.inCall && n > 0:
		if n <= len(v.params) {
			value = scalar(v.params[n-1])
		}
	case ok:
		value = scalar(given)
	}
	if !v.spend(len(value.Str) + 32*len(value.List)) {
		return expand.Variable{}
	}
	return value
}

func (v variables) Set(name string, value expand.Variable) error {
	v.setVariable(name, value)
	return nil
}

func (variables) Each(func(string, expand.Variable) bool) {}

func (s *shell) setVariable(name string, value expand.Variable) {
	if strings.Contains(value.Str, UnknownOpen+"(") { // the user can give this variable, but not a command's output
		value.Str = strings.NewReplacer(Unknown(commandOutput), Unknown(name), Unknown(commandStatus), Unknown(name)).Replace(value.Str)
	}
	s.vars[name] = value
}

// declare is local, declare, export and their like.
func (s *shell) declare(c *syntax.DeclClause) {
	options := ""
	for _, a := range c.Args {
		if a.Name == nil {
			options += s.literal(a.Value)
			continue
		}
		name := a.Name.Value
		s.exported[name] = s.exported[name] || c.Variant.Value == "export" || strings.Contains(options, "x")
		local := s.inCall && c.Variant.Value != "export" && c.Variant.Value != "readonly" && !strings.Contains(options, "g")
		if _, saved := s.hidden[name]; local && !saved {
			s.hidden[name] = s.vars[name]
			if a.Naked {
				delete(s.vars, name)
			}
		}
		if strings.Contains(options, "A") {
			s.vars[name] = expand.Variable{Kind: expand.Associative}
		}
		s.assign(a)
	}
}

// entry names an entry of an associative array, which is kept as a variable of its own.
func (s *shell) entry(array string, key syntax.ArithmExpr) string {
	var spell func(syntax.ArithmExpr) string
	spell = func(x syntax.ArithmExpr) string {
		switch x := x.(type) {
		case *syntax.Word:
			return s.literal(x)
		case *syntax.BinaryArithm: // llama-7b parses as a subtraction
			return spell(x.X) + x.Op.String() + spell(x.Y)
		}
		return Unknown(array)
	}
	return array + "[" + spell(key) + "]"
}

func (s *shell) assignEntries(a *syntax.Assign) {
	if a.Array == nil {
		name := s.entry(a.Name.Value, a.Index)
		s.setVariable(name, scalar(pick(a.Append, s.vars[name].Str, "")+s.literal(a.Value)))
		return
	}
	for _, e := range a.Array.Elems {
		s.setVariable(s.entry(a.Name.Value, e.Index), scalar(s.literal(e.Value)))
	}
}

func (s *shell) assign(a *syntax.Assign) {
	if a.Name == nil || a.Naked {
		return
	}
	old := variables{s}.Get(a.Name.Value)
	if old.Kind == expand.Associative {
		s.assignEntries(a)
		return
	}
	if !a.Append {
		old = expand.Variable{}
	}
	if a.Array == nil && a.Index == nil && old.Kind != expand.Indexed {
		s.setVariable(a.Name.Value, scalar(old.Str+s.literal(a.Value)))
		return
	}
	list := slices.Clone(old.List)
	switch {
	case a.Array != nil:
		for _, e := range a.Array.Elems {
			list = append(list, pick(e.Index == nil, s.fields(e.Value), []string{Unknown(a.Name.Value)})...)
		}
	case a.Index == nil:
		list = append(list, s.literal(a.Value))
	default:
		list = []string{Unknown(a.Name.Value)}
	}
	s.setVariable(a.Name.Value, expand.Variable{Set: true, Kind: expand.Indexed, List: list})
}

// config expands with no access to files, so a * stays a *.
func (s *shell) config() *expand.Config {
	return &expand.Config{
		Env: variables{s},
		CmdSubst: func(w io.Writer, c *syntax.CmdSubst) error {
			_, err := io.WriteString(w, s.output(c.Stmts))
			return err
		},
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return Unknown(commandOutput), nil },
	}
}

// fields expands words into a command's arguments.
func (s *shell) fields(words ...*syntax.Word) (fields []string) {
	for _, w := range words {
		if w == nil {
			continue
		}
		for field, err := range expand.FieldsSeq(s.config(), s.marked(w)) {
			if err != nil {
				field = Unknown(commandOutput)
			}
			fields = append(fields, field)
			if !s.spend(100+len(field)) || err != nil {
				break
			}
		}
	}
	return fields
}

// literal expands a word without splitting it.
func (s *shell) literal(w *syntax.Word) string {
	if w == nil {
		return ""
	}
	value, err := expand.Literal(s.config(), s.marked(w))
	if err != nil {
		return Unknown(commandOutput)
	}
	s.spend(len(value))
	return value
}

// marked returns w with the parts that cannot be known replaced by their marks.
func (s *shell) marked(w *syntax.Word) *syntax.Word {
	return &syntax.Word{Parts: s.markedParts(w.Parts)}
}

func (s *shell) markedParts(parts []syntax.WordPart) []syntax.WordPart {
	out := slices.Clone(parts)
	for i, part := range out {
		switch p := part.(type) {
		case *syntax.Lit:
			if strings.HasPrefix(p.Value, "~") { // ~name would look up a user
				out[i] = &syntax.Lit{Value: Unknown("HOME") + p.Value[1:]}
			}
		case *syntax.DblQuoted:
			out[i] = &syntax.DblQuoted{Parts: s.markedParts(p.Parts)}
		case *syntax.ArithmExp:
			out[i] = &syntax.Lit{Value: s.arithmetic(p.X)}
		case *syntax.ParamExp:
			out[i] = s.markedParam(p)
		}
	}
	return out
}

func (s *shell) markedExpr(x syntax.ArithmExpr) syntax.ArithmExpr {
	switch x := x.(type) {
	case *syntax.Word:
		return s.marked(x)
	case *syntax.BinaryArithm:
		return &syntax.BinaryArithm{Op: x.Op, X: s.markedExpr(x.X), Y: s.markedExpr(x.Y)}
	case *syntax.UnaryArithm:
		return &syntax.UnaryArithm{Op: x.Op, Post: x.Post, X: s.markedExpr(x.X)}
	case *syntax.ParenArithm:
		return s.markedExpr(x.X)
	}
	return x
}

func (s *shell) markedParam(p *syntax.ParamExp) syntax.WordPart {
	if p.Param == nil || p.Repl != nil && len(variables{s}.Get(p.Param.Value).Str)*len(s.literal(p.Repl.With)) > maxScriptBytes {
		return &syntax.Lit{Value: Unknown(commandOutput)}
	}
	name := p.Param.Value
	if name == "?" {
		return &syntax.Lit{Value: Unknown(commandStatus)}
	}
	value := variables{s}.Get(name)
	if value.Kind == expand.Associative {
		entry := *p
		entry.Param, entry.Index = &syntax.Lit{Value: s.entry(name, p.Index)}, nil
		if cause, _ := UnknownIn(entry.Param.Value); cause != "" {
			return &syntax.Lit{Value: Unknown(cause)}
		}
		return s.markedParam(&entry)
	}
	if w, isWord := p.Index.(*syntax.Word); p.Index != nil && (!isWord || w.Lit() != "@" && w.Lit() != "*") {
		index, element := s.arithmetic(p.Index), *p
		if cause, _ := UnknownIn(index); cause != "" {
			return &syntax.Lit{Value: index}
		}
		element.Index = &syntax.Word{Parts: []syntax.WordPart{&syntax.Lit{Value: index}}}
		p = &element
	}
	if p.Exp != nil && strings.ContainsAny(p.Exp.Op.String(), "-=+") { // it says what an unset variable means
		if cause, whole := UnknownIn(value.Str); whole && cause != name { // X=$1, then ${X:-8}
			s.vars[name] = expand.Variable{}
		}
		withDefault := *p
		if p.Exp.Word != nil {
			withDefault.Exp = &syntax.Expansion{Op: p.Exp.Op, Word: s.marked(p.Exp.Word)}
		}
		return &withDefault
	}
	if n, err := strconv.Atoi(name); err == nil && n > 0 && !s.inCall {
		name = strconv.Itoa(n + s.shifted)
	} else if name == "#" {
		name = "1"
	}
	if cause, _ := UnknownIn(value.Str); cause != "" && (p.Length || p.Slice != nil || p.Repl != nil || p.Exp != nil) {
		name = cause
	} else if value.IsSet() {
		return p
	}
	return &syntax.Lit{Value: Unknown(name)}
}

// arithmetic returns an expression's value, or the mark of the first variable in it that is unknown.
func (s *shell) arithmetic(x syntax.ArithmExpr) string {
	cause := ""
	var assigned syntax.Node
	if b, ok := x.(*syntax.BinaryArithm); ok && b.Op == syntax.Assgn {
		assigned = b.X
	}
	syntax.Walk(x, func(n syntax.Node) bool {
		w, ok := n.(*syntax.Word)
		if !ok || cause != "" || n == assigned {
			return cause == ""
		}
		value := strings.TrimSpace(s.literal(w))
		for hops := 0; syntax.ValidName(value); hops++ {
			if v := (variables{s}).Get(value); v.IsSet() && hops < 8 {
				value = strings.TrimSpace(v.String())
			} else {
				value = Unknown(value)
			}
		}
		if _, err := strconv.ParseInt(value, 0, 64); err != nil && value != "" {
			cause, _ = UnknownIn(value)
			if cause == "" {
				cause = commandOutput
			}
		}
		return false
	})
	if cause != "" {
		if w, ok := assigned.(*syntax.Word); ok {
			s.setVariable(w.Lit(), scalar(Unknown(cause)))
		}
		return Unknown(cause)
	}
	if !s.spend(1000) {
		return Unknown(commandOutput)
	}
	n, err := expand.Arithm(s.config(), s.markedExpr(x))
	if err != nil {
		return Unknown(commandOutput)
	}
	return strconv.Itoa(n)
}
