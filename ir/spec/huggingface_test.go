package spec

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec/internal/huggingface"
)

// withModel loads a small job round a model section, or round a config.json.
func withModel(model string, sets ...string) (*Job, error) {
	return Parse("job.yaml", []byte("training: {seq: 1024, global_batch: 8}\ncluster: {device: h100}\nmodel: "+model+"\n"), sets...)
}

func TestConfigsGiveTheirPublishedCounts(t *testing.T) {
	refused := map[string]string{"deepseek-v4.1-flash": "Engram"}
	for _, folder := range []string{"models", "models-2026"} {
		dir := testenv.Shared(t, "data", folder)
		data, err := os.ReadFile(filepath.Join(dir, "expected.csv"))
		if err != nil {
			t.Fatal(err)
		}
		table, err := text.ParseTable("expected.csv", data, "name", "total")
		if err != nil {
			t.Fatal(err)
		}
		for _, row := range table.Rows {
			name := row.Cell(0)
			job, err := withModel(filepath.Join(dir, name+".json"))
			if mechanism := refused[name]; err != nil || mechanism != "" {
				if err == nil || mechanism == "" || !strings.Contains(err.Error(), mechanism) {
					t.Errorf("%s: %v", name, err)
				}
				continue
			}
			got := job.Model.Params()
			counts := map[string]int64{"total": got.Total, "active": got.Active, "vision": got.Vision, "layers": int64(job.Model.Layers)}
			if job.Model.MTPLayers > 0 {
				counts["mtp"] = got.MTP
			}
			for column, n := range counts {
				if want, err := text.Int(row.Cell(table.Column(column))); err == nil && n != want {
					t.Errorf("%s: %s is %d, want %d (%+d)", name, column, n, want, n-want)
				}
			}
			if unchecked := strings.Contains(strings.Join(job.Warnings, "\n"), "unchecked"); unchecked != (row.Cell(table.Column("total")) == "") {
				t.Errorf("%s has the warnings %q", name, job.Warnings)
			}
			sameJob(t, mustParse(t, string(job.YAML())), job)

			if preset := modelPreset(strings.NewReplacer("openpangu-ultra", "pangu-ultra", "-718b", "").Replace(name)); preset != "" {
				from, err := withModel(preset)
				if err != nil {
					t.Fatal(err)
				}
				if job.Model.Vision == nil { // some of the files are trimmed
					from.Model.Vision = nil
				}
				sameJob(t, from, job)
			}
		}
	}
}

func TestModelsByTheirNames(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	write := func(hidden int, folder ...string) string {
		dir := filepath.Join(folder...)
		config := fmt.Sprintf(`{"model_type": "llama", "num_hidden_layers": 2, "hidden_size": %d, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 8}`, hidden)
		if err := errors.Join(os.MkdirAll(dir, 0o777), os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o666)); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	write(64, cache, "models--Qwen--Qwen3-8B", "snapshots", "abc")
	for name, hidden := range map[string]int{
		"Qwen/Qwen3-30B-A3B": 2048, "Qwen/Qwen3-30B-A3B-Instruct-2507": 2048, "/no/such/Qwen3-32B": 5120, "meta-llama/Meta-Llama-3.1-70B-Instruct": 8192,
		"deepseek-ai/DeepSeek-R1-0528": 7168, "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-Base-BF16": 2688, "llama-3.3-70b": 8192,
		"Qwen/Qwen3-8B": 64, write(32, t.TempDir(), "Qwen3-32B"): 32, // the cache and a folder win over a preset
		"Qwen/Qwen3-30B-A3B-Distill": 0,
	} {
		job, err := withModel(name)
		if (err != nil) != (hidden == 0) || err == nil && job.Model.Hidden != hidden {
			t.Errorf("%s gave %v, %v; want a hidden of %d", name, job, err, hidden)
		}
	}
}

func TestConfigsAreReadStrictly(t *testing.T) {
	const llama = `"num_hidden_layers": 4, "hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 128, "vocab_size": 256`
	for keys, want := range map[string]string{
		`"model_type": "llama", "rope_theta": 5e5, "my_label": "run 7"`:                        "",
		`"model_type": "novel", "hidden_act": "silu"`:                                          "",
		`"model_type": "llama", "moe_expert_count": 8`:                                         "what moe_expert_count does",
		`"model_type": "novel", "sliding_window": 128`:                                         "what sliding_window does",
		`"model_type": "novel", "hidden_act": "gelu"`:                                          "only with silu",
		`"model_type": "novel", "ssm_state_size": 16`:                                          "has Mamba",
		`"model_type": "qwen3", "layer_types": ["full_attention", "retention"]`:                `"retention", which is not modelled`,
		`"model_type": "llama", "Hidden_Size": 128`:                                            "given twice",
		`"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": [1, 2, 1, 2]`: "differs from layer to layer",
	} {
		_, err := withModel("{" + llama + ", " + keys + "}")
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", keys, err, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	for _, family := range huggingface.Families() {
		f.Add(family, `"num_experts": 4, "num_experts_per_tok": 2, "layer_types": ["full_attention"]`)
	}
	f.Add("nemotron_h", `"hybrid_override_pattern": "M*-", "mamba_num_heads": 2, "mamba_head_dim": 8, "ssm_state_size": 8, "n_groups": 1`)
	f.Add("qwen3_vl", `"vision_config": {"depth": 2, "hidden_size": 8, "num_heads": 2, "intermediate_size": 8, "patch_size": 2, "out_hidden_size": 64}`)
	f.Fuzz(func(t *testing.T, family, keys string) {
		job, err := withModel(`{"model_type": "` + family + `", "num_hidden_layers": 3, "hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 128, "vocab_size": 256, ` + keys + "}")
		if err == nil && job.Model.Params().Total <= 0 {
			t.Errorf("the count is %v", job.Model.Params())
		}
	})
}

func FuzzPattern(f *testing.F) {
	for _, seed := range []string{"3*delta_net + attention", "2*(mamba/none + none/dense)*2", "M*-M", "attention*0", "((("} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		job, err := withModel("{from: qwen3-next-80b-a3b, ffn: 64, mamba: {heads: 2, head_dim: 8, state: 8, groups: 1}, pattern: " + strconv.Quote(pattern) + "}")
		if err != nil {
			return
		}
		if again := mustParse(t, string(job.YAML())); !slices.Equal(again.Model.Pattern, job.Model.Pattern) {
			t.Errorf("%q was written as %s", pattern, job.Model.Pattern)
		}
	})
}
