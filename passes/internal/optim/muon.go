package optim

import (
	"cmp"
	"math"
	"slices"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/lower"
)

const (
	newtonSchulzSteps = 5
	muonState         = 2 * single // a master copy and one momentum
)

// matrices is the equal trained matrices of one matmul. Muon steps each whole, on one device.
type matrices struct {
	ir.Weight
	// How many of them fall to the device with the most work, and to the one with the most state, once they are dealt.
	slowest, fullest float64
}

func isMuon(job *spec.Job) bool { return job.Training.Optimizer.Kind == "muon" }

// size is the elements of one matrix.
func (m *matrices) size() int64 { return int64(m.Rows) * int64(m.Cols) }

// shape is the short side and the long side of the matrix that Newton-Schulz iterates on.
// Under TP that is the device's own block, unless the mode joins the blocks.
func (m *matrices) shape(job *spec.Job) (short, long int) {
	rows, cols, mode, tp := int(m.Rows), int(m.Cols), job.Training.Optimizer.MuonTP, job.Parallel.TP
	switch {
	case m.Split == ir.Whole || tp == 1:
	case mode == "duplicated" && m.Split == ir.SplitOutputs:
		rows *= tp
	case mode == "duplicated":
		cols *= tp
	case mode == "distributed" && m.Split == ir.SplitOutputs: // the Gram matrix is over the side that every rank has whole
		return cols, rows
	case mode == "distributed":
		return rows, cols
	}
	return min(rows, cols), max(rows, cols)
}

// work is the FLOPs of one Newton-Schulz step on one matrix.
func (m *matrices) work(job *spec.Job) float64 {
	short, long := m.shape(job)
	return float64(short) * float64(short) * float64(4*long+2*short)
}

// counts is how many of m the slowest and the fullest device have. Until they are dealt, that is an even share.
func (b Bucket) counts(job *spec.Job, m *matrices) (slowest, fullest float64) {
	if b.padding > 0 {
		return m.slowest, m.fullest
	}
	even := float64(m.Count)
	if job.Parallel.ZeRO > 0 {
		even /= float64(b.Copies(job))
	}
	return even, even
}

// orthogonal is the parameters of b that Muon steps: every trained matrix but the vocabulary's. Adam has the rest.
func (b Bucket) orthogonal(job *spec.Job) (params int64) {
	for i := 0; isMuon(job) && i < len(b.matrices); i++ {
		params += b.matrices[i].Size()
	}
	return params
}

// muonShare is those whose state the fullest device keeps. From ZeRO 2 on the state lies in the same even shards as the gradients.
func (b Bucket) muonShare(job *spec.Job) int64 {
	if lower.ShardLevel(job) >= 2 {
		return b.share(job, b.orthogonal(job), 1)
	}
	params := 0.0
	for i := 0; isMuon(job) && i < len(b.matrices); i++ {
		_, fullest := b.counts(job, &b.matrices[i])
		params += fullest * float64(b.matrices[i].size())
	}
	return int64(params)
}

// Deal gives each matrix in the buckets of a pipeline rank to one of the devices that hold it,
// as Megatron's layer-wise optimizer does: the largest first, to the device that has least so far.
func Deal(job *spec.Job, buckets []*Bucket) {
	if !isMuon(job) || job.Parallel.ZeRO == 0 {
		return
	}
	for _, group := range [...]ir.Group{ir.DP, ir.ExpertDP} {
		alike := slices.DeleteFunc(slices.Clone(buckets), func(b *Bucket) bool { return b.Group != group || b.matrices == nil })
		var all []*matrices
		for _, b := range alike {
			for i := range b.matrices {
				all = append(all, &b.matrices[i])
			}
		}
		if all == nil {
			continue
		}
		padding := deal(job, all, alike[0].Copies(job))
		for _, b := range alike {
			b.padding = padding
		}
	}
}

// deal fills in the shares of the slowest and the fullest device, and returns the fullest's elements over the mean.
func deal(job *spec.Job, all []*matrices, devices int) float64 {
	slices.SortStableFunc(all, func(a, b *matrices) int { return cmp.Compare(b.size(), a.size()) })
	var elements, work []float64
	var owners []int
	total := 0.0
	for _, m := range all {
		for range m.Count {
			if len(elements) < devices {
				elements, work = append(elements, 0), append(work, 0)
			}
			d := slices.Index(elements, slices.Min(elements))
			elements[d], work[d], owners = elements[d]+float64(m.size()), work[d]+m.work(job), append(owners, d)
		}
		total += float64(m.Size())
	}
	slowest, fullest := slices.Index(work, slices.Max(work)), slices.Index(elements, slices.Max(elements))
	for _, m := range all {
		m.slowest, m.fullest = 0, 0
		for _, d := range owners[:m.Count] {
			if d == slowest {
				m.slowest++
			}
			if d == fullest {
				m.fullest++
			}
		}
		owners = owners[m.Count:]
	}
	return elements[fullest] * float64(devices) / total
}

// padded is the parameters that travel when b's gradients are scattered or its weights gathered. Shards of whole matrices are
// padded to the largest. Where that would double them, the gradients are all-reduced instead, and each owner sends what it has.
func (b Bucket) padded(job *spec.Job) (params int64, scatters bool) {
	// PyTorch's own ZeRO 1 sits on DDP, which all-reduces, and so does Nanotron's.
	if lower.ShardLevel(job) == 1 && job.Software.Name == "pytorch" {
		return b.Trained(), false
	}
	if lower.ShardLevel(job) != 1 || b.padding == 0 {
		return b.Trained(), job.Parallel.ZeRO > 0
	}
	if b.padding >= 2 {
		return b.Trained(), false
	}
	return b.Trained() + int64((b.padding-1)*float64(b.orthogonal(job))), true
}

// muon is the slowest device's work on b's matrices: the momentum, the Newton-Schulz iteration in bf16, and the new weights.
func (b Bucket) muon(job *spec.Job) (ops []ir.Op) {
	stepped := 0.0
	for i := 0; isMuon(job) && i < len(b.matrices); i++ {
		m := &b.matrices[i]
		count, _ := b.counts(job, m)
		if count > 0 {
			ops, stepped = append(ops, b.newtonSchulz(job, m, count)...), stepped+count*float64(m.size())
		}
	}
	n := int64(stepped)
	if n == 0 {
		return nil
	}
	// Beside what Adam's step moves, the update is written in bf16, normalised, and read back.
	update := b.stream("optimizer/muon", n, n*(4*gradBytes(job)+2*muonState+5*half))
	if lower.ShardLevel(job) < 2 || b.Copies(job) == 1 {
		return append(ops, update)
	}
	collect := b.op(ir.AllToAll, "optimizer/muon_exchange", n*half) // the shards of a matrix go to its owner, and back
	collect.Group = b.Group
	return slices.Concat([]ir.Op{collect}, ops, []ir.Op{collect, update})
}

// newtonSchulz orthogonalises count matrices. Each step forms A = X·Xᵀ, then A·A, and multiplies X by a sum of the two.
func (b Bucket) newtonSchulz(job *spec.Job, m *matrices, count float64) []ir.Op {
	short, long := m.shape(job)
	steps := newtonSchulzSteps * count
	product := func(name string, s ir.Shape) ir.Op {
		op := b.op(ir.BatchMatmul, "optimizer/"+name, int64(steps*float64(s.M*s.K+s.K*s.N+s.M*s.N))*half)
		op.Shape, op.FLOPs, op.Pieces = s, int64(steps*2*float64(s.M)*float64(s.N)*float64(s.K)), int(math.Ceil(steps))
		graph.SetBits(&op, graph.Half)
		return op
	}
	ops := []ir.Op{
		product("muon_gram", ir.Shape{Batch: 1, M: short, N: short, K: long}),
		product("muon_square", ir.Shape{Batch: 1, M: short, N: short, K: short}),
		product("muon_apply", ir.Shape{Batch: 1, M: short, N: long, K: short}),
	}
	overTP := func(kind ir.Kind, times float64, elements int) ir.Op {
		op := b.op(kind, "optimizer/muon_tp", int64(times*float64(elements))*half)
		op.Group, op.Pieces = ir.TP, int(math.Ceil(times))
		return op
	}
	switch mode := job.Training.Optimizer.MuonTP; {
	case m.Split == ir.Whole || job.Parallel.TP == 1:
	case mode == "duplicated":
		return slices.Insert(ops, 0, overTP(ir.AllGather, count, short*long))
	case mode == "distributed":
		return slices.Insert(ops, 1, overTP(ir.AllReduce, steps, short*short))
	}
	return ops
}
