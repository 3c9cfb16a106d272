package ir

import (
	"cmp"
	"time"

	"github.com/pipec-dev/pipec/internal/model/opinfo"
)

// Op is one kernel or one transfer on one device.
type Op struct {
	Kind  Kind
	Phase Phase
	Unit  string // embedding, layer17, mtp0 or head
	Owner UnitID // the same unit as a value; if it is zero, Unit is read
	Name  string // the module path inside the unit, such as moe/experts/up

	Shape Shape
	Width int   // whole bytes in an element of its operands: 1 for FP8, 2 or 4
	Bits  uint8 // the same in bits, for types such as FP4; if it is 0, Width holds
	FLOPs int64 // executed, before any padding to tiles
	// Bytes is what a kernel reads and writes in memory. For a transfer it is the size
	// as nccl-tests counts it: the whole buffer of a gather, scatter or reduction, all
	// that one member of an all-to-all sends (its own share included), or one message.
	Bytes int64
	// Pieces is the number of equal kernels or transfers, run back to back, that the op
	// stands for (tiles, ring steps), if above 1. Shape describes one; FLOPs and Bytes, all.
	Pieces int

	Group Group // who takes part in a transfer; for a kernel, who sum its input gradient
	Peer  int   // the other pipeline rank, where Group is Pipeline or Twin

	Reads, Writes []TensorID
	Cost          Cost

	// The rest is for the passes; the replay does not read it.

	Place      int     // of its unit among those of the stage
	Scope      Scope   // the part of that unit
	Modules    uint16  // the modules of the job file that it is part of
	Async      bool    // a transfer that later ops do not wait for unless they read from it
	Weight     Weight  // what it multiplies by or looks up in, if anything
	Params     int64   // the weights that it uses, on this device, biases included; 0 if another op's are shared
	ModelFLOPs float64 // its part of the model's FLOPs: no padding, copies, recompute or vector work
	BackBytes  int64   // the Bytes of its backward, where its kind's rule does not give them
}

// Weight describes the weights of an op on one device.
type Weight struct {
	// Count matrices of Rows outputs by Cols inputs. It is 0 for weights that are no matrix, such as a norm's.
	Count, Rows, Cols int32
	Group             Group // who holds copies of them: DP or ExpertDP
	Vocabulary        bool  // the embedding's table, or the head's
	Frozen            bool  // they have no gradient
	Split             Split // how the TP ranks share each matrix
}

// Scope is the part of a unit that an op is in. CUDA graphs capture layers by these, and LoRA picks its targets by them.
type Scope uint8

// The scopes.
const (
	NoScope     Scope = iota
	MixerScope        // any mixer but Mamba
	MambaScope        // its norm and residual included, as for the other sublayers
	MLPScope          // a dense one
	RouterScope       // a MoE sublayer's norm and router
	SharedScope       // its shared experts
	ExpertScope       // the rest of it
	VisionScope       // an encoder and its projectors
)

// Split is the side of a matrix that is cut among the TP ranks.
type Split uint8

// The sides.
const (
	Whole        Split = iota
	SplitOutputs       // a column-parallel matmul's
	SplitInputs        // a row-parallel matmul's
)

// Trains reports whether the op uses weights that have a gradient.
func (o *Op) Trains() bool { return !o.Weight.Frozen && (o.Params > 0 || o.Weight.Count > 0) }

// Size is the number of elements in w's matrices.
func (w Weight) Size() int64 { return int64(w.Count) * int64(w.Rows) * int64(w.Cols) }

// MultipliesByWeight reports whether the op is a matmul by a weight, or its dx or dw.
func (o *Op) MultipliesByWeight() bool { return o.Kind.Info().Backward == opinfo.Weighted }

// OperandBits is the size of an element of the op's operands.
func (o *Op) OperandBits() int { return cmp.Or(int(o.Bits), 8*o.Width) }

// Path is the op's full module path, such as layer17/moe/experts/up.
func (o *Op) Path() string {
	if o.Unit == "" {
		return o.Name
	}
	return o.Unit + "/" + o.Name
}

// Shape is Batch products of an M×K matrix by a K×N one. In a grouped matmul Batch is the
// local experts. In attention it is sequences × heads, M the queries, N the keys and
// K the head size. A vector op has M rows of N elements.
type Shape struct{ Batch, M, N, K int }

// Phase is the part of a step that an op belongs to.
type Phase uint8

// The phases. Only an Opaque op can be a whole Backward.
const (
	Forward Phase = iota
	Backward
	Dx
	Dw
	Recompute
	Update // gradient sync and the optimizer
)

func (p Phase) String() string {
	return [...]string{"forward", "backward", "dx", "dw", "recompute", "update"}[p]
}

// Group names the devices that meet in a transfer.
type Group uint8

// The groups.
const (
	NoGroup  Group = iota
	TP             // share a layer's matrices
	CP             // share a sequence
	EP             // share a layer's experts
	EPInner        // the members of an EP group on one node
	EPOuter        // the members of an EP group at the same place on each of its nodes
	ETP            // share an expert's matrices
	DP             // hold the same dense weights: dp × cp devices
	ExpertDP       // hold the same experts
	Pipeline       // this device and its like on rank Peer: a pipeline send
	Twin           // the same two, summing gradients of weights that both hold
	World          // every device
	Replicas       // under HSDP, hold the same shard; DP and ExpertDP are then the devices that share one copy
)

func (g Group) String() string {
	return [...]string{
		"", "tp", "cp", "ep", "ep_inner", "ep_outer", "etp", "dp", "expert_dp", "pipeline", "twin", "world", "replicas",
	}[g]
}

// Lane is one of a device's streams. Each runs its ops in the order they were issued.
type Lane uint8

// The lanes.
const (
	ComputeLane  Lane = iota
	IntraLane         // a layer's transfers inside the node
	InterLane         // a layer's transfers between nodes
	SendLane          // pipeline sends
	SyncLane          // gradient and weight transfers
	OffloadLane       // copies to the host
	PrefetchLane      // copies from the host
	Lanes             // how many there are
)

func (l Lane) String() string {
	return [...]string{"compute", "intra-node", "inter-node", "send", "grad sync", "offload", "prefetch"}[l]
}

// Cost is what an op takes on the device that runs it.
type Cost struct {
	Lane   Lane
	Time   time.Duration // when it has the device and its links to itself
	Launch time.Duration // of the host; for a Sync, from the tensors' arrival until the host goes on
	// Drag is the share of its speed that compute loses while this transfer runs.
	Drag float64
	// Load is the links a transfer takes. Transfers that meet on one share it max-min fairly.
	Load []Load
	// What the device sends over links inside its node, and between nodes.
	IntraNodeBytes, InterNodeBytes int64
	Measured                       bool // Time rests on a costs file
}

// Load is the share of a link, above 0 and at most 1, that a transfer takes at full speed.
type Load struct {
	Link  Link
	Share float64
}

// Link identifies a link. Those below FirstFabricLink are the device's own; the
// others are numbered densely by the fabric, and are the same for every device.
type Link int32

// A device's own links.
const (
	ScaleUpLink Link = iota
	NICLink
	ToHostLink
	FromHostLink
	FirstFabricLink
)
