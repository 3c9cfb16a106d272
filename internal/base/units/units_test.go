package units

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestFormat(t *testing.T) {
	for _, c := range [][2]string{
		{Seconds(17.2), "17.20 s"}, {Seconds(0.99996), "1.00 s"}, {Seconds(0.0591), "59.1 ms"}, {Duration(4200), "4.20 µs"},
		{Duration(999), "999 ns"}, {Duration(999_700), "1.00 ms"}, {Seconds(216000), "2.5 days"}, {Seconds(-0.002), "-2.00 ms"},
		{Bytes(512), "512 B"}, {Bytes(1536), "1.50 KiB"}, {Bytes(int64(59) << 30), "59.0 GiB"}, {Rate(25e9), "25.0 GB/s"},
		{FLOPs(4.3e12), "4.30 TFLOP"}, {Count(640), "640"}, {Count(1.463e6), "1.46M"}, {Count(719093767680.0), "719B"},
		{Int(-123456), "-123,456"}, {Int(1000), "1,000"}, {Percent(0.1049), "10.5%"}, {Change(0.158), "+15.8%"}, {Change(-1e-9), "0.0%"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

// parses checks each input's value or, after a "!", words of its error.
func parses[T any](t *testing.T, parse func(string) (T, error), cases map[string]string) {
	t.Helper()
	for in, want := range cases {
		v, err := parse(in)
		if cause, refused := strings.CutPrefix(want, "!"); refused {
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q gave %v, %v; want an error about %q", in, v, err, cause)
			}
		} else if err != nil || fmt.Sprint(v) != want {
			t.Errorf("%q gave %v, %v; want %s", in, v, err, want)
		}
	}
}

func TestParse(t *testing.T) {
	parses(t, ParseInt, map[string]string{"4k": "4096", "128 K": "131072", "4,096": "4096", "4096.0": "4096", "1.5": "!whole", "4x": "!whole", "1e30": "!too large", "auto": "!not a number"})
	parses(t, ParseCount, map[string]string{"13T": "1.3e+13", "13e12": "1.3e+13", "700B": "7e+11", "85%": "0.85", "1,5": "!decimal comma"})
	parses(t, ParseBytes, map[string]string{"1GB": "1000000000", "1G": "1073741824", "1 kib": "1024", "12": "12", "8Gb": "!bits", "-1": "!negative"})
	parses(t, ParseMemory, map[string]string{"64GB": "68719476736", "64 GiB": "68719476736", "64gb": "68719476736", "64Gb": "!bits"})
	parses(t, ParseRate, map[string]string{"200Gb/s": "2.5e+10", "200 gbps": "2.5e+10", "25GB/s": "2.5e+10", "200gb/s": "!bits or bytes", "200G": "!bits or bytes", "200": "!bits or bytes"})
	parses(t, ParseDuration, map[string]string{"17.2s": "17.2s", "59 MS": "59ms", "5us": "5µs", "1m30s": "1m30s", "0": "0s", "17.2": "!no unit", "17,2s": "!decimal comma"})
}

func TestExactFormsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64Range(0, 1<<48).Draw(t, "n")
		if back, err := ParseMemory(ExactBytes(n)); err != nil || back != n {
			t.Fatalf("%s read as %d, %v", ExactBytes(n), back, err)
		}
		if back, err := ParseDuration(ExactDuration(time.Duration(n))); err != nil || int64(back) != n {
			t.Fatalf("%s read as %d, %v", ExactDuration(time.Duration(n)), back, err)
		}
		r := rapid.Float64Range(0, 1e14).Draw(t, "rate")
		if back, err := ParseRate(ExactRate(r)); err != nil || back != r {
			t.Fatalf("%s read as %g, %v", ExactRate(r), back, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, s := range []string{"4k", "64 GiB", "200Gb/s", "17.2s", "1,234.5", "85%"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		_, _ = ParseInt(s)
		_, _ = ParseCount(s)
		_, _ = ParseDuration(s)
		if n, err := ParseBytes(s); err == nil && n < 0 {
			t.Errorf("%q is %d bytes", s, n)
		}
		if r, err := ParseRate(s); err == nil && !(r >= 0) {
			t.Errorf("%q is %g bytes a second", s, r)
		}
	})
}
