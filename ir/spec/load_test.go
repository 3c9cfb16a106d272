package spec

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/testenv"
	"github.com/pipec-dev/pipec/internal/text"
)

const pangu = `name: pangu
model:
  from: pangu-ultra-moe
training:
  seq: 4096
  global_batch: 6144
  micro_batch: 2
parallel:
  tp: 8
  pp: 16
  vpp: 2
  ep: 4
  tp_extend_ep: true
cluster:
  device: ascend-910b3
  devices: 6144
`

func mustParse(tb testing.TB, data string, sets ...string) *Job {
	tb.Helper()
	job, err := Parse("job.yaml", []byte(data), sets...)
	if err != nil {
		tb.Fatal(err)
	}
	return job
}

// sameJob compares all that a file can say.
func sameJob(tb testing.TB, got, want *Job) {
	tb.Helper()
	if !equal(reflect.ValueOf(got).Elem(), reflect.ValueOf(want).Elem()) {
		tb.Fatalf("got\n%s\nwant\n%s", got.YAML(), want.YAML())
	}
}

func TestHuggingFaceCounts(t *testing.T) {
	dir := testenv.Shared(t, "data", "models")
	data, err := os.ReadFile(filepath.Join(dir, "expected.csv"))
	if err != nil {
		t.Fatal(err)
	}
	table, err := text.ParseTable("expected.csv", data, "name", "total")
	if err != nil {
		t.Fatal(err)
	}
	presetOf := strings.NewReplacer("3.1", "3", "openpangu", "pangu", "-718b", "")
	for _, row := range table.Rows {
		name := row.Cell(0)
		want := func(column string) int64 { n, _ := text.Int(row.Cell(table.Column(column))); return n }
		job, err := Parse("job.yaml", []byte(pangu), "parallel={}", "cluster.devices=8", "model="+filepath.Join(dir, name+".json"))
		if strings.HasPrefix(name, "qwen3-next") {
			if err == nil || !strings.Contains(err.Error(), "qwen3_next has linear attention") {
				t.Errorf("%s: %v", name, err)
			}
			continue
		} else if err != nil {
			t.Fatal(err)
		}
		m := &job.Model
		if got := m.Params(); got != (Params{want("total"), want("active"), want("mtp")}) || int64(m.moeLayers()) != want("moe_layers") {
			t.Errorf("%s has %+v and %d MoE layers, want %v", name, got, m.moeLayers(), row.Cells[1:6])
		}
		sameJob(t, mustParse(t, string(job.YAML())), job)
		sameJob(t, mustParse(t, pangu, "parallel={}", "cluster.devices=8", "model="+presetOf.Replace(name)), job)
	}
}

func TestPublishedRunsLoadAndWriteBack(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "runs"), "*.yaml"))
	weak, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "runs"), "weak", "*.yaml"))
	if len(paths) != 105 {
		t.Fatalf("found %d runs", len(paths))
	}
	for _, path := range append(paths, weak...) {
		job, err := Load(path)
		if err != nil {
			t.Error(err)
			continue
		}
		sameJob(t, mustParse(t, string(job.YAML())), job)
	}
}

func BenchmarkWith(b *testing.B) {
	job := mustParse(b, pangu)
	for b.Loop() {
		if _, err := job.With("model.hidden=7168", "model.moe.experts=128"); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	job := mustParse(b, pangu)
	for b.Loop() {
		if err := job.Check(); err != nil {
			b.Fatal(err)
		}
	}
}
