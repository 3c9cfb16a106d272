package tui

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/exp/golden"
	"github.com/charmbracelet/x/exp/teatest/v2"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/tui/internal/paint"
)

func toyInput(microbatches int) Input {
	return Input{
		Name: "toy", Tokens: 4096 * float64(microbatches),
		Timeline: pipeline{ranks: 4, microbatches: microbatches, layers: 2, slow: 3}.timeline(),
		Settings: []Setting{
			{Key: "passes.schedule", Value: "auto", Chosen: "1f1b", Choices: []string{"auto", "gpipe", "1f1b"}},
			{Key: "microbatches", Value: strconv.Itoa(microbatches), Choices: []string{"4", "6", "12"}},
		},
	}
}

// toyViewer can change the number of micro-batches, and saves into a map.
func toyViewer(files map[string]string) Viewer {
	return Viewer{Inputs: []Input{toyInput(6)}, WhatIf: &WhatIf{
		Path: "toy-2.yaml",
		Compile: func(sets []string) (Input, error) {
			n, err := strconv.Atoi(strings.TrimPrefix(sets[len(sets)-1], "microbatches="))
			if err != nil {
				return Input{}, errors.New("the toy has one schedule\n  Keep 1f1b.")
			}
			return toyInput(n), nil
		},
		Save: func(sets []string, path string, overwrite bool) error {
			if _, ok := files[path]; ok && !overwrite {
				return fs.ErrExist
			}
			files[path] = strings.Join(sets, " ")
			return nil
		},
	}}
}

func started(tb testing.TB, v Viewer, keys string, width, height int) *model {
	tb.Helper()
	v.Keys = keys
	m, err := v.start(width, height)
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

func screen(m *model) string {
	m.theme = paint.NewTheme(colorprofile.NoTTY, false)
	return m.frame().Render(m.theme) + "\n"
}

func expect(t *testing.T, m *model, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if got := screen(m); !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}
}

func play(m *model, keys string) {
	for _, key := range parseKeys(keys) {
		m.settle(key)
	}
}

// program runs the viewer as a Bubble Tea program at 80×24.
func program(t *testing.T, v Viewer, profile colorprofile.Profile, keys string) *teatest.TestModel {
	tm := teatest.NewTestModel(t, started(t, v, "", 80, 24), teatest.WithInitialTermSize(80, 24),
		teatest.WithProgramOptions(tea.WithColorProfile(profile)))
	for _, key := range parseKeys(keys) {
		tm.Send(key)
	}
	return tm
}

func final(t *testing.T, tm *teatest.TestModel) *model {
	tm.Send(tea.KeyPressMsg{Code: 'c', Mod: tea.ModCtrl})
	return tm.FinalModel(t, teatest.WithFinalTimeout(20*time.Second)).(*model)
}

func TestFrames(t *testing.T) {
	for name, keys := range map[string]string{
		"start": "", "bubble": "b", "follow": "b enter enter", "origin": "b F", "lanes": "j l l space + +",
		"memory": "m j l", "peak": "A", "table": "t", "help": "?", "search": "/ b3 enter n", "picker": "s right",
		"causes": "y down", "compute": "C",
	} {
		t.Run(name, func(t *testing.T) {
			golden.RequireEqual(t, screen(final(t, program(t, toyViewer(nil), colorprofile.ASCII, keys))))
		})
	}
}

func TestFramesInColour(t *testing.T) {
	for name, keys := range map[string]string{"bubble": "b", "critical": "c"} {
		t.Run(name, func(t *testing.T) {
			m := final(t, program(t, toyViewer(nil), colorprofile.ANSI256, keys))
			m.theme = paint.NewTheme(colorprofile.ANSI256, false)
			golden.RequireEqual(t, m.View().Content)
		})
	}
}

func TestWhatIfCompilesInTheBackground(t *testing.T) {
	v, release := toyViewer(nil), make(chan bool)
	compile := v.WhatIf.Compile
	v.WhatIf.Compile = func(sets []string) (Input, error) { <-release; return compile(sets) }
	tm := program(t, v, colorprofile.ASCII, "u right enter b")
	await := func(s string) {
		teatest.WaitFor(t, tm.Output(), func(b []byte) bool { return strings.Contains(string(b), s) },
			teatest.WithDuration(20*time.Second), teatest.WithCheckInterval(5*time.Millisecond))
	}
	await("Bubble 1") // keys work while it compiles
	close(release)
	await("Tokens/s")
	golden.RequireEqual(t, screen(final(t, tm)))
}

func TestASlowCompileDoesNotReplaceALaterOne(t *testing.T) {
	m := started(t, toyViewer(nil), "", 80, 24)
	slow, quick := m.change("microbatches=4"), m.change("microbatches=12")
	m.settle(quick())
	m.settle(slow())
	expect(t, m, "B microbatches=12")
}

func TestFailureUndoAndSave(t *testing.T) {
	files := map[string]string{"toy-2.yaml": "mine"}
	m := started(t, toyViewer(files), "u right enter s right enter", 80, 24)
	expect(t, m, "Cannot run with passes.schedule=gpipe", "  Keep 1f1b.", "B microbatches=12")
	if play(m, "S enter enter"); files["toy-2.yaml"] != "mine" {
		t.Error("overwrote a file unasked")
	}
	if play(m, "S enter y"); files["toy-2.yaml"] != "microbatches=12" {
		t.Errorf("saved %q", files)
	}
	play(m, ": microbatches=4 enter U")
	expect(t, m, "B microbatches=12")
	if play(m, "U"); screen(m) != screen(started(t, toyViewer(nil), "", 80, 24)) {
		t.Errorf("undoing everything left\n%s", screen(m))
	}
}

func TestTwoInputsShareOneAxis(t *testing.T) {
	v := Viewer{Inputs: []Input{toyInput(6), toyInput(12)}}
	v.Inputs[1].Differences = func() string { return "twice the batch" }
	golden.RequireEqual(t, screen(started(t, v, "", 80, 24)))
	expect(t, started(t, v, "d", 80, 24), "twice the batch")
}

func TestBubblesComeLargestFirstAndAddUp(t *testing.T) {
	m := started(t, toyViewer(nil), "", 80, 24)
	var total, want time.Duration
	last := m.end()
	for range m.doc().why.Bubbles {
		play(m, "b")
		d := length(*m.selection().wait)
		if d > last {
			t.Fatalf("%v after %v", d, last)
		}
		total, last = total+d, d
	}
	for _, r := range m.doc().summary.Ranks {
		want += r.Bubble
	}
	if total != want {
		t.Errorf("the bubbles add up to %v, not %v", total, want)
	}
}

func TestFollowingEndsAtTheSlowStageAndEscReturns(t *testing.T) {
	m := started(t, Viewer{Inputs: []Input{toyInput(12)}}, "b", 80, 24)
	for w := m.pick.wait; w.Class != traces.Imbalance || w.Rank != 0; w = m.pick.wait {
		if play(m, "b"); *m.pick.wait == *w {
			t.Fatal("rank 0 has no bubble from imbalance")
		}
	}
	before, steps := screen(m), 0
	for ; !m.atOrigin() && steps < 1000; steps++ {
		play(m, "enter")
	}
	expect(t, m, "on rank 2", "The origin of rank 0's")
	if play(m, strings.Repeat("esc ", steps)); screen(m) != before {
		t.Errorf("Esc led to\n%s\nand not to\n%s", screen(m), before)
	}
}

func TestMouse(t *testing.T) {
	m := started(t, toyViewer(nil), "", 120, 30)
	action := m.doc().Timeline.Ranks[2].Actions[4]
	x := m.gutter() + m.window().Col((action.Start+action.End)/2)
	for range 3 { // what is under the pointer stays there
		m.settle(tea.MouseWheelMsg{X: x, Y: firstRow, Button: tea.MouseWheelUp})
	}
	m.settle(tea.MouseClickMsg{X: x, Y: firstRow + 2, Button: tea.MouseLeft})
	expect(t, m, action.String()+": ")
	start := m.start
	if m.settle(tea.MouseMotionMsg{X: x - 10, Y: firstRow + 2}); m.length > m.end()/3 || m.window().Col(start) > -10 {
		t.Errorf("the window is %v from %v after a zoom and a drag from %v", m.length, m.start, start)
	}
	m.settle(tea.MouseClickMsg{X: 2, Y: firstRow, Button: tea.MouseLeft})
	expect(t, m, "intra-node")
}

func TestCurveKeepsEveryPeak(t *testing.T) {
	d := started(t, toyViewer(nil), "", 80, 24).doc()
	rng := rand.New(rand.NewPCG(1, 2))
	moments, usage := d.Timeline.Ranks[1].MemoryCurve()
	for range 500 {
		from := time.Duration(rng.Int64N(int64(d.chart.End)))
		to := from + 1 + time.Duration(rng.Int64N(int64(d.chart.End/3)))
		want := d.Timeline.Ranks[1].MemoryAt(from)[0].Total()
		for i, at := range moments {
			if at >= from && at < to {
				want = max(want, usage[i].Total())
			}
		}
		if got := d.curve(1).most(from, to); got != want {
			t.Fatalf("from %v to %v: %d, not %d", from, to, got, want)
		}
	}
}

// hostile gives every name of an input control characters, markup and wide letters.
func hostile(in Input) Input {
	const name = "\x1b[2J\a\n<b>&盘古\u009b\xff"
	in.Name, in.Timeline.Notes = name, []string{name}
	for i := range in.Timeline.Ops {
		in.Timeline.Ops[i].Name += "/" + name
	}
	in.Timeline.Ranks[0].Name, in.Timeline.Ranks[0].Lanes[1].Name = name, name
	return in
}

func TestControlCharactersShowAsText(t *testing.T) {
	for _, keys := range []string{"", "o b enter", "e", "A", "i", "t"} {
		v := Viewer{Inputs: []Input{hostile(toyInput(6))}, Keys: keys}
		got := screen(started(t, v, keys, 120, 30))
		if !strings.Contains(got, `\x1b[2J`) || strings.ContainsAny(got, "\x1b\a\u009b") || strings.Count(got, "\n") != 30 {
			t.Errorf("after %q:\n%q", keys, got)
		}
		var svg strings.Builder
		if err := v.WriteSVG(&svg, 120, 30); err != nil {
			t.Fatal(err)
		}
		dec := xml.NewDecoder(strings.NewReader(svg.String()))
		var err error
		for err == nil {
			_, err = dec.Token()
		}
		if !errors.Is(err, io.EOF) || strings.Contains(svg.String(), "<b>") {
			t.Errorf("after %q the SVG is not sound: %v", keys, err)
		}
	}
}

// Random keys, clicks and sizes never panic, and never make a line wrap.
func TestRandomUse(t *testing.T) {
	var words []string
	for _, group := range keyTable() {
		for _, b := range group.bindings {
			words = append(words, b.Keys()...)
		}
	}
	words = slices.DeleteFunc(words, func(w string) bool { return w == "q" || w == "/" || w == ":" })
	words = append(words, "/mlp enter", "/2 enter", ":microbatches=3 enter", "y down enter", "+ + + + + + + + + + + +")
	bare := toyInput(3) // as a measured trace: no actions, memory or causes, and an empty rank
	for r := range bare.Timeline.Ranks {
		rank := &bare.Timeline.Ranks[r]
		rank.Actions, rank.Tensors = nil, nil
		for _, lane := range rank.Lanes {
			for i := range lane.Spans {
				lane.Spans[i].Cause = traces.None
			}
		}
	}
	bare.Steps = []Step{{1, 0, 1}, {2, 1, bare.Timeline.Step}}
	bare.Timeline.Ranks = append(bare.Timeline.Ranks, traces.Rank{ID: 4})
	viewers := []Viewer{toyViewer(map[string]string{}), {Inputs: []Input{hostile(toyInput(4)), bare}}}
	for seed := range uint64(8) {
		rng := rand.New(rand.NewPCG(seed, 0))
		m := started(t, viewers[seed%2], "", 80, 24)
		m.theme = paint.NewTheme(colorprofile.ASCII+colorprofile.Profile(seed%3), seed > 3)
		for range 300 {
			switch x, y := rng.IntN(150), rng.IntN(45); rng.IntN(12) {
			case 0:
				m.settle(tea.WindowSizeMsg{Width: x, Height: y})
			case 1:
				m.settle(tea.MouseClickMsg{X: x, Y: y, Button: tea.MouseLeft})
			default:
				play(m, words[rng.IntN(len(words))])
			}
			lines := strings.Split(m.View().Content, "\n")
			if len(lines) != max(m.height, 1) || slices.ContainsFunc(lines, func(l string) bool { return ansi.StringWidth(l) > m.width }) {
				t.Fatalf("seed %d: this is not %d×%d:\n%s", seed, m.width, m.height, m.View().Content)
			}
		}
	}
}

// BenchmarkFrame draws frames at places all over the step, with everything that costs time turned on in "all".
func BenchmarkFrame(b *testing.B) {
	for _, ops := range []int{50_000, 500_000, 5_000_000} {
		timeline := pipeline{ranks: 16, microbatches: ops / (16 * 2 * 3 * 50), layers: 50}.timeline()
		m := started(b, Viewer{Inputs: []Input{{Timeline: timeline}}}, "", 80, 24)
		for _, size := range []struct {
			width, height int
			keys          string
		}{{80, 24, ""}, {200, 50, ""}, {200, 50, "o m c"}} {
			m.settle(tea.WindowSizeMsg{Width: size.width, Height: size.height})
			play(m, size.keys)
			for _, length := range []time.Duration{m.end(), m.end() / 8, 4 * time.Second, 400 * time.Millisecond, 20 * time.Millisecond} {
				name := fmt.Sprintf("ops=%d/%dx%d/all=%t/window=%v", ops, size.width, size.height, size.keys != "", length.Round(10*time.Millisecond))
				b.Run(name, func(b *testing.B) {
					m.View()
					for i := 0; b.Loop(); i++ {
						m.setWindow(m.end()/97*time.Duration(i%97), length)
						m.point(m.start + m.length/2)
						m.View()
					}
				})
			}
		}
	}
}

func TestAMeasuredPathDoesNotCallItsGapsLatency(t *testing.T) {
	spans := []traces.Span{{End: 10, Cause: traces.None}, {Start: 30, End: 40, Cause: traces.None}}
	timeline := &traces.Timeline{
		Measured: true, Step: 40, Ops: []traces.Op{{Name: "kernel", Stage: -1}},
		Ranks: []traces.Rank{{Name: "rank 0", Devices: 1, Lanes: []traces.Lane{{Name: "stream", Kind: traces.Compute, Spans: spans}}}},
	}
	var b strings.Builder
	err := Viewer{Inputs: []Input{{Name: "trace", Timeline: timeline}}, Keys: "c"}.WriteText(&b, 80, 24)
	if err != nil || !strings.Contains(b.String(), "gaps between ops 50.0%") {
		t.Errorf("the error is %v, and the frame\n%s", err, &b)
	}
}
