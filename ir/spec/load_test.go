package spec

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

const pangu = `name: pangu
model:
  from: pangu-ultra-moe
training:
  seq: 4096
  global_batch: 6144
  micro_batch: 2
parallel:
  tp: 8
  pp: 16
  vpp: 2
  ep: 4
  tp_extend_ep: true
cluster:
  device: ascend-910b3
  devices: 6144
`

func mustParse(tb testing.TB, data string, sets ...string) *Job {
	tb.Helper()
	job, err := Parse("job.yaml", []byte(data), sets...)
	if err != nil {
		tb.Fatal(err)
	}
	return job
}

// sameJob compares all that a file can say.
func sameJob(tb testing.TB, got, want *Job) {
	tb.Helper()
	if !equal(reflect.ValueOf(got).Elem(), reflect.ValueOf(want).Elem()) {
		tb.Fatalf("got\n%s\nwant\n%s", got.YAML(), want.YAML())
	}
}

func TestPublishedRunsLoadAndWriteBack(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "runs"), "*.yaml"))
	weak, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "runs"), "weak", "*.yaml"))
	if len(paths) != 105 {
		t.Fatalf("found %d runs", len(paths))
	}
	for _, path := range append(paths, weak...) {
		job, err := Load(path)
		if err != nil {
			t.Error(err)
			continue
		}
		sameJob(t, mustParse(t, string(job.YAML())), job)
	}
}

func BenchmarkWith(b *testing.B) {
	job := mustParse(b, pangu)
	for b.Loop() {
		if _, err := job.With("model.hidden=7168", "model.moe.experts=128"); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	job := mustParse(b, pangu)
	for b.Loop() {
		if err := job.Check(); err != nil {
			b.Fatal(err)
		}
	}
}

func TestDefaultsAndInference(t *testing.T) {
	job := mustParse(t, pangu)
	want := Parallel{TP: 8, PP: 16, VPP: 2, EP: 4, TPExtendEP: true, ETP: 1, CP: 1, CPExchange: "ring", DP: 48, SequenceParallel: true, ZeRO: 1}
	if job.Parallel != want || job.Microbatches() != 64 || job.Model.Params().Total != 719_093_767_680 || job.Training.Routing.Skew != 1 {
		t.Errorf("got\n%s", job.YAML())
	}
	if !slices.Contains(job.Inferred, "parallel.dp 48 (6144 devices over tp 8 × pp 16)") || job.Given("parallel.dp") || !job.Given("model.hidden") {
		t.Errorf("inferred %q", job.Inferred)
	}
	v := mustParse(t, pangu, "parallel={tp: 1, pp: 16}", "training.micro_batch=1", "passes.schedule=zb-v")
	if p := v.Parallel; p.VPP != 2 || p.SequenceParallel || p.DP != 384 {
		t.Errorf("got %+v", p)
	}
	if gpt := mustParse(t, pangu, "model=gpt2", "parallel={tp: 4}", "cluster.devices=8"); gpt.PaddedVocab() != 50688 { // as Megatron's logs print it
		t.Errorf("padded to %d", gpt.PaddedVocab())
	}
}

func TestKeysWithoutEffectAreNamed(t *testing.T) {
	for want, sets := range map[string][]string{
		"no use for cluster.fabric.routing or cluster.placement.hosts;": {"cluster.fabric.routing=spray", "cluster.placement.hosts=scattered"},
		"domain has no effect":          {"cluster.fabric.domain=4"},
		"planes has no effect":          {"cluster.fabric={from: fat-tree, planes: true}"},
		"rail_only has no effect":       {"cluster.fabric={from: fat-tree, rail_only: true}"},
		"skew is taken as 32":           {"training.routing.skew=40"},
		"passes.group has no effect":    {"passes.schedule=zb-v", "passes.group=4"},
		"passes.dispatch has no effect": {"model=llama-3-70b", "parallel={tp: 8, pp: 16}", "passes.dispatch=deepep"},
		"model.ffn has no effect":       {"model=mixtral-8x7b", "parallel={tp: 8, pp: 16}", "model.ffn=1024"},
		"parallel.etp has no effect":    {"model=llama-3-70b", "parallel={tp: 8, pp: 16, etp: 2}"},
	} {
		if got := mustParse(t, pangu, sets...).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%v warns %q", sets, got)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := mustParse(t, pangu, "cluster.device.memory=32GiB", "cluster.nic=200Gb/s")
	clean := strings.Replace(pangu, "device: ascend-910b3", "device: {from: ascend-910b3, memory: 32GiB}\n  nic: 200Gb/s", 1)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	variants := []string{
		"\ufeff" + clean, utf16, "---\n# 盘古\n\n" + clean + "\n---\n", strings.Replace(strings.ToUpper(clean), "200GB/S", "25GB/S", 1),
		`{"name": "\ud83d\ude80", "model": "pangu-ultra-moe", "training": {"seq": 4096, "global_batch": 6144.0, "micro_batch": "2"},` + "\n\t" +
			`"parallel": {"tp": 8, "pp": 16, "vpp": 2, "ep": 4, "tp_extend_ep": true}, "$schema": "pipec.schema.json",
			"cluster": {"device": {"from": "ascend-910b3", "memory": "32GiB"}, "devices": 6144, "nic": "200Gb\/s"}}`,
		strings.Replace(strings.Replace(clean, "6144", "&n 6144", 1), "devices: 6144", "<<: {devices: *n}", 1),
	}
	for _, change := range [][2]string{
		{"\n", "\r\n"}, {"\n", "  \n\n"}, {"4096", "4k"}, {"4096", `"4096"`}, {"6144", "6,144"}, {"6144", "6_144"}, {"6144", "6 144"},
		{"32GiB", "32GB"}, {"32GiB", "32 gib"}, {"200Gb/s", "200 Gbps"}, {"true", "Yes"}, {"global_batch", "Global-Batch"},
	} {
		variants = append(variants, strings.ReplaceAll(clean, change[0], change[1]))
	}
	for _, variant := range variants {
		got := mustParse(t, variant)
		got.Name = want.Name
		sameJob(t, got, want)
	}
}

func TestErrors(t *testing.T) {
	const dense = "model={layers: 30, hidden: 512, heads: 8, ffn: 2048, vocab: 1024}|parallel={pp: 4}|cluster.devices=4|"
	for sets, want := range map[string]string{
		dense + "passes.balance=even":                                           "2 would be left over.*pp that work are 3 and 5.*\\[8, 8, 7, 7\\]",
		dense + "passes.balance=even|model.layers=40|parallel={pp: 2, vpp: 12}": "vpp that work are 10 and 20",
		dense + "passes.balance=[8,8,7,6]":                                      "places 29 layers, but the model has 30",
		dense + "passes.balance=[10,10,10]":                                     "3 stages.*nearest stage count that works is 4",
		dense + "parallel.ep=2":                                                 "no experts",
		dense + "model.hidden=500":                                              "hidden 500 does not divide by heads 8.*496 and 504",
		dense + "model.kv_heads=3":                                              "kv_heads that work are 2 and 4",
		dense + "passes.schedule=[\"0F0,0B0\"]":                                 "1 ranks, but pp is 4",
		dense + "parallel.pp=1|passes.schedule=[\"0F0,0B0\"]":                   "the order has 1 micro-batches",
		dense + "passes.schedule=[\"0B0,0F0\"]":                                 "0B0",
		"parallel={tp: 8, pp: 8}|cluster.devices=1472|training.global_batch=32|training.micro_batch=1": "dp 23 × micro_batch 1.*1472 devices / \\(tp 8 × pp 8\\).*23 and 46",
		"parallel={tp: 8, pp: 16, ep: 32}": "384 devices.*etp is not given, so it equals tp. The nearest etp that works is 4",
		"parallel.tp=6":                    "heads 128 does not divide by tp 6.*4 and 8",
		"parallel.ep=3":                    "256 experts do not divide by ep 3 × tp 8.*2 and 4",
		"parallel.dp=47":                   "6144 devices.*is 6016.*need dp 48",
		"parallel.etp=2":                   "keeps experts whole",
		"cluster.devices=6000":             "5888 and 6016",
		"training.seq=4100":                "4096 and 4104",
		"passes.schedule=1f1b":             "1f1b needs vpp 1",
		"passes.schedule=interleved":       "Did you mean interleaved",
		"passes.recompute=[mla_kvv]":       "Did you mean mla_kv",
		"passes.swap=[permute]":            "unknown value \"permute\"",
		"passes.recompute=[{layers: 0-9, modules: full}, {layers: 9-, modules: none}]": "layer 9 is in two rules",
		"passes.recompute=[{layers: 0-62, modules: full}]":                             "within the layers 0-61",
		"passes.balance=E(t*9999)*9999L":                                               "limit of 65536 characters",
		"model.from=deepseek-v4":                                                       "Did you mean deepseek-v3",
		"model.from=absent/config.json":                                                "absent.config.json",
		"model.from=Qwen/Qwen3-9B":                                                     "downloads nothing",
		"parallel=tp:2":                                                                "a plain colon and then a space",
		"training={parallel.tp: 2}":                                                    "Only --set takes dotted keys",
		"model.layers=1e6":                                                             "above the limit of 4096",
		"model.hidden=1M|model.moe.ffn=4M":                                             "parameters, above the limit",
		"model={from: gpt2, vocab: 50,257}":                                            "a comma ends a value",
		"training.global_batch=48M":                                                    "micro-batches.*above the limit",
		"training.tp=2":                                                                "Did you mean parallel.tp",
		"training.routing.skew=1,5":                                                    "decimal comma",
		"training.routing.counts=[1, 2]":                                               "2 counts for 256 experts",
		"cluster.device.memory=64Gb":                                                   "is in bits",
		"cluster.nic=200gb/s":                                                          "bits or bytes",
		"measured.step_time=17.2":                                                      "has no unit",
		"format=2":                                                                     "above the limit of 1",
		"parallel.tp":                                                                  "a dotted key, = and a value",
	} {
		_, err := Parse("job.yaml", []byte(pangu), strings.Split(sets, "|")...)
		if err == nil || !regexp.MustCompile("(?s)"+want).MatchString(err.Error()) {
			t.Errorf("%s gave\n%v\nwant %s", sets, err, want)
		}
	}
}

func TestAllErrorsComeTogetherAndOnlyOnce(t *testing.T) {
	_, err := Parse("job.yaml", []byte(strings.NewReplacer("seq:", "sqe:", "h: 6144", "h: 100", "  ep: 4", "  ep: 4\n  EP: 8").Replace(pangu)))
	const want = `job.yaml:5:3: unknown key "training.sqe"
    5 |   sqe: 4096
      |   ^^^
job.yaml:6:17: global_batch 100 does not divide by dp 48 × micro_batch 2
    6 |   global_batch: 100
      |                 ^^^
  dp is 6144 devices / (tp 8 × pp 16). The nearest batches that work are 96 and 192.
job.yaml:13:3: duplicate key: parallel.ep is given twice
   13 |   EP: 8
      |   ^^
  The first is on line 12. Remove one.`
	if got := regexp.MustCompile(`  Did you mean seq\? .*\n`).ReplaceAllString(err.Error(), ""); got != want || got == err.Error() {
		t.Errorf("got\n%v", err)
	}
}

func TestLimitsRefuseCheaply(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for want, data := range map[string]string{
		"aliases expanded": bomb, "nested": "a: &a [*a]", "depth|nested": "a: " + strings.Repeat("[", 100_000),
		"limit of 200000 values": "a: [" + strings.Repeat("1,", 4<<20) + "]", "limit of 32 MiB": strings.Repeat(" ", 33<<20),
	} {
		var before, after runtime.MemStats
		input := []byte(data)
		runtime.ReadMemStats(&before)
		_, err := Parse("job.yaml", input)
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; err == nil || !regexp.MustCompile(want).MatchString(err.Error()) || used > 100 {
			t.Errorf("%.30q took %d MiB and gave %.200v, want %s", data, used, err, want)
		}
	}
}

func TestWithInfersAgainAndKeepsChanges(t *testing.T) {
	job := mustParse(t, pangu)
	changed := *job
	changed.Training.MicroBatch, changed.Passes.Dispatch = 1, Fixed("deepep")
	got, err := changed.With("parallel.tp=4", "cluster.device.memory=32GiB")
	if err != nil {
		t.Fatal(err)
	}
	sameJob(t, got, mustParse(t, pangu, "training.micro_batch=1", "passes.dispatch=deepep", "parallel={tp: 4, pp: 16, vpp: 2, ep: 4, tp_extend_ep: true, dp: 96}", "cluster.device.memory=32GiB"))
	sameJob(t, job, mustParse(t, pangu))

	changed.Training.MicroBatch = 5
	if d, ok := errors.AsType[*Diagnostic](changed.Check()); !ok || d.Key != "training.global_batch" || job.Check() != nil {
		t.Errorf("Check gave %v", changed.Check())
	}
	if err := new(Job).Check(); err == nil {
		t.Error("an empty job passed")
	}
}

func TestWrittenJobNeedsNoOtherFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "模型")
	for name, contents := range map[string]string{
		"hf/config.json": `{"model_type": "qwen2", "num_hidden_layers": 4, "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2,
			"intermediate_size": 128, "vocab_size": 100, "use_sliding_window": true, "sliding_window": 8, "max_window_layers": 3}`,
		"order.csv":  "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n",
		"costs.yaml": "format: 1\nrules: [{kind: matmul, scale: 1.1}]\n",
		"job.yaml": "name: 'a: #b'\nmodel: hf\ntraining: {seq: 16, global_batch: 2, tokens: 13T}\nparallel: {pp: 2}\ncosts: costs.yaml\n" +
			"cluster: {device: {from: h100, reserve: 0}, fabric: hpn, faults: [{device: 0, slowdown: 1.5}]}\n" +
			"passes: {schedule: order.csv, balance: [3, 1], recompute: [{layers: [0, 2-3], modules: [norm, mlp]}]}\n",
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(contents), 0o666)); err != nil {
			t.Fatal(err)
		}
	}
	job, err := Load(filepath.Join(dir, "job.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	// By hand: 2 × 100 × 64 + 4 × (65 × 128 + 64 × 64 + 3 × 64 × 128 + 2 × 64) + 64.
	if m := &job.Model; m.Params().Total != 161_344 || m.Windowed(2) || !m.Windowed(3) || len(job.Files()) != 4 {
		t.Errorf("%+v from %v:\n%s", m.Params(), job.Files(), job.YAML())
	}
	if back := mustParse(t, string(job.YAML())); string(back.YAML()) != string(job.YAML()) || back.Cluster.Device.Reserve != 1 || back.Costs == nil {
		t.Errorf("%s came back as %s", job.YAML(), back.YAML())
	}
}

func TestLayoutsAndLayerSetsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		layout := plainLayout(rapid.SliceOfN(rapid.IntRange(0, 5), 1, 40).Draw(t, "layers"), rapid.IntRange(0, 4).Draw(t, "mtp"))
		if back, err := ParseLayout(layout.String()); err != nil || !slices.Equal(back, layout) {
			t.Fatalf("%s read as %v, %v", layout, back, err)
		}
		set := LayerSet(slices.Compact(slices.Sorted(slices.Values(rapid.SliceOfN(rapid.IntRange(0, 20), 1, 20).Draw(t, "set")))))
		if back := newDecoder(&origin{}).layers("", tree.String(set.String()), 21); !slices.Equal(back, set) {
			t.Fatalf("%s read as %v", set, back)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(pangu + "passes: {balance: 'Ett|(tt|)*29tm|L', recompute: [{layers: 0-15/2, modules: [norm]}], overlap: [fb], schedule: interleaved-fb}\n")
	f.Add(`{"model": {"model_type": "llama4", "num_hidden_layers": 4, "hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 9,
		"num_local_experts": 2, "num_experts_per_tok": 1, "moe_layers": [1], "attention_chunk_size": 2, "layer_types": ["chunked_attention"]},
		"training": {"seq": "4k", "global_batch": 1}, "cluster": {"device": "h100"}, "passes": {"schedule": ["0F0,0B0"]}}`)
	f.Fuzz(func(t *testing.T, data string) {
		if strings.Contains(data, "..") || regexp.MustCompile(`(^|\W)/|\\`).MatchString(data) {
			t.Skip("it could name a file outside this folder")
		}
		job, err := Parse("job.yaml", []byte(data))
		if err != nil {
			_ = err.Error()
			return
		}
		if back := mustParse(t, string(job.YAML())); string(back.YAML()) != string(job.YAML()) || job.Check() != nil {
			t.Errorf("%s came back as %s; Check gives %v", job.YAML(), back.YAML(), job.Check())
		}
	})
}
