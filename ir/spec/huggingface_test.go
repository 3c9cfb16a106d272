package spec

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// withModel loads a small job round a model section, or round a config.json.
func withModel(model string, sets ...string) (*Job, error) {
	return Parse("job.yaml", []byte("training: {seq: 1024, global_batch: 8}\ncluster: {device: h100}\nmodel: "+model+"\n"), sets...)
}

func TestConfigsGiveTheirPublishedCounts(t *testing.T) {
	refused := map[string]string{"deepseek-v4.1-flash": "Engram"}
	for _, folder := range []string{"models", "models-2026"} {
		dir := testenv.Shared(t, "data", folder)
		data, err := os.ReadFile(filepath.Join(dir, "expected.csv"))
		if err != nil {
			t.Fatal(err)
		}
		table, err := text.ParseTable("expected.csv", data, "name", "total")
		if err != nil {
			t.Fatal(err)
		}
		for _, row := range table.Rows {
			name := row.Cell(0)
			job, err := withModel(filepath.Join(dir, name+".json"))
			if mechanism := refused[name]; err != nil || mechanism != "" {
				if err == nil || mechanism == "" || !strings.Contains(err.Error(), mechanism) {
					t.Errorf("%s: %v", name, err)
				}
				continue
			}
			got := job.Model.Params()
			counts := map[string]int64{"total": got.Total, "active": got.Active, "vision": got.Vision, "layers": int64(job.Model.Layers)}
			if job.Model.MTPLayers > 0 {
				counts["mtp"] = got.MTP
			}
			for column, n := range counts {
				if want, err := text.Int(row.Cell(table.Column(column))); err == nil && n != want {
					t.Errorf("%s: %s is %d, want %d (%+d)", name, column, n, want, n-want)
				}
			}
			if unchecked := strings.Contains(strings.Join(job.Warnings, "\n"), "unchecked"); unchecked != (row.Cell(table.Column("total")) == "") {
				t.Errorf("%s has the warnings %q", name, job.Warnings)
			}
			sameJob(t, mustParse(t, string(job.YAML())), job)

			if preset := modelPreset(strings.NewReplacer("openpangu-ultra", "pangu-ultra", "-718b", "").Replace(name)); preset != "" {
				from, err := withModel(preset)
				if err != nil {
					t.Fatal(err)
				}
				if job.Model.Vision == nil { // some of the files are trimmed
					from.Model.Vision = nil
				}
				sameJob(t, from, job)
			}
		}
	}
}
