package drivers

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
)

const device = "cluster.device=h100"

// loadText loads a file with the given name and contents.
func loadText(tb testing.TB, name, contents string, sets ...string) (*spec.Job, error) {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), name)
	if err := os.WriteFile(path, []byte(contents), 0o666); err != nil {
		tb.Fatal(err)
	}
	return Load(path, append(sets, device)...)
}

// outcome checks a load against words of its error after "!", or against items parted
// by "; ": "key=value" as job.YAML writes it, or words of a warning after "?".
func outcome(tb testing.TB, input string, job *spec.Job, err error, want string) {
	tb.Helper()
	if cause, refused := strings.CutPrefix(want, "!"); refused || err != nil {
		if err == nil || !refused || !strings.Contains(err.Error(), cause) {
			tb.Errorf("%s\ngave the error %v, want %s", input, err, want)
		}
		return
	}
	root, _ := tree.Parse("", job.YAML())
	for item := range strings.SplitSeq(want, "; ") {
		if words, ok := strings.CutPrefix(item, "?"); ok {
			if !strings.Contains(strings.Join(job.Warnings, "\n"), words) {
				tb.Errorf("%s\nwarned %q, want %q", input, job.Warnings, words)
			}
			continue
		}
		key, value, _ := strings.Cut(item, "=")
		got := "null"
		if n := root.Get(strings.Split(key, ".")...); n != nil {
			got = n.Flow()
		}
		if got != value {
			tb.Errorf("%s\ngave %s=%s, want %s", input, key, got, value)
		}
	}
}

func TestFixturesAsPeopleSaveThem(t *testing.T) {
	for name, want := range map[string]string{
		"train.log": "model.vocab=32003; model.kv_heads=4; parallel.vpp=2; parallel.dp=2; passes.group=8; passes.recompute=[attention, norm]; " +
			"passes.overlap=[p2p]; training.flash_attention=true; measured.step_time=410ms; measured.peak_memory=2100MiB; ?--rampup-batch-size",
		"pretrain.sh": "model.layers=14; model.hidden=1024; model.moe.dense_layers=1; training.seq=2048; training.global_batch=32; parallel.vpp=2; " +
			"cluster.devices=16; framework=mindspeed; passes.balance=[1, 2, 2, 2, 2, 2, 2, 1]; passes.recompute.1.layers=1-13/2; passes.recompute.1.modules=[activation]",
		"config.yaml": "model.moe.dense_layers=1; model.moe.also_dense=[2, 4, 6]; model.ffn=4096; model.positions=2048; passes.balance=[1, 2, 2, 2]; ?device count",
	} {
		data, err := os.ReadFile(filepath.Join("testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		clean := string(data)
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		for _, saved := range []string{clean, "\ufeff" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), "\n# 训练\n\n" + clean, strings.TrimSpace(clean)} {
			job, err := loadText(t, "盘古 "+name, saved)
			outcome(t, name, job, err, want)
		}
		imported, err := Import(filepath.Join("testdata", name))
		if err != nil || !slices.Equal(imported.Missing, []string{"cluster.device"}) {
			t.Fatalf("%s: %v, %v", name, imported, err)
		}
		job, err := spec.Parse(name, imported.YAML, device)
		outcome(t, "the import of "+name, job, err, strings.Split(want, "; ?")[0])
	}
}

const base = `--num-layers 32 --hidden-size 512 --num-attention-heads 8 --seq-length 512 --vocab-size 1024 --bf16 --global-batch-size 64 --pipeline-model-parallel-size 4 `

func TestFlags(t *testing.T) {
	const moe = "--num-experts 8 --expert-model-parallel-size 2 --moe-token-dispatcher-type alltoall "
	for flags, want := range map[string]string{
		"":                         "model.ffn=2048; model.mlp=gelu; model.norm=layer; training.dropout=true; parallel.zero=0; passes.schedule=1f1b",
		"--swiglu":                 "model.ffn=1344",
		"--seq_length=4k":          "training.seq=4096",
		"--num-layers 30":          "!30 layers do not divide evenly into 4 stages",
		"--hidden-size 1,5":        "!flags.txt:1:" + fmt.Sprint(len(base)+1) + ": --hidden-size: \"1,5\" seems to have a decimal comma",
		"--frobnicate --lr 1e-4":   "?taken to change nothing: --frobnicate",
		"--cpu-offloading":         "?speed or memory depends on it: --cpu-offloading",
		"--num-layer-list 9,9,9,5": "passes.balance=[9, 9, 9, 5]",
		"--num-layer-list 9,9,9":   "!27 layers in 3 stages",
		"--noop-layers 32":         "!slot 32 is not among",
		"--pipeline-num-transformer-layers [[1,2],[3,4],[5,6],[7,4]]":                                                                                                          "passes.balance=[1, 3, 5, 7, 2, 4, 6, 4]",
		"--num-layers 40 --pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 12":                                                                           "!values of vpp that work are 10 and 20",
		"--num-layers 60 --pipeline-model-parallel-size 8 --num-virtual-stages-per-pipeline-rank 4 --decoder-first-pipeline-num-layers 4 --decoder-last-pipeline-num-layers 8": `passes.balance="Et|(tt|)*7t|(tt|)*7t|(tt|)*7t|(tt|)*6ttL"`,
		"--decoder-last-pipeline-num-layers 5": "passes.balance=[9, 9, 9, 5]",
		"--decoder-last-pipeline-num-layers 6": "!26 of the 32 layer slots remain for 3 ranks",
		"--num-layers 30 --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split --num-layers-per-virtual-pipeline-stage 4": "passes.balance=[3, 4, 4, 4, 4, 4, 4, 3]",
		"--pipeline-model-parallel-layout Et*8|(t*8|)*2t*8L":                             "passes.balance=[8, 8, 8, 8]",
		"--recompute-granularity full --recompute-method block --recompute-num-layers 2": `passes.recompute.0={layers: [0-1, 8-9, 16-17, 24-25], modules: full}`,
		"--recompute-activations": "passes.recompute=[attention]",
		"--fine-grained-activation-offloading --offload-modules core_attn attn_proj": "passes.swap=[attention]; ?offloading attn_proj",
		"--context-parallel-size 2 --cp-comm-type a2a --fp8-format hybrid":           "parallel.cp_exchange=alltoall; training.dtype=fp8",
		"--multi-latent-attention --recompute-mla-up-proj --mla-swap-core-attn-out":  "passes.swap=none; passes.recompute=[mla_qkv]; ?the swap is left out",
		moe + "--moe-layer-freq 2":                 "model.moe.also_dense=1-31/2",
		moe + "--moe-layer-freq '[1]*3'":           "!3 entries for 32 layers",
		moe + "--moe-layer-freq '([1]*8000)*8000'": "!within the limit",
		moe + "--num-layers-per-virtual-pipeline-stage 4 --overlap-moe-expert-parallel-comm --delay-wgrad-compute": "passes.schedule=interleaved-fb; passes.overlap=[fb, p2p]; passes.split_backward=true",
	} {
		job, err := loadText(t, "flags.txt", base+flags)
		outcome(t, flags, job, err, want)
	}
}

func TestFlagsAreNotDroppedInSilence(t *testing.T) {
	for _, c := range [][2]string{
		{"--tensor-model-parallel-size 0", "!it is 0, and must be at least 1"},
		{"--micro-batch-size -1", "!it is -1, and must be at least 1"},
		{"--recompute-granularity ful", "?depends on it: --recompute-granularity ful"},
		{"--schedules-method zero_bubble", "?--schedules-method zero_bubble"},
		{"--exp-avg-dtype fp8 --main-params-dtype fp16", "training.optimizer.state_dtype=fp8; ?depends on it: --main-params-dtype fp16"},
		{"--num-query-groups 2", "model.kv_heads=null; ?--num-query-groups does nothing without --group-query-attention"},
		{"--expert-model-parallel-size 8", "?does nothing without --num-experts"},
		{"--num-key-value-heads 2 --num-experts [1]", "model.kv_heads=2; model.moe=null"},
		{"--deepspeed --deepspeed_config ds.json", "?the DeepSpeed config is not read"},
		{"--use-megatron-fsdp", "parallel.zero=3; ?ZeRO is taken as stage 3"},
		{"--moe-paged-stash --outer-dp-sharding-strategy optim", "?depends on it: --moe-paged-stash, --outer-dp-sharding-strategy optim"},
		{"--recompute-activation-function", "framework=mindspeed"},
		{"--use-tp-pp-dp-mapping", "cluster.placement.order=tp-cp-ep-pp-dp"},
		{"--pipeline-model-parallel-layout Et*8|(t*8|)*2t*8L --num-virtual-stages-per-pipeline-rank 2", "!cannot be combined with a layout"},
	} {
		job, err := loadText(t, "flags.txt", base+c[0])
		outcome(t, c[0], job, err, c[1])
	}
}

// The added lines are as Megatron-LM, a GPU fork of it and MindSpeed print them.
func TestDumpsOfOtherVersions(t *testing.T) {
	log, err := os.ReadFile(filepath.Join("testdata", "train.log"))
	if err != nil {
		t.Fatal(err)
	}
	for lines, want := range map[string]string{
		"linear_key_head_dim .... 128\nlora_r .... 16": "?depends on it: --rampup-batch-size",
		"swap_attention .... False":                    "framework=megatron; training.flash_attention=true",
		"use_ascend_coc .... False":                    "framework=mindspeed",
		"noop_layers .... {0, 7}":                      "model.layers=14",
	} {
		job, err := loadText(t, "train.log", strings.Replace(string(log), "  bf16 ", lines+"\n  bf16 ", 1))
		outcome(t, lines, job, err, want)
	}
}

func TestScripts(t *testing.T) {
	const launch = "\npython train.py " + base + "--micro-batch-size $MBS $MORE_ARGS\n"
	for _, c := range []struct{ script, set, want string }{
		{"", "", "!depends on $MBS, which the file does not resolve"},
		{"", "MBS=4", "training.micro_batch=4; ?depend on $MORE_ARGS"},
		{"", "training.micro_batch=4", "training.micro_batch=4"},
		{"MBS=1", "MBS=4", "training.micro_batch=4"},
		{"MBS=1", "mbs=4", `!unknown key "mbs"`},
		{"MBS=$((N * 2))", "", "!--set N=VALUE"},
		{"MBS=$(cat size.txt)", "", "!--set MBS=VALUE"},
		{"which srun; MBS=$((2 - $?))", "", "!--set MBS=VALUE"},
		{"MBS=1; A=(--num-experts 8 --moe-layer-freq [0]*3+[1]*29); MORE_ARGS=${A[@]}", "", "model.moe.dense_layers=3"},
		{"N=2\nsbatch <<EOF\n#SBATCH --nodes=$N\n#SBATCH --gres=gpu:8\nsrun python t.py " + base + `--micro-batch-size \$SLURM_NNODES` + "\nEOF\nexit", "", "training.micro_batch=2; cluster.devices=16"},
		{"sbatch <<'EOF'\nN=4\nsrun python t.py " + base + "--micro-batch-size $N\nEOF\nexit", "", "training.micro_batch=4"},
		{`srun bash -x -c "python t.py ` + base + `"; exit`, "", "model.layers=32"},
		{"N=8; MBS=`expr $N / 4`", "", "training.micro_batch=2"},
		{"MBS=${1:-2}", "", "training.micro_batch=2"},
		{"if [ -z $MBS ]; then MBS=2; fi", "", "training.micro_batch=2"},
		{"SIZE=$1\nif [ $SIZE = 7B ]; then MBS=2; elif [[ $SIZE == 70* ]]; then MBS=4; else exit 1; fi", "", "!--set 1=VALUE"},
		{"SIZE=$1\nif [ $SIZE = 7B ]; then MBS=2; elif [[ $SIZE == 70* ]]; then MBS=4; else exit 1; fi", "1=70B", "training.micro_batch=4"},
		{"shift; case $1 in a|b) MBS=2;; *) MBS=4;; esac", "2=b", "training.micro_batch=2"},
		{"MBS=2; [ -d /data ] || exit 1; if [ -f /x ]; then MORE_ARGS=--swiglu; fi", "", "model.mlp=gelu; ?depend on $MORE_ARGS"},
		{"pick() { local n=$1; export MBS=$n; }; pick 8", "", "training.micro_batch=8"},
		{"MBS=1; for i in 1 2 3; do MBS=$((MBS*2)); done", "", "training.micro_batch=8"},
		{"declare -A C=([mbs]=2 [tp]=4); MBS=${C[mbs]}", "", "training.micro_batch=2"},
		{"declare -A C; C[llama-7b]=2; C['llama-70b']=4; M=llama-7b; MBS=$((${C[$M]} * ${C[other]:-4}))", "", "training.micro_batch=8"},
		{"declare -A C=([a]=2 [b]=4); MBS=${C[$1]}", "", "!--set 1=VALUE"},
		{"SIZES=(1 2 4); I=1; MBS=${SIZES[I+1]}", "", "training.micro_batch=4"},
		{"SIZES=(1 2 4); MBS=${SIZES[$SLURM_ARRAY_TASK_ID]}", "", "!--set SLURM_ARRAY_TASK_ID=VALUE"},
		{"SIZES=(1 2 4); MBS=${SIZES[$SLURM_ARRAY_TASK_ID]}", "SLURM_ARRAY_TASK_ID=1", "training.micro_batch=2"},
		{"MBS=2; f() { local MBS=8; }; f", "", "training.micro_batch=2"},
		{"N=1; f() { MBS=$((N * 2)); }; N=4 f; MBS=$((MBS / N))", "", "training.micro_batch=8"},
		{"MBS=1; read -r MBS < size.txt", "", "!--set MBS=VALUE"},
		{"eval 'MBS=2'; echo python train.py --num-layers 1", "", "training.micro_batch=2; model.layers=32"},
		{"#SBATCH --nodes=2\n#SBATCH --gres=gpu:8\nMBS=$SLURM_NNODES", "", "training.micro_batch=2; cluster.devices=16"},
		{`srun bash -c "torchrun --nnodes 4 --nproc-per-node 4 t.py ` + base + `"; exit`, "", "cluster.devices=16; cluster.devices_per_node=4"},
		{"MBS=2; if [[ -z $WORKSPACE ]]; then exit 1; fi; [ -n \"$DATA\" ] || exit", "", "training.micro_batch=2"},
		{"# pipec --set cluster.devices=8\nMBS=1", "", "cluster.devices=8"},
		{"# pipec --set cluster.devices=8\nMBS=1", "parallel.dp=4", "cluster.devices=16"},
		{"# pipec --set cluster.devices=8\nMBS=1; MORE_ARGS='--nnodes 4 --nproc-per-node 8'", "", "cluster.devices=32"},
		{"\x1f\x8b", "", "!the file is gzipped"},
		{"MBS=1; exit", "", "!no training launch"},
		{"if true; then", "", "!this is not a shell script"},
		{"while true; do :; done", "", "!more work than the limit"},
		{"A=x; while true; do A=$A$A; done", "", "!more work than the limit"},
		{"f() { f; f; }; f", "", "!nests more deeply"},
		{"source run.sh", "", "!nests more deeply"},
		{"echo " + strings.Repeat("$(", 100_000), "", "!nests more deeply"},
	} {
		job, err := loadText(t, "run.sh", c.script+launch, strings.Fields(c.set)...)
		outcome(t, c.script[:min(len(c.script), 200)], job, err, c.want)
	}
}

func TestScriptIsNeverRun(t *testing.T) {
	dir := filepath.ToSlash(t.TempDir())
	if _, err := loadText(t, "run.sh", fmt.Sprintf("touch %s/a; X=$(touch %[1]s/b); echo >%[1]s/c; cat <(touch %[1]s/d)\npython t.py %s", dir, base)); err != nil {
		t.Fatal(err)
	}
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("the script made %v", made)
	}
}

func TestSharedLaunches(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "launches"), "*"))
	steps := map[string]time.Duration{ // as published with the logs, in milliseconds
		"megatron2021-gpt18b-tp4-pp4-v100.log": 1381, "megatron-deepspeed-gpt52b-tp4-pp16-v100.log": 137104,
		"mindspeed-deepseek3-4layer-pp2-ep4.log": 2777, "mindspeed-qwen3-8b-noop-vpp.json": 280, "mindspeed-deepseek3-dualpipev-fb.json": 3350,
	}
	for _, path := range paths {
		imported, err := Import(path)
		if err != nil {
			t.Fatal(err)
		}
		sets := []string{device}
		if slices.Contains(imported.Missing, "model.vocab") {
			sets = append(sets, "model.vocab=256000")
		}
		job, err := spec.Parse(path, imported.YAML, sets...)
		if err != nil {
			t.Fatal(err)
		}
		if want, ok := steps[filepath.Base(path)]; ok && job.Measured.StepTime.Round(time.Millisecond) != want*time.Millisecond {
			t.Errorf("%s measured %v, want %d ms", path, job.Measured.StepTime, want)
		}
		if found := framework.Objections(job.Framework, job); found != nil {
			t.Errorf("%s really ran, yet: %v", path, found)
		}
	}
}

func TestLayoutsGetMegatronsVerdicts(t *testing.T) {
	data, err := os.ReadFile(testenv.Shared(t, "data", "schedules", "megatron-layouts.json"))
	if err != nil {
		t.Fatal(err)
	}
	var cases []struct {
		Layout, Result string
		PP, VPP        int
		Layers         int `json:"num_layers"`
		MTP            int `json:"mtp_layers"`
		Stages         []string
	}
	if err := json.Unmarshal(data, &cases); err != nil || len(cases) != 26 {
		t.Fatal(len(cases), err)
	}
	for _, c := range cases {
		job, err := loadText(t, "flags.txt", fmt.Sprintf("%s --num-layers %d --mtp-num-layers %d --pipeline-model-parallel-size %d --pipeline-model-parallel-layout '%s'", base, c.Layers, c.MTP, c.PP, c.Layout))
		if ok := err == nil && framework.Objections("megatron", job) == nil; ok != (c.Result == "ok") {
			t.Errorf("%s: Megatron says %s, and pipec %v", c.Layout, c.Result, err)
		} else if ok {
			var got, want [][2]int
			for i, s := range job.Passes.Balance.Value.Layout {
				got, want = append(got, [2]int{s.Layers, s.MTP}), append(want, [2]int{strings.Count(c.Stages[i], "t"), strings.Count(c.Stages[i], "m")})
			}
			if !reflect.DeepEqual(got, want) || job.Parallel.VPP != c.VPP {
				t.Errorf("%s: got %v and vpp %d, want %v", c.Layout, got, job.Parallel.VPP, c)
			}
		}
	}
}

func BenchmarkImportLog(b *testing.B) {
	head, _ := os.ReadFile(filepath.Join("testdata", "train.log"))
	for _, steps := range []int{10_000, 100_000} {
		log := string(head) + strings.Repeat(" iteration 9/ 9 | elapsed time per iteration (ms): 410.0 | number of skipped iterations:   0 |\n", steps)
		b.Run(fmt.Sprint(steps), func(b *testing.B) {
			b.SetBytes(int64(len(log)))
			for b.Loop() {
				if _, err := loadText(b, "train.log", log); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func FuzzImport(f *testing.F) {
	names := []string{"train.log", "pretrain.sh", "config.yaml", "run_config.yaml", "mindformers.yaml", "swift.sh", "verl.sh", "torchtitan.json", "slime/run.sh"}
	for i, name := range names {
		data, _ := os.ReadFile(filepath.Join("testdata", name))
		f.Add(uint8(i), string(data))
	}
	f.Add(uint8(1), `A=(1 2); B=${A[1]:0:1}${#A}${A/1/2}${!A}; for i in {1..3}; do ((i++)); let "x=i<<2"; done; case $1 in a*) ;; esac; t.py `+base)
	f.Fuzz(func(t *testing.T, kind uint8, contents string) {
		_, err := loadText(t, filepath.Base(names[int(kind)%len(names)]), contents)
		if err != nil && err.Error() == "" {
			t.Error("an error has no message")
		}
	})
}
