package main

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

func TestInterruptedSearchKeepsItsFilesApart(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	stop()
	var stdout, stderr strings.Builder
	dir := t.TempDir()
	status := run(&call{ctx: ctx, stdout: &stdout, stderr: &stderr}, []string{"search", testenv.Root("examples", "small.yaml"), "-o", dir})
	all, _ := filepath.Glob(filepath.Join(dir, "*"))
	partial, _ := filepath.Glob(filepath.Join(dir, "search-partial.*"))
	if status != 130 || !strings.Contains(stdout.String(), "Interrupted") || len(all) != 3 || len(partial) != 3 {
		t.Errorf("exit status %d, with %v\n%s%s", status, all, &stdout, &stderr)
	}
}
