package graph

// Recipe is a way to quantize the operands of matmuls. The zero value leaves them in half precision.
type Recipe struct {
	Bits      int
	ScaleBits float64 // for each number: a scale's bits over the numbers that share it
	// Reads is how often a cast reads its input. One that scales by the present maximum must find that first.
	Reads int64
	// Directed says that scales follow rows or blocks, so that the copy for a transposed product is another one.
	Directed bool
	// GathersWide says that the sequence is gathered in half precision, since a share's scales do not hold for the whole.
	GathersWide bool
	// WeightsGatherWide says the same of quantized weights, which then borrow the gradients' buffer.
	WeightsGatherWide bool
}

// Recipes has a row for each value of training.recipe. The blocks and scales are those of
// Transformer Engine (common/recipe at d0067d0), and for rowwise those of torchao.
var Recipes = map[string]Recipe{
	"delayed":    {Bits: 8, Reads: 1},
	"tensorwise": {Bits: 8, Reads: 2},
	"rowwise":    {Bits: 8, Reads: 3, Directed: true, GathersWide: true, WeightsGatherWide: true}, // the columns' maxima take a pass of their own
	"blockwise":  {Bits: 8, ScaleBits: 32.0 / 128, Reads: 1, Directed: true},
	"mxfp8":      {Bits: 8, ScaleBits: 8.0 / 32, Reads: 1, Directed: true, WeightsGatherWide: true},
	"nvfp4":      {Bits: 4, ScaleBits: 8.0 / 16, Reads: 2, Directed: true}, // it has a scale for the tensor too
}

// Numerics is a recipe as some software runs it on some device.
type Numerics struct {
	Recipe
	// Copies is how many a cast writes: two where the product for a gradient needs a transposed one.
	Copies int64
	// CastsWeights says that a weight is cast for every product. Otherwise its copies are made once a step, and kept.
	CastsWeights bool
	Attention    bool // attention's own products are in FP8 too
	Compressed   bool // the input of the experts' activation is saved in FP8, and attention's output in 12 bits
	Dispatch     bool // tokens travel to their experts in FP8, where the dispatcher can do that
}

// Size is the bytes in a quantized copy of n numbers, with its scales.
func (r Recipe) Size(n int64) int64 { return int64(float64(n) * (float64(r.Bits) + r.ScaleBits) / 8) }

// wide is the bytes in half precision of the numbers that a copy in so many bits holds.
func (r Recipe) wide(size int64, bits int) int64 {
	if bits != r.Bits {
		return size * Half / int64(bits)
	}
	return int64(float64(size) * Half / (float64(bits) + r.ScaleBits))
}

// CastBytes is what a cast of n numbers reads and writes.
func (q Numerics) CastBytes(n int64) int64 { return q.Reads*Bytes(n, Half) + q.Copies*q.Size(n) }
