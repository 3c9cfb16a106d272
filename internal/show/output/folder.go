package output

import (
	"bytes"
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

// Write writes the files into dir. They are drafted side by side, and take their places only once
// all are whole: after an error or an interrupt the folder is as it was. A file that would replace
// an input is written beside it instead. Files left by a compile with another result gain ".old".
func Write(ctx context.Context, dir string, kinds []Kind, c Contents) (*Result, error) {
	if len(kinds) == 0 {
		return &Result{}, nil
	}
	for _, k := range kinds {
		if write, ofJob := map[string]func(io.Writer) error{"report": c.Report, "job": c.Job, "csv": c.CSV}[k.Name]; ofJob && write == nil {
			return nil, fmt.Errorf("--emit %s needs a job; of a trace there are chrome, perfetto, pprof and svg", k.Name)
		}
	}
	_, absent := os.Stat(dir)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, explain(dir, err)
	}
	stage, err := os.MkdirTemp(dir, stagePrefix)
	if err != nil {
		return nil, explain(filepath.Join(dir, kinds[0].File), err)
	}
	f := &folder{dir: dir, stage: stage, contents: &c}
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
	for i := range kinds {
		if err := f.place(&kinds[i], notes[i]); err != nil {
			return err
		}
	}
	f.setAsideStale()
	if err := ctx.Err(); err != nil {
		return err
	}
	return f.commit()
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

// Beside returns the name under which a file is written when its own is taken by an input.
func Beside(name string) string { return strings.Replace(name, ".", ".resolved.", 1) }

// place plans where a draft goes.
func (f *folder) place(k *Kind, note string) error {
	draft, path := filepath.Join(f.stage, k.File), f.path(k.File)
	info, err := os.Stat(draft)
	if err != nil {
		return explain(path, err)
	}
	if f.isInput(path) && !sameBytes(draft, path) {
		input := path
		path = f.path(Beside(k.File))
		f.Notes = append(f.Notes, fmt.Sprintf("%s is an input, so it is kept, and the new one is %s", input, path))
	}
	switch old, err := os.Stat(path); {
	case err == nil && old.IsDir():
		return explain(path, errFolder)
	case !f.isInput(path):
		f.move(draft, path)
	case !sameBytes(draft, path):
		return explain(path, errors.New("it is an input"))
	}
	if note != "" {
		f.Notes = append(f.Notes, path+": "+note)
	}
	f.Files = append(f.Files, Written{path, info.Size(), k.opener(path)})
	return nil
}

// move plans a rename. What it would replace goes into the stage first, from where it can be put back.
func (f *folder) move(from, to string) {
	if _, err := os.Lstat(to); err == nil {
		f.moves = append(f.moves, [2]string{to, filepath.Join(f.stage, "replaced-"+filepath.Base(to))})
	}
	f.moves = append(f.moves, [2]string{from, to})
}

// setAsideStale plans to rename what an earlier compile wrote and this one does not,
// unless their reports are the same. In a folder with no sign of one, nothing is touched.
func (f *folder) setAsideStale() {
	if !f.heldOutputs() {
		f.noteOtherJob()
		return
	}
	same := holds(f.path(ReportFile), f.contents.Report)
	var stale []string
	for _, k := range Kinds {
		for _, name := range [...]string{k.File, Beside(k.File)} {
			path := f.path(name)
			info, err := os.Stat(path)
			written := slices.ContainsFunc(f.Files, func(w Written) bool { return w.Path == path })
			if err != nil || !info.Mode().IsRegular() || written || f.isInput(path) || same {
				continue
			}
			if old, err := os.Stat(path + ".old"); err == nil && (old.IsDir() || f.isInput(path+".old")) {
				f.Notes = append(f.Notes, path+" is from an earlier compile")
				continue
			}
			f.move(path, path+".old")
			stale = append(stale, name)
		}
	}
	if len(stale) > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("in %s, added .old to what an earlier compile left: %s", f.dir, text.List(stale, "and")))
	}
}

// noteOtherJob names a job file that would pass for this compile's. It may be the user's own, so it stays.
func (f *folder) noteOtherJob() {
	path := f.path(JobFile)
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || f.isInput(path) || slices.ContainsFunc(f.Files, func(w Written) bool { return w.Path == path }) {
		return
	}
	if !holds(path, f.contents.Job) {
		f.Notes = append(f.Notes, path+" is not this compile's job, and commands that are given the folder will read it")
	}
}

// heldOutputs reports whether the folder holds a file that only pipec would have written.
func (f *folder) heldOutputs() bool {
	marks := map[string]string{ReportFile: `"schema"`, TraceFile: `{"pipec":`, "timeline.svg": `class="pipec"`, "trace.pftrace": "", "profile.pb.gz": ""}
	for name, mark := range marks {
		if info, err := os.Stat(f.path(name)); err != nil || !info.Mode().IsRegular() {
			continue
		}
		file, err := os.Open(f.path(name))
		if err != nil {
			continue
		}
		head, _ := io.ReadAll(io.LimitReader(file, 100)) // what cannot be read has no mark
		_ = file.Close()
		if bytes.Contains(head, []byte(mark)) {
			return true
		}
	}
	return false
}

// holds reports whether the file at path is what write, which may be nil, writes.
func holds(path string, write func(io.Writer) error) bool {
	old, err := os.ReadFile(path)
	var now bytes.Buffer
	return err == nil && write != nil && write(&now) == nil && bytes.Equal(old, now.Bytes())
}

func (f *folder) isInput(path string) bool { return Same(path, f.contents.Inputs...) }

func sameBytes(a, b string) bool {
	x, errA := os.ReadFile(a)
	y, errB := os.ReadFile(b)
	return errA == nil && errB == nil && bytes.Equal(x, y)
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
