package report

import (
	_ "embed" // for the table of errors
	"encoding/csv"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Accuracy is how far the model is from the published runs on a job's device. Errors are medians of step times.
type Accuracy struct {
	Validated bool `json:"validated"`
	Runs      int  `json:"runs,omitempty"`
	Sources   int  `json:"sources,omitempty"`
	// LeftOutErrorRatio is on each source's runs, with the constants fitted without that source.
	LeftOutErrorRatio float64 `json:"left_out_error_ratio,omitempty"`
	FittedErrorRatio  float64 `json:"fitted_error_ratio,omitempty"`
	Note              string  `json:"note"`
}

// accuracyCSV is written by internal/tools/refit: device, runs, sources, fitted, left_out, no_other_source.
//
//go:embed accuracy.csv
var accuracyCSV string

func newAccuracy(job *spec.Job) Accuracy {
	device := job.Cluster.Device
	rows, err := csv.NewReader(strings.NewReader(accuracyCSV)).ReadAll()
	if err != nil {
		panic("accuracy.csv: " + err.Error())
	}
	for _, row := range rows[1:] {
		if row[0] != device.Name {
			continue
		}
		if !isPreset(device) {
			return Accuracy{Note: "not validated: the job changes the rates or constants of the " + device.Name + " preset"}
		}
		return validated(row)
	}
	return Accuracy{Note: fmt.Sprintf("not validated: no published run is on this device; it takes the %s family's constants", device.Family)}
}

// isPreset reports whether a device computes as the preset of its name does. Its sizes and links may differ.
func isPreset(d spec.Device) bool {
	job, err := spec.ParseCluster(d.Name, []byte("cluster: {device: "+d.Name+"}"))
	if err != nil {
		return false
	}
	p := job.Cluster.Device
	d.Memory, d.Reserve, d.HostMemory, d.NIC, d.HostLink, d.PerNode = p.Memory, p.Reserve, p.HostMemory, p.NIC, p.HostLink, p.PerNode
	return reflect.DeepEqual(d, p)
}

func validated(row []string) Accuracy {
	number := func(column int) float64 {
		v, err := strconv.ParseFloat(row[column], 64)
		if err != nil {
			panic("accuracy.csv: " + err.Error())
		}
		return v
	}
	a := Accuracy{Validated: true, Runs: int(number(1)), Sources: int(number(2)), FittedErrorRatio: number(3), LeftOutErrorRatio: number(4)}
	leftOut, fitted := units.Percent(a.LeftOutErrorRatio), units.Percent(a.FittedErrorRatio)
	switch {
	case a.Runs == 1:
		a.Note = fmt.Sprintf("%s off on the one published %s run when it is left out of the fit, which is little evidence", leftOut, row[0])
	case row[5] == "true":
		a.Note = fmt.Sprintf("%s median error on %d published %s runs, all from one source; %s with that source left out of the fit", fitted, a.Runs, row[0], leftOut)
	default:
		a.Note = fmt.Sprintf("%s median error on %d published %s runs, each with its source left out of the fit", leftOut, a.Runs, row[0])
	}
	return a
}

func (r *Report) writeAccuracy(p *page) { p.row("Accuracy", "%s", r.Accuracy.Note) }
