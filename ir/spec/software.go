package spec

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

// Software is what runs a job's ops. A key that the job leaves out takes the value that
// was usual for that software at that release, so a loaded job has every field set.
type Software struct {
	Name           string             `key:"from,short" enum:"megatron-core,megatron-legacy,mindspeed,mindformers,torchtitan,pytorch" doc:"By default the framework's software, or else the device's usual one."`
	Release        Release            `key:"release" doc:"Year and month, such as 2026-07; by default the newest that pipec knows."`
	Attention      string             `key:"attention" enum:"cudnn,flash2,flash3,sdpa,flex,triton,ck,npu" doc:"The fused attention kernel."`
	Graphs         Graphs             `key:"graphs" enum:"attention,mamba,mlp,router,moe,layer,step" doc:"What CUDA graphs capture: none, the step, each layer, or a list of a layer's parts."`
	Compile        bool               `key:"compile" doc:"torch.compile, which fuses the elementwise ops of a layer."`
	Loss           string             `key:"loss" enum:"fused,unfused,chunked" doc:"The cross-entropy's kernels. chunked never holds all of the logits."`
	LossDType      string             `key:"loss_dtype" enum:"bf16,fp32" doc:"Precision of the softmax that a fused loss keeps for backward."`
	Deterministic  bool               `key:"deterministic" doc:"Only kernels that give the same bits in every run."`
	Buckets        string             `key:"buckets" enum:"layer,stage,flat" doc:"Gradients are reduced after each layer; after a stage's backward, as in Megatron past its first stage; or through one flat copy, as in Megatron of 2021."`
	Sends          string             `key:"sends" enum:"whole,split" doc:"Without sequence parallelism, each tp device sends the next stage the whole activation, or its share."`
	MTPEmbeddings  string             `key:"mtp_embeddings" enum:"table,sent" doc:"The MTP layers' stage has a copy of the embedding table, as in Megatron, or their embeddings are sent down the pipeline, as in Pangu."`
	RoutingWeights string             `key:"routing_weights" enum:"activation,output" doc:"What the router's weights multiply: the experts' activation, or their output, which is then saved and is what swapping probs moves."`
	Allocator      string             `key:"allocator" enum:"caching,expandable" doc:"PyTorch's caching allocator, or one that wastes less, such as its expandable_segments."`
	Constants      map[string]float64 `key:"constants" doc:"Values that replace constants of the software, by name."`
}

// Release is a year and a month, written 2026-07, so that releases compare as strings.
type Release string

// Graphs is the set of parts of a step that CUDA graphs capture.
type Graphs uint8

// The scopes of CUDA graphs, in the order of the key's choices.
const (
	GraphAttention Graphs = 1 << iota
	GraphMamba
	GraphMLP
	GraphRouter
	GraphMoE
	GraphLayer
	GraphStep
)

// Covers reports whether the graphs capture a scope, alone or as part of a wider one.
func (g Graphs) Covers(scope Graphs) bool {
	return g&(scope|GraphStep) != 0 || g&GraphLayer != 0 && scope != GraphStep || g&GraphMoE != 0 && scope == GraphRouter
}

// FixedExpertSizes reports whether the host knows beforehand how many tokens each expert's buffer holds.
// A graph cannot wait for the host, so its experts have buffers of a fixed size and read their counts on the device.
func (j *Job) FixedExpertSizes() bool {
	return j.Training.Routing.Capacity > 0 || j.Software.Graphs&(GraphMoE|GraphStep) != 0
}

// OneBucket reports whether a stage's gradients are reduced only after its whole backward.
func (s *Software) OneBucket(stage int) bool {
	return s.Buckets == "flat" || s.Buckets == "stage" && stage > 0
}

// Framework is the value of a job's framework key that stands for this software.
func (s *Software) Framework() string {
	if preset, _ := presetTree("software", s.Name); preset != nil {
		return preset.Get("framework").Text
	}
	return "any"
}

// usualSoftware names the software of a job that does not: the device's usual one, unless
// the framework is another's.
func (j *Job) usualSoftware() (name, origin string) {
	ofFamily := map[string]string{"ascend": "mindspeed", "volta": "megatron-legacy"}
	ofFramework := map[string]string{"megatron": "megatron-core", "mindspeed": "mindspeed", "mindformers": "mindformers", "torch": "torchtitan"}
	usual := Software{Name: cmp.Or(ofFamily[j.Cluster.Device.Family], "megatron-core")}
	if own := ofFramework[j.Framework]; own != "" && usual.Framework() != j.Framework {
		return own, "the framework's"
	}
	return usual.Name, "the device's usual one"
}

// usualKeys returns what the preset of a job's software says of a release. With no release it takes the newest.
func (j *Job) usualKeys(release Release) Software {
	name, family := j.Software.Name, j.Cluster.Device.Family
	preset, _ := presetTree("software", name) // a test parses every preset
	s := Software{Name: name, LossDType: "bf16", Allocator: "caching", Release: cmp.Or(release, Release(preset.Get("newest").Text))}
	for i, changes := range preset.Get("releases").Items {
		if i > 0 && Release(changes.Key) > s.Release {
			break
		}
		for _, word := range s.words() {
			if n := changes.Get(word.key); n != nil {
				*word.value = n.Text
			}
		}
		if n := changes.Get("compiled_loss"); n != nil && j.Software.Compile {
			s.Loss = n.Text
		}
	}
	if !j.Training.FusedKernels {
		s.Loss = "unfused"
	}
	if slices.ContainsFunc(j.Passes.Swap.Value, func(m Modules) bool { return m&Probs != 0 }) {
		s.RoutingWeights = "output" // or there would be nothing to swap
	}
	switch {
	case family == "ascend":
		s.Attention = "npu"
	case strings.HasPrefix(family, "cdna") && s.Attention != "sdpa":
		s.Attention = "ck"
	case s.Attention == "npu" || s.Attention == "cudnn" && (family == "ampere" || family == "volta"):
		s.Attention = "flash2"
	}
	return s
}

type softwareWord struct {
	key   string
	value *string
}

// words lists the keys whose usual values depend on the release.
func (s *Software) words() []softwareWord {
	return []softwareWord{{"attention", &s.Attention}, {"loss", &s.Loss}, {"loss_dtype", &s.LossDType}, {"buckets", &s.Buckets}, {"sends", &s.Sends},
		{"mtp_embeddings", &s.MTPEmbeddings}, {"routing_weights", &s.RoutingWeights}, {"allocator", &s.Allocator}}
}

func (d *decoder) resolveSoftware() {
	s, origin := &d.job.Software, ""
	if s.Name == "" {
		s.Name, origin = d.job.usualSoftware()
		origin += "; "
	}
	usual := d.job.usualKeys(s.Release)
	var taken []string
	if s.Release == "" {
		s.Release, taken = usual.Release, append(taken, "release "+string(usual.Release))
	}
	idle := map[string]bool{
		"mtp_embeddings": d.job.Model.MTPLayers == 0, "routing_weights": d.job.Model.MoE == nil, "allocator": d.job.Cluster.Device.Reserve > 0,
		"loss_dtype": cmp.Or(s.Loss, usual.Loss) != "fused", "sends": d.job.Parallel.SequenceParallel || d.job.Parallel.TP == 1,
	}
	for i, word := range s.words() {
		if *word.value == "" {
			*word.value = *usual.words()[i].value
			if !idle[word.key] {
				taken = append(taken, word.key+" "+*word.value)
			}
		}
	}
	if len(taken) > 0 || origin != "" {
		d.inferf("software", s.Name, strings.TrimSuffix(origin+strings.Join(taken, ", "), "; "))
	}
	if family := d.job.Cluster.Device.Family; family != "" && (family == "ascend") != (s.Attention == "npu") {
		d.errorf(d.blame("software.attention", "cluster.device"), "Leave software.attention out to get the device's usual kernel.",
			"the attention kernel %s does not run on %s", s.Attention, d.job.Cluster.Device.Name)
	}
}

// forgetUsualSoftware clears the keys that loading would fill in the same way.
func (j *Job) forgetUsualSoftware() {
	s := &j.Software
	if !slices.Contains(presetNames("software"), s.Name) {
		return
	}
	usual := j.usualKeys(s.Release)
	for i, word := range s.words() {
		if *word.value == *usual.words()[i].value {
			*word.value = ""
		}
	}
	if s.Release == j.usualKeys("").Release {
		s.Release = ""
	}
	if name, _ := j.usualSoftware(); reflect.DeepEqual(*s, Software{Name: name}) {
		s.Name = ""
	}
}

func (r *Release) decode(d *decoder, key string, _ *field, n *tree.Node) {
	month, err := time.Parse("2006-1", strings.TrimSpace(n.Text))
	if err != nil {
		d.refuse(key, n, "Give the year and the month of the release, not its version: 2026-07.", "%s is not a year and a month", text.Quote(n.Text))
		return
	}
	*r = Release(fmt.Sprintf("%04d-%02d", month.Year(), month.Month()))
}

func (r *Release) encode(*field) *tree.Node { return tree.String(string(*r)) }

func (*Release) schema(*field) object { return object{"type": "string", "pattern": `^\d{4}-\d\d?$`} }

func (g *Graphs) decode(d *decoder, key string, f *field, n *tree.Node) {
	for _, name := range d.names(key, f, n) {
		*g |= 1 << slices.Index(f.enum, name)
	}
}

func (g *Graphs) encode(f *field) *tree.Node {
	var names []string
	for i, name := range f.enum {
		if *g&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	if *g == GraphLayer || *g == GraphStep {
		return tree.Plain(names[0])
	}
	return encodeNames(names)
}

func (*Graphs) schema(f *field) object { return namesSchema(f) }
