//go:build (linux || darwin) && (amd64 || arm64)

// Scale measures each command's CPU time and peak memory at a usual input and at ten times it, and
// prints the last table of docs/performance.md. Run it from the repository's root: go run ./internal/tools/scale [COMMAND]...
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
)

const pangu = " examples/pangu-ultra-moe.yaml "

// trials give each command line at size n, which is 1 or 10. They run in order, in a scratch folder.
var trials = []struct {
	input string // with what is multiplied in bold
	line  func(n int) string
}{
	{"Pangu, **64 micro-batches**", func(n int) string { return "compile" + pangu + batch(n) + fmt.Sprint(" -o out", n) }},
	{"Pangu, **6,144 devices**", func(n int) string {
		return "compile" + pangu + batch(n) + fmt.Sprintf(" --set cluster.devices=%d --set parallel.dp=auto", 6144*n)
	}},
	{"`small.yaml`, **40 layers**", func(n int) string { return fmt.Sprint("compile examples/small.yaml --set model.layers=", 40*n) }},
	{"Pangu's output folder, **64 micro-batches**", func(n int) string { return fmt.Sprintf("view out%d --keys b", n) }},
	{"Two such folders", func(n int) string { return fmt.Sprintf("diff out%d out%[1]d", n) }},
	{"Pangu, **64 micro-batches**", func(n int) string { return "ablate" + pangu + batch(n) }},
	{"Pangu to MindSpeed, **64 micro-batches**", func(n int) string { return "export --to mindspeed" + pangu + batch(n) }},
	{"Plans for Llama 3 70B, **128 sequences**", func(n int) string {
		return fmt.Sprint("search examples/llama-3-70b.yaml --set training.global_batch=", 128*n)
	}},
	{"A sweep of `small.yaml`, **200 candidates**", func(n int) string {
		return fmt.Sprintf("search examples/small.yaml --vary model.moe.ffn=128:2560:128 --vary model.vocab=64128:%d:128", 64000+1280*n)
	}},
	{"`auto` on 16 ranks, **64 micro-batches**", func(n int) string { return fmt.Sprint("schedule auto -p 16 --latency 0.1 --memory 20 -m ", 64*n) }},
	{"An all-reduce on `hpn`, **1,024 devices**", func(n int) string {
		return fmt.Sprint("collective examples/fabrics.yaml --op all_reduce --bytes 4GiB --set parallel.dp=auto --set cluster.devices=", 1024*n)
	}},
	{"`examples/trace` repeated to **1,000 steps**", func(n int) string { return "analyze " + repeatTrace(500*n) }},
	{"The same", func(n int) string { return "replay --schedule zb-v " + repeatTrace(500*n) }},
	{"The same", func(n int) string { return "calibrate -o costs.yaml examples/trace.yaml " + repeatTrace(500*n) }},
	{"A log of **100,000 iterations**", func(n int) string { return "import --set cluster.device=h100 " + longLog(100_000*n) }},
	{"**10 jobs**", func(n int) string {
		return "validate " + copyJob("examples/small.yaml", 10*n) + " --set measured.step_time=1s"
	}},
}

func batch(n int) string { return fmt.Sprint("--set training.global_batch=", 6144*n) }

// root is the repository.
var root string

func main() {
	log.SetFlags(0)
	root = must(os.Getwd())
	scratch := must(os.MkdirTemp("", "pipec-scale"))
	defer os.RemoveAll(scratch)
	if out, err := exec.Command("go", "build", "-o", scratch, "./cmd/pipec").CombinedOutput(); err != nil {
		log.Panicf("%v: %s", err, out)
	}
	check(os.Chdir(scratch))
	check(os.Symlink(filepath.Join(root, "examples"), "examples"))

	fmt.Println("| Command | Usual input | CPU time | At ten times | Ratio | Peak memory | At ten times | Ratio |\n|---|---|--:|--:|--:|--:|--:|--:|")
	for _, trial := range trials {
		usual := trial.line(1)
		command, _, _ := strings.Cut(usual, " ")
		if len(os.Args) > 1 && !slices.Contains(os.Args[1:], command) {
			continue
		}
		cpu, peak := measure(usual)
		cpu10, peak10 := measure(trial.line(10))
		fmt.Printf("| `%s` | %s | %s | %s | %.1f | %s | %s | %.1f |\n", command, trial.input,
			units.Duration(cpu), units.Duration(cpu10), float64(cpu10)/float64(cpu),
			units.Bytes(peak), units.Bytes(peak10), float64(peak10)/float64(peak))
	}
}

// measure returns the least CPU time and the greatest peak of three runs, or of fewer if they are long.
func measure(line string) (cpu time.Duration, peak int64) {
	var times []time.Duration
	for spent := time.Duration(0); len(times) < 3 && spent < 8*time.Second; {
		var stderr strings.Builder
		cmd := exec.Command("./pipec", strings.Fields(line)...)
		cmd.Stderr = &stderr
		if err := cmd.Run(); err != nil && cmd.ProcessState.ExitCode() != 3 { // 3 is a job that does not fit
			log.Panicf("pipec %s: %v\n%s", line, err, &stderr)
		}
		took := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		times, spent = append(times, took), spent+took
		peak = max(peak, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	}
	if runtime.GOOS != "darwin" {
		peak <<= 10
	}
	return slices.Min(times), peak
}

// check panics, so that the scratch folder is still removed.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
