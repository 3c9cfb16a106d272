package output

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/chrome"
	"github.com/pipec-dev/pipec/traces/perfetto"
	"github.com/pipec-dev/pipec/traces/pprof"
	"github.com/pipec-dev/pipec/traces/svg"
)

// The defaults of compile's -o and --emit.
const (
	DefaultDir  = "pipec-out"
	DefaultEmit = "report,job,chrome,pprof,csv"
)

// The files of an output folder that other commands read.
const (
	ReportFile = "report.json"
	JobFile    = "job.yaml"
	TraceFile  = "trace.json"
)

// Contents is what a compile has to write.
type Contents struct {
	Timeline         *traces.Timeline
	Report, Job, CSV func(io.Writer) error
	Inputs           []string // the files that the compile read, which are never replaced
}

// Kind is a file that compile can write.
type Kind struct {
	Name, File string
	open       string // how to open it; %s is its path
	write      func(io.Writer, *Contents) (note string, err error)
}

// NewKind returns a file for Add. In open, which says how to open it, %s is its path.
func NewKind(file, open string, write func(io.Writer) error) Kind {
	return Kind{File: file, open: open, write: func(w io.Writer, _ *Contents) (string, error) { return "", write(w) }}
}

// Kinds lists what --emit takes.
var Kinds = []Kind{
	{"report", ReportFile, "the report as JSON", func(w io.Writer, c *Contents) (string, error) { return "", c.Report(w) }},
	{"job", JobFile, "pipec compile %s", func(w io.Writer, c *Contents) (string, error) { return "", c.Job(w) }},
	{"chrome", TraceFile, "open at https://ui.perfetto.dev, or: pipec view %s", func(w io.Writer, c *Contents) (string, error) {
		return chrome.Write(w, c.Timeline, chrome.Options{})
	}},
	{"pprof", "profile.pb.gz", "go tool pprof -http=: %s", func(w io.Writer, c *Contents) (string, error) {
		return "", pprof.Write(w, c.Timeline)
	}},
	{"csv", "schedule.csv", "pipec schedule %s", func(w io.Writer, c *Contents) (string, error) { return "", c.CSV(w) }},
	{"perfetto", "trace.pftrace", "open at https://ui.perfetto.dev", func(w io.Writer, c *Contents) (string, error) {
		return perfetto.Write(w, c.Timeline)
	}},
	{"svg", "timeline.svg", "open in a browser", func(w io.Writer, c *Contents) (string, error) {
		return "", svg.Write(w, c.Timeline)
	}},
}

// Parse reads the value of --emit: none, all, or names with commas between them.
func Parse(emit string) ([]Kind, error) {
	words := strings.FieldsFunc(strings.ToLower(emit), func(r rune) bool { return r == ',' || r == ' ' })
	switch {
	case slices.Equal(words, []string{"none"}):
		return nil, nil
	case slices.Equal(words, []string{"all"}):
		return Kinds, nil
	}
	var names []string
	for _, k := range Kinds {
		names = append(names, k.Name)
	}
	if len(words) == 0 {
		return nil, fmt.Errorf("--emit is empty; give none, all, or some of %s", text.List(names, "and"))
	}
	for _, word := range words {
		if word == "none" || word == "all" {
			return nil, fmt.Errorf("--emit %s cannot go with other names", word)
		}
		if !slices.Contains(names, word) {
			return nil, fmt.Errorf("--emit has no output %s\n  %s", text.Quote(word), text.Choices(word, append(names, "all", "none")))
		}
	}
	return slices.DeleteFunc(slices.Clone(Kinds), func(k Kind) bool { return !slices.Contains(words, k.Name) }), nil
}

// opener returns how to open the file at path, ready to paste into a shell.
func (k *Kind) opener(path string) string {
	return strings.Replace(k.open, "%s", text.ShellWord(text.Printable(path)), 1)
}
