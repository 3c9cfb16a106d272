package failures

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

func TestGoodputIsYoungsWhereFailuresAreRare(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		between := 1e4 * math.Pow(100, random.Float64())
		p := process{step: 0.1 + random.Float64(), checkpoint: between * (1e-4 + 2e-3*random.Float64()), restart: between * 0.03 * random.Float64(), rate: 1 / between}
		interval := math.Sqrt(2 * p.checkpoint * between)
		young := 1 - p.checkpoint/interval - (interval/2+p.restart)/between
		steps := p.bestSteps(1e9)
		if got := p.goodput(steps); math.Abs(got/young-1) > 0.01 || math.Abs(steps*p.step/interval-1) > 0.04 {
			t.Errorf("%+v: %.4f every %.0f s, and Young has %.4f every %.0f s", p, got, steps*p.step, young, interval)
		}
	}
}

// simulate runs a job second by second, and returns its useful share and its interruptions a second.
func simulate(p process, steps, repair, seconds float64, random *rand.Rand) (goodput, rate float64) {
	next := func(now, rate float64) float64 { return now + random.ExpFloat64()/rate }
	breaks, mended := make([]float64, len(p.outages)), make([]float64, len(p.outages))
	for i, o := range p.outages {
		breaks[i] = next(0, o.open/repair)
	}
	var kept, done, saving, restarting, interruptions float64
	stop := next(0, p.rate)
	for now := 0.0; now < seconds; now++ {
		speed := 1.0
		for i, o := range p.outages {
			for breaks[i] <= now {
				breaks[i], mended[i] = next(breaks[i], o.open/repair), breaks[i]+repair
			}
			if now < mended[i] {
				speed = min(speed, o.speed)
			}
		}
		switch {
		case now >= stop:
			now += p.wait
			done, saving, restarting, interruptions, stop = 0, 0, p.restart, interruptions+1, next(now, p.rate)
		case restarting > 0:
			restarting--
		case done < steps*p.step:
			done += speed
		case saving+1 < p.checkpoint:
			saving++
		default:
			kept, done, saving = kept+steps*p.step, 0, 0
		}
	}
	return kept / seconds, interruptions / seconds
}

func TestGoodputIsThatOfASimulation(t *testing.T) {
	for _, p := range []process{
		{step: 10, checkpoint: 120, restart: 600, rate: 1.0 / 1800}, // Young's formula gives 0.30
		{step: 10, checkpoint: 30, restart: 300, rate: 1.0 / 3600, wait: 400},
		{step: 10, checkpoint: 30, restart: 300, rate: 1.0 / 3600, outages: []outage{{0.8, 0.9}, {0.1, 0.6}}},
		{step: 10, checkpoint: 30, restart: 300, rate: 1.0 / 3600, outages: []outage{{0.02, 0}}},
	} {
		steps := p.bestSteps(1e9)
		goodput, rate := simulate(p, steps, 7200, 3e7, rand.New(rand.NewPCG(2, 2)))
		if got := p.goodput(steps); math.Abs(got/goodput-1) > 0.01 || math.Abs(rate*p.between()-1) > 0.03 {
			t.Errorf("%+v: %.4f with one interruption in %.0f s; the simulation has %.4f and %.0f s", p, got, p.between(), goodput, 1/rate)
		}
		for other := 1.0; other < 4*steps; other++ {
			if p.goodput(other) > p.goodput(steps) {
				t.Fatalf("%+v: %v steps lose less than %v", p, other, steps)
			}
		}
	}
}

func cost(t *testing.T, sets ...string) *Cost {
	t.Helper()
	job, err := spec.Parse("job.yaml", []byte(`
model: {from: llama-3-8b, layers: 2}
training: {seq: 4096, global_batch: 256}
cluster: {device: h100, devices: 256, fabric: hpn}
passes: {recompute: none, swap: none, overlap: none, schedule: 1f1b}
failures: {device_mtbf: 50700h}`), sets...)
	if err != nil {
		t.Fatal(err)
	}
	result, err := passes.Compile(job)
	if err != nil {
		t.Fatal(err)
	}
	return Of(result, 1e6)
}

func TestTheFabricDecidesWhatStopsTheJob(t *testing.T) {
	two, one := cost(t), cost(t, "cluster.fabric.ports=1")
	for i, want := range []int{256, 512, 16} {
		a, b := two.Causes[i], one.Causes[i]
		if a.Count != want || i > 0 && (b.Count != want/2 || a.Stops || a.Slowdown <= 1.01 || !b.Stops) {
			t.Errorf("with two ToRs %+v, and with one %+v", a, b)
		}
	}
	devices, links := 24*256/50700.0, 256*0.00057/30.4375
	if math.Abs(two.InterruptionsPerDay-devices) > 1e-9 || math.Abs(one.Causes[1].PerDay-links) > 1e-9 || one.InterruptionsPerDay < devices+links {
		t.Errorf("%v interruptions a day with two ToRs, and %v with one", two.InterruptionsPerDay, one.InterruptionsPerDay)
	}
	if quick := cost(t, "cluster.fabric.ports=1", "failures.repair=1m"); math.Abs(quick.InterruptionsPerDay-devices) > 1e-9 {
		t.Errorf("a repair within the timeout interrupts the job: %v a day", quick.InterruptionsPerDay)
	}
}

func TestExtremesStayFinite(t *testing.T) {
	for _, set := range []string{"failures.device_mtbf=never", "failures.device_mtbf=1s", "failures.checkpoint=0s", "failures.every=2400h"} {
		c := cost(t, "cluster.fabric=ideal", set)
		if sum := c.Goodput + c.Interruptions + c.IntervalS + c.InterruptionsPerDay; math.IsNaN(sum) || math.IsInf(sum, 0) || c.Goodput <= 0 || c.Goodput > 1 {
			t.Errorf("%s: %+v", set, c)
		}
	}
}
