package validate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
)

// Peer is another tool's score on the runs that it predicts, beside pipec's on the same runs.
type Peer struct {
	Name  string `json:"name"`
	Runs  int    `json:"runs"`
	Peer  Score  `json:"peer"`
	Pipec Score  `json:"pipec"`
}

const peerSuffix = "_step_s"

// Peers is other tools' predictions.
type Peers struct {
	names []string
	steps []map[string]float64 // for each tool, seconds by the name of the run
}

// ReadPeers reads a CSV that has the column name and, for each tool, a column TOOL_step_s.
// A cell is empty where the tool has no prediction.
func ReadPeers(path string) (*Peers, error) {
	data, err := text.ReadFile(path, largestTable)
	if err != nil {
		return nil, err
	}
	return parsePeers(path, data)
}

func parsePeers(path string, data []byte) (*Peers, error) {
	table, err := text.ParseTable(path, data, "name")
	if err != nil {
		return nil, err
	}
	p := &Peers{}
	for column, title := range table.Header {
		tool, ok := strings.CutSuffix(strings.Join(strings.Fields(strings.ToLower(title)), "_"), peerSuffix)
		if !ok {
			continue
		}
		steps, err := readSteps(table, column)
		if err != nil {
			return nil, err
		}
		p.names, p.steps = append(p.names, tool), append(p.steps, steps)
	}
	if p.names == nil {
		return nil, fmt.Errorf("%s: no column holds a tool's predictions; name one as in calculon%s", path, peerSuffix)
	}
	return p, nil
}

func readSteps(table *text.Table, column int) (map[string]float64, error) {
	steps := map[string]float64{}
	for _, row := range table.Rows {
		if row.Cell(column) == "" {
			continue
		}
		name := row.Cell(table.Column("name"))
		step, err := table.Number(row, column)
		switch {
		case err != nil:
			return nil, err
		case step <= 0:
			return nil, table.Errorf(row, "a step of %g s is not above 0; leave the cell empty where a tool has no prediction", step)
		case steps[name] > 0:
			return nil, table.Errorf(row, "the run %s has a prediction on an earlier line too", text.Quote(name))
		}
		steps[name] = step
	}
	return steps, nil
}

// Compare adds each tool's score to r.
func (r *Result) Compare(p *Peers) {
	for i, steps := range p.steps {
		own := slices.DeleteFunc(slices.Clone(r.Runs), func(run Run) bool { return steps[run.Name] == 0 })
		var theirs []Run
		for _, run := range own {
			theirs = append(theirs, NewRun(run.entry, Prediction{Step: steps[run.Name]}))
		}
		r.Peers = append(r.Peers, Peer{Name: p.names[i], Runs: len(own), Peer: score(theirs), Pipec: score(own)})
	}
}
