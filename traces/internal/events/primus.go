package events

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/traces/internal/record"
)

// iteration is one step of one rank in Primus's dump, in milliseconds from the rank's start of that step.
type iteration struct {
	number        int
	ForwardStart  []float64 `json:"fwd_start"`
	ForwardEnd    []float64 `json:"fwd_end"`
	BackwardStart []float64 `json:"bwd_start"`
	BackwardEnd   []float64 `json:"bwd_end"`
	WeightStart   []float64 `json:"wgrad_start"`
}

func (r *reader) addIteration(number int, value []byte) error {
	it := iteration{number: number}
	if err := json.Unmarshal(value, &it); err != nil {
		return fmt.Errorf("iteration %d: %w", number, err)
	}
	if len(it.WeightStart) > 0 {
		return fmt.Errorf("iteration %d splits its backward, and the order of such a schedule cannot be told from its times alone.\n"+
			"  Write its actions as the plain CSV of docs/traces.md", number)
	}
	r.primus = append(r.primus, it)
	return nil
}

var primusName = regexp.MustCompile(`(?i)rank_?(\d{1,5})`)

func (r *reader) finishPrimus() error {
	f := r.file
	f.Format = "Primus"
	m := primusName.FindStringSubmatch(filepath.Base(f.Path))
	if m == nil {
		return errors.New("only its name tells which rank a file of Primus is; call it pp_rank_N.json")
	}
	config := struct {
		Ranks  int `json:"pp_size"`
		Chunks int `json:"vp_size"`
	}{}
	path := filepath.Join(filepath.Dir(f.Path), "config.json")
	data, err := text.ReadFile(path, 1<<20)
	if err == nil {
		err = json.Unmarshal(data, &config)
	}
	if _, absent := os.Stat(path); absent != nil {
		f.Notef("Primus's config.json is not beside the trace, so each rank is taken to hold one stage")
	} else if err != nil {
		return fmt.Errorf("the config.json beside it: %w", err)
	} else if min(config.Ranks, config.Chunks) < 0 || max(config.Ranks, config.Chunks) > record.MaxLanes {
		return fmt.Errorf("the config.json beside it has pp_size %d and vp_size %d; the limit is %d", config.Ranks, config.Chunks, record.MaxLanes)
	}
	ranks, chunks := max(config.Ranks, 1), max(config.Chunks, 1)
	f.World, f.Stages = config.Ranks, config.Ranks*chunks
	rank := f.Rank(record.Index(m[1]))
	for _, it := range r.primus {
		err := errors.Join(
			addPrimus(rank, it.number, "forward", it.ForwardStart, it.ForwardEnd, ranks, chunks),
			addPrimus(rank, it.number, "backward", it.BackwardStart, it.BackwardEnd, ranks, chunks))
		if err != nil {
			return fmt.Errorf("iteration %d: %w", it.number, err)
		}
	}
	return nil
}

// addPrimus adds the actions of one direction. They carry no ids, but come in Megatron's
// order: as many micro-batches as there are ranks on one chunk, then the same on the next.
func addPrimus(rank *record.Rank, step int, name string, starts, ends []float64, ranks, chunks int) error {
	if len(starts) != len(ends) {
		return fmt.Errorf("there are %d starts of a %s and %d ends", len(starts), name, len(ends))
	}
	verb, _ := record.FindVerb(name)
	for k := range starts {
		chunk := k / ranks % chunks
		if name == "backward" {
			chunk = chunks - 1 - chunk
		}
		start, hasStart := record.FloatTime(starts[k], time.Millisecond)
		end, hasEnd := record.FloatTime(ends[k], time.Millisecond)
		if !hasStart || !hasEnd {
			return fmt.Errorf("%s %d runs from %g to %g ms, which is out of range", name, k, starts[k], ends[k])
		}
		row := record.Row{Verb: verb, Step: step, Stage: chunk*ranks + rank.ID, Microbatch: k/(ranks*chunks)*ranks + k%ranks, Start: start, End: end}
		if err := rank.AddRow(row); err != nil {
			return err
		}
	}
	return nil
}
