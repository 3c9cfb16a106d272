package calibrate

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/replay/hardware"
)

const (
	ncclLog = `# nThread 1 nGpus 1 minBytes 8 maxBytes 1024 step: 2(factor)
#  Rank  0 Group  0 Pid 1 on a device  0 [0x07] NVIDIA A100
#  Rank  1 Group  0 Pid 1 on a device  1 [0x08] NVIDIA A100
#  Rank  2 Group  0 Pid 1 on b device  0 [0x07] NVIDIA A100
#  Rank  3 Group  0 Pid 1 on b device  1 [0x08] NVIDIA A100
#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong
      8      2 float    sum    -1  20.5   0.00   0.00      0  20.1   0.00   0.00    N/A
a:1:1 [0] NCCL INFO Connected all rings
1048576 262144 float    sum    -1  1e+02 10.49  15.73      0  99.0  10.59  15.89    N/A
`
	hcclLog = `data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:
8192 | 764.55 | 0.00998 | success
16384 | 1.00 | 16.38 | failed
`
)

func brief(sweeps []Sweep) string {
	var parts []string
	for _, s := range sweeps {
		last := s.Points[len(s.Points)-1]
		parts = append(parts, fmt.Sprintf("%s %d/%d %d rows to %d B in %.1f µs", s.Op, s.Ranks, s.PerNode, len(s.Points), last.Bytes, last.Seconds*1e6))
	}
	return strings.Join(parts, "; ")
}

func TestLogsAsPeopleSaveThem(t *testing.T) {
	const want = "all_reduce 4/2 2 rows to 1048576 B in 100.0 µs"
	for how, log := range map[string]string{
		"plain": ncclLog, "CRLF": strings.ReplaceAll(ncclLog, "\n", "\r\n"), "mark": "\ufeff" + ncclLog, "capitals": strings.ToUpper(ncclLog),
		"title": "Tuesday, 4 GPUs\n\n" + ncclLog, "groups": strings.Replace(ncclLog, "1048576 ", "1,048,576 ", 1), "cut off": ncclLog + "2097152 5242",
		"mpirun": "[1,0]<stdout>:" + strings.NewReplacer("\n", "\n[1,0]<stdout>:", "-1 ", "-1[1,0]<stdout>: ").Replace(ncclLog),
		"srun":   " 0: " + strings.ReplaceAll(ncclLog, "\n", "\n 0: "),
	} {
		data := text.Decode([]byte(log))
		if sweeps, err := ParseLog("日志", data, "", 0); err != nil || !IsLog(data) || brief(sweeps) != want {
			t.Errorf("%s: got %s and %v", how, brief(sweeps), err)
		}
	}
}

func TestWhatALogLeavesOutIsAskedFor(t *testing.T) {
	shortened := strings.Replace(ncclLog, "#  Rank  2", "...\n#", 1)
	for _, c := range []struct {
		name, log, op string
		ranks         int
		want          string
	}{
		{"log", hcclLog, "", 0, "give --op"},
		{"log", hcclLog, "all_gather", 0, "give --ranks"},
		{"log", hcclLog, "all_gather", 16, "all_gather 16/0 1 rows to 8192 B"},
		{"alltoall_2x8.txt", hcclLog, "", 0, "all_to_all 16/8"},
		{"log", "mpirun -n 8 ./bin/reduce_scatter_test -b 8K\n" + hcclLog, "", 8, "reduce_scatter 8/0"},
		{"log", shortened, "", 0, "all_reduce 4/0"},
		{"log", strings.Replace(ncclLog, "20.5", "20,5", 1), "", 0, "log:7: "},
		{"log", "# nThread 1 minBytes 8\n", "", 0, "no row"},
	} {
		sweeps, err := ParseLog(c.name, []byte(c.log), c.op, c.ranks)
		if got := fmt.Sprint(brief(sweeps), err); !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestRealLogs(t *testing.T) {
	for name, want := range map[string][]string{
		"hccl_test_8npu_all_reduce_doc-sample":       {"all_reduce 8/0 14 rows to 67108864 B in 2630.2 µs"},
		"nccl-2022_a100_16x8_all_reduce_old-columns": {"all_reduce 128/8 30 rows to 2147483648 B in 95238.0 µs"},
		"nccl-2024_a100_2x8_alltoall":                {"all_to_all 16/8 29 rows to 1073741824 B"},
		"nccl-2024_h100_2x8_all_reduce_mpi-tagged":   {"all_reduce 16/8 32 rows to 17179869184 B"},
		"nccl-2.17.8_h100_10x8_five-ops":             {"all_reduce 80/8 10", "all_gather 80/8 10", "reduce_scatter 80/8 10", "all_to_all 80/8 10", "sendrecv 80/8 10"},
	} {
		path := testenv.Shared(t, "data/hardware/logs", name+".log")
		in, _, err := Load([]string{path}, "", 0, "h100")
		if err != nil || len(in.Sweeps) != len(want) {
			t.Fatalf("%s gives %s and %v", name, brief(in.Sweeps), err)
		}
		for i := range want {
			if got := brief(in.Sweeps[i : i+1]); !strings.HasPrefix(got, want[i]) {
				t.Errorf("%s has %s, want %s", filepath.Base(path), got, want[i])
			}
		}
		if r := must(Fit(t.Context(), denseJob(), in)); len(r.Costs.Rules) != len(want)+len(want)/5 { // sendrecv gives ring and send
			t.Errorf("%s gives\n%s", name, r.File())
		}
	}
}

func TestLatencyAndBandwidthAreToldApart(t *testing.T) {
	changed := spec.CostRule{Kind: "all_reduce", Span: "inter", Scale: 1.7, LatencyScale: 0.4}
	model := must(hardware.NewCollective(withCosts(denseJob(), []spec.CostRule{changed}), 32, false))
	sweep := Sweep{File: "log", Op: "all_reduce", Ranks: 32}
	for size := int64(1 << 10); size <= 1<<33; size *= 2 {
		sweep.Points = append(sweep.Points, Point{size, model.Price(&ir.Op{Kind: ir.AllReduce, Group: ir.DP, Bytes: size}, 0).Time.Seconds()})
	}
	got := rule(t, must(Fit(t.Context(), denseJob(), Inputs{Sweeps: []Sweep{sweep}})), changed)
	within(t, "the bandwidth's scale", got.Scale, 1.7, 0.001)
	within(t, "the latency's scale", got.LatencyScale, 0.4, 0.001)

	sweep.Points = sweep.Points[len(sweep.Points)-4:]
	r := must(Fit(t.Context(), denseJob(), Inputs{Sweeps: []Sweep{sweep}}))
	if rule(t, r, changed).LatencyScale != 0 || !strings.Contains(r.Costs.Undetermined[0], "the latency of all_reduce") {
		t.Errorf("large sizes alone give\n%s", r.File())
	}
}

func FuzzParseLog(f *testing.F) {
	f.Add(ncclLog)
	f.Add(hcclLog)
	f.Fuzz(func(t *testing.T, log string) {
		sweeps, _ := ParseLog("all_reduce_2x8.log", []byte(log), "", 0)
		for _, s := range sweeps {
			for _, p := range s.Points {
				if p.Bytes < 0 || !(p.Seconds > 0) {
					t.Errorf("a point is %+v", p)
				}
			}
		}
	})
}

func TestALogOfOneLargerNodeIsOfItsInside(t *testing.T) {
	sweep := Sweep{File: "log", Op: "all_reduce", Ranks: 16, PerNode: 16, Points: []Point{{1 << 30, 0.01}}}
	rule(t, must(Fit(t.Context(), denseJob(), Inputs{Sweeps: []Sweep{sweep}})), spec.CostRule{Kind: "all_reduce", Span: "intra"})
}

func TestASizeThatTheFitMissesIsNamed(t *testing.T) {
	sweep := Sweep{File: "log", Op: "all_reduce", Ranks: 8}
	for size := int64(1 << 24); size <= 1<<33; size *= 2 {
		sweep.Points = append(sweep.Points, Point{size, 50e-6 + float64(size)/100e9})
	}
	if r := must(Fit(t.Context(), denseJob(), Inputs{Sweeps: []Sweep{sweep}})); len(r.Warnings) > 0 {
		t.Errorf("an even sweep gives the warnings %q", r.Warnings)
	}
	sweep.Points[2].Seconds *= 2
	if r := must(Fit(t.Context(), denseJob(), Inputs{Sweeps: []Sweep{sweep}})); !strings.Contains(fmt.Sprint(r.Warnings), "at 64.0 MiB") {
		t.Errorf("a bump gives the warnings %q", r.Warnings)
	}
}
