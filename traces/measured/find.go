package measured

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

const maxFiles = 200_000

const formatsHint = "pipec reads the traces of torch.profiler (export_chrome_trace), the SQLite export of Nsight Systems,\nthe Ascend profiler's database, kernel_details.csv, " +
	"op_summary and trace_view.json,\nthe tables of StragglerAnalysis and Primus, and a CSV of your own timers with the columns " +
	"rank, phase, microbatch, start_ms and end_ms.\ndocs/traces.md says how to record each."

// found is the traces among some paths.
type found struct {
	name    string
	sources []source
	notes   []string
	named   bool // a file that was given is of a format that is known, and not read
}

func find(paths []string) (*found, error) {
	if len(paths) == 0 {
		return nil, errors.New("no trace was given")
	}
	f := &found{name: nameOf(paths)}
	var errs []error
	for _, path := range paths {
		info, err := os.Stat(path)
		switch {
		case err != nil:
			err = fileError(path, err)
		case info.IsDir():
			err = f.addFolder(path)
		case !info.Mode().IsRegular():
			err = fmt.Errorf("%s is a pipe or a device; save the trace to a file first", text.Printable(path))
		default:
			err = f.addFile(path)
		}
		errs = append(errs, err)
	}
	seen := map[string]bool{}
	f.sources = slices.DeleteFunc(f.sources, func(s source) bool {
		path := filepath.Clean(s.path)
		defer func() { seen[path] = true }()
		return seen[path]
	})
	return f, errors.Join(errs...)
}

// nameOf names a trace. The name heads errors about the whole, so it must not be that of one file among several.
func nameOf(paths []string) string {
	name := filepath.Base(paths[0])
	switch len(paths) {
	case 1:
		return name
	case 2:
		return name + " and " + filepath.Base(paths[1])
	}
	return fmt.Sprintf("%s and %d other files", name, len(paths)-1)
}

func (f *found) addFile(path string) error {
	s, err := sniff(path)
	if s.foreign != nil {
		f.named = true
		return s.foreign
	}
	if err == nil && s.size == 0 {
		return &text.Diagnostic{File: path, Message: "the file is empty", Hint: "A profiler writes its trace when it stops; check that the run got that far."}
	}
	if err == nil && s.syntax == unknown {
		return &text.Diagnostic{File: path, Message: "the file is not a trace in a format that pipec knows", Hint: formatsHint}
	}
	f.sources = append(f.sources, s)
	return err
}

var (
	// Files that profilers write beside their traces, and that nobody expects to be read as one.
	companion = regexp.MustCompile(`(?i)^(\.|licen[cs]e|readme|config\.json|steps\.json|profiler_|meta-|result-|(report|schedule|profile)(\.resolved)?\.(json|csv|pb))|\.(ya?ml|md|py|sh|svg|pftrace|html|old)$`)
	ascendRun = regexp.MustCompile(`(?i)(_ascend_(pt|ms)|^PROF_\d.*)$`)
)

func (f *found) addFolder(root string) error {
	var sources []source
	var others, ascendRuns []string
	var foreign *text.Diagnostic
	files := 0
	// The separator makes the walk follow root if it is a link.
	err := filepath.WalkDir(root+string(filepath.Separator), func(path string, d fs.DirEntry, err error) error {
		files++
		if err != nil || files > maxFiles {
			return fileError(path, cmp.Or(err, fmt.Errorf("the folder is over the limit of %d files", maxFiles)))
		}
		if d.IsDir() && runOf(path) == filepath.Clean(path) {
			ascendRuns = append(ascendRuns, filepath.Clean(path))
		}
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() || companion.MatchString(d.Name()) {
			return nil
		}
		s, err := sniff(path)
		if s.syntax != unknown {
			sources = append(sources, s)
		} else if runOf(path) == "" {
			others, foreign = append(others, text.Printable(d.Name())), cmp.Or(foreign, s.foreign)
		}
		return err
	})
	if err != nil {
		return err
	}
	if len(sources) == 0 && foreign != nil {
		return foreign
	}
	if len(sources) == 0 {
		return &text.Diagnostic{File: root, Message: "the folder holds no trace in a format that pipec knows", Hint: formatsHint}
	}
	if others := slices.DeleteFunc(slices.Clone(sources), func(s source) bool { return s.syntax == ownJSON }); len(others) > 0 {
		sources = others // analyze may have merged them into this folder
	}
	sources = f.bestViews(sources)
	read := map[string]bool{}
	for _, s := range sources {
		read[runOf(s.path)] = true
	}
	for _, run := range ascendRuns {
		if !read[run] {
			f.notes = append(f.notes, text.Printable(run)+" has no kernel_details.csv, database or trace_view.json; torch_npu.profiler.profiler.analyse writes them")
		}
	}
	if len(others) > 0 {
		f.notes = append(f.notes, "not read, because they are not traces: "+some(others))
	}
	f.sources = append(f.sources, sources...)
	return nil
}

// runOf returns the outermost folder on a path that the Ascend profiler made for one rank, or "".
func runOf(path string) (run string) {
	for path = filepath.Clean(path); path != filepath.Dir(path); path = filepath.Dir(path) {
		if ascendRun.MatchString(filepath.Base(path)) {
			run = path
		}
	}
	return run
}

// views are the Ascend profiler's files that hold the same kernels, the most telling first.
var views = []string{"ascend_pytorch_profiler", "ascend_mindspore_profiler", "kernel_details", "op_summary", "trace_view", "msprof_", "analysis.db"}

// bestViews keeps one view of each run of the Ascend profiler.
func (f *found) bestViews(sources []source) []source {
	view := func(s source) (run string, i int) {
		run = cmp.Or(runOf(s.path), filepath.Dir(s.path))
		return run, slices.IndexFunc(views, func(v string) bool { return strings.HasPrefix(strings.ToLower(filepath.Base(s.path)), v) })
	}
	best := map[string]int{}
	for _, s := range sources {
		if run, i := view(s); i >= 0 {
			best[run] = max(best[run], len(views)-i)
		}
	}
	hasKernels := slices.ContainsFunc(sources, func(s source) bool { return filepath.Base(s.path) != "analysis.db" })
	return slices.DeleteFunc(sources, func(s source) bool {
		run, i := view(s)
		if hasKernels && filepath.Base(s.path) == "analysis.db" {
			return true
		}
		worse := i >= 0 && len(views)-i < best[run]
		if worse {
			f.notes = append(f.notes, fmt.Sprintf("%s is not read where %s is there to give the same kernels", views[i], views[len(views)-best[run]]))
		}
		return worse
	})
}

// some lists the first few of words.
func some(words []string) string {
	const shown = 6
	if len(words) > shown {
		words = append(words[:shown:shown], fmt.Sprintf("%d more", len(words)-shown))
	}
	return text.List(words, "and")
}

var (
	rankInName = regexp.MustCompile(`(?i)rank[-_ ]?(\d{1,7})`)
	infoName   = regexp.MustCompile(`^profiler_info_(\d{1,7})\.json$`)
)

// identify finds the rank of a file that does not give it: in what the
// Ascend profiler wrote beside it, or in its name. A device's id is not its rank.
func identify(f *record.File) int {
	if len(f.Ranks) > 1 {
		return record.Unknown // a number in its name is its host's
	}
	dir := filepath.Dir(f.Path)
	names := []string{filepath.Base(f.Path), filepath.Base(dir)}
	if f.Format == record.Ascend || f.Format == record.AscendSummary {
		for _, dir := range []string{dir, filepath.Join(dir, ".."), filepath.Join(dir, "..", "..")} {
			var meta struct {
				Args struct {
					Rank  *int `json:"rank"`
					World int  `json:"world_size"`
				} `json:"distributed_args"`
			}
			data, _ := text.ReadFile(filepath.Join(dir, "profiler_metadata.json"), 16<<20)
			if json.Unmarshal(data, &meta) == nil && meta.Args.Rank != nil {
				f.World = meta.Args.World
				return *meta.Args.Rank
			}
			entries, _ := os.ReadDir(dir)
			for _, e := range entries {
				if m := infoName.FindStringSubmatch(e.Name()); m != nil {
					return record.Index(m[1])
				}
			}
		}
		names = append(names, filepath.Base(filepath.Dir(dir)))
	}
	for _, name := range names {
		if m := rankInName.FindStringSubmatch(name); m != nil {
			return record.Index(m[1])
		}
	}
	return record.Unknown
}
