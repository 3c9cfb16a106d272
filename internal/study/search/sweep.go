package search

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir/spec"
)

// sweep is every combination of some keys' values. The last key changes fastest.
type sweep struct {
	base  *spec.Job
	axes  []sweptAxis
	count int
	frees []string // settings that let dp or the device count follow from the others
	// stems holds a job for each combination of the keys that are no leaves, once one has loaded.
	stems []atomic.Pointer[spec.Job]
}

type sweptAxis struct {
	Axis
	shared bool                       // its values can share a planner
	graft  func(to, from *spec.Job)   // nil unless it is a leaf
	donors []atomic.Pointer[spec.Job] // for a leaf, a job that has each value
}

// leaves are keys from which loading infers nothing. Loading takes several times as long as
// weighing, so a candidate is put together from jobs that have been loaded, where it can be.
var leaves = map[string]func(to, from *spec.Job){
	"parallel.vpp":               func(to, from *spec.Job) { to.Parallel.VPP = from.Parallel.VPP },
	"parallel.zero":              func(to, from *spec.Job) { to.Parallel.ZeRO = from.Parallel.ZeRO },
	"training.global_batch":      func(to, from *spec.Job) { to.Training.GlobalBatch = from.Training.GlobalBatch },
	"training.micro_batch":       func(to, from *spec.Job) { to.Training.MicroBatch = from.Training.MicroBatch },
	"training.optimizer.offload": func(to, from *spec.Job) { to.Training.Optimizer.Offload = from.Training.Optimizer.Offload },
	"passes.dispatch":            func(to, from *spec.Job) { to.Passes.Dispatch = from.Passes.Dispatch },
	"passes.host_order":          func(to, from *spec.Job) { to.Passes.HostOrder = from.Passes.HostOrder },
	"passes.overlap":             func(to, from *spec.Job) { to.Passes.Overlap = from.Passes.Overlap },
	"passes.recompute":           func(to, from *spec.Job) { to.Passes.Recompute = from.Passes.Recompute },
	"passes.split_backward":      func(to, from *spec.Job) { to.Passes.SplitBackward = from.Passes.SplitBackward },
}

func newSweep(base *spec.Job, axes []Axis) (*sweep, error) {
	varies := func(keys ...string) bool {
		return slices.ContainsFunc(axes, func(a Axis) bool {
			return slices.ContainsFunc(keys, func(key string) bool { return within(a.Key, key) })
		})
	}
	s, count, stems := &sweep{base: base}, 1.0, 1
	for _, a := range axes {
		for _, b := range s.axes {
			if within(a.Key, b.Key) || within(b.Key, a.Key) {
				return nil, fmt.Errorf("--vary names both %s and %s, and one would undo the other; give all the values at once", text.Printable(b.Key), text.Printable(a.Key))
			}
		}
		swept := sweptAxis{Axis: a, shared: within(a.Key, "passes") || within(a.Key, "parallel") || within(a.Key, "decode") ||
			slices.Contains([]string{"model.layers", "training.micro_batch", "training.global_batch"}, a.Key)}
		// Rules are read against the model's layers, and a vpp that is no number is inferred.
		byLayer := a.Key == "passes.recompute"
		inferred := a.Key == "parallel.vpp" && slices.ContainsFunc(a.Values, func(v string) bool { return !isNumber(v) })
		if leaves[a.Key] == nil || byLayer && varies("model") || inferred {
			stems *= len(a.Values)
		} else {
			swept.graft, swept.donors = leaves[a.Key], make([]atomic.Pointer[spec.Job], len(a.Values))
		}
		s.axes, count = append(s.axes, swept), count*float64(len(a.Values))
	}
	if count > MaxCandidates {
		return nil, tooLarge(count)
	}
	s.count = int(count)
	if stems < s.count {
		s.stems = make([]atomic.Pointer[spec.Job], min(stems, mostStems))
	}
	switch dp, devices := varies("parallel.dp"), varies("cluster.devices"); {
	case dp && !devices:
		s.frees = []string{"cluster.devices=null"}
	case devices && !dp:
		s.frees = []string{"parallel.dp=null"}
	case !dp && varies("parallel.tp", "parallel.pp", "parallel.cp"):
		s.frees = []string{"parallel.dp=null", "cluster.devices=" + strconv.Itoa(base.Cluster.Devices)}
	}
	return s, nil
}

// mostStems bounds the jobs that a sweep keeps, at some 30 kB each.
const mostStems = 4096

// within reports whether a dotted key is section, or lies inside it.
func within(key, section string) bool { return strings.HasPrefix(key+".", section+".") }

func isNumber(s string) bool {
	_, err := text.Number(s)
	return err == nil
}

func (s *sweep) size() int { return s.count }

func (s *sweep) keys() []string {
	keys := make([]string, len(s.axes))
	for i, a := range s.axes {
		keys[i] = a.Key
	}
	return keys
}

// choices yields each axis, last first, with the index of the value that candidate i has.
func (s *sweep) choices(i int) func(yield func(*sweptAxis, int) bool) {
	return func(yield func(*sweptAxis, int) bool) {
		for k, rest := len(s.axes)-1, i; k >= 0 && yield(&s.axes[k], rest%len(s.axes[k].Values)); k-- {
			rest /= len(s.axes[k].Values)
		}
	}
}

func (s *sweep) values(i int) []string {
	values := make([]string, 0, len(s.axes))
	for a, v := range s.choices(i) {
		values = append(values, a.Values[v])
	}
	slices.Reverse(values)
	return values
}

func (s *sweep) family(i int) (family int) {
	for a, v := range s.choices(i) {
		if !a.shared {
			family = family*len(a.Values) + v
		}
	}
	return family
}

func (s *sweep) job(i int) (*spec.Job, error) {
	stem := 0
	for a, v := range s.choices(i) {
		if a.graft == nil {
			stem = stem*len(a.Values) + v
		}
	}
	if stem >= len(s.stems) {
		return s.load(i)
	}
	if job := s.grafted(s.stems[stem].Load(), i); job != nil {
		return job, job.Check()
	}
	job, err := s.load(i)
	if err == nil {
		s.stems[stem].Store(job)
		for a, v := range s.choices(i) {
			if a.graft != nil && v < mostStems {
				a.donors[v].Store(job)
			}
		}
	}
	return job, err
}

// grafted returns stem with the leaves of candidate i, or nil if a part has yet to be loaded.
func (s *sweep) grafted(stem *spec.Job, i int) *spec.Job {
	if stem == nil {
		return nil
	}
	job := *stem
	for a, v := range s.choices(i) {
		if a.graft == nil {
			continue
		}
		donor := a.donors[v].Load()
		if donor == nil {
			return nil
		}
		a.graft(&job, donor)
	}
	return &job
}

func (s *sweep) load(i int) (*spec.Job, error) {
	sets := slices.Clone(s.frees)
	for k, value := range s.values(i) {
		sets = append(sets, s.axes[k].Key+"="+value)
	}
	return s.base.With(sets...)
}
