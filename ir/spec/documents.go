package spec

import (
	"iter"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/documents"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// Documents is the lengths of the documents that are packed into sequences: a list, or else a log-normal draw.
type Documents struct {
	Lengths []int // in the data loader's order; a step that needs more starts again from the first

	Median int     `key:"median,required" min:"1" max:"1G" doc:"Half of the drawn documents are shorter than this."`
	Sigma  float64 `key:"sigma,always" default:"1" max:"8" doc:"The standard deviation of the logarithm of their lengths."`
	Seed   int64   `key:"seed,always" default:"1" doc:"Seeds the draw. Another seed is another step of the run."`
}

// drawn is Documents as a mapping writes it.
type drawn Documents

const (
	maxDocuments = 1 << 22 // in a step
	// mostListed is how many lengths are written as a YAML list. More go in one string, as a file's values are limited.
	mostListed = 64
)

var lengthField = &field{min: 1, max: documents.Longest}

func (docs *Documents) decode(d *decoder, key string, _ *field, n *tree.Node) {
	_, notNumber := units.ParseCount(n.Text)
	switch {
	case n.Kind == tree.Map:
		d.section(reflect.ValueOf((*drawn)(docs)).Elem(), key, n)
	case n.Kind == tree.List && len(n.Items) == 0:
		d.refuse(key, n, "Leave the key out for one document in each sequence.", "the list is empty")
	case n.Kind == tree.List:
		d.into(&docs.Lengths, key, lengthField, n)
	case notNumber == nil:
		docs.Lengths = make([]int, 1)
		d.into(&docs.Lengths[0], key, lengthField, n)
	default:
		docs.read(d, key, n)
	}
}

// read takes the lengths from the file that n names, or from n itself if it lists them.
func (docs *Documents) read(d *decoder, key string, n *tree.Node) {
	parse := func(name string, data []byte) (*[]int, error) {
		lengths, err := documents.Read(name, data)
		return &lengths, err
	}
	var lengths *[]int
	var err error
	if strings.Trim(n.Text, "0123456789, ") == "" {
		lengths, err = parse(key, []byte(n.Text))
	} else {
		lengths, err = readOnce(d, d.locate(n), parse)
	}
	if err != nil {
		d.include(key, n, err)
		return
	}
	docs.Lengths = *lengths
}

func (docs *Documents) encode(*field) *tree.Node {
	switch n := len(docs.Lengths); {
	case n == 0:
		return encodeSection(reflect.ValueOf((*drawn)(docs)).Elem(), "")
	case n == 1:
		return tree.Plain(docs.Lengths[0])
	case n <= mostListed:
		return encodeValue(reflect.ValueOf(&docs.Lengths).Elem(), lengthField)
	}
	var list []byte
	for _, length := range docs.Lengths {
		list = append(strconv.AppendInt(list, int64(length), 10), ", "...)
	}
	return tree.String(string(list[:len(list)-2]))
}

func (*Documents) schema(*field) object {
	length := schemaOf(reflect.TypeFor[int](), lengthField)
	return anyOf(length, listOf(length), object{"type": "string"}, sectionSchema(reflect.TypeFor[drawn](), &field{}))
}

func (docs *Documents) stream() iter.Seq[int] {
	if len(docs.Lengths) > 0 {
		return documents.Cycle(docs.Lengths)
	}
	return documents.Draw(docs.Median, docs.Sigma, docs.Seed)
}

// mean is the mean length, which for a draw is that of its distribution.
func (docs *Documents) mean() float64 {
	if len(docs.Lengths) == 0 {
		return float64(docs.Median) * math.Exp(docs.Sigma*docs.Sigma/2)
	}
	sum := 0.0
	for _, length := range docs.Lengths {
		sum += float64(length)
	}
	return sum / float64(len(docs.Lengths))
}

// stepKey is all that the documents of a step depend on.
type stepKey struct {
	seq, batch, count, median int
	first                     *int
	sigma                     float64
	seed                      int64
}

// step packs the job's documents, once for all the jobs that were made from one file.
func (j *Job) step() *documents.Step {
	t, docs := &j.Training, j.Training.Documents
	if j.origin == nil {
		return documents.FirstFit(docs.stream(), t.Seq, t.GlobalBatch)
	}
	key := stepKey{t.Seq, t.GlobalBatch, len(docs.Lengths), docs.Median, nil, docs.Sigma, docs.Seed}
	if len(docs.Lengths) > 0 {
		key.first = &docs.Lengths[0]
	}
	step, ok := j.origin.files.Load(key)
	if !ok {
		step, _ = j.origin.files.LoadOrStore(key, documents.FirstFit(docs.stream(), t.Seq, t.GlobalBatch))
	}
	return step.(*documents.Step)
}

// Sequences returns the lengths of the documents that first-fit packing puts in each sequence
// of a step, or nil if the job has no documents. The caller must not change them.
func (j *Job) Sequences() [][]int {
	if j.Training.Documents == nil {
		return nil
	}
	return j.step().Sequences
}

// StepTokens is the real tokens in a step, without padding.
func (j *Job) StepTokens() int64 {
	if j.Training.Documents == nil {
		return int64(j.Training.GlobalBatch) * int64(j.Training.Seq)
	}
	return j.step().Tokens
}

func (r *reporter) checkDocuments() {
	t, docs := &r.job.Training, r.job.Training.Documents
	switch {
	case docs == nil && t.Packing == "balanced":
		r.noEffect("training.packing", " without training.documents")
	case docs == nil || len(r.errs) > 0:
	case len(docs.Lengths) == 0 && docs.Median < 1 || len(docs.Lengths) > 0 && slices.Min(docs.Lengths) < 1:
		r.errorf("training.documents", "", "a document must have at least one token")
	case float64(t.GlobalBatch)*max(1, float64(t.Seq)/docs.mean()) > maxDocuments:
		r.errorf("training.documents", "global_batch counts packed sequences. Lower it, or give longer documents.",
			"%s sequences of %s tokens hold more than the limit of %s documents of %.0f tokens", units.Int(t.GlobalBatch), units.Int(t.Seq), units.Int(maxDocuments), docs.mean())
	}
}

// explainDocuments warns of lengths that the step does not take as they were given.
func (r *reporter) explainDocuments() {
	docs, seq := r.job.Training.Documents, r.job.Training.Seq
	if docs == nil || len(r.errs) > 0 {
		return
	}
	step := r.job.step()
	if len(docs.Lengths) == 0 && step.Cut > 0 {
		r.inferf("training.documents", units.Counted(step.Cut, "drawn length")+" over seq", "each is cut into pieces of seq and a rest")
	}
	over := slices.DeleteFunc(slices.Clone(docs.Lengths), func(length int) bool { return length <= seq })
	if len(over) > 0 {
		r.warnf("long-documents", "training.documents has %s over seq %d, up to %d: each is cut into pieces of seq and a rest; shorten them if the trainer truncates",
			units.Counted(len(over), "length"), seq, slices.Max(over)).About("training.documents")
	}
	if step.Taken >= len(docs.Lengths) {
		return
	}
	const unlike = 1.25
	first, all := meanOverTokens(docs.Lengths[:step.Taken], seq), meanOverTokens(docs.Lengths, seq)
	if max(first/all, all/first) > unlike {
		r.warnf("unlike-step", "the step takes the first %s of %s lengths, where the mean token's document has %.0f tokens, against %.0f in all: shuffle them if they are sorted, and try other stretches",
			units.Int(step.Taken), units.Int(len(docs.Lengths)), first, all).About("training.documents")
	}
}

// meanOverTokens is the length of the mean token's document, once those over seq are cut. Attention's cost follows it.
func meanOverTokens(lengths []int, seq int) float64 {
	var squares, tokens float64
	for _, length := range lengths {
		rest := float64(length % seq)
		squares += (float64(length)-rest)*float64(seq) + rest*rest
		tokens += float64(length)
	}
	return squares / tokens
}
