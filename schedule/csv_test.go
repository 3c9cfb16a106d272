package schedule

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "0F0,0F1,0B0,0B1\n1F0,(1F1;1I0)OVERLAP_F_B,1B1,1W0\n"
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+clean)))
	// Each gives the clean order. torch is why PyTorch cannot read it as it is.
	for name, tc := range map[string]struct{ data, torch string }{
		"CRLF":         {strings.ReplaceAll(clean, "\n", "\r\n"), ""},
		"no last LF":   {strings.TrimSpace(clean), ""},
		"padded":       {strings.ReplaceAll(clean, ",", " ,, "), ""},
		"quoted":       {`"` + strings.NewReplacer(",", `","`, "\n1", "\"\n\"1", "W0", `W0"`).Replace(clean), ""},
		"turned pair":  {strings.Replace(clean, "1F1;1I0", "1I0; 1F1", 1), ""},
		"BOM":          {"\ufeff" + clean, "byte-order mark"},
		"UTF-16":       {string(wide), "UTF-8"},
		"lower case":   {strings.ToLower(clean), "upper case"},
		"semicolons":   {strings.ReplaceAll(clean, ",", ";"), "commas"},
		"tabs":         {strings.ReplaceAll(clean, ",", "\t"), "commas"},
		"blank rows":   {strings.ReplaceAll(clean, "\n", "\n,,,\n"), "line 2 has no actions"},
		"a title":      {"调度, 2 ranks\n" + clean, "line 1 has no actions"},
		"a last blank": {clean + "\n", "line 3 has no actions"},
	} {
		s, err := ReadCSV(name, strings.NewReader(tc.data))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		var out strings.Builder
		if err := s.WriteCSV(&out); err != nil || out.String() != clean {
			t.Errorf("%s: got %q, %v", name, out.String(), err)
		}
		expectError(t, name, PyTorch.Runs(s), tc.torch)
		if warned := len(s.Warnings()) > 0; warned != (name == "a title") {
			t.Errorf("%s: warnings %q", name, s.Warnings())
		}
	}
}

func TestAKindSurvivesAFile(t *testing.T) {
	for _, kind := range Kinds() {
		shape := Shape{Ranks: 4, Chunks: kind.Chunks(), Microbatches: 10}
		if shape.Chunks == 0 {
			shape.Chunks = 3
		}
		s := build(t, kind, shape, &Costs{Effort: 1})
		var file bytes.Buffer
		if err := s.WriteCSV(&file); err != nil {
			t.Fatal(err)
		}
		back, err := ReadCSV("s.csv", &file)
		if err != nil || !sameOrder(s, back) || back.Placement != s.Placement {
			t.Fatalf("%s: read back as %+v, %v", kind, back, err)
		}
		if got, sh := back.Recognize(); !kind.Searches() && (got != kind || sh != s.Shape()) {
			t.Errorf("%s %+v: recognized as %s %+v", kind, s.Shape(), got, sh)
		}
	}
}

func FuzzReadCSV(f *testing.F) {
	paths, _ := filepath.Glob(filepath.Join("testdata", "torch-csv", "*.csv"))
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := ReadCSV("s.csv", bytes.NewReader(data))
		if err != nil || s.Stages*s.Microbatches > 1000 || s.Check() != nil {
			return
		}
		_, _ = PyTorch.Runs(s), Megatron.Runs(s)
		tm, _ := measure(t, s, &Costs{Latency: 1})
		for objective := range objectives {
			if bound, err := s.LowerBound(&Costs{Latency: 1, Objective: objective}); err != nil || bound > tm.Of(objective) {
				t.Fatalf("takes %d by %v, with a bound of %d, %v", tm.Of(objective), objective, bound, err)
			}
		}
		var file bytes.Buffer
		if err := s.WriteCSV(&file); err != nil {
			t.Fatal(err)
		}
		if back, err := ReadCSV("s.csv", &file); err != nil || !sameOrder(s, back) {
			t.Fatalf("read back as %+v, %v", back, err)
		}
	})
}
