package schedule

import (
	"errors"
	"fmt"
	"slices"
)

// Framework is a training runtime with rules of its own on what it runs.
type Framework string

// The frameworks. The rules are those of PyTorch 2.14, Megatron-LM d98e8a6 and DeepSeek's DualPipe 3da1bbe.
const (
	PyTorch  Framework = "PyTorch"
	Megatron Framework = "Megatron"
	DeepSeek Framework = "DeepSeek"
)

// Refusal is the error of a framework that does not run a sound schedule.
type Refusal struct {
	Framework Framework
	Reason    string
	// The nearest sizes that it accepts, each with the rest of the shape unchanged.
	Microbatches, Groups []int
}

func (r *Refusal) Error() string {
	text := fmt.Sprintf("%s %s", r.Framework, r.Reason)
	switch {
	case len(r.Microbatches) > 0 && len(r.Groups) > 0:
		return fmt.Sprintf("%s; it accepts %s micro-batches, or groups of %s", text, either(r.Microbatches), either(r.Groups))
	case len(r.Microbatches) > 0:
		return fmt.Sprintf("%s; it accepts %s micro-batches", text, either(r.Microbatches))
	case len(r.Groups) > 0:
		return fmt.Sprintf("%s; it accepts groups of %s", text, either(r.Groups))
	}
	return text
}

// rule returns why a framework refuses a shape, or "". Its Group is resolved.
type rule func(Shape) string

// builtIn holds the kinds that each framework has code for.
var builtIn = map[Framework]map[Kind]rule{
	PyTorch: {
		GPipe: anySize, LoopedBFS: anySize, ZBV: anySize, OneFOneB: atLeast(1), DualPipeV: atLeast(2),
		Interleaved: torchRounds, InterleavedZB: torchRounds,
	},
	Megatron: {OneFOneB: anySize, Interleaved: megatronGroups, InterleavedFB: megatronCombined},
	DeepSeek: {DualPipe: evenHalves, DualPipeV: atLeast(2)},
}

func anySize(Shape) string { return "" }

func atLeast(perRank int) rule {
	return func(sh Shape) string {
		if least := perRank * sh.Ranks; sh.Microbatches < least {
			return fmt.Sprintf("needs at least %d micro-batches on %d ranks, not %d", least, sh.Ranks, sh.Microbatches)
		}
		return ""
	}
}

func evenHalves(sh Shape) string {
	if sh.Microbatches%2 == 1 {
		return fmt.Sprintf("needs an even number of micro-batches, not %d", sh.Microbatches)
	}
	return atLeast(2)(sh)
}

func torchRounds(sh Shape) string {
	switch rounds := max(1, sh.Microbatches/sh.Ranks); {
	case sh.Microbatches%rounds != 0:
		return fmt.Sprintf("cannot split %d micro-batches into %d equal rounds", sh.Microbatches, rounds)
	case sh.Group != sh.Microbatches/rounds:
		return fmt.Sprintf("derives a group size of %d, and cannot be given %d", sh.Microbatches/rounds, sh.Group)
	}
	return ""
}

func megatronGroups(sh Shape) string {
	switch last := sh.Microbatches % sh.Group; {
	case sh.Ranks == 1 || sh.Chunks == 1:
		return "interleaves only with two or more ranks that hold two or more stages each"
	case sh.Microbatches < sh.Ranks:
		return atLeast(1)(sh)
	case sh.Group < sh.Ranks || sh.Group > sh.Microbatches:
		return fmt.Sprintf("needs a group size from %d, the ranks, to %d, the micro-batches, not %d", sh.Ranks, sh.Microbatches, sh.Group)
	case last != 0 && last < sh.Ranks:
		return fmt.Sprintf("refuses %d micro-batches in groups of %d: the last group has %d, fewer than the %d ranks",
			sh.Microbatches, sh.Group, last, sh.Ranks)
	}
	return ""
}

func megatronCombined(sh Shape) string {
	if sh.Ranks == 1 && sh.Chunks == 1 {
		return ""
	}
	return megatronGroups(sh)
}

// Has reports whether the framework has code of its own for a kind.
func (f Framework) Has(kind Kind) bool { return builtIn[f][kind] != nil }

// Accepts returns nil if the framework's own code for a kind runs it at a size, and otherwise
// a *Refusal, or Build's error for a shape that the kind cannot have. A Group of 0 is the size
// that Build picks. PyTorch can load from a file most of what it refuses here: see Runs.
func (f Framework) Accepts(kind Kind, shape Shape) error {
	fam, refuses := kind.family(), builtIn[f][kind]
	full, err := fam.resolve(kind, shape)
	if err != nil {
		return err
	}
	if refuses == nil {
		return &Refusal{Framework: f, Reason: fmt.Sprintf("has no %s schedule", kind)}
	}
	reason := refuses(full)
	if reason == "" {
		return nil
	}
	r := &Refusal{Framework: f, Reason: reason}
	// Past p² micro-batches more, the rules only repeat themselves.
	reach := full.Microbatches + min(full.Ranks*full.Ranks, MaxRanks) + 2*full.Ranks + shape.Group
	r.Microbatches = nearest(full.Microbatches, reach, func(m int) bool {
		sh, err := fam.resolve(kind, Shape{full.Ranks, full.Chunks, m, shape.Group})
		return err == nil && refuses(sh) == ""
	})
	if fam.grouped {
		r.Groups = nearest(full.Group, full.Microbatches, func(g int) bool {
			return refuses(Shape{full.Ranks, full.Chunks, full.Microbatches, g}) == ""
		})
	}
	return r
}

// Runs returns nil if the framework can run an order, and otherwise a *Refusal. For PyTorch
// the question is whether it loads the order as a CSV: for one that ReadCSV read, as it was
// written. The others have no such way in, so the order must be that of a kind they accept.
// The order must have passed Check.
func (f Framework) Runs(s *Schedule) error {
	if f == PyTorch {
		if reason := torchFault(s); reason != "" {
			return &Refusal{Framework: f, Reason: reason}
		}
		return nil
	}
	kind, shape := s.Kind, s.Shape()
	if kind == "" {
		kind, shape = s.Recognize()
	}
	if kind == "" {
		return &Refusal{Framework: f, Reason: "runs only its own kinds of schedule, and this order is none of them"}
	}
	err := f.Accepts(kind, shape)
	if err != nil && !errors.As(err, new(*Refusal)) {
		return &Refusal{Framework: f, Reason: "refuses it: " + err.Error()}
	}
	return err
}

// torchFault returns why PyTorch's runtime fails on a sound order, or "".
func torchFault(s *Schedule) string {
	home := slices.Repeat([]int{-1}, s.Stages)
	for r, order := range s.Ranks {
		for _, a := range order {
			if other := home[a.Stage]; other >= 0 && other != r {
				return fmt.Sprintf("keeps each stage on one rank, and stage %d is on ranks %d and %d", a.Stage, other, r)
			}
			home[a.Stage] = r
		}
	}
	due := Work{Forward, int32(s.Stages - 1), 0}
	for _, a := range s.Ranks[home[due.Stage]] {
		if a.Work == due {
			due.Microbatch++
		} else if a.Phase == Forward && a.Stage == due.Stage {
			return fmt.Sprintf("stores losses as they arrive, so the last stage must run its forwards in order, and %v comes before %v", a.Work, due)
		}
	}
	return s.file.torchFault()
}

// Recognize returns the first kind with a fixed order that equals s action for action,
// and the shape at which it does. The kind is empty if there is none.
func (s *Schedule) Recognize() (Kind, Shape) {
	shape := s.Shape()
	if len(s.Ranks) == 0 {
		return "", shape
	}
	// The first group is the forwards that rank 0 runs before it turns to another stage.
	shape.Group = 0
	if shape.Chunks > 1 {
		shape.Group = max(slices.IndexFunc(s.Ranks[0], func(a Action) bool { return a.Stage != 0 }), 0)
	}
	for _, f := range families {
		if f.kind == InterleavedZB && shape.Chunks == 1 {
			continue // better known as ZB-H1
		}
		sh, err := f.resolve(f.kind, shape)
		if err == nil && f.order != nil && slices.Equal(f.order(sh, 0), s.Ranks[0]) &&
			slices.EqualFunc(f.fixed(sh).Ranks, s.Ranks, slices.Equal) {
			return f.kind, sh
		}
	}
	return "", s.Shape()
}
