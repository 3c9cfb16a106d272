package drivers

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// The right values follow from each framework's source, as the drivers' comments cite it.
var fixtures = map[string]string{
	"run_config.yaml": "model.kv_heads=4; model.mlp=swiglu; model.tied_embeddings=false; model.vocab_multiple=1; model.moe.dense_layers=1; " +
		"training.recipe=mxfp8; training.quantized_params=true; training.grad_dtype=bf16; parallel.vpp=2; cluster.devices=16; " +
		"software.allocator=expandable; software.graphs=[attention, router]; passes.balance=[2, 2, 2, 1]; passes.overlap=[dp, p2p]; passes.recompute=[activation]",
	"mindformers.yaml": "framework=mindformers; model.qk_norm=true; model.tied_embeddings=false; training.global_batch=32; training.micro_batch=2; " +
		"training.optimizer.offload=true; parallel.etp=1; cluster.devices=8; passes.balance=[3, 3, 3, 2]; " +
		"passes.recompute.0={layers: [0-1, 6], modules: full}; passes.recompute.2={layers: [3, 7], modules: [activation]}",
	"swift.sh": "model.layers=48; model.moe.experts=128; training.seq=4096; training.global_batch=16; parallel.etp=1; parallel.zero=1; cluster.devices=16; " +
		"passes.balance=[25, 23]; passes.recompute=[attention]; passes.dispatch=alltoall; ?taken by its name as qwen3-30b-a3b",
	"verl.sh": "model.hidden=3584; training.seq=8192; training.global_batch=64; training.optimizer=adam; parallel.tp=2; parallel.pp=2; " +
		"parallel.sequence_parallel=true; cluster.devices=16; passes.balance=[16, 12]; ?the rollout",
	"slime/run.sh": "model.layers=6; model.moe.dense_layers=2; training.seq=8192; training.global_batch=16; parallel.zero=1; cluster.devices=4; " +
		"passes.dispatch=alltoall; ?the rollout; ?CUDA_LAUNCH_BLOCKING=1 slows",
	"torchtitan.json": "framework=torch; model.head_dim=128; model.qk_norm=true; model.moe.dense_layers=1; model.moe.shared_ffn=1024; training.global_batch=64; " +
		"training.micro_batch=2; parallel.vpp=2; cluster.devices=8; software.compile=true; passes.balance=[2, 2, 2, 1]; passes.dispatch=deepep; passes.recompute=full",
}

func fixture(tb testing.TB, name string) string {
	tb.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

func TestEachFormatAndItsJobFile(t *testing.T) {
	for name, want := range fixtures {
		path := filepath.Join("testdata", name)
		job, err := Load(path, device)
		outcome(t, name, job, err, want)
		imported, err := Import(path)
		if err != nil {
			t.Fatal(err)
		}
		job, err = loadText(t, "job.yaml", string(imported.YAML))
		outcome(t, "the job file of "+name, job, err, want) // with its warnings
	}
}

func TestChangesToEachFormat(t *testing.T) {
	for _, c := range []struct{ name, from, to, set, want string }{
		{"mindformers.yaml", "'1f1b'", "zero_bubble_v", "", "passes.schedule=zb-v; passes.balance=[3, 3, 2, 3]"},
		{"mindformers.yaml", "[[1, 1], [1, 0]]", "0", "", "!hold 8 of the 11 layers"},
		{"mindformers.yaml", "[[1, 1], [1, 0]]", "[1, 1, 1]", "", "!a list of 2 (one for each rank)"},
		{"mindformers.yaml", "[[0, 1], [2, 0]]", `['attention\.wq']`, "", "?operators by name"},
		{"mindformers.yaml", "'train'", "predict", "", "!runs inference"},
		{"mindformers.yaml", "hidden_size: 1024", "hidden_size: wide", "", "!wide"},
		{"run_config.yaml", "dataset:\n", "dataset:\n  sequence_length: 512\n", "", "training.seq=512"},
		{"run_config.yaml", "  hidden_size: 1024\n", "", "", "!exists only as Python"},
		{"swift.sh", "Qwen3-30B-A3B", "Qwen3-30B-A3B-Distill-7B", "", "!nor a model that pipec knows"},
		{"swift.sh", "Qwen3-30B-A3B", "Own", "model={from: mixtral-8x7b, layers: 46}", "model.hidden=4096; model.layers=46"},
		{"swift.sh", "", "", "model.layers=40", "model.moe.experts=128; passes.balance=[17, 23]"},
		{"swift.sh", "NNODES=2", "NNODES=$WORLD_SIZE", "", "cluster.devices=16; ?depends on $WORLD_SIZE"},
		{"swift.sh", "", "", "NNODES=1", "!do not divide into expert groups"},
		{"swift.sh", "true \\\n    --seq", "true\n    --seq", "", "!--sequence_parallel begins a command of its own"},
		{"verl.sh", "ppo_megatron_trainer", "ppo_trainer", "", "parallel.zero=3; parallel.tp=1; passes.recompute=full; framework=any"},
		{"torchtitan.json", `"pipeline_parallel_layers_per_stage": null`, `"pipeline_parallel_layers_per_stage": 5`, "", "passes.balance=[4, 3]"},
		{"torchtitan.json", `"num_tokens_per_train_step": -1`, `"num_tokens_per_train_step": 262144`, "", "training.global_batch=64; ?drains the pipeline 2 times"},
		{"torchtitan.json", `{"preserve_rng_state": true}`, "null", "", "passes.recompute=none"},
	} {
		job, err := loadText(t, c.name, strings.Replace(fixture(t, c.name), c.from, c.to, 1), slices.DeleteFunc([]string{c.set}, func(s string) bool { return s == "" })...)
		outcome(t, c.name+" with "+c.to+c.set, job, err, c.want)
	}
}

func TestRecipesInPythonAreNamed(t *testing.T) {
	const overrides = " train.global_batch_size=32 model.seq_length=1024 model.pipeline_model_parallel_size=2 mixed_precision=bf16_with_fp8_current_scaling_mixed"
	for _, c := range []struct{ name, text, set, want string }{
		{"run.sh", "torchrun --nproc-per-node 8 run_recipe.py --recipe llama3_8b_pretrain_config" + overrides, "name=a", `!the recipe "llama3_8b_pretrain_config", which exists only as Python`},
		{"run.sh", "torchrun --nproc-per-node 8 run_recipe.py --recipe llama3_8b_pretrain_config" + overrides, "model=llama-3-8b", "parallel.dp=4; training.recipe=tensorwise; ?not the recipe's"},
		{"run.sh", "torchrun --nproc-per-node 8 -m torchtitan.train --module llama3 --config llama3_8b", "name=a", "!--debug.save_config_file"},
		{"recipe.py", "def config(): pass", "name=a", "!run_config.yaml"},
		{"old.toml", "[model]\nname = \"llama3\"\nflavor = \"8B\" # a comment\n[training]\nlocal_batch_size = 2\nseq_len = 8192\n", "cluster.devices=16", "model.ffn=14336; training.global_batch=32"},
	} {
		job, err := loadText(t, c.name, c.text, c.set)
		outcome(t, c.text, job, err, c.want)
	}
}

func TestLaunchersGiveTheDeviceCount(t *testing.T) {
	for launcher, want := range map[string]string{
		"mpirun -np 32 -x NCCL_IB_DISABLE=1 python":                                "cluster.devices=32; ?NCCL_IB_DISABLE=1 slows",
		"mpirun -n 2 torchrun --nnodes 2 --nproc_per_node 8":                       "cluster.devices=16",
		"srun -N4 --ntasks-per-node=8 python -u":                                   "cluster.devices=32",
		"srun --nodes 2 --gres=gpu:h100:4 python":                                  "cluster.devices=8; cluster.devices_per_node=4",
		"srun --ntasks=64 python":                                                  "cluster.devices=64",
		"srun -N 4 -n 4 torchrun --nproc-per-node 8":                               "cluster.devices=32",
		"#SBATCH -N 8\n#SBATCH --gpus-per-node=8\nsrun -N 2 python":                "cluster.devices=16",
		"msrun --worker_num 16 --local_worker_num 8 --join True":                   "cluster.devices=16; framework=mindspeed",
		"ray start --head --num-gpus 8\nray job submit -- python3":                 "cluster.devices=8",
		"deepspeed --num_nodes 2 --num_gpus 8":                                     "cluster.devices=16",
		"IFS=x read -r N G <<< 2x4\ntorchrun --nnodes $N --nproc-per-node $G":      "cluster.devices=8",
		"torchrun --nnodes $(echo '64 / 8' | bc) --nproc-per-node $(seq 4 4)":      "cluster.devices=32",
		"export D=<path to data>\ntorchrun --nproc-per-node $(basename /a/8.x .x)": "cluster.devices=8",
	} {
		job, err := loadText(t, "run.sh", launcher+" pretrain_gpt.py "+base)
		outcome(t, launcher, job, err, want)
	}
}

func TestFlagsOfNewerKeys(t *testing.T) {
	for flags, want := range map[string]string{
		"--fp8-format e4m3 --fp8-recipe blockwise --fp8-param-gather":                         "training.recipe=blockwise; training.quantized_params=true",
		"--optimizer muon --tensor-model-parallel-size 2":                                     "training.optimizer.kind=muon; training.optimizer.muon_tp=duplicated",
		"--optimizer-cpu-offload --optimizer-offload-fraction 0.25":                           "training.optimizer.offload_share=0.25",
		"--lora-r 4 --lora-target-modules linear_qkv linear_fc2":                              "training.lora={rank: 4, targets: [qkv, down]}",
		"--world-size 32 --use-distributed-optimizer --num-distributed-optimizer-instances 2": "parallel.shard=4",
		"--fp4-format e2m1": "training.dtype=fp4",
		"--use-distributed-optimizer --use-precision-aware-optimizer":       "training.optimizer.master=remainder",
		"--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads": "training.grad_dtype=bf16; passes.overlap=[dp]",
		"--attention-backend flash --deterministic-mode":                    "software.attention=flash2; software.loss=unfused; software.deterministic=true",
		"--cross-entropy-loss-fusion --cuda-graph-impl local":               "software.graphs=layer; software.loss=null",
		"--cuda-graph-impl local --cuda-graph-scope full_iteration":         "software.graphs=step",
		"--tokenizer-type BertWordPieceLowerCase":                           "!trains BERT",
		"--encoder-seq-length 512 --decoder-seq-length 128":                 "!as T5 has",
	} {
		job, err := loadText(t, "flags.txt", base+flags)
		outcome(t, flags, job, err, want)
	}
}

func TestPackingAndFreezing(t *testing.T) {
	const moe = "--num-experts 8 --expert-model-parallel-size 2 "
	const swift = "NPROC_PER_NODE=2 megatron sft --max_length 1024 --model Qwen/Qwen3-8B "
	const sft = "torchrun --nproc_per_node 8 -m verl.trainer.sft_trainer model.path=Qwen/Qwen3-8B data.train_batch_size=64 data.max_length=2048 "
	for _, c := range []struct{ text, set, want string }{
		{"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True " + swift, "name=a", "software.allocator=expandable"},
		{"torchrun pretrain_gpt.py " + base + "--use-fused-swiglu", "name=a", "software.allocator=caching"},
		{base + "--sft", "name=a", "?the launch packs documents"},
		{base + "--reset-attention-mask --use-fused-swiglu", "name=a", "?the launch packs documents"},
		{base + "--no-pad-to-seq-lengths", "name=a", "?vary in length"},
		{base + moe + "--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend hybridep", "name=a", "passes.dispatch=hybridep"},
		{base + moe + "--moe-token-dispatcher-type alltoall.", "name=a", "!alltoall."},
		{base + moe + "--moe-expert-capacity-factor 2", "name=a", "training.routing.capacity=null; ?only drops tokens"},
		{base + moe + "--moe-router-load-balancing-type global_aux_loss", "name=a", "training.routing.loss_scope=dp_group"},
		{base + "--attention-backend flash --flash-attention-version 3", "name=a", "software.attention=flash3"},
		{base + "--cross-entropy-loss-fusion --cross-entropy-fusion-impl te", "name=a", "software.loss_dtype=bf16"},
		{swift + "--packing true --sequence_packing_scheduler dp_balanced", "training.documents=256", "training.packing=balanced"},
		{swift + "--optimizer muon", "name=a", "parallel.zero=0"},
		{swift + "--optimizer dist_muon", "name=a", "parallel.zero=1; training.optimizer=muon"},
		{swift + "--freeze_parameters embedding", "name=a", "training.freeze=[embedding]"},
		{swift + "--tuner_type lora --target_modules all-linear", "name=a", "training.lora={rank: 8, targets: [attention, mlp, moe]}"},
		{"swift sft --model Qwen/Qwen3-8B --max_length 1024", "name=a", "!Transformers trainer"},
		{sft + "engine.fsdp_size=4", "name=a", "parallel.shard=4; training.seq=8192; training.documents=2048; training.global_batch=16"},
		{sft + "engine=megatron engine.tensor_model_parallel_size=2", "name=a", "parallel.tp=2; framework=megatron"},
		{"torchrun --nproc_per_node 8 run_recipe.py --recipe r -tp 2 -sl 512 -gb 8 model.seq_length=512", "model=llama-3-8b", "parallel.tp=2; training.global_batch=8"},
	} {
		job, err := loadText(t, "run.sh", c.text, c.set)
		outcome(t, c.text, job, err, c.want)
	}
}

func TestALogDatesItsSoftware(t *testing.T) {
	log := strings.ReplaceAll(fixture(t, "train.log"), " iteration ", " [2024-05-07 10:00:01] iteration ")
	job, err := loadText(t, "train.log", strings.ReplaceAll(log, "per [2024-05-07 10:00:01] iteration", "per iteration"))
	outcome(t, "train.log", job, err, "software.release=\"2024-05\"")
}

func TestAConfigsWarningsStayInItsJobFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.json")
	const config = `{"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 128, "vocab_size": 100, "audio_config": {"hidden_size": 8}}`
	if err := os.WriteFile(path, []byte(config), 0o666); err != nil {
		t.Fatal(err)
	}
	imported, err := Import(path)
	if err != nil {
		t.Fatal(err)
	}
	job, err := loadText(t, "job.yaml", string(imported.YAML), "training.seq=64", "training.global_batch=1")
	outcome(t, string(imported.YAML), job, err, "?audio encoder is left out")
}

func TestPyNativeConfig(t *testing.T) {
	job, err := loadText(t, "run.yaml", `
training: {local_batch_size: 2, global_batch_size: 16}
parallelism:
  pipeline_parallel: 2
  pipeline_parallel_interleave_num: 2
  pipeline_parallel_layers_per_stage: ["0, 4-5", "1-3, 6"]
recompute: {mode: full, full_recompute_layer: [0-3]}
model: {model_type: qwen3, seq_length: 512, num_hidden_layers: 7, hidden_size: 512, intermediate_size: 1024, num_attention_heads: 4, num_key_value_heads: 2, vocab_size: 1000}
`, "cluster.devices=4")
	outcome(t, "run.yaml", job, err, "passes.balance=[1, 3, 2, 1]; parallel.zero=3; parallel.dp=2; training.micro_batch=2; passes.recompute.0={layers: 0-3, modules: full}")
}

func TestSharedCases(t *testing.T) {
	for _, c := range []struct{ path, set, want string }{
		{"cases/import/import-gelu-tanh.txt", "cluster.device=ascend-910b3", "model.mlp=swiglu; framework=mindspeed"},
		{"cases/import/import-default-tokenizer.txt", device, "model.vocab=50257"},
		{"cases/import/slime/run.sh", device, "model.layers=4"},
		{"cases/reports/mlm-1468.sh", device, "?the gradient reduction may not be hidden"},
		{"cases/reports/mlm-756.log", device, "measured.peak_memory=null; ?is no peak"},
		{"cases/reports/swift-5737.sh", "cluster.device=h800", "!46 layers do not divide evenly into 4 stages"},
		{"data/configs/mindformers/pretrain_deepseek3_671b.yaml", "cluster.device=ascend-910b3",
			"model.heads=128; model.moe.experts=256; training.global_batch=128; cluster.devices=256; passes.balance.0=4; passes.balance.15=1"},
		{"data/configs/mindformers/pretrain_qwen3_30b_a3b_4k.yaml", "cluster.device=ascend-910b3", "model.qk_norm=true; parallel.zero=0; passes.recompute=full"},
		{"data/configs/megatron-bridge/llama32_1b_pretrain.yaml", device, "!exists only as Python"},
	} {
		job, err := Load(testenv.Shared(t, strings.Split(c.path, "/")...), c.set)
		outcome(t, c.path, job, err, c.want)
	}
}

// The counts are those of the models' cards, in billions.
func TestKnownModelsHaveTheirPublishedSizes(t *testing.T) {
	published := map[string]float64{
		"qwen2.5-0.5b": 0.494, "qwen2.5-1.5b": 1.54, "qwen2.5-3b": 3.09, "qwen2.5-7b": 7.61, "qwen2.5-14b": 14.77, "qwen2.5-32b": 32.76, "qwen2.5-72b": 72.7,
		"qwen1.5-moe-a2.7b": 14.3, "qwen3-0.6b": 0.596, "qwen3-1.7b": 1.72, "qwen3-4b": 4.02, "qwen3-8b": 8.19, "qwen3-14b": 14.8, "qwen3-32b": 32.8,
		"qwen3-30b-a3b": 30.5, "qwen3-vl-235b-a22b": 235, "llama-2-7b": 6.74, "llama-2-13b": 13.0, "llama-2-70b": 69.0, "llama-3.2-1b": 1.236, "llama-3.2-3b": 3.21,
		"llama-3.1-8b": 8.03, "llama-3.1-70b": 70.6, "llama-3.1-405b": 406, "mistral-7b": 7.24, "deepseek-llm-7b": 6.91, "glm-4.5-air": 106.9, "glm-4.6": 353,
		"gpt-oss-20b": 20.9, "deepseek-r1": 671, "moonlight-16b-a3b": 16.0, "kimi-k2": 1026,
		"qwen2.5-vl-7b": 7.61, "qwen3-omni-30b-a3b": 30.5, "qwen3-coder-480b-a35b": 480, "qwen3.5-122b-a10b": 122, "qwen3.5-397b-a17b": 396,
	}
	for name := range published {
		job, err := loadText(t, "run.sh", "megatron sft --max_length 1024 --model hub/"+strings.ToUpper(name)+"-Instruct")
		if err != nil {
			t.Fatal(err)
		}
		if got := float64(job.Model.Params().Total) / 1e9; math.Abs(got-published[name]) > 0.004*got {
			t.Errorf("%s has %.4gB parameters, and its card %gB", name, got, published[name])
		}
	}
}

func TestAModelsFolderWinsOverItsName(t *testing.T) {
	dir := t.TempDir()
	for name, contents := range map[string]string{
		"Qwen3-8B/config.json": `{"model_type": "qwen3", "num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 128, "vocab_size": 100}`,
		"scripts/run.sh":       "megatron sft --max_length 64 --model /mnt/in/a/container/../Qwen3-8B",
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(contents), 0o666)); err != nil {
			t.Fatal(err)
		}
	}
	job, err := Load(filepath.Join(dir, "scripts", "run.sh"), device)
	outcome(t, "run.sh", job, err, "model.layers=2")
}

func TestALogPastTheLimitIsNotRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "train.log")
	if err := errors.Join(os.WriteFile(path, []byte(fixture(t, "train.log")), 0o666), os.Truncate(path, 1<<40)); err != nil {
		t.Skip("this file system has no sparse files:", err)
	}
	job, err := Load(path, device)
	outcome(t, path, job, err, "!larger than the limit of 8 GiB")
}

func TestBridgesLogHasItsConfig(t *testing.T) {
	_, config, _ := strings.Cut(fixture(t, "run_config.yaml"), "\n")
	log := " 0: ------- Task Configuration -------\n"
	for line := range strings.Lines(config + "\n----------------------------------\n") {
		log += " 0: " + line + " 1: another rank's line\n"
	}
	for _, ms := range []string{"9000.0", "500.0", "510.0", "520.0"} {
		log += "15: iteration 2/ 9 | elapsed time per iteration (ms): " + ms + " |\n"
	}
	log += " 0: [Rank 0] (after 2 iterations) memory (GB) | mem-max-allocated-gigabytes: 10.737 | mem-max-reserved-gigabytes: 12.885\n"
	job, err := loadText(t, "train.log", log)
	outcome(t, "train.log", job, err, fixtures["run_config.yaml"]+"; measured.step_time=510ms; measured.peak_memory=10GiB; measured.reserved_memory=12GiB")
}
