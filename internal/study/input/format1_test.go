package input_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
	"github.com/pipec-dev/pipec/traces"
)

// The first release wrote format1-costs.yaml and the folder format1 from format1.yaml. They are never
// written again, so nothing here may depend on the figures of today's cost model.
const (
	format1Job    = "testdata/format1.yaml"
	format1Costs  = "testdata/format1-costs.yaml"
	format1Folder = "testdata/format1"
)

func TestJobsOfFormat1KeepTheirMeaning(t *testing.T) {
	for _, path := range []string{format1Job, format1Folder + "/job.yaml"} {
		in := open(t, path)
		j := in.Resolved
		if j.Training.Seq != 1024 || j.Parallel.DP != 2 || j.Microbatches() != 2 || j.Model.MoE.TopK != 2 || j.Model.MLA.KVRank != 64 ||
			j.Cluster.Device.Memory != 40<<30 || j.Cluster.NIC != 25e9 || j.Measured.StepTime != 30*time.Millisecond || len(in.Warnings) > 0 {
			t.Errorf("%s warns %q, and reads as\n%s", path, in.Warnings, j.YAML())
		}
		p := j.Passes
		if rules := p.Recompute.Value; p.Schedule.Value.Kind != "1f1b" || p.Balance.Value.Layout.String() != "Et|tL" || rules[0] != 0 || rules[1] != spec.Permute {
			t.Errorf("%s has the plan %+v", path, p)
		}
	}
}

func TestCostsOfFormat1StillCorrectAJob(t *testing.T) {
	plain, corrected := open(t, format1Job), open(t, format1Job, "costs="+format1Costs)
	rules := corrected.Job.Costs.Rules
	if len(rules) == 0 || rules[0].Scale <= 1 || rules[0].Origin == "" || len(corrected.Warnings) > 0 {
		t.Fatalf("rules %+v, warnings %q", rules, corrected.Warnings)
	}
	if corrected.Timeline.Step <= plain.Timeline.Step {
		t.Errorf("costs that slow ops down take the step from %v to %v", plain.Timeline.Step, corrected.Timeline.Step)
	}
}

func TestAFolderOfFormat1GivesItsOwnTimes(t *testing.T) {
	read := func(name string) []byte {
		data, err := os.ReadFile(format1Folder + "/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	var written struct {
		input.Figures
		Step float64 `json:"step_time_s"`
		Peak int64   `json:"peak_memory_bytes"`
	}
	if err := json.Unmarshal(read("report.json"), &written); err != nil {
		t.Fatal(err)
	}
	in := open(t, format1Folder)
	if in.Job == nil || in.Figures == nil || len(in.Warnings) > 0 {
		t.Fatalf("job %v, figures %v, warnings %q", in.Job, in.Figures, in.Warnings)
	}
	if sum := traces.Summarize(in.Timeline); sum.Step.Seconds() != written.Step || sum.PeakMemory != written.Peak || *in.Figures != written.Figures {
		t.Errorf("it opens with a step of %v, a peak of %d and %+v, and its report has %+v", sum.Step, sum.PeakMemory, *in.Figures, written)
	}
	order, err := schedule.ReadCSV("schedule.csv", bytes.NewReader(read("schedule.csv")))
	if err != nil {
		t.Fatal(err)
	}
	if kind, shape := order.Recognize(); kind != "1f1b" || shape.Ranks != 2 || shape.Microbatches != 2 {
		t.Errorf("its order is %q of %+v", kind, shape)
	}
}
