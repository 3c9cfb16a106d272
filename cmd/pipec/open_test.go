package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

func TestOpenServesATraceUntilItIsEnded(t *testing.T) {
	t.Parallel()
	file := testenv.Root("examples", "trace", "rank0.json")
	for input, want := range map[string]string{file: readText(t, file), testenv.Root("examples", "small.yaml"): "pipec trace"} {
		ctx, cancel := context.WithCancel(t.Context())
		screen, stdout := io.Pipe()
		status := make(chan int)
		go func() {
			code := run(&call{ctx: ctx, stdout: stdout, stderr: t.Output()}, []string{"open", input, "--port", "0"})
			_ = stdout.Close()
			status <- code
		}()
		printed := ""
		for lines := bufio.NewScanner(screen); !strings.Contains(printed, "ssh") && lines.Scan(); {
			printed += lines.Text() + "\n"
		}
		m := regexp.MustCompile(`(?s)at (http://127.0.0.1:(\d+)(/\S+)) .*\?url=http://127.0.0.1:9001(/\S+).*ssh -N -L 9001:127.0.0.1:(\d+) `).FindStringSubmatch(printed)
		if m == nil || m[2] != m[5] || m[3] != m[4] {
			t.Fatalf("pipec open prints:\n%s", printed)
		}
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, m[1], nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if !strings.Contains(string(body), want) {
			t.Errorf("%s is served as %.80q", input, body)
		}
		var refusal strings.Builder
		run(&call{ctx: ctx, stdout: io.Discard, stderr: &refusal}, []string{"open", file, "--port", m[2]})
		if !strings.Contains(refusal.String(), "port "+m[2]+" is in use") {
			t.Errorf("a second pipec open on the port says %q", &refusal)
		}
		cancel()
		if code := <-status; code != 0 {
			t.Errorf("exit status %d", code)
		}
	}
}
