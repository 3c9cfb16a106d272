package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

func inUTF16(order binary.AppendByteOrder) func(string) string {
	return func(s string) string {
		var b []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(s, "\n", "\r\n"))) {
			b = order.AppendUint16(b, unit)
		}
		return string(b)
	}
}

// The ways in which editors, spreadsheets and terminals change a file. only is an extension, or empty for all.
var savings = []struct {
	name, only string
	change     func(string) string
}{
	{"a byte-order mark", "", func(s string) string { return "\ufeff" + s }},
	{"CRLF", "", strings.NewReplacer("\n", "\r\n").Replace},
	{"UTF-16LE", "", inUTF16(binary.LittleEndian)},
	{"UTF-16BE", "", inUTF16(binary.BigEndian)},
	{"no last newline", "", func(s string) string { return strings.TrimRight(s, "\n") }},
	{"blank lines at the end", "", func(s string) string { return s + "\n\n" }},
	{"semicolons", ".csv", strings.NewReplacer(",", ";").Replace},
	{"a title", ".csv", func(s string) string { return "Run of 3 May\n\n" + s }},
	{"blank rows", ".csv", strings.NewReplacer("\n", "\n\n").Replace},
	{"colours", ".log", func(s string) string { return "\x1b[32m" + strings.ReplaceAll(s, "\n", "\x1b[0m\n\x1b[32m") }},
	{"no-break spaces", ".log", strings.NewReplacer(" ", "\u00a0").Replace},
}

// TestFilesAsPeopleSaveThem gives every kind of input to a whole command, under a path that is not Latin.
// The tests of each reader cover the spellings of its own keys and numbers.
func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	const rest = " --set training.seq=1k --set training.global_batch=8 --set cluster.device=h100"
	for file, line := range map[string]string{
		"examples/small.yaml":                              "import FILE",
		"examples/walkthrough/config.json":                 "import FILE" + rest,
		"internal/study/input/testdata/format1-costs.yaml": "import ROOT/examples/small.yaml --set costs=FILE",
		"internal/drivers/testdata/train.log":              "import FILE" + rest,
		"internal/drivers/testdata/config.yaml":            "import FILE --set cluster.device=h100",
		"internal/drivers/testdata/pretrain.sh":            "import FILE --set NNODES=4 --set cluster.device=ascend-910b3",
		"schedule/testdata/torch-csv/p4_mixed_split.csv":   "import ROOT/examples/small.yaml --set passes.schedule=FILE --set training.global_batch=16",
		"traces/measured/testdata/kineto.json":             "analyze FILE",
		"traces/measured/testdata/timers.csv":              "analyze FILE",
		"traces/measured/testdata/straggler.csv":           "analyze FILE",
		"cmd/pipec/testdata/inputs/all_reduce.log":         "calibrate ROOT/internal/study/input/testdata/format1.yaml FILE -o FILE.yaml",
		"cmd/pipec/testdata/inputs/peers.csv":              "validate ROOT/examples/small.yaml --set name=sc21-1.7b --set measured.step_time=3s --peers FILE",
	} {
		t.Run(filepath.Base(file), func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "训练 1", "тест"+filepath.Ext(file))
			clean := readText(t, testenv.Root(file))
			want := runOn(t, line, path, clean)
			for _, s := range savings {
				if s.only != "" && s.only != filepath.Ext(file) {
					continue
				}
				t.Run(s.name, func(t *testing.T) {
					if got := runOn(t, line, path, s.change(clean)); got != want {
						t.Errorf("got\n%s\nand from the clean file\n%s", got, want)
					}
				})
			}
		})
	}
}

// runOn saves text at path, and returns what the command line then prints.
func runOn(t *testing.T, line, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	args := strings.Fields(line)
	for i := range args {
		args[i] = strings.NewReplacer("FILE", path, "ROOT", testenv.Root()).Replace(args[i])
	}
	var stdout, stderr strings.Builder
	if status := run(&call{ctx: t.Context(), stdout: &stdout, stderr: &stderr}, args); status != 0 {
		t.Fatalf("exit status %d: %s", status, &stderr)
	}
	return stdout.String()
}
