package validate

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
)

func small(tb testing.TB, sets ...string) *spec.Job {
	tb.Helper()
	job, err := spec.Load(testenv.Root("examples", "small.yaml"), sets...)
	if err != nil {
		tb.Fatal(err)
	}
	return job
}

// four has errors of +30%, -1%, -40% and +10%. Of its plans for the same work,
// a and b are too close to count, c is wrongly ahead of a, and rightly behind b.
func four(tb testing.TB) *Result {
	return Summarize([]Run{
		NewRun(Entry{Job: small(tb, "name=a", "measured.step_time=1s", "measured.peak_memory=1GiB")}, Prediction{Step: 1.3, Allocated: 3 << 28, Fits: true}),
		NewRun(Entry{Job: small(tb, "name=b", "measured.step_time=1.01s")}, Prediction{Step: 0.9999, Allocated: 1, Fits: true}),
		NewRun(Entry{Job: small(tb, "name=c", "measured.step_time=2s")}, Prediction{Step: 1.2, Allocated: 1, Fits: false}),
		NewRun(Entry{Job: small(tb, "name='<d>&'", "measured.step_time=9s", "training.seq=512")}, Prediction{Step: 9.9, Allocated: 1, Fits: true}),
	})
}

func TestScore(t *testing.T) {
	r := four(t)
	for name, pair := range map[string][2]float64{
		"median": {r.MedianErrorRatio, 0.2}, "mean": {r.MeanErrorRatio, 0.2025}, "worst": {r.MaxErrorRatio, 0.4}, "memory": {r.MeanPeakErrorRatio, 0.25},
	} {
		if math.Abs(pair[0]-pair[1]) > 1e-9 {
			t.Errorf("the %s error is %v, want %v", name, pair[0], pair[1])
		}
	}
	if r.Pairs != 2 || r.OrderedPairs != 1 || !reflect.DeepEqual(r.Misordered, [][2]string{{"a", "c"}}) {
		t.Errorf("pairs: %+v", r.Score)
	}
	for _, want := range []string{"c *", "1 of 2", "-25.0%", "predicted not to fit"} {
		if !strings.Contains(r.Text(), want) {
			t.Errorf("no %q in\n%s", want, r.Text())
		}
	}
}

func TestPlotIsWellFormed(t *testing.T) {
	var svg bytes.Buffer
	if err := four(t).Plot(&svg); err != nil {
		t.Fatal(err)
	}
	if text := svg.String(); strings.Count(text, "<title>") != 4 || strings.Contains(text, "%!") || strings.Contains(text, "NaN") {
		t.Fatal(text)
	}
	for d := xml.NewDecoder(&svg); ; {
		if _, err := d.Token(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

func TestPeersAsPeopleSaveThem(t *testing.T) {
	for _, data := range []string{
		"name,tool_step_s\na,1.1\nb,\nc,2.2\n",
		"\ufeffName , Tool_Step_S\r\na, 1.1\r\n\r\nb,\r\n\"c\",2.2",
		"Our tools\n\ntool_step_s;note;name\n1.1;x;a\n2.2;;c\n5;not a job here;e\n",
		"name\ttool step s\na\t1.1\nc\t22e-1\n",
	} {
		peers, err := parsePeers("peers.csv", []byte(data))
		if err != nil {
			t.Fatalf("%q: %v", data, err)
		}
		r := four(t)
		r.Compare(peers)
		if p := r.Peers[0]; p.Name != "tool" || p.Runs != 2 || math.Abs(p.Peer.MeanErrorRatio-0.1)+math.Abs(p.Pipec.MeanErrorRatio-0.35) > 1e-9 {
			t.Errorf("%q: %+v", data, p)
		}
	}
}

func TestBadPeers(t *testing.T) {
	for data, want := range map[string]string{
		"name,time\na,1\n":            "calculon_step_s",
		"run,x_step_s\na,1\n":         "name",
		"name,x_step_s\na,fast\n":     "peers.csv:2",
		"name,x_step_s\na,0\n":        "not above 0",
		"name,x_step_s\na,1\na,1.5\n": "earlier line",
	} {
		if _, err := parsePeers("peers.csv", []byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}

func FuzzPeers(f *testing.F) {
	f.Add([]byte("name,x_step_s,y_step_s\na,1,\nc,2,3\n"))
	base := four(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		if peers, err := parsePeers("peers.csv", data); err == nil {
			r := *base
			if r.Compare(peers); strings.Contains(r.scores(), "NaN%") {
				t.Fatal(r.scores())
			}
		}
	})
}

func TestLoadReportsEveryBadFile(t *testing.T) {
	dir := t.TempDir()
	for name, data := range map[string][]byte{"a.yaml": small(t).YAML(), "b.YML": []byte("model: ["), "notes.txt": nil, "._a.yaml": {0}} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	_, err := Load([]string{dir, t.TempDir()}, nil)
	for _, want := range []string{"no measured step time", "b.YML", "holds no .yaml"} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "._a") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCompileIsTheSameOnAnyThreadsAndIgnoresTheMeasurement(t *testing.T) {
	jobs := []Entry{
		{Job: small(t, "measured.step_time=1s")}, {Job: small(t, "measured.step_time=1h")}, {Job: small(t, "measured.step_time=1s", "passes.recompute=full")},
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	many, err := Compile(t.Context(), jobs)
	if err != nil {
		t.Fatal(err)
	}
	runtime.GOMAXPROCS(1)
	one, err := Compile(t.Context(), jobs)
	if err != nil || one.Text() != many.Text() || one.Runs[0].PredictedS != one.Runs[1].PredictedS || one.Runs[2].PredictedS <= one.Runs[0].PredictedS {
		t.Errorf("%v\n%s\n%s", err, one.Text(), many.Text())
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Compile(ctx, jobs); !errors.Is(err, context.Canceled) {
		t.Errorf("after Ctrl-C: %v", err)
	}
}

const line = `{"source": "a", "group": "g", "job": {"model": "llama-3-8b", "training": {"seq": 1024, "global_batch": 8}, "cluster": {"device": "h100", "devices": 8}, "measured": {"step_time": "1s"}}}`

func TestTablesAsPeopleSaveThem(t *testing.T) {
	unmeasured := strings.Replace(line, `"step_time": "1s"`, "", 1)
	for _, data := range []string{line + "\n" + line, "\ufeff" + line + "\r\n\r\n" + line + "\r\n", line + "\n" + unmeasured} {
		entries, err := ParseTable("runs.jsonl", []byte(data), nil)
		if err != nil || len(entries) != 2 || entries[0].Job.Name != "runs.jsonl, line 1" || entries[1].Source != "a" {
			t.Errorf("%q: %v, %v", data, entries, err)
		}
	}
	for data, want := range map[string]string{
		"":                     "has no runs",
		unmeasured:             "no measured step time",
		line + "\n{}":          "line 2: the line has no job",
		line + "\n" + line[:9]: "line 2",
		"[" + line + "]":       "cannot be a JSON array",
	} {
		if _, err := ParseTable("runs.jsonl", []byte(data), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}

func FuzzTable(f *testing.F) {
	f.Add([]byte(line))
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, err := ParseTable("runs.jsonl", data, nil); err == nil && entries[0].Job == nil {
			t.Fatal("an entry has no job")
		}
	})
}
