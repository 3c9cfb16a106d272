package decode

import (
	"math"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

// expertBlock is the rows that a grouped matmul works on for an expert that has fewer. It is the least that Hopper's
// warp-group instruction takes, and the block of DeepGEMM's masked kernel and of the Triton kernel in SGLang and vLLM.
const expertBlock = 64

// pickExperts leaves each grouped matmul the experts that have a token, since the others' weights are not read.
// The devices wait for each other in every layer, so those are the experts of the device that has most.
func pickExperts(c *compilation) {
	moe := c.job.Model.MoE
	if moe == nil {
		return
	}
	chance := float64(moe.TopK) / float64(moe.Experts+moe.ZeroExperts)
	local := graph.Ceil(moe.Experts, c.EP)
	for k, g := range c.graphs {
		tokens := float64(c.requests[k] * c.EP * c.ETP / c.TP) // of the whole expert group
		touched := min(mostTouched(local, c.EP, 1-math.Pow(1-chance, tokens)), tokens*float64(moe.TopK))
		// Spare places hold copies of the busiest experts, so tokens still spread evenly over the devices.
		rows := max(tokens*chance*float64(moe.Experts)/float64(c.EP)*min(c.Skew, float64(c.EP)), touched)
		for i := range g.Ops {
			if op := &g.Ops[i]; op.Kind == ir.GroupedMatmul && op.Weight.Group == ir.ExpertDP {
				resize(op, touched, rows)
			}
		}
	}
}

// resize makes a grouped matmul that of so many experts, with so many rows between them. Both are means over steps.
func resize(op *ir.Op, experts, rows float64) {
	s, bits := &op.Shape, float64(op.OperandBits())
	n, k := float64(s.N), float64(s.K)
	s.Batch, s.M = int(math.Round(experts)), max(int(math.Ceil(rows/experts)), expertBlock)
	op.FLOPs = int64(2 * experts * float64(s.M) * n * k)
	op.Bytes = int64((experts*n*k*bits + rows*(k*bits+n*graph.Half)) / graph.Byte)
}

// mostTouched is the expected count of experts with a token on the device that has most, when each of the
// local ones has a token with some chance. It is at least 1, as every token has an expert.
func mostTouched(local, devices int, chance float64) (mean float64) {
	if chance > 1-1e-9 {
		return float64(local)
	}
	// A device's count is binomial. The most exceeds n unless no device's does.
	logMass, atMost := float64(local)*math.Log1p(-chance), 0.0
	for n := range local {
		atMost += math.Exp(logMass)
		mean += 1 - math.Pow(min(atMost, 1), float64(devices))
		logMass += math.Log(float64(local-n) / float64(n+1) * chance / (1 - chance))
	}
	return max(mean, 1)
}
