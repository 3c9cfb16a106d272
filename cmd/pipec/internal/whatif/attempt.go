package whatif

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/schedule"
)

const (
	scheduleKey     = "passes.schedule"
	vppKey          = "parallel.vpp"
	microbatchesKey = "microbatches" // no key of a job file: it sets training.global_batch
)

// attempt is a job with the user's settings, and with what had to give way to the last of them.
type attempt struct {
	base     *spec.Job
	sets     []string
	vpp      int      // what the schedule forced, or 0
	released []string // keys put back on auto

	applied []string // all that was set, as a job file has it
	job     *spec.Job
	result  *passes.Result
}

// try compiles a job with settings. The last of them is what the user wants to see, so
// a pinned pass that stands in its way goes back on auto: the one that the error
// names or, if it names none, as few as will do.
func try(base *spec.Job, sets []string) (*attempt, error) {
	a := &attempt{base: base, sets: sets}
	a.followSchedule()
	first := a.compile()
	for err := first; err != nil; err = a.compile() {
		pinned := a.pinned()
		d, ok := errors.AsType[*spec.Diagnostic](err)
		if len(pinned) == 0 || ok && !strings.HasPrefix(d.Key, "passes.") && d.Key != vppKey {
			return nil, err
		}
		i := slices.IndexFunc(pinned, func(key string) bool { return ok && strings.HasPrefix(d.Key, key) })
		if i < 0 {
			if a.releaseFew(pinned) {
				return a, nil
			}
			return nil, err
		}
		a.released = append(a.released, pinned[i])
	}
	return a, nil
}

// followSchedule gives VPP the value that a newly chosen schedule needs.
func (a *attempt) followSchedule() {
	vpp := strconv.Itoa(a.base.Parallel.VPP)
	for _, set := range a.sets {
		switch key, value, _ := strings.Cut(set, "="); key {
		case vppKey:
			vpp, a.vpp = value, 0
		case scheduleKey:
			if chunks := schedule.Kind(value).Chunks(); chunks > 0 && strconv.Itoa(chunks) != vpp {
				a.vpp = chunks
			}
		}
	}
}

// releaseFew puts one pinned pass back on auto if that will do, and otherwise all of them.
func (a *attempt) releaseFew(pinned []string) bool {
	before := slices.Clip(a.released)
	for _, key := range pinned {
		a.released = append(before, key)
		if a.compile() == nil {
			return true
		}
	}
	a.released = append(before, pinned...)
	return len(pinned) > 1 && a.compile() == nil
}

// pinned lists the passes that may yet go back on auto, those most often in the way first.
func (a *attempt) pinned() []string {
	keys := []string{"passes.group", "passes.overlap", "passes.split_backward", scheduleKey, "passes.balance", "passes.dispatch", "passes.recompute", "passes.swap"}
	return slices.DeleteFunc(keys, func(key string) bool {
		i := slices.IndexFunc(a.sets, func(set string) bool { return strings.HasPrefix(set, key+"=") })
		given := i < 0 && a.base.Given(key) || i >= 0 && a.sets[i] != key+"=auto"
		return !given || i == len(a.sets)-1 || slices.Contains(a.released, key)
	})
}

func (a *attempt) compile() (err error) {
	var sets []string
	microbatches, devices := "", fmt.Sprint("cluster.devices=", a.base.Cluster.Devices)
	for _, set := range a.sets {
		if n, ok := strings.CutPrefix(set, microbatchesKey+"="); ok {
			microbatches = n
			continue
		}
		switch key, _, _ := strings.Cut(set, "="); key {
		case "training.global_batch":
			microbatches = ""
		case "parallel.tp":
			sets = append(sets, devices, "parallel.dp=auto", "parallel.etp=auto")
		case "parallel.pp", "parallel.cp":
			sets = append(sets, devices, "parallel.dp=auto")
		case "cluster.devices":
			devices, sets = set, append(sets, "parallel.dp=auto")
		case "parallel.dp":
			sets = append(sets, "cluster.devices=null")
		}
		sets = append(sets, set)
	}
	if a.vpp > 0 {
		sets = append(sets, fmt.Sprint(vppKey, "=", a.vpp))
	}
	for _, key := range a.released {
		sets = append(sets, key+"=auto")
	}
	a.job, err = a.base.With(sets...)
	if err == nil && microbatches != "" {
		n, notCount := strconv.ParseInt(microbatches, 10, 32)
		if notCount != nil || n < 1 {
			return fmt.Errorf("%s takes a whole number above 0, not %q", microbatchesKey, microbatches)
		}
		sets = append(sets, fmt.Sprint("training.global_batch=", n*int64(a.job.Parallel.DP*a.job.Training.MicroBatch)))
		a.job, err = a.base.With(sets...)
	}
	a.applied = sets
	if err == nil {
		a.result, err = passes.Compile(a.job)
	}
	return err
}

// notes says what changed besides what was asked.
func (a *attempt) notes() []string {
	var changes, names []string
	if a.vpp > 0 {
		changes = append(changes, fmt.Sprint("vpp is now ", a.vpp))
	}
	for _, key := range a.released {
		names = append(names, strings.TrimPrefix(key, "passes."))
	}
	if len(names) > 0 {
		changes = append(changes, text.List(names, "and")+" went back to auto")
	}
	if a.job.Parallel.DP != a.base.Parallel.DP {
		changes = append(changes, fmt.Sprint("dp is now ", a.job.Parallel.DP))
	}
	if len(changes) == 0 {
		return nil
	}
	return []string{"To make this run, " + strings.Join(changes, "; ") + "."}
}

// replanned says what auto has chosen differently than in the plan before.
func (a *attempt) replanned(before *spec.Job) []string {
	var changes []string
	for _, c := range choice.For(a.job) {
		words, differs := c.Difference(before, a.result.Job)
		if differs && c.Scope != choice.Size && !choice.Settings(a.sets).Has(c.Key) {
			changes = append(changes, words)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return []string{"Auto also changed: " + strings.Join(changes, "; ") + "."}
}
