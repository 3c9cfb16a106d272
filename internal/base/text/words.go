package text

import (
	"strconv"
	"strings"
	"unicode"
)

// Fold reduces a name to what matters in comparing it: lower case, with no spaces,
// hyphens or underscores.
func Fold(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, s)
}

// Suggest returns the option that word is most likely a slip for, or "".
func Suggest[S ~string](word string, options []S) S {
	w := []rune(Fold(word))
	if len(w) == 0 || len(w) > 100 {
		return ""
	}
	var best S
	least := max(1, len(w)/3) + 1
	for _, option := range options {
		if d := distance(w, []rune(Fold(string(option)))); d < least {
			best, least = option, d
		}
	}
	if best != "" {
		return best
	}
	for _, option := range options { // seq_length for seq, or a100 for a100-80g
		o := Fold(string(option))
		if min(len(o), len(w)) >= 3 && (strings.Contains(o, string(w)) || strings.Contains(string(w), o)) && len(option) > len(best) {
			best = option
		}
	}
	return best
}

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b []rune) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range b {
			cost := 1
			if a[i] == b[j] {
				cost = 0
			}
			row[j+1] = min(old[j+1]+1, row[j]+1, old[j]+cost)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}

// Choices is the hint for a word that is not among options: the likeliest one, then all of them.
func Choices[S ~string](word string, options []S) string {
	all := "The choices are " + List(options, "and") + "."
	if s := Suggest(word, options); s != "" {
		return "Did you mean " + string(s) + "? " + all
	}
	return all
}

// List joins words as a sentence does: "a, b and c" for the conjunction "and".
func List[S ~string](words []S, conjunction string) string {
	var b strings.Builder
	for i, w := range words {
		switch {
		case i > 0 && i == len(words)-1:
			b.WriteString(" " + conjunction + " ")
		case i > 0:
			b.WriteString(", ")
		}
		b.WriteString(string(w))
	}
	return b.String()
}

// Quote quotes a user's value for a message, cutting a long one short.
func Quote(s string) string {
	const most = 60
	n := 0
	for i := range s {
		n++
		if n > most {
			return strconv.Quote(s[:i] + "…")
		}
	}
	return strconv.Quote(s)
}
