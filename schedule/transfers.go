package schedule

import (
	"fmt"
	"slices"
	"strconv"
)

// PyTorch's compute_comms format spells out every send and receive, and runs them unchecked.
// A slip there hangs the job or gives wrong gradients in silence, so Check looks at them all.

// verb is what an entry of a schedule file does.
type verb uint8

const (
	compute verb = iota
	send
	receive
	reduce // those from here on have no micro-batch
	unshard
	reshard
)

// entry is a cell of a schedule file. A send names the stage that produces, and a receive the one that consumes.
type entry struct {
	Work
	verb   verb
	before int32 // the index of the rank's next action
}

var spellings = []struct {
	text  string
	verb  verb
	phase Phase
}{
	{"F", compute, Forward}, {"B", compute, Backward}, {"I", compute, Dx}, {"W", compute, Dw},
	{"SEND_F", send, Forward}, {"SEND_B", send, Backward}, {"RECV_F", receive, Forward}, {"RECV_B", receive, Backward},
	{"REDUCE_GRAD", reduce, Forward}, {"UNSHARD", unshard, Forward}, {"RESHARD", reshard, Forward},
}

func (e entry) String() string {
	s := strconv.Itoa(int(e.Stage))
	for _, sp := range spellings {
		if sp.verb == e.verb && sp.phase == e.Phase {
			s += sp.text
		}
	}
	if e.verb <= receive {
		s += strconv.Itoa(int(e.Microbatch))
	}
	return s
}

// csvFile is what a file holds besides the order. Its methods take nil for no file.
type csvFile struct {
	transfers [][]entry // each rank's entries that are not actions
	gap       int       // the first line with an empty cell
	fault     string    // the first thing in how it is written that PyTorch cannot read
	warnings  []string
}

func (f *csvFile) note(format string, args ...any) {
	if f.fault == "" {
		f.fault = fmt.Sprintf(format, args...)
	}
}

func (f *csvFile) warn(format string, args ...any) {
	if len(f.warnings) < maxErrors {
		f.warnings = append(f.warnings, fmt.Sprintf(format, args...))
	} else {
		f.warnings = append(f.warnings[:maxErrors], "and more of the same")
	}
}

func (f *csvFile) has(test func(entry) bool) bool {
	return f != nil && slices.ContainsFunc(f.transfers, func(es []entry) bool { return slices.ContainsFunc(es, test) })
}

func anyEntry(entry) bool { return true }

func (f *csvFile) torchFault() string {
	switch {
	case f == nil:
		return ""
	case f.fault == "" && f.gap > 0 && f.has(anyEntry):
		return fmt.Sprintf("refuses empty cells in a file with sends and receives, and line %d has one", f.gap)
	}
	return f.fault
}

// checkTransfers checks the entries of a file whose order of actions is sound.
func (f *csvFile) checkTransfers(g *graph) error {
	if !f.has(anyEntry) {
		return nil
	}
	if len(g.Ranks) > 1 && !f.has(func(e entry) bool { return e.verb <= receive }) {
		return fmt.Errorf("the file has REDUCE_GRAD or shard actions but no sends or receives, so it is in neither of PyTorch's formats; remove them, and PyTorch adds its own")
	}
	c := transferCheck{graph: g, rows: f.transfers, found: map[entry]place{}}
	for _, check := range []func(){c.enter, c.complete, c.matched, c.live} {
		check()
		if c.total > 0 {
			return c.err()
		}
	}
	return nil
}

type transferCheck struct {
	*graph
	faults
	rows  [][]entry
	found map[entry]place // by an entry with no before: its rank, and the action that it precedes
}

// peer returns the entry at the other end of a send or a receive, and whether it is on another rank.
func (c *transferCheck) peer(e entry) (entry, bool) {
	other, ok := c.upstream(e.Work)
	v := send
	if e.verb == send {
		other, ok = c.downstream(e.Work)
		v = receive
	}
	return entry{Work: other, verb: v}, ok && c.at(other).rank != c.at(e.Work).rank
}

func (c *transferCheck) enter() {
	for r, row := range c.rows {
		for _, e := range row {
			key, at := entry{Work: e.Work, verb: e.verb}, place{int32(r), e.before}
			if int(e.Stage) >= c.Stages || int(e.Microbatch) >= c.Microbatches || c.at(e.Work).rank != at.rank {
				c.add("rank %d: %v belongs to no action of this rank", r, e)
				continue
			}
			_, repeated := c.found[key]
			_, crosses := c.peer(e)
			c.found[key] = at
			switch action := *c.at(e.Work); {
			case e.verb > reduce:
			case repeated:
				c.add("rank %d: %v is repeated", r, e)
			case e.verb != reduce && !crosses:
				c.add("rank %d: %v has no stage on another rank at its other end", r, e)
			case e.verb == send && e.before <= action.index:
				c.add("rank %d: %v comes before %v, whose output it sends", r, e, c.spelled(e.Work))
			case e.verb == receive && e.before > action.index:
				c.add("rank %d: %v comes after %v, which needs it", r, e, c.spelled(e.Work))
			}
		}
	}
}

func (c *transferCheck) complete() {
	for stage := range int32(c.Stages) {
		last := int32(0) // the stage's last action
		for mb := range int32(c.Microbatches) {
			last = max(last, c.at(Work{Backward, stage, mb}).index, c.at(Work{Dw, stage, mb}).index)
			for i := range 4 {
				e := entry{Work: Work{Phase(i / 2), stage, mb}, verb: send + verb(i%2)}
				_, present := c.found[e]
				if other, crosses := c.peer(e); crosses && !present {
					c.add("%v is missing, so the run hangs at %v", e, other)
				}
			}
		}
		e := entry{Work: Work{Stage: stage}, verb: reduce}
		if at, present := c.found[e]; !present {
			c.add("%v is missing, so PyTorch neither reduces nor scales stage %d's gradients, which come out wrong in silence", e, stage)
		} else if at.index <= last {
			c.add("rank %d: %v comes before the stage's last backward, so its gradients come out wrong in silence", at.rank, e)
		}
	}
}

// matched checks that each rank receives from another in the order that one sends.
func (c *transferCheck) matched() {
	sent := map[[2]int32][]entry{}
	for r, row := range c.rows {
		for _, e := range row {
			if to, _ := c.peer(e); e.verb == send {
				link := [2]int32{int32(r), c.at(to.Work).rank}
				sent[link] = append(sent[link], e)
			}
		}
	}
	for r, row := range c.rows {
		for _, e := range row {
			if from, _ := c.peer(e); e.verb == receive {
				link := [2]int32{c.at(from.Work).rank, int32(r)}
				if got := sent[link][0]; got.Work != from.Work {
					c.add("rank %d: %v gets the tensor of %v, because messages between two ranks match by order alone; the gradients come out wrong in silence", r, e, got)
				}
				sent[link] = sent[link][1:]
			}
		}
	}
}

// live checks that no send is put off until after an action that waits on it.
func (c *transferCheck) live() {
	held := *c.graph
	held.sentAfter = func(w Work) int32 {
		if at, ok := c.found[entry{Work: w, verb: send}]; ok {
			return at.index - 1
		}
		return c.at(w).index
	}
	if _, err := held.sort(); err != nil {
		c.add("a send comes too late; %v", err)
	}
}
