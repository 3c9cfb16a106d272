package measured

import (
	"bytes"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// foreign lists the profilers' formats that pipec does not read, each with the way to one that it does.
var foreign = []struct {
	what, instead string
	name, head    *regexp.Regexp // either gives it away
}{
	{
		"a report of Nsight Systems", "Export it, with nsys export --type sqlite FILE, and give the .sqlite file.",
		regexp.MustCompile(`\.(nsys-rep|qdrep|qdstrm)$`), regexp.MustCompile(`^NVIDIA Tegra Profiler Report`),
	},
	{
		"a report of Nsight Compute, which times kernels one at a time", "Record a timeline with nsys profile -t cuda,nvtx, and export it as SQLite.",
		regexp.MustCompile(`\.ncu-rep$`), nil,
	},
	{
		"an execution trace for Chakra, which has no timeline", "Give the Kineto trace that torch.profiler wrote beside it, with export_chrome_trace.",
		regexp.MustCompile(`\.et(\.gz)?$`), regexp.MustCompile(`^\s*\{\s*"schema"\s*:\s*"[^"]*"(?s:.*)"nodes"\s*:`),
	},
	{
		"an XPlane profile of JAX or TensorFlow", "Record the run with nsys profile -t cuda,nvtx and export that as SQLite, or write your own timers as a CSV.",
		regexp.MustCompile(`\.xplane\.pb(\.gz)?$`), nil,
	},
	{
		"a memory snapshot of PyTorch, which has no kernels", "Record times with torch.profiler and export_chrome_trace; pytorch.org/memory_viz opens the snapshot.",
		regexp.MustCompile(`\.(pickle|pkl)$`), nil,
	},
}

// nameForeign returns an error that names a file's format, or nil if that is not known either.
func nameForeign(path string, head []byte) *text.Diagnostic {
	name := strings.ToLower(filepath.Base(path))
	if len(head) > 1 && head[0] == 0x80 && head[1] <= 5 && bytes.Contains(head, []byte("segments")) {
		name = ".pickle" // it starts as one does, and has a snapshot's first key
	}
	for _, f := range foreign {
		if f.name.MatchString(name) || f.head != nil && f.head.Match(head) {
			return &text.Diagnostic{File: path, Message: "the file is " + f.what + "; pipec does not read it", Hint: f.instead}
		}
	}
	return nil
}
