package export

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// verdict is what a framework's own parser, checks and model builder made of a flag list.
type verdict struct {
	ID, Flags, At string
	Accepted      bool
	Stages        []stage
	RankParams    []int64 `json:"rank_params"`
}

// stage has a D for each dense layer and an M for each one with experts.
type stage struct {
	Kinds, MTP      string
	Embedding, Head bool
}

func stagesOf(job *spec.Job) (stages []stage) {
	kinds := func(from, count int) (letters string) {
		for layer := range count {
			letters += map[bool]string{false: "D", true: "M"}[job.Model.IsMoE(from+layer)]
		}
		return letters
	}
	first := 0
	for _, s := range framework.Layout(job) {
		stages = append(stages, stage{kinds(first, s.Layers), kinds(job.Model.Layers, s.MTP), s.Embedding, s.Head})
		first += s.Layers
	}
	return stages
}

// afterBuilding matches the sources of the refusals that come only in a step, which the verdicts did not run.
var afterBuilding = regexp.MustCompile(`Transformer Engine|fb_overlap/modules`)

func TestVerdictsOfTheFrameworks(t *testing.T) {
	for _, name := range []string{"megatron", "mindspeed"} {
		data, err := os.ReadFile(testenv.Shared(t, "data", "verdicts", name+".jsonl"))
		if err != nil {
			t.Fatal(err)
		}
		tally := map[string]int{}
		for line := range strings.Lines(string(data)) {
			var v verdict
			if err := json.Unmarshal([]byte(line), &v); err != nil {
				t.Fatal(err)
			}
			tally[v.check(t, name)]++
		}
		t.Log(name, tally)
	}
}

// check returns how the verdict was matched.
func (v *verdict) check(t *testing.T, name string) string {
	job, err := drivers.Load(save(t, "flags.txt", v.Flags))
	if err != nil || job.Framework != name {
		t.Errorf("%s is not read as a launch of %s: %v", v.ID, name, err)
		return "unread"
	}
	objections := framework.Objections(name, job)
	refused := slices.IndexFunc(objections, func(o framework.Objection) bool {
		return o.Effect == framework.Refused && !afterBuilding.MatchString(o.Source)
	})
	switch {
	case !v.Accepted && refused < 0:
		t.Errorf("%s is refused at %s, and gets only %v", v.ID, v.At, objections)
	case v.Accepted && refused >= 0:
		t.Errorf("%s is accepted, yet: %v", v.ID, objections[refused])
	}
	if !v.Accepted || v.Stages == nil {
		return map[bool]string{false: "refused", true: "accepted"}[v.Accepted]
	}
	for i := range v.Stages {
		v.Stages[i].Kinds = strings.ReplaceAll(v.Stages[i].Kinds, "-", "") // an empty slot
	}
	// The parameters depend on neither the batch nor the recompute, and one round of micro-batches is quicker.
	job.Training.GlobalBatch = min(job.Training.GlobalBatch, 2*job.Parallel.PP*job.Parallel.DP*job.Training.MicroBatch)
	job.Passes.Group = 0
	result, err := passes.Compile(job)
	if err != nil {
		t.Fatal(v.ID, err)
	}
	if slices.Equal(stagesOf(job), v.Stages) && slices.Equal(result.Params, v.RankParams) {
		return "built alike"
	}
	if !slices.ContainsFunc(objections, func(o framework.Objection) bool { return o.Effect != framework.Refused }) {
		t.Errorf("%s builds %v with %v, and pipec %v with %v, with no objection that says so", v.ID, v.Stages, v.RankParams, stagesOf(job), result.Params)
	}
	return "built otherwise, with an objection"
}

// TestRanksAgreeWithMegatronsLogs takes each rank's parameters and peak from the logs' own lines.
func TestRanksAgreeWithMegatronsLogs(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "launches"), "*.log"))
	for _, path := range paths {
		log, _ := os.ReadFile(path)
		result := compile(t, path, "cluster.device="+map[bool]string{true: "ascend-910b3", false: "v100-32g"}[strings.Contains(path, "mindspeed")])
		counts := regexp.MustCompile(`model parallel rank \(\d+, (\d+)\): (\d+)`).FindAllStringSubmatch(string(log), -1)
		for _, m := range counts {
			if rank, _ := strconv.Atoi(m[1]); fmt.Sprint(result.Params[rank]) != m[2] {
				t.Errorf("%s: rank %d has %d parameters, and the log says %s", filepath.Base(path), rank, result.Params[rank], m[2])
			}
		}
		pp := result.Job.Parallel.PP
		peaks := make([]float64, pp)
		for _, m := range regexp.MustCompile(`\[Rank (\d+)\][^[]*?max allocated: ([\d.]+)`).FindAllStringSubmatch(string(log), -1) {
			device, _ := strconv.Atoi(m[1])
			mib, _ := strconv.ParseFloat(m[2], 64)
			rank := device / (result.Job.Cluster.Devices / pp)
			peaks[rank] = max(peaks[rank], mib)
		}
		predicted := func(rank int) int64 { return result.Summary.Ranks[rank].PeakMemory }
		for a := range pp {
			t.Logf("%s rank %d: measured %.0f MiB, predicted %d", filepath.Base(path), a, peaks[a], predicted(a)>>20)
			for b := range pp {
				// Ranks that peak in the optimizer step are predicted equal, and measure within 1%.
				if peaks[a] > peaks[b] && predicted(a) < predicted(b) || peaks[a] > 1.01*peaks[b] && predicted(a) == predicted(b) {
					t.Errorf("%s: rank %d needed more memory than rank %d", filepath.Base(path), a, b)
				}
			}
		}
	}
}

func TestMindSpeedLaunchesCompileAndFit(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "launches"), "mindspeed*.json"))
	for _, path := range paths {
		if !compile(t, path, "cluster.device=ascend-910b3").Fits {
			t.Errorf("%s ran, and so must fit", path)
		}
	}
}
