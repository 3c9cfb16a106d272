package calibrate

import (
	"errors"
	"io"
	"os"
	"regexp"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/traces/measured"
)

const (
	maxLog = 256 << 20
	// A log's table comes after a line for each rank, and often after NCCL's own messages.
	logHead = 4 << 20
)

var jobKey = regexp.MustCompile(`(?im)(^|[{,]\s*)["']?(model|training|cluster)["']?\s*:`)

// Load reads the logs and the jobs among paths, each told by its content, and returns the rest, which are
// the files of one trace. op and ranks stand in where a bandwidth log does not give them, and a trainer's log is taken to have run on device.
func Load(paths []string, op string, ranks int, device string) (in Inputs, trace []string, err error) {
	var errs []error
	for _, path := range paths {
		head := readHead(path)
		switch {
		case head == nil || measured.Is(path):
			trace = append(trace, path)
		case IsLog(head):
			data, err := text.ReadFile(path, maxLog)
			if err == nil {
				var sweeps []Sweep
				sweeps, err = ParseLog(path, data, op, ranks)
				in.Sweeps = append(in.Sweeps, sweeps...)
			}
			errs = append(errs, err)
		default:
			job, err := loadRun(path, head, device)
			in.Runs, errs = append(in.Runs, job), append(errs, err)
		}
	}
	return in, trace, errors.Join(errs...)
}

// loadRun reads a job file, or else the log of a training run, which does not name its device.
func loadRun(path string, head []byte, device string) (*spec.Job, error) {
	job, notJob := spec.Load(path)
	if notJob == nil {
		return job, nil
	}
	job, notLog := input.Job(path, []string{"cluster.device=" + device})
	switch {
	case notLog == nil:
		return job, nil
	case jobKey.Match(head):
		return nil, notJob
	}
	return nil, &text.Diagnostic{
		File: path, Message: "the file is not a trace, a bandwidth log or a job",
		Hint: "calibrate takes the traces that pipec analyze reads, the output of nccl-tests or hccl_test, jobs with measured.step_time, " +
			"and the training logs that pipec import reads without further settings.",
	}
}

// readHead returns nil for a folder, and for what cannot be read: the reader of traces says why.
func readHead(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(text.NewReader(f), logHead))
	return head
}
