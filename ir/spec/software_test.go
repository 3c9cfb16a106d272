package spec

import (
	"reflect"
	"strings"
	"testing"
)

func softwareOf(sets ...string) (*Job, error) {
	return Parse("job.yaml", []byte("{model: gpt2, training: {seq: 1024, global_batch: 8}, cluster: {device: h100}}"), sets...)
}

func TestSoftwareTakesWhatWasUsualAtItsRelease(t *testing.T) {
	for sets, want := range map[string]string{
		"name=a":                       "megatron-core 2026-08 cudnn fused stage whole",
		"software.release=2023-9":      "megatron-core 2023-09 flash2 unfused stage whole",
		"training.fused_kernels=false": "megatron-core 2026-08 cudnn unfused stage whole",
		"cluster.device=mi355x":        "megatron-core 2026-08 ck fused stage whole",
		"cluster.device=v100-32g":      "megatron-legacy 2023-12 flash2 unfused stage split",
		"cluster.device=ascend-910b3":  "mindspeed 2026-08 npu unfused stage whole",
		"framework=torch":              "torchtitan 2026-08 sdpa chunked layer whole",
		"software=pytorch software.graphs=[attention,router]": "pytorch 2026-08 flash2 unfused layer whole",
	} {
		job, err := softwareOf(strings.Fields(sets)...)
		if err != nil {
			t.Fatal(sets, err)
		}
		back, err := Parse("back.yaml", job.YAML())
		if err != nil {
			t.Fatal(sets, err)
		}
		s := job.Software
		if got := strings.Join([]string{s.Name, string(s.Release), s.Attention, s.Loss, s.Buckets, s.Sends}, " "); got != want || !reflect.DeepEqual(back.Software, s) {
			t.Errorf("%s: got %+v, and %+v once written and read; want %s", sets, s, back.Software, want)
		}
	}
}

func TestSoftwareRefusesWhatItCannotBe(t *testing.T) {
	for set, want := range map[string]string{
		"software.release=0.12.1": "not a year and a month",
		"software.attention=npu":  "does not run on h100",
		"software=megatron-kore":  "megatron-core",
		"software.graphs=[attn]":  "attention",
	} {
		if _, err := softwareOf(set); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", set, err, want)
		}
	}
}

func TestEverySoftwarePresetIsComplete(t *testing.T) {
	for _, name := range presetNames("software") {
		job, err := softwareOf("software="+name, "software.release=2010-01")
		if err != nil {
			t.Fatal(name, err)
		}
		for _, word := range job.Software.words() {
			if _, err := softwareOf("software." + word.key + "=" + *word.value); err != nil || *word.value == "" {
				t.Errorf("%s: %s is %q: %v", name, word.key, *word.value, err)
			}
		}
	}
}
