package megatron

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/launch"
)

// readBack is flags with the job that importing them gives.
type readBack struct {
	flags     [][]string
	carried   carried
	given     []string // the settings without which the flags are no job
	want, got launch.Keys
}

// readBack imports the writer's flags, with some of the launch's.
func (d *Dialect) readBack(w *Writer, want launch.Keys, c carried) (*readBack, error) {
	b := &readBack{flags: c.applyTo(w.flags), carried: c, want: want}
	l := launch.New("flags", nil)
	l.Given = map[string]string{"cluster.devices": fmt.Sprint(w.Cluster.Devices), "cluster.device": want["cluster.device"]}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		fromTokenizer := key == "model.vocab" && index(b.flags, "--vocab-size") < 0 && index(b.flags, "--padded-vocab-size") < 0
		if key == "name" || strings.HasPrefix(key, "cluster.") || fromTokenizer {
			b.given = append(b.given, key+"="+want[key])
		}
	}
	if i := index(b.flags, "--spec"); i >= 0 && isOpaque(strings.Join(b.flags[i][1:], " ")) {
		l.Given["model.pattern"] = cmp.Or(want["model.pattern"], "attention")
		b.given = append(b.given, "model.pattern="+l.Given["model.pattern"])
	}
	l.PutWords(slices.Concat(b.flags...))
	l.Settle(l.Given)
	d.Translate(l)
	job, err := l.Load(b.given)
	if err != nil {
		return nil, err
	}
	if job.Cluster.Placement.Order == pipelineFirst && w.Cluster.Placement.Order != pipelineFirst {
		return nil, fmt.Errorf("the ranks are mapped as %s", pipelineFirst)
	}
	b.got, err = launch.KeysOf(job)
	return b, err
}

// differing lists the keys that did not come back.
func (b *readBack) differing() []string { return b.want.Differing(b.got) }

// asNearAs reports whether each key came back as the job has it, or as it did from other flags, which may be nil.
func (b *readBack) asNearAs(other *readBack) bool {
	return !slices.ContainsFunc(b.differing(), func(key string) bool {
		return !launch.IsAssumption(key) && (other == nil || b.got[key] != other.got[key])
	})
}

// settings are what import needs beside the flags to give the job again.
func (b *readBack) settings() []string {
	sets := slices.Clone(b.given)
	for _, key := range b.differing() {
		if !strings.HasPrefix(key, "cluster.") {
			sets = append(sets, key+"="+pick(b.want[key] == "", "null", b.want[key]))
		}
	}
	return sets
}

// unsaid lists the keys that a launch decides, and that the flags do not give as the job has them.
func (b *readBack) unsaid() []string {
	return slices.DeleteFunc(b.differing(), func(key string) bool { return !launch.ChangesTheRun(key, b.want[key]) })
}
