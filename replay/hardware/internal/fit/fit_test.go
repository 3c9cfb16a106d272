package main

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestConstantsInUseMatchTheMeasurements(t *testing.T) {
	all, err := samples()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		family, class string
		rows          int
		limit         float64
	}{
		{"ampere hopper", "collectives", 490, 0.10}, // Slingshot's series too, which the fit leaves out
		{"ampere", "collectives in a node", 70, 0.10},
		{"ampere", "collectives between nodes", 35, 0.10},
		{"hopper", "collectives", 280, 0.10},
		{"ampere", "matmul", 56, 0.12},
		{"hopper", "matmul", 56, 0.12},
		{"ascend", "matmul", 8, 0.12},
	} {
		own := slices.DeleteFunc(slices.Clone(all), func(s sample) bool {
			return !strings.Contains(c.family, s.job.Cluster.Device.Family) || !strings.HasPrefix(s.class, c.class) || strings.Contains(s.class, "under 1 MB")
		})
		errs, err := errorsOf(own, nil)
		if err != nil || len(errs) < c.rows {
			t.Fatalf("%s %s: %d rows, %v", c.family, c.class, len(errs), err)
		}
		median := errs[len(errs)/2]
		t.Logf("%s %s: median error %.1f%% over %d rows", c.family, c.class, 100*median, len(errs))
		if median > c.limit {
			t.Errorf("the limit is %.0f%%", 100*c.limit)
		}
	}
}

func TestFitRecoversChangedConstants(t *testing.T) {
	all, err := samples()
	if err != nil {
		t.Fatal(err)
	}
	own := slices.DeleteFunc(all, func(s sample) bool { return s.job.Cluster.Device.Family != "ascend" })
	truth := map[string]float64{"matmul_efficiency": 0.7, "scale_up_efficiency": 0.85}
	for i := range own {
		if own[i].seconds, err = own[i].predict(truth); err != nil {
			t.Fatal(err)
		}
	}
	got, err := fit(family{name: "ascend", free: []string{"matmul_efficiency", "scale_up_efficiency"}}, own, nil)
	for name, want := range truth {
		if err != nil || math.Abs(got[name]-want) > 0.005 {
			t.Errorf("%s is %v, want %v (%v)", name, got[name], want, err)
		}
	}
}

func TestAtMostTwentyConstantsOfAFamilyAreFitted(t *testing.T) {
	byRuns, err := os.ReadFile("../../../../internal/tools/refit/priors.csv")
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range families {
		fitted := slices.Clone(f.free)
		for line := range strings.Lines(string(byRuns)) {
			if cells := strings.Split(line, ","); cells[0] == f.name && !slices.Contains(fitted, cells[1]) {
				fitted = append(fitted, cells[1])
			}
		}
		if len(fitted) > 20 {
			t.Errorf("%s has %d fitted constants: %v", f.name, len(fitted), fitted)
		}
	}
}
