package output

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// SumFile lists the checksums of those files of an output folder whose content cannot show that pipec
// wrote them, such as a schedule's CSV, and of those that people edit. It is in sha256sum's format.
const SumFile = "pipec.sum"

// marks match the start of the other files that pipec writes.
var marks = regexp.MustCompile(`^(\{\n  "schema": 1,\n|\{"pipec":|<svg [^>]*class="pipec"|<!doctype html>\s*<html lang="en" class="pipec"|# Written by pipec |candidate,.*,fell_out\n|(?s:.{0,24})pipec trace)`)

// isMarked reports whether the file at path shows by its content that pipec wrote it.
func isMarked(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, 4096)) // what cannot be read has no mark
	zipped, err := gzip.NewReader(io.MultiReader(bytes.NewReader(head), f))
	if err != nil {
		return marks.Match(head)
	}
	profile, _ := io.ReadAll(io.LimitReader(zipped, 64<<20))
	return bytes.Contains(profile, []byte("\x0bbytes_moved")) && bytes.Contains(profile, []byte("\x05pipec")) // in its table of strings
}

// sums is a SumFile: checksums by the name of the file.
type sums map[string]string

var sumLine = regexp.MustCompile(`^([0-9a-f]{64})  ([^/\\]+)$`)

// readSums returns a folder's checksums, and whether its SumFile is absent or pipec's.
func readSums(dir string) (s sums, ok bool) {
	s = sums{}
	data, _ := os.ReadFile(filepath.Join(dir, SumFile)) // without one, pipec vouches for no file
	for line := range strings.Lines(string(data)) {
		m := sumLine.FindStringSubmatch(strings.TrimRight(line, "\r\n"))
		if m == nil {
			return sums{}, false
		}
		s[m[2]] = m[1]
	}
	return s, true
}

func (s sums) String() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s)) {
		b.WriteString(s[name] + "  " + name + "\n")
	}
	return b.String()
}

// checksum returns "" for a file that cannot be read.
func checksum(path string) string {
	return sumOf(func(w io.Writer) error { return copyFile(w, path) })
}

// sumOf returns the checksum of what write writes, or "" if it fails.
func sumOf(write func(io.Writer) error) string {
	h := sha256.New()
	if write(h) != nil {
		return ""
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}

// mayReplace reports whether nothing would be lost with the file at path: there is none, it is empty, or pipec wrote it.
func (s sums) mayReplace(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err != nil
	}
	sum, listed := s[filepath.Base(path)]
	return info.Size() == 0 || isMarked(path) || listed && sum == checksum(path)
}

// spareName returns the first of path.old, path.old2 and so on that is neither an input nor the user's.
func (s sums) spareName(path string, inputs []string) string {
	name := path + ".old"
	for n := 2; !s.mayReplace(name) || Same(name, inputs...); n++ {
		name = path + ".old" + strconv.Itoa(n)
	}
	return name
}
