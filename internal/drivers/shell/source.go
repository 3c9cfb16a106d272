package shell

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/expand"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// enter makes a file the one that BASH_SOURCE names.
func (s *shell) enter(file string) {
	if absolute, err := filepath.Abs(file); err == nil {
		file = absolute
	}
	s.vars["BASH_SOURCE"] = expand.Variable{Set: true, Kind: expand.Indexed, List: []string{filepath.ToSlash(file)}}
}

// path resolves a name against the folder of the last cd.
func (s *shell) path(name string) string {
	if filepath.IsAbs(name) || path.IsAbs(name) || strings.HasPrefix(name, UnknownOpen) {
		return name
	}
	return path.Join(s.dir, name)
}

// harmlessSource matches the files that set up a machine, and no launch.
var harmlessSource = regexp.MustCompile(`set_env|activate|bashrc|profile|conda`)

func (s *shell) sourceFile(name string) {
	if harmlessSource.MatchString(path.Base(name)) {
		return
	}
	file := Near(s.source.Name, s.path(name), IsFile)
	if file == "" {
		if !harmlessSource.MatchString(name) {
			s.Warnings = append(s.Warnings, fmt.Sprintf("the script sources %s, which is not beside it; what that file sets is unknown", Plain(name)))
		}
		return
	}
	code, err := text.ReadFile(file, maxScriptBytes)
	if err != nil {
		s.err = cmp.Or(s.err, err)
		return
	}
	outer := s.vars["BASH_SOURCE"]
	s.enter(file)
	s.script(file, string(code))
	s.vars["BASH_SOURCE"] = outer
	if s.stop == "return" {
		s.stop = ""
	}
}

// maxClimb is how far above a script the root of its repository is looked for.
const maxClimb = 4

// Near finds a file that a script names, or returns "". The name may be relative to any folder above the
// script, or lie where a container mounts the repository, so its ever shorter ends are tried in each of those.
func Near(script, name string, exists func(string) bool) string {
	if filepath.IsAbs(name) && exists(name) {
		return name
	}
	parts := strings.Split(name, "/")
	for parts = parts[max(0, len(parts)-2*maxClimb):]; len(parts) > 0; parts = parts[1:] {
		dir := filepath.Dir(script)
		for range pick(len(parts) == 1 && parts[0] != name, 1, maxClimb) { // a bare end is too common to seek far
			if file := filepath.Join(dir, filepath.Join(parts...)); exists(file) {
				return file
			}
			dir = filepath.Join(dir, "..")
		}
	}
	return ""
}

// IsFile reports whether path is a regular file, which unlike a pipe can be read twice.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
