package input

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/traces/measured"
)

// Job loads a job file, anything that pipec import takes, or the job of an output folder.
func Job(path string, sets []string) (*spec.Job, error) {
	if ext := filepath.Ext(path); ext == ".pftrace" || ext == ".svg" || filepath.Ext(path[:len(path)-len(ext)]) == ".pb" {
		return nil, fmt.Errorf("%s: pipec writes this kind of file and does not read it\n  Give the output folder, or its %s or %s",
			text.Printable(path), output.JobFile, output.TraceFile)
	}
	if isFolder(path) && resolvedJob(path) != "" {
		path = resolvedJob(path)
	}
	job, err := drivers.Load(path, sets...)
	if err != nil && isTrace(path) { // or each of its keys would be reported as unknown
		return nil, fmt.Errorf("%s: this is a trace, and a job is needed\n  pipec view, analyze and replay take traces", text.Printable(path))
	}
	return job, err
}

// isTrace does not open a pipe again, which could wait for ever.
func isTrace(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (info.IsDir() || info.Mode().IsRegular()) && measured.Is(path)
}
