// Package testenv finds what some tests need and a plain clone lacks. Where it is
// missing the test is skipped with the reason, except in CI, where it fails.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// root is the nearest folder with a go.mod, from the one in which the test starts.
var root = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// Root returns the path of a file in the repository.
func Root(elem ...string) string { return filepath.Join(append([]string{root}, elem...)...) }

// FrozenDevice is the setting that gives a job a device whose constants no refit changes.
func FrozenDevice() string {
	return "cluster.device=" + Root("internal", "tools", "testenv", "device.yaml")
}

// Shared returns the path of a file in the reference data beside the repository.
func Shared(tb testing.TB, elem ...string) string {
	tb.Helper()
	path := Root(append([]string{"..", "shared"}, elem...)...)
	if _, err := os.Stat(path); err != nil {
		missing(tb, "the reference data is not in ../shared: "+err.Error())
	}
	return path
}

// Perfetto returns the folder that holds Perfetto's trace processor for Node.
func Perfetto(tb testing.TB) string {
	tb.Helper()
	return variable(tb, "PERFETTO_DIST", "the folder with Perfetto's trace_processor.wasm")
}

// Python returns an interpreter that has PyTorch.
func Python(tb testing.TB) string {
	tb.Helper()
	return variable(tb, "PIPEC_PYTHON", "a Python that has PyTorch")
}

// Transformers returns an interpreter that has Hugging Face's transformers.
func Transformers(tb testing.TB) string {
	tb.Helper()
	return variable(tb, "PIPEC_TRANSFORMERS", "a Python that has transformers and PyTorch")
}

// Chromium returns the path of that browser.
func Chromium(tb testing.TB) string {
	tb.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		missing(tb, "chromium is not on the PATH; .ci/run installs it")
	}
	return path
}

func variable(tb testing.TB, name, what string) string {
	tb.Helper()
	value := os.Getenv(name)
	if value == "" {
		missing(tb, "set "+name+" to "+what+"; .ci/run installs it")
	}
	return value
}

func missing(tb testing.TB, reason string) {
	tb.Helper()
	if os.Getenv("PIPEC_NO_SKIP") != "" {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
}

// Race reports whether the tests were built with the race detector, which takes about ten
// times the time and the memory.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Thorough reports whether to make the checks that take many seconds. CI makes them once,
// without the race detector.
func Thorough() bool { return os.Getenv("PIPEC_NO_SKIP") != "" && !Race() }
