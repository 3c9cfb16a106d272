package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// manyRanks writes two steps of GPipe on pipelines of four ranks, each ended by a gradient sync.
func manyRanks(b *testing.B, ranks int) string {
	const stages, microbatches = 4, 4
	random, replicas := rand.New(rand.NewPCG(1, 1)), ranks/stages
	var rows strings.Builder
	rows.WriteString("step,rank,stage,phase,microbatch,start_us,end_us\n")
	for step := range 2 {
		for replica := range replicas {
			free, made := [stages]int{}, [microbatches]int{}
			for pass := range 2 * stages {
				stage, phase := min(pass, 2*stages-1-pass), "FB"[pass/stages]
				for mb := range microbatches {
					start := max(free[stage], made[mb]+50)
					free[stage] = start + (1+pass/stages)*(3000+random.IntN(300))
					made[mb] = free[stage]
					fmt.Fprintf(&rows, "%d,%d,%d,%c,%d,%d,%d\n", step, stage*replicas+replica, stage, phase, mb, start, free[stage])
				}
			}
			for stage, end := range free {
				fmt.Fprintf(&rows, "%d,%d,,grad_sync,,%d,72000\n", step, stage*replicas+replica, end)
			}
		}
	}
	path := filepath.Join(b.TempDir(), "ranks.csv")
	if err := os.WriteFile(path, []byte(rows.String()), 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}

// BenchmarkRanks shows how the commands grow with a trace's ranks.
func BenchmarkRanks(b *testing.B) {
	for _, ranks := range []int{2000, 20000} {
		path := manyRanks(b, ranks)
		for _, args := range [][]string{{"replay", path}, {"view", path, "--keys", "b"}} {
			b.Run(fmt.Sprint(args[0], "/", ranks), func(b *testing.B) {
				for b.Loop() {
					if status := run(&call{ctx: b.Context(), stdout: io.Discard, stderr: io.Discard}, args); status != 0 {
						b.Fatal("the exit status is ", status)
					}
				}
			})
		}
	}
}
