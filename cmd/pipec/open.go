package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/serve"
	"github.com/pipec-dev/pipec/traces/measured"
	"github.com/pipec-dev/pipec/traces/perfetto"
)

var openCommand = command{
	name: "open", args: "INPUT", min: 1, max: 1,
	summary: "Serve a trace to Perfetto, and print the link that opens it",
	help: `Serves one trace on 127.0.0.1 until Ctrl-C. A trace file is served as it is. Of a job, an
output folder or a profiler's folder, pipec makes one. Nothing is uploaded.`,
	examples: []string{"pipec open pipec-out/trace.json", "pipec open job.yaml --port 9002"},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		port := fs.Int("port", serve.Port, "listen on port `N`, or on any free one for 0")
		sets := setFlag(fs)
		return func(c *call) error {
			if *port < 0 || *port > 65535 {
				return usagef("--port is %d; it takes 0 to 65535", *port)
			}
			name, file, err := c.traceOf(c.args[0], *sets)
			if err != nil {
				return err
			}
			server, err := serve.Listen(c.ctx, *port, name, file)
			if errors.Is(err, syscall.EADDRINUSE) {
				return fmt.Errorf("port %d is in use, perhaps by another pipec open\n  End that, or give --port 0", *port)
			} else if err != nil {
				return err
			}
			fmt.Fprintf(c.stdout, "Serving %s (%s) at %s until Ctrl-C.\n\n%s", text.Printable(c.args[0]), units.Bytes(file.Size()),
				server.URL(server.Port()), directions(server))
			return server.Run(c.ctx)
		}
	},
}

func directions(server *serve.Server) string {
	host, _ := os.Hostname()
	when := "If your browser is on another machine, first run there:"
	if server.Port() != serve.Port {
		when = fmt.Sprintf("Perfetto fetches only from port %d of your browser's machine, so first run there:", serve.Port)
	}
	return fmt.Sprintf("Open this, allow the page to reach your machine if the browser asks, and click \"pipeline\":\n  %s\n\n%s\n  ssh -N -L %d:127.0.0.1:%d %s\n",
		server.Link(), when, serve.Port, server.Port(), text.ShellWord(text.Printable(cmp.Or(host, "HOST"))))
}

// What Perfetto reads: its own format, and a trace in JSON. A link has only plain characters of a file's name.
var (
	protobufName = regexp.MustCompile(`(?i)\.(pftrace|perfetto-trace)$`)
	jsonName     = regexp.MustCompile(`(?i)\.json(\.gz)?$`)
	notPlain     = regexp.MustCompile(`[^\w.-]+`)
)

// traceOf returns an input as a file that Perfetto reads. The file stays open until the process ends.
func (c *call) traceOf(path string, sets []string) (name string, file *io.SectionReader, err error) {
	name = notPlain.ReplaceAllString(filepath.Base(path), "_")
	info, err := os.Stat(path)
	if err == nil && info.Mode().IsRegular() && len(sets) == 0 && (protobufName.MatchString(path) || jsonName.MatchString(path) && measured.Is(path)) {
		f, err := os.Open(path)
		return name, io.NewSectionReader(f, 0, info.Size()), err
	}
	in, err := c.open(path, sets)
	if err != nil {
		return "", nil, err
	}
	c.warn(in.Warnings...)
	var made bytes.Buffer
	note, err := perfetto.Write(&made, in.Timeline)
	if note != "" {
		c.warn("of so large a trace, " + note)
	}
	return name + ".pftrace", io.NewSectionReader(bytes.NewReader(made.Bytes()), 0, int64(made.Len())), err
}
