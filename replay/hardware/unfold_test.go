package hardware

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/replay/hardware/internal/fabric"
)

// Unfold returns a folded program with every device in it. Each collective is a meeting of
// its members, priced as if its group were alone, on the single links that the group takes;
// what groups do to each other is left to the replay. Routing must be ecmp or spray, under
// which a group's paths do not depend on the others'.
func (m *Model) Unfold(p *ir.Program) *ir.Program {
	u := unfolding{Model: m, links: map[fabric.Link]ir.Link{}, groups: map[routeKey][]*lone{}}
	out := &ir.Program{Name: p.Name, Overlapped: p.Overlapped}
	at := func(r ir.Ref, place int) ir.Ref { return ir.Ref{Run: r.Run + int32(place*len(p.Runs)), Op: r.Op} }
	for place := range m.mapping.places {
		graphs := map[[2]any]*ir.Graph{}
		for _, run := range p.Runs {
			rank := p.Devices[run.Device].Rank
			key := [2]any{run.Graph, rank}
			if graphs[key] == nil {
				graphs[key] = u.graph(run.Graph, rank, place)
			}
			run.Graph, run.Device = graphs[key], run.Device+place*len(p.Devices)
			out.Runs = append(out.Runs, run)
		}
		for _, d := range p.Devices {
			d.Count, d.Instances = 1, slices.Clone(d.Instances)
			for i := range d.Instances {
				for part, run := range d.Instances[i].Runs {
					if run >= 0 {
						d.Instances[i].Runs[part] += int32(place * len(p.Runs))
					}
				}
			}
			out.Devices = append(out.Devices, d)
		}
		for _, e := range p.Edges {
			out.Edges = append(out.Edges, ir.Edge{From: at(e.From, place), To: at(e.To, place), Delay: e.Delay})
		}
	}
	met := map[ir.Ref]bool{}
	for _, meeting := range p.Meetings { // between ranks: each place's, or for the world all of them
		world := p.Runs[meeting[0].Run].Graph.Ops[meeting[0].Op].Group == ir.World
		for place := range m.mapping.places {
			if place == 0 || !world {
				out.Meetings = append(out.Meetings, nil)
			}
			for _, r := range meeting {
				last := &out.Meetings[len(out.Meetings)-1]
				*last, met[r] = append(*last, at(r, place)), true
			}
		}
	}
	for r, run := range p.Runs {
		for i, op := range run.Graph.Ops {
			ref := ir.Ref{Run: int32(r), Op: int32(i)}
			if !op.Kind.Transfers() || op.Group == ir.NoGroup || op.Group >= ir.Pipeline || met[ref] {
				continue
			}
			for members := range m.mapping.groups(groupKey{group: op.Group, rank: p.Devices[run.Device].Rank}) {
				var meeting []ir.Ref
				for _, device := range members {
					_, place := m.mapping.locate(device)
					meeting = append(meeting, at(ref, place))
				}
				if len(meeting) > 1 {
					out.Meetings = append(out.Meetings, meeting)
				}
			}
		}
	}
	return out
}

type unfolding struct {
	*Model
	links  map[fabric.Link]ir.Link
	groups map[routeKey][]*lone
}

// lone is one group's traffic, routed with no other.
type lone struct {
	members []int
	load    fabric.Load
	uses    []fabric.Use
}

func (u *unfolding) groupOf(key routeKey, device int) *lone {
	if u.groups[key] == nil {
		s, tally := u.mapping.spread(key.group, key.rank, key.peer), u.fabric.NewTally()
		for members := range u.mapping.groups(key.groupKey) {
			var flows []fabric.Flow
			u.groupFlows(u.appendNodes(nil, members, key.pattern), key.pattern, s, func(f fabric.Flow) { flows = append(flows, f) })
			tally.Route(slices.Values(flows), 1)
			u.groups[key] = append(u.groups[key], &lone{slices.Clone(members), tally.Load(), slices.Collect(tally.Uses())})
		}
	}
	return u.groups[key][slices.IndexFunc(u.groups[key], func(g *lone) bool { return slices.Contains(g.members, device) })]
}

func (u *unfolding) graph(folded *ir.Graph, rank, place int) *ir.Graph {
	g := *folded
	g.Ops = slices.Clone(g.Ops)
	for i := range g.Ops {
		op := &g.Ops[i]
		if !op.Kind.Transfers() || op.Cost.InterNodeBytes == 0 {
			continue
		}
		pieces := float64(max(op.Pieces, 1))
		t := u.transfer(op, rank, float64(op.Bytes)/pieces)
		group, wire := u.groupOf(routeOf(op, rank, &t), u.mapping.device(rank, place)), t.nic
		u.keepPace(&t, &group.load)
		seconds := t.latency + t.moving
		t.nic = 0 // the ports are among the fabric's links
		op.Cost.Time, op.Cost.Load = duration(pieces*seconds), ownLoad(&t, seconds)
		members := float64(len(group.members))
		if op.Kind == ir.Send {
			members = 1
		}
		for _, use := range group.uses { // each member answers for an equal part, so that they keep in step
			if _, ok := u.links[use.Link]; !ok {
				u.links[use.Link] = ir.FirstFabricLink + ir.Link(len(u.links))
			}
			op.Cost.Load = append(op.Cost.Load, ir.Load{Link: u.links[use.Link], Share: wire * use.Busy / seconds / members})
		}
	}
	return &g
}
