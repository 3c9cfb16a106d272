package framework

import (
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/ir/spec"
)

const deepseek = `
model: {from: deepseek-v3, layers: 16}
training: {seq: 4096, global_batch: 64}
parallel: {tp: 2, pp: 4, ep: 8, etp: 1, dp: 8}
cluster: {device: ascend-910b3}
`

func TestObjections(t *testing.T) {
	const woven = "parallel.vpp=2 passes.schedule=interleaved-fb passes.overlap=[fb,p2p] "
	const dense = "model=llama-3-8b parallel.ep=1 "
	// Each case gives a key outside the model that Megatron, MindSpeed and PyTorch object to.
	for sets, want := range map[string]string{
		"": "- - -",
		"passes.schedule=1f1b passes.overlap=[tp,dp] passes.recompute=full passes.balance=even": "- - overlap",
		"passes.schedule=1f1b passes.overlap=[p2p]":                                             "overlap overlap overlap",
		"passes.schedule=1f1b passes.split_backward=true":                                       "split_backward split_backward split_backward",
		"passes.schedule=zb-h1":                                                                 "schedule schedule -",
		"passes.schedule=dualpipe":                                                              "schedule schedule schedule",
		"passes.schedule=dualpipe-v":                                                            "schedule - -",
		"passes.schedule=dualpipe-v model.tied_embeddings=true":                                 "schedule schedule -",
		"parallel.vpp=2 passes.schedule=interleaved training.global_batch=80 passes.group=4":    "schedule schedule -",
		"parallel.vpp=2 passes.schedule=interleaved training.global_batch=80 passes.group=5":    "- - -",
		woven + "passes.split_backward=true passes.dispatch=alltoall":                           "- - overlap",
		woven + "passes.overlap=[fb,dp,p2p]":                                                    "- overlap overlap",
		woven + "passes.recompute=full":                                                         "recompute - overlap",
		woven + "passes.dispatch=hierarchical":                                                  "dispatch dispatch overlap",
		woven + "passes.balance=[3,3,2,2,2,2,2,0]":                                              "- balance overlap",
		woven + "passes.swap=[probs] passes.recompute=[permute]":                                "recompute swap overlap",
		"parallel.ep=16 passes.dispatch=hierarchical":                                           "dispatch dispatch dispatch",
		"passes.dispatch=deepep":                                                                "- dispatch -",
		"passes.recompute=[mla_kv]":                                                             "recompute recompute recompute",
		"passes.recompute=[{layers:\t0-3,modules:\tnorm}]":                                      "recompute recompute recompute",
		"passes.balance=even passes.recompute=[{layers:\t0-15/4,modules:\tfull}]":               "- - recompute",
		"passes.balance=even passes.recompute=[{layers:\t0-3,modules:\tfull}]":                  "recompute recompute recompute",
		"passes.balance=Et*8|t*8|m|||||L":                                                       "balance balance -",
		"cluster.placement.order=pp-tp-cp-ep-dp":                                                "placement.order placement.order -",
		"cluster.placement.order=tp-cp-ep-pp-dp":                                                "placement.order placement.order -",
		"cluster.placement.order=tp-cp-ep-pp-dp parallel.ep=2":                                  "- - -",
		// These are assertions in the frameworks' argument checks.
		"parallel.zero=0 training.optimizer.offload=true":                           "zero zero -",
		"parallel.zero=0 training.optimizer.state_dtype=bf16":                       "zero zero -",
		"training.routing.capacity=1.5 passes.dispatch=deepep":                      "dispatch dispatch -",
		"training.routing.capacity=1.5 passes.dispatch=allgather":                   "- dispatch dispatch",
		"training.routing.capacity=1.5 parallel.ep=16 passes.dispatch=hierarchical": "dispatch dispatch dispatch",
		"model.mlp_bias=true parallel.etp=2":                                        "etp - etp",
		"passes.schedule=dualpipe-v passes.overlap=[dp,p2p]":                        "schedule overlap -",
		"passes.schedule=dualpipe-v parallel.pp=1":                                  "schedule schedule -",
		woven + "training.global_batch=32":                                          "- schedule overlap",
		"parallel.ep=1 passes.recompute=[permute]":                                  "recompute recompute recompute",
		"cluster.device=h100 training.dtype=fp8 passes.overlap=[tp]":                "- overlap overlap",
		"parallel.cp=2 model.window=1024":                                           "cp_exchange cp -",
		"parallel.cp=2 training.flash_attention=false":                              "flash_attention flash_attention -",
		// And these are among the frameworks' own examples and tests.
		dense + "parallel.sequence_parallel=false passes.overlap=[tp]":                                                                            "overlap - overlap",
		dense + "parallel.cp=2 cluster.placement.order=tp-cp-ep-pp-dp":                                                                            "- - -",
		"passes.balance=even passes.recompute=[{layers:\t0-15/4,modules:\tfull}] passes.swap=[{layers:\t[1-3,5-7,9-11,13-],modules:\tattention}]": "- - recompute",
		"training.optimizer_sync=post-validate":                                                                                                   "optimizer_sync optimizer_sync optimizer_sync",
	} {
		job, err := spec.Parse("job", []byte(deepseek), strings.FieldsFunc(sets, func(r rune) bool { return r == ' ' })...)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, name := range []string{"megatron", "mindspeed", "torch"} {
			key := "-"
			for _, o := range Objections(name, job) {
				section, name, _ := strings.Cut(o.Key, ".")
				if section != "model" && (key == "-" || name == strings.Fields(want)[len(got)]) {
					key = name
				}
				if _, err := job.With(o.Fix); o.Fix != "" && err != nil {
					t.Error(err)
				}
			}
			got = append(got, key)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, want %s", sets, got, want)
		}
	}
}
