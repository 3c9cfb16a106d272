package ir

import info "github.com/pipec-dev/pipec/internal/model/opinfo"

// Kind is what an op does.
type Kind uint8

// The kinds of op. A new one goes at the end, since the values are released; their order means nothing.
const (
	Matmul        Kind = iota // by a weight
	GroupedMatmul             // by each local expert's weight
	BatchMatmul               // of two activations: attention without flash
	Attention                 // fused; its backward has the same kind and phase Dx
	Softmax
	Dropout
	Norm
	Activation
	Rope
	Add
	Cast // to a narrower type, or any other plain copy
	Route
	Permute
	Unpermute
	Lookup
	Loss
	Adam
	Opaque // work known by its time alone: an abstract or a measured action

	AllReduce
	AllGather
	ReduceScatter
	AllToAll
	Ring // each member passes a message to the next
	Send
	Offload
	Prefetch

	Receive // takes no time: it marks where a Send's tensors arrive
	Sync    // the host waits for the tensors it reads, as it must for an all-to-allv's sizes

	HostAdam         // the optimizer's step on the host's processor, for Shape.N parameters
	Conv             // causal, of each channel apart
	DeltaRule        // a gated delta net's chunked recurrence
	ChannelDeltaRule // the same with a decay for each channel: KDA's
	LinearAttention  // with a fixed decay
	StateScan        // Mamba-2's
	SparseAttention  // each query fetches keys of its own
	IndexScores      // an indexer's, of every earlier key
	TopK
	Mix // a weighted sum of streams, or of neighbouring tokens

	StateStep      // a recurrence's step for one decoded token
	DirectAllToAll // each member writes to all others at once, with no core taken and no exchange of sizes
)

// kinds has a row for each kind. The launches are assumed. They sum to about 70 for a dense layer's forward and
// backward and 200 for a MoE layer's; MindSpeed's trace of Qwen3 has 80 kernels a layer, and DeepSeek's of V3 has 240.
var kinds = [...]info.Info{
	Matmul:        {Name: "matmul", Class: info.Matmul, Price: info.Tiled, Launches: 2, Tiles: true, Backward: info.Weighted},
	GroupedMatmul: {Name: "grouped_matmul", Class: info.Matmul, Price: info.Tiled, Launches: 2, Tiles: true, Backward: info.Weighted},
	BatchMatmul:   {Name: "batch_matmul", Class: info.Matmul, Price: info.Tiled, Launches: 1, Backward: info.Product},
	// Its backward computes the scores again: five matmuls against two.
	Attention:  {Name: "attention", Class: info.Sequence, Price: info.Flash, Launches: 4, Backward: info.Kernel, SavesInputs: true, SavesOutput: true, BackwardWork: 2.5},
	Softmax:    {Name: "softmax", Class: info.Vector, Price: info.Stream, Launches: 1, Work: 5, Backward: info.Kernel, SavesOutput: true, BackwardWork: 1},
	Dropout:    {Name: "dropout", Class: info.Vector, Price: info.Stream, Launches: 1, Work: 2, Backward: info.Kernel, BackwardWork: 1},
	Norm:       {Name: "norm", Class: info.Vector, Price: info.Stream, Launches: 1, Work: 4, Backward: info.Kernel, SavesInputs: true, BackwardWork: 2},
	Activation: {Name: "activation", Class: info.Vector, Price: info.Stream, Launches: 1, Work: 8, Backward: info.Kernel, SavesInputs: true, BackwardWork: 2},
	Rope:       {Name: "rope", Class: info.Vector, Price: info.Stream, Launches: 1, Work: 3, Backward: info.Kernel, BackwardWork: 1},
	Add:        {Name: "add", Class: info.Vector, Price: info.Stream, Launches: 1, Work: 1, Backward: info.Through},
	Cast:       {Name: "cast", Class: info.Vector, Price: info.Stream, Launches: 1, Backward: info.Through},
	Route:      {Name: "route", Class: info.Vector, Price: info.Stream, Launches: 20, Work: 8, Backward: info.Kernel, SavesInputs: true, BackwardWork: 1},
	Permute:    {Name: "permute", Class: info.Vector, Price: info.Scatter, Launches: 4, Backward: info.Kernel, BackwardWork: 1},
	Unpermute:  {Name: "unpermute", Class: info.Vector, Price: info.Scatter, Launches: 4, Work: 2, Backward: info.Kernel, SavesInputs: true, BackwardWork: 2},
	Lookup:     {Name: "lookup", Class: info.Vector, Price: info.Stream, Launches: 1, Backward: info.Table},
	Loss:       {Name: "loss", Class: info.Vector, Price: info.Stream, Launches: 8, Work: 5, Backward: info.Kernel, BackwardWork: 0.2},
	Adam:       {Name: "adam", Class: info.Vector, Price: info.Stream, Launches: 4, Work: 12, Backward: info.None},
	Opaque:     {Name: "opaque", Class: info.Vector, Price: info.Free, Backward: info.None},

	// The scans' backward over their forward is flash-linear-attention's on a GB200, for gdn, gla and retention; Mamba's is assumed.
	DeltaRule:        {Name: "delta_rule", Class: info.Sequence, Price: info.Chunks, Launches: 12, Backward: info.Kernel, SavesInputs: true, BackwardWork: 2.75},
	ChannelDeltaRule: {Name: "channel_delta_rule", Class: info.Sequence, Price: info.Chunks, Launches: 12, Backward: info.Kernel, SavesInputs: true, BackwardWork: 3.3},
	LinearAttention:  {Name: "linear_attention", Class: info.Sequence, Price: info.Chunks, Launches: 6, Backward: info.Kernel, SavesInputs: true, BackwardWork: 2.3},
	StateScan:        {Name: "state_scan", Class: info.Sequence, Price: info.Chunks, Launches: 10, Backward: info.Kernel, SavesInputs: true, BackwardWork: 2.75},
	SparseAttention:  {Name: "sparse_attention", Class: info.Sequence, Price: info.Sparse, Launches: 4, Backward: info.Kernel, SavesInputs: true, SavesOutput: true, BackwardWork: 2.5},
	IndexScores:      {Name: "index_scores", Class: info.Sequence, Price: info.Sparse, Launches: 4, Backward: info.None},
	TopK:             {Name: "top_k", Class: info.Vector, Price: info.Tuned, Launches: 2, Backward: info.None},
	Conv:             {Name: "conv", Class: info.Vector, Price: info.Tuned, Launches: 2, Backward: info.Kernel, SavesInputs: true, BackwardWork: 3},
	Mix:              {Name: "mix", Class: info.Vector, Price: info.Tuned, Launches: 2, Work: 8, Backward: info.Kernel, SavesInputs: true, BackwardWork: 2},

	StateStep:      {Name: "state_step", Class: info.Vector, Price: info.Stream, Launches: 1, Work: 6, Backward: info.None},
	DirectAllToAll: {Name: "direct_all_to_all", Class: info.Transfer, Price: info.Wire, Launches: 2, Backward: info.None},

	AllReduce:     {Name: "all_reduce", Class: info.Transfer, Price: info.Wire, Launches: 2, Backward: info.Through},
	AllGather:     {Name: "all_gather", Class: info.Transfer, Price: info.Wire, Launches: 2, Tiles: true, Backward: info.Reduced},
	ReduceScatter: {Name: "reduce_scatter", Class: info.Transfer, Price: info.Wire, Launches: 2, Tiles: true, Backward: info.Gathered},
	AllToAll:      {Name: "all_to_all", Class: info.Transfer, Price: info.Wire, Launches: 2, Backward: info.Returned},
	Ring:          {Name: "ring", Class: info.Transfer, Price: info.Wire, Launches: 2, Backward: info.Returned},
	Send:          {Name: "send", Class: info.Transfer, Price: info.Wire, Launches: 2, Backward: info.Received},
	Offload:       {Name: "offload", Class: info.Transfer, Price: info.Wire, Launches: 1, Backward: info.None},
	Prefetch:      {Name: "prefetch", Class: info.Transfer, Price: info.Wire, Launches: 1, Backward: info.None},
	HostAdam:      {Name: "host_adam", Class: info.Transfer, Price: info.Host, Backward: info.None},

	Receive: {Name: "receive", Class: info.Marker, Price: info.Free, Backward: info.Sent},
	Sync:    {Name: "sync", Class: info.Marker, Price: info.Wait, Backward: info.None},
}

// Kinds yields every kind of op.
func Kinds(yield func(Kind) bool) {
	for k := range kinds {
		if !yield(Kind(k)) {
			return
		}
	}
}

// Info returns k's row of the table of kinds. It is for pipec's own packages, and its fields may change.
func (k Kind) Info() *info.Info { return &kinds[k] }

func (k Kind) String() string { return kinds[k].Name }

// Computes reports whether ops of this kind are kernels on the compute lane.
func (k Kind) Computes() bool {
	return kinds[k].Class != info.Transfer && kinds[k].Class != info.Marker
}

// Transfers reports whether ops of this kind move data over a link, or run on the host beside such ops.
func (k Kind) Transfers() bool { return kinds[k].Class == info.Transfer }
