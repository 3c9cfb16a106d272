package chart

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/traces"
)

// The indexes must agree with a plain pass, also where spans come in bursts or take no time.
func TestBusyTimeAgainstAPlainPass(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		var list []traces.Span
		var now time.Duration
		for range rng.IntN(100) {
			start := now + time.Duration(rng.IntN(2)*rng.IntN(1<<rng.IntN(12)))
			now = start + time.Duration(rng.IntN(20))
			list = append(list, traces.Span{Start: start, End: now})
		}
		s := newSpans(nil, traces.Compute, list)
		for range 50 {
			at := time.Duration(rng.Int64N(int64(now) + 10))
			var want time.Duration
			for _, span := range list {
				want += max(min(span.End, at)-span.Start, 0)
			}
			if got := s.busyUntil(seek(s, 0, at), at); got != want {
				t.Fatalf("busy for %v until %v, not %v, in %v", got, at, want, list)
			}
		}
	}
}

func TestOverlappingStreamsCountOnce(t *testing.T) {
	merged := merge([][]traces.Span{{{Start: 0, End: 10}, {Start: 20, End: 30}}, {{Start: 2, End: 4}, {Start: 8, End: 14}}})
	if got := newSpans(nil, traces.Compute, merged).busy; got != 24 {
		t.Errorf("busy for %v in %v", got, merged)
	}
}

func TestShortName(t *testing.T) {
	for name, want := range map[string]string{
		"layer3/moe/experts/up":                               "layer3/moe/experts/up",
		"void at::(anonymous namespace)::fill<4, float>(int)": "at::fill",
		"ncclKernel_AllReduce(ncclDevComm*)":                  "ncclKernel_AllReduce",
		"Memcpy DtoH (Device -> Pinned)":                      "Memcpy DtoH (Device -> Pinned)",
	} {
		if got := ShortName(name); got != want {
			t.Errorf("%q became %q", name, got)
		}
	}
}
