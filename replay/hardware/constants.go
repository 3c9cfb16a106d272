package hardware

import (
	_ "embed" // for the table of constants
	"encoding/csv"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Constant says how much of a data-sheet figure real work reaches, or what it costs to start.
type Constant struct {
	Name     string
	Meaning  string
	Value    float64
	Min, Max float64 // the physical bounds that a fit keeps to
}

// Constants returns the constants of a device family, or nil if there is no such family.
// A job replaces any of them by name in cluster.device.constants.
func Constants(family string) []Constant { return slices.Clone(families()[family]) }

// The rows of constants.csv, which gives each one's meaning.
const (
	matmulEfficiency = iota
	fp8Efficiency
	groupedEfficiency
	tileOverhead
	waveLoss
	attentionEfficiency
	attentionBackward
	attentionOverhead
	memoryEfficiency
	vectorEfficiency
	kernelMicros
	launchMicros
	scaleUpEfficiency
	nicEfficiency
	sendGBPerSecond
	collectiveMicros
	chunkMicros
	hopMicros
	drag
	scatterEfficiency
	sustainedClock
	jitter
	handoffMicros
	constantCount
)

type constants [constantCount]float64

//go:embed constants.csv
var constantsCSV string

// families reads the table: a name, two bounds, a column for each family, and a meaning.
var families = sync.OnceValue(func() map[string][]Constant {
	rows, err := csv.NewReader(strings.NewReader(constantsCSV)).ReadAll()
	if err != nil || len(rows) != 1+constantCount {
		panic(fmt.Sprintf("constants.csv has %d rows for %d constants: %v", len(rows), constantCount, err))
	}
	number := func(cell string) float64 {
		v, err := strconv.ParseFloat(cell, 64)
		if err != nil {
			panic("constants.csv: " + err.Error())
		}
		return v
	}
	tables := map[string][]Constant{}
	last := len(rows[0]) - 1
	for _, row := range rows[1:] {
		for col := 3; col < last; col++ {
			c := Constant{Name: row[0], Meaning: row[last], Value: number(row[col]), Min: number(row[1]), Max: number(row[2])}
			tables[rows[0][col]] = append(tables[rows[0][col]], c)
		}
	}
	return tables
})

// constantsOf returns the constants of a job's device, with the job's own values in place.
func constantsOf(job *spec.Job) (constants, error) {
	var values constants
	device := &job.Cluster.Device
	table := families()[device.Family]
	if table == nil {
		return values, job.Errorf("cluster.device.family", text.Choices(device.Family, slices.Sorted(maps.Keys(families()))),
			"there is no device family %s", text.Quote(device.Family))
	}
	for i, c := range table {
		values[i] = c.Value
	}
	for _, name := range slices.Sorted(maps.Keys(device.Constants)) {
		key, value := "cluster.device.constants."+name, device.Constants[name]
		i := slices.IndexFunc(table, func(c Constant) bool { return c.Name == name })
		if i < 0 {
			var names []string
			for _, c := range table {
				names = append(names, c.Name)
			}
			return values, job.Errorf(key, text.Choices(name, names), "there is no constant %s", text.Quote(name))
		}
		if c := table[i]; !(value >= c.Min && value <= c.Max) {
			return values, job.Errorf(key, "It is the "+c.Meaning+". To go further, change the device's own figures.",
				"%s is %g, and must be from %g to %g", name, value, c.Min, c.Max)
		}
		values[i] = value
	}
	return values, nil
}
