package breakdown

import (
	"cmp"

	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/traces"
)

// Peaks knows which of a device's rates applies to each op of a program.
type Peaks struct {
	device *spec.Device
	bits   map[opName]int // of the operands of the ops that run on the matrix cores
}

// opName is what an op of a program and its op in the timeline have in common.
type opName struct{ path, kind, phase string }

// NewPeaks returns the peaks of a program on a device.
func NewPeaks(device *spec.Device, program *ir.Program) *Peaks {
	p, seen := &Peaks{device, map[opName]int{}}, map[*ir.Graph]bool{}
	for _, run := range program.Runs {
		if seen[run.Graph] {
			continue
		}
		seen[run.Graph] = true
		for i := range run.Graph.Ops {
			if op := &run.Graph.Ops[i]; op.Kind.Computes() && op.Kind.Info().Class != opinfo.Vector {
				p.bits[opName{op.Path(), op.Kind.String(), op.Phase.String()}] = op.OperandBits()
			}
		}
	}
	return p
}

// flops is the data sheet's rate for an op, in FLOP/s.
func (p *Peaks) flops(op *traces.Op) float64 {
	d := p.device
	switch bits, matrix := p.bits[opName{op.Name, op.Kind, op.Phase.String()}]; {
	case !matrix:
		return 1e12 * d.VectorTFLOPS
	case bits == 4:
		return 1e12 * cmp.Or(d.FP4TFLOPS, d.FP8TFLOPS, d.TFLOPS)
	case bits == 8:
		return 1e12 * cmp.Or(d.FP8TFLOPS, d.TFLOPS)
	}
	return 1e12 * d.TFLOPS
}
