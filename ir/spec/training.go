package spec

// Training is the batch and the numerics.
type Training struct {
	Seq             int        `key:"seq,required" min:"1" max:"64M" doc:"Tokens in a sequence. With documents, the most that one may hold."`
	GlobalBatch     int        `key:"global_batch,required" min:"1" max:"64M" doc:"Sequences in a step."`
	MicroBatch      int        `key:"micro_batch,always" default:"1" min:"1" max:"64k" doc:"Sequences in a micro-batch."`
	DType           string     `key:"dtype,always" enum:"bf16,fp16,fp8,fp4" default:"bf16" doc:"Precision of the matmuls."`
	Recipe          string     `key:"recipe" enum:"delayed,tensorwise,rowwise,blockwise,mxfp8,nvfp4" doc:"How fp8 or fp4 is scaled. The default is delayed, tensorwise under torchtitan, and nvfp4 for fp4."`
	QuantizedParams bool       `key:"quantized_params" doc:"The matmuls' weights are kept and gathered in that type alone."`
	FP8Attention    bool       `key:"fp8_attention" doc:"Attention's own products are in FP8 too."`
	CompressedSaves bool       `key:"compressed_saves" doc:"As in DeepSeek-V3, backward keeps the input of the experts' activation in FP8, and attention's output in 12 bits."`
	GradDType       string     `key:"grad_dtype,always" enum:"fp32,bf16,fp16" default:"fp32" doc:"Precision in which gradients are accumulated and reduced."`
	FlashAttention  bool       `key:"flash_attention,always" default:"true" doc:"Attention never stores its score matrix."`
	FusedKernels    bool       `key:"fused_kernels,always" default:"true" doc:"Fused permute, unpermute and gradient accumulation."`
	Dropout         bool       `key:"dropout,always" doc:"Dropout, with the masks that it stores."`
	Optimizer       Optimizer  `key:"optimizer,always" doc:"adam, muon, or a mapping."`
	OptimizerSync   string     `key:"optimizer_sync,always" enum:"barrier,post-validate" default:"barrier" doc:"With post-validate a rank starts its next step without waiting for the others."`
	Tokens          float64    `key:"tokens" max:"1e18" doc:"Tokens in the whole run, such as 13T. The report then adds days and device-hours."`
	Documents       *Documents `key:"documents" doc:"The lengths packed into each sequence: one length, a list, a file with one a line, or a log-normal draw."`
	Packing         string     `key:"packing" enum:"first-fit,balanced" default:"first-fit" doc:"With balanced, documents are dealt and micro-batches ordered so that the slowest replica ends soonest."`
	LoRA            *LoRA      `key:"lora" doc:"Freeze the model and train adapters: their rank, or a mapping."`
	Freeze          Words      `key:"freeze" enum:"embedding,language,vision,encoder,projector" doc:"The parts of the model that are not trained. vision is its encoder and its projector."`
	Routing         Routing    `key:"routing" doc:"How unevenly tokens reach experts."`
	Images          *Images    `key:"images" doc:"The images in each sequence. Without them a vision encoder is held but not run."`
}

// Optimizer is Adam or Muon, with its state.
type Optimizer struct {
	Kind       string `key:"kind,short,always" enum:"adam,muon" default:"adam" doc:"Adam or AdamW; or Muon for the matrices, with Adam for the vocabulary and the rest."`
	Master     string `key:"master" enum:"fp32,remainder,none" default:"fp32" doc:"The optimizer's copy of a weight: whole, only the 16 bits that bf16 lacks, or none."`
	StateDType string `key:"state_dtype" enum:"fp32,bf16,fp16,fp8" default:"fp32" doc:"Precision of the two moments."`
	Offload    bool   `key:"offload" doc:"Adam's state lives on the host."`

	OffloadShare float64 `key:"offload_share" default:"1" max:"1" doc:"The share of the parameters whose state is offloaded. Giving it turns offload on."`
	StepOn       string  `key:"step_on,inferred" enum:"cpu,device" doc:"Where offloaded state is stepped. The default is cpu, but device under MindSpeed and MindFormers."`
	CPURate      float64 `key:"cpu_rate" min:"1e6" max:"1e12" doc:"Parameters that the host steps in a second for each device. The default is 650M."`
	MuonTP       string  `key:"muon_tp" enum:"blockwise,duplicated,distributed" default:"blockwise" doc:"Under tp, Muon works on each device's block, on a gathered copy, or on the blocks with a shared Gram matrix."`
}

// Routing says how unevenly tokens reach experts.
type Routing struct {
	Skew      float64   `key:"skew" default:"1" min:"1" max:"64k" doc:"The busiest device's tokens over the mean."`
	Counts    []float64 `key:"counts" max:"1e18" doc:"Measured tokens for each expert, instead of skew."`
	Capacity  float64   `key:"capacity" max:"64k" doc:"Drop and pad at this multiple of the mean; 0 is dropless."`
	Placement string    `key:"placement" enum:"contiguous,balanced" default:"contiguous" doc:"With balanced, experts are dealt so as to even out the devices."`
	LossScope string    `key:"loss_scope" enum:"sequence,micro_batch,ep_group,dp_group" default:"micro_batch" doc:"The tokens that the balancing loss is taken over. A group sums its counts in every MoE layer."`
}
