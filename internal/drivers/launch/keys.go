package launch

import (
	"maps"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// Keys are a job's values by dotted key, as --set takes them.
type Keys map[string]string

// KeysOf goes one level into each section, and two into those that mix what flags can say with what they cannot.
func KeysOf(job *spec.Job) (Keys, error) {
	flat := *job
	flat.Launch, flat.Measured = nil, spec.Measured{}
	flat.Passes.Balance = spec.Fixed(spec.Balance{Layout: framework.Layout(job)})
	kind, shape := framework.Kind(job)
	if order, err := schedule.Build(kind, shape, nil); err == nil && shape.Chunks > 1 {
		flat.Passes.Group = order.Group
	}
	flat.Parallel.EP, flat.Parallel.TPExtendEP = job.Parallel.ExpertRanks(), false // two ways to say one thing
	if job.Model.MoE == nil {                                                      // the keys of experts then mean nothing
		flat.Passes.Dispatch = spec.Choice[string]{}
		if lora := job.Training.LoRA; lora != nil {
			flat.Training.LoRA = &spec.LoRA{Rank: lora.Rank, Targets: lora.Targets}
		}
	}
	oneSpelling(&flat.Model)
	root, err := tree.Parse("", flat.YAML())
	if err != nil {
		return nil, err
	}
	k := Keys{}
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
	delete(k, "software")
	k["software.from"] = job.Software.Name // its default follows the framework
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

// Differing lists the keys that other lacks, adds, or has another value for.
func (k Keys) Differing(other Keys) []string {
	all := maps.Clone(k)
	maps.Copy(all, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool {
		unused := key == "model.ffn" && k[key] == "" // the frameworks have a default, though no layer is dense
		return k[key] == other[key] || unused
	})
}

// IsAssumption holds for the keys that describe the data or the run, and that no launch decides.
func IsAssumption(key string) bool {
	return key == "training.tokens" || key == "training.documents" || key == "training.images" || key == "training.packing" ||
		key == "training.routing.skew" || key == "training.routing.counts" || key == "passes.skew_margin"
}

// oneSpelling changes the keys of a model that flags cannot tell apart to the ones that import gives.
func oneSpelling(m *spec.Model) {
	if len(m.MTPType) == 1 && m.TypeOf(m.Layers) == m.TypeOf(m.Layers-1) {
		m.MTPType = nil
	}
	if m.MoE != nil && m.MoE.SharedFFN > 0 {
		e := *m.MoE
		e.SharedExperts = 1
		if e.SharedFFN%e.FFN == 0 {
			e.SharedExperts = e.SharedFFN / e.FFN
		}
		m.MoE = &e
	}
}
