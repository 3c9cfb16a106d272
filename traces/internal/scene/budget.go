package scene

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/traces"
)

// DefaultLimit is the size of JSON that Perfetto still opens in seconds.
const DefaultLimit = 100_000_000

const forever = time.Duration(math.MaxInt64)

// fit keeps as much of the scene as fits in limit bytes of JSON. It gives up the ops'
// details first, then the ops outside the middle of the step, and last the actions there.
func (s *Scene) fit(limit int) {
	s.limit, s.outline = limit, window{0, forever}
	b := s.price()
	s.Spare = s.reserve()
	room := limit - s.Spare - b.fixed
	outline, ops := b.outline.sum(), b.ops.sum()
	switch {
	case outline+ops+b.details <= room:
		s.ops, s.details = s.outline, true
		s.Spare += room - outline - ops - b.details
	case outline+ops <= room:
		s.ops = s.outline
		s.Spare += room - outline - ops
	case outline <= room:
		s.ops = b.ops.middle(room-outline, b.bin)
		s.Note = fmt.Sprintf("it shows single ops only from %s to %s, and actions elsewhere",
			units.Duration(s.ops.from), units.Duration(s.ops.to))
	default:
		s.outline = b.outline.middle(room, b.bin)
		s.Note = fmt.Sprintf("it shows only actions, and only from %s to %s",
			units.Duration(s.outline.from), units.Duration(s.outline.to))
	}
	s.pruneArrows()
}

// reserve returns the bytes to keep for the packed timeline. A simulated span
// and its tensor pack into about 3 bytes, and a measured span into about 10.
func (s *Scene) reserve() int {
	n := 64 * len(s.Ops)
	for _, r := range s.Ranks {
		n += 4*len(r.Tensors) + 500
		for _, l := range r.Lanes {
			n += 12 * len(l.Spans)
		}
	}
	return min(n, s.limit/5*2)
}

// Upper bounds on the JSON of each kind of event, without its names and numbers.
const (
	eventBytes   = len(`,_{"ph":"X","pid":,"tid":,"ts":,"dur":,"name":""}`)
	argBytes     = len(`"":"",`)
	argsBytes    = len(`,"cat":"","args":{}`)
	tipBytes     = len(`,_{"ph":"f","bp":"e","pid":,"tid":,"ts":,"id":1234567890,"cat":"pp","name":"pp"}`)
	counterBytes = len(`,_{"ph":"C","pid":65535,"ts":123456789012.123,"name":"memory","args":{"activations":1234567890123}}`)
	threadBytes  = 220 // its name and its place in the order
)

// bill is the size of a scene's JSON.
type bill struct {
	fixed, details int
	outline, ops   histogram
	bin            time.Duration
}

// histogram is bytes by the time at which their events start.
type histogram [4096]int

func (h *histogram) sum() (n int) {
	for _, bytes := range h {
		n += bytes
	}
	return n
}

// middle returns the widest window about the middle whose events fit in room.
func (h *histogram) middle(room int, bin time.Duration) window {
	from, to := len(h)/2, len(h)/2
	for ; from > 0 && h[from-1]+h[to] <= room; from, to = from-1, to+1 {
		room -= h[from-1] + h[to]
	}
	return window{time.Duration(from) * bin, time.Duration(to) * bin}
}

func (s *Scene) price() *bill {
	end := s.end()
	b := &bill{bin: end/time.Duration(len(histogram{})) + 1, fixed: 1000}
	labels, details := make([]int, len(s.Ops)), make([]int, len(s.Ops))
	var sl Slice
	s.details = true
	for i := range s.Ops {
		s.op(&sl, &traces.Span{Op: int32(i), Microbatch: math.MaxInt32})
		labels[i], details[i] = quotedBytes(s.Labels[i]), detailBytes(&sl)
	}
	s.details = false
	for rank, p := range s.Processes {
		b.fixed += threadBytes + quotedBytes(p.Name) + s.counterBytes(rank)
		for _, th := range append(slices.Clip(p.Threads), p.overview) {
			place := digits(int64(p.ID)) + digits(int64(th.ID)) + timeBytes(end)
			b.fixed += threadBytes + quotedBytes(th.Name)
			for _, tip := range th.tips {
				b.outline[tip.At/b.bin] += tipBytes + place
			}
			(&Thread{Scene: s, summary: th.summary, actions: th.actions, bubbles: th.bubbles}).Draw(func(sl *Slice) {
				b.outline[sl.Start/b.bin] += eventBytes + place + lengthBytes(sl.End-sl.Start) + len(sl.Name) + detailBytes(sl)
			})
			for j := range th.boxes {
				x := &th.boxes[j]
				b.ops[x.start/b.bin] += eventBytes + place + lengthBytes(x.end-x.start) + len(`dx/s,"cat":"overview"`) + max(digits(int64(x.work.Stage))+digits(int64(x.work.Microbatch)), len("exposed other")-len("dx/s"))
			}
			for j := range th.spans {
				span, h := &th.spans[j], &b.ops
				if s.inOutline(&th, j) {
					h = &b.outline
				}
				h[span.Start/b.bin] += eventBytes + place + lengthBytes(span.End-span.Start) + labels[span.Op]
				b.details += details[span.Op]
			}
		}
	}
	return b
}

// counterBytes bounds a rank's counters. Only a class with more than resident tensors changes often.
func (s *Scene) counterBytes(rank int) int {
	r := &s.Ranks[rank]
	changes := [len(Counters)]int{Total: 2 * len(r.Tensors), Capacity: 1}
	for i := range r.Tensors {
		changes[r.Tensors[i].Class] += 2
	}
	total := 0
	for _, n := range changes {
		total += min(n, s.samplesPerRank()+1) * counterBytes
	}
	return total
}

// end returns the last moment of the timeline.
func (s *Scene) end() (end time.Duration) {
	for _, r := range s.Ranks {
		end = max(end, r.Begin+s.Step)
		for _, l := range r.Lanes {
			if n := len(l.Spans); n > 0 {
				end = max(end, l.Spans[n-1].End)
			}
		}
		if n := len(r.Actions); n > 0 {
			end = max(end, r.Actions[n-1].End)
		}
	}
	return end
}

func detailBytes(sl *Slice) int {
	n := argsBytes + quotedBytes(sl.Category)
	for _, a := range sl.Args {
		n += argBytes + len(a.Key) + max(quotedBytes(a.Text), digits(a.Number))
	}
	return n
}

// quotedBytes is the length of printable text inside a JSON string.
func quotedBytes(s string) int { return len(s) + strings.Count(s, `"`) + strings.Count(s, `\`) }

func timeBytes(d time.Duration) int { return digits(int64(d/time.Microsecond)) + len(".000") }

// Truncates reports whether Perfetto v47 would read a length a nanosecond short, and so end an action
// before its last op. It multiplies microseconds by 1000 as a double, and drops the fraction.
func Truncates(d time.Duration) bool { return time.Duration(float64(d)/1000*1000) < d }

func lengthBytes(d time.Duration) int {
	if Truncates(d) {
		return len("0.0012345678901234567")
	}
	return timeBytes(d)
}

func digits(n int64) int {
	count := 1
	for ; n >= 10; n /= 10 {
		count++
	}
	return count
}
