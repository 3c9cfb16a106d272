package text

import (
	"path/filepath"
	"strings"
	"unicode"
)

// ShellWord quotes s, if it needs it, so that a shell takes it as one word and as it stands.
func ShellWord(s string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsNumber(r) && r != filepath.Separator && !strings.ContainsRune("_./:@%+,=-", r)
	}
	if s != "" && !strings.ContainsFunc(s, special) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
