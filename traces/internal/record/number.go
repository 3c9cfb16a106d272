package record

import (
	"math"
	"strconv"
	"time"
)

// MaxTime is the year 2116 in epoch nanoseconds. The sum of two such times does not overflow.
const MaxTime = 1<<62 - 1

// Time reads a decimal number of units, exactly: a float64 has too
// few digits for the epoch times in nanoseconds that profilers write.
func Time[S string | []byte](s S, unit time.Duration) (time.Duration, bool) {
	var whole time.Duration
	i := 0
	for ; i < len(s) && i < 18 && s[i]-'0' < 10; i++ {
		whole = whole*10 + time.Duration(s[i]-'0')
	}
	if i == 18 && len(s) == 19 && s[i]-'0' < 10 && whole < MaxTime/10 {
		whole, i = whole*10+time.Duration(s[i]-'0'), 19
	}
	if i == 0 || whole >= MaxTime/unit {
		return inexactTime(string(s), unit)
	}
	t := whole * unit
	if i < len(s) && s[i] == '.' {
		place := unit
		for i++; i < len(s) && s[i]-'0' < 10; i++ {
			digit := time.Duration(s[i] - '0')
			if place == 1 && digit >= 5 {
				t++
			}
			place /= 10
			t += digit * place
		}
	}
	if i < len(s) {
		return inexactTime(string(s), unit)
	}
	return t, true
}

func inexactTime(s string, unit time.Duration) (time.Duration, bool) {
	f, err := strconv.ParseFloat(s, 64)
	t, ok := FloatTime(f, unit)
	return t, ok && err == nil
}

// FloatTime converts a number of units, and reports whether it is finite and in range.
func FloatTime(f float64, unit time.Duration) (time.Duration, bool) {
	f = math.Round(f * float64(unit))
	if math.Abs(f) < MaxTime {
		return time.Duration(f), true
	}
	return 0, false
}

// Index reads a whole number from 0 up, or returns Unknown. It takes 3.0, as pandas writes a column with gaps.
func Index[S string | []byte](s S) int {
	if n := len(s); n > 2 && s[n-2] == '.' && s[n-1] == '0' {
		s = s[:n-2]
	}
	if len(s) == 0 || len(s) > 18 {
		return Unknown
	}
	n := 0
	for i := range len(s) {
		if s[i]-'0' >= 10 {
			return Unknown
		}
		n = n*10 + int(s[i]-'0')
	}
	return n
}
