// Package finding holds warnings as values, so that a script can tell them apart and act on them.
package finding

import (
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// Finding is something that the user should know, and that does not stop the work.
type Finding struct {
	ID   string   `json:"id"`            // its kind, such as no-effect: the same in every release
	Key  string   `json:"key,omitempty"` // the job key that it is about
	Text string   `json:"text"`          // safe to print
	Set  []string `json:"set,omitempty"` // the settings that mend it, as --set takes them
}

// List is findings in the order in which they were made, each once.
type List []Finding

// Addf adds a finding, and returns it for About and Mend. The pointer holds until the next call.
func (l *List) Addf(id, format string, args ...any) *Finding {
	return l.add(Finding{ID: id, Text: text.Printable(fmt.Sprintf(format, args...))})
}

// Add adds findings that were made elsewhere.
func (l *List) Add(more ...Finding) {
	for _, f := range more {
		l.add(f)
	}
}

func (l *List) add(f Finding) *Finding {
	i := slices.IndexFunc(*l, func(known Finding) bool { return known.Text == f.Text })
	if i < 0 {
		i, *l = len(*l), append(*l, f)
	}
	return &(*l)[i]
}

// Texts returns what each finding says. It is never nil, so that JSON shows an empty list.
func (l List) Texts() []string {
	texts := make([]string, len(l))
	for i, f := range l {
		texts[i] = f.Text
	}
	return texts
}

// About names the job key that f is about.
func (f *Finding) About(key string) *Finding {
	f.Key = key
	return f
}

// Mend names the settings that make f go away.
func (f *Finding) Mend(sets ...string) *Finding {
	f.Set = sets
	return f
}
