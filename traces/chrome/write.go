// Package chrome writes a timeline in the Trace Event JSON format, which Perfetto and
// chrome://tracing open, and reads it back. The first process, "pipeline", has a row of
// actions for each rank. After it, a rank is a process and a lane is a thread.
//
// Beside the events for the viewer, the file holds the timeline itself in packed form,
// with the causes and tensors that events have no room for. Read restores it from that.
package chrome

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/scene"
)

// Options adjusts what Write writes.
type Options struct {
	// MaxBytes is the size that the file stays under: 100 MB if 0. To do so Write leaves out the
	// ops' shapes and sizes, then the ops outside the middle of the step, and last the actions there.
	MaxBytes int
}

// Write writes a timeline. If ops had to be left out, note says which.
func Write(w io.Writer, t *traces.Timeline, opts Options) (note string, err error) {
	show, note := layOut(opts, t)
	head, err := pack(t, note, show.Scenes[0].Spare)
	if err != nil {
		return "", err
	}
	return note, writeShow(w, head, show)
}

// WritePair writes two timelines on one time axis, for a viewer to compare. Read refuses the file.
func WritePair(w io.Writer, a, b *traces.Timeline, opts Options) (note string, err error) {
	show, note := layOut(opts, a, b)
	return note, writeShow(w, fmt.Appendf(nil, `{"pipec":{"format":%d,"pair":true}`, format), show)
}

func layOut(opts Options, timelines ...*traces.Timeline) (show *scene.Show, note string) {
	limit := cmp.Or(opts.MaxBytes, scene.DefaultLimit)
	show = scene.New(scene.Options{Limit: limit}, timelines...)
	if show.Note != "" {
		note = fmt.Sprintf("to stay under %g MB, %s", float64(limit)/1e6, show.Note)
	}
	return show, note
}

func writeShow(w io.Writer, head []byte, show *scene.Show) error {
	if _, err := w.Write(append(head, `,`+"\n"+`"displayTimeUnit":"ms","traceEvents":[`...)); err != nil {
		return err
	}
	names := map[*scene.Scene][]string{}
	for _, s := range show.Scenes {
		for _, label := range s.Labels {
			names[s] = append(names[s], string(appendString([]byte(`,"name":`), label)))
		}
	}
	err := show.Stream(w, func(i int, k *scene.Sink) { writeProcess(show.Processes[i], i, names, k) })
	if err == nil {
		_, err = io.WriteString(w, "\n]}\n")
	}
	return err
}

func writeProcess(p *scene.Process, index int, labels map[*scene.Scene][]string, k *scene.Sink) {
	pid := `"pid":` + strconv.Itoa(p.ID)
	if index > 0 {
		k.Buf = append(k.Buf, ',')
	}
	k.Buf = appendMetadata(k.Buf, "process", pid, p.Name, index)
	for i := range p.Threads {
		th := &p.Threads[i]
		place := pid + `,"tid":` + strconv.Itoa(th.ID)
		k.Buf = appendMetadata(append(k.Buf, ','), "thread", place, th.Name, i)
		open := ",\n" + `{"ph":"X",` + place + `,"ts":`
		var tips []scene.Tip
		names := labels[th.Scene]
		th.Draw(func(sl *scene.Slice) {
			k.Buf = appendSlice(append(k.Buf, open...), sl, names)
			tips = append(tips, sl.Tips...)
			k.Spill()
		})
		// An arrow binds to a slice only if that came before it in the file.
		for _, tip := range tips {
			k.Buf = appendTip(k.Buf, place, tip)
			k.Spill()
		}
	}
	for _, m := range p.Memory() {
		b := append(append(append(k.Buf, ",\n"+`{"ph":"C",`...), pid...), `,"ts":`...)
		b = append(appendTime(b, m.At), `,"name":"memory","args":{"`...)
		b = append(append(b, scene.Counters[m.Counter]...), `":`...)
		k.Buf = append(strconv.AppendInt(b, m.Bytes, 10), "}}"...)
		k.Spill()
	}
}

func appendMetadata(b []byte, of, place, name string, index int) []byte {
	open, mark := "\n"+`{"ph":"M",`+place+`,"name":"`+of, ""
	if of == "process" && index == 0 {
		mark = `"pipec":1,` // see IsOwn
	}
	b = appendString(append(b, open+`_name","args":{`+mark+`"name":`...), name)
	return append(b, "}},"+open+`_sort_index","args":{"sort_index":`+strconv.Itoa(index)+"}}"...)
}

func appendSlice(b []byte, sl *scene.Slice, names []string) []byte {
	b = append(appendTime(b, sl.Start), `,"dur":`...)
	b = appendLength(b, sl.End-sl.Start)
	if sl.Op >= 0 {
		b = append(b, names[sl.Op]...)
	} else {
		b = appendString(append(b, `,"name":`...), sl.Name)
	}
	if sl.Category != "" {
		b = appendString(append(b, `,"cat":`...), sl.Category)
	}
	if len(sl.Args) > 0 {
		b = append(b, `,"args":{`...)
		for _, a := range sl.Args {
			b = append(append(append(b, '"'), a.Key...), `":`...)
			if a.Text != "" {
				b = appendString(b, a.Text)
			} else {
				b = strconv.AppendInt(b, a.Number, 10)
			}
			b = append(b, ',')
		}
		b[len(b)-1] = '}'
	}
	return append(b, '}')
}

func appendTip(b []byte, place string, tip scene.Tip) []byte {
	if tip.Head {
		b = append(b, ",\n"+`{"ph":"f","bp":"e",`...)
	} else {
		b = append(b, ",\n"+`{"ph":"s",`...)
	}
	b = appendTime(append(append(b, place...), `,"ts":`...), tip.At)
	b = strconv.AppendInt(append(b, `,"id":`...), int64(tip.Arrow), 10)
	return append(b, `,"cat":"pp","name":"pp"}`...)
}

// appendTime writes microseconds without rounding, which could make slices overlap.
func appendTime(b []byte, d time.Duration) []byte {
	b = strconv.AppendUint(b, uint64(d/1000), 10)
	if ns := uint(d % 1000); ns != 0 {
		b = append(b, '.', byte('0'+ns/100), byte('0'+ns/10%10), byte('0'+ns%10))
	}
	return b
}

// appendLength writes a length that comes back whole even if it is truncated to nanoseconds.
func appendLength(b []byte, d time.Duration) []byte {
	if scene.Truncates(d) {
		return strconv.AppendFloat(b, math.Nextafter(float64(d)/1000, math.MaxFloat64), 'f', -1, 64)
	}
	return appendTime(b, d)
}

var escaper = strings.NewReplacer(`"`, `\"`, `\`, `\\`)

// appendString quotes printable text, as all of a scene's is.
func appendString(b []byte, s string) []byte {
	return append(append(append(b, '"'), escaper.Replace(s)...), '"')
}
