package main

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/shell"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

var (
	codeBlock  = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")
	exitRemark = regexp.MustCompile(`# .*exit status (\d)`)
	redirect   = regexp.MustCompile(`^(.*) > (\S+)$`)
	// slowCommand matches those that take over a second.
	slowCommand = regexp.MustCompile(`^pipec (search|validate|ablate) |fabrics-large|deepseek-v3\.yaml|^pipec (diff|export) .*pangu`)
)

// eachPage runs a subtest on the path of each page of the manual.
func eachPage(t *testing.T, test func(t *testing.T, page string)) {
	pages, _ := filepath.Glob(testenv.Root("docs", "*.md"))
	guides, _ := filepath.Glob(testenv.Root("docs", "guides", "*.md"))
	top, _ := filepath.Glob(testenv.Root("*.md"))
	if len(pages) == 0 {
		t.Fatal("there are no docs")
	}
	for _, page := range slices.Concat(top, pages, guides) {
		t.Run(filepath.Base(page), func(t *testing.T) {
			t.Parallel()
			test(t, page)
		})
	}
}

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// TestDocsCommands runs the pipec lines of each page's sh blocks, in order and in one scratch folder.
// A line must succeed, unless its comment says "exit status N". Outside CI, the lines from a slow one
// to the end of its block only have their flags parsed.
func TestDocsCommands(t *testing.T) {
	t.Parallel()
	eachPage(t, func(t *testing.T, page string) {
		dir := t.TempDir()
		if err := os.CopyFS(filepath.Join(dir, "examples"), os.DirFS(testenv.Root("examples"))); err != nil {
			t.Fatal(err)
		}
		for _, block := range codeBlock.FindAllStringSubmatch(readText(t, page), -1) {
			parseOnly := false
			for line := range strings.Lines(strings.ReplaceAll(block[2], "\\\n", "")) {
				line = strings.Replace(strings.TrimSpace(line), "go run ./cmd/pipec ", "pipec ", 1)
				if block[1] == "sh" && strings.HasPrefix(line, "pipec ") {
					parseOnly = parseOnly || slowCommand.MatchString(line) && !testenv.Thorough()
					runShown(t, dir, line, parseOnly)
				}
			}
		}
	})
}

func runShown(t *testing.T, dir, line string, parseOnly bool) {
	want, saveAs := 0, ""
	if m := exitRemark.FindStringSubmatch(line); m != nil {
		want, _ = strconv.Atoi(m[1])
	}
	line, _, _ = strings.Cut(line, " # ")
	if m := redirect.FindStringSubmatch(strings.TrimSpace(line)); m != nil {
		line, saveAs = m[1], m[2]
	}
	words, err := shell.Fields(line, func(string) string { return "" })
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	if parseOnly {
		cmd, err := findCommand(words[1])
		if err == nil {
			fs, _ := cmd.flagSet()
			err = fs.Parse(words[2:])
		}
		if err != nil {
			t.Errorf("%s: %v", line, err)
		}
		return
	}
	for _, word := range words {
		copyIfInRepository(t, dir, word)
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "pipec", words[1:]...)
	cmd.Dir, cmd.Stderr, cmd.Env = dir, &stderr, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	stdout, err := cmd.Output()
	if cmd.ProcessState.ExitCode() != want || want == 0 && len(stdout) == 0 && !strings.Contains(line, "--svg") {
		t.Errorf("%s\nwant exit status %d and some output: %v\n%s", line, want, err, &stderr)
	}
	if saveAs != "" {
		if err := os.WriteFile(filepath.Join(dir, saveAs), stdout, 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// copyIfInRepository gives dir a copy of the file that word names, or the folder for one that it is to write.
func copyIfInRepository(t *testing.T, dir, word string) {
	info, err := os.Stat(testenv.Root(word))
	to := filepath.Join(dir, word)
	if _, errTo := os.Stat(to); err != nil || errTo == nil || !filepath.IsLocal(word) || !strings.Contains(word, "/") || strings.HasPrefix(word, "pipec-out") {
		return
	}
	if info.IsDir() {
		err = os.CopyFS(to, os.DirFS(testenv.Root(word)))
	} else if err = os.MkdirAll(filepath.Dir(to), 0o700); err == nil {
		err = os.WriteFile(to, []byte(readText(t, testenv.Root(word))), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

var (
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)|(?:src|href)="([^"]+)"`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN_ -]`)
	sourcePath = regexp.MustCompile("`((?:\\.ci|cmd|docs|examples|internal|ir|passes|replay|schedule|traces|tui)/[a-z0-9_./-]*)`")
)

// TestDocsLinks checks that each link within the repository leads to a file and a heading, and that each
// path of the repository that a page names exists.
func TestDocsLinks(t *testing.T) {
	eachPage(t, func(t *testing.T, page string) {
		prose := codeBlock.ReplaceAllString(readText(t, page), "")
		for _, m := range link.FindAllStringSubmatch(prose, -1) {
			to, err := url.Parse(m[1] + m[2])
			if err == nil && to.Scheme != "" {
				continue
			}
			target := page
			if err == nil && to.Path != "" {
				target = filepath.Join(filepath.Dir(page), to.Path)
				_, err = os.Stat(target)
			}
			if err != nil {
				t.Errorf("the link %s: %v", m[0], err)
			} else if to.Fragment != "" && !slices.Contains(anchors(readText(t, target)), to.Fragment) {
				t.Errorf("the link %s leads to no heading", m[0])
			}
		}
		for _, m := range sourcePath.FindAllStringSubmatch(prose, -1) {
			if _, err := os.Stat(testenv.Root(m[1])); err != nil {
				t.Errorf("%s is not in the repository", m[0])
			}
		}
	})
}

// anchors names a page's headings as GitHub does.
func anchors(page string) (names []string) {
	for _, m := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return names
}
