package measured

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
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
