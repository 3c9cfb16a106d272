package spec

import (
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/model/layers"
)

// Vision is a vision transformer and the projector that turns its patches into tokens.
type Vision struct {
	Layers       int       `key:"layers,required" min:"1" max:"512" doc:"Encoder layers."`
	Hidden       int       `key:"hidden,required" min:"1" max:"1M" doc:"Their width."`
	Heads        int       `key:"heads,required" min:"1" max:"16k" doc:"Heads."`
	HeadDim      int       `key:"head_dim" min:"1" max:"64k" doc:"Width of a head. The default is hidden / heads."`
	FFN          int       `key:"ffn,required" min:"1" max:"4M" doc:"Width of the MLP."`
	MLP          string    `key:"mlp" enum:"swiglu,gelu" default:"gelu" doc:"As model.mlp."`
	Norm         string    `key:"norm" enum:"rms,layer" default:"layer" doc:"As model.norm."`
	Bias         bool      `key:"bias" default:"true" doc:"Biases on the layers' matrices."`
	QKNorm       bool      `key:"qk_norm" doc:"As model.qk_norm."`
	SandwichNorm bool      `key:"sandwich_norm" doc:"As model.sandwich_norm."`
	Window       int       `key:"window" max:"64M" doc:"Patches in a window of attention; 0 for the whole image."`
	FullLayers   int       `key:"full_layers" max:"512" doc:"How many layers have no window."`
	Patch        int       `key:"patch,required" min:"1" max:"1M" doc:"Values in a patch: channels × frames × pixels."`
	PatchBias    bool      `key:"patch_bias" doc:"A bias on the patches' projection."`
	Positions    int       `key:"positions" max:"64M" doc:"Rows of a learned position table."`
	InputNorm    bool      `key:"input_norm" doc:"A norm before the first layer."`
	Merge        int       `key:"merge" default:"1" min:"1" max:"64k" doc:"Patches that become one token."`
	Projector    Projector `key:"projector" default:"merge,hidden" doc:"Its steps: rms_norm, layer_norm, activation, merge, pool, or a matrix to a width, to hidden or square. A matrix takes +bias or +swiglu."`
	Deepstack    int       `key:"deepstack" max:"64" doc:"More projectors, which read earlier layers and norm after they merge."`
}

// Images is the images in each sequence. Their tokens are part of Training.Seq.
type Images struct {
	PerSequence int `key:"per_sequence,required" min:"1" max:"64k" doc:"Images in a sequence."`
	Patches     int `key:"patches,required" min:"1" max:"1M" doc:"Patches in an image."`
}

// Projector is the steps from a vision encoder's patches to tokens, parted by commas.
type Projector string

const maxProjectorSteps = 32

func (p *Projector) decode(d *decoder, key string, f *field, n *tree.Node) {
	var steps []string
	merges := 0
	d.words(key, n, func(at *tree.Node, word string) {
		word = strings.ToLower(strings.ReplaceAll(word, " ", ""))
		step, ok := layers.ParseStep(word)
		if !ok {
			d.refuse(key, at, f.doc, "%s is not a step of a projector", text.Quote(word))
		}
		if step.Word == "merge" || step.Word == "pool" {
			merges++
		}
		steps = append(steps, word)
	})
	switch {
	case d.failed(key):
	case len(steps) > maxProjectorSteps:
		d.refuse(key, n, "", "%d steps are above the limit of %d", len(steps), maxProjectorSteps)
	case merges != 1:
		d.refuse(key, n, "merge joins patches side by side, and pool takes their mean.", "a projector has one merge or pool, and this has %d", merges)
	default:
		*p = Projector(strings.Join(steps, ","))
	}
}

func (p *Projector) encode(*field) *tree.Node {
	list := tree.ListOf()
	for step := range strings.SplitSeq(string(*p), ",") {
		list.Items = append(list.Items, tree.Plain(step))
	}
	return list
}

func (*Projector) schema(*field) object {
	one := object{"type": []string{"integer", "string"}}
	return anyOf(one, listOf(one))
}
