package infer

import (
	"cmp"
	"regexp"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/measured"
)

// role is what an op says about the pass that it is in.
type role struct {
	matmul, attention bool
	loss              bool // of a forward
	experts           bool // routes tokens or runs experts, so a transfer beside it is an all-to-all
	backward          bool // by its name, or by the operator that launched it
	update, endsStep  bool // some kernels of the optimizer's libraries also run inside a pass
	transfer          bool // a send, a receive or both
}

var (
	backwardName  = regexp.MustCompile(`(?i)bwd|backward|bprop|grad`)
	optimizerName = regexp.MustCompile(`(?i)adam|optimizer|lamb[^d]|sgd`)
)

func rolesOf(ops []traces.Op) []role {
	roles := make([]role, len(ops))
	for i, op := range ops {
		r := &roles[i]
		switch op.Kind {
		case "matmul", "batch_matmul":
			r.matmul = true
		case "grouped_matmul":
			r.matmul, r.experts = true, true
		case "attention":
			r.attention = true
		case "softmax": // of attention that is not fused
			r.attention = strings.Contains(op.Name, "masked_softmax") || strings.Contains(op.Name, "MaskedSoftmax")
		case "route", "permute", "unpermute":
			r.experts = true
		case "adam":
			r.update, r.endsStep = true, optimizerName.MatchString(op.Name)
		case "send", "receive", "send_recv":
			r.transfer = op.Traffic == traces.NoTraffic || op.Traffic == traces.PP
		}
		// A C++ kernel's parameters may be named for gradients whichever way it runs, and FSDP has a forward op named for the backward.
		function, _, _ := strings.Cut(op.Name, "(")
		r.backward = op.Phase == traces.Backward || backwardName.MatchString(function) && !strings.HasPrefix(op.Name, "RegisterPost")
		r.loss = op.Kind == "loss" && !r.backward
	}
	return roles
}

// rank is one device's kernels, and what its transfers say about the places between them.
// Place p is the moment before kernel p.
type rank struct {
	index, id int
	ops       []traces.Op
	roles     []role
	kernels   []*traces.Span
	matmuls   []int32 // before each place
	transfers [][]traces.Span
	// collectives holds when the other calls of communication ended.
	collectives []time.Duration
	steps       []step // those that spell word
	word        string
}

// step is the kernels from place from up to place to.
type step struct {
	number   int
	from, to int
	anchors  []anchor
}

// anchor is one layer's attention, which may take several kernels.
type anchor struct {
	first, last int
	backward    bool
}

func (r *rank) role(kernel int) role { return r.roles[r.kernels[kernel].Op] }

func newRank(tr *measured.Trace, roles []role, index int) *rank {
	r := &rank{index: index, id: tr.Ranks[index].ID, ops: tr.Ops, roles: roles}
	for _, lane := range tr.Ranks[index].Lanes {
		var transfers []traces.Span
		for i := range lane.Spans {
			switch s := &lane.Spans[i]; {
			case lane.Kind == traces.Compute:
				r.kernels = append(r.kernels, s)
			case roles[s.Op].transfer:
				transfers = append(transfers, *s)
			case lane.Kind == traces.Transfer:
				r.collectives = append(r.collectives, s.End)
			}
		}
		if len(transfers) > 0 {
			r.transfers = append(r.transfers, transfers)
		}
	}
	slices.SortStableFunc(r.kernels, func(a, b *traces.Span) int { return cmp.Compare(a.Start, b.Start) })
	slices.Sort(r.collectives)
	r.matmuls = make([]int32, len(r.kernels)+1)
	for i := range r.kernels {
		r.matmuls[i+1] = r.matmuls[i]
		if r.role(i).matmul {
			r.matmuls[i+1]++
		}
	}
	r.keepWholeSteps(r.cutSteps(tr.Steps[index]))
	return r
}

// placeAt returns the place before the first kernel that starts from a moment on.
func (r *rank) placeAt(at time.Duration) int {
	return sort.Search(len(r.kernels), func(i int) bool { return r.kernels[i].Start >= at })
}

// cutSteps follows the profiler's steps, and without them ends one at each run of the optimizer.
func (r *rank) cutSteps(marked []measured.Step) (steps []step) {
	for k, s := range marked {
		until := s.End + 1
		if k+1 < len(marked) {
			until = marked[k+1].Start
		}
		steps = append(steps, step{number: s.Number, from: r.placeAt(s.Start), to: r.placeAt(until)})
	}
	if len(marked) > 0 {
		return steps
	}
	from, updated := 0, 0
	for i := range r.kernels {
		switch role := r.role(i); {
		case role.endsStep:
			updated = i + 1
		case role.attention && updated > from:
			steps, from = append(steps, step{number: len(steps), from: from, to: updated}), updated
		}
	}
	return append(steps, step{number: len(steps), from: from, to: len(r.kernels)})
}

// keepWholeSteps keeps the steps of the word that covers most. A capture may start and stop inside a step.
func (r *rank) keepWholeSteps(steps []step) {
	words, cover := make([]string, len(steps)), map[string]int{}
	for k := range steps {
		steps[k].anchors = r.anchors(steps[k].from, steps[k].to)
		word := make([]byte, len(steps[k].anchors))
		for i, a := range steps[k].anchors {
			word[i] = 'f'
			if a.backward {
				word[i] = 'b'
			}
		}
		words[k] = string(word)
		if n := len(word); n > 0 && word[0] == 'f' && word[n-1] == 'b' && 2*strings.Count(words[k], "f") >= n {
			cover[words[k]] += n
		}
		if cover[words[k]] > cover[r.word] {
			r.word = words[k]
		}
	}
	for k, s := range steps {
		if words[k] == r.word && r.word != "" {
			r.steps = append(r.steps, s)
		}
	}
}

// sameLayer reports whether two attention kernels have no matmul between them, or nothing else, as where a dw hides a step of a ring.
func (r *rank) sameLayer(a, b int) bool {
	matmuls := int(r.matmuls[b] - r.matmuls[a])
	return matmuls == 0 || matmuls == b-a-1 && r.role(a).backward && r.role(b).backward
}

// anchors joins the attention kernels of one layer: the parts of a backward,
// the steps of ring attention, or attention that is recomputed just before its backward.
func (r *rank) anchors(from, to int) (list []anchor) {
	for i := from; i < to; i++ {
		role := r.role(i)
		if !role.attention {
			continue
		}
		if n := len(list) - 1; n >= 0 && r.sameLayer(list[n].last, i) {
			list[n].last, list[n].backward = i, list[n].backward || role.backward
		} else {
			list = append(list, anchor{i, i, role.backward})
		}
	}
	return list
}

// span is the time from a step's first anchor to its last.
func (r *rank) span() time.Duration {
	anchors := r.steps[0].anchors
	return r.kernels[anchors[len(anchors)-1].last].End - r.kernels[anchors[0].first].Start
}

// agreeOnSteps divides steps that no optimizer parts, and gives those of one moment the same number on all ranks.
func agreeOnSteps(ranks []*rank, marked bool) {
	if marked {
		return
	}
	repeats := 0
	for _, r := range ranks {
		period := strings.Index((r.word + r.word)[1:], r.word) + 1
		repeats = gcd(repeats, len(r.word)/period)
	}
	for _, r := range ranks {
		r.divideSteps(repeats)
	}
	first := ranks[0]
	for _, r := range ranks {
		for k := range r.steps {
			r.steps[k].number = k
			if len(r.steps) != len(first.steps) {
				r.steps[k].number = first.stepAround(r.middle(k))
			}
		}
		r.steps = slices.DeleteFunc(r.steps, func(s step) bool { return s.number < 0 })
	}
}

func (r *rank) middle(k int) time.Duration {
	anchors := r.steps[k].anchors
	return r.kernels[anchors[len(anchors)/2].first].Start
}

// stepAround returns the index of the step that holds a moment, or -1.
func (r *rank) stepAround(at time.Duration) int {
	return slices.IndexFunc(r.steps, func(s step) bool { return r.kernels[s.from].Start <= at && at < r.kernels[s.to-1].End })
}

// divideSteps cuts each step into n with the same word, at the longest pause between them.
func (r *rank) divideSteps(n int) {
	length, whole := len(r.word)/n, r.steps
	r.word, r.steps = r.word[:length], nil
	for _, s := range whole {
		for from, rest := s.from, s.anchors; len(rest) > 0; rest = rest[length:] {
			to := s.to
			if len(rest) > length {
				to = rest[length].first
				for p := rest[length-1].last + 1; p < rest[length].first; p++ {
					if r.pause(p) > r.pause(to) {
						to = p
					}
				}
			}
			r.steps, from = append(r.steps, step{from: from, to: to, anchors: rest[:length]}), to
		}
	}
}

// pause returns how long nothing computes at a place.
func (r *rank) pause(p int) time.Duration {
	if p == 0 || p == len(r.kernels) {
		return 0
	}
	return max(r.kernels[p].Start-r.kernels[p-1].End, 0)
}

// awaited returns the longest that the rank stood in a call of the pipeline's at one of some places.
func (d *division) awaited(from, to int) (longest time.Duration) {
	for call := range d.calls {
		if p := d.placeAt(call.End - handover); from <= p && p <= to {
			if p > 0 {
				call.Start = max(call.Start, d.kernels[p-1].End)
			}
			longest = max(longest, call.End-call.Start)
		}
	}
	return longest
}

// window returns the time of step k, whose first action starts at a place: from there, or from the receive
// that feeds it, to its last kernel or collective.
func (r *rank) window(k, first int) measured.Step {
	s := r.steps[k]
	w := measured.Step{Number: s.number, Start: r.kernels[first].Start, End: r.kernels[s.to-1].End}
	for _, lane := range r.transfers {
		i := sort.Search(len(lane), func(i int) bool { return s.from == 0 || lane[i].Start >= r.kernels[s.from-1].End })
		if i < len(lane) {
			w.Start = min(w.Start, lane[i].Start)
		}
	}
	if n := len(r.collectives); n > 0 && s.to == len(r.kernels) {
		w.End = max(w.End, r.collectives[n-1])
	}
	return w
}

// handover is about how long it takes one stream to start a kernel after another stream has ended one.
const handover = 20 * time.Microsecond

// signs says, for each place, how surely a transfer starts there and how surely one ends a pause there, from 0 to 1.
type signs struct {
	sent, fed []float32
	calls     map[traces.Span]bool // those taken for the pipeline's
}

// signsOf reads the transfers of a rank that runs so many passes in a step. A pipeline makes at most two calls for
// each, so a stream with more carries all-to-alls or ring attention, and is left out if there is another.
func (r *rank) signsOf(passes int) signs {
	s := signs{make([]float32, len(r.kernels)+1), make([]float32, len(r.kernels)+1), map[traces.Span]bool{}}
	from, to := r.kernels[r.steps[0].from].Start, r.kernels[r.steps[0].to-1].End
	lanes := slices.DeleteFunc(slices.Clone(r.transfers), func(lane []traces.Span) bool {
		calls := traces.Lane{Spans: lane}
		return calls.Search(to)-calls.Search(from) > 2*passes+2
	})
	mixed := len(lanes) == 0 || len(lanes) == len(r.transfers)
	if len(lanes) == 0 {
		lanes = r.transfers
	}
	for _, lane := range lanes {
		if rest := slices.DeleteFunc(slices.Clone(lane), r.inLayer); mixed && 2*len(rest) <= len(lane) {
			lane = rest
		}
		for _, call := range lane {
			p, late := r.launchOf(call)
			s.calls[call] = true
			s.sent[p] = max(s.sent[p], float32(handover)/float32(handover+late))
			p = r.placeAt(call.End)
			if p > 0 && r.kernels[p-1].End < call.End {
				s.fed[p] = max(s.fed[p], min(float32(call.End-r.kernels[p-1].End)/float32(2*handover), 1))
			}
		}
	}
	return s
}

// launchOf returns the last place before a call started, and how long the kernel there had then run.
func (r *rank) launchOf(call traces.Span) (p int, late time.Duration) {
	p = r.placeAt(call.Start)
	if p > 0 && r.kernels[p-1].End > call.Start {
		return p - 1, call.Start - r.kernels[p-1].Start
	}
	return p, 0
}

// inLayer reports whether a call starts where an all-to-all or a step of ring attention would.
func (r *rank) inLayer(call traces.Span) bool {
	p, _ := r.launchOf(call)
	return r.besideExperts(p) || p < len(r.kernels) && r.role(p).attention
}

// besideExperts reports whether a place is inside an MoE layer. A pass ends with a residual or a norm, though a backward may start with experts.
func (r *rank) besideExperts(p int) bool {
	if p == 0 || !r.role(p-1).experts {
		return false
	}
	return p < len(r.kernels) && r.role(p).experts || !r.role(p-1).matmul && r.ops[r.kernels[p-1].Op].Kind != "unpermute"
}
