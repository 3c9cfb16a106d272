package units

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// split parts a quantity into its number and the unit after it.
func split(s string) (float64, string, error) {
	s = strings.TrimSpace(s)
	number := strings.TrimRightFunc(s, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsSpace(r) || r == '/' || r == '%' })
	if number == "" {
		number = s
	}
	v, err := text.Number(number)
	return v, strings.Join(strings.Fields(s[len(number):]), ""), err
}

// prefix reads k, M, G, T or P off a unit, and returns its power and the rest.
func prefix(unit string) (power float64, binary bool, rest string) {
	if unit == "" {
		return 0, false, ""
	}
	i := strings.IndexByte("kmgtp", unit[0]|0x20)
	if i < 0 {
		return 0, false, unit
	}
	if len(unit) > 1 && unit[1]|0x20 == 'i' {
		return float64(i + 1), true, unit[2:]
	}
	return float64(i + 1), false, unit[1:]
}

func factor(power float64, binary bool) float64 {
	if binary {
		return math.Pow(1024, power)
	}
	return math.Pow(1000, power)
}

func whole(s string, v float64) (int64, error) {
	if math.Abs(v) >= 1<<63 {
		return 0, fmt.Errorf("%s is too large", text.Quote(s))
	}
	return int64(math.Round(v)), nil
}

// ParseInt reads a whole number that sizes a tensor or a batch, where 4k is 4096 and 1M is 1048576.
func ParseInt(s string) (int64, error) {
	v, unit, err := split(s)
	if err != nil || unit == "" {
		return text.Int(s)
	}
	power, _, rest := prefix(unit)
	v *= factor(power, true)
	if rest != "" || v != math.Trunc(v) {
		return 0, fmt.Errorf("%s is not a whole number", text.Quote(s))
	}
	return whole(s, v)
}

// ParseCount reads a number that may end in a decimal multiple or a per cent sign: 13T, 700B, 1.5M, 85%.
func ParseCount(s string) (float64, error) {
	v, unit, err := split(s)
	power, binary, rest := prefix(unit)
	switch {
	case err != nil:
		return 0, err
	case unit == "%":
		return v / 100, nil
	case strings.EqualFold(unit, "b"):
		power, rest = 3, ""
	}
	v *= factor(power, binary)
	if rest != "" || math.IsInf(v, 0) {
		return 0, fmt.Errorf("%s is not a number", text.Quote(s))
	}
	return v, nil
}

// ParseBytes reads the size of a message or a file. GB is decimal; GiB and a bare G,
// as nccl-tests writes it, are binary; a plain number is bytes.
func ParseBytes(s string) (int64, error) { return parseSize(s, false) }

// ParseMemory is ParseBytes for an amount of memory, where GB means GiB: an 80GB
// device has 80 GiB, and Megatron's MB are MiB.
func ParseMemory(s string) (int64, error) { return parseSize(s, true) }

func parseSize(s string, memory bool) (int64, error) {
	v, unit, err := split(s)
	if err != nil {
		return 0, err
	}
	power, binary, rest := prefix(unit)
	switch lower := strings.ToLower(rest); {
	case lower == "bit" || lower == "bits" || rest == "b" && !binary && unit != strings.ToLower(unit):
		return 0, fmt.Errorf("%s is in bits (b), and a size is in bytes (B); write %g%siB if bytes were meant", text.Quote(s), v, strings.ToUpper(unit[:1]))
	case lower != "" && lower != "b" && lower != "byte" && lower != "bytes":
		return 0, fmt.Errorf("%s is not a size, such as 64GiB or 512MiB", text.Quote(s))
	case v < 0:
		return 0, fmt.Errorf("%s is negative", text.Quote(s))
	}
	return whole(s, v*factor(power, binary || memory || rest == ""))
}

// ParseRate reads a link's speed and returns bytes a second. The unit must say
// whether it is bits (200Gb/s, 200Gbps) or bytes (25GB/s).
func ParseRate(s string) (float64, error) {
	v, unit, err := split(s)
	if err != nil {
		return 0, err
	}
	power, binary, rest := prefix(unit)
	scale := factor(power, binary)
	switch lower := strings.ToLower(rest); {
	case v < 0 || math.IsInf(v*scale, 0):
		return 0, fmt.Errorf("%s is out of range", text.Quote(s))
	case lower == "bit/s" || lower == "bits/s" || lower == "bit" || rest == "bps" || lower == "be",
		(rest == "b/s" || rest == "b") && unit != strings.ToLower(unit):
		return v * scale / 8, nil
	case rest == "B/s" || rest == "B/S" || rest == "Bps" || lower == "byte/s" || lower == "bytes/s":
		return v * scale, nil
	case lower == "" || lower == "b" || lower == "b/s" || lower == "bps":
		p := "G"
		if power > 0 {
			p = strings.ToUpper(unit[:1])
		}
		return 0, fmt.Errorf("%s does not say whether it is bits or bytes a second; write %g%sb/s or %[2]g%[3]sB/s, which is eight times as fast", text.Quote(s), v, p)
	}
	return 0, fmt.Errorf("%s is not a rate, such as 200Gb/s or 25GB/s", text.Quote(s))
}

var timeUnits = map[string]time.Duration{
	"ns": 1, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "ms": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "h": time.Hour,
}

// ParseDuration reads a time with its unit: 17.2s, 59 ms, 5us, 1m30s.
func ParseDuration(s string) (time.Duration, error) {
	v, unit, err := split(s)
	if err != nil {
		if d, compound := time.ParseDuration(s); compound == nil {
			return d, nil
		}
		return 0, err
	}
	scale, ok := timeUnits[strings.ToLower(unit)]
	switch {
	case unit == "" && v != 0:
		return 0, fmt.Errorf("%s has no unit; write %gs, %[2]gms or %[2]gus", text.Quote(s), v)
	case unit != "" && !ok:
		return 0, fmt.Errorf("%s is not a time, such as 17.2s, 59ms or 5us", text.Quote(s))
	}
	n, err := whole(s, v*float64(scale))
	return time.Duration(n), err
}
