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
		for _, u := range job.Model.Units()[1 : 1+job.Model.Layers] {
			if got, want := applicable(&job.Model, u.Rule), spec.Modules(u.Facts().Modules); got != want {
				t.Errorf("layer %d of %s has %s, but its ops have %s", u.Rule, p.Name, got, want)
				break
			}
		}
	}
}
