package record

import (
	"fmt"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces"
)

// Verb is what one row of a per-action trace does.
type Verb struct {
	Op
	Phase traces.Phase
}

func verb(name, kind string, class Class, traffic traces.Traffic, phase traces.Phase) Verb {
	return Verb{Op{Name: name, Kind: kind, Class: class, Traffic: traffic}, phase}
}

// verbs lists each verb with its other spellings. The long ones are StragglerAnalysis's.
// An update's traffic says who meets in it: DP a stage's copies, PP the ranks
// of one pipeline, TP nobody who is recorded, and none every rank.
var verbs = []struct {
	Verb
	also []string
}{
	{verb("forward", Whole, Compute, 0, traces.Forward), []string{"f", "fwd", "forward-compute", "forward-step"}},
	{verb("backward", Whole, Compute, 0, traces.Backward), []string{"b", "bwd", "backward-compute", "backward-step"}},
	{verb("dx", Whole, Compute, 0, traces.Dx), []string{"i", "dgrad", "backward-input"}},
	{verb("dw", Whole, Compute, 0, traces.Dw), []string{"w", "wgrad", "backward-weight"}},
	{verb("send_forward", Send, Comm, traces.PP, traces.Forward), []string{"send_f", "forward-send"}},
	{verb("recv_forward", Receive, Comm, traces.PP, traces.Forward), []string{"recv_f", "forward-recv"}},
	{verb("send_backward", Send, Comm, traces.PP, traces.Backward), []string{"send_b", "backward-send"}},
	{verb("recv_backward", Receive, Comm, traces.PP, traces.Backward), []string{"recv_b", "backward-recv"}},
	{verb("param_gather", "all_gather", Comm, traces.DP, traces.Update), []string{"params-all-gather"}},
	{verb("grad_sync", "reduce_scatter", Comm, traces.DP, traces.Update), []string{"grads-reduce-scatter", "grads-all-reduce"}},
	{verb("embedding_sync", "all_reduce", Comm, traces.PP, traces.Update), []string{"embedding-grads-all-reduce"}},
	{verb("norm_sync", "all_reduce", Comm, traces.TP, traces.Update), []string{"layernorm-grads-all-reduce"}},
	{verb("clip", "all_reduce", Comm, 0, traces.Update), []string{"optimizer-clip-main-grad"}},
	{verb("optimizer", Optimizer, Compute, 0, traces.Update), nil},
	{verb("gc", "gc", Host, 0, traces.Update), nil},
}

var verbByName = func() map[string]Verb {
	m := map[string]Verb{}
	for _, v := range verbs {
		m[v.Name] = v.Verb
		for _, name := range append(v.also, v.Name) {
			m[name], m[text.Fold(name)] = v.Verb, v.Verb
		}
	}
	return m
}()

// FindVerb returns the verb that a name spells.
func FindVerb(name string) (Verb, bool) {
	v, ok := verbByName[name]
	if !ok {
		v, ok = verbByName[text.Fold(name)]
	}
	return v, ok
}

// VerbNames lists the verbs.
func VerbNames() []string {
	var names []string
	for _, v := range verbs {
		names = append(names, v.Name)
	}
	return names
}

// Row is one row of a per-action trace.
type Row struct {
	Verb
	Step, Stage, Microbatch int
	Start, End              time.Duration
}

// AddRow adds a row's event and, if it computes on a micro-batch, its action.
func (r *Rank) AddRow(row Row) error {
	computes := row.Kind == Whole
	switch {
	case row.End < row.Start:
		return fmt.Errorf("the %s ends %s before it starts", row.Name, row.Start-row.End)
	case max(row.Stage, row.Microbatch) >= MaxIndex || row.Step >= 1<<31:
		return fmt.Errorf("the %s has step %d, stage %d and micro-batch %d; the last two must be below %d",
			row.Name, row.Step, row.Stage, row.Microbatch, MaxIndex)
	case computes && min(row.Stage, row.Microbatch) < 0:
		return fmt.Errorf("the %s lacks its stage or its micro-batch", row.Name)
	case row.Phase == traces.Update || min(row.Stage, row.Microbatch) < 0:
		row.Stage, row.Microbatch = Unknown, Unknown
	}
	work := traces.Work{Phase: row.Phase, Stage: int32(row.Stage), Microbatch: int32(row.Microbatch)}
	step := int32(max(row.Step, Unknown))
	lane := "compute"
	switch {
	case row.Class == Host:
		lane = "host"
	case row.Kind == Send || row.Kind == Receive:
		lane = row.Kind
	case row.Class == Comm:
		lane = "collectives"
	}
	r.Add(Event{Start: row.Start, End: row.End, Work: work, Op: r.file.Op(row.Op), Step: step, Lane: r.Lane(lane)})
	if computes {
		r.Actions = append(r.Actions, Action{traces.Action{Start: row.Start, End: row.End, Work: work}, step})
	}
	return r.file.Err()
}
