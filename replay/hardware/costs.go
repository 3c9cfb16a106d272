package hardware

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

// rule is a rule of a costs file, with its selectors as sets.
type rule struct {
	phases           uint32 // a bit for each ir.Phase
	kind, unit, span string
	shape            *ir.Shape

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
			kind: from.Kind, phases: phaseSets[from.Phase], unit: from.Unit, span: from.Span,
			scale: cmp.Or(from.Scale, 1), latencyScale: cmp.Or(from.LatencyScale, 1),
			fixed: from.Fixed.Seconds(), time: from.Time.Seconds(),
		}
		key := func(field string) string { return fmt.Sprintf("costs.rules.%d.%s", i, field) }
		switch s := from.Shape; {
		case r.kind != "" && !slices.Contains(kindWords(), r.kind):
			return nil, job.Errorf(key("kind"), text.Choices(from.Kind, kindWords()), "there is no kind of op %s", text.Quote(from.Kind))
		case r.unit != "" && ir.ParseUnit(r.unit).Kind == 0 && !slices.Contains(unitClasses, r.unit):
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

func kindWords() []string {
	words := []string{"compute", "vector", "transfer"}
	for k := range ir.Kinds {
		if k.Info().Class != opinfo.Marker {
			words = append(words, k.String())
		}
	}
	return words
}

func isKind(k ir.Kind, selector string) bool {
	switch selector {
	case "compute":
		return k.Computes()
	case "vector":
		return k.Info().Class == opinfo.Vector
	case "transfer":
		return k.Transfers()
	}
	return selector == "" || selector == k.String()
}

// ruleFor returns the first rule that matches an op, or nil. span is empty unless the op is a transfer between devices.
func (m *Model) ruleFor(op *ir.Op, span string) *rule {
	for i := range m.rules {
		r := &m.rules[i]
		if isKind(op.Kind, r.kind) && r.phases&(1<<op.Phase) != 0 && (r.span == "" || r.span == span) &&
			(r.shape == nil || *r.shape == op.Shape) && (r.unit == "" || m.inUnit(op, r.unit)) {
			return r
		}
	}
	return nil
}

func (m *Model) inUnit(op *ir.Op, selector string) bool {
	unit := op.Owner
	if unit.Kind == 0 {
		unit = ir.ParseUnit(op.Unit)
	}
	if selector == "dense" || selector == "moe" {
		return unit.Kind == ir.LayerUnit && m.model.IsMoE(int(unit.Number)) == (selector == "moe")
	}
	return selector == op.Unit || selector == unit.Kind.String()
}

// apply returns the seconds of one piece, from the model's latency and the rest of its time.
func (r *rule) apply(latency, rest float64) float64 {
	if r.time > 0 {
		return r.time
	}
	return r.fixed + r.latencyScale*latency + r.scale*rest
}
