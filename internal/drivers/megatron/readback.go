package megatron

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// keys are a job's values by dotted key, as --set takes them.
type keys map[string]string

// keysOf goes one level into each section, and two into those that mix what flags can say with what they cannot.
func keysOf(job *spec.Job) (keys, error) {
	flat := *job
	flat.Launch, flat.Measured = nil, spec.Measured{}
	flat.Passes.Balance = spec.Fixed(spec.Balance{Layout: framework.Layout(job)})
	root, err := tree.Parse("", flat.YAML())
	if err != nil {
		return nil, err
	}
	k := keys{}
	var add func(key string, n *tree.Node)
	add = func(key string, n *tree.Node) {
		if n.Kind != tree.Map || !slices.Contains(opened, key) {
			k[key] = n.Flow()
			return
		}
		for _, entry := range n.Items {
			add(key+"."+entry.Key, entry)
		}
	}
	for _, section := range root.Items {
		add(section.Key, section)
	}
	if name, short := k["software"]; short {
		k["software.from"] = name
		delete(k, "software")
	}
	delete(k, "framework")
	// The usual ones are left out, so that they follow a change of device.
	if c := &job.Cluster; c.NIC == c.Device.NIC {
		delete(k, "cluster.nic")
	}
	if c := &job.Cluster; c.DevicesPerNode == c.Device.PerNode {
		delete(k, "cluster.devices_per_node")
	}
	return k, nil
}

var opened = strings.Fields("model training training.routing parallel cluster software passes")

// readBack is flags with the job that importing them gives.
type readBack struct {
	flags     [][]string
	carried   carried
	given     []string // the settings without which the flags are no job
	want, got keys
}

// readBack imports the writer's flags, with some of the launch's.
func (d *Dialect) readBack(w *Writer, want keys, c carried) (*readBack, error) {
	b := &readBack{flags: c.applyTo(w.flags), carried: c, want: want}
	l := launch.New("flags", nil)
	l.Given = map[string]string{"cluster.devices": fmt.Sprint(w.Cluster.Devices), "cluster.device": want["cluster.device"]}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		fromTokenizer := key == "model.vocab" && index(b.flags, "--vocab-size") < 0 && index(b.flags, "--padded-vocab-size") < 0
		if key == "name" || strings.HasPrefix(key, "cluster.") || fromTokenizer {
			b.given = append(b.given, key+"="+want[key])
		}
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
	b.got, err = keysOf(job)
	return b, err
}

// differing lists the keys that did not come back.
func (b *readBack) differing() []string {
	all := maps.Clone(b.want)
	maps.Copy(all, b.got)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool {
		unused := key == "model.ffn" && b.want[key] == "" // Megatron has a default, though no layer is dense
		return b.want[key] == b.got[key] || unused
	})
}

// asNearAs reports whether each key came back as the job has it, or as it did from other flags, which may be nil.
func (b *readBack) asNearAs(other *readBack) bool {
	return !slices.ContainsFunc(b.differing(), func(key string) bool {
		return !isAssumption(key) && (other == nil || b.got[key] != other.got[key])
	})
}

// isAssumption holds for the keys that describe the data or the run, and that no launch decides.
func isAssumption(key string) bool {
	return key == "training.tokens" || key == "training.documents" || key == "training.images" || key == "training.packing" ||
		key == "training.routing.skew" || key == "training.routing.counts"
}

// settings are what import needs beside the flags to give the job again.
func (b *readBack) settings() []string {
	sets := slices.Clone(b.given)
	for _, key := range b.differing() {
		if section, _, _ := strings.Cut(key, "."); section != "passes" && section != "parallel" && section != "cluster" {
			sets = append(sets, key+"="+pick(b.want[key] == "", "null", b.want[key]))
		}
	}
	return sets
}

// unsaid lists a section's keys that the flags do not give as the job has them.
func (b *readBack) unsaid(section string) []string {
	keys := slices.DeleteFunc(b.differing(), func(key string) bool { return !strings.HasPrefix(key, section+".") || isAssumption(key) })
	return pick(len(keys) == 0, nil, keys)
}
