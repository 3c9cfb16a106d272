package patch

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
)

// script edits a shell script or a flag list. A flag may stand in a command, an array or a string, and in a
// branch that is not taken. So each edit is tried in its possible spellings, and kept only if the
// interpreted script then passes what it should, and all else as before.
type script struct {
	origin *launch.Launch
	text   string
	args   map[string]string // that reach the launch, with its program and its device count
	wanted []setting         // all the settings of the plan
}

func newScript(origin *launch.Launch, body string, wanted []setting) *script {
	s := &script{origin: origin, text: body, wanted: wanted}
	s.args = s.read(body)
	return s
}

func (s *script) String() string { return s.text }

func (s *script) stated() map[string]string { return s.args }

// read returns nil if the text is no launch.
func (s *script) read(body string) map[string]string {
	l, err := s.origin.Edited([]byte(body))
	if err != nil {
		return nil
	}
	args := map[string]string{"$devices": fmt.Sprint(l.World()), "$program": strings.Join(l.Entry, " ")}
	for _, flag := range l.Written() {
		args[launch.NameOf(flag[0])] = strings.Join(flag[1:], " ")
	}
	return args
}

// try replaces a span, and keeps that if the launch then has want, or lacks it where its values are nil.
// Another flag may change only into what the plan has for it, as when both take the same variable.
func (s *script) try(from, to int, with string, want setting) bool {
	body := s.text[:from] + with + s.text[to:]
	args := s.read(body)
	value, has := args[want.name()]
	if args == nil || want.values != nil && (!has || value != wordsOf(want)) {
		return false
	}
	all := maps.Clone(args)
	maps.Copy(all, s.args)
	for name := range all {
		now, stays := args[name]
		then, was := s.args[name]
		planned := func(w setting) bool { return w.name() == name && wordsOf(w) == now }
		if name != want.name() && (stays != was || now != then && !slices.ContainsFunc(s.wanted, planned)) {
			return false
		}
	}
	s.text, s.args = body, args
	return true
}

// wordsOf is a setting's value as the reader has it, which takes Hydra's quotes off.
func wordsOf(s setting) string {
	if s.isFlag() {
		return strings.Join(s.values, " ")
	}
	return strings.Trim(s.values[0], `"'`)
}

// place is where a flag's name is written.
type place struct{ from, to int }

// places finds where the flag that reaches the launch is written, by giving each candidate another name in turn. The last comes first.
func (s *script) places(name string) (found []place) {
	pattern := regexp.MustCompile(`(?i)(?:^|[\s"'(=])((?:--|\+*)` + strings.ReplaceAll(regexp.QuoteMeta(name), "_", "[-_]") + `)(?:[\s="')\\]|$)`)
	for _, m := range slices.Backward(pattern.FindAllStringSubmatchIndex(s.text, maxPlaces)) {
		if _, live := s.read(s.text[:m[3]] + "_probe" + s.text[m[3]:])[name+"_probe"]; live {
			found = append(found, place{m[2], m[3]})
		}
	}
	return found
}

// maxPlaces bounds the times that a script is interpreted for one flag.
const maxPlaces = 64

// ends lists where a flag's values may end, nearest first.
func (s *script) ends(name string, p place) (ends []int) {
	count := len(strings.Fields(s.args[name]))
	if count == 0 {
		return []int{p.to}
	}
	for _, stops := range []string{`"'|&;<>`, `"'`, `"`, `|&;<>`} {
		at := p.to
		for i := range count {
			start := at + len(valueGap.FindString(s.text[at:]))
			if start == at || i > 0 && s.text[at] == '=' || strings.HasPrefix(s.text[start:], "--") {
				break
			}
			at = wordEnd(s.text, start, stops)
			if at == start {
				break
			}
			ends = append(ends, at)
		}
	}
	slices.Sort(ends)
	return slices.Compact(ends)
}

var valueGap = regexp.MustCompile(`^(=|([ \t]|\\\n)+)`)

// wordEnd returns the end of the word at from, or from if its quotes do not close on its line.
func wordEnd(body string, from int, stops string) int {
	depth, quote := 0, byte(0)
	for i := from; i < len(body); i++ {
		switch c := body[i]; {
		case c == '\n' || c == '\r' || strings.HasPrefix(body[i:], "\\\n"):
			if quote != 0 {
				return from
			}
			return i
		case c == '\\' && quote != '\'':
			i++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '(' || c == '{':
			depth++
		case depth > 0 && (c == ')' || c == '}'):
			depth--
		case depth > 0:
		case c == ' ' || c == '\t' || c == ')' || strings.IndexByte(stops, c) >= 0:
			return i
		case c == '"' || c == '\'':
			quote = c
		}
	}
	return len(body)
}

// spellings lists a setting's values as a command or an array, a string, and a string for eval take them.
func spellings(values []string) []string {
	var quoted, escaped []string
	for _, v := range values {
		quoted = append(quoted, text.ShellWord(v))
		escaped = append(escaped, strings.ReplaceAll(v, `"`, `\"`))
	}
	return slices.Compact([]string{strings.Join(quoted, " "), strings.Join(escaped, " "), strings.ReplaceAll(strings.Join(quoted, " "), "'", `\"`)})
}

func (s *script) set(want setting, beside []string) bool {
	want.values = append([]string{}, want.values...) // not nil, even for a switch
	if value, has := s.args[want.name()]; has && value == wordsOf(want) {
		return true
	}
	for _, p := range s.places(want.name()) {
		if s.replace(want, p) {
			return true
		}
	}
	for _, name := range beside {
		if _, has := s.args[name]; has && slices.ContainsFunc(s.places(name), func(p place) bool { return s.insert(want, name, p) }) {
			return true
		}
	}
	return false
}

// replace changes a flag's values: in the variable that holds them if nothing else then changes, or else in place.
func (s *script) replace(want setting, p place) bool {
	gap := valueGap.FindString(s.text[p.to:])
	if len(want.values) == 1 && gap != "" && s.assign(want, p.to+len(gap)) {
		return true
	}
	if len(want.values) == 0 {
		gap = ""
	} else if gap == "" || s.args[want.name()] == "" || gap == "=" && len(want.values) > 1 {
		gap = " "
	}
	for _, end := range s.ends(want.name(), p) {
		if slices.ContainsFunc(spellings(want.values), func(values string) bool { return s.try(p.to, end, gap+values, want) }) {
			return true
		}
	}
	return false
}

var variableUse = regexp.MustCompile(`^["']?\$\{?(\w+)`)

// assign changes NAME=old, or the default in ${NAME:-old}, for the variable at an offset.
func (s *script) assign(want setting, at int) bool {
	use := variableUse.FindStringSubmatch(s.text[at:])
	if use == nil {
		return false
	}
	pattern, err := regexp.Compile(`\b` + use[1] + `(?:=["']?(?:\$\{\w+:?[-=])?|:?[-=])["']?(` + regexp.QuoteMeta(s.args[want.name()]) + `)(?:[\s"'};]|$)`)
	if err != nil { // the old value is not UTF-8
		return false
	}
	for _, m := range slices.Backward(pattern.FindAllStringSubmatchIndex(s.text, maxPlaces)) {
		if slices.ContainsFunc(spellings(want.values), func(value string) bool { return s.try(m[2], m[3], value, want) }) {
			return true
		}
	}
	return false
}

var lineRest = regexp.MustCompile(`^[ \t]*(\\?\r?\n|$)`)

// gapBefore returns the white space that sets a flag apart from the word before it.
func (s *script) gapBefore(p place) string {
	start := strings.LastIndexByte(s.text[:p.from], '\n') + 1
	indent := s.text[start:p.from]
	switch {
	case strings.Trim(indent, " \t") != "":
		return " "
	case strings.HasSuffix(s.text[:start], "\\\n"):
		return " \\\n" + indent
	}
	return "\n" + indent
}

// insert adds a flag after another, or before it if that would part it from a comment.
func (s *script) insert(want setting, other string, p place) bool {
	gap, joint := s.gapBefore(p), " "
	if !want.isFlag() {
		joint = "="
	}
	for _, values := range spellings(want.values) {
		flag := strings.TrimSuffix(want.key+joint+values, " ")
		for _, end := range s.ends(other, p) {
			if continued := strings.HasPrefix(strings.TrimLeft(s.text[end:], " \t"), "\\\n"); continued && gap[0] == '\n' {
				gap = " \\" + gap
			}
			if (gap == " " || lineRest.MatchString(s.text[end:])) && s.try(end, end, gap+flag, want) {
				return true
			}
		}
		if s.try(p.from, p.from, flag+gap, want) {
			return true
		}
		if quote := s.text[max(0, p.from-1):p.from]; quote == `"` || quote == "'" { // the other is one quoted word
			if s.try(p.from-1, p.from-1, flag+s.gapBefore(place{from: p.from - 1}), want) {
				return true
			}
		}
	}
	return false
}

// remove deletes each place of a flag, since an earlier one would count in place of the last.
func (s *script) remove(name string) bool {
	for range maxPlaces {
		if _, has := s.args[name]; !has {
			return true
		}
		places := s.places(name)
		if len(places) == 0 || !slices.ContainsFunc(s.ends(name, places[0]), func(end int) bool { return s.cut(name, places[0].from, end) }) {
			break
		}
	}
	return false
}

// cut deletes a span with the space round it, and its line if nothing else is on that.
func (s *script) cut(name string, from, to int) bool {
	if quote := s.text[max(0, from-1):from]; (quote == `"` || quote == "'") && strings.HasPrefix(s.text[to:], quote) && !strings.HasSuffix(s.text[:from-1], "=") {
		from, to = from-1, to+1
	}
	before := len(strings.TrimRight(s.text[:from], " \t"))
	first, rest := before == 0 || s.text[before-1] == '\n', lineRest.FindStringIndex(s.text[to:])
	switch {
	case !first && before < from:
		from = before
	case !first || rest == nil:
		to = len(s.text) - len(strings.TrimLeft(s.text[to:], " \t"))
	case strings.HasSuffix(s.text[:before], "\\\n") && !strings.Contains(s.text[to:to+rest[1]], `\`): // it ended its command
		from = len(strings.TrimRight(s.text[:before-2], " \t"))
	default:
		from, to = before, to+rest[1]
	}
	return s.try(from, to, "", setting{key: name})
}
