package ir

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
)

// String writes the sizes that are set, as in 8×1024×4096×7680.
func (s Shape) String() string {
	var buf [64]byte
	b := buf[:0]
	if s.Batch == 1 {
		s.Batch = 0
	}
	for _, n := range [...]int{s.Batch, s.M, s.N, s.K} {
		if n == 0 {
			continue
		}
		if len(b) > 0 {
			b = append(b, "×"...)
		}
		b = strconv.AppendInt(b, int64(n), 10)
	}
	return string(b)
}

// WriteText writes g for people to read, an op a line. The form may change.
func (g *Graph) WriteText(w io.Writer) error {
	b := bufio.NewWriter(w)
	for i := range g.Ops {
		op := &g.Ops[i]
		fmt.Fprintf(b, "  %4d %-9s %-14s %s", i, op.Phase, op.Kind, op.Path())
		if op.Shape != (Shape{}) {
			fmt.Fprintf(b, " [%s]", op.Shape)
		}
		if op.Pieces > 1 {
			fmt.Fprintf(b, " ×%d", op.Pieces)
		}
		if op.Kind.Transfers() {
			fmt.Fprintf(b, " %s %dB", op.Group, op.Bytes)
		}
		for _, t := range op.Reads {
			fmt.Fprintf(b, " t%d", t)
		}
		b.WriteString(" ->")
		for _, t := range op.Writes {
			fmt.Fprintf(b, " t%d:%dB", t, g.Tensors[t].Bytes)
		}
		if op.Cost.Time > 0 {
			fmt.Fprintf(b, "  %v on %s", op.Cost.Time, op.Cost.Lane)
		}
		b.WriteByte('\n')
	}
	return b.Flush()
}

// WriteText writes the order in which b issues the ops of graphs, one for each part.
// An ampersand marks a transfer that the device does not wait for.
func (b *Block) WriteText(w io.Writer, graphs ...*Graph) error {
	out := bufio.NewWriter(w)
	for _, s := range b.Slots {
		g := graphs[s.Part]
		op := &g.Ops[s.Op]
		fmt.Fprintf(out, "  stage %d op %-4d %-9s %-10s %s", g.Stage, s.Op, op.Phase, op.Cost.Lane, op.Path())
		if s.Async {
			out.WriteString(" &")
		}
		out.WriteByte('\n')
	}
	return out.Flush()
}

// WriteText writes each device's resident memory and its order of instances.
func (p *Program) WriteText(w io.Writer) error {
	b := bufio.NewWriter(w)
	for _, d := range p.Devices {
		fmt.Fprintf(b, "rank %d, for %d devices\n", d.Rank, d.Count)
		for _, r := range d.Resident {
			fmt.Fprintf(b, "  resident %s of %s: %dB\n", r.Class, r.Name, r.Bytes)
		}
		for _, in := range d.Instances {
			if in.Action != nil {
				fmt.Fprintf(b, "  %v: %d ops\n", *in.Action, len(in.Block.Slots))
				continue
			}
			for _, s := range in.Block.Slots {
				fmt.Fprintf(b, "  %s\n", p.Describe(Ref{in.Runs[s.Part], s.Op}))
			}
		}
	}
	return b.Flush()
}
