package report

import (
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"charm.land/lipgloss/v2"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

func small(t *testing.T, sets ...string) *Report {
	t.Helper()
	job, err := spec.Load(testenv.Root("examples", "small.yaml"), sets...)
	if err != nil {
		t.Fatal(err)
	}
	result, err := passes.Compile(job)
	if err != nil {
		t.Fatal(err)
	}
	return New(job, result)
}

func TestPromisedKeys(t *testing.T) {
	data, err := json.Marshal(small(t))
	if err != nil {
		t.Fatal(err)
	}
	var object any
	if err := json.Unmarshal(data, &object); err != nil {
		t.Fatal(err)
	}
	keys := strings.Fields(`schema step_time_s tokens_per_s mfu bubble_ratio overlap_ratio fits peak_memory_bytes microbatches ops
		params.total params.active params.mtp stages.ranks stages.layers ranks.compute_s ranks.recompute_s ranks.exposed_comm_s
		ranks.host_wait_s ranks.bubble_s ranks.peak_memory_bytes ranks.params warnings`)
	for _, kind := range strings.Fields("tp cp ep pp dp") {
		for _, figure := range strings.Fields("total_s exposed_s intra_node_bytes inter_node_bytes") {
			keys = append(keys, "comm."+kind+"."+figure)
		}
	}
	for _, key := range keys {
		value := object
		for name := range strings.SplitSeq(key, ".") {
			if list, ok := value.([]any); ok {
				value = list[0]
			}
			value = value.(map[string]any)[name]
		}
		if value == nil {
			t.Errorf("the report has no %s", key)
		}
	}
}

func TestFiguresAddUp(t *testing.T) {
	for _, sync := range []string{"barrier", "post-validate"} {
		r := small(t, "training.optimizer_sync="+sync, "passes.schedule=zb-v", "passes.recompute=[norm]", "passes.swap=[probs]", "training.tokens=131072000")
		same := func(what string, got, want float64) {
			if math.Abs(got-want) > 1e-6*want {
				t.Errorf("%s: %s is %v, want %v", sync, what, got, want)
			}
		}
		var bubble, exposed, byKind float64
		for _, x := range r.Ranks {
			same("a rank's five times", x.ComputeS+x.RecomputeS+x.ExposedCommS+x.HostWaitS+x.BubbleS, r.StepTimeS)
			classes := 0.0
			for _, s := range x.Bubbles {
				classes += s
			}
			same("its classes of bubble", classes, x.BubbleS)
			bubble, exposed = bubble+x.BubbleS/4, exposed+x.ExposedCommS/4
		}
		for _, c := range r.Comm {
			byKind += c.ExposedS
		}
		var kernels, byRank float64
		for _, k := range r.Compute {
			kernels += k.TimeS
		}
		for _, rank := range r.Ranks {
			byRank += (rank.ComputeS + rank.RecomputeS) / float64(len(r.Ranks))
		}
		same("the compute by kind", kernels, byRank)
		m := r.Memory
		same("the bubble ratio", r.BubbleRatio, bubble/r.StepTimeS)
		same("the exposed traffic", byKind, exposed)
		same("the peak's parts", float64(m.WeightsBytes+m.GradientsBytes+m.OptimizerBytes+m.ActivationsBytes+m.WorkspaceBytes), float64(r.PeakMemoryBytes))
		same("the device-hours of 1,000 steps", r.Run.DeviceHours, 1000*r.StepTimeS*8/3600)
	}
}

func TestTextKeepsToItsWidthAndShowsNamesAsText(t *testing.T) {
	r := small(t, `name="a\e[2Jb"`, "passes.schedule=auto", `measured={step_time: 1s, source: "x\ay"}`)
	out := r.Text(80, false) + r.Text(80, true) + r.Tables(80)
	if strings.ContainsAny(out, "\x1b\a") {
		t.Errorf("control characters reach the terminal:\n%q", out)
	}
	for line := range strings.Lines(out) {
		if lipgloss.Width(strings.TrimSuffix(line, "\n")) > 80 {
			t.Errorf("a line is over 80 columns: %s", line)
		}
	}
}

func TestWarnsOfAJobThatWaitsForItsHost(t *testing.T) {
	for seq, want := range map[string]bool{"128": true, "16k": false} {
		r := small(t, "training.seq="+seq)
		if got := strings.Contains(strings.Join(r.Warnings, "\n"), "launch_us"); got != want {
			t.Errorf("with sequences of %s rank 0 waits %v s of %v, and the warnings are %q", seq, r.Ranks[0].HostWaitS, r.StepTimeS, r.Warnings)
		}
	}
}

func TestWarnsOfCostsFromAnotherDevice(t *testing.T) {
	for device, want := range map[string]bool{"h100": false, "a100-80g": true} {
		r := small(t, "cluster.device="+device, "costs={format: 1, device: H100, rules: [{kind: compute, scale: 1.3}]}")
		if got := strings.Contains(strings.Join(r.Warnings, "\n"), "measured on H100"); got != want {
			t.Errorf("on %s the warnings are %q", device, r.Warnings)
		}
	}
}

func TestTheFirstScreensTimesAddUpToTheStep(t *testing.T) {
	out, sum := small(t, "passes.recompute=full", "training.seq=128").Text(100, false), 0.0
	for _, name := range []string{"compute", "recompute", "exposed comm", "host wait", "bubble"} {
		m := regexp.MustCompile(`(?m)^  ` + name + ` +[\d.]+ \S+ +([\d.]+)%`).FindStringSubmatch(out)
		if m == nil {
			t.Fatalf("no %s in:\n%s", name, out)
		}
		share, _ := strconv.ParseFloat(m[1], 64)
		sum += share
	}
	if sum < 99.7 || sum > 100.3 {
		t.Errorf("the shares add up to %.1f%%:\n%s", sum, out)
	}
}
