package megatron

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// launch is what any kind of input says about a run: Megatron's arguments under the
// names that its log prints, and what was measured.
type launch struct {
	source   *tree.Source
	args     map[string]*arg
	dump     bool     // args has every argument that this version knows, with the defaults resolved
	sets     []string // job settings that the file carries beside its flags
	measured measured

	looked   map[string]bool // the variables that a script reads
	unread   []string        // variables that stand where flags could
	warnings []string
	errs     text.Diagnostics
}

// arg is one argument. A switch has no words.
type arg struct {
	flag  string // as the file spells it
	words []string
	pos   tree.Pos // if the reader knows it
	used  bool
}

func newLaunch(path string, data []byte) *launch {
	return &launch{source: &tree.Source{Name: path, Data: data}, args: map[string]*arg{}, looked: map[string]bool{}}
}

// negations are the switches that turn off an argument of another name. Any other --no-x turns off x.
var negations = map[string]string{
	"disable_bias_linear": "add_bias_linear", "no_position_embedding": "add_position_embedding",
	"no_overlap_p2p_communication": "overlap_p2p_comm",
}

// put records an argument. A repeated one takes its last value, as in argparse.
func (l *launch) put(flag string, pos tree.Pos, words ...string) {
	name := strings.ReplaceAll(strings.ToLower(strings.TrimLeft(flag, "-")), "-", "_")
	a := &arg{flag: flag, words: words, pos: pos}
	if positive, ok := negations[name]; ok || strings.HasPrefix(name, "no_") {
		if name = strings.TrimPrefix(name, "no_"); ok {
			name = positive
		}
		a.words = []string{fmt.Sprint(!a.isTrue())}
	}
	l.args[name] = a
}

// putWords records the flags of a command line.
func (l *launch) putWords(words []string) {
	for len(words) > 0 {
		n := 1
		for n < len(words) && !strings.HasPrefix(words[n], "--") {
			n++
		}
		flag, values := words[0], slices.Clone(words[1:n])
		if words = words[n:]; !strings.HasPrefix(flag, "--") {
			flag, values = "", append([]string{"", flag}, values...)
		} else if name, value, ok := strings.Cut(flag, "="); ok {
			flag, values = name, append([]string{value}, values...)
		}
		values = slices.DeleteFunc(values, func(w string) bool { return strings.HasSuffix(w, ".py") })
		for i, w := range values {
			if name, whole := unknownIn(w); whole && (i > 0 || flag == flagsUnknown || mayHoldFlags.MatchString(name)) && !strings.Contains(flag, "path") {
				l.unread, values[i] = append(l.unread, name), unknownOpen
			}
		}
		if len(flag) > 2 && flag != flagsUnknown {
			l.put(flag, tree.Pos{}, slices.DeleteFunc(values, func(w string) bool { return w == unknownOpen })...)
		}
	}
}

var mayHoldFlags = regexp.MustCompile(`(?i)args|opts|options|flags|^[@*]$`)

func (a *arg) text() string { return strings.Join(a.words, " ") }

func (a *arg) isTrue() bool {
	return !slices.Contains([]string{"false", "0", "0.0", "no", "off", "[]", "none"}, strings.ToLower(a.text()))
}

// find returns the first of the arguments that is there, or nil. Names drift between versions and forks.
func (l *launch) find(names ...string) (found *arg) {
	for _, name := range names {
		if a := l.args[name]; a != nil {
			if a.used = true; found == nil {
				found = a
			}
		}
	}
	return found
}

// on reports whether any of the switches is set.
func (l *launch) on(names ...string) (on bool) {
	for _, name := range names {
		if a := l.find(name); a != nil && a.isTrue() {
			if variable, whole := unknownIn(a.text()); whole {
				l.unread = append(l.unread, variable)
			}
			on = true
		}
	}
	return on
}

// onUnlessOff is on for a switch that is on by default, in the versions that have it.
func (l *launch) onUnlessOff(name string) bool {
	return l.on(name) || l.args[name] == nil && !l.dump
}

// value returns an argument's text, or "" if it is absent or depends on an unknown variable.
func (l *launch) value(names ...string) string {
	a := l.find(names...)
	if a == nil {
		return ""
	}
	if variable, _ := unknownIn(a.text()); variable != "" {
		l.refuse(a, setHint(variable), "its value depends on %s, which the file does not resolve", shown(variable))
		return ""
	}
	return a.text()
}

// word returns an argument's choice in lower case, without the "AttnBackend." or "torch." that a log adds.
func (l *launch) word(names ...string) string {
	s := strings.ToLower(strings.Trim(l.value(names...), `[]'" `))
	return s[strings.LastIndexByte(s, '.')+1:]
}

// list returns the items of "a b", "a,b", "['a', 'b']" or "{a, b}".
func (l *launch) list(names ...string) []string {
	return strings.FieldsFunc(l.value(names...), func(r rune) bool { return strings.ContainsRune(`[]{}(),'" `, r) })
}

// size returns a whole number, or fallback if it is absent, refused or not positive, which some forks write for "off".
func (l *launch) size(fallback int, names ...string) int {
	s := l.value(names...)
	if s == "" {
		if a := l.find(names...); a != nil && len(a.words) == 0 {
			l.refuse(a, "", "it has no value")
		}
		return fallback
	}
	n, err := units.ParseInt(s)
	switch {
	case err != nil:
		l.refuse(l.find(names...), "", "%v", err)
	case n > 1<<50:
		l.refuse(l.find(names...), "", "%d is too large", n)
	case n > 0:
		return int(n)
	}
	return fallback
}

// positive refuses sizes below 1, for which size would put its fallback.
func (l *launch) positive(names ...string) {
	for _, name := range names {
		if a := l.args[name]; a != nil {
			if n, err := units.ParseInt(a.text()); err == nil && n < 1 {
				l.refuse(a, "", "it is %d, and must be at least 1", n)
			}
		}
	}
}

func (l *launch) number(fallback float64, names ...string) float64 {
	s := l.value(names...)
	if s == "" {
		return fallback
	}
	v, err := text.Number(s)
	if err != nil {
		l.refuse(l.find(names...), "", "%v", err)
	}
	return v
}

// integers returns a list of layer numbers or counts.
func (l *launch) integers(name string) (values []int) {
	for _, item := range l.list(name) {
		n, err := text.Int(item)
		if err != nil || n < 0 || n > maxSlots {
			l.refuse(l.find(name), "", "%s is not a number from 0 to %d", text.Quote(item), maxSlots)
			return nil
		}
		values = append(values, int(n))
	}
	return values
}

// locate returns where an argument is written: in a script, the last place outside a comment.
func (l *launch) locate(a *arg) tree.Pos {
	if a.pos.Source != nil {
		return a.pos
	}
	pos, n := tree.Pos{Source: l.source}, 0
	flag := regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(a.flag, "")) + `([^\w-]|$)`)
	for line := range bytes.Lines(l.source.Data) {
		n++
		code, _, _ := bytes.Cut(line, []byte("#"))
		if found := flag.FindAllIndex(code, -1); found != nil {
			pos.Line, pos.Column = n, utf8.RuneCount(code[:found[len(found)-1][0]])+1
		}
	}
	return pos
}

func (l *launch) refuse(a *arg, hint, format string, args ...any) {
	message := a.flag + ": " + fmt.Sprintf(format, args...)
	if !slices.ContainsFunc(l.errs, func(d *text.Diagnostic) bool { return d.Message == message }) {
		l.errs = append(l.errs, l.locate(a).Errorf(a.flag, hint, "%s", message))
	}
}

func (l *launch) errorf(hint, format string, args ...any) *text.Diagnostic {
	return tree.Pos{Source: l.source}.Errorf("", hint, format, args...)
}

func (l *launch) warnf(format string, args ...any) {
	if w := text.Printable(fmt.Sprintf(format, args...)); len(l.warnings) < 100 && !slices.Contains(l.warnings, w) {
		l.warnings = append(l.warnings, w)
	}
}

// A value that cannot be known stands in the text as the name of its cause, between two
// private-use characters. It matters only if it reaches an argument that the job needs.
const unknownOpen, unknownClose = "\ue000", "\ue001"

func unknown(name string) string { return unknownOpen + name + unknownClose }

// unknownIn returns the first unknown in s, or "", and whether s is nothing else.
func unknownIn(s string) (name string, whole bool) {
	_, rest, _ := strings.Cut(s, unknownOpen)
	name, _, _ = strings.Cut(rest, unknownClose)
	return name, name != "" && s == unknown(name)
}

// Unknowns that are not variables.
const commandOutput, commandStatus = "(output)", "(status)"

func shown(name string) string {
	switch name {
	case commandOutput:
		return "a command's output"
	case commandStatus:
		return "a test of the machine"
	}
	return "$" + name
}

func setHint(name string) string {
	if strings.HasPrefix(name, "(") {
		return "No command is ever run. Give the job's key with --set, such as --set parallel.tp=8."
	}
	if name == "@" || name == "*" {
		name = "1"
	}
	return fmt.Sprintf("Give it with --set %s=VALUE.", name)
}
