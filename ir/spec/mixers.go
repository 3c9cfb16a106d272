package spec

// WindowedHeads is what differs in the attention of the windowed layers. A size of 0 is the model's.
type WindowedHeads struct {
	Heads          int  `key:"heads" min:"1" max:"16k" doc:"Query heads."`
	KVHeads        int  `key:"kv_heads" min:"1" max:"16k" doc:"Key and value heads."`
	HeadDim        int  `key:"head_dim" min:"1" max:"64k" doc:"Width of a head."`
	VDim           int  `key:"v_dim" min:"1" max:"64k" doc:"Width of a value head."`
	AttentionSinks bool `key:"attention_sinks" doc:"These layers have sinks."`
}

// KVReuse is the last layers' reuse of the keys and values of an earlier layer, as in Gemma 4.
type KVReuse struct {
	Layers int `key:"layers,short,required" min:"1" max:"4096" doc:"How many layers."`
	FFN    int `key:"ffn" min:"1" max:"4M" doc:"Width of their MLP. The default is model.ffn."`
}

// Indexer picks the keys that a query of sparse attention sees.
type Indexer struct {
	Heads   int `key:"heads,required" min:"1" max:"16k" doc:"Query heads, which share one key."`
	HeadDim int `key:"head_dim,required" min:"1" max:"64k" doc:"Width of a head."`
	TopK    int `key:"top_k,required" min:"1" max:"64M" doc:"Keys that it picks for a query."`
	Pool    int `key:"pool" default:"1" min:"1" max:"64k" doc:"Tokens whose keys it scores as one."`
}

// Compressed is DeepSeek-V4's attention. One head of Model.HeadDim is both the key and
// the value, and each query sees Model.Window keys beside the pooled ones.
type Compressed struct {
	QRank     int `key:"q_rank,required" min:"1" max:"1M" doc:"Width of the compressed queries."`
	OutRank   int `key:"out_rank,required" min:"1" max:"1M" doc:"Width of a group's output."`
	OutGroups int `key:"out_groups,required" min:"1" max:"16k" doc:"Groups of heads in the output projection."`
	CSARatio  int `key:"csa_ratio" default:"4" min:"1" max:"64k" doc:"Tokens to a pooled key in csa layers."`
	HCARatio  int `key:"hca_ratio" default:"128" min:"1" max:"64k" doc:"The same in hca layers."`
}

// DeltaNet is Qwen's gated delta net.
type DeltaNet struct {
	KeyHeads   int `key:"key_heads,required" min:"1" max:"16k" doc:"Query and key heads."`
	ValueHeads int `key:"value_heads,required" min:"1" max:"16k" doc:"Value heads."`
	KeyDim     int `key:"key_dim,required" min:"1" max:"64k" doc:"Width of a key head."`
	ValueDim   int `key:"value_dim,required" min:"1" max:"64k" doc:"Width of a value head."`
	Conv       int `key:"conv" default:"4" min:"1" max:"1k" doc:"Taps of the convolution."`
}

// KDA is Kimi's delta attention: a delta net with a decay for each channel.
type KDA struct {
	Heads     int  `key:"heads,required" min:"1" max:"16k" doc:"Heads."`
	HeadDim   int  `key:"head_dim,required" min:"1" max:"64k" doc:"Width of a head."`
	Conv      int  `key:"conv" default:"4" min:"1" max:"1k" doc:"Taps of the convolution."`
	FullGate  bool `key:"full_gate" doc:"The gate is one matrix, not two of rank head_dim."`
	FullDecay bool `key:"full_decay" doc:"So is the decay."`
}

// Lightning is linear attention with a fixed decay for each head.
type Lightning struct {
	Heads   int  `key:"heads,required" min:"1" max:"16k" doc:"Heads."`
	HeadDim int  `key:"head_dim,required" min:"1" max:"64k" doc:"Width of a head."`
	QKNorm  bool `key:"qk_norm" doc:"A norm over each query and key head."`
}

// Mamba is the Mamba-2 mixer.
type Mamba struct {
	Heads   int  `key:"heads,required" min:"1" max:"16k" doc:"Heads."`
	HeadDim int  `key:"head_dim,required" min:"1" max:"64k" doc:"Width of a head."`
	State   int  `key:"state,required" min:"1" max:"64k" doc:"Width of the state."`
	Groups  int  `key:"groups,required" min:"1" max:"16k" doc:"Groups of heads that share B and C."`
	Conv    int  `key:"conv" default:"4" min:"1" max:"1k" doc:"Taps of the convolution."`
	Chunk   int  `key:"chunk" default:"128" min:"1" max:"64k" doc:"Tokens in a chunk of the scan."`
	NoNorm  bool `key:"no_norm" doc:"The output is gated with no norm."`
}

// Residual is a residual stream that is wider than Model.Hidden.
type Residual struct {
	Kind    string `key:"kind,required" enum:"mhc,hyper,low_rank,attention" doc:"mhc mixes the streams with each other, hyper only reads and writes them, low_rank gates each channel, and attention mixes snapshots."`
	Streams int    `key:"streams" default:"4" min:"1" max:"64" doc:"Streams of width hidden."`
	Rank    int    `key:"rank" min:"1" max:"1M" doc:"Width of low_rank's gate."`
	Block   int    `key:"block" min:"1" max:"4096" doc:"Layers between attention's snapshots."`
	Mean    bool   `key:"mean" doc:"The head takes the streams' mean, not a learned mix."`
}

// Lookup is a set of embedding tables beside the vocabulary's.
type Lookup struct {
	Kind   string   `key:"kind,required" enum:"input,gated,per_layer" doc:"Its rows join the embedding, join some layers through a gate, or feed every layer."`
	Rows   int      `key:"rows,required" min:"1" max:"1G" doc:"Rows of all tables at one place."`
	Width  int      `key:"width,required" min:"1" max:"1M" doc:"Width of a row."`
	Reads  int      `key:"reads" default:"1" min:"1" max:"4096" doc:"Rows that a token reads."`
	Conv   int      `key:"conv" max:"1k" doc:"Taps of a convolution after the gate."`
	Layers LayerSet `key:"layers" doc:"The layers with a gated table."`
}
