package passes

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/ir"
)

// dump writes the IR as it stands, for people to read. A write that fails is reported by the last.
func (c *compilation) dump(to io.Writer) error {
	w := bufio.NewWriter(to)
	for _, s := range c.stages {
		var names []string
		for _, u := range s.units {
			names = append(names, u.String())
		}
		fmt.Fprintf(w, "stage %d on rank %d: %s\n", s.index, s.rank, strings.Join(names, " "))
		if s.graph != nil {
			_ = s.graph.WriteText(w)
		}
		for phase, ops := range s.phases {
			if ops != nil {
				fmt.Fprintf(w, "  phase %c: %v\n", "FBIW"[phase], ops)
			}
		}
	}
	keys := slices.SortedFunc(maps.Keys(c.blocks), func(a, b blockKey) int { return strings.Compare(a.String(), b.String()) })
	for _, key := range keys {
		fmt.Fprintln(w, "block", key)
		graphs := []*ir.Graph{key[0].stage.graph, nil}
		if key[1].stage != nil {
			graphs[1] = key[1].stage.graph
		}
		_ = c.blocks[key].WriteText(w, graphs...)
	}
	if c.program != nil {
		_ = c.program.WriteText(w)
	}
	return w.Flush()
}

func (k blockKey) String() string {
	text := fmt.Sprintf("on rank %3d: %3d%c", k[0].stage.rank, k[0].stage.index, "FBIW"[k[0].phase])
	if k[1].stage != nil {
		text += fmt.Sprintf(" woven with %d%c", k[1].stage.index, "FBIW"[k[1].phase])
	}
	return text
}
