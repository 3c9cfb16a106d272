package lift

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces"
)

const recordHint = "Record every rank of one pipeline for a whole step: in Megatron with --profile and --profile-ranks, in MindSpeed with --profile-ranks -1.\n" +
	"--job FILE gives the order that ran. Or mark the actions: wrap each in torch.profiler.record_function(\"PP:2F5\") or an NVTX range of that name,\n" +
	"for stage 2's forward of micro-batch 5. pipec analyze reads the trace as it is."

// arrange sorts the ranks into copies of the pipeline. Ranks that do the same forward
// for the first micro-batch hold the same place, each in a copy of its own, in order of rank.
func (p *Pipeline) arrange() ([]int, error) {
	places, held := map[message][]int{}, map[int32]bool{}
	for i, rank := range p.trace.Ranks {
		first := message{stage: -1}
		for _, a := range rank.Actions {
			if m := messageOf(a.Work); !m.backward && (first.stage < 0 || m.compare(first) < 0) {
				first = m
			}
			// A pair of a simulated run may name a stage that computes nothing, and has no action of its own.
			if a.Stage >= 0 && (p.trace.Measured || a.With.Phase == traces.Other) {
				held[a.Stage] = true
			}
		}
		if first.stage >= 0 {
			places[first] = append(places[first], i)
		} else if p.trace.Measured {
			p.warn("rank %d is left out: it has no forward", rank.ID)
		}
	}
	for _, op := range p.trace.Ops {
		if op.Stage >= 0 && op.Phase == traces.Forward && op.FLOPs > 0 {
			held[op.Stage] = true
		}
	}
	if len(places) == 0 {
		return nil, &text.Diagnostic{File: p.trace.Name, Message: "the trace has no pipeline markers, so its actions cannot be told apart", Hint: recordHint}
	}
	if err := p.checkStages(held); err != nil {
		return nil, err
	}
	order := slices.SortedFunc(maps.Keys(places), message.compare)
	if p.trace.Measured {
		p.dropPartPipelines(order, places)
	}
	p.ranks, p.copies = len(order), len(p.trace.Ranks)
	for _, list := range places {
		p.copies = min(p.copies, len(list))
	}
	ranks := make([]int, p.ranks*p.copies)
	for place, first := range order {
		for n, i := range places[first] {
			if n < p.copies {
				ranks[n*p.ranks+place] = i
			} else if p.trace.Measured {
				p.warn("rank %d is left out: another stage has only %d ranks recorded, so a rank of its pipeline is missing", p.trace.Ranks[i].ID, p.copies)
			}
		}
	}
	if p.copies > 1 {
		p.assume("the ranks of each stage form %d pipelines, in order of rank", p.copies)
	}
	return ranks, nil
}

// dropPartPipelines leaves out the ranks whose pipeline lacks one, so that the others are not paired with strangers.
// The ranks' numbers tell who belongs together, if those of a pipeline lie evenly apart, as a launcher's do.
func (p *Pipeline) dropPartPipelines(order []message, places map[message][]int) {
	id := func(i int) int { return p.trace.Ranks[i].ID }
	// whole returns the ranks of the whole pipelines, if a pipeline's ranks lie stride apart.
	whole := func(stride int) map[int]bool {
		pipelines, kept := map[int][]int{}, map[int]bool{}
		for place, first := range order {
			for _, i := range places[first] {
				if id(i)/stride%len(order) != place {
					return nil
				}
				pipelines[id(i)-place*stride] = append(pipelines[id(i)-place*stride], i)
			}
		}
		for _, members := range pipelines {
			if len(members) == len(order) {
				for _, i := range members {
					kept[i] = true
				}
			}
		}
		return kept
	}
	if len(order) < 2 {
		return
	}
	const mostTried = 64 // of the first stage's ranks, and of the second's
	var best map[int]bool
	tried := map[int]bool{}
	for _, i := range places[order[0]][:min(len(places[order[0]]), mostTried)] {
		for _, j := range places[order[1]][:min(len(places[order[1]]), mostTried)] {
			if stride := id(j) - id(i); stride > 0 && !tried[stride] {
				tried[stride] = true
				if kept := whole(stride); len(kept) > len(best) {
					best = kept
				}
			}
		}
	}
	for _, first := range order {
		places[first] = slices.DeleteFunc(places[first], func(i int) bool {
			lone := len(best) > 0 && !best[i]
			if lone {
				p.warn("rank %d is left out: a rank of its pipeline is missing", id(i))
			}
			return lone
		})
	}
}

func (m message) compare(n message) int {
	return cmp.Or(cmp.Compare(m.microbatch, n.microbatch), cmp.Compare(m.stage, n.stage))
}

func (p *Pipeline) checkStages(held map[int32]bool) error {
	var missing []string
	p.empty = map[int32]bool{}
	for s := range int32(p.stages) {
		if !held[s] && !p.trace.Measured {
			p.empty[s] = true
		} else if !held[s] && len(missing) < 8 {
			missing = append(missing, strconv.Itoa(int(s)))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return &text.Diagnostic{
		File:    p.trace.Name,
		Message: fmt.Sprintf("a rank is missing: the pipeline has at least %d stages, and none of the files holds stage %s", p.stages, text.List(missing, "or")),
		Hint:    "Record every rank of one pipeline, and name all their files or their folder. Stages count from 0.",
	}
}
