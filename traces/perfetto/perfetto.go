// Package perfetto writes a timeline in Perfetto's own protobuf format. It holds the same
// slices, arrows and counters as the JSON of package chrome, in a fraction of the size,
// and its ops carry their arguments even where the JSON has no room for them.
package perfetto

import (
	"bytes"
	"io"
	"time"

	"github.com/klauspost/compress/zlib"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/internal/scene"
)

// Field numbers and values, from protos/perfetto/trace in github.com/google/perfetto.
const (
	tracePacket = 1

	packetTimestamp  = 8
	packetSequence   = 10
	packetEvent      = 11
	packetInterned   = 12
	packetFlags      = 13
	packetCompressed = 50
	packetTrack      = 60
	stateCleared     = 1
	needsState       = 2

	trackUUID         = 1
	trackName         = 2
	trackProcess      = 3
	trackThread       = 4
	trackParent       = 5
	trackCounter      = 8
	trackOrder        = 12
	trackProcessOrder = 19
	trackThreadOrder  = 20
	explicitOrder     = 1
	pid               = 1
	tid               = 2
	processIndex      = 3 // the order, for releases that do not read trackOrder
	threadName        = 5
	processName       = 6
	counterAxis       = 7
	counterUnit       = 3
	unitBytes         = 3

	eventArg        = 4
	eventType       = 9
	eventNameID     = 10
	eventTrack      = 11
	eventCategory   = 22
	eventName       = 23
	eventValue      = 30
	eventArrowStart = 47
	eventArrowEnd   = 48
	sliceBegin      = 1
	sliceEnd        = 2
	counter         = 4

	argNumber = 4
	argText   = 6
	argName   = 10

	internedName = 2
	internedID   = 1
	internedText = 2
)

// batchBytes keeps a compressed packet under the 512 KiB that Perfetto allows one.
const batchBytes = 256 << 10

// Write writes a timeline. If ops had to be left out, note says which.
func Write(w io.Writer, t *traces.Timeline) (note string, err error) { return write(w, t) }

// WritePair writes two timelines on one time axis, for a viewer to compare.
func WritePair(w io.Writer, a, b *traces.Timeline) (note string, err error) { return write(w, a, b) }

func write(w io.Writer, timelines ...*traces.Timeline) (note string, err error) {
	// The first packet, which is not compressed, shows who wrote the file. Its track asks for the processes in their order.
	root := message{}.number(trackUUID, 0).text(trackName, "pipec trace").number(trackProcessOrder, explicitOrder).number(trackThreadOrder, explicitOrder)
	if _, err := w.Write(message{}.nested(tracePacket, message{}.nested(packetTrack, root))); err != nil {
		return "", err
	}
	show := scene.New(scene.Options{Limit: scene.DefaultLimit, Details: true}, timelines...)
	return show.Note, show.Stream(w, func(i int, k *scene.Sink) {
		q := &sequence{id: uint64(i + 1), sink: k}
		q.zip, _ = zlib.NewWriterLevel(&q.zipped, zlib.BestSpeed) // fails only on an unknown level
		q.process(show.Processes[i], uint64(i))
		q.flush()
	})
}

// message is an encoded protobuf message.
type message []byte

func (m message) number(field protowire.Number, v uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), v)
}

func (m message) text(field protowire.Number, s string) message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), s)
}

func (m message) nested(field protowire.Number, inner message) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), inner)
}

// sequence is one process's packets. Names are interned for each sequence apart.
type sequence struct {
	scene *scene.Scene
	id    uint64
	sink  *scene.Sink
	named []bool // by op

	batch, packet, event, arg message
	zip                       *zlib.Writer
	zipped                    bytes.Buffer
}

func (q *sequence) process(p *scene.Process, index uint64) {
	// Threads take the small uuids, which every event repeats.
	process, id := q.id<<32, uint64(p.ID)
	q.send(message{}.number(packetFlags, stateCleared|needsState).nested(packetTrack,
		message{}.number(trackUUID, process).number(trackOrder, index).nested(trackProcess, message{}.number(pid, id).number(processIndex, index).text(processName, p.Name))))
	for i := range p.Threads {
		th := &p.Threads[i]
		thread := message{}.number(pid, id).number(tid, uint64(th.ID)).text(threadName, th.Name)
		q.send(message{}.nested(packetTrack, message{}.number(trackUUID, uint64(th.ID)).number(trackOrder, uint64(i)).nested(trackThread, thread)))
		if th.Scene != q.scene {
			q.scene, q.named = th.Scene, make([]bool, len(th.Scene.Labels))
		}
		q.thread(th)
	}
	var declared [len(scene.Counters)]bool
	for _, m := range p.Memory() {
		track := process + 1 + uint64(m.Counter)
		if !declared[m.Counter] {
			declared[m.Counter] = true
			// One axis for all of them draws each against the capacity.
			q.send(message{}.nested(packetTrack, message{}.number(trackUUID, track).number(trackParent, process).
				text(trackName, "memory "+scene.Counters[m.Counter]).nested(trackCounter, message{}.number(counterUnit, unitBytes).text(counterAxis, "memory"))))
		}
		q.event = q.event[:0].number(eventType, counter).number(eventTrack, track).number(eventValue, uint64(m.Bytes))
		q.send(q.stamped(m.At))
	}
}

// thread writes begins and ends in order of time, an end before a begin at the same moment.
func (q *sequence) thread(th *scene.Thread) {
	track := uint64(th.ID)
	parentEnd := time.Duration(-1)
	th.Draw(func(sl *scene.Slice) {
		if parentEnd >= 0 && parentEnd <= sl.Start {
			q.end(track, parentEnd)
			parentEnd = -1
		}
		q.begin(track, sl)
		if sl.Parent {
			parentEnd = sl.End
		} else {
			q.end(track, sl.End)
		}
	})
	if parentEnd >= 0 {
		q.end(track, parentEnd)
	}
}

func (q *sequence) begin(track uint64, sl *scene.Slice) {
	e := q.event[:0].number(eventType, sliceBegin).number(eventTrack, track)
	if sl.Op >= 0 {
		e = e.number(eventNameID, uint64(sl.Op)+1)
	} else {
		e = e.text(eventName, sl.Name)
	}
	if sl.Category != "" {
		e = e.text(eventCategory, sl.Category)
	}
	for _, a := range sl.Args {
		q.arg = q.arg[:0].text(argName, a.Key)
		if a.Text != "" {
			q.arg = q.arg.text(argText, a.Text)
		} else {
			q.arg = q.arg.number(argNumber, uint64(a.Number))
		}
		e = e.nested(eventArg, q.arg)
	}
	for _, tip := range sl.Tips {
		field := protowire.Number(eventArrowStart)
		if tip.Head {
			field = eventArrowEnd
		}
		e = protowire.AppendFixed64(protowire.AppendTag(e, field, protowire.Fixed64Type), uint64(tip.Arrow))
	}
	q.event = e
	packet := q.stamped(sl.Start).number(packetFlags, needsState)
	if sl.Op >= 0 && !q.named[sl.Op] {
		q.named[sl.Op] = true
		name := message{}.number(internedID, uint64(sl.Op)+1).text(internedText, q.scene.Labels[sl.Op])
		packet = packet.nested(packetInterned, message{}.nested(internedName, name))
	}
	q.send(packet)
}

func (q *sequence) end(track uint64, at time.Duration) {
	q.event = q.event[:0].number(eventType, sliceEnd).number(eventTrack, track)
	q.send(q.stamped(at))
}

// stamped starts a packet that holds q.event.
func (q *sequence) stamped(at time.Duration) message {
	return q.packet[:0].number(packetTimestamp, uint64(at)).nested(packetEvent, q.event)
}

func (q *sequence) send(packet message) {
	q.packet = packet.number(packetSequence, q.id)
	q.batch = q.batch.nested(tracePacket, q.packet)
	if len(q.batch) >= batchBytes {
		q.flush()
	}
}

func (q *sequence) flush() {
	if len(q.batch) == 0 {
		return
	}
	q.zipped.Reset()
	q.zip.Reset(&q.zipped)
	_, _ = q.zip.Write(q.batch) // into memory
	_ = q.zip.Close()
	q.batch, q.packet = q.batch[:0], q.packet[:0].nested(packetCompressed, q.zipped.Bytes())
	q.sink.Buf = message(q.sink.Buf).nested(tracePacket, q.packet)
	q.sink.Spill()
}
