package analyze

import (
	"fmt"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/measure/lift"
	"github.com/pipec-dev/pipec/internal/measure/peers"
	"github.com/pipec-dev/pipec/traces"
)

// lastToCollectives finds the rank that nearly always comes last to the collectives of its stage. Inside a
// tensor-parallel group, or with no pipeline, only that shows a slow device: the others' actions wait with it.
func (r *Report) lastToCollectives(t *traces.Timeline, waits peers.Waits) (late lift.Late, found bool) {
	type arrivals struct {
		all, last int
		caused    time.Duration
	}
	ranks, waiters := make([]arrivals, len(t.Ranks)), map[[2]uint16]time.Duration{}
	awaited := map[traces.Ref]bool{}
	for ref, w := range waits {
		if w.For == traces.None || t.Ops[t.Span(ref).Op].Traffic == traces.PP || !sameStage(&t.Ranks[ref.Rank], &t.Ranks[w.For.Rank]) {
			continue
		}
		if w.Until-w.From < peers.Together {
			continue
		}
		ranks[ref.Rank].all++
		if !awaited[w.For] {
			awaited[w.For] = true
			ranks[w.For.Rank].all++
			ranks[w.For.Rank].last++
		}
		pair := [2]uint16{w.For.Rank, ref.Rank}
		waiters[pair] += w.Until - w.From
		ranks[w.For.Rank].caused = max(ranks[w.For.Rank].caused, waiters[pair])
	}
	most := t.Step / 100
	for i, a := range ranks {
		if a.all < lift.LeastSamples || float64(a.last) < lift.Always*float64(a.all) || a.caused <= most {
			continue
		}
		var waiter int
		for waiters[[2]uint16{uint16(i), uint16(waiter)}] != a.caused {
			waiter++
		}
		own, other := r.Ranks[i], r.Ranks[waiter]
		if max(own.Compute-other.Compute, own.Idle-other.Idle) < a.caused.Seconds()/2 {
			continue // it only passes on a delay from elsewhere
		}
		late = lift.Late{Cause: lift.SlowDevice, Ranks: []int{own.Rank}, Excess: own.Compute/max(other.Compute, 1e-9) - 1}
		why := fmt.Sprintf("Its kernels take %s longer: check that device.", units.Percent(late.Excess))
		if own.Idle-other.Idle > own.Compute-other.Compute {
			late.Cause, late.Excess = lift.SlowHost, own.Idle/max(other.Idle, 1e-9)-1
			why = fmt.Sprintf("It stands %s longer with no kernel to run: check its host.", units.Seconds(own.Idle-other.Idle))
		}
		late.Text = fmt.Sprintf("Rank %d is always late: it comes last to %d of the %d collectives in which anyone waits, and rank %d waits %s for it. %s",
			own.Rank, a.last, a.all, other.Rank, units.Duration(a.caused), why)
		most, found = a.caused, true
	}
	named := slices.ContainsFunc(r.Late, func(l lift.Late) bool { return slices.Equal(l.Ranks, late.Ranks) })
	return late, found && !named
}

func sameStage(a, b *traces.Rank) bool {
	return len(a.Actions) == 0 || len(b.Actions) == 0 || a.Actions[0].Stage == b.Actions[0].Stage
}
