package launch

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
)

// Has reports whether any of the arguments is there, whatever its value.
func (l *Launch) Has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return l.Args[name] != nil })
}

// Assume gives an argument a value that the file does not state, in place of any that it has.
func (l *Launch) Assume(name string, value any) {
	l.Args[name] = &Arg{Flag: name, Words: []string{fmt.Sprint(value)}, Used: true, pos: tree.Pos{Source: l.Source}}
}

// Defaults takes a framework's defaults, as words of the form name=value, for the arguments that are absent.
func (l *Launch) Defaults(list string) {
	for word := range strings.FieldsSeq(list) {
		if name, value, _ := strings.Cut(word, "="); !l.Has(name) {
			l.Assume(name, value)
		}
	}
}

// Rename gives arguments other names, from words of the form old=new. Errors still cite the file's spelling.
// A new name that begins with ! is the opposite switch.
func (l *Launch) Rename(list string) {
	for word := range strings.FieldsSeq(list) {
		old, name, _ := strings.Cut(word, "=")
		a := l.Args[old]
		if a == nil {
			continue
		}
		if opposite, ok := strings.CutPrefix(name, "!"); ok {
			name, a.Words = opposite, []string{fmt.Sprint(!a.IsTrue())}
		}
		delete(l.Args, old)
		l.Args[name] = a
	}
}

// ShortFlags reads a command's flags that have one dash, from words of the form -flag=name.
func (l *Launch) ShortFlags(list string) {
	for word := range strings.FieldsSeq(list) {
		flag, name, _ := strings.Cut(word, "=")
		value := option(l.words, flag)
		if value == "" {
			continue
		}
		for _, a := range l.Args { // it was taken for more values of the flag before it
			if i := slices.Index(a.Words, flag); i >= 0 {
				a.Words = slices.Delete(slices.Clone(a.Words), i, min(i+2, len(a.Words)))
			}
		}
		l.Args[name] = &Arg{Flag: flag, Words: []string{value}}
	}
}

// Lift takes a prefix off the names of arguments. Those of a later prefix win.
func (l *Launch) Lift(prefixes ...string) {
	for _, prefix := range prefixes {
		for _, name := range slices.Sorted(maps.Keys(l.Args)) {
			if rest, ok := strings.CutPrefix(name, prefix); ok && !strings.Contains(rest, ".") {
				l.Args[rest] = l.Args[name]
				delete(l.Args, name)
			}
		}
	}
}

// Ignore marks the arguments whose names match as read.
func (l *Launch) Ignore(names *regexp.Regexp) {
	for name, a := range l.Args {
		a.Used = a.Used || names.MatchString(name)
	}
}

// Disown is Ignore for a wrapper's own flags, which Written then leaves out.
func (l *Launch) Disown(names *regexp.Regexp) {
	for name, a := range l.Args {
		if names.MatchString(name) {
			a.Used, a.order = true, 0
		}
	}
}

// DropNulls forgets the arguments that are given as Python's or YAML's nothing.
func (l *Launch) DropNulls() {
	maps.DeleteFunc(l.Args, func(_ string, a *Arg) bool { return strings.EqualFold(a.Text(), "null") || a.Text() == "None" })
}

// Flatten records each value of a document under its dotted key.
func (l *Launch) Flatten(prefix string, n *tree.Node) {
	for _, entry := range n.Items {
		key, pos := prefix+entry.Key, entry.KeyPos
		entry = member(entry)
		switch entry.Kind {
		case tree.Null:
			l.Put(key, pos, "null")
		case tree.Scalar:
			l.Put(key, pos, entry.Text)
		case tree.List:
			list := tree.ListOf()
			for _, item := range entry.Items {
				list.Items = append(list.Items, member(item))
			}
			l.Put(key, pos, list.Flow())
		default:
			l.Flatten(key+".", entry)
		}
	}
}

// Unfold records the fields of each argument whose value is a mapping, as Hydra's overrides may be.
func (l *Launch) Unfold() {
	for _, name := range l.Names() {
		a := l.Args[name]
		if !strings.HasPrefix(a.Text(), "{") {
			continue
		}
		if n, err := tree.Parse("", []byte(a.Text())); err == nil && member(n) != n {
			a.Words = []string{member(n).Text}
		} else if err == nil {
			stated := maps.Clone(l.stated)
			delete(l.Args, name)
			l.Flatten(name+".", n)
			l.stated = stated
		}
	}
}

// Underneath records a document's values for the keys that the command does not give.
func (l *Launch) Underneath(doc *tree.Node) {
	args, stated := maps.Clone(l.Args), maps.Clone(l.stated)
	l.Flatten("", cmp.Or(doc, &tree.Node{}))
	maps.Copy(l.Args, args)
	maps.Copy(l.stated, stated)
}

// member returns the name of an enum's member, a dtype or a function, which Megatron
// saves as mappings, and any other value as it is.
func member(n *tree.Node) *tree.Node {
	if target := n.Get("_target_"); target != nil && (n.Get("_call_").Is("false") || n.Get("_args_") != nil) {
		return cmp.Or(n.Get("_name_"), n.Get("_args_", "0"), target)
	}
	return n
}
