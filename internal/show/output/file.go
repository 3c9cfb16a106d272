// Package output writes files whole or not at all, and writes a compile's output folder.
package output

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// File replaces the file at path with what write writes. If anything fails, what was there stays.
// A link is followed, and a device or a pipe is written to as it is.
func File(path string, write func(io.Writer) error) error {
	return explain(path, replace(path, write))
}

// Named is File for a path that the user gave on the command line. It refuses to replace an input, or a file in a folder
// that is one. Any other file that pipec did not write is kept under a name that note gives.
func Named(path string, inputs []string, write func(io.Writer) error) (note string, err error) {
	s, _ := readSums(filepath.Dir(path))
	info, err := os.Stat(path)
	switch {
	case err != nil || !info.Mode().IsRegular():
		return "", File(path, write)
	case Same(path, inputs...), !s.mayReplace(path) && within(path, inputs):
		return "", fmt.Errorf("%s %w", text.Printable(path), ErrInput)
	case s.mayReplace(path) || holds(path, write):
		return "", File(path, write)
	}
	old := s.spareName(path, inputs)
	if err := File(old, func(w io.Writer) error { return copyFile(w, path) }); err != nil {
		return "", err
	}
	return fmt.Sprintf("what %s held is kept as %s", path, old), File(path, write)
}

// ErrInput is wrapped by the error of Named for a path that is an input.
var ErrInput = errors.New("is an input, and writing there would replace it; name another file")

// within reports whether one of the folders holds path, at any depth.
func within(path string, folders []string) bool {
	dir, err := filepath.Abs(path)
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if Same(dir, folders...) {
			return true
		}
	}
	return false
}

func copyFile(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

func replace(path string, write func(io.Writer) error) error {
	old, err := os.Stat(path)
	if err == nil {
		if old.IsDir() {
			return errFolder
		}
		if !old.Mode().IsRegular() {
			return fill(context.Background(), path, write, false)
		}
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	stage, err := os.MkdirTemp(filepath.Dir(path), stagePrefix)
	if err != nil {
		return err
	}
	defer discard(stage)
	draft := filepath.Join(stage, "draft")
	if err := fill(context.Background(), draft, write, true); err != nil {
		return err
	}
	if old != nil {
		_ = os.Chmod(draft, old.Mode().Perm()) // some file systems have no modes
	}
	return os.Rename(draft, path)
}

// stagePrefix names the hidden folder in which files are written before they take their places.
const stagePrefix = ".pipec-"

func discard(stage string) { _ = os.RemoveAll(stage) } // what stays behind is hidden, and harms nothing

// fill writes a file, and stops early once ctx is done. With durable it waits for the disk.
func fill(ctx context.Context, path string, write func(io.Writer) error, durable bool) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(interruptible{ctx, f}, 32<<10)
	if err = write(w); err == nil {
		err = w.Flush()
	}
	if err == nil && durable {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	return err
}

type interruptible struct {
	ctx context.Context
	w   io.Writer
}

func (i interruptible) Write(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.w.Write(p)
}

var errFolder = errors.New("a folder has that name")

// explain names the file that the user asked for, not the draft, and gives a way out.
func explain(path string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	} else if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		err = linkErr.Err
	}
	hint := "Choose another place for it."
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		hint = "Free some space, or choose another place for it."
	case errors.Is(err, fs.ErrNotExist):
		hint = "Create the folder " + filepath.Dir(path) + " first."
	}
	return fmt.Errorf("cannot write %s: %w\n  Nothing was changed. %s", path, err, hint)
}
