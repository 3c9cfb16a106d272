package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
)

func TestEveryCommandHasHelp(t *testing.T) {
	for _, cmd := range commands {
		if cmd.summary == "" || cmd.help == "" || len(cmd.examples) == 0 {
			t.Errorf("%s needs a summary, help and examples", cmd.name)
		}
		for _, example := range cmd.examples {
			if fs, _ := cmd.flagSet(); strings.HasPrefix(example, "pipec "+cmd.name) {
				if err := fs.Parse(strings.Fields(example)[2:]); err != nil {
					t.Errorf("%s: %v", example, err)
				}
			}
		}
	}
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, fmt.Errorf("write: %w", w.err) }

func TestClosedPipeIsQuietAndFullDiskIsNot(t *testing.T) {
	for err, want := range map[error]int{syscall.EPIPE: 0, syscall.ENOSPC: 1} {
		var stderr strings.Builder
		got := run(&call{ctx: context.Background(), stdout: failingWriter{err}, stderr: &stderr}, []string{"schema"})
		if got != want || (stderr.Len() == 0) != (want == 0) {
			t.Errorf("%v gave status %d and %q", err, got, stderr.String())
		}
	}
}

func TestCtrlCDoesNotWaitForLongWork(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	_, err := untilInterrupt(&call{ctx: ctx}, func() (int, error) {
		interrupt()
		<-t.Context().Done()
		return 0, nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}
