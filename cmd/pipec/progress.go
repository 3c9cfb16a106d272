package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/charmbracelet/x/term"
)

// progress is a bar on standard error. It draws nothing off a terminal, or for work that ends at once.
type progress struct {
	to    io.Writer
	next  time.Time
	drawn int
}

const progressPause = 100 * time.Millisecond

func (c *call) newProgress() *progress {
	if f, ok := c.stderr.(*os.File); !ok || !term.IsTerminal(f.Fd()) {
		return &progress{}
	}
	return &progress{to: c.stderr, next: time.Now().Add(2 * progressPause)}
}

func (p *progress) show(verb string, done, total int64, format func(int64) string) {
	const width = 30
	if p.to == nil || time.Now().Before(p.next) {
		return
	}
	filled := int(width * min(done, total) / max(total, 1))
	line := fmt.Sprintf("%s [%-*s] %s of %s", verb, width, strings.Repeat("=", filled), format(done), format(total))
	p.drawn, p.next = max(p.drawn, len(line)), time.Now().Add(progressPause)
	fmt.Fprintf(p.to, "\r%-*s", p.drawn, line)
}

func (p *progress) erase() {
	if p.drawn > 0 {
		fmt.Fprintf(p.to, "\r%*s\r", p.drawn, "")
	}
}
