package chrome

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/klauspost/compress/flate"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces"
)

const (
	maxName        = 1 << 16 // bytes in an op's name, kind or shape
	maxNames       = 1 << 28 // in all of them
	maxPackedBytes = 1 << 30
	maxTime        = 10_000 * time.Hour // keeps sums of times far from overflow
)

var errTooLate = fmt.Errorf("a time is past the limit of %v", maxTime)

// headBytes is how far into a file its mark is looked for.
const headBytes = 4096

// mark matches the "pipec" object, or the first event's "pipec" argument
// where a tool that sorts or edits JSON has moved the object behind the events.
var mark = regexp.MustCompile(`(?s)^\s*\{.*"pipec"\s*:\s*[{1]`)

// IsOwn reports whether a file is one that Write wrote, from its first 4096 bytes.
func IsOwn(head []byte) bool { return mark.Match(text.Decode(head[:min(len(head), headBytes)])) }

// Read restores the timeline from a file that Write wrote, in this release or an earlier one.
func Read(r io.Reader) (*traces.Timeline, error) {
	in := bufio.NewReaderSize(text.NewReader(r), headBytes)
	if head, _ := in.Peek(headBytes); !mark.Match(head) { // a short file is judged by what there is
		return nil, errors.New(`pipec did not write this trace: it has no "pipec" object`)
	}
	dec := jsontext.NewDecoder(io.LimitReader(in, maxPackedBytes))
	var p packed
	pastEvents, err := findObject(dec, &p)
	if p.Format > format {
		return nil, fmt.Errorf("the trace is of format %d, and this pipec reads up to %d; a newer release will open it", p.Format, format)
	}
	if p.Pair {
		return nil, errors.New("the trace shows two runs, for Perfetto; give pipec the two inputs that it was made from")
	}
	var t *traces.Timeline
	if err == nil {
		t, err = p.unpack()
	}
	if err == nil && !pastEvents {
		err = checkEnd(io.MultiReader(bytes.NewReader(dec.UnreadBuffer()), in))
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return nil, errors.New("the trace is cut off; copy or compile it again")
	} else if err != nil {
		return nil, fmt.Errorf("the trace is damaged: %w", err)
	}
	return t, nil
}

// findObject decodes the "pipec" object, and reports whether the events came before it.
func findObject(dec *jsontext.Decoder, p *packed) (pastEvents bool, err error) {
	for _, err = dec.ReadToken(); err == nil; err = dec.SkipValue() {
		key, err := dec.ReadToken()
		switch {
		case err != nil:
			return false, err
		case key.Kind() != '"':
			return false, errors.New(`its "pipec" object has been taken out`)
		case key.String() == "traceEvents":
			pastEvents = true
		case key.String() == "pipec":
			object, err := dec.ReadValue()
			if err == nil {
				err = json.Unmarshal(object, p)
			}
			return pastEvents, err
		}
	}
	return false, err
}

// checkEnd skips the events, which hold nothing new, and makes sure that they end.
func checkEnd(r io.Reader) error {
	var tail []byte
	buf := make([]byte, 256<<10)
	for {
		n, err := r.Read(buf)
		tail = append(tail[max(len(tail)-64, 0):], buf[max(n-64, 0):n]...)
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
	}
	if end := bytes.Join(bytes.Fields(tail), nil); !bytes.HasSuffix(end, []byte("]}")) && !bytes.HasSuffix(end, []byte(`],"displayTimeUnit":"ms"}`)) {
		return io.ErrUnexpectedEOF
	}
	return nil
}

func (p *packed) unpack() (*traces.Timeline, error) {
	if p.Format < 1 {
		return nil, errors.New("it has no format number")
	}
	if !p.withinLimit() {
		return nil, fmt.Errorf("it holds more than the limit of %d ops, spans and tensors", maxRecords)
	}
	if p.Step > maxTime || slices.ContainsFunc(p.Ranks, func(r packedRank) bool { return r.Begin > maxTime }) {
		return nil, errTooLate
	}
	t := &traces.Timeline{Name: p.Name, Step: p.Step, Measured: p.Measured, Notes: p.Notes}
	d := new(decoder)
	d.open(p.Data)
	t.Ops = records(d, p.Ops, d.op)
	for i, pr := range p.Ranks {
		d.open(pr.Data)
		t.Ranks = append(t.Ranks, d.rank(&pr, i))
	}
	if d.err != nil {
		return nil, d.err
	}
	return t, t.Check()
}

// decoder reads varints. After an error it returns zeros.
type decoder struct {
	zip   io.ReadCloser
	in    *bufio.Reader
	most  int // records that the data could hold
	names int // bytes of them so far
	err   error
}

func (d *decoder) open(data []byte) {
	d.most = 200 * len(data) // deflate expands 1032 times at most, and a record has five bytes or more
	if d.zip == nil {
		d.zip = flate.NewReader(bytes.NewReader(data))
		d.in = bufio.NewReader(d.zip)
		return
	}
	d.fail(d.zip.(flate.Resetter).Reset(bytes.NewReader(data), nil))
	d.in.Reset(d.zip)
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) next() int64 {
	if d.err != nil {
		return 0
	}
	v, err := binary.ReadVarint(d.in)
	d.err = err
	return v
}

func (d *decoder) id() int32 { return int32(d.next()) }

// after reads a moment that is given by its distance from another.
func (d *decoder) after(base time.Duration) time.Duration {
	at := base + time.Duration(d.next())
	if at > maxTime || at < -maxTime {
		d.fail(errTooLate)
	}
	return at
}

func (d *decoder) text() string {
	n := d.next()
	d.names += int(n)
	if n < 0 || n > maxName || d.names > maxNames {
		d.fail(errors.New("the names of its ops are too long"))
		return ""
	}
	b := make([]byte, n)
	_, err := io.ReadFull(d.in, b)
	d.fail(err)
	return string(b)
}

// records reads n records. It trusts n only as far as the data bears it out.
func records[T any](d *decoder, n int, read func(index int, last *T) T) []T {
	if n == 0 || d.err != nil {
		return nil
	}
	list := make([]T, 0, min(n, d.most))
	for last := new(T); len(list) < n && d.err == nil; last = &list[len(list)-1] {
		list = append(list, read(len(list), last))
	}
	return list
}

func (d *decoder) op(int, *traces.Op) traces.Op {
	return traces.Op{
		Name: d.text(), Kind: d.text(), Shape: d.text(), Phase: traces.Phase(d.next()), Traffic: traces.Traffic(d.next()),
		Stage: d.id(), FLOPs: d.next(), Bytes: d.next(), IntraNodeBytes: d.next(), InterNodeBytes: d.next(),
	}
}

func (d *decoder) rank(p *packedRank, rank int) traces.Rank {
	r := traces.Rank{ID: p.ID, Name: p.Name, Devices: p.Devices, Begin: p.Begin, Capacity: p.Capacity, Slowdown: p.Slowdown}
	for i, l := range p.Lanes {
		r.Lanes = append(r.Lanes, traces.Lane{Name: l.Name, Kind: l.Kind, Spans: d.spans(l.Spans, rank, i)})
	}
	work := func() traces.Work {
		return traces.Work{Phase: traces.Phase(d.next()), Stage: d.id(), Microbatch: d.id()}
	}
	r.Actions = records(d, p.Actions, func(_ int, last *traces.Action) traces.Action {
		start := d.after(last.End)
		return traces.Action{Start: start, End: d.after(start), Work: work(), With: work()}
	})
	r.Tensors = records(d, p.Tensors, func(_ int, last *traces.Tensor) traces.Tensor {
		born := d.after(last.Born)
		return traces.Tensor{
			Born: born, Died: d.after(born), Bytes: d.next(),
			Op: last.Op + d.id(), Microbatch: last.Microbatch + d.id(), Class: traces.Class(d.next()),
		}
	})
	return r
}

func (d *decoder) spans(n, rank, lane int) []traces.Span {
	var remote int32
	local := map[uint16]int32{}
	return records(d, n, func(i int, last *traces.Span) traces.Span {
		start := d.after(last.End)
		s := traces.Span{Start: start, End: d.after(start), Op: last.Op + d.id(), Microbatch: last.Microbatch + d.id()}
		switch how := d.next(); how {
		case causeNone:
			s.Cause = traces.None
		case causePrevious:
			s.Cause = traces.Ref{Rank: uint16(rank), Lane: uint16(lane), Index: int32(i - 1)}
		case causeRemote:
			s.Cause = traces.Ref{Rank: uint16(d.next()), Lane: uint16(d.next()), Index: remote + d.id()}
			remote = s.Cause.Index
		default:
			on := uint16(how - causeLocal)
			local[on] += d.id()
			s.Cause = traces.Ref{Rank: uint16(rank), Lane: on, Index: local[on]}
		}
		return s
	})
}
