package main

import (
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

func TestCollectiveSaysThatASlowDeviceChangesNothing(t *testing.T) {
	var stdout, stderr strings.Builder
	status := run(&call{ctx: t.Context(), stdout: &stdout, stderr: &stderr}, []string{
		"collective", testenv.Root("examples", "small.yaml"), "--op=all_reduce", "--bytes=1MiB", "--set=cluster.faults=[{device: 3, slowdown: 2}]",
	})
	if status != 0 || !strings.Contains(stderr.String(), "a slow device has no effect") {
		t.Errorf("exit status %d, with %s", status, &stderr)
	}
}
