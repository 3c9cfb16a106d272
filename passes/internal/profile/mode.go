package profile

import "github.com/pipec-dev/pipec/ir/spec"

// Mode is the choices that hold for every stage alike.
type Mode struct {
	Dispatch  string
	Overlap   spec.Overlap
	Split     bool // dw ops may run late
	Splits    bool // the schedule has them as actions of their own
	HostOrder bool
}

// Option is what one layer recomputes and swaps.
type Option struct{ Recompute, Swap spec.Modules }

// Apply fixes the passes that m decides.
func (m Mode) Apply(to *spec.Passes) {
	to.Overlap, to.SplitBackward, to.HostOrder = spec.Fixed(m.Overlap), spec.Fixed(m.Split), spec.Fixed(m.HostOrder)
	to.Dispatch = spec.Fixed(m.Dispatch)
}

// ModeOf reads a mode off passes that are all fixed.
func ModeOf(p *spec.Passes, splits bool) Mode {
	return Mode{Dispatch: p.Dispatch.Value, Overlap: p.Overlap.Value, Split: p.SplitBackward.Value, Splits: splits, HostOrder: p.HostOrder.Value}
}
