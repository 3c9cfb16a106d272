package weave

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/ir"
)

// pair is two chains of kernels and transfers, like a forward and a backward, with some dw ops.
func pair(random *rand.Rand) []Node {
	var nodes []Node
	cost := func() time.Duration { return time.Duration(10 + random.IntN(90)) }
	for chain := range 2 {
		var deps []int32
		for i := range 4 + random.IntN(2) {
			n := Node{Time: cost(), Deps: deps}
			if i%2 == 1 {
				n.Async, n.Lane = true, []ir.Lane{ir.IntraLane, ir.InterLane}[random.IntN(2)]
			}
			deps, nodes = []int32{int32(len(nodes))}, append(nodes, n)
			if chain == 1 && i == 2 {
				nodes = append(nodes, Node{Time: cost(), Deps: deps, Filler: true})
			}
		}
	}
	return nodes
}

// clock issues ops as a device does, and shares nothing with the scheduler.
type clock struct {
	now   time.Duration
	lanes [ir.Lanes]time.Duration
	ends  [16]time.Duration
}

func (c clock) issue(nodes []Node, i int32) (clock, bool) {
	n := nodes[i]
	start := max(c.now, c.lanes[n.Lane])
	for _, d := range n.Deps {
		if c.ends[d] == 0 {
			return c, false
		}
		start = max(start, c.ends[d])
	}
	c.ends[i], c.lanes[n.Lane] = start+n.Time, start+n.Time
	if !n.Async {
		c.now = c.ends[i]
	}
	return c, true
}

func shortest(nodes []Node, c clock, left int) time.Duration {
	if left == 0 {
		return slices.Max(c.ends[:])
	}
	best := time.Hour
	for i := range nodes {
		if next, ok := c.issue(nodes, int32(i)); ok && c.ends[i] == 0 {
			best = min(best, shortest(nodes, next, left-1))
		}
	}
	return best
}

func TestWithinTwoPercentOfEveryOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	worst := 0.0
	for range 200 {
		nodes := pair(random)
		order, length := Order(nodes, Effort)
		var c clock
		for _, i := range order {
			var ok bool
			if c, ok = c.issue(nodes, i); !ok {
				t.Fatalf("order %v issues %d before what it needs", order, i)
			}
		}
		if got := slices.Max(c.ends[:]); got != length || len(order) != len(nodes) {
			t.Fatalf("order %v of %d nodes takes %d, and is said to take %d", order, len(nodes), got, length)
		}
		worst = max(worst, float64(length)/float64(shortest(nodes, clock{}, len(nodes)))-1)
	}
	if t.Logf("at worst %.2f%% over the best order", 100*worst); worst > 0.02 {
		t.Fail()
	}
}
