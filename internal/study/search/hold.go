package search

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir/spec"
)

// held is the keys that a plan search leaves at the job's values.
type held map[string]bool

// searched lists the keys that a plan search changes, unless they are held.
var searched = func() []string {
	keys := []string{
		"parallel.tp", "parallel.cp", "parallel.pp", "parallel.vpp", "parallel.dp", "parallel.ep", "parallel.etp",
		"parallel.zero", "parallel.shard", "parallel.sequence_parallel", "training.micro_batch", "passes.group",
	}
	for _, c := range choice.Table {
		if c.Scope == choice.Pass {
			keys = append(keys, c.Key)
		}
	}
	return keys
}()

// newHeld returns the keys that --keep names, each alone or by its section, and those to which --set gives a value.
func newHeld(job *spec.Job, o *Options) (held, error) {
	h := held{}
	for _, set := range o.Sets {
		name, _, _ := strings.Cut(set, "=")
		for _, key := range searched {
			h[key] = h[key] || within(key, usualSpelling(name)) && job.Given(key)
		}
	}
	for _, name := range o.Keep {
		name = usualSpelling(name)
		keys := slices.DeleteFunc(slices.Clone(searched), func(key string) bool { return !within(key, name) && short(key) != name })
		if len(keys) == 0 {
			return nil, fmt.Errorf("--keep names %s, which a plan search does not change. %s", text.Quote(name), text.Choices(name, searched))
		}
		for _, key := range keys {
			if slices.ContainsFunc(o.Vary, func(a Axis) bool { return a.Key == key }) {
				return nil, fmt.Errorf("--keep and --vary both name %s; leave one out", key)
			}
			h[key] = true
		}
	}
	return h, nil
}

// allows reports whether a candidate may have a value where the job has its own.
func (h held) allows(key string, value, own int) bool { return !h[key] || value == own }

func (h held) list() []string {
	return slices.DeleteFunc(slices.Clone(searched), func(key string) bool { return !h[key] })
}
