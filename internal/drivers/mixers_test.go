package drivers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

func TestFlagsOfOtherLayers(t *testing.T) {
	const (
		sizes = "--hidden-size 512 --num-attention-heads 8 --seq-length 512 --vocab-size 1024 --bf16 --global-batch-size 64 --pipeline-model-parallel-size 2 "
		dsa   = "--num-layers 8 --multi-latent-attention --experimental-attention-variant dsa --dsa-indexer-n-heads 4 --dsa-indexer-head-dim 64 --dsa-indexer-topk 128 "
		mamba = "--num-layers 12 --spec mindspeed_llm.tasks.models.spec.mamba_spec layer_spec --mamba-expand 2 "
	)
	for flags, want := range map[string]string{
		`--hybrid-layer-pattern 'M-M|*-|M-M|-/*-'`:                               `model.layers=9; model.mtp_layers=1; model.mtp_type=attention/dense; model.mamba.heads=16; parallel.vpp=2; passes.balance=[3, 2, 3, 1]`,
		"--hybrid-override-pattern MEM*EM --num-experts 8 --moe-latent-size 128": `model.pattern="MEM*EM"; model.moe.latent=128; passes.balance=even`,
		"--hybrid-layer-pattern MPM-":                                            `!the layer type "P" is not modelled`,
		"--hybrid-layer-pattern 'M|M|M'":                                         "!3 stages do not divide among 2 ranks",
		"--hybrid-layer-pattern M-M-/MM":                                         "!a mixer and then an MLP",
		mamba + "--hybrid-attention-ratio 0.17 --hybrid-mlp-ratio 0.25":          `model.pattern="MM-*MMM-*MM-"; model.mamba.chunk=256`,

		"--num-layers 8 --experimental-attention-variant gdn --linear-attention-freq 4 --attention-output-gate": `model.pattern="3*delta_net + attention"; model.delta_net.value_heads=32; model.attention_gate=element`,
		"--num-layers 8 --experimental-attention-variant gdn":                                                   "!needs --linear-attention-freq",
		"--num-layers 8 --experimental-attention-variant gdn2 --linear-attention-freq 4":                        `!"gdn2" is not modelled`,

		dsa + "--dsa-indexer-topk-freq 4":                                                                                   `model.pattern="sparse + 3*sparse_reuse"; model.indexer.top_k=128`,
		dsa + "--dsa-indexer-topk-freq 4 --dsa-indexer-skip-topk-offset 3":                                                  "!stage 1 starts at layer 4, which reuses",
		"--num-layers 4 --experimental-attention-variant dsv4_hybrid --q-lora-rank 128 --csa-compress-ratios '([0,2,2,2])'": "!a ratio of 2 is not modelled",

		"--num-layers 8 --spec my.layers stack":                                         "!my.layers is code that pipec cannot read",
		"--num-layers 8 --spec my.layers stack --hf-checkpoint /models/Qwen3.5-27B":     "model.hidden=5120; model.layers=8; ?the model's config stands in",
		"--num-layers 8 --spec my.layers stack\n# --set model.pattern=attention\n":      "model.hidden=512; ?--spec my.layers is code",
		"--num-layers 8 --spec slime_plugins.models.minimax_m2 get --qk-layernorm":      "model.qk_norm_whole=true",
		"--num-layers 8 --spec mindspeed_llm.tasks.models.spec.hunyuan_spec layer_spec": "!cannot read",
	} {
		flags, set, described := strings.Cut(flags, "\n# --set ")
		var sets []string
		if described {
			sets = append(sets, strings.TrimSpace(set))
		}
		job, err := loadText(t, "flags.txt", sizes+flags, sets...)
		outcome(t, flags, job, err, want)
	}
}

// Each preset that a framework has goes out as flags, and comes back with nothing beside them.
func TestModelsComeBackFromTheirFlags(t *testing.T) {
	const longcat = "{from: deepseek-v2-lite, layers: 4, mla: {q_rank: 512}, moe: {dense_layers: 0, shared_experts: 0, zero_experts: 32, shortcut: true}}"
	for _, c := range []struct{ to, model, balance string }{
		{"megatron", "qwen3-next-80b-a3b", "[25, 23]"}, {"mindspeed", "{from: qwen3-next-80b-a3b, mtp_layers: 0, mtp_type: null}", "[25, 23]"},
		{"megatron", "deepseek-v3.2", "[31, 30]"}, {"mindspeed", "deepseek-v3.2", "[31, 30]"},
		{"megatron", "glm-5.2", "[38, 40]"}, {"mindspeed", "glm-5.2", "[42, 36]"},
		{"megatron", "nemotron-3-nano-30b-a3b", "[27, 25]"}, {"megatron", "nemotron-3-super-120b-a12b", "[12, 32, 24, 20]"},
		{"mindspeed", "{from: nemotron-3-nano-30b-a3b, hidden: 2048, pattern: M-M*, moe: null}", "even"},
		{"mindspeed", "deepseek-v4-flash", "[22, 21]"}, {"mindspeed", "minimax-m2", "even"}, {"mindspeed", longcat, "even"},
	} {
		vpp := 1 + strings.Count(c.balance, ",")/2
		job, err := spec.Parse("job", fmt.Appendf(nil, `{model: %s, framework: %s, training: {seq: 4096, global_batch: 64}, parallel: {pp: 2, vpp: %d, dp: 8},
cluster: {device: %s}, passes: {balance: %s, schedule: %s, split_backward: false, overlap: %s, recompute: none, swap: none, host_order: false, dispatch: alltoall}}`,
			c.model, c.to, vpp, map[string]string{"megatron": "h100", "mindspeed": "ascend-910b3"}[c.to], c.balance,
			[]string{1: "1f1b", 2: "interleaved"}[vpp], []string{1: "none", 2: "p2p"}[vpp]))
		if err != nil {
			t.Fatal(err)
		}
		out, err := Named(c.to).Export(launch.Plan{Job: job})
		if err != nil {
			t.Errorf("%v: %v", c, err)
			continue
		}
		if objections := framework.Objections(c.to, job); objections != nil {
			t.Errorf("%v: %v", c, objections)
		}
		var lines []string
		for _, words := range out.Flags {
			lines = append(lines, launch.Quote(words))
			if fault := framework.FlagFault(c.to, words); fault != "" {
				t.Errorf("%v: %s", c, fault)
			}
		}
		back, err := loadText(t, "flags.txt", strings.Join(lines, " "), "cluster.devices=16")
		if err != nil {
			t.Errorf("%v: %v", c, err)
			continue
		}
		if back.Model.Params() != job.Model.Params() || back.Model.Pattern.String() != job.Model.Pattern.String() || framework.Layout(back).String() != framework.Layout(job).String() {
			t.Errorf("%v came back as\n%s", c, back.YAML())
		}
		if strings.Contains(strings.Join(out.Warnings, " "), "No flag gives model") {
			t.Errorf("%v: %q", c, out.Warnings)
		}
	}
}
