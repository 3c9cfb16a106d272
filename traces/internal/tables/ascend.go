package tables

import (
	"errors"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// bindAscend reads kernel_details.csv or op_summary. Which columns they have varies with the version and the level.
func bindAscend(t *text.Table, f *record.File) (func(*cells), error) {
	startNames := []string{"Start Time(us)", "Task Start Time(us)"}
	if err := need(t, startNames); err != nil {
		return nil, err
	}
	start, length := t.Column(startNames...), t.Column("Duration(us)", "Task Duration(us)")
	step, stream := t.Column("Step Id"), t.Column("Stream ID")
	described := [...]int{
		t.Column("Name", "Op Name"), t.Column("Type", "OP Type"),
		t.Column("Input Shapes"), t.Column("Input Data Types"), t.Column("Output Shapes"), t.Column("Output Data Types"),
	}
	rank := f.Rank(record.Unknown)
	ops := map[record.AscendColumns]int32{}
	return func(c *cells) {
		var key record.AscendColumns
		for i, column := range described {
			key[i] = strings.Trim(c.text(column), `"`)
		}
		id, ok := ops[key]
		if !ok {
			for i := range key {
				key[i] = strings.Clone(key[i]) // or the key would keep its whole row alive
			}
			id = f.Op(f.Rules.AscendRow(key))
			ops[key] = id
		}
		lane := "HCCL"
		if f.Ops[id].Class != record.Comm {
			lane = "stream " + c.text(stream)
		}
		e := record.Event{Start: c.time(start, time.Microsecond), Work: record.NoWork, Op: id, Lane: rank.Lane(lane)}
		e.End, e.Step = e.Start+c.time(length, time.Microsecond), max(int32(c.index(step)), record.Unknown)
		if e.End < e.Start {
			c.check(errors.New("the duration is negative"))
		} else if key[0] == "" {
			c.check(errors.New("the kernel has no name"))
		}
		if !c.failed {
			rank.Add(e)
			c.check(f.Err())
		}
	}, nil
}
