package hardware

import (
	_ "embed" // for the tables of constants
	"encoding/csv"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/traits"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Constant says how much of a data-sheet figure real work reaches, or what it costs to start.
type Constant struct {
	Name     string
	Meaning  string
	Value    float64
	Min, Max float64 // the physical bounds that a fit keeps to
	// Spread is how much it differs between clusters, as the deviation of its logarithm.
	// It is 0 for a constant that a measured step cannot inform.
	Spread float64
}

// Constants returns the constants of a device family, with those of no software in particular, or nil if there is no such family.
// A job replaces any of them by name in cluster.device.constants.
func Constants(family string) []Constant {
	job := spec.Job{Cluster: spec.Cluster{Device: spec.Device{Family: family}}}
	all, _ := ConstantsOf(&job) // the only error is an unknown family
	return all
}

// ConstantsOf returns the constants that price a job: those of its silicon and then those of its software.
func ConstantsOf(job *spec.Job) ([]Constant, error) {
	values, err := constantsOf(job)
	if err != nil {
		return nil, err
	}
	all := slices.Clone(tables().constants)
	for i := range all {
		all[i].Value = values[i]
	}
	return all, nil
}

// The rows of constants.csv, and then those of software.csv that have no condition. The tables give each one's meaning.
const (
	matmulEfficiency = iota
	fp8Efficiency
	fp4Efficiency
	groupedEfficiency
	tileOverhead
	waveLoss
	attentionEfficiency
	attentionBackward
	attentionOverhead
	softmaxWidth
	memoryEfficiency
	memoryExposure
	vectorEfficiency
	kernelMicros
	scaleUpEfficiency
	nicEfficiency
	sendGBPerSecond
	collectiveMicros
	chunkMicros
	hopMicros
	drag
	scanEfficiency
	channelScanRate
	stateScanRate
	scanStepMicros
	sparseEfficiency
	indexEfficiency
	topKEfficiency
	convEfficiency
	scatterEfficiency
	sustainedClock
	rackClock
	jitter
	powerExponent
	clockRelief

	launchMicros
	routingLaunches
	expertLaunch
	handoffMicros
	rendezvousMicros
	syncMicros
	stepMillis
	vectorPasses
	castPasses
	permutePasses
	optimizerPasses
	exchangeRate
	gatherCopies
	dragScale
	tileDrag
	sumPasses
	matmulRate
	groupedRate
	attentionRate
	attentionBackwardRate
	fp8AttentionRate
	scanBackwardRate

	constantCount
	firstOfSoftware = launchMicros
)

type constants [constantCount]float64

var (
	//go:embed constants.csv
	siliconCSV string
	//go:embed software.csv
	softwareCSV string
)

// constantTables is both tables, read.
type constantTables struct {
	constants []Constant
	names     []string
	families  map[string]constants // with the software's values before any factor
	factors   []factor
}

// factor multiplies a constant of the software for the jobs that meet a condition.
type factor struct {
	constant int
	when     string
	by       float64
}

// tables panics on a malformed table, which is a bug that any test meets.
var tables = sync.OnceValue(func() *constantTables {
	read := func(table string) [][]string {
		rows, err := csv.NewReader(strings.NewReader(table)).ReadAll()
		if err != nil {
			panic(err)
		}
		return rows
	}
	number := func(cell string) float64 {
		v, err := strconv.ParseFloat(cell, 64)
		if err != nil {
			panic(err)
		}
		return v
	}
	t := &constantTables{families: map[string]constants{}}
	add := func(name, meaning string, bounds []string) {
		t.names = append(t.names, name)
		t.constants = append(t.constants, Constant{Name: name, Meaning: meaning, Min: number(bounds[0]), Max: number(bounds[1]), Spread: number(bounds[2])})
	}
	silicon := read(siliconCSV) // name, min, max, spread, a column for each family, meaning
	last := len(silicon[0]) - 1
	for _, row := range silicon[1:] {
		add(row[0], row[last], row[1:])
	}
	var values constants
	for _, row := range read(softwareCSV)[1:] { // name, when, value, min, max, spread, meaning
		if row[1] != "" {
			t.factors = append(t.factors, factor{slices.Index(t.names, row[0]), row[1], number(row[2])})
			continue
		}
		values[len(t.names)] = number(row[2])
		add(row[0], row[6], row[3:])
	}
	for col := 4; col < last; col++ {
		for i, row := range silicon[1:] {
			values[i] = number(row[col])
		}
		t.families[silicon[0][col]] = values
	}
	return t
})

// constantsOf returns the tables' constants for a job, with the job's own values in place.
func constantsOf(job *spec.Job) (constants, error) {
	t, device := tables(), &job.Cluster.Device
	values, known := t.families[device.Family]
	if !known {
		return values, job.Errorf("cluster.device.family", text.Choices(device.Family, slices.Sorted(maps.Keys(t.families))),
			"there is no device family %s", text.Quote(device.Family))
	}
	words := traits.Of(job)
	for _, f := range t.factors {
		if words.Meets(f.when) {
			values[f.constant] *= f.by
		}
	}
	for i := firstOfSoftware; i < constantCount; i++ {
		values[i] = min(max(values[i], t.constants[i].Min), t.constants[i].Max)
	}
	if err := values.replace(job, "cluster.device.constants", device.Constants, 0); err != nil {
		return values, err
	}
	if err := values.replace(job, "software.constants", job.Software.Constants, firstOfSoftware); err != nil || job.Costs == nil {
		return values, err
	}
	return values, values.scale(job)
}

// scale applies the factors of a job's costs. Only what was learnt of the silicon carries over to other software.
func (c *constants) scale(job *spec.Job) error {
	t, costs := tables(), job.Costs
	for _, name := range slices.Sorted(maps.Keys(costs.Factors)) {
		i, by, key := slices.Index(t.names, name), costs.Factors[name], "costs.factors."+name
		switch {
		case i < 0:
			return job.Errorf(key, text.Choices(name, t.names), "there is no constant %s", text.Quote(name))
		case !(by > 0):
			return job.Errorf(key, "It multiplies the constant, so 1 changes nothing.", "the factor on %s is %g, and must be above 0", name, by)
		case i < firstOfSoftware || costs.Software == "" || costs.Software == job.Software.Name:
			c[i] = min(max(c[i]*by, t.constants[i].Min), t.constants[i].Max)
		}
	}
	return nil
}

// replace puts in the values that a key of the job gives. It may name the constants from first on.
func (c *constants) replace(job *spec.Job, key string, given map[string]float64, first int) error {
	t := tables()
	for _, name := range slices.Sorted(maps.Keys(given)) {
		i, value := slices.Index(t.names, name), given[name]
		switch {
		case i < 0:
			return job.Errorf(key+"."+name, text.Choices(name, t.names[first:]), "there is no constant %s", text.Quote(name))
		case i < first:
			return job.Errorf(key+"."+name, "Give it under cluster.device.constants.", "%s is a constant of the device, not of the software", name)
		}
		if bounds := &t.constants[i]; !(value >= bounds.Min && value <= bounds.Max) {
			return job.Errorf(key+"."+name, "It is the "+bounds.Meaning+". To go further, change the device's own figures.",
				"%s is %g, and must be from %g to %g", name, value, bounds.Min, bounds.Max)
		}
		c[i] = value
	}
	return nil
}
