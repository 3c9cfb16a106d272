package hardware

import (
	"testing"
	"time"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

func TestTheSlowestOfManyDevicesSetsThePace(t *testing.T) {
	job, op := jobOn(t, "device: {from: h100, constants: {jitter: 0.02}}"), matmulOp(8192, 8192, 8192)
	one, many := modelOf(t, job, spec.Parallel{}), modelOf(t, job, spec.Parallel{DP: 1024})
	// The mean of the largest of 1,024 normal draws is 3.25 deviations; the asymptote lies a little above.
	within(t, "the slowdown", many.Price(op, 0).Time.Seconds()/one.Price(op, 0).Time.Seconds(), 1+0.02*3.25, 1+0.02*3.8)
}

func TestAHandOffCostsComputeItsWholeTime(t *testing.T) {
	price := func(micros int) ir.Cost {
		job := jobOn(t, "device: {from: h100, constants: {handoff_us: %d}}", micros)
		return modelOf(t, job, spec.Parallel{TP: 8, PP: 2}).Price(&ir.Op{Kind: ir.Send, Group: ir.Pipeline, Peer: 1, Bytes: 32 << 20}, 0)
	}
	free, paid := price(0), price(400)
	within(t, "the added time", float64((paid.Time-free.Time)/time.Microsecond), 399, 400)
	within(t, "the compute lost", (paid.Drag*paid.Time.Seconds()-free.Drag*free.Time.Seconds())/micro, 399, 401)
}

func TestTilesShareTheirMatmulsLaunch(t *testing.T) {
	m, op := modelOf(t, jobOn(t, "device: h100"), spec.Parallel{}), matmulOp(8192, 8192, 8192)
	whole := m.Price(op, 0).Launch
	op.Pieces = tilesInCall
	within(t, "the tiles' launch over the whole's", float64(m.Price(op, 0).Launch)/float64(whole), 0.99, 1.01)
}
