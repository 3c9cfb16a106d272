package tui

import (
	"strings"
	"testing"

	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/exp/golden"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

func TestStill(t *testing.T) {
	for name, p := range map[string]pipeline{
		"boxes": {ranks: 4, microbatches: 6, layers: 2},
		"load":  {ranks: 8, microbatches: 48, layers: 2, slow: 6},
	} {
		t.Run(name, func(t *testing.T) { golden.RequireEqual(t, Still(p.timeline(), 100)) })
	}
}

func TestStillKeepsToItsWidth(t *testing.T) {
	timeline := pipeline{ranks: 5, microbatches: 7, layers: 1}.timeline()
	timeline.Ranks[1].Name = "盘古盘古盘古盘古盘古盘古盘古盘古盘古"
	for _, profile := range []colorprofile.Profile{colorprofile.NoTTY, colorprofile.ANSI, colorprofile.TrueColor} {
		for width := minWidth; width < 260; width += 7 {
			for line := range strings.Lines(still(timeline, width, paint.NewTheme(profile, false))) {
				if got := ansi.StringWidth(line); got > width {
					t.Fatalf("a line of %d cells at width %d: %q", got, width, line)
				}
			}
		}
	}
}

func TestStillSamplesManyRanks(t *testing.T) {
	got := Still(pipeline{ranks: 200, microbatches: 2, layers: 1}.timeline(), 100)
	for _, want := range []string{"\nrank 0 ", "\nrank 199 ", "64 of 200 ranks shown"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}
}

func TestPrintToAPipeIsPlain(t *testing.T) {
	t.Setenv("COLUMNS", "72")
	t.Setenv("CLICOLOR_FORCE", "")
	timeline := pipeline{ranks: 2, microbatches: 2, layers: 1}.timeline()
	timeline.Ranks[0].Name = "a\x1b[2Jb"
	var b strings.Builder
	if err := Print(&b, timeline); err != nil {
		t.Fatal(err)
	}
	if b.String() != Still(timeline, 72) || strings.Contains(b.String(), "\x1b") {
		t.Errorf("got %q", b.String())
	}
}

func TestComputeOutsideActionsIsNotIdle(t *testing.T) {
	timeline := &traces.Timeline{
		Measured: true, Step: 200, Ops: []traces.Op{{Name: "forward", Phase: traces.Forward}, {Name: "optimizer", Phase: traces.Update, Stage: -1}},
		Ranks: []traces.Rank{{
			Actions: []traces.Action{{End: 100, Work: traces.Work{Phase: traces.Forward}}},
			Lanes:   []traces.Lane{{Kind: traces.Compute, Spans: []traces.Span{{End: 100, Cause: traces.None}, {Start: 100, End: 200, Op: 1, Cause: traces.None}}}},
		}},
	}
	if got := Still(timeline, 80); !strings.Contains(got, strings.Repeat("U", 30)) || strings.Contains(got, "idle") {
		t.Errorf("got\n%s", got)
	}
}

func TestStillOfNothing(t *testing.T) {
	if got := Still(&traces.Timeline{}, 80); !strings.Contains(got, "empty") {
		t.Errorf("got %q", got)
	}
	if got := Still(&traces.Timeline{Ranks: []traces.Rank{{ID: 7}}}, 0); !strings.Contains(got, "rank 7 ···") {
		t.Errorf("got %q", got)
	}
}

// BenchmarkStill has the size of the Pangu job: 16 ranks and 800,000 spans.
func BenchmarkStill(b *testing.B) {
	timeline := pipeline{ranks: 16, microbatches: 128, layers: 65}.timeline()
	for b.Loop() {
		Still(timeline, 200)
	}
}
