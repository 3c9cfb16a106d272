// Package palette holds the colours that the terminal, the SVG and the page share.
package palette

import (
	"fmt"

	"github.com/charmbracelet/x/ansi"

	"github.com/pipec-dev/pipec/traces"
)

// Colour is an index into a terminal's 256 colours, on a dark and on a light background, and one of its 16 basic ones.
type Colour struct{ Dark, Light, Basic uint8 }

// Hex returns the colour for CSS.
func (c Colour) Hex() string {
	r, g, b, _ := ansi.IndexedColor(c.Light).RGBA()
	return fmt.Sprintf("#%02x%02x%02x", r>>8, g>>8, b>>8)
}

// The fills are mid-tones: they show on either background and carry black text.
// The second shade of a phase marks every second stage of a rank.
var (
	Forward  = [2]Colour{{75, 75, 12}, {32, 32, 4}}
	Backward = [2]Colour{{114, 114, 10}, {35, 35, 2}} // also dx
	Dw       = [2]Colour{{186, 185, 11}, {142, 142, 3}}
	Woven    = [2]Colour{{141, 141, 13}, {98, 98, 5}}

	Recompute = Colour{80, 80, 14}
	Update    = Colour{175, 175, 6}
	Kernel    = Colour{110, 110, 12} // compute of no known phase
	Host      = Colour{248, 247, 7}
	Memory    = Colour{66, 109, 6}
	Exposed   = Colour{209, 166, 1}
	Critical  = Colour{203, 203, 9}
	Found     = Colour{220, 214, 11} // what a search or a filter lights up
)

// Traffic colours transfers.
var Traffic = [...]Colour{
	traces.NoTraffic: {215, 215, 3}, traces.TP: {215, 215, 3}, traces.CP: {180, 180, 11}, traces.EP: {209, 209, 9},
	traces.PP: {211, 211, 13}, traces.DP: {173, 173, 1}, traces.Swap: {109, 109, 6},
}

// Phases gives each phase its two shades.
var Phases = [...][2]Colour{
	traces.Other: {Kernel, Kernel}, traces.Forward: Forward, traces.Backward: Backward, traces.Dx: Backward,
	traces.Dw: Dw, traces.Recompute: {Recompute, Recompute}, traces.Update: {Update, Update},
}

// Classes colours memory by what it holds.
var Classes = [...]Colour{
	traces.Activations: Memory, traces.Weights: {61, 61, 4}, traces.Gradients: {137, 137, 3}, traces.Optimizer: {132, 132, 5}, traces.Workspace: {244, 244, 7},
}
