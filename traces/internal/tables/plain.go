package tables

import (
	"errors"
	"fmt"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

var timeUnits = []struct {
	suffix string
	length time.Duration
}{{"s", time.Second}, {"ms", time.Millisecond}, {"us", time.Microsecond}, {"ns", time.Nanosecond}}

// timeColumn finds a column such as start_ms or "Start (ms)". It returns -1 and
// the names that it looked for if there is none: a time with no unit is never guessed.
func timeColumn(t *text.Table, name string) (column int, unit time.Duration, names []string) {
	for _, u := range timeUnits {
		names = append(names, name+"_"+u.suffix)
		if i := t.Column(name+u.suffix, name+"("+u.suffix+")"); i >= 0 {
			return i, u.length, []string{t.Header[i]}
		}
	}
	return -1, 0, names
}

func bindPlain(t *text.Table, f *record.File) (func(*cells), error) {
	start, startUnit, startNames := timeColumn(t, "start")
	end, endUnit, endNames := timeColumn(t, "end")
	length, lengthUnit, lengthNames := timeColumn(t, "duration")
	batchNames := []string{"microbatch", "mb"}
	if err := need(t, batchNames, startNames, append(endNames, lengthNames...)); err != nil {
		return nil, err
	}
	rank, phase, microbatch := t.Column("rank"), t.Column("phase"), t.Column(batchNames...)
	step, stage := t.Column("step", "iteration"), t.Column("stage")
	for i, name := range t.Header {
		switch i {
		case rank, phase, microbatch, step, stage, start, end, length:
		default:
			if name != "" {
				f.Notef("%s: the column %s is not read", text.Printable(f.Path), text.Quote(name))
			}
		}
	}
	return func(c *cells) {
		verb, ok := record.FindVerb(c.text(phase))
		if !ok {
			c.check(fmt.Errorf("%s is not a phase. %s", text.Quote(c.text(phase)), text.Choices(c.text(phase), record.VerbNames())))
		}
		id := c.index(rank)
		if id < 0 {
			c.check(errors.New("the row has no rank"))
		}
		row := record.Row{Verb: verb, Step: c.index(step), Stage: id, Microbatch: c.index(microbatch), Start: c.time(start, startUnit)}
		if stage >= 0 {
			row.Stage = c.index(stage)
		}
		if end >= 0 {
			row.End = c.time(end, endUnit)
		} else {
			row.End = row.Start + c.time(length, lengthUnit)
		}
		if !c.failed {
			c.check(f.Rank(id).AddRow(row))
		}
	}, nil
}
