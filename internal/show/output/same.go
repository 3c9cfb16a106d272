package output

import (
	"os"
	"slices"
)

// Same reports whether path exists, and one of others leads to the same file.
func Same(path string, others ...string) bool {
	info, err := os.Stat(path)
	return err == nil && slices.ContainsFunc(others, func(other string) bool {
		there, err := os.Stat(other)
		return err == nil && os.SameFile(info, there)
	})
}
