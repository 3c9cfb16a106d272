package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// The caps under which a refusal must come. Without its limit, each input below would take far more,
// or would be accepted.
const (
	capSeconds = 4
	capMiB     = 512
)

// aliases is YAML of nine short lines that expands to a billion values.
func aliases() string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 9; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 10))
	}
	return text
}

// zippedBlanks is a trace that unzips to 8 GiB, as one gzip member of 1 MiB after another.
func zippedBlanks() string {
	member := func(text string) string {
		var b bytes.Buffer
		z := gzip.NewWriter(&b)
		_, _ = z.Write([]byte(text)) // a buffer takes all
		_ = z.Close()
		return b.String()
	}
	const event = `{"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 1, "dur": 1},`
	return member(`{"traceEvents": [`+event) + strings.Repeat(member(strings.Repeat(" ", 1<<20)), 8<<10)
}

func TestPastALimitTheRefusalIsQuick(t *testing.T) {
	if runtime.GOOS != "linux" || testenv.Race() {
		t.Skip("the caps need Linux's ulimit, and the race detector alone needs more memory")
	}
	t.Parallel()
	const job = "compile JOB --set "
	for _, c := range []struct {
		name, line string
		file, text string // written first, if there is one
		want       string
	}{
		{name: "layers", line: job + "model.layers=1000000000", want: `model.layers.*4,?096`},
		{name: "ranks", line: job + "parallel.pp=1000000", want: `parallel.pp.*1,?024`},
		{name: "stages", line: job + "parallel.pp=1024 --set parallel.vpp=1024 --set cluster.devices=2048 --set passes.schedule=interleaved", want: `stages are above the limit of 4,?096`},
		{name: "devices", line: job + "cluster.devices=1000000000", want: `cluster.devices.*1,?048,?576`},
		{name: "micro-batches", line: job + "training.global_batch=60000000", want: `micro-batches.* limit of 131,072`},
		{name: "ops", line: job + "model.layers=4000 --set training.global_batch=400000", want: `4,000 layers × 100,000 micro-batches`},
		{name: "ops in a search", line: "search JOB --set model.layers=4000 --set training.global_batch=400000 --vary parallel.ep=1,2", want: `4,000 layers × 100,000 micro-batches`},
		{name: "layout", line: job + "passes.balance=E(t*60000|)*60000L", want: `layout expands to more than the limit`},
		{name: "abstract ranks", line: "schedule 1f1b -p 1000000000 -m 8", want: `from 1 to 4096 ranks`},
		{name: "abstract micro-batches", line: "schedule auto -p 64 -m 1000000000", want: `limit of 2097152 forwards`},
		{name: "what-if", line: "replay TRACE --microbatches 1000000000", want: `limit`},
		{name: "candidates", line: "search JOB --vary model.hidden=1:2000:1 --vary model.ffn=1:2000:1", want: `1,000,000`},
		{"nesting", "compile job.yaml", "job.yaml", "model: " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000), `deep`},
		{"aliases", "compile job.yaml", "job.yaml", aliases(), `aliases expanded`},
		{"values", "compile job.yaml", "job.yaml", "name: [" + strings.Repeat("1,", 4<<20) + "]", `limit of 200000 values`},
		{"a file from itself", "compile job.yaml", "job.yaml", "model: {from: job.yaml}", `job.yaml`},
		{"a micro-batch in a CSV", "schedule order.csv", "order.csv", "0F0,0B0,0F99999999", `limit`},
		{"script nesting", "import run.sh", "run.sh", "echo " + strings.Repeat("$(", 100_000), `nests more deeply`},
		{"script loop", "import run.sh", "run.sh", `A=x; while true; do A="$A$A"; done`, `more work than the limit`},
		{"trace nesting", "analyze trace.json", "trace.json", `{"traceEvents": [{"ph": "X", "ts": 1, "args": ` + strings.Repeat("[", 4<<20), `trace.json`},
		{"unzipped size", "analyze trace.json.gz", "trace.json.gz", zippedBlanks(), `limit`},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			if c.file != "" {
				if err := os.WriteFile(filepath.Join(dir, c.file), []byte(c.text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			status, said := runCapped(t, dir, strings.Fields(c.line))
			if status != 1 && status != 2 || strings.Contains(said, "goroutine ") || !regexp.MustCompile(c.want).MatchString(said) {
				t.Errorf("exit status %d; want a refusal that matches %s, and got:\n%.600s", status, c.want, said)
			}
		})
	}
}

// runCapped caps CPU time and not the clock's, which a busy machine stretches.
func runCapped(t *testing.T, dir string, args []string) (status int, said string) {
	paths := strings.NewReplacer("JOB", testenv.Root("examples", "small.yaml"), "TRACE", testenv.Root("examples", "trace"))
	for i := range args {
		args[i] = paths.Replace(args[i])
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	script := fmt.Sprintf(`ulimit -t %d && ulimit -d %d && exec pipec "$@"`, capSeconds, capMiB<<10)
	cmd := exec.CommandContext(ctx, "sh", append([]string{"-c", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOMAXPROCS=2") // each thread's stack counts
	out, _ := cmd.CombinedOutput()
	return cmd.ProcessState.ExitCode(), string(out)
}
