package output

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/show/html"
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
	PageFile   = "report.html"
)

// Contents is what a compile has to write.
type Contents struct {
	Timeline         *traces.Timeline
	Report, Job, CSV func(io.Writer) error
	Page             func(io.Writer) error // nil for the page of the timeline alone
	Inputs           []string              // the files that the compile read, which are never replaced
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

const (
	inBrowser  = "open in a browser"
	inPerfetto = "in Perfetto: pipec open %s"
)

// PageKind returns a page for Add.
func PageKind(page func() *html.Page) Kind {
	return Kind{"html", PageFile, inBrowser, func(w io.Writer, _ *Contents) (string, error) { return "", page().Write(w) }}
}

// PairKinds returns, for Add, the traces that show two timelines on one time axis: as JSON, and as protobuf.
func PairKinds(a, b *traces.Timeline) []Kind {
	return []Kind{
		{"chrome", "diff.json", inPerfetto, func(w io.Writer, _ *Contents) (string, error) { return chrome.WritePair(w, a, b, chrome.Options{}) }},
		{"perfetto", "diff.pftrace", inPerfetto, func(w io.Writer, _ *Contents) (string, error) { return perfetto.WritePair(w, a, b) }},
	}
}

// Write writes a file that needs no Contents, as those of NewKind, PageKind and PairKinds do not.
func (k *Kind) Write(w io.Writer) (note string, err error) { return k.write(w, nil) }

// Kinds lists what --emit takes.
var Kinds = []Kind{
	{"report", ReportFile, "the report as JSON", func(w io.Writer, c *Contents) (string, error) { return "", c.Report(w) }},
	{"job", JobFile, "pipec compile %s", func(w io.Writer, c *Contents) (string, error) { return "", c.Job(w) }},
	{"chrome", TraceFile, inPerfetto, func(w io.Writer, c *Contents) (string, error) {
		return chrome.Write(w, c.Timeline, chrome.Options{})
	}},
	{"pprof", "profile.pb.gz", "go tool pprof -http=: %s", func(w io.Writer, c *Contents) (string, error) {
		return "", pprof.Write(w, c.Timeline)
	}},
	{"csv", "schedule.csv", "pipec schedule %s", func(w io.Writer, c *Contents) (string, error) { return "", c.CSV(w) }},
	{"perfetto", "trace.pftrace", inPerfetto, func(w io.Writer, c *Contents) (string, error) {
		return perfetto.Write(w, c.Timeline)
	}},
	{"svg", "timeline.svg", inBrowser, func(w io.Writer, c *Contents) (string, error) {
		return "", svg.Write(w, c.Timeline)
	}},
	{"html", PageFile, inBrowser, func(w io.Writer, c *Contents) (string, error) {
		if c.Page == nil {
			return "", html.OfTrace(c.Timeline).Write(w)
		}
		return "", c.Page(w)
	}},
}

// Parse reads the value of --emit: none, all, or names with commas between them.
func Parse(emit string) ([]Kind, error) { return Choose(emit, Kinds) }

// Choose is Parse for a command that has other files than compile.
func Choose(emit string, kinds []Kind) ([]Kind, error) {
	words := strings.FieldsFunc(strings.ToLower(emit), func(r rune) bool { return r == ',' || r == ' ' })
	switch {
	case slices.Equal(words, []string{"none"}):
		return nil, nil
	case slices.Equal(words, []string{"all"}):
		return kinds, nil
	}
	var names []string
	for _, k := range kinds {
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
	return slices.DeleteFunc(slices.Clone(kinds), func(k Kind) bool { return !slices.Contains(words, k.Name) }), nil
}

// opener returns how to open the file at path, ready to paste into a shell.
func (k *Kind) opener(path string) string {
	return strings.Replace(k.open, "%s", text.ShellWord(text.Printable(path)), 1)
}
