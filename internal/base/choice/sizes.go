package choice

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/pipec-dev/pipec/ir/spec"
)

// sizes are the rows that divide the batch and the devices. The devices and the global batch stay.
var sizes = []*Choice{
	size{
		key: "parallel.vpp", get: func(job *spec.Job) int { return job.Parallel.VPP }, usual: []int{1, 2, 3, 4, 6, 8},
		more:  "More and shorter stages on a rank shrink the bubble, for more sends.",
		less:  "Fewer and longer stages on a rank hold fewer activations, and send less.",
		steps: func(n int) []int { return []int{n - 1, n + 1, 2 * n} },
	}.row(nil),
	size{
		key: "training.micro_batch", get: func(job *spec.Job) int { return job.Training.MicroBatch }, usual: []int{1, 2, 4, 8},
		more: "Larger micro-batches make larger matmuls, and fewer launches and transfers.",
		less: "Smaller micro-batches hold fewer activations, and more of them shrink the bubble.",
	}.row(nil),
	size{
		key: "parallel.tp", get: func(job *spec.Job) int { return job.Parallel.TP }, movesDP: true,
		more: "Each device then holds less of every layer, for more traffic inside a layer.",
		less: "Matmuls are then wider, and fewer bytes are exchanged inside a layer.",
	}.row(nil),
	size{
		key: "parallel.pp", get: func(job *spec.Job) int { return job.Parallel.PP }, movesDP: true,
		more: "Each rank then holds fewer layers, and has fewer gradients to sum.",
		less: "A shorter pipeline fills and drains sooner, and each rank holds more layers.",
	}.row(nil),
	size{
		key: "parallel.cp", get: func(job *spec.Job) int { return job.Parallel.CP }, movesDP: true,
		more: "Each device then holds a shorter part of a sequence, and trades keys and values with the others.",
		less: "Fewer keys and values then travel, and each device holds a longer part of a sequence.",
	}.row(nil),
	size{
		key: "parallel.ep", get: func(job *spec.Job) int { return job.Parallel.EP },
		more: "Each device then holds fewer experts with more tokens each, for a wider all-to-all.",
		less: "The all-to-all then spans fewer devices, each of which holds more experts.",
	}.row(hasExperts),
	size{
		key: "parallel.etp", get: func(job *spec.Job) int { return job.Parallel.ETP },
		less:  "Whole experts make wider matmuls, and need no exchange of their own.",
		steps: func(int) []int { return []int{1} },
	}.row(hasExperts),
}

// size is what a row needs to know of a whole number.
type size struct {
	key        string
	get        func(*spec.Job) int
	usual      []int
	steps      func(n int) []int // half and twice, if nil
	more, less string            // why a larger value may pay, and a smaller
	movesDP    bool              // dp follows, so that the devices stay
}

func (s size) row(applies func(*spec.Job) bool) *Choice {
	c := &Choice{Key: s.key, Scope: Size, applies: applies, Neighbours: s.neighbours}
	c.Value = func(job *spec.Job) string { return strconv.Itoa(s.get(job)) }
	if s.usual != nil {
		c.Values = func(job *spec.Job) []string { return Numbers(append(slices.Clip(s.usual), s.get(job))...) }
	}
	return c
}

func (s size) neighbours(plan *spec.Job) (list []Change) {
	n := s.get(plan)
	values := []int{n / 2, 2 * n}
	if s.steps != nil {
		values = slices.Compact(s.steps(n))
	}
	for _, v := range values {
		if v < 1 || v == n || s.movesDP && plan.Parallel.DP*n%v != 0 {
			continue
		}
		set := []string{fmt.Sprint(s.key, "=", v)}
		if s.movesDP {
			set = append(set, fmt.Sprint("parallel.dp=", plan.Parallel.DP*n/v))
		}
		list = append(list, Change{Set: set, Why: pick(v > n, s.more, s.less)})
	}
	return list
}

// Numbers writes those above 0 in order, each once.
func Numbers(values ...int) (list []string) {
	for _, n := range slices.Compact(slices.Sorted(slices.Values(values))) {
		if n > 0 {
			list = append(list, strconv.Itoa(n))
		}
	}
	return list
}
