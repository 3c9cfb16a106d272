// Package trust says how far a predicted step is likely to be from a real one. It rests on the
// errors of the measured runs, each predicted with its source left out of the fit.
package trust

import (
	"cmp"
	_ "embed" // for the table of errors
	"encoding/csv"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

// Profile is what the size of a prediction's error depends on.
type Profile struct {
	Software, Family, Device string
	MoE, Quantized           bool
	HostShare                float64 // of the step, in which a device waits for its host
	Devices                  int
}

// Range returns the seconds between which four real runs in five of a compiled job should fall.
func Range(r *passes.Result) [2]float64 { return ProfileOf(r).Range(r.Summary.Step.Seconds()) }

// Range is that of a step of so many seconds.
func (p Profile) Range(step float64) [2]float64 {
	low, high := Ends(p, Cases())
	return [2]float64{step * low, step * high}
}

// ProfileOf describes a compiled job.
func ProfileOf(r *passes.Result) Profile {
	p := ProfileOfJob(r.Job)
	p.HostShare = r.Summary.Mean.HostWait.Seconds() / r.Summary.Step.Seconds()
	return p
}

// ProfileOfJob describes a job that has no timeline, and so takes it not to wait for its host.
func ProfileOfJob(job *spec.Job) Profile {
	p := Profile{
		Software: job.Software.Name, Family: job.Cluster.Device.Family, Device: job.Cluster.Device.Name,
		MoE: job.Model.MoE != nil, Quantized: job.Recipe() != "", Devices: job.Cluster.Devices,
	}
	if !IsPreset(job.Cluster.Device) {
		p.Device = "custom"
	}
	return p
}

// IsPreset reports whether a device computes as the preset of its name does. Its sizes and links may differ.
func IsPreset(d spec.Device) bool {
	job, err := spec.ParseCluster(d.Name, []byte("cluster: {device: "+d.Name+"}"))
	if err != nil {
		return false
	}
	p := job.Cluster.Device
	d.Memory, d.Reserve, d.HostMemory, d.NIC, d.HostLink, d.PerNode = p.Memory, p.Reserve, p.HostMemory, p.NIC, p.HostLink, p.PerNode
	return reflect.DeepEqual(d, p)
}

// HasPresetRates reports whether a device has the matrix rate of the preset of its name, and so not a guess.
func HasPresetRates(d spec.Device) bool {
	job, err := spec.ParseCluster(d.Name, []byte("cluster: {device: "+d.Name+"}"))
	return err == nil && job.Cluster.Device.TFLOPS == d.TFLOPS
}

// Case is a measured run. Its errors are the prediction over the measurement, less 1.
type Case struct {
	Source string
	Profile
	Fitted, LeftOut float64
}

// errorsCSV is written by internal/tools/refit.
//
//go:embed errors.csv
var errorsCSV string

// Header names the cells of Row.
var Header = []string{"source", "software", "family", "device", "moe", "quantized", "host_share", "devices", "fitted", "left_out"}

// Row is c's row in the table of errors.
func (c Case) Row() []string {
	ratio := func(v float64) string { return strconv.FormatFloat(v, 'f', 3, 64) }
	return []string{
		c.Source, c.Software, c.Family, c.Device, strconv.FormatBool(c.MoE), strconv.FormatBool(c.Quantized),
		ratio(c.HostShare), strconv.Itoa(c.Devices), ratio(c.Fitted), ratio(c.LeftOut),
	}
}

// Cases returns the measured runs. A malformed table is a bug that any test meets, so it panics.
var Cases = sync.OnceValue(func() (cases []Case) {
	rows, err := csv.NewReader(strings.NewReader(errorsCSV)).ReadAll()
	if err != nil {
		panic(err)
	}
	for _, row := range rows[1:] {
		number := func(column int) float64 {
			v, err := strconv.ParseFloat(row[column], 64)
			if err != nil {
				panic(err)
			}
			return v
		}
		p := Profile{row[1], row[2], row[3], row[4] == "true", row[5] == "true", number(6), int(number(7))}
		cases = append(cases, Case{row[0], p, number(8), number(9)})
	}
	return cases
})

const (
	// tail is the share of the cases beyond each end of a range, before that is widened.
	tail = 0.09
	// Hosts differ more than devices do, and a job unlike any case may lack a mechanism that none of them shows.
	hostSpread, unknownSpread = 0.3, 0.08
	// least is how far an end lies from the prediction however well like jobs were met: a run's steps differ by that.
	least = 0.02
)

// Ends returns the real step over the predicted one at the two ends of a job's range. They are
// the errors that most of the cases stay between, counting each by how like the job it is.
func Ends(job Profile, cases []Case) (low, high float64) {
	type weighted struct{ slower, weight float64 }
	runs := map[string]float64{}
	for _, c := range cases {
		runs[c.Source]++
	}
	var all []weighted
	var total, nearest float64
	for _, c := range cases {
		like := job.likeness(c.Profile)
		weight := like / math.Sqrt(runs[c.Source]) // one source's runs share its quirks
		all, total, nearest = append(all, weighted{-math.Log1p(c.LeftOut), weight}), total+weight, max(nearest, like)
	}
	slices.SortFunc(all, func(a, b weighted) int { return cmp.Compare(a.slower, b.slower) })
	quantile := func(share float64) float64 {
		var below float64
		for _, w := range all {
			below += w.weight
			if below >= share*total {
				return w.slower
			}
		}
		return 0
	}
	wider := math.Hypot(hostSpread*job.HostShare, unknownSpread*(1-nearest))
	return math.Exp(-math.Hypot(max(-quantile(tail), least), wider)), math.Exp(math.Hypot(max(quantile(1-tail), least), wider))
}

// likeness is 1 for two jobs of a kind, and falls with each difference.
func (p Profile) likeness(q Profile) float64 {
	like := math.Exp(-math.Abs(p.HostShare-q.HostShare)/0.2 - math.Abs(math.Log(float64(p.Devices)/float64(q.Devices)))/8)
	for _, d := range [...]struct {
		differs bool
		keeps   float64
	}{{p.Software != q.Software, 0.5}, {p.Family != q.Family, 0.5}, {p.Device != q.Device, 0.8}, {p.MoE != q.MoE, 0.3}, {p.Quantized != q.Quantized, 0.6}} {
		if d.differs {
			like *= d.keeps
		}
	}
	return like
}
