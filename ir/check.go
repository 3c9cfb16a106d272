package ir

import "fmt"

// Check reports the first fault in g: a tensor with no writer or two, one read
// before it is written, or one that the device reads while it is on the host.
func (g *Graph) Check() error {
	written := make([]bool, len(g.Tensors))
	for i := range g.Ops {
		op := &g.Ops[i]
		for _, t := range op.Reads {
			switch {
			case t < 0 || int(t) >= len(written) || !written[t]:
				return fmt.Errorf("stage %d: %s (%s) reads t%d before it is written", g.Stage, op.Path(), op.Phase, t)
			case g.Tensors[t].Class == HostCopy && op.Kind != Prefetch:
				return fmt.Errorf("stage %d: %s (%s) reads t%d, which is on the host", g.Stage, op.Path(), op.Phase, t)
			}
		}
		for _, t := range op.Writes {
			if t < 0 || int(t) >= len(written) || written[t] {
				return fmt.Errorf("stage %d: %s (%s) writes t%d, which is unknown or has another writer", g.Stage, op.Path(), op.Phase, t)
			}
			written[t] = true
		}
	}
	return nil
}

// Writers returns, for each tensor, the index of the op that writes it, or -1.
func (g *Graph) Writers() []int32 {
	writers := make([]int32, len(g.Tensors))
	for t := range writers {
		writers[t] = -1
	}
	for i := range g.Ops {
		for _, t := range g.Ops[i].Writes {
			writers[t] = int32(i)
		}
	}
	return writers
}

// Check reports the first fault in p: a faulty graph, an edge or a meeting that
// names no op, or an op that is not issued exactly once, after those it reads from.
func (p *Program) Check() error {
	writers := map[*Graph][]int32{}
	issued := make([][]bool, len(p.Runs))
	for i, r := range p.Runs {
		if r.Device < 0 || r.Device >= len(p.Devices) || r.Times != nil && len(r.Times) != len(r.Graph.Ops) {
			return fmt.Errorf("run %d names no device, or does not have one time for each op", i)
		}
		if _, ok := writers[r.Graph]; !ok {
			if err := r.Graph.Check(); err != nil {
				return err
			}
			writers[r.Graph] = r.Graph.Writers()
		}
		issued[i] = make([]bool, len(r.Graph.Ops))
	}
	for d := range p.Devices {
		for _, in := range p.Devices[d].Instances {
			if err := p.checkInstance(d, in, writers, issued); err != nil {
				return err
			}
		}
	}
	for r := range issued {
		for op, ok := range issued[r] {
			if !ok {
				return fmt.Errorf("%s is never issued", p.Describe(Ref{int32(r), int32(op)}))
			}
		}
	}
	return p.checkRefs()
}

func (p *Program) checkInstance(device int, in Instance, writers map[*Graph][]int32, issued [][]bool) error {
	var partWriters [2][]int32
	for _, s := range in.Block.Slots {
		if s.Part > 1 || !p.has(Ref{in.Runs[s.Part], s.Op}) {
			return fmt.Errorf("device %d issues op %d of part %d, which does not exist", device, s.Op, s.Part)
		}
		ref := Ref{in.Runs[s.Part], s.Op}
		run, done := &p.Runs[ref.Run], issued[ref.Run]
		op := &run.Graph.Ops[s.Op]
		switch {
		case run.Device != device:
			return fmt.Errorf("%s is issued by device %d", p.Describe(ref), device)
		case done[s.Op]:
			return fmt.Errorf("%s is issued twice", p.Describe(ref))
		case s.Async && op.Cost.Lane == ComputeLane:
			return fmt.Errorf("%s is on the compute lane, and cannot be asynchronous", p.Describe(ref))
		}
		if partWriters[s.Part] == nil {
			partWriters[s.Part] = writers[run.Graph]
		}
		for _, t := range op.Reads {
			if w := partWriters[s.Part][t]; !done[w] {
				return fmt.Errorf("%s is issued before %s, which it reads from", p.Describe(ref), run.Graph.Ops[w].Path())
			}
		}
		done[s.Op] = true
	}
	return nil
}

func (p *Program) checkRefs() error {
	for _, e := range p.Edges {
		if !p.has(e.From) || !p.has(e.To) || e.Delay < 0 {
			return fmt.Errorf("edge %v names no op, or has a negative delay", e)
		}
	}
	for _, m := range p.Meetings {
		for _, r := range m {
			if !p.has(r) {
				return fmt.Errorf("meeting %v names no op", m)
			}
		}
	}
	return nil
}

func (p *Program) has(r Ref) bool {
	return r.Run >= 0 && int(r.Run) < len(p.Runs) && r.Op >= 0 && int(r.Op) < len(p.Runs[r.Run].Graph.Ops)
}

// Describe names the op that r refers to, for a message.
func (p *Program) Describe(r Ref) string {
	run := p.Runs[r.Run]
	op := &run.Graph.Ops[r.Op]
	return fmt.Sprintf("%s (%s, stage %d, micro-batch %d, device %d)", op.Path(), op.Phase, run.Graph.Stage, run.Microbatch, run.Device)
}
