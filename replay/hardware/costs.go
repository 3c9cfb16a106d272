package hardware

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// rule is a rule of a costs file, with its selectors as sets.
type rule struct {
	kinds, phases uint32 // a bit for each ir.Kind and ir.Phase
	unit, span    string
	shape         *ir.Shape

	scale, latencyScale float64
	fixed, time         float64 // seconds
}

var phaseSets = map[string]uint32{
	"":         1<<32 - 1,
	"forward":  1<<ir.Forward | 1<<ir.Recompute,
	"backward": 1<<ir.Backward | 1<<ir.Dx | 1<<ir.Dw,
	"dx":       1 << ir.Dx,
	"dw":       1 << ir.Dw,
	"update":   1 << ir.Update,
}

var unitClasses = []string{"embedding", "head", "mtp", "layer", "dense", "moe"}

func rulesOf(job *spec.Job) ([]rule, error) {
	if job.Costs == nil {
		return nil, nil
	}
	rules := make([]rule, len(job.Costs.Rules))
	for i, from := range job.Costs.Rules {
		r := rule{
			kinds: kindSet(from.Kind), phases: phaseSets[from.Phase], unit: from.Unit, span: from.Span,
			scale: cmp.Or(from.Scale, 1), latencyScale: cmp.Or(from.LatencyScale, 1),
			fixed: from.Fixed.Seconds(), time: from.Time.Seconds(),
		}
		key := func(field string) string { return fmt.Sprintf("costs.rules.%d.%s", i, field) }
		switch s := from.Shape; {
		case r.kinds == 0:
			return nil, job.Errorf(key("kind"), text.Choices(from.Kind, kindWords()), "there is no kind of op %s", text.Quote(from.Kind))
		case !knownUnit(r.unit):
			return nil, job.Errorf(key("unit"), text.Choices(r.unit, unitClasses), "there is no unit %s", text.Quote(r.unit))
		case len(s) == 4:
			r.shape = &ir.Shape{Batch: s[0], M: s[1], N: s[2], K: s[3]}
		case len(s) > 0:
			return nil, job.Errorf(key("shape"), "Write [batch, m, n, k].", "a shape has four numbers, and this has %d", len(s))
		case r.time > 0:
			return nil, job.Errorf(key("time"), "Give its shape, or use scale.", "a time holds for one shape, and this rule has none")
		}
		rules[i] = r
	}
	return rules, nil
}

func knownUnit(unit string) bool {
	_, layer := numbered(unit, "layer")
	_, mtp := numbered(unit, "mtp")
	return unit == "" || layer || mtp || slices.Contains(unitClasses, unit)
}

// numbered returns the 17 of layer17.
func numbered(unit, prefix string) (int, bool) {
	digits, ok := strings.CutPrefix(unit, prefix)
	if !ok || digits == "" {
		return 0, false
	}
	n, err := strconv.Atoi(digits)
	return n, err == nil
}

func kindWords() []string {
	words := []string{"compute", "vector", "transfer"}
	for k := ir.Matmul; k <= ir.Prefetch; k++ {
		words = append(words, k.String())
	}
	return words
}

func kindSet(word string) (set uint32) {
	for k := ir.Matmul; k <= ir.Prefetch; k++ {
		if word == "" || word == k.String() || word == "transfer" && k.Transfers() ||
			k.Computes() && (word == "compute" || word == "vector" && k > ir.Attention) {
			set |= 1 << k
		}
	}
	return set
}

// ruleFor returns the first rule that matches an op, or nil. span is empty unless the op is a transfer between devices.
func (m *Model) ruleFor(op *ir.Op, span string) *rule {
	for i := range m.rules {
		r := &m.rules[i]
		if r.kinds&(1<<op.Kind) != 0 && r.phases&(1<<op.Phase) != 0 && (r.span == "" || r.span == span) &&
			(r.shape == nil || *r.shape == op.Shape) && (r.unit == "" || m.inUnit(op.Unit, r.unit)) {
			return r
		}
	}
	return nil
}

func (m *Model) inUnit(unit, selector string) bool {
	switch selector {
	case "layer", "mtp":
		return strings.HasPrefix(unit, selector)
	case "dense", "moe":
		n, ok := numbered(unit, "layer")
		dense := m.moe == nil || n < m.moe.DenseLayers || slices.Contains(m.moe.AlsoDense, n)
		return ok && dense == (selector == "dense")
	}
	return unit == selector
}

// apply returns the seconds of one piece, from the model's latency and the rest of its time.
func (r *rule) apply(latency, rest float64) float64 {
	if r.time > 0 {
		return r.time
	}
	return r.fixed + r.latencyScale*latency + r.scale*rest
}
