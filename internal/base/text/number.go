package text

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// groupMarks are the characters other than the comma that people put between digit groups.
const groupMarks = "_'’ \u00a0\u202f\u2009"

// Number reads a finite number, which may be quoted, padded, or written in digit
// groups (1,234.5, 1_234, 1 234). A decimal comma is refused by name.
func Number(s string) (float64, error) {
	plain, err := ungroup(s)
	if err != nil {
		return 0, err
	}
	v, err := strconv.ParseFloat(plain, 64)
	if err != nil || math.IsNaN(v) || math.IsInf(v, 0) || strings.ContainsAny(plain, "xX") {
		return 0, fmt.Errorf("%s is not a number", Quote(s))
	}
	return v, nil
}

// Int reads a whole number as Number does; 4096.0 and 4.096e3 are whole.
func Int(s string) (int64, error) {
	if plain, err := ungroup(s); err == nil {
		if n, err := strconv.ParseInt(plain, 10, 64); err == nil {
			return n, nil
		}
	}
	v, err := Number(s)
	switch {
	case err != nil:
		return 0, err
	case math.Abs(v) >= 1<<63:
		return 0, fmt.Errorf("%s is too large", Quote(s))
	case v != math.Trunc(v):
		return 0, fmt.Errorf("%s is not a whole number", Quote(s))
	}
	return int64(v), nil
}

func ungroup(s string) (string, error) {
	plain := strings.TrimSpace(strings.Trim(strings.TrimSpace(s), `"'`))
	plain = strings.Replace(plain, "−", "-", 1)
	if !strings.ContainsAny(plain, ","+groupMarks) {
		return plain, nil
	}
	whole, fraction, dotted := strings.Cut(plain, ".")
	groups := strings.Split(strings.Map(func(r rune) rune {
		if strings.ContainsRune(groupMarks, r) {
			return ','
		}
		return r
	}, whole), ",")
	first := strings.TrimLeft(groups[0], "+-")
	ok := len(first) >= 1 && len(first) <= 3 && first[0] != '0' && !strings.Contains(fraction, ",")
	for _, g := range groups[1:] {
		ok = ok && len(g) == 3
	}
	switch {
	case ok && dotted:
		return strings.Join(groups, "") + "." + fraction, nil
	case ok:
		return strings.Join(groups, ""), nil
	case strings.Count(plain, ",") == 1 && strings.Trim(plain, "+-0123456789eE.,"+groupMarks) == "":
		dot := strings.Replace(strings.ReplaceAll(plain, ".", ""), ",", ".", 1)
		return "", fmt.Errorf("%s seems to have a decimal comma; write %s", Quote(s), dot)
	}
	return "", fmt.Errorf("%s is not a number", Quote(s))
}
