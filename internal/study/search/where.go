package search

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Test is a condition that a candidate must meet.
type Test struct{ key, op, value string }

var testForm = regexp.MustCompile(`^\s*([\w.-]+)\s*(<=|>=|==|!=|<|>|=)\s*([^<>=\s].*?)\s*$`)

// ParseTest reads KEY OP VALUE, as in params.total>=690e9.
func ParseTest(arg string) (Test, error) {
	m := testForm.FindStringSubmatch(arg)
	if m == nil {
		return Test{}, fmt.Errorf("--where %s is not a test such as 'params.total>=690e9': a key, one of < <= = != >= >, and a value; quote it from the shell", text.Quote(arg))
	}
	return Test{usualSpelling(m[1]), m[2], m[3]}, nil
}

// Figures that a test can name beside the keys that the search sets.
var (
	jobFigures = map[string]func(*spec.Job) float64{
		"params.total":  func(j *spec.Job) float64 { return float64(j.Model.Params().Total) },
		"params.active": func(j *spec.Job) float64 { return float64(j.Model.Params().Active) },
		"microbatches":  func(j *spec.Job) float64 { return float64(j.Microbatches()) },
	}
	resultFigures = map[string]func(*Figures) float64{
		"step_time_s":       func(f *Figures) float64 { return f.StepTimeS },
		"tokens_per_s":      func(f *Figures) float64 { return f.TokensPerS },
		"mfu":               func(f *Figures) float64 { return f.MFU },
		"peak_memory_bytes": func(f *Figures) float64 { return float64(f.PeakMemoryBytes) },
	}
)

// check refuses a test of something that the search does not know, or against a value it cannot be compared with.
func (t Test) check(keys []string) error {
	figure := jobFigures[t.key] != nil || resultFigures[t.key] != nil || decodeFigures[t.key] != nil
	if !figure && !slices.Contains(keys, t.key) {
		known := slices.Concat(keys, slices.Sorted(maps.Keys(jobFigures)), slices.Sorted(maps.Keys(resultFigures)), slices.Sorted(maps.Keys(decodeFigures)))
		return fmt.Errorf("--where cannot test %s. %s", t.key, text.Choices(t.key, known))
	}
	if _, ok := t.quantity(t.value); !ok && (figure || strings.ContainsAny(t.op, "<>")) {
		return fmt.Errorf("--where compares %s with %s, which is not a number", t.key, text.Quote(t.value))
	}
	if x, _ := t.quantity(t.value); t.key == "mfu" && x > 1 {
		return fmt.Errorf("--where compares mfu with %s, but it is a fraction of 1; write 0.45 or 45%%", text.Quote(t.value))
	}
	return nil
}

// checkWord refuses a word that no candidate has, with which != would leave none out.
func (t Test) checkWord(s space) error {
	k := slices.Index(s.keys(), t.key)
	if _, numeric := t.quantity(t.value); numeric || k < 0 {
		return nil
	}
	words := map[string]bool{}
	for i := range s.size() {
		word := s.values(i)[k]
		words[word] = true
		if text.Fold(word) == text.Fold(t.value) {
			return nil
		}
	}
	return fmt.Errorf("--where compares %s with %s, which no candidate has. %s", t.key, text.Quote(t.value), text.Choices(t.value, slices.Sorted(maps.Keys(words))))
}

// quantity reads a number in the unit that t's key has.
func (t Test) quantity(s string) (float64, bool) {
	if x, err := text.Number(s); err == nil {
		return x, true
	}
	if percent, ok := strings.CutSuffix(s, "%"); ok && t.key == "mfu" {
		x, err := text.Number(percent)
		return x / 100, err == nil
	}
	if x, ok := truth[text.Fold(s)]; ok && t.key == "decode.fits" {
		return x, true
	}
	if strings.Contains(t.key, "memory") || strings.Contains(t.key, "bytes") {
		n, err := units.ParseMemory(s)
		return float64(n), err == nil
	}
	if strings.HasSuffix(t.key, "_time_s") {
		d, err := units.ParseDuration(s)
		return d.Seconds(), err == nil
	}
	if x, err := number(s); err == nil && !strings.HasPrefix(t.key, "params.") {
		return x, true
	}
	if x, err := units.ParseCount(s); err == nil {
		return x, true
	}
	x, err := units.ParseRate(s)
	return x, err == nil
}

func (t Test) holds(order int) bool {
	switch t.op {
	case "!=":
		return order != 0
	case "=", "==":
		return order == 0
	}
	return order == 0 && len(t.op) == 2 || order < 0 && t.op[0] == '<' || order > 0 && t.op[0] == '>'
}

func (t Test) holdsFor(x float64) bool {
	want, _ := t.quantity(t.value)
	return t.holds(cmp.Compare(x, want))
}

// tests is all the conditions of a search.
type tests []Test

func (ts tests) admitValues(s space, i int) bool {
	for _, t := range ts {
		k := slices.Index(s.keys(), t.key)
		if k < 0 {
			continue
		}
		value := s.values(i)[k]
		x, numeric := t.quantity(value)
		if _, ok := t.quantity(t.value); ok && numeric {
			if !t.holdsFor(x) {
				return false
			}
		} else if !t.holds(strings.Compare(text.Fold(value), text.Fold(t.value))) {
			return false
		}
	}
	return true
}

func (ts tests) admitJob(job *spec.Job) bool {
	return !slices.ContainsFunc(ts, func(t Test) bool { return jobFigures[t.key] != nil && !t.holdsFor(jobFigures[t.key](job)) })
}

func (ts tests) admitResult(f *Figures) bool {
	return !slices.ContainsFunc(ts, func(t Test) bool { return resultFigures[t.key] != nil && !t.holdsFor(resultFigures[t.key](f)) })
}
