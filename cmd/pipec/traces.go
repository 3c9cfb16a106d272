package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/units"
	"github.com/pipec-dev/pipec/traces/measured"
)

// traceFlags declares the flags of the commands that read measured traces,
// and returns the function that reads them and prints their warnings.
func traceFlags(fs *pflag.FlagSet) func(c *call, paths []string) (*measured.Trace, error) {
	rules := fs.StringArray("rule", nil,
		"classify kernels by `PATTERN=CLASS`: a regular expression, and compute, comm, copy, ignore or a kind such as matmul; repeatable")
	return func(c *call, paths []string) (*measured.Trace, error) {
		show, erase := c.progressBar()
		tr, err := measured.Read(c.ctx, paths, measured.Options{Rules: *rules, Progress: show})
		if erase(); err == nil {
			c.warn(tr.Notes...)
		}
		return tr, err
	}
}

// progressBar draws on a terminal's standard error, once the work has taken long enough to notice.
func (c *call) progressBar() (show func(done, total int64), erase func()) {
	if f, ok := c.stderr.(*os.File); !ok || !term.IsTerminal(f.Fd()) {
		return nil, func() {}
	}
	const width, pause = 30, 100 * time.Millisecond
	next, drawn := time.Now().Add(2*pause), 0
	show = func(done, total int64) {
		if now := time.Now(); now.After(next) {
			filled := int(width * min(done, total) / max(total, 1))
			drawn, _ = fmt.Fprintf(c.stderr, "\rreading [%-*s] %s of %s  ", width, strings.Repeat("=", filled), units.Bytes(done), units.Bytes(total))
			next = now.Add(pause)
		}
	}
	return show, func() {
		if drawn > 0 {
			fmt.Fprintf(c.stderr, "\r%*s\r", drawn, "")
		}
	}
}
