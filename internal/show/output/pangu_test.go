package output_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/chrome"
)

// BenchmarkPangu times the analysis and each output of the Pangu job, beside a plain copy of its trace to the same disk.
func BenchmarkPangu(b *testing.B) {
	check := func(b *testing.B, err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	job, err := spec.Load(testenv.Root("examples", "pangu-ultra-moe.yaml"))
	check(b, err)
	result, err := passes.Compile(job)
	check(b, err)
	dir := b.TempDir()
	run := func(name string, do func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				check(b, do())
			}
		})
	}
	run("summarize", func() error { traces.Summarize(result.Timeline); return nil })
	run("explain", func() error { traces.Explain(result.Timeline); return nil })
	for _, emit := range []string{"svg", "perfetto", "pprof", "chrome", "chrome,pprof"} {
		kinds, err := output.Parse(emit)
		check(b, err)
		run(emit, func() error {
			_, err := output.Write(b.Context(), dir, kinds, output.Contents{Timeline: result.Timeline})
			return err
		})
	}
	trace := filepath.Join(dir, output.TraceFile)
	data, err := os.ReadFile(trace)
	check(b, err)
	run("read", func() error { _, err := chrome.Read(bytes.NewReader(data)); return err })
	run("plain-copy", func() error { return errors.Join(os.Remove(trace), os.WriteFile(trace, data, 0o600)) })
}
