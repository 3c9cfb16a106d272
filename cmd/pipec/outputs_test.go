package main

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/perfettotest"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// reported is the part of report.json that the other outputs must agree with.
type reported struct {
	Step  float64 `json:"step_time_s"`
	Peak  float64 `json:"peak_memory_bytes"`
	Ranks []map[string]any
}

func (r *reported) sum(key string) (sum float64) {
	for _, rank := range r.Ranks {
		sum += rank[key].(float64)
	}
	return sum
}

func compileAll(t *testing.T, example string, flags ...string) (dir string, r reported) {
	t.Helper()
	dir = t.TempDir()
	var stdout, stderr bytes.Buffer
	args := append([]string{"compile", testenv.Root("examples", example), "-o", dir, "--emit", "all", "--json"}, flags...)
	if status := run(&call{ctx: t.Context(), stdout: &stdout, stderr: &stderr}, args); status != 0 {
		t.Fatalf("exit status %d: %s", status, &stderr)
	}
	if err := json.Unmarshal(stdout.Bytes(), &r); err != nil {
		t.Fatal(err)
	}
	return dir, r
}

// pprofTop returns each frame's cumulative value, as `go tool pprof -top` prints it.
func pprofTop(t *testing.T, args ...string) map[string]float64 {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"tool", "pprof", "-top", "-nodefraction=0"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	frames := map[string]float64{}
	for _, row := range regexp.MustCompile(`(?m)% +(-?[\d.]+)\S* +\S+%  (.+)$`).FindAllSubmatch(out, -1) {
		frames[string(row[2])], _ = strconv.ParseFloat(string(row[1]), 64)
	}
	return frames
}

func TestPanguOutputsAgreeWithTheReport(t *testing.T) {
	t.Parallel()
	dir, report := compileAll(t, "pangu-ultra-moe.yaml")
	trace, proto := filepath.Join(dir, "trace.json"), filepath.Join(dir, "trace.pftrace")
	t.Run("size", func(t *testing.T) {
		a, errA := os.Stat(trace)
		b, errB := os.Stat(proto)
		if errA != nil || errB != nil {
			t.Fatal(errA, errB)
		}
		if a.Size() > 100e6 || 3*b.Size() > a.Size() {
			t.Errorf("%d bytes of JSON and %d of protobuf", a.Size(), b.Size())
		}
	})
	t.Run("page", func(t *testing.T) {
		if info, err := os.Stat(filepath.Join(dir, "report.html")); err != nil || info.Size() > 5e6 {
			t.Errorf("%+v, %v", info, err)
		}
		if page := readText(t, filepath.Join(dir, "report.html")); strings.Contains(page, "Single ops and the shortest waits are left out") {
			t.Error("the page has no room for the ops")
		}
	})
	t.Run("pprof", func(t *testing.T) {
		top := pprofTop(t, "-unit=ns", filepath.Join(dir, "profile.pb.gz"))
		for frame, want := range map[string]float64{
			"rank 0": report.Step, "rank 15": report.Step, "compute": report.sum("compute_s"), "recompute": report.sum("recompute_s"),
			"communication": report.sum("exposed_comm_s"), "host wait": report.sum("host_wait_s"), "bubble": report.sum("bubble_s"),
		} {
			if math.Abs(top[frame]-want*1e9) > 1 {
				t.Errorf("pprof gives %s %.0f ns, and the report %.9f s", frame, top[frame], want)
			}
		}
	})
	t.Run("perfetto", func(t *testing.T) {
		const totals = `select max(ts + dur) - min(ts) step, sum(iif(category = 'bubble', dur, 0)) bubble,
			(select max(value) from counter c join counter_track k on k.id = track_id where name = 'memory total') peak from slice`
		const arrows = `select count(*) n, sum(b.ts - a.ts) length from flow join slice a on a.id = slice_out join slice b on b.id = slice_in`
		seen := perfettotest.Query(t, trace, totals, arrows, perfettotest.Slices)
		want := perfettotest.Row{"step": math.Round(report.Step * 1e9), "bubble": math.Round(report.sum("bubble_s") * 1e9), "peak": report.Peak}
		if !reflect.DeepEqual(seen[0][0], want) {
			t.Errorf("Perfetto sees %v, and the report has %v", seen[0][0], want)
		}
		if other := perfettotest.Query(t, proto, totals, arrows, perfettotest.Slices); !reflect.DeepEqual(seen, other) {
			t.Errorf("the formats differ: %v and %v, with %d and %d groups of slices", seen[:2], other[:2], len(seen[2]), len(other[2]))
		}
	})
}

func TestPprofComparesTwoSchedules(t *testing.T) {
	t.Parallel()
	base, before := compileAll(t, "small.yaml", "--emit", "pprof")
	dir, after := compileAll(t, "small.yaml", "--set", "passes.schedule=zb-v", "--emit", "pprof")
	top := pprofTop(t, "-unit=ns", "-diff_base", filepath.Join(base, "profile.pb.gz"), filepath.Join(dir, "profile.pb.gz"))
	for frame, want := range map[string]float64{"rank 2": after.Step - before.Step, "bubble": after.sum("bubble_s") - before.sum("bubble_s")} {
		if want == 0 || math.Abs(top[frame]-want*1e9) > 1 {
			t.Errorf("pprof has %s change by %.0f ns, and the reports by %.9f s", frame, top[frame], want)
		}
	}
}
