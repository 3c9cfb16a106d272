// Fit fits the constants of each device family to published kernel and collective times.
// It prints the model's errors with the constants in use and with the fitted ones, and
// with -write puts the fitted ones in the table. From the repository's root:
//
//	go run ./replay/hardware/internal/fit [-write replay/hardware/constants.csv]
package main

import (
	"bytes"
	"encoding/csv"
	"flag"
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"

	"github.com/pipec-dev/pipec/replay/hardware"
)

// family says which constants a family's measurements determine.
type family struct {
	name string
	free []string
	// like is an earlier family that lends its fitted values for the constants that are not free.
	like string
}

var wellMeasured = []string{
	"matmul_efficiency", "tile_overhead", "wave_loss", "attention_efficiency", "attention_overhead", "memory_efficiency",
	"kernel_us", "scale_up_efficiency", "nic_efficiency", "send_gb_per_s", "collective_us", "chunk_us", "hop_us",
}

var families = []family{
	{name: "ampere", free: append([]string{"attention_backward"}, wellMeasured...)},
	{name: "hopper", free: append([]string{"fp8_efficiency"}, wellMeasured...)},
	{name: "volta", like: "ampere"},
	{name: "blackwell", like: "hopper", free: []string{"matmul_efficiency", "fp8_efficiency", "tile_overhead", "attention_efficiency"}},
	{name: "cdna3", like: "hopper", free: []string{"matmul_efficiency", "fp8_efficiency", "attention_efficiency"}},
	{name: "ascend", free: []string{"matmul_efficiency", "tile_overhead", "attention_efficiency", "scale_up_efficiency"}},
}

func main() {
	write := flag.String("write", "", "the table of constants to update")
	flag.Parse()
	if err := run(*write); err != nil {
		log.Fatal(err)
	}
}

func run(path string) error {
	all, err := samples()
	if err != nil {
		return err
	}
	fitted := map[string]map[string]float64{}
	fmt.Println("| Family | Measurements | Rows | In use: median | mean | Fitted: median | mean |\n|---|---|---|---|---|---|---|")
	for _, f := range families {
		own := slices.DeleteFunc(slices.Clone(all), func(s sample) bool { return s.job.Cluster.Device.Family != f.name })
		if fitted[f.name], err = fit(f, own, fitted[f.like]); err != nil {
			return err
		}
		if err := printErrors(f.name, own, fitted[f.name]); err != nil {
			return err
		}
	}
	if path == "" {
		return nil
	}
	return update(path, fitted)
}

// fit is a pattern search inside the constants' bounds. A free constant that no sample depends on stays as it is.
func fit(f family, own []sample, lent map[string]float64) (map[string]float64, error) {
	values := map[string]float64{}
	maps.Copy(values, lent)
	var free []hardware.Constant
	for _, c := range hardware.Constants(f.name) {
		if slices.Contains(f.free, c.Name) {
			free, values[c.Name] = append(free, c), c.Value
		}
	}
	best, err := loss(own, values)
	for step := 0.125; step > 1e-3 && err == nil; {
		before := best
		for i := range 2 * len(free) {
			c := free[i/2]
			old := values[c.Name]
			values[c.Name] = min(max(old+float64(1-i%2*2)*step*(c.Max-c.Min), c.Min), c.Max)
			var tried float64
			if tried, err = loss(own, values); err == nil && tried < best-1e-6 {
				best = tried
			} else {
				values[c.Name] = old
			}
		}
		if best == before {
			step /= 2
		}
	}
	return values, err
}

// loss sums log errors: squared below 5%, and in proportion above, so that an odd row cannot pull the fit.
func loss(own []sample, constants map[string]float64) (float64, error) {
	var sum float64
	for _, s := range own {
		if s.heldOut {
			continue
		}
		predicted, err := s.predict(constants)
		if err != nil {
			return 0, err
		}
		// Training spends its time in long ops, so one of under 100 µs counts for less.
		weight := min(1, math.Sqrt(s.seconds/100e-6))
		sum += weight * math.Hypot(math.Log(predicted/s.seconds), 0.05)
	}
	return sum, nil
}

// errorsOf returns the samples' relative errors, sorted.
func errorsOf(own []sample, constants map[string]float64) ([]float64, error) {
	var errs []float64
	for _, s := range own {
		predicted, err := s.predict(constants)
		if err != nil {
			return nil, err
		}
		errs = append(errs, math.Abs(predicted/s.seconds-1))
	}
	slices.Sort(errs)
	return errs, nil
}

func printErrors(name string, own []sample, fitted map[string]float64) error {
	classes := map[string][]sample{}
	for _, s := range own {
		classes[s.class] = append(classes[s.class], s)
	}
	for _, class := range slices.Sorted(maps.Keys(classes)) {
		line := fmt.Sprintf("| %s | %s | %d |", name, class, len(classes[class]))
		for _, constants := range []map[string]float64{nil, fitted} {
			errs, err := errorsOf(classes[class], constants)
			if err != nil {
				return err
			}
			var sum float64
			for _, e := range errs {
				sum += e
			}
			line += fmt.Sprintf(" %.1f%% | %.1f%% |", 100*errs[len(errs)/2], 100*sum/float64(len(errs)))
		}
		fmt.Println(line)
	}
	return nil
}

func update(path string, fitted map[string]map[string]float64) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil {
		return err
	}
	for _, row := range rows[1:] {
		for col, name := range rows[0] {
			if v, ok := fitted[name][row[0]]; ok {
				row[col] = strconv.FormatFloat(v, 'g', 3, 64)
			}
		}
	}
	var out bytes.Buffer
	if err := csv.NewWriter(&out).WriteAll(rows); err != nil {
		return err
	}
	return os.WriteFile(path, out.Bytes(), 0o644)
}
