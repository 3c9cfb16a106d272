//go:build (linux || darwin) && (amd64 || arm64)

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// write streams a file, because a child's peak memory is never reported as less than its parent's.
func write(path string, body func(w io.Writer)) {
	if _, err := os.Stat(path); err == nil {
		return
	}
	check(os.MkdirAll(filepath.Dir(path), 0o700))
	f := must(os.Create(path))
	w := bufio.NewWriter(f)
	body(w)
	check(w.Flush())
	check(f.Close())
}

// repeatTrace returns a folder in which the two steps of examples/trace follow each other so many times.
func repeatTrace(times int) string {
	const period = 2e6 // µs, a little over the two steps
	dir := fmt.Sprint("trace", times)
	for _, name := range []string{"rank0.json", "rank1.json"} {
		var trace struct {
			DistributedInfo json.RawMessage
			TraceEvents     []struct {
				Ph, Cat, Name string
				Pid, Tid      int
				Ts, Dur       float64
			}
		}
		check(json.Unmarshal(must(os.ReadFile(filepath.Join("examples", "trace", name))), &trace))
		write(filepath.Join(dir, name), func(w io.Writer) {
			fmt.Fprintf(w, `{"schemaVersion": 1, "distributedInfo": %s, "traceEvents": [`, trace.DistributedInfo)
			comma := ""
			for i := range times {
				for _, e := range trace.TraceEvents {
					if step := 0; strings.HasPrefix(e.Name, "ProfilerStep#") {
						must(fmt.Sscanf(e.Name, "ProfilerStep#%d", &step))
						e.Name = fmt.Sprint("ProfilerStep#", step+2*i)
					}
					fmt.Fprintf(w, "%s\n"+`{"ph": %q, "cat": %q, "name": %q, "pid": %d, "tid": %d, "ts": %.3f, "dur": %.3f}`,
						comma, e.Ph, e.Cat, e.Name, e.Pid, e.Tid, e.Ts+float64(i)*period, e.Dur)
					comma = ","
				}
			}
			fmt.Fprintln(w, "]}")
		})
	}
	return dir
}

func longLog(iterations int) string {
	path := fmt.Sprintf("train%d.log", iterations)
	write(path, func(w io.Writer) {
		must(w.Write(must(os.ReadFile(filepath.Join(root, "internal", "drivers", "testdata", "train.log")))))
		for i := range iterations {
			fmt.Fprintf(w, " iteration %d/ %d | elapsed time per iteration (ms): %d.0 | number of skipped iterations:   0 |\n", i+6, iterations+5, 400+i%7)
		}
	})
	return path
}

func copyJob(path string, copies int) string {
	dir := fmt.Sprint("jobs", copies)
	for i := range copies {
		write(filepath.Join(dir, fmt.Sprintf("%d.yaml", i)), func(w io.Writer) { must(w.Write(must(os.ReadFile(path)))) })
	}
	return dir
}
