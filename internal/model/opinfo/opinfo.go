// Package opinfo names the columns of the table of op kinds, which is in ir/kinds.go.
package opinfo

// Info is all that is known of a kind of op.
type Info struct {
	Name  string
	Class Class
	Price Price
	// Launches is the host's work to issue one, in launches of a plain kernel: the framework's
	// own kernels for it, and the checks and buffers round a library's.
	Launches float64
	Tiles    bool  // pieces of it are tiles, which share one call
	Work     int64 // FLOPs for each element of a vector op, by a count of its formula

	Backward Backward
	// For the rule Kernel: what its backward reads beside the output's gradient and any masks,
	// indices and statistics, and its FLOPs over the forward's.
	SavesInputs, SavesOutput bool
	BackwardWork             float64
}

// Class is the part of a device that runs an op.
type Class uint8

// The classes.
const (
	Matmul   Class = iota + 1
	Sequence       // a fused kernel that mixes the tokens of a sequence, as attention does
	Vector
	Transfer
	Marker // takes no time on the device
)

// Price names the formula in replay/hardware that gives an op's time.
type Price uint8

// The formulas.
const (
	Free    Price = iota + 1 // the op brings its own time, or takes none
	Tiled                    // waves of tiles on the matrix cores
	Flash                    // blocks of queries over their keys
	Stream                   // one pass over memory
	Scatter                  // rows moved by an index
	Wire                     // bytes over links
	Wait                     // the host's round trip
	Host                     // work on the host's processor
	Chunks                   // a recurrence, chunk after chunk
	Sparse                   // an indexer, or attention over the keys that it picks
	Tuned                    // one pass over memory, by a kernel that no software splits
)

// Backward names the rule in internal/model/graph that derives an op's gradient.
type Backward uint8

// The rules.
const (
	None     Backward = iota + 1 // the op is never on the path of a gradient
	Through                      // the gradient passes through unchanged
	Kernel                       // one kernel of the same kind
	Weighted                     // a dx and a dw
	Product                      // a product for each operand
	Table                        // a dw alone
	Gathered                     // an all-gather
	Reduced                      // a reduce-scatter
	Returned                     // the same transfer, the other way
	Received                     // from the next stage
	Sent                         // to the stage before
)

// LaunchQueue is how many ops a host can be ahead of its device. CUDA's launch queue holds 1024.
const LaunchQueue = 1024
