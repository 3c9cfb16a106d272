package framework

import (
	"testing"

	"github.com/pipec-dev/pipec/ir/spec"
)

func TestApplicableModulesAreThoseOfTheOps(t *testing.T) {
	for _, p := range spec.Presets() {
		if p.Kind != "model" {
			continue
		}
		job, err := spec.Parse("job", []byte("training: {seq: 1024, global_batch: 8}\ncluster: {device: h100}\nmodel: "+p.Name))
		if err != nil {
			t.Fatal(err)
		}
		has := make(spec.Rules, job.Model.Layers)
		for _, u := range job.Model.Units()[:1+job.Model.Layers] {
			has[max(u.Rule, 0)] |= spec.Modules(u.Facts().Modules)
		}
		for layer, want := range has {
			if got := applicable(&job.Model, layer); got != want {
				t.Errorf("layer %d of %s has %s, but its ops have %s", layer, p.Name, got, want)
				break
			}
		}
	}
}
