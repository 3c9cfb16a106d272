package launch

import (
	"regexp"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
)

// PlanMark starts the Python module that an export to PyTorch writes.
const PlanMark = "# The plan that pipec compiled"

// pythonAssignment matches a constant or a field of the config, with a value on one line or a list on several.
var pythonAssignment = regexp.MustCompile(`(?ms)^\s*(config\.[\w.]+|[A-Z_]+) = (\[$.*?^\]|[^\n]*)`)

// readPlan reads that module's assignments as a document. Their values are literals, which are YAML too.
func (l *Launch) readPlan() error {
	l.readSettings()
	l.Doc = &tree.Node{Kind: tree.Map}
	constants := map[string]*tree.Node{}
	for _, m := range pythonAssignment.FindAllSubmatch(l.Source.Data, maxArgs) {
		value, err := tree.Parse(l.Source.Name, m[2])
		if err != nil {
			return l.Errorf("pipec runs no Python, and reads only the plain values that it wrote.", "the value of %s cannot be read", m[1])
		}
		if constant := constants[value.Text]; constant != nil {
			value = constant
		}
		if key, isField := strings.CutPrefix(string(m[1]), "config."); isField {
			l.Doc = l.Doc.Set(strings.Split(key, "."), value)
		} else {
			constants[key] = value
		}
	}
	if l.Doc.Get("parallelism") == nil {
		return l.Errorf("Compile the job that it was exported from.", "this module has no settings for torchtitan")
	}
	return nil
}
