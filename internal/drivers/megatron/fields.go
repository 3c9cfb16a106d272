package megatron

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
)

// Fields is a plan's Megatron flags as the fields of a config, for the frameworks that take those.
type Fields struct {
	*launch.Exported
	Names  []string          // in the flags' order, as Megatron's log prints them
	Values map[string]string // a word, true or false, or a list in brackets
}

// listFields take a list, even of one item.
var listFields = []string{"recompute_modules", "offload_modules", "cuda_graph_modules", "cuda_graph_scope", "window_size"}

// ExportFields exports a plan for Megatron-LM, and resolves the flags that only its parser understands.
func ExportFields(p launch.Plan) (*Fields, error) {
	exported, err := Driver.Export(p)
	if err != nil {
		return nil, err
	}
	l := launch.New("flags", nil)
	l.PutWords(slices.Concat(exported.Flags...))
	if l.Has(chunkCount...) {
		l.Put("virtual_pipeline_model_parallel_size", tree.Pos{}, strconv.Itoa(p.Job.Parallel.VPP))
		delete(l.Args, chunkCount[1])
		delete(l.Args, chunkCount[2])
	}
	l.Rename("microbatch_group_size_per_virtual_pipeline_stage=microbatch_group_size_per_vp_stage")
	f := &Fields{Exported: exported, Names: l.Names(), Values: map[string]string{}}
	for _, name := range f.Names {
		value := cmp.Or(l.Value(name), "true")
		if bits, err := pythonList(value); err == nil && strings.HasSuffix(name, "_freq") && strings.Contains(value, "[") {
			value = strings.NewReplacer("true", "1", "false", "0", " ", ",").Replace(fmt.Sprint(bits))
		} else if slices.Contains(listFields, name) || len(l.Args[name].Words) > 1 {
			value = "[" + strings.Join(l.List(name), ",") + "]"
		}
		f.Values[name] = value
	}
	return f, nil
}

// Take returns a field's value, or fallback, and marks the field as written.
func (f *Fields) Take(name, fallback string) string {
	f.Names = slices.DeleteFunc(f.Names, func(other string) bool { return other == name })
	return cmp.Or(f.Values[name], fallback)
}
