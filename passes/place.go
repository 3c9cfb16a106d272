package passes

import (
	"slices"

	"github.com/pipec-dev/pipec/internal/model/graph"
	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/passes/internal/lower"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/schedule"
)

// place gives each rank its stages, and each stage its units.
func place(c *compilation) {
	order, units, cuts := c.plan.Schedule, lower.Units(c.job), lower.Cuts(c.plan.Layout)
	for rank, actions := range order.Ranks {
		for _, index := range order.Held(rank) {
			// Where two ranks hold a stage, its neighbours depend on the micro-batch.
			first := slices.IndexFunc(actions, func(a schedule.Action) bool { return int(a.Stage) == index })
			microbatch := int(actions[first].Microbatch)
			c.stages = append(c.stages, &stage{
				index: index, rank: rank, in: units[cuts[index]].In, units: units[cuts[index]:cuts[index+1]],
				prev: order.Rank(max(index-1, 0), microbatch), next: order.Rank(min(index+1, order.Stages-1), microbatch),
			})
		}
	}
}

// holds reports whether a rank has a stage with a unit of a kind.
func (c *compilation) holds(rank int, kind ir.UnitKind) bool {
	return slices.ContainsFunc(c.stages, func(s *stage) bool {
		return s.rank == rank && slices.ContainsFunc(s.units, func(u layers.Unit) bool { return u.Kind == kind })
	})
}

// lowerStage writes a stage's forward ops.
func lowerStage(c *compilation, s *stage) {
	s.graph = layers.Stage(c.config, s.index, s.in, s.units, s.prev, s.next)
	m := &c.job.Model
	users := slices.DeleteFunc(lower.TableUsers(c.job), func(kind ir.UnitKind) bool { return !c.holds(s.rank, kind) })
	for i := 1; i < len(users) && lower.BorrowsTable(c.job, c.plan.Schedule, s.index); i++ {
		layers.ShareTable(s.graph, users[i])
	}
	shares := m.TiedEmbeddings && c.holds(s.rank, ir.EmbeddingUnit)
	s.buckets = optim.Buckets(s.graph)
	if n := len(s.units); m.TiedPositions && !shares && n > 0 && s.units[n-1].Kind == ir.HeadUnit {
		s.buckets[len(s.buckets)-1].Add(int64(m.Positions)*int64(m.Hidden), c.config.Tuning.FrozenTable) // DeepSpeed ties the whole embedding
	}
}

// params counts the parameters of each rank.
func (c *compilation) params() []int64 {
	counts, m := make([]int64, len(c.plan.Schedule.Ranks)), &c.job.Model
	norm := int64(0)
	// The head applies every final norm. With MTP, Megatron-LM keeps each with the layer whose output it takes
	// (transformer_block.py, has_final_layernorm_in_this_stage). That moves no time or memory that matters, but its log shows it.
	if m.MTPLayers > 0 && c.job.Software.Framework() == "megatron" {
		norm = int64(m.Units()[m.Layers+m.MTPLayers+1].Facts().Params) / int64(1+m.MTPLayers)
	}
	for _, s := range c.stages {
		for _, b := range s.buckets {
			counts[s.rank] += b.Params
		}
		for _, u := range s.units {
			switch {
			case u.Kind == ir.HeadUnit:
				counts[s.rank] -= norm * int64(1+m.MTPLayers)
			case u.Rule >= m.Layers-1:
				counts[s.rank] += norm
			}
		}
	}
	return counts
}

func deriveBackward(c *compilation, s *stage) { graph.Backward(c.config, s.graph) }
