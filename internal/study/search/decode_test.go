package search

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/passes/decode"
)

// More key heads make a larger cache and cost training little. A wider MLP does the opposite.
func TestTheDecodeFrontIsThatOfEveryCandidate(t *testing.T) {
	job := tiny(t, testenv.FrozenDevice(), "decode={context: 8192, batch: 64}", "passes.balance=even", "model.layers=4")
	vary := axes(t, "model.kv_heads=1,4,8,32", "model.ffn=4096,14336", "model.window=0,1024")
	r := run(t, job, Options{Vary: append(vary, axes(t, "training.seq=2048")...), Where: where(t, "params.total>=0.65e9")})
	var all, want, got [][2]float64
	for i := range r.search.space.size() {
		candidate := must(r.search.space.job(i))(t)
		if candidate.Model.Params().Total >= 0.65e9 {
			step := must(passes.Compile(candidate))(t).Timeline.Step
			all = append(all, [2]float64{float64(candidate.StepTokens()) / step.Seconds(), must(decode.Run(candidate))(t).Rate})
		}
	}
	for _, a := range all {
		if !slices.ContainsFunc(all, func(b [2]float64) bool { return b != a && b[0] >= a[0] && b[1] >= a[1] }) {
			want = append(want, a)
		}
	}
	for _, row := range r.DecodeFront {
		got = append(got, [2]float64{row.TokensPerS, row.Decode.TokensPerSPerDevice})
	}
	slices.SortFunc(want, func(a, b [2]float64) int { return int(b[0] - a[0]) })
	if !slices.Equal(got, want) || len(want) < 2 {
		t.Errorf("the front is %v, want %v", got, want)
	}
	if !strings.Contains(written(t, r, (*Result).writeSVG), "model.kv_heads=1") || !strings.Contains(written(t, r, (*Result).writeCSV), "decode_fits") {
		t.Error("the plot or the CSV lacks decoding")
	}
}

func TestWhereTestsDecoding(t *testing.T) {
	job, vary := tiny(t, testenv.FrozenDevice(), "decode={context: 128k, batch: 16}"), axes(t, "model.kv_heads=1,8,32")
	// A token's cache is 5 layers × 2 × 128 × 2 bytes for each key head, and 32 of them need 160 GiB.
	for test, want := range map[string]int{
		"decode.kv_bytes_per_token<=2560": 1, "decode.kv_bytes_per_token<=20KiB": 2, "decode.fits=true": 2, "decode.fits=false": 1,
		"decode.max_batch>=100": 1, "decode.token_time_s<10ms": 1, "decode.tokens_per_s_per_device>0": 3,
	} {
		if r := run(t, job, Options{Vary: vary, Where: where(t, test)}); len(r.Results) != want {
			t.Errorf("%s leaves %d, want %d", test, len(r.Results), want)
		}
	}
	for want, o := range map[string]Options{"no decode section": {Vary: vary}, "in a plan search": {}} {
		o.Where = where(t, "decode.fits=true")
		if _, err := Run(t.Context(), tiny(t), o); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
