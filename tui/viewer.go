package tui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/term"

	"github.com/pipec-dev/pipec/traces"
)

// Viewer shows one timeline, or two on one time axis.
type Viewer struct {
	Inputs []Input
	// WhatIf, if not nil, lets the user change the job behind a single input.
	WhatIf *WhatIf
	// Keys are pressed before the first frame: words such as "b", "enter" or "shift+left",
	// with spaces between them. A word that names no key is typed letter by letter.
	Keys string
}

// Input is a timeline, with what is known of the job behind it.
type Input struct {
	Name       string
	Timeline   *traces.Timeline
	Tokens     float64   // in a step, or 0 if unknown
	DoesNotFit bool      // in the devices' memory
	Settings   []Setting // what a what-if can change
	Notes      []string  // to show beside a comparison, such as what else a what-if changed
	// Differences, if not nil, returns a table in plain text of how this input differs from the viewer's first.
	Differences func() string
	// Compute, if not nil, returns a table in plain text of the compute by kind. The viewer's own knows no peak rates.
	Compute func() string
	Steps   []Step // in order, of a trace that has several
}

// Step is one of the training steps in a timeline.
type Step struct {
	Number     int
	Start, End time.Duration
}

// Advice is a change that would help, with its figures as they are to be shown.
type Advice struct {
	Group, Change      string
	Gain, Step, Memory string
	Notes              []string
	Sets               []string // each key=value that makes it
}

// Setting is one thing that a what-if can change.
type Setting struct {
	Key     string   // as in key=value
	Value   string   // what the job asks for, such as auto
	Chosen  string   // what the planner made of auto
	Choices []string // values to offer
}

// WhatIf changes a job. Its functions take every key=value so far, oldest first.
type WhatIf struct {
	// Compile runs in the background, and may be called again before it returns.
	Compile func(sets []string) (Input, error)
	// Save writes the changed job. Unless overwrite is set, it must leave a
	// file that exists alone and return an error that wraps fs.ErrExist.
	Save func(sets []string, path string, overwrite bool) error
	// Advise, if not nil, runs in the background, and returns changes to the changed job, best first.
	Advise func(ctx context.Context, sets []string) ([]Advice, error)
	// Path is the file name to suggest.
	Path string
}

// Interactive reports whether in and out are a terminal that Run can draw on.
func Interactive(in io.Reader, out io.Writer) bool {
	isTerminal := func(v any) bool {
		f, ok := v.(term.File)
		return ok && term.IsTerminal(f.Fd())
	}
	return isTerminal(in) && isTerminal(out) && os.Getenv("TERM") != "dumb"
}

// Run takes over the terminal until the user leaves or ctx is done, and restores it however it ends.
func (v Viewer) Run(ctx context.Context, in io.Reader, out io.Writer) error {
	width, height := 80, 24
	if f, ok := out.(term.File); ok {
		if w, h, err := term.GetSize(f.Fd()); err == nil && w > 0 && h > 0 {
			width, height = w, h
		}
	}
	m, err := v.start(width, height)
	if err != nil {
		return err
	}
	m.profile = profileOf(out)
	_, err = tea.NewProgram(m, tea.WithContext(ctx), tea.WithInput(in), tea.WithOutput(out),
		tea.WithWindowSize(width, height), tea.WithColorProfile(m.profile)).Run()
	if errors.Is(err, tea.ErrInterrupted) || errors.Is(err, context.Canceled) {
		return nil // the user asked to leave
	}
	return err
}

// start returns the model as it stands after the viewer's keys.
func (v Viewer) start(width, height int) (*model, error) {
	if n := len(v.Inputs); n < 1 || n > 2 {
		return nil, fmt.Errorf("the viewer shows one timeline or two, not %d", n)
	}
	var docs []*document
	for _, in := range v.Inputs {
		d, err := newDocument(in)
		if err != nil {
			return nil, err
		}
		docs = append(docs, d)
	}
	m := newModel(v, docs, width, height)
	for _, key := range parseKeys(v.Keys) {
		m.settle(key)
	}
	return m, nil
}
