package patch

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/ir/spec"
)

var launches = flag.String("launches", "", "a folder of real scripts and configs to patch, in place of the test's own")

// patched returns the file with the plan that some settings give its own job.
func patched(path string, sets ...string) (*Patched, error) {
	job, err := drivers.Load(path, sets...)
	if err != nil {
		return nil, err
	}
	f, err := Open(path, job, sets)
	if err != nil {
		return nil, err
	}
	return f.Apply(launch.Plan{Job: job}, nil)
}

func save(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

const (
	model     = "--num-layers 8 --hidden-size 256 --num-attention-heads 4 --vocab-size 1024 --seq-length 128 --max-position-embeddings 128 --global-batch-size 16 --bf16"
	modelYAML = "  --num-layers: 8\n  --hidden-size: 256\n  --num-attention-heads: 4\n  --vocab-size: 1024\n  --seq-length: 128\n  --max-position-embeddings: 128\n  --global-batch-size: 16\n  --bf16: true\n"
	command   = "torchrun --nproc-per-node 8 pretrain_gpt.py " + model
	uneven    = "passes.balance=[5, 3]"
	layout    = "--pipeline-model-parallel-layout"
)

// In each case, «old|new» marks what the patch must change.
var edits = []struct{ name, file, sets string }{
	{"a variable.sh", "TP=«2|4» # wide\n" + command + " --tensor-model-parallel-size ${TP} | tee log\n", "parallel.tp=4"},
	{"its default.sh", "TP=${TP:-«2|4»}\n" + command + ` --tensor-model-parallel-size "$TP"`, "parallel.tp=4"},
	{"a variable that names the checkpoint.sh", "TP=2\n" + command + " --load tp$TP --tensor-model-parallel-size «$TP|4»|tee log\n", "parallel.tp=4"},
	{"arithmetic.sh", command + " --tensor-model-parallel-size=«$(( 1 + 1 ))|4» > log\n", "parallel.tp=4"},
	{"the branch that is taken.sh", "# --micro-batch-size 1\nif true; then A='--micro-batch-size «1|2»'; else A='--micro-batch-size 1'; fi\n" + command + " $A\n", "training.micro_batch=2"},
	{"an array.sh", "A=(\n  --pipeline-model-parallel-size 2\n«|  " + layout + " 'Et*5¦tttL'\n»)\n" + command + ` "${A[@]}"`, uneven},
	{"a comment keeps its flag.sh", "A=(\n«|  " + layout + " 'Et*5¦tttL'\n»  --pipeline-model-parallel-size 2 # one a node\n)\n" + command + ` "${A[@]}"`, uneven},
	{"a string.sh", `A="--pipeline-model-parallel-size 2«| ` + layout + ` Et*5¦tttL»"` + "\n" + command + " $A\n", uneven},
	{"another way to say a layout.sh", command + " \\\n  --pipeline-model-parallel-size 2 \\\n  «--decoder-last-pipeline-num-layers 2|" + layout + " 'Et*5¦tttL'»\n", uneven},
	{"the last line goes.sh", command + "« \\\n  --recompute-activations|»\necho done\n", "passes.recompute=none"},
	{"given twice.sh", command + "« --recompute-activations|» --lr 1« --recompute-activations|»\n", "passes.recompute=none"},
	{"windows.sh", "\ufeff# café\r\n" + command + " \\\r\n  --micro-batch-size «1|2»\r\n", "training.micro_batch=2"},
	{"a setting beside the plan.sh", command + " --use-distributed-optimizer --tensor-model-parallel-size 1«| --optimizer muon --muon-tp-mode blockwise»\n", "training.optimizer=muon"},
	{"config.yaml", "MODEL_ARGS:\n" + modelYAML + "  --micro-batch-size: «1|2»  # small\n«  --recompute-granularity: selective\n  --recompute-modules:\n  - core_attn\n|»# the end\n", "training.micro_batch=2;passes.recompute=none"},
	{"anchors.yaml", "runner_config: {batch_size: 1}\nparallel_config:\n  data_parallel: &dp «4|2»\n  model_parallel: «1|2»\n  use_seq_parallel: «False|True»\nother: *dp\n" +
		"model:\n  model_config: {model_type: qwen3, num_hidden_layers: 4, hidden_size: 256, num_attention_heads: 4, num_key_value_heads: 4, head_dim: 64, intermediate_size: 512, vocab_size: 1024, seq_length: 128}\n",
		"parallel.tp=2;parallel.dp=2;parallel.sequence_parallel=true;training.global_batch=2"},
	{"titan.toml", "[model]\nname = \"llama3\"\nflavor = \"8B\"\n\n[training]\nlocal_batch_size = 1\nseq_len = 8192\n\n[activation_checkpoint]\nmode = «\"none\"|\"full\"»  # or selective\n", "passes.recompute=full"},
}

// sides returns a case's file before and after.
func sides(marked string) (before, after string) {
	for i, part := range strings.Split(strings.ReplaceAll(marked, "»", "«"), "«") {
		old, edited := part, part
		if i%2 == 1 {
			old, edited, _ = strings.Cut(part, "|")
		}
		before, after = before+old, after+strings.ReplaceAll(edited, "¦", "|")
	}
	return before, after
}

func TestOnlyThePlanChanges(t *testing.T) {
	for _, c := range edits {
		before, after := sides(c.file)
		out, err := patched(save(t, c.name, before), append(strings.Split(c.sets, ";"), "cluster.device=h100")...)
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
		} else if string(out.Text) != after || out.Inexact {
			t.Errorf("%s: got %v\n%s\nwant\n%s", c.name, out.Warnings, out.Text, after)
		}
	}
}

// Bash itself says what a patched script passes.
func TestBashPassesTheLayoutAsOneWord(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip("this needs Bash")
	}
	for _, c := range edits {
		if _, after := sides(c.file); c.sets == uneven {
			run := exec.CommandContext(t.Context(), bash, "-c", `torchrun() { printf '<%s>' "$@"; }`+"\n"+after)
			run.Dir = t.TempDir()
			if out, err := run.Output(); err != nil || !strings.Contains(string(out), "<"+layout+"><Et*5|tttL>") {
				t.Errorf("%s: %v, %s", c.name, err, out)
			}
		}
	}
}

func TestWhatCannotBePatchedIsNamed(t *testing.T) {
	dir := filepath.Dir(save(t, "model.sh", "MODEL='"+model+" --recompute-activations'\n"))
	sourcing := filepath.Join(dir, "run.sh")
	if err := os.WriteFile(sourcing, []byte("source model.sh\ntorchrun --nproc-per-node 8 pretrain_gpt.py $MODEL --micro-batch-size 1\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	job, err := drivers.Load(sourcing, "cluster.device=h100", "passes.recompute=none")
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		sourcing: "must do without recompute_activations",
		testenv.Root("internal", "drivers", "testdata", "train.log"):   "not a launch that can be edited",
		testenv.Root("examples", "small.yaml"):                         "not a launch that can be edited",
		testenv.Root("internal", "drivers", "testdata", "config.yaml"): "never changes the model",
	} {
		f, err := Open(path, job, nil)
		if err == nil {
			_, err = f.Apply(launch.Plan{Job: job}, nil)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

// otherPlans returns settings that change a job's recompute, its sizes and its layout.
func otherPlans(job *spec.Job) [][]string {
	recompute, layers := "passes.recompute=full", job.Model.Layers
	if slices.Contains(job.Passes.Recompute.Value, spec.Full) {
		recompute = "passes.recompute=none"
	}
	plain := []string{"passes.recompute=none", "passes.swap=none", "passes.split_backward=false", "passes.group=0", "parallel.pp=2", "parallel.dp=null",
		fmt.Sprint("cluster.devices=", 2*job.Cluster.Devices/job.Parallel.PP)}
	overlap := map[string]string{"mindformers": "none", "torch": "[dp, p2p]"}[job.Framework]
	with := func(own string) string {
		return "passes.overlap=" + map[bool]string{true: own, false: overlap}[overlap == ""]
	}
	return [][]string{
		{recompute, "passes.swap=none"},
		append(slices.Clip(plain), "parallel.vpp=1", "passes.schedule=1f1b", with("[dp]"), fmt.Sprintf("passes.balance=[%d, %d]", layers-layers/2+1, layers/2-1)),
		append(slices.Clip(plain), "parallel.vpp=2", "passes.schedule=interleaved", with("[p2p]"), fmt.Sprintf("passes.balance=[%d, %d, %d, 1]", layers-1-2*(layers/3), layers/3, layers/3)),
	}
}

// Each file gives an empty diff for its own plan, and imports as each other plan that its framework runs.
func TestEveryFormat(t *testing.T) {
	root, tally := *launches, map[string]int{}
	if root == "" {
		root = testenv.Root("internal", "drivers", "testdata")
	}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && slices.Contains([]string{".sh", ".yaml", ".json", ".toml"}, filepath.Ext(path)) {
			patchEachWay(t, path, tally)
		}
		return err
	})
	t.Log(tally)
	if err != nil || tally["patched"] < 12 {
		t.Error(err, tally)
	}
}

func patchEachWay(t *testing.T, path string, tally map[string]int) {
	device := "cluster.device=h100"
	job, err := drivers.Load(path, device)
	if err != nil || job.Framework == "auto" || job.Framework == "any" {
		return
	}
	if job.Framework == "mindspeed" || job.Framework == "mindformers" {
		device = "cluster.device=ascend-910b3"
	}
	tally["files"]++
	if out, err := patched(path, device); err != nil || out.Diff != "" || out.Inexact {
		t.Errorf("%s with its own plan: %v %+v", path, err, out.orNothing())
		return
	}
	tally["unchanged"]++
	for i, sets := range otherPlans(job) {
		sets = append(sets, device)
		other, err := drivers.Load(path, sets...)
		if err != nil || slices.ContainsFunc(framework.Objections(job.Framework, other), func(o framework.Objection) bool { return o.Fix != "" }) {
			continue
		}
		tally["plans"]++
		if out, err := patched(path, sets...); err != nil || out.Inexact || out.Diff == "" {
			t.Errorf("%s with plan %d: %v %+v", path, i, err, out.orNothing())
		} else {
			tally["patched"]++
		}
	}
}

func (p *Patched) orNothing() string {
	if p == nil {
		return ""
	}
	return fmt.Sprint(p.Warnings, "\n", p.Diff)
}

func FuzzEditors(f *testing.F) {
	for _, c := range edits {
		before, _ := sides(c.file)
		f.Add(before)
	}
	origin := &launch.Launch{Source: launch.New("fuzz.sh", nil).Source, Kind: launch.Script}
	f.Fuzz(func(_ *testing.T, text string) {
		for _, e := range []editor{newScript(origin, text, nil), &document{text}, &toml{text}} {
			for name := range e.stated() {
				e.set(setting{"--" + name, []string{"a|b"}}, nil)
				e.set(setting{section(name) + "new.key", []string{"1"}}, []string{name})
				e.remove(name)
			}
		}
	})
}
