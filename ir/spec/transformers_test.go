package spec

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec/internal/huggingface"
)

var configs = flag.String("configs", "", "a pattern of config.json files to count with transformers, in place of its default configs")

func TestCountsEqualThoseOfTransformers(t *testing.T) {
	names := huggingface.Families()
	if *configs != "" {
		names, _ = filepath.Glob(*configs)
	}
	cmd := exec.CommandContext(t.Context(), testenv.Transformers(t), append([]string{"testdata/count_parameters.py"}, names...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "HF_HUB_OFFLINE=1"), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	equal, file := 0, filepath.Join(t.TempDir(), "config.json")
	for line := range bytes.Lines(out) {
		var want struct {
			Name, Config, Error string
			Total, Vision       int64
		}
		if err := json.Unmarshal(line, &want); err != nil {
			t.Fatal(err)
		}
		if want.Error != "" {
			t.Errorf("transformers does not build %s: %.150s", want.Name, want.Error)
			continue
		}
		if err := os.WriteFile(file, []byte(want.Config), 0o666); err != nil {
			t.Fatal(err)
		}
		job, err := withModel(map[bool]string{false: file, true: want.Name}[*configs != ""])
		if err != nil {
			t.Errorf("%s: %v", want.Name, err)
			continue
		}
		if got := job.Model.Params(); got.Total != want.Total || got.Vision != want.Vision {
			t.Errorf("%s has %d parameters and %d for vision; transformers has %d (%+d) and %d", want.Name, got.Total, got.Vision, want.Total, want.Total-got.Total, want.Vision)
			continue
		}
		equal++
	}
	t.Logf("%d are equal", equal)
	if equal < 40 && *configs == "" {
		t.Errorf("only %d families were compared", equal)
	}
}
