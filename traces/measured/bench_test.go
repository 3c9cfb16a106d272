package measured

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// BenchmarkKineto reads a real trace, unzipped, and reports how many times faster that is than
// encoding/json decodes the same file: into maps, and into structs of only the fields that Read uses.
func BenchmarkKineto(b *testing.B) {
	file, err := os.ReadFile(testenv.Shared(b, "data/traces/hta/a2a_16/rank-0.json.gz"))
	if err != nil {
		b.Fatal(err)
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(file))
	if err != nil {
		b.Fatal(err)
	}
	data, _ := io.ReadAll(unzipped)
	path := save(b, "rank-0.json", data)
	type fields struct {
		TraceEvents []struct {
			Ph, Cat, Name string
			Pid, Tid      any
			Ts, Dur       float64
			Args          struct{ Correlation int64 }
		}
	}
	decode := func(into any) {
		if data, _ := os.ReadFile(path); json.Unmarshal(data, into) != nil {
			b.Fatal("encoding/json cannot decode the trace")
		}
	}
	// The quickest of several runs is the one least disturbed.
	best := [3]time.Duration{time.Hour, time.Hour, time.Hour}
	for b.Loop() {
		for i, run := range []func(){func() { read(b, Options{}, path) }, func() { decode(new(any)) }, func() { decode(new(fields)) }} {
			start := time.Now()
			run()
			best[i] = min(best[i], time.Since(start))
		}
	}
	b.ReportMetric(float64(best[0]), "ns/op")
	b.ReportMetric(float64(len(data))/1e6/best[0].Seconds(), "MB/s")
	b.ReportMetric(float64(best[1])/float64(best[0]), "x-json-maps")
	b.ReportMetric(float64(best[2])/float64(best[0]), "x-json-structs")
}

var nsightMB = flag.Int("nsight-mb", 1000, "the size of the database in BenchmarkNsight")

// fetchAll is how a script reads the rows that Read does. It prints its processor time.
const fetchAll = `
import sqlite3, sys, time
db = sqlite3.connect(sys.argv[1])
for query in [
    "SELECT start, end, globalPid, deviceId, streamId, correlationId, demangledName FROM CUPTI_ACTIVITY_KIND_KERNEL",
    "SELECT start, end, globalPid, deviceId, streamId, correlationId, copyKind FROM CUPTI_ACTIVITY_KIND_MEMCPY",
    "SELECT start, end, globalPid, deviceId, streamId, correlationId FROM CUPTI_ACTIVITY_KIND_MEMSET",
    "SELECT start, globalTid, correlationId FROM CUPTI_ACTIVITY_KIND_RUNTIME",
    "SELECT start, end, globalTid, text, textId FROM NVTX_EVENTS",
]:
    db.execute(query).fetchall()
print(time.process_time())
`

// enlarge repeats a real export's events, one second after another, until it has the size that is asked for.
func enlarge(b *testing.B) string {
	data, err := os.ReadFile(testenv.Shared(b, "data/stock-traces/nsys-ai/mfu_2gpu_before.sqlite"))
	if err != nil {
		b.Fatal(err)
	}
	const script = `
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")
tables = ["CUPTI_ACTIVITY_KIND_" + kind for kind in ["KERNEL", "MEMCPY", "MEMSET", "RUNTIME"]] + ["NVTX_EVENTS"]
for table in tables:
    db.execute(f"CREATE TEMP TABLE first_{table} AS SELECT * FROM {table}")
while os.path.getsize(sys.argv[1]) < int(sys.argv[2]) * 10**6:
    for table in tables:
        ids = "" if table == "NVTX_EVENTS" else ", correlationId = correlationId + 100000"
        db.execute(f"UPDATE first_{table} SET start = start + 1000000000, end = end + 1000000000{ids}")
        db.execute(f"INSERT INTO {table} SELECT * FROM first_{table}")
`
	path := save(b, "large.sqlite", data)
	if out, err := exec.Command(testenv.Python(b), "-c", script, path, fmt.Sprint(*nsightMB)).CombinedOutput(); err != nil {
		b.Fatal(err, string(out))
	}
	return path
}

// BenchmarkNsight runs pipec analyze on a large export. It reports the process's peak memory,
// and how many times more processor time Python's sqlite3 takes to fetch the same rows.
func BenchmarkNsight(b *testing.B) {
	path, pipec := enlarge(b), filepath.Join(b.TempDir(), "pipec")
	if out, err := exec.Command("go", "build", "-o", pipec, testenv.Root("cmd/pipec")).CombinedOutput(); err != nil {
		b.Fatal(err, string(out))
	}
	const measure = `
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
`
	run := func(args []string, into ...any) {
		out, err := exec.Command(testenv.Python(b), append([]string{"-c"}, args...)...).Output()
		if _, bad := fmt.Sscan(string(out), into...); err != nil || bad != nil {
			b.Fatal(err, bad)
		}
	}
	var own, peak, python float64
	for b.Loop() {
		run([]string{measure, pipec, "analyze", path}, &own, &peak)
		run([]string{fetchAll, path}, &python)
	}
	b.ReportMetric(own*1e9, "ns/op")
	b.ReportMetric(peak/1e6, "peak-MB")
	b.ReportMetric(python/own, "x-python")
}
