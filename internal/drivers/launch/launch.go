// Package launch reads what people start training with (a script, a flag list, a config or a
// log) into named arguments, and holds the job file that a driver makes of them.
package launch

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
)

// Launch is what any kind of input says about a run.
type Launch struct {
	Source *tree.Source
	Kind   Kind
	Args   map[string]*Arg   // by name in lower case with underscores, as Megatron's log prints it
	Dump   bool              // Args has every argument that this version knows, with the defaults resolved
	Entry  []string          // of a script: the program after its launcher, up to the first flag
	Doc    *tree.Node        // of a YAML or JSON file
	Env    map[string]string // the variables that the program gets
	Given  map[string]string // the user's settings and variables
	Sets   []string          // job settings that the file carries beside its flags
	Late   []string          // settings that refine the device, which only the user can give
	Unread []string          // variables that stand where flags could
	Errs   text.Diagnostics

	Job *tree.Node // the job file that a driver builds

	words     []string          // of a script's command, from the program on
	stated    map[string]*Arg   // the arguments of the file, by the names that they had before a driver changed any
	origins   map[string]*Arg   // the argument behind each of the job's keys
	ownsModel bool              // the job's model already follows the settings
	hints     map[string]string // how to give a key that the launch lacks
	measured  measured
	looked    map[string]bool // the variables that a script reads
	warnings  []string
	countFrom string // the unknown variable that the device count depends on
	count     int    // of the arguments put so far
}

// Arg is one argument. A switch has no words.
type Arg struct {
	Flag  string // as the file spells it
	Words []string
	Used  bool

	written []string // Words, before a negation or a driver changed them
	pos     tree.Pos // if the reader knows it
	order   int      // its place among the arguments, from 1; 0 for a default or a launcher's own
}

// New returns an empty launch, whose job is named after its file.
func New(path string, data []byte) *Launch {
	l := &Launch{
		Source: &tree.Source{Name: path, Data: data}, Args: map[string]*Arg{}, Env: map[string]string{},
		Job: &tree.Node{Kind: tree.Map}, stated: map[string]*Arg{}, origins: map[string]*Arg{}, hints: map[string]string{},
	}
	name := filepath.Base(path)
	l.Set("name", strings.TrimSuffix(strings.TrimSuffix(name, filepath.Ext(name)), ".model_config"))
	return l
}

// Written returns the program's arguments as the file gives them, in order, each a flag and its
// values. It leaves out defaults, the launcher's own, and all but the last of a repeated one.
func (l *Launch) Written() (flags [][]string) {
	for _, name := range l.Names() {
		flags = append(flags, append([]string{l.Args[name].Flag}, l.Args[name].written...))
	}
	return flags
}

// Names returns the names of those arguments.
func (l *Launch) Names() []string {
	names := slices.SortedFunc(maps.Keys(l.Args), func(a, b string) int { return cmp.Compare(l.Args[a].order, l.Args[b].order) })
	return slices.DeleteFunc(names, func(name string) bool { return l.Args[name].order == 0 })
}

// negations are the switches that turn off an argument of another name. Any other --no-x turns off x.
var negations = map[string]string{
	"disable_bias_linear": "add_bias_linear", "no_position_embedding": "add_position_embedding",
	"no_overlap_p2p_communication": "overlap_p2p_comm",
}

// NameOf returns the name of a flag or an override's key.
func NameOf(flag string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimLeft(flag, "-+")), "-", "_")
}

// Put records an argument. A repeated one takes its last value, as in argparse.
func (l *Launch) Put(flag string, pos tree.Pos, words ...string) {
	name := NameOf(flag)
	l.count++
	a := &Arg{Flag: flag, Words: words, written: words, pos: pos, order: l.count}
	if positive, ok := negations[name]; ok || strings.HasPrefix(name, "no_") {
		name = strings.TrimPrefix(name, "no_")
		if ok {
			name = positive
		}
		a.Words = []string{fmt.Sprint(!a.IsTrue())}
	}
	l.Args[name], l.stated[NameOf(flag)] = a, a
}

// PutWords records the flags of a command line.
func (l *Launch) PutWords(words []string) {
	for len(words) > 0 {
		n := 1
		for n < len(words) && !strings.HasPrefix(words[n], "--") {
			n++
		}
		flag, values := words[0], slices.Clone(words[1:n])
		words = words[n:]
		if !strings.HasPrefix(flag, "--") {
			flag, values = "", append([]string{"", flag}, values...)
		} else if name, value, ok := strings.Cut(flag, "="); ok {
			flag, values = name, append([]string{value}, values...)
		}
		values = slices.DeleteFunc(values, func(w string) bool { return strings.HasSuffix(w, ".py") })
		for i, w := range values {
			if name, whole := shell.UnknownIn(w); whole && (i > 0 || flag == shell.FlagsUnknown || mayHoldFlags.MatchString(name)) && !strings.Contains(flag, "path") {
				l.Unread, values[i] = append(l.Unread, name), shell.UnknownOpen
			}
		}
		if len(flag) > 2 && flag != shell.FlagsUnknown {
			l.Put(flag, tree.Pos{}, slices.DeleteFunc(values, func(w string) bool { return w == shell.UnknownOpen })...)
		}
	}
}

var plainName = regexp.MustCompile(`^[-+\w.]+$`)

var mayHoldFlags = regexp.MustCompile(`(?i)args|opts|options|flags|^[@*]$`)

// Text is an argument's words, or "" if there is no such argument.
func (a *Arg) Text() string {
	if a == nil {
		return ""
	}
	return strings.Join(a.Words, " ")
}

// IsTrue holds for a switch, and for any value but a word for off.
func (a *Arg) IsTrue() bool {
	return !slices.Contains([]string{"false", "0", "0.0", "no", "off", "[]", "none", "null"}, strings.ToLower(a.Text()))
}

// Find returns the first of the arguments that is there, or nil. Names drift between versions and forks.
func (l *Launch) Find(names ...string) (found *Arg) {
	for _, name := range names {
		if a := l.Args[name]; a != nil {
			a.Used = true
			if found == nil {
				found = a
			}
		}
	}
	return found
}

// On reports whether any of the switches is set.
func (l *Launch) On(names ...string) (on bool) {
	for _, name := range names {
		if a := l.Find(name); a != nil && a.IsTrue() {
			if variable, whole := shell.UnknownIn(a.Text()); whole {
				l.Unread = append(l.Unread, variable)
			}
			on = true
		}
	}
	return on
}

// OnUnlessOff is on for a switch that is on by default, in the versions that have it.
func (l *Launch) OnUnlessOff(name string) bool {
	return l.On(name) || l.Args[name] == nil && !l.Dump
}

// Value returns an argument's text, or "" if it is absent or depends on an unknown variable.
func (l *Launch) Value(names ...string) string {
	a := l.Find(names...)
	if a == nil {
		return ""
	}
	if variable, _ := shell.UnknownIn(a.Text()); variable != "" {
		l.Refuse(a, shell.SetHint(variable), "its value depends on %s, which the file does not resolve", shell.Shown(variable))
		return ""
	}
	return a.Text()
}

// Word returns an argument's choice in lower case, without the "AttnBackend." or "torch." that a log adds.
func (l *Launch) Word(names ...string) string {
	s := strings.ToLower(strings.Trim(l.Value(names...), `[]'" `))
	return cmp.Or(s[strings.LastIndexByte(s, '.')+1:], s)
}

// List returns the items of "a b", "a,b", "['a', 'b']" or "{a, b}".
func (l *Launch) List(names ...string) []string {
	return strings.FieldsFunc(l.Value(names...), func(r rune) bool { return strings.ContainsRune(`[]{}(),'" `, r) })
}

// Size returns a whole number, or fallback if it is absent, refused or not positive, which some forks write for "off".
func (l *Launch) Size(fallback int, names ...string) int {
	s := l.Value(names...)
	if s == "" {
		if a := l.Find(names...); a != nil && len(a.Words) == 0 {
			l.Refuse(a, "", "it has no value")
		}
		return fallback
	}
	n, err := units.ParseInt(s)
	switch {
	case err != nil:
		l.Refuse(l.Find(names...), "", "%v", err)
	case n > 1<<50:
		l.Refuse(l.Find(names...), "", "%d is too large", n)
	case n > 0:
		return int(n)
	}
	return fallback
}

// Positive refuses sizes below 1, for which size would put its fallback.
func (l *Launch) Positive(names ...string) {
	for _, name := range names {
		if a := l.Args[name]; a != nil {
			if n, err := units.ParseInt(a.Text()); err == nil && n < 1 {
				l.Refuse(a, "", "it is %d, and must be at least 1", n)
			}
		}
	}
}

func (l *Launch) Number(fallback float64, names ...string) float64 {
	s := l.Value(names...)
	if s == "" {
		return fallback
	}
	v, err := text.Number(s)
	if err != nil {
		l.Refuse(l.Find(names...), "", "%v", err)
	}
	return v
}

// Integers returns a list of layer numbers or counts.
func (l *Launch) Integers(name string) (values []int) {
	for _, item := range l.List(name) {
		n, err := text.Int(item)
		if err != nil || n < 0 || n > MaxSlots {
			l.Refuse(l.Find(name), "", "%s is not a number from 0 to %d", text.Quote(item), MaxSlots)
			return nil
		}
		values = append(values, int(n))
	}
	return values
}

// locate returns where an argument is written: in a script, the last place outside a comment.
func (l *Launch) locate(a *Arg) tree.Pos {
	if a.pos.Source != nil {
		return a.pos
	}
	pos, n := tree.Pos{Source: l.Source}, 0
	flag := regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(a.Flag, "")) + `([^\w-]|$)`)
	for line := range bytes.Lines(l.Source.Data) {
		n++
		code, _, _ := bytes.Cut(line, []byte("#"))
		if found := flag.FindAllIndex(code, -1); found != nil {
			pos.Line, pos.Column = n, utf8.RuneCount(code[:found[len(found)-1][0]])+1
		}
	}
	return pos
}

// Refuse records an error at an argument.
func (l *Launch) Refuse(a *Arg, hint, format string, args ...any) {
	message := a.Flag + ": " + fmt.Sprintf(format, args...)
	if !slices.ContainsFunc(l.Errs, func(d *text.Diagnostic) bool { return d.Message == message }) {
		l.Errs = append(l.Errs, l.locate(a).Errorf(a.Flag, hint, "%s", message))
	}
}

// Errorf returns an error about the whole file.
func (l *Launch) Errorf(hint, format string, args ...any) *text.Diagnostic {
	return tree.Pos{Source: l.Source}.Errorf("", hint, format, args...)
}

// Fail records an error about the whole file.
func (l *Launch) Fail(hint, format string, args ...any) {
	l.Errs = append(l.Errs, l.Errorf(hint, format, args...))
}

// Warnf records a warning, which stays in the job file.
func (l *Launch) Warnf(format string, args ...any) {
	if w := text.Printable(shell.Plain(fmt.Sprintf(format, args...))); len(l.warnings) < 100 && !slices.Contains(l.warnings, w) {
		l.warnings = append(l.warnings, w)
	}
}

// Loose returns a number that the job can do without, or 0.
func (l *Launch) Loose(name string) float64 {
	if a := l.Find(name); a != nil {
		v, _ := units.ParseCount(a.Text())
		return v
	}
	return 0
}

// MaxSlots is the limit on layers, and on anything that counts them.
const MaxSlots = 1 << 13
