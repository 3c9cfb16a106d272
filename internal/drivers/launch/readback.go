package launch

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Kept returns the words of each flag that import kept of a launch in one format.
func Kept(job *spec.Job, format string) (flags [][]string) {
	if job.Launch == nil || job.Launch.Format != format {
		return nil
	}
	for _, line := range job.Launch.Flags {
		if words := shell.Split(line); len(words) > 0 {
			flags = append(flags, words)
		}
	}
	return flags
}

// readBack imports an export's text, and returns the settings that make it the job again, and those of
// their keys that change what is trained. The first settings are of keys that the format is known to lack.
func readBack(job *spec.Job, exported string, translate func(*Launch), lacking ...string) (settings, unsaid []string, err error) {
	want, err := tree.Parse("", job.YAML())
	if err != nil {
		return nil, nil, err
	}
	settings = []string{"name=" + want.Get("name").Flow()}
	for _, entry := range want.Get("cluster").Items {
		c := &job.Cluster
		if usual := entry.Key == "nic" && c.NIC == c.Device.NIC || entry.Key == "devices_per_node" && c.DevicesPerNode == c.Device.PerNode; !usual {
			settings = append(settings, "cluster."+entry.Key+"="+entry.Flow())
		}
	}
	for _, key := range append(lacking, "costs") {
		if n := want.Get(key); n != nil {
			settings = append(settings, key+"="+n.Flow())
		}
	}
	// One setting can change what another key reads as, so a second round looks again.
	for range 2 {
		got, err := reimport(exported, settings, translate)
		if err != nil {
			return nil, nil, fmt.Errorf("the export does not read back, which is a bug in pipec:\n%w", err)
		}
		if a, b := cmp.Or(want.Get("software"), &tree.Node{}).Flow(), cmp.Or(got.Get("software"), &tree.Node{}).Flow(); a != b {
			settings = append(settings, "software="+a)
		}
		for _, section := range []string{"model", "training", "parallel", "passes"} {
			for _, key := range differences(want.Get(section), got.Get(section)) {
				settings = append(settings, section+"."+key+"="+cmp.Or(want.Get(section, key), &tree.Node{}).Flow())
				if key != "tokens" && key != "routing" && key != "documents" {
					unsaid = append(unsaid, section+"."+key)
				}
			}
		}
	}
	return settings, unsaid, nil
}

func reimport(exported string, settings []string, translate func(*Launch)) (*tree.Node, error) {
	l := New("export", []byte(exported))
	if doc, err := tree.Parse("export", l.Source.Data); err == nil && doc.Kind == tree.Map {
		l.Doc = doc
	} else if err := l.readScript(); err != nil {
		return nil, err
	}
	l.Sets = slices.Clone(settings)
	translate(l)
	back, err := l.Load(nil)
	if err != nil {
		return nil, err
	}
	return tree.Parse("", back.YAML())
}

// differences lists the keys in which two sections differ.
func differences(want, got *tree.Node) (keys []string) {
	for _, section := range []*tree.Node{want, got} {
		for _, entry := range cmp.Or(section, &tree.Node{}).Items {
			a, b := cmp.Or(want.Get(entry.Key), &tree.Node{}), cmp.Or(got.Get(entry.Key), &tree.Node{})
			if a.Flow() != b.Flow() && !slices.Contains(keys, entry.Key) {
				keys = append(keys, entry.Key)
			}
		}
	}
	return keys
}

// Complete reads an export back, gives it the settings that it lacks, and warns of those that the run itself then lacks.
func (e *Exported) Complete(job *spec.Job, translate func(*Launch), lacking ...string) error {
	settings, unsaid, err := readBack(job, e.String(), translate, lacking...)
	if e.Settings = settings; unsaid != nil {
		e.Warnings = append(e.Warnings, fmt.Sprintf("Nothing here gives %s as the job has it.", text.List(unsaid, "or")))
	}
	return err
}

// Nodes returns a job's nodes, and the devices that it uses on each.
func Nodes(job *spec.Job) (count, width int) {
	c := &job.Cluster
	return (c.Devices + c.DevicesPerNode - 1) / c.DevicesPerNode, min(c.Devices, c.DevicesPerNode)
}
