package search

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// MaxCandidates is the largest space that a search takes on.
const MaxCandidates = 1_000_000

// Axis is a key and the values that a sweep gives it.
type Axis struct {
	Key    string
	Values []string
}

// ParseAxis reads KEY=A,B,C, where an item may be a range FIRST:LAST or FIRST:LAST:STEP.
// Commas inside brackets, braces or quotes belong to a YAML value.
func ParseAxis(arg string) (Axis, error) {
	key, list, ok := strings.Cut(arg, "=")
	if axis := (Axis{Key: usualSpelling(key)}); ok && axis.Key != "" {
		for _, item := range items(list) {
			values, err := expand(item)
			if err != nil {
				return Axis{}, fmt.Errorf("--vary %s: %w", text.Quote(arg), err)
			}
			axis.Values = append(axis.Values, values...)
			if len(axis.Values) > MaxCandidates {
				return Axis{}, tooLarge(float64(len(axis.Values)))
			}
		}
		return axis, nil
	}
	return Axis{}, fmt.Errorf("--vary %s is not KEY=VALUES, as in model.hidden=6144:8192:256 or parallel.tp=4,8", text.Quote(arg))
}

// usualSpelling writes a key as the reference does. A job takes any letter case, and hyphens.
func usualSpelling(key string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "-", "_")
}

func items(list string) (found []string) {
	depth, start, quote := 0, 0, rune(0)
	for i, r := range list {
		switch {
		case quote != 0 && r == quote:
			quote = 0
		case quote != 0:
		case r == '"' || r == '\'':
			quote = r
		case r == '[' || r == '{':
			depth++
		case r == ']' || r == '}':
			depth--
		case r == ',' && depth == 0:
			found, start = append(found, strings.TrimSpace(list[start:i])), i+1
		}
	}
	return append(found, strings.TrimSpace(list[start:]))
}

func expand(item string) ([]string, error) {
	if item == "" {
		return nil, fmt.Errorf("a value is empty")
	}
	parts := strings.Split(item, ":")
	_, err := number(parts[0])
	if isRange := len(parts) > 1 && (err == nil || '0' <= item[0] && item[0] <= '9'); !isRange {
		return []string{item}, nil
	}
	bounds := [3]float64{2: 1}
	for i, part := range parts {
		x, err := number(part)
		if err != nil || i > 2 {
			return nil, fmt.Errorf("%s is not a range FIRST:LAST:STEP of plain numbers; list values that have units with commas", text.Quote(item))
		}
		bounds[i] = x
	}
	first, last, step := bounds[0], bounds[1], bounds[2]
	if step <= 0 || last < first {
		return nil, fmt.Errorf("the range %s is empty: it must rise, by a step above 0", item)
	}
	count := math.Floor((last-first)/step+1e-9) + 1
	if count > MaxCandidates {
		return nil, tooLarge(count)
	}
	values := make([]string, int(count))
	for i := range values {
		x, _ := strconv.ParseFloat(strconv.FormatFloat(first+float64(i)*step, 'g', 14, 64), 64) // 0.1 × 3 is 0.3
		values[i] = strconv.FormatFloat(x, 'f', -1, 64)
	}
	return values, nil
}

// number reads a size as the job file does, so that 4k is 4096, or any other number.
func number(s string) (float64, error) {
	if n, err := units.ParseInt(s); err == nil {
		return float64(n), nil
	}
	return text.Number(s)
}

func tooLarge(count float64) error {
	return fmt.Errorf("the space has %s candidates, and the most that a search takes is %s; vary fewer values, or split it into several sweeps",
		units.Int(int64(min(count, 9e18))), units.Int(MaxCandidates))
}

// Shard is one of Count parts of a space. The zero value is the whole.
type Shard struct{ Index, Count int }

// ParseShard reads I/N, where I counts from 0 or from 1: N and 0 are the same shard.
func ParseShard(arg string) (s Shard, err error) {
	var rest string
	if n, _ := fmt.Sscanf(arg, "%d/%d%s", &s.Index, &s.Count, &rest); n != 2 || s.Count < 1 || s.Index < 0 || s.Index > s.Count {
		return s, fmt.Errorf("--shard %s is not I/N with I from 1 to N, or from 0 to N-1, as in 3/8", text.Quote(arg))
	}
	return s, nil
}

func (s Shard) whole() bool { return s.Count <= 1 }

func (s Shard) has(candidate int) bool { return s.whole() || candidate%s.Count == s.Index%s.Count }
