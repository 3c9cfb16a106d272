package whatif

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/tui"
)

// pinned leaves little to the planner, as the job of an output folder does.
const pinned = `
model: {layers: 8, hidden: 512, heads: 8, ffn: 2048, vocab: 8192, moe: {experts: 4, top_k: 2, ffn: 512}}
training: {seq: 512, global_batch: 16}
parallel: {pp: 2, vpp: 2, ep: 2, dp: 2}
cluster: {device: a100-80g}
passes: {balance: [2, 2, 2, 2], schedule: interleaved-fb, overlap: [fb, p2p], split_backward: false, recompute: none, swap: none}
measured: {step_time: 1s}
`

func open(t *testing.T) tui.Viewer { return openText(t, pinned) }

func openText(t *testing.T, job string, sets ...string) tui.Viewer {
	path := filepath.Join(t.TempDir(), "job.yaml")
	if err := os.WriteFile(path, []byte(job), 0o666); err != nil {
		t.Fatal(err)
	}
	in, err := input.Open(t.Context(), []string{path}, sets)
	if err != nil {
		t.Fatal(err)
	}
	return Viewer(sets, in)
}

func valueOf(in tui.Input, key string) string {
	for _, s := range in.Settings {
		if s.Key == key {
			return s.Value
		}
	}
	return ""
}

func TestPinnedPassesGiveWay(t *testing.T) {
	v := open(t)
	for _, c := range []struct{ sets, notes, key, value string }{
		{"parallel.vpp=4", "balance back auto", "passes.schedule", "interleaved-fb"},
		{"passes.schedule=1f1b", "vpp 1 balance", "passes.recompute", "none"},
		{"passes.schedule=1f1b parallel.vpp=2", "schedule", "parallel.vpp", "2"},
		{"parallel.tp=2 parallel.ep=1", "", "parallel.vpp", "2"},
		{"microbatches=16", "", "microbatches", "16"},
		{"microbatches=4 training.micro_batch=2", "", "microbatches", "4"},
	} {
		in, err := v.WhatIf.Compile(strings.Fields(c.sets))
		if err != nil {
			t.Errorf("%s: %v", c.sets, err)
			continue
		}
		for word := range strings.FieldsSeq(c.notes) {
			if !strings.Contains(strings.Join(in.Notes, ""), word) {
				t.Errorf("%s: no %q in the notes %q", c.sets, word, in.Notes)
			}
		}
		if got := valueOf(in, c.key); got != c.value {
			t.Errorf("%s: %s is %s, not %s", c.sets, c.key, got, c.value)
		}
	}
}

// Each value on offer either compiles to itself or is refused with a reason.
func TestEveryOffer(t *testing.T) {
	v := open(t)
	for _, s := range v.Inputs[0].Settings {
		for _, choice := range s.Choices {
			in, err := v.WhatIf.Compile([]string{s.Key + "=" + choice})
			if _, ok := errors.AsType[*spec.Diagnostic](err); ok && (s.Key != scheduleKey || choice == "dualpipe") {
				t.Logf("%s=%s: %v", s.Key, choice, err)
			} else if err != nil || valueOf(in, s.Key) != choice {
				t.Errorf("%s=%s gave %q and the error %v", s.Key, choice, valueOf(in, s.Key), err)
			}
		}
	}
}

func TestAFailureKeepsItsReason(t *testing.T) {
	v := open(t)
	for set, want := range map[string]string{
		"passes.schedule=1f2b": "1f1b", "parallel.tpp=2": "tp", "microbatches=few": "whole number", "parallel.ep=3": "ep 3",
	} {
		if _, err := v.WhatIf.Compile([]string{set}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: no %q in %v", set, want, err)
		}
	}
}

func TestASavedJobIsTheOneShown(t *testing.T) {
	v, sets, path := open(t), []string{"passes.schedule=1f1b", "microbatches=4"}, filepath.Join(t.TempDir(), "new.yaml")
	shown, err := v.WhatIf.Compile(sets)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte("mine"), 0o666); err != nil {
		t.Fatal(err)
	}
	err = v.WhatIf.Save(sets, path, false)
	if data, _ := os.ReadFile(path); !errors.Is(err, fs.ErrExist) || string(data) != "mine" {
		t.Fatalf("saving over a file gave %v and left %q", err, data)
	}
	if err := v.WhatIf.Save(sets, path, true); err != nil {
		t.Fatal(err)
	}
	saved, err := input.Open(t.Context(), []string{path}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if saved.Timeline.Step != shown.Timeline.Step || saved.Job.Measured.StepTime != 0 {
		t.Errorf("the saved job takes %v against %v, and claims to have taken %v", saved.Timeline.Step, shown.Timeline.Step, saved.Job.Measured.StepTime)
	}
}

const commented = `# The plan for Tuesday.
model: {layers: 8, hidden: 512, heads: 8, ffn: 2048, vocab: 8192}
training:
  seq: 512          # as in the paper
  global_batch: 16

parallel:
  pp: 2   # two nodes
cluster:
  device: a100-80g  # ours
  devices: 4
measured: {step_time: 1s}
`

func TestASavedJobKeepsItsCommentsAndPresets(t *testing.T) {
	v := openText(t, commented, "training.seq=1024")
	sets, path := []string{"parallel.pp=4", "cluster.device.memory=40GiB", "passes.recompute=full"}, filepath.Join(t.TempDir(), "new.yaml")
	_, err := v.WhatIf.Compile(sets)
	if err == nil {
		err = v.WhatIf.Save(sets, path, false)
	}
	want := strings.NewReplacer("seq: 512", "seq: 1024", "pp: 2", "pp: 4", "a100-80g", `{from: a100-80g, "memory": "40GiB"}`,
		"measured: {step_time: 1s}", "passes:\n  recompute: full").Replace(commented)
	if got, _ := os.ReadFile(path); string(got) != want || err != nil {
		t.Errorf("%v; saved:\n%s\nwant:\n%s", err, got, want)
	}
}

func TestEachRowOfAdviceAppliesAsItSays(t *testing.T) {
	v := openText(t, commented, testenv.FrozenDevice(), "passes.recompute=full")
	rows, err := v.WhatIf.Advise(t.Context(), nil)
	if err != nil || len(rows) < 3 {
		t.Fatal(rows, err)
	}
	for _, row := range rows {
		in, err := v.WhatIf.Compile(row.Sets)
		if err != nil {
			t.Errorf("%q: %v", row.Sets, err)
		} else if got := units.Duration(in.Timeline.Step); got != row.Step {
			t.Errorf("%q: the step is %s, and the advice said %s", row.Sets, got, row.Step)
		}
	}
}

func TestAWhatIfSaysWhatAutoChanged(t *testing.T) {
	in, err := openText(t, commented, "passes.schedule=auto", "framework=megatron").WhatIf.Compile([]string{"parallel.vpp=2"})
	if notes := strings.Join(in.Notes, " "); err != nil || !strings.Contains(notes, "Auto also changed") || !strings.Contains(notes, "schedule 1f1b → interleaved") {
		t.Errorf("%q, %v", notes, err)
	}
}
