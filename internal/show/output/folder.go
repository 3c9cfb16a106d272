package output

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// Result is what Write did.
type Result struct {
	Files []Written
	Notes []string // what the user should know: ops left out, an input kept, old files set aside
}

// Written is one file of a Result.
type Written struct {
	Path  string
	Bytes int64
	Open  string // how to open it
}

// Write writes a result's files into dir, as Add does. Files that an earlier, different result left there gain ".old".
func Write(ctx context.Context, dir string, kinds []Kind, c Contents) (*Result, error) {
	for _, k := range kinds {
		if write, ofJob := map[string]func(io.Writer) error{"report": c.Report, "job": c.Job, "csv": c.CSV}[k.Name]; ofJob && write == nil {
			return nil, fmt.Errorf("--emit %s needs a job; of a trace there are chrome, perfetto, pprof, svg and html", k.Name)
		}
	}
	return (&folder{dir: dir, contents: &c, whole: true}).fill(ctx, kinds)
}

// Add writes files into dir. They are drafted side by side, and take their places only once all are whole: after an error
// or an interrupt the folder is as it was. A file that would replace an input, or one that pipec did not write, is written beside it.
func Add(ctx context.Context, dir string, inputs []string, kinds ...Kind) (*Result, error) {
	return (&folder{dir: dir, contents: &Contents{Inputs: inputs}}).fill(ctx, kinds)
}

func (f *folder) fill(ctx context.Context, kinds []Kind) (*Result, error) {
	if len(kinds) == 0 {
		return &Result{}, nil
	}
	dir := f.dir
	_, absent := os.Stat(dir)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, explain(dir, err)
	}
	stage, err := os.MkdirTemp(dir, stagePrefix)
	if err != nil {
		return nil, explain(filepath.Join(dir, kinds[0].File), err)
	}
	f.stage = stage
	err = f.write(ctx, kinds)
	if !f.keepStage {
		discard(stage)
	}
	if err != nil {
		if absent != nil {
			_ = os.Remove(dir) // only if it is still empty
		}
		if errors.Is(err, context.Canceled) {
			return nil, interrupted(dir)
		}
		return nil, err
	}
	return &f.Result, nil
}

// interrupted is context.Canceled, in words for the user who pressed Ctrl-C.
type interrupted string

func (dir interrupted) Error() string { return "interrupted; " + string(dir) + " was left as it was" }
func (interrupted) Unwrap() error     { return context.Canceled }

// folder is an output folder while it is written.
type folder struct {
	Result
	dir, stage string
	contents   *Contents
	whole      bool // the files are a whole result, beside which those of another are stale
	sums       sums
	unlisted   bool        // it holds outputs, but no SumFile: releases before that file wrote none
	moves      [][2]string // the renames that put the drafts in place
	keepStage  bool        // it holds an earlier result that could not be put back
}

func (f *folder) write(ctx context.Context, kinds []Kind) error {
	notes := make([]string, len(kinds))
	group, drafting := errgroup.WithContext(ctx)
	for i, k := range kinds {
		group.Go(func() error {
			return explain(f.path(k.File), fill(drafting, filepath.Join(f.stage, k.File), func(w io.Writer) (err error) {
				notes[i], err = k.write(w, f.contents)
				return err
			}, false))
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	var ownSums bool
	f.sums, ownSums = readSums(f.dir)
	f.unlisted = len(f.sums) == 0 && f.heldOutputs()
	listed := f.sums.String()
	for i := range kinds {
		if err := f.place(&kinds[i], notes[i]); err != nil {
			return err
		}
	}
	if f.whole {
		f.setAsideStale()
	}
	if now := f.sums.String(); ownSums && now != listed {
		draft := filepath.Join(f.stage, SumFile)
		if err := os.WriteFile(draft, []byte(now), 0o666); err != nil {
			return explain(f.path(SumFile), err)
		}
		f.move(draft, f.path(SumFile))
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return f.commit()
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

// Beside returns the name under which a file is written when its own is taken by an input, or by a file of the user's.
func Beside(name string) string { return strings.Replace(name, ".", ".resolved.", 1) }

// place plans where a draft goes.
func (f *folder) place(k *Kind, note string) error {
	draft, path := filepath.Join(f.stage, k.File), f.path(k.File)
	info, err := os.Stat(draft)
	if err != nil {
		return explain(path, err)
	}
	if old, err := os.Stat(path); err == nil && old.IsDir() {
		return explain(path, errFolder)
	}
	why := f.whyKept(path, draft)
	if _, err := os.Stat(f.path(Beside(k.File))); why != "" && f.unlisted && err != nil && !f.isInput(path) {
		f.Notes = append(f.Notes, fmt.Sprintf("%s may have been edited, so it is kept as %s", path, f.setAside(path)))
		f.moves = append(f.moves, [2]string{draft, path})
	} else {
		if why != "" {
			kept := path
			path = f.path(Beside(k.File))
			if why := f.whyKept(path, draft); why != "" {
				return explain(path, errors.New("it "+why))
			}
			f.Notes = append(f.Notes, fmt.Sprintf("%s %s, so it is kept, and the new one is %s", kept, why, path))
		}
		if !f.isInput(path) {
			f.move(draft, path)
		}
	}
	if !isMarked(draft) {
		f.sums[filepath.Base(path)] = checksum(draft)
	}
	if note != "" {
		f.Notes = append(f.Notes, path+": "+note)
	}
	f.Files = append(f.Files, Written{path, info.Size(), k.opener(path)})
	return nil
}

// whyKept says why the draft may not replace the file at path, or returns "".
func (f *folder) whyKept(path, draft string) string {
	switch input := f.isInput(path); {
	case !input && f.sums.mayReplace(path), sameBytes(draft, path):
		return ""
	case input:
		return "is an input"
	}
	return "is not as pipec wrote it"
}

// setAside plans to add .old to a file's name, and returns the new path.
func (f *folder) setAside(path string) string {
	old := f.sums.spareName(path, f.contents.Inputs)
	f.move(path, old)
	if sum, listed := f.sums[filepath.Base(path)]; listed {
		f.sums[filepath.Base(old)] = sum
		delete(f.sums, filepath.Base(path))
	}
	return old
}

// move plans a rename. What it would replace goes into the stage first, from where it can be put back.
func (f *folder) move(from, to string) {
	if _, err := os.Lstat(to); err == nil {
		f.moves = append(f.moves, [2]string{to, filepath.Join(f.stage, "replaced-"+filepath.Base(to))})
	}
	f.moves = append(f.moves, [2]string{from, to})
}

// setAsideStale plans to rename what an earlier compile wrote and this one does not, unless their reports are the same.
func (f *folder) setAsideStale() {
	same := holds(f.path(ReportFile), f.contents.Report)
	var stale []string
	for _, k := range Kinds {
		for _, name := range [...]string{k.File, Beside(k.File)} {
			path := f.path(name)
			info, err := os.Stat(path)
			if err != nil || !info.Mode().IsRegular() || f.wrote(name) || f.isInput(path) || same && (name == k.File || !f.wrote(k.File)) {
				continue
			}
			if f.sums.mayReplace(path) {
				f.setAside(path)
				stale = append(stale, name)
			} else if f.unlisted || name == JobFile && !f.wrote(Beside(JobFile)) && !holds(path, f.contents.Job) {
				f.Notes = append(f.Notes, path+" is not of this result, and commands that are given the folder may read it")
			}
		}
	}
	if len(stale) > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("in %s, added .old to what an earlier compile left: %s", f.dir, text.List(stale, "and")))
	}
}

func (f *folder) wrote(name string) bool {
	return slices.ContainsFunc(f.Files, func(w Written) bool { return w.Path == f.path(name) })
}

func (f *folder) heldOutputs() bool {
	return slices.ContainsFunc([]string{ReportFile, TraceFile, "search.json"}, func(name string) bool { return isMarked(f.path(name)) })
}

// holds reports whether the file at path is what write, which may be nil, writes.
func holds(path string, write func(io.Writer) error) bool {
	old := checksum(path)
	return old != "" && write != nil && old == sumOf(write)
}

func (f *folder) isInput(path string) bool { return Same(path, f.contents.Inputs...) }

func sameBytes(a, b string) bool {
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && x.Size() == y.Size() && holds(a, func(w io.Writer) error { return copyFile(w, b) })
}

// rename is a variable so that a test can make it fail.
var rename = os.Rename

// commit carries out the moves, and undoes them all if one fails.
func (f *folder) commit() error {
	for i, m := range f.moves {
		err := rename(m[0], m[1])
		if err == nil {
			continue
		}
		for _, done := range slices.Backward(f.moves[:i]) {
			if undoErr := rename(done[1], done[0]); undoErr != nil && !errors.Is(undoErr, fs.ErrNotExist) {
				f.keepStage = true
			}
		}
		if f.keepStage {
			return fmt.Errorf("cannot write %s: %w\n  The earlier results are in %s", f.dir, err, f.stage)
		}
		return explain(f.dir, err)
	}
	return nil
}
