package spec

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
)

// LoRA freezes the model, and trains two thin matrices beside some of its own.
type LoRA struct {
	Rank      int   `key:"rank,short,always" default:"32" min:"1" max:"64k" doc:"The width between an adapter's two matrices."`
	Targets   Words `key:"targets,always" enum:"attention,mlp,moe,qkv,out,up,down" default:"attention, mlp, moe" doc:"The matmuls that get an adapter. qkv and out are those of attention; up and down those of MLPs and experts."`
	PerExpert bool  `key:"per_expert" doc:"Each expert has its own adapters. Otherwise the experts of a device share them, as in Megatron-Bridge."`
}

// Words is some of a key's choices.
type Words []string

func (w *Words) decode(d *decoder, key string, f *field, n *tree.Node) { *w = d.names(key, f, n) }
func (w *Words) encode(*field) *tree.Node                              { return encodeNames(*w) }
func (*Words) schema(f *field) object                                  { return namesSchema(f) }

var loraTargets = map[string]graph.Targets{
	"attention": graph.MixerIn | graph.MixerOut, "mlp": graph.MLPUp | graph.MLPDown, "moe": graph.ExpertUp | graph.ExpertDown,
	"qkv": graph.MixerIn, "out": graph.MixerOut, "up": graph.MLPUp | graph.ExpertUp, "down": graph.MLPDown | graph.ExpertDown,
}

// frozenUnits is what each word of training.freeze covers.
var frozenUnits = map[string][]ir.UnitKind{
	"embedding": {ir.EmbeddingUnit},
	"language":  {ir.EmbeddingUnit, ir.LayerUnit, ir.MTPUnit, ir.HeadUnit},
}

// Tuning says which of the job's weights are trained. It is for pipec's own packages, and its fields may change.
func (j *Job) Tuning() (t graph.Tuning) {
	for _, word := range j.Training.Freeze {
		for _, kind := range frozenUnits[word] {
			t.Frozen |= 1 << kind
		}
	}
	freezes := func(part string) bool {
		tr := &j.Training // with no images, no gradient reaches it
		return j.Model.Vision != nil && (tr.Images == nil || tr.LoRA != nil || slices.Contains(tr.Freeze, "vision") || slices.Contains(tr.Freeze, part))
	}
	t.FrozenEncoder, t.FrozenProjector = freezes("encoder"), freezes("projector")
	if lora := j.Training.LoRA; lora != nil {
		t.Frozen, t.Rank, t.PerExpert = ^uint8(0), lora.Rank, lora.PerExpert
		for _, word := range lora.Targets {
			t.Targets |= loraTargets[word]
		}
	}
	t.FrozenTable = j.Model.TiedEmbeddings && t.Freezes(ir.EmbeddingUnit)
	return t
}

// Trainable counts the parameters that the job trains, those of its MTP layers included.
func (j *Job) Trainable() int64 { return int64(j.trainable(j.Model.runs(), j.Tuning())) }

func (j *Job) trainable(runs []run, t graph.Tuning) (count float64) {
	m := &j.Model
	for _, u := range runs {
		f, n := u.FactsUnder(t), float64(u.count)
		count += n * f.Trained
		if t.Rank > 0 && !t.PerExpert { // every device of an expert group has its own
			count += n * f.TrainedExperts * float64(j.Parallel.ExpertRanks()-1)
		}
		hasTable := u.Kind == ir.EmbeddingUnit || u.Kind == ir.HeadUnit && !m.TiedEmbeddings
		if hasTable && !t.Freezes(u.Kind) {
			count += float64(m.Vocab) * float64(m.Hidden)
		}
	}
	return count
}

func (r *reporter) checkTuning(runs []run) {
	j, lora := r.job, r.job.Training.LoRA
	t := j.Tuning()
	switch {
	case t == graph.Tuning{} || len(r.errs) > 0:
	case lora == nil && j.trainable(runs, t) == 0:
		r.errorf("training.freeze", "Leave something unfrozen, or add training.lora.", "every weight is frozen, so there is nothing to train")
	case lora == nil:
	case j.trainable(runs, t) == 0:
		r.errorf("training.lora.targets", "mlp needs a dense layer, and moe needs experts.", "no layer of the model has a matmul that LoRA targets")
	case r.given("training.lora.targets"):
		for _, word := range lora.Targets {
			t.Targets = loraTargets[word]
			if j.trainable(runs, t) == 0 {
				r.warnf("no-effect", "training.lora.targets: %s has no effect, as no layer of the model has it", word)
			}
		}
	}
}

// unshare gives t copies of what it points to, but for the lengths of its documents, which may be millions.
func (t *Training) unshare() {
	t.Freeze, t.LoRA, t.Documents = slices.Clone(t.Freeze), copyOf(t.LoRA), copyOf(t.Documents)
	if t.LoRA != nil {
		t.LoRA.Targets = slices.Clone(t.LoRA.Targets)
	}
}
