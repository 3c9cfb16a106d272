package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes/internal/estimate"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/schedule"
)

// addUpdates gives each rank its resident memory, and the work that it does once a step:
// summing gradients over their copies, the optimizer, and gathering the new weights.
func (c *compilation) addUpdates() {
	var norms []ir.Ref
	twins, workspace := map[int][]ir.Ref{}, lower.Workspace(c.config, c.job.Model.Units())
	for rank := range c.program.Devices {
		u := updater{compilation: c, device: &c.program.Devices[rank], g: &ir.Graph{Stage: -1}}
		u.run = c.addRun(u.g, rank, -1)
		for _, s := range c.stages {
			if s.rank == rank {
				u.held = append(u.held, s)
			}
		}
		u.deal()
		u.reserve(workspace)
		u.reduceGradients()
		if bytes, peer := u.shared(); bytes > 0 {
			twins[min(rank, peer)] = append(twins[min(rank, peer)], u.add(&u.end, optim.Twin(bytes, peer), false))
		}
		if c.job.Cluster.Devices > 1 && !estimate.Overlapped(c.job) {
			norms = append(norms, u.sumNorm())
		}
		u.step()
		u.gatherWeights()
		u.device.Instances = append(u.device.Instances, u.instance(&u.end))
		for i := range u.g.Ops {
			u.g.Ops[i].Cost = c.hw.Price(&u.g.Ops[i], rank)
		}
	}
	for rank := range c.program.Devices {
		if pair := twins[rank]; pair != nil {
			c.program.Meetings = append(c.program.Meetings, pair)
		}
	}
	if norms != nil {
		c.program.Meetings = append(c.program.Meetings, norms)
	}
}

// updater builds one rank's update.
type updater struct {
	*compilation
	device *ir.Device
	held   []*stage
	g      *ir.Graph
	run    int32
	end    ir.Block      // what follows the rank's last action
	summed []ir.TensorID // written by gradient sums that the device did not wait for
}

func (u *updater) instance(b *ir.Block) ir.Instance {
	return ir.Instance{Block: b, Runs: [2]int32{u.run}}
}

func (u *updater) add(to *ir.Block, op ir.Op, async bool) ir.Ref {
	if to == &u.end && !async {
		op.Reads, u.summed = with(op.Reads, u.summed...), nil
	}
	ref := ir.Ref{Run: u.run, Op: int32(len(u.g.Ops))}
	u.g.Ops = append(u.g.Ops, op)
	to.Slots = append(to.Slots, ir.Slot{Op: ref.Op, Async: async})
	return ref
}

// sumNorm adds the sum of the gradient norm over all devices, for which the host waits.
func (u *updater) sumNorm() ir.Ref {
	norm, turn := optim.GradNorm(), optim.HostTurn()
	norm.Writes = []ir.TensorID{u.g.NewTensor(ir.Tensor{})}
	turn.Reads = norm.Writes
	sum := u.add(&u.end, norm, false)
	u.add(&u.end, turn, false)
	return sum
}

// deal shares out the matrices that the optimizer steps whole.
func (u *updater) deal() {
	var buckets []*optim.Bucket
	for _, s := range u.held {
		for i := range s.buckets {
			buckets = append(buckets, &s.buckets[i])
		}
	}
	optim.Deal(u.job, buckets)
}

func (u *updater) reserve(workspace int64) {
	u.device.Resident = []ir.Resident{{Name: "workspace", Stage: -1, Tensor: ir.Tensor{Bytes: workspace, Class: ir.Workspace}}}
	for _, s := range u.held {
		for _, b := range s.buckets {
			for _, t := range b.Resident(u.job) {
				u.device.Resident = append(u.device.Resident, ir.Resident{Name: b.Name(), Stage: s.index, Tensor: t})
			}
		}
	}
}

// work returns the run of the work that instance i does on s in one of the phases, if it does any.
func (u *updater) work(i int, s *stage, phases ...schedule.Phase) (int32, bool) {
	in := u.device.Instances[i]
	if a := in.Action; a != nil && int(a.Stage) == s.index && slices.Contains(phases, a.Phase) {
		return in.Runs[0], true
	} else if a != nil && a.Paired && int(a.With.Stage) == s.index && slices.Contains(phases, a.With.Phase) {
		return in.Runs[1], true
	}
	return 0, false
}

// reduceGradients sums each bucket over its copies. With dp overlap a stage's sums are issued
// with its last backward, and each starts when that has made the bucket's gradients; or
// they follow that backward, where the software makes one bucket of the stage.
func (u *updater) reduceGradients() {
	overlap := u.plan.Overlap.DP
	for _, s := range u.held {
		block, at, last := &u.end, len(u.device.Instances), int32(0)
		for found := !overlap; !found; {
			at--
			last, found = u.work(at, s, schedule.Backward, schedule.Dw)
			block = &ir.Block{}
		}
		for _, b := range slices.Backward(s.buckets) {
			for _, op := range b.Sums(u.job) {
				op.Writes = []ir.TensorID{u.g.NewTensor(ir.Tensor{})}
				sum := u.add(block, op, overlap)
				if overlap {
					u.follow(sum, b, last)
				}
				u.summed = append(u.summed, op.Writes...)
			}
		}
		if overlap && len(block.Slots) > 0 {
			// Sums of shards share a lane with the backward's own scatters, and must queue behind those.
			if u.job.Software.OneBucket(s.index) || lower.ShardLevel(u.job) >= 2 {
				at++
			}
			u.device.Instances = slices.Insert(u.device.Instances, at, u.instance(block))
		}
	}
}

// follow makes sum wait for the ops of a run that make b's gradients.
func (u *updater) follow(sum ir.Ref, b optim.Bucket, run int32) {
	g := u.program.Runs[run].Graph
	for i := range g.Ops {
		if op := &g.Ops[i]; b.Holds(op) && makesWeightGradient(op) {
			u.program.Edges = append(u.program.Edges, ir.Edge{From: ir.Ref{Run: run, Op: int32(i)}, To: sum})
		}
	}
}

// shared returns the gradients that this rank and one other both have, and that rank.
// In a mirror that is all of them; otherwise, the embedding's table on two ranks.
func (u *updater) shared() (bytes int64, peer int) {
	sched, rank := u.plan.Schedule, u.device.Rank
	if sched.Placement == schedule.Mirror {
		for _, s := range u.held {
			for _, b := range s.buckets {
				bytes += b.TwinBytes(u.job)
			}
		}
		return bytes, len(sched.Ranks) - 1 - rank
	}
	var ends [2]int // the ranks of the table's first user and of its last
	users := lower.TableUsers(u.job)
	for r := range sched.Ranks {
		if u.holds(r, users[0]) {
			ends[0] = r
		}
		if u.holds(r, users[len(users)-1]) {
			ends[1] = r
		}
	}
	if ends[0] == ends[1] || !slices.Contains(ends[:], rank) {
		return 0, 0
	}
	return optim.Table(u.job).TwinBytes(u.job), ends[0] + ends[1] - rank
}

func (u *updater) step() {
	var wide []ir.TensorID
	for _, s := range u.held {
		for _, b := range s.buckets {
			if op, bytes := b.Widen(u.job); bytes > 0 {
				op.Writes = []ir.TensorID{u.g.NewTensor(ir.Tensor{Bytes: bytes, Class: ir.Gradients})}
				wide = append(wide, op.Writes...)
				u.add(&u.end, op, false)
			}
		}
	}
	for _, s := range u.held {
		for _, b := range s.buckets {
			for _, op := range b.Step(u.job, u.g) {
				u.add(&u.end, op, op.Async)
			}
		}
	}
	if wide != nil {
		last := &u.g.Ops[len(u.g.Ops)-1]
		last.Reads = with(last.Reads, wide...)
	}
}

// gatherWeights makes whole the weights that each device has stepped a shard of. With dp
// overlap the gathers open the step, and each unit's first forward waits for its own.
func (u *updater) gatherWeights() {
	block, overlap := &u.end, estimate.PrefetchesWeights(u.job, u.plan.Overlap)
	if overlap {
		block = &ir.Block{}
	}
	type use struct {
		stage   *stage
		at, run int32
	}
	var uses []use
	for _, s := range u.held {
		for at := 0; ; at++ {
			if run, ok := u.work(at, s, schedule.Forward); ok {
				uses = append(uses, use{s, int32(at), run})
				break
			}
		}
	}
	slices.SortFunc(uses, func(a, b use) int { return int(a.at - b.at) })
	for _, first := range uses {
		for _, b := range first.stage.buckets {
			op, ok := b.Regather(u.job)
			if !ok {
				continue
			}
			gather := u.add(block, op, overlap)
			for i := 0; overlap; i++ {
				if b.Holds(&u.program.Runs[first.run].Graph.Ops[i]) {
					u.program.Edges = append(u.program.Edges, ir.Edge{From: gather, To: ir.Ref{Run: first.run, Op: int32(i)}})
					break
				}
			}
		}
	}
	if overlap && len(block.Slots) > 0 {
		u.device.Instances = slices.Insert(u.device.Instances, 0, u.instance(block))
	}
}
