package hardware

import (
	"math"

	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
)

const (
	tera  = 1e12
	micro = 1e-6

	queryBlock   = 128 // queries that fused attention gives to one core
	usualHead    = 128 // the head size at which attention_efficiency holds
	headStep     = 32  // kernels are built for heads that are multiples of this
	smallestTile = 16  // rows or columns of one matrix instruction
)

// Peak returns the device's matrix rate, in FLOP/s, on operands of width bytes.
func (m *Model) Peak(width int) float64 {
	switch {
	case width == 1 && m.device.FP8TFLOPS > 0:
		return m.device.FP8TFLOPS * tera
	case width == 4:
		return m.device.TFLOPS * tera / 2 // as TF32
	}
	return m.device.TFLOPS * tera
}

// kernel returns the seconds that one of an op's pieces takes.
func (m *Model) kernel(op *ir.Op, pieces float64) float64 {
	flops := float64(op.FLOPs) / pieces
	stream := float64(op.Bytes) / pieces / float64(m.device.MemoryBandwidth)
	var work float64
	switch op.Kind.Info().Price {
	case opinfo.Tiled:
		peak, efficiency := m.matrixRate(op)
		arithmetic, traffic := m.throttled(m.matmul(op, flops, peak, efficiency), flops/peak), stream/m.c[memoryEfficiency]
		work = max(arithmetic, traffic) + m.c[memoryExposure]*min(arithmetic, traffic) + m.summing(op, pieces)
	case opinfo.Flash:
		work = max(m.throttled(m.attention(op, flops), flops/m.Peak(2)), stream/m.c[memoryEfficiency])
	case opinfo.Chunks:
		work = m.scan(op, flops, stream)
	case opinfo.Sparse:
		work = m.sparse(op, flops, stream)
	case opinfo.Tuned:
		work = stream / m.tuned(op.Kind)
	case opinfo.Scatter:
		work = stream * m.c[permutePasses] / m.c[scatterEfficiency]
	default:
		work = max(flops/(m.device.VectorTFLOPS*tera), stream*m.passes(op.Kind)/m.c[vectorEfficiency])
	}
	return (m.c[kernelMicros]*micro + work) * m.slowest()
}

// summing returns the time for which a dw's cores wait on its result. Where that is added to
// the sum over micro-batches each tile is read and written, in fp32 if the gradients are.
func (m *Model) summing(op *ir.Op, pieces float64) float64 {
	if op.Phase != ir.Dw {
		return 0
	}
	s := op.Shape
	operands := float64(s.Batch) * float64(s.M+s.N) * float64(s.K) * float64(op.OperandBits()) / 8
	return m.c[sumPasses] * max(float64(op.Bytes)/pieces-operands, 0) / float64(m.device.MemoryBandwidth)
}

// passes is the memory traffic of the software's kernels for a vector op, over that of one fused pass.
func (m *Model) passes(kind ir.Kind) float64 {
	switch kind {
	case ir.Norm, ir.Activation, ir.Rope, ir.Softmax, ir.Dropout:
		return m.c[vectorPasses]
	case ir.Cast:
		return m.c[castPasses]
	case ir.Adam:
		return m.c[optimizerPasses]
	}
	return 1 // it is one kernel in any software, or its bytes count its passes
}

// clockUnder returns the share of their rate that the matrix cores keep under a job's power limit.
func clockUnder(cluster *spec.Cluster, exponent float64) float64 {
	if cluster.PowerLimit == 0 || cluster.Device.Power == 0 {
		return 1
	}
	return math.Pow(min(cluster.PowerLimit/cluster.Device.Power, 1), exponent)
}

// slowest returns how many times longer than the mean the slowest of the job's devices takes.
// They all wait for it. The largest of n normal draws is about √(2 ln n) deviations out.
func (m *Model) slowest() float64 {
	return 1 + m.c[jitter]*math.Sqrt(2*math.Log(float64(m.mapping.places*m.mapping.pp)))
}

// throttled returns a kernel's time at the clock that a training run sustains, from its time in a burst and at the peak rate.
// One that keeps the matrix cores less busy than a large 16-bit matmul draws less power, and so loses less of its clock.
func (m *Model) throttled(burst, atPeak float64) float64 {
	if atPeak <= 0 {
		return 0
	}
	busy := atPeak / (burst * m.c[matmulEfficiency])
	return burst / (m.clock * min(1, m.c[sustainedClock]*math.Pow(busy, -m.c[clockRelief])))
}

// matrixRate returns the peak for op's operands, and the share of it that a large matmul reaches.
func (m *Model) matrixRate(op *ir.Op) (peak, efficiency float64) {
	switch {
	case op.OperandBits() == 4 && m.device.FP4TFLOPS > 0:
		return m.device.FP4TFLOPS * tera, m.c[fp4Efficiency]
	case op.Width == 1 && m.device.FP8TFLOPS > 0:
		return m.Peak(1), m.c[fp8Efficiency] * m.c[matmulRate]
	}
	return m.Peak(max(op.Width, 2)), m.c[matmulEfficiency]
}

// matmul returns the time on the matrix cores. They work on whole tiles, a wave of one
// tile each at a time, so padding and a part-filled last wave both cost.
func (m *Model) matmul(op *ir.Op, flops, peak, efficiency float64) float64 {
	rate := peak * efficiency
	overhead := m.c[tileOverhead] * max(peak/m.Peak(2), 1) // the same time, in steps that are quicker
	if op.Kind == ir.GroupedMatmul && op.Shape.Batch > 1 {
		rate *= m.c[groupedEfficiency] * m.c[groupedRate]
	}
	s, tile := op.Shape, m.device.Tile
	if s.M <= 0 || s.N <= 0 || s.K <= 0 {
		return flops / rate
	}
	rows, fillM := tiles(s.M, tile.M)
	cols, fillN := tiles(s.N, tile.N)
	_, fillK := tiles(s.K, tile.K)
	waves := float64(max(s.Batch, 1)) * rows * cols / float64(m.device.Cores)
	paid := waves + m.c[waveLoss]*(math.Ceil(waves)-waves)
	depth := 1/fillK + overhead/float64(s.K)
	return flops * depth * paid / (rate * fillM * fillN * waves)
}

// tiles returns how many tiles cover n, and how full they are. Below one tile a kernel takes a smaller one.
func tiles(n, tile int) (count, fill float64) {
	size, step := float64(n), float64(tile)
	if n < tile {
		return 1, size / min(step, math.Ceil(size/smallestTile)*smallestTile)
	}
	count = math.Ceil(size / step)
	return count, size / (count * step)
}

// attention returns the time on the matrix cores. Each block of queries pays to start and
// end, which hurts short sequences; and the block that sees the most keys finishes last,
// which hurts when there are few blocks for each core.
func (m *Model) attention(op *ir.Op, flops float64) float64 {
	rate := m.Peak(2) * m.c[attentionEfficiency] * m.c[attentionRate]
	if op.Width == 1 {
		rate *= m.c[fp8AttentionRate]
	}
	perKey := 4.0 // FLOPs for each query, key and element of the head
	if op.Phase == ir.Dx || op.Phase == ir.Backward {
		rate *= m.c[attentionBackward] * m.c[attentionBackwardRate]
		perKey *= op.Kind.Info().BackwardWork
	}
	s := op.Shape
	if s.M <= 0 || s.N <= 0 || s.K <= 0 || flops <= 0 {
		return flops / rate
	}
	// A score's softmax costs the same whatever the head's size, so small heads are slow.
	_, headFill := tiles(s.K, headStep)
	head, softmax := float64(s.K), m.c[softmaxWidth]
	rate *= head / (head/headFill + softmax) * (usualHead + softmax) / usualHead
	batch := float64(max(s.Batch, 1))
	keys := flops / (perKey * batch * float64(s.M) * float64(s.K)) // that the mean query sees
	mostKeys := max(keys, min(2*keys, float64(s.N)))
	blocks, fill := tiles(s.M, queryBlock)
	waves := batch * blocks / float64(m.device.Cores)

	keyTime := flops / (rate * fill * keys * waves) // of one block
	even := waves * (keys + m.c[attentionOverhead]) * keyTime
	longest := (mostKeys + m.c[attentionOverhead]) * keyTime
	return max(even, longest) + m.c[waveLoss]*min(even, longest)/2
}
