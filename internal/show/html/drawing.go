package html

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/pipec-dev/pipec/internal/show/palette"
	"github.com/pipec-dev/pipec/traces"
)

// These keep the page under 5 MB, and quick to open.
const (
	maxPacked   = 4_600_000 // bytes
	maxSpans    = 2_000_000 // above which single ops are not tried
	maxRanks    = 128
	outlineBins = 4000 // across the step, where single ops are left out
	memoryBins  = 1000
)

// drawing is what timeline.js draws.
type drawing struct {
	End       time.Duration `json:"end"`
	Runs      []*drawnRun   `json:"runs"`
	Classes   []swatch      `json:"classes"` // of memory, from the bottom up
	Legend    []swatch      `json:"legend"`
	Highlight string        `json:"highlight"`

	Packed string `json:"-"` // the above, as JSON, gzip and then base64
}

type swatch struct {
	Name  string   `json:"name"`
	Fills []string `json:"fills"` // its shades
}

type drawnRun struct {
	Name        string      `json:"name"`
	Letter      string      `json:"letter"`
	Ranks       []drawnRank `json:"ranks"`
	Things      []thing     `json:"things"`
	Shown       int         `json:"shown"`        // the rank whose memory is drawn
	MemoryScale int64       `json:"memory_scale"` // MiB, as are all sizes
}

type drawnRank struct {
	Name     string      `json:"name"`
	Actions  *track      `json:"actions"`
	Waits    *track      `json:"waits"`
	Lanes    []drawnLane `json:"lanes"`
	Memory   [][]int64   `json:"memory"` // by class, at the fullest moment of each of equal stretches
	Peak     int64       `json:"peak"`
	Capacity int64       `json:"capacity"`
}

type drawnLane struct {
	Name  string `json:"name"`
	Track *track `json:"track"`
}

// thing is what the items of a track are instances of: an op, a kind of action, or a wait.
type thing struct {
	Name    string      `json:"name,omitempty"`
	Short   string      `json:"short,omitempty"`   // for a box too narrow for the name
	Letters []string    `json:"letters,omitempty"` // of an action, each to be followed by its micro-batch
	Fill    string      `json:"fill,omitempty"`
	Facts   [][2]string `json:"facts"`
	Story   string      `json:"story,omitempty"`
	Bubble  bool        `json:"bubble,omitempty"`
	Origin  []int64     `json:"origin,omitempty"` // a rank and a time
}

// track is items in order of time. It holds differences from the item before, which repeat and so compress well.
type track struct {
	Gap        []time.Duration `json:"gap"`
	Length     []time.Duration `json:"length"`
	Thing      []int           `json:"thing"`
	Microbatch []int32         `json:"microbatch"`
	Behind     []int32         `json:"behind,omitempty"` // of actions: how far a woven backward's micro-batch is behind

	end        time.Duration
	thing      int
	microbatch int32
}

func newTrack() *track {
	return &track{Gap: []time.Duration{}, Length: []time.Duration{}, Thing: []int{}, Microbatch: []int32{}}
}

// add cuts off what overlaps the item before.
func (k *track) add(start, end time.Duration, thing int, microbatch int32) {
	start = max(start, k.end)
	end = max(end, start)
	k.Gap, k.Length = append(k.Gap, start-k.end), append(k.Length, end-start)
	k.Thing, k.Microbatch = append(k.Thing, thing-k.thing), append(k.Microbatch, microbatch-k.microbatch)
	k.end, k.thing, k.microbatch = end, thing, microbatch
}

// stack is the classes of memory as they are drawn: those that last go below those that change.
var stack = [...]traces.Class{traces.Weights, traces.Gradients, traces.Optimizer, traces.Workspace, traces.Activations}

// draw packs the runs with every op if they fit in limit bytes, and otherwise in outline. The notes say what it left out.
func draw(runs []*explained, limit int) (d *drawing, notes []string) {
	spans := 0
	for _, run := range runs {
		if n := len(run.Timeline.Ranks); n > maxRanks {
			notes = append(notes, fmt.Sprintf("Of %d ranks, an even sample of %d is drawn.", n, maxRanks))
		}
		for _, rank := range run.drawnRanks() {
			for _, lane := range run.Timeline.Ranks[rank].Lanes {
				spans += len(lane.Spans)
			}
		}
	}
	if spans <= maxSpans {
		d = pack(runs, 0)
		if len(d.Packed) <= limit {
			return d, notes
		}
	}
	for bins := outlineBins; ; bins /= 2 {
		d = pack(runs, bins)
		if len(d.Packed) <= limit || bins < 100 {
			return d, append(notes, "Single ops and the shortest waits are left out, to keep this file small. pipec view shows them all.")
		}
	}
}

// pack draws everything if bins is 0, and otherwise only what shows at that many pixels.
func pack(runs []*explained, bins int) *drawing {
	d := &drawing{Highlight: palette.Found.Hex()}
	for _, run := range runs {
		d.End = max(d.End, run.end())
	}
	for _, run := range runs {
		p := &painter{explained: run, drawing: d, known: map[any]int{}}
		if bins > 0 {
			p.least = d.End/time.Duration(bins) + 1
		}
		d.Runs = append(d.Runs, p.run())
	}
	for _, class := range stack {
		d.Classes = append(d.Classes, swatch{class.String(), []string{palette.Classes[class].Hex()}})
	}
	slices.SortStableFunc(d.Legend, func(a, b swatch) int { return strings.Count(a.Name, " ") - strings.Count(b.Name, " ") })
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	_ = json.NewEncoder(zip).Encode(d) // plain values, into memory
	_ = zip.Close()
	d.Packed = base64.URLEncoding.EncodeToString(zipped.Bytes()) // the template would escape the usual alphabet's +
	return d
}
