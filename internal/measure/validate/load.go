package validate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/ir/spec"
)

const (
	largestTable = 16 << 20
	mostErrors   = 10 // of a table's lines
)

// Entry is a measured job, with what its line in a table says of it.
type Entry struct {
	Job    *spec.Job `json:"-"`
	Source string    `json:"source"` // who measured it
	Set    string    `json:"set"`
	Group  string    `json:"group"` // of plans for the same work
	// NotStated is what the real run did and the job cannot say. Such a run is shown and not scored.
	NotStated []string `json:"not_stated_by_job"`
}

// Load reads job files, those that lie directly in folders, and tables in JSON Lines. Each file must have a measurement.
func Load(paths, sets []string) ([]Entry, error) {
	var entries []Entry
	var errs []error
	for _, path := range paths {
		files, err := jobFiles(path)
		errs = append(errs, err)
		for _, file := range files {
			more, err := loadFile(file, sets)
			entries, errs = append(entries, more...), append(errs, err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return entries, nil
}

var tableEndings = []string{".jsonl", ".ndjson"}

func ending(path string) string { return strings.ToLower(filepath.Ext(path)) }

func loadFile(path string, sets []string) ([]Entry, error) {
	if slices.Contains(tableEndings, ending(path)) {
		data, err := text.ReadFile(path, largestTable)
		if err != nil {
			return nil, err
		}
		return ParseTable(path, data, sets)
	}
	job, err := input.Job(path, sets)
	if err != nil {
		return nil, err
	}
	return []Entry{{Job: job}}, checkMeasured(job)
}

func checkMeasured(job *spec.Job) error {
	if m := job.Measured; m.StepTime > 0 || m.PeakMemory+m.ReservedMemory+m.UsedMemory > 0 {
		return nil
	}
	return job.Errorf("measured.step_time", "Add what a real run took, as in measured: {step_time: 17.2s}.", "there is no measured step time to compare with")
}

// ParseTable reads JSON Lines, each of which has a job. Paths in the jobs are relative to the table.
func ParseTable(path string, data []byte, sets []string) ([]Entry, error) {
	var entries []Entry
	var errs []error
	number := 0
	for line := range bytes.Lines(text.Decode(data)) {
		number++
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		entry, err := parseLine(fmt.Sprintf("%s, line %d", path, number), line, sets)
		if err != nil {
			errs = append(errs, err)
		}
		entries = append(entries, entry)
		if len(errs) == mostErrors {
			break
		}
	}
	if entries == nil {
		return nil, fmt.Errorf("%s has no runs", text.Printable(path))
	}
	// A line with no measurement still says that its job ran, and so fits.
	if errs == nil && !slices.ContainsFunc(entries, func(e Entry) bool { return checkMeasured(e.Job) == nil }) {
		return nil, checkMeasured(entries[0].Job)
	}
	return entries, errors.Join(errs...)
}

func parseLine(place string, line []byte, sets []string) (Entry, error) {
	const hint = `Each line is one object, as in {"job": {"model": ...}}.`
	var row struct {
		Entry
		Job   json.RawMessage `json:"job"`
		Facts struct {
			PowerLimit float64 `json:"power_limit_w"`
		} `json:"facts"`
	}
	err := json.Unmarshal(line, &row)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s cannot be a JSON %s", strings.TrimPrefix(strings.TrimSpace("the line's "+wrong.Field), "Entry."), wrong.Value)
	}
	switch {
	case err != nil:
		return row.Entry, &text.Diagnostic{File: place, Message: err.Error(), Hint: hint}
	case row.Job == nil:
		return row.Entry, &text.Diagnostic{File: place, Message: "the line has no job", Hint: hint}
	}
	if watts := row.Facts.PowerLimit; watts != 0 {
		sets = append([]string{fmt.Sprint("cluster.power_limit=", watts)}, sets...)
	}
	if row.Entry.Job, err = spec.Parse(place, row.Job, sets...); err != nil {
		return row.Entry, err
	}
	if !row.Entry.Job.Given("name") {
		row.Entry.Job.Name = filepath.Base(place)
	}
	return row.Entry, nil
}

func jobFiles(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, nil //nolint:nilerr // loading it says what is wrong
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, e := range entries {
		if !e.IsDir() && !strings.HasPrefix(e.Name(), ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, ending(e.Name())) {
			files = append(files, filepath.Join(path, e.Name()))
		}
	}
	if files == nil {
		return nil, fmt.Errorf("%s holds no .yaml, .yml or .json file; folders inside it are not read", path)
	}
	return files, nil
}

// OfSources keeps the entries of some sources, or all if none is named.
func OfSources(entries []Entry, sources []string) ([]Entry, error) {
	var known []string
	for _, e := range entries {
		if e.Source != "" && !slices.Contains(known, e.Source) {
			known = append(known, e.Source)
		}
	}
	for _, s := range sources {
		if !slices.Contains(known, s) {
			return nil, fmt.Errorf("no run has the source %s. %s", text.Quote(s), text.Choices(s, known))
		}
	}
	return slices.DeleteFunc(entries, func(e Entry) bool { return len(sources) > 0 && !slices.Contains(sources, e.Source) }), nil
}
