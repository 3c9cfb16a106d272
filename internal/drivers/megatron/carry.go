package megatron

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
)

// settings imports the flags again, and records each key of the job that did not come back.
func (w *writer) settings() error {
	var carried []string
	want, err := tree.Parse("", w.YAML())
	if err != nil {
		return err
	}
	for _, entry := range want.Get("cluster").Items {
		usual := entry.Key == "nic" && w.Cluster.NIC == w.Cluster.Device.NIC || entry.Key == "devices_per_node" && w.Cluster.DevicesPerNode == w.Cluster.Device.PerNode
		if !usual { // so that they follow a change of device
			carried = append(carried, "cluster."+entry.Key+"="+entry.Flow())
		}
	}
	l := launch.New("flags", nil)
	l.PutWords(slices.Concat(w.Flags...))
	l.Settle(map[string]string{"cluster.devices": fmt.Sprint(w.Cluster.Devices)})
	Translate(l, w.mindspeed)
	back, err := l.Load(carried)
	if err != nil {
		return err
	}
	got, err := tree.Parse("", back.YAML())
	if err != nil {
		return err
	}
	w.Settings = append([]string{"name=" + want.Get("name").Flow()}, carried...)
	var unsaid []string
	for _, section := range []string{"model", "training"} {
		for _, entry := range want.Get(section).Items {
			if other := got.Get(section, entry.Key); other == nil || other.Flow() != entry.Flow() {
				w.Settings = append(w.Settings, section+"."+entry.Key+"="+entry.Flow())
				if entry.Key != "tokens" && entry.Key != "routing" {
					unsaid = append(unsaid, section+"."+entry.Key)
				}
			}
		}
		for _, entry := range got.Get(section).Items {
			if want.Get(section, entry.Key) == nil && entry.Key != "ffn" {
				w.Settings, unsaid = append(w.Settings, section+"."+entry.Key+"=null"), append(unsaid, section+"."+entry.Key)
			}
		}
	}
	if costs := want.Get("costs"); costs != nil {
		w.Settings = append(w.Settings, "costs="+costs.Flow())
	}
	if unsaid != nil {
		remedy := pick(strings.HasPrefix(unsaid[0], "model."), ": that takes a layer spec of your own", "")
		w.notef("No flag gives %s as the job has it%s.", text.List(unsaid, "or"), remedy)
	}
	return nil
}
