package launch

import (
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

// Kind is the syntax of a launch's file.
type Kind int

// The kinds.
const (
	Record   Kind = iota // a log, or anything else that nobody edits
	Script               // also a flag list
	Document             // YAML or JSON
	TOML
)

// readAs reads the launch's text, which for a document has been parsed.
func (l *Launch) readAs(kind Kind, root *tree.Node) error {
	l.Kind = kind
	switch {
	case kind == Script:
		return l.readScript()
	case kind == TOML:
		return l.readTOML()
	case isConfig(root):
		return l.readConfig(root, l.Given, false)
	}
	l.Doc = root
	l.readSettings()
	return nil
}

// Edited reads other text in place of the launch's own, as a file of the same name and kind.
func (l *Launch) Edited(data []byte) (*Launch, error) {
	edited := New(l.Source.Name, text.Decode(data))
	edited.Given = l.Given
	if l.Kind != Document {
		return edited, edited.readAs(l.Kind, nil)
	}
	root, err := tree.Parse(l.Source.Name, data)
	if err != nil {
		return nil, err
	}
	return edited, edited.readAs(Document, root)
}
