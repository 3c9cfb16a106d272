package patch

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/megatron"
)

// setting is a flag with its values, or a dotted key with one.
type setting struct {
	key    string // as the export spells it
	values []string
}

func (s setting) name() string { return launch.NameOf(s.key) }

func (s setting) isFlag() bool { return strings.HasPrefix(s.key, "--") }

func (s setting) equal(other setting) bool {
	return s.name() == other.name() && slices.Equal(s.values, other.values)
}

// settings exports a plan in the file's own format.
func (f *File) settings(p launch.Plan) (list []setting, err error) {
	var flags [][]string
	if f.Driver.Patch != nil {
		flags, err = f.Driver.Patch(f.launch, p)
	} else {
		writer := f.Driver
		if writer.Export == nil {
			writer = drivers.Named(writer.Rules)
		}
		var out *launch.Exported
		if out, err = writer.Export(p); err == nil {
			flags = out.Flags
		}
	}
	for _, flag := range flags {
		if key, value, joined := strings.Cut(flag[0], "="); joined {
			flag = []string{key, value}
		}
		list = append(list, setting{flag[0], flag[1:]})
	}
	return list, err
}

// editor changes the settings of one kind of file.
type editor interface {
	// stated returns the value of each setting that the file has, by name.
	stated() map[string]string
	// set changes a setting, or adds it beside the first of some others that the file has.
	set(s setting, beside []string) bool
	remove(name string) bool
	String() string
}

const byteOrderMark = "\ufeff"

// edit returns the file with the settings in which two exports differ.
func (f *File) edit(before, after []setting) ([]byte, error) {
	body, marked := strings.CutPrefix(string(f.raw), byteOrderMark)
	crlf := strings.Count(body, "\r\n") == strings.Count(body, "\n")
	if crlf {
		body = strings.ReplaceAll(body, "\r\n", "\n")
	}
	var e editor
	switch f.launch.Kind {
	case launch.Script:
		e = newScript(f.launch, body, after)
	case launch.TOML:
		e = &toml{body}
	default:
		e = &document{body}
	}
	stated, added := e.stated(), ""
	sets, removals := changes(before, after, stated)
	for _, s := range sets {
		if !e.set(s, neighbours(s, after, added, removals)) {
			return nil, f.launch.Errorf(byHand, "there is no place in it for %s", launch.Quote(append([]string{s.key}, s.values...)))
		}
		if _, had := stated[s.name()]; !had {
			added = s.name()
		}
	}
	for _, name := range removals {
		if !e.remove(name) {
			return nil, f.launch.Errorf(byHand, "the plan must do without %s, which is not written in this file as a setting of its own", name)
		}
	}
	edited := []byte(e.String())
	if crlf {
		edited = bytes.ReplaceAll(edited, []byte("\n"), []byte("\r\n"))
	}
	if marked {
		edited = append([]byte(byteOrderMark), edited...)
	}
	return edited, nil
}

const byHand = "If it takes its settings from another file, patch that one. pipec export --plan-only prints them all."

// changes returns what to set and to remove. Settings that make sense only together, such as the ways to give a layout, change as one.
func changes(before, after []setting, stated map[string]string) (sets []setting, removals []string) {
	changed, sections := map[string]bool{}, map[string]bool{}
	for _, s := range slices.Concat(before, after) {
		sections[section(s.name())] = true
		if !slices.ContainsFunc(before, s.equal) || !slices.ContainsFunc(after, s.equal) {
			changed[group(s.name())] = true
		}
	}
	for _, s := range after {
		value, has := stated[s.name()]
		wanted := strings.Join(s.values, " ")
		idle := isOff(wanted) && (isOff(value) || !has && slices.ContainsFunc(before, s.equal))
		if changed[group(s.name())] && !idle && (!has || !sameValue(value, wanted)) {
			sets = append(sets, s)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(stated)) {
		kept := slices.ContainsFunc(after, func(s setting) bool { return s.name() == name })
		if !kept && changed[group(name)] && sections[section(name)] && !isOff(stated[name]) {
			removals = append(removals, name)
		}
	}
	return sets, removals
}

func section(name string) string { return name[:strings.LastIndexByte(name, '.')+1] }

func group(name string) string {
	if first := megatron.PlanGroup(name[len(section(name)):]); first != "" {
		return first
	}
	return name
}

func isOff(value string) bool {
	return slices.Contains([]string{"false", "null", "none"}, strings.ToLower(value))
}

var notation = strings.NewReplacer(" ", "", `"`, "", "'", "")

// sameValue compares values whatever their quotes and letter case. A switch with no value is true.
func sameValue(a, b string) bool {
	plain := func(value string) string {
		if value == "" {
			return "true"
		}
		return notation.Replace(value)
	}
	return strings.EqualFold(plain(a), plain(b))
}

// neighbours lists the settings beside which a new one reads best: those of its group, the one added last, and then the parallel sizes.
func neighbours(s setting, all []setting, added string, leaving []string) []string {
	names := slices.Clone(leaving)
	for _, other := range all {
		names = append(names, other.name())
	}
	slices.Reverse(names) // so that a group keeps its order
	rank := func(name string) int {
		return slices.Index([]bool{
			group(name) == group(s.name()), name == added, strings.Contains(name, "model_parallel_size"), strings.Contains(name, "parallel"),
			!slices.Contains(leaving, name), true,
		}, true)
	}
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
	return names
}
