// Package units is the one place that formats and parses durations, sizes, rates,
// counts and percentages.
package units

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Duration formats a time for people: 17.20 s, 59.1 ms, 4.20 µs, 2.5 days.
func Duration(d time.Duration) string { return Seconds(d.Seconds()) }

// Seconds is Duration for a time in seconds, which may be longer than a time.Duration holds.
func Seconds(s float64) string {
	switch a := math.Abs(s); {
	case a == 0:
		return "0 s"
	case a >= 48*3600:
		return fixed(s/86400, 1) + " days"
	case a >= 2*3600:
		return fixed(s/3600, 1) + " h"
	case a >= 1000:
		return fixed(s/60, 1) + " min"
	case a >= 0.9995:
		return fixed(s, 2) + " s"
	case a < 0.9995e-6:
		return fixed(s*1e9, 0) + " ns"
	}
	return scaled(s*1e6, 1000, " µs", " ms")
}

// Bytes formats a size in binary units: 512 B, 1.50 KiB, 59.0 GiB.
func Bytes[T ~int | ~int64 | ~float64](n T) string {
	if math.Abs(float64(n)) < 1024 {
		return fixed(float64(n), 0) + " B"
	}
	return scaled(float64(n)/1024, 1024, " KiB", " MiB", " GiB", " TiB", " PiB")
}

// Rate formats bytes a second in decimal units, as link speeds are quoted: 25.0 GB/s.
func Rate[T ~float64](bytesPerSecond T) string {
	return scaled(float64(bytesPerSecond), 1000, " B/s", " kB/s", " MB/s", " GB/s", " TB/s", " PB/s")
}

// FLOPs formats an amount of arithmetic: 4.30 TFLOP. Add "/s" for a rate.
func FLOPs[T ~int | ~int64 | ~float64](n T) string {
	return scaled(float64(n), 1000, " FLOP", " kFLOP", " MFLOP", " GFLOP", " TFLOP", " PFLOP", " EFLOP", " ZFLOP")
}

// Count formats a number of things to three figures: 640, 1.46M, 719B, 13.0T.
func Count[T ~int | ~int32 | ~int64 | ~float64](n T) string {
	if v := float64(n); math.Abs(v) < 1000 && v == math.Trunc(v) {
		return fixed(v, 0)
	}
	return scaled(float64(n), 1000, "", "k", "M", "B", "T")
}

// Int formats a whole number in full, in digit groups: 719,093,767,680.
func Int[T ~int | ~int32 | ~int64](n T) string {
	s := strconv.FormatInt(int64(n), 10)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// Percent formats a fraction of 1: 10.5%.
func Percent(ratio float64) string { return fixed(100*ratio, 1) + "%" }

// Change formats a relative change with its sign: +15.8%, -3.0%, 0.0%.
func Change(ratio float64) string {
	if s := Percent(ratio); ratio <= 0 || s == "0.0%" {
		return s
	}
	return "+" + Percent(ratio)
}

// scaled gives v three figures, in the first of units that keeps it below 1000.
func scaled(v, step float64, units ...string) string {
	for len(units) > 1 && math.Abs(v) >= 999.5 {
		v, units = v/step, units[1:]
	}
	switch a := math.Abs(v); {
	case a == 0 || a >= 99.95:
		return fixed(v, 0) + units[0]
	case a >= 9.995:
		return fixed(v, 1) + units[0]
	}
	return fixed(v, 2) + units[0]
}

func fixed(v float64, decimals int) string {
	s := strconv.FormatFloat(v, 'f', decimals, 64)
	if strings.Trim(s, "-0.") == "" {
		return strings.TrimPrefix(s, "-")
	}
	return s
}

// ExactBytes writes a size for a file, so that ParseBytes and ParseMemory read the same size back.
func ExactBytes(n int64) string {
	for i, unit := range []string{"GiB", "MiB", "KiB"} {
		v := float64(n) / float64(int64(1)<<(30-10*i))
		s := strconv.FormatFloat(math.Round(v*1000)/1000, 'f', -1, 64) + unit
		if back, err := ParseBytes(s); v >= 1 && err == nil && back == n {
			return s
		}
	}
	return strconv.FormatInt(n, 10) + "B"
}

// ExactRate writes bytes a second for a file, so that ParseRate reads the same rate back.
func ExactRate(bytesPerSecond float64) string {
	s := strconv.FormatFloat(bytesPerSecond/1e9, 'f', -1, 64) + "GB/s"
	if back, err := ParseRate(s); err == nil && back == bytesPerSecond {
		return s
	}
	return strconv.FormatFloat(bytesPerSecond, 'f', -1, 64) + "B/s"
}

// ExactDuration writes a time for a file, so that ParseDuration reads the same time back.
func ExactDuration(d time.Duration) string {
	if d.Abs() >= time.Minute {
		return strconv.FormatFloat(d.Seconds(), 'f', -1, 64) + "s"
	}
	return strings.Replace(d.String(), "µ", "u", 1)
}

// Counted writes n and a noun, which takes an s unless n is 1.
func Counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Int(n) + " " + noun
}
