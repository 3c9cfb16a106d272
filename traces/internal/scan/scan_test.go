package scan

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
)

func members(s *Scanner) (values []string, err error) {
	err = s.Step(func() { s.Open('[') })
	for more := true; more && err == nil; {
		var value []byte
		err = s.Step(func() {
			if more = s.More(']'); more {
				value = s.Value()
			}
		})
		if more && err == nil {
			values = append(values, string(value))
		}
	}
	return values, err
}

// The scanner must find the members that encoding/json does, wherever its window ends.
func FuzzAgainstEncodingJSON(f *testing.F) {
	for window := range uint8(24) {
		f.Add([]byte(` [1.5e3, "a\\", "\"]", {"b": ["}", {}], "c": null}, [], true ,""] `), window)
	}
	f.Fuzz(func(t *testing.T, data []byte, window uint8) {
		got, err := members(&Scanner{r: bytes.NewReader(data), buf: make([]byte, 0, int(window)+2)})
		var want []json.RawMessage
		if json.Unmarshal(data, &want) != nil || want == nil {
			return
		}
		if err != nil || len(got) != len(want) {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
		for i, raw := range want {
			if raw[0] == '"' {
				raw = raw[1 : len(raw)-1]
			}
			if got[i] != string(raw) {
				t.Errorf("member %d is %q, want %q", i, got[i], raw)
			}
		}
	})
}

func TestOneValueHasALimit(t *testing.T) {
	_, err := members(New(strings.NewReader(`["` + strings.Repeat("a", MaxValue+1))))
	if err == nil || errors.Is(err, ErrCutOff) {
		t.Errorf("the error is %v", err)
	}
}
