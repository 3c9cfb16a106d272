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
	for sets, want := range map[string]Software{
		"name=a":                      {Name: "megatron-core", Release: "2026-08", Attention: "cudnn", Loss: "fused", Buckets: "stage", Sends: "whole"},
		"software.release=2023-9":     {Name: "megatron-core", Release: "2023-09", Attention: "flash2", Loss: "unfused", Buckets: "stage", Sends: "whole"},
		"cluster.device=mi355x":       {Name: "megatron-core", Release: "2026-08", Attention: "ck", Loss: "fused", Buckets: "stage", Sends: "whole"},
		"cluster.device=v100-32g":     {Name: "megatron-legacy", Release: "2023-12", Attention: "flash2", Loss: "unfused", Buckets: "stage", Sends: "split"},
		"cluster.device=ascend-910b3": {Name: "mindspeed", Release: "2026-08", Attention: "npu", Loss: "unfused", Buckets: "stage", Sends: "whole"},
		"framework=torch":             {Name: "torchtitan", Release: "2026-08", Attention: "sdpa", Loss: "chunked", Buckets: "layer", Sends: "whole"},
		"software=pytorch software.graphs=[attention,router]": {Name: "pytorch", Release: "2026-08", Attention: "flash2", Graphs: GraphAttention | GraphRouter, Loss: "unfused", Buckets: "layer", Sends: "whole"},
	} {
		job, err := softwareOf(strings.Fields(sets)...)
		if err != nil {
			t.Fatal(sets, err)
		}
		back, err := Parse("back.yaml", job.YAML())
		if err != nil {
			t.Fatal(sets, err)
		}
		want.LossDType = map[bool]string{true: "fp32", false: "bf16"}[want.Name == "megatron-core"]
		if !reflect.DeepEqual(job.Software, want) || !reflect.DeepEqual(back.Software, want) {
			t.Errorf("%s: got %+v, and %+v once written and read; want %+v", sets, job.Software, back.Software, want)
		}
	}
}

func TestSoftwareRefusesWhatItCannotBe(t *testing.T) {
	for set, want := range map[string]string{
		"software.release=0.12.1": "not a year and a month",
		"software.attention=npu":  "does not run on h100",
		"software=megatorn-core":  "megatron-core",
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
