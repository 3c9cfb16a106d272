// Package failures says what interruptions, checkpoints and a damaged network cost a whole run.
package failures

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

const (
	day = 24 * 3600.0
	// timeout is how long a job waits for a dead link before it is lost (HPN, SIGCOMM 2024).
	timeout = 2 * time.Minute
	// longestInterval bounds the time between checkpoints where nothing ever fails.
	longestInterval = 100 * day
	// leastGoodput is the useful share below which a run is said never to end.
	leastGoodput = 1e-6
)

// Cost is what failures cost a run. Its keys are a promise: add to them, and change none.
type Cost struct {
	Goodput             float64 `json:"goodput_ratio"`
	Interruptions       float64 `json:"interruptions"` // in the whole run; 0 if its length is not given
	InterruptionsPerDay float64 `json:"interruptions_per_day"`
	IntervalS           float64 `json:"checkpoint_interval_s"`
	Causes              []Cause `json:"causes"`

	steps  float64 // between checkpoints
	chosen bool    // that number is pipec's choice
}

// Cause is one kind of part that fails.
type Cause struct {
	Part     string  `json:"part"` // device, link or tor
	Count    int     `json:"count"`
	PerDay   float64 `json:"failures_per_day"`
	Stops    bool    `json:"stops"`
	Slowdown float64 `json:"slowdown_ratio,omitempty"` // of a step until the repair, if it does not stop the job
}

// Of returns what failures cost a compiled job in a run of so many steps, which is 0 if that is not
// known. The job must have a failures section.
func Of(result *passes.Result, steps float64) *Cost {
	job := result.Job
	f := job.Failures
	p := process{step: result.Timeline.Step.Seconds(), checkpoint: f.Checkpoint.Seconds(), restart: f.Restart.Seconds()}
	c := &Cost{Causes: causes(result), chosen: f.Every == 0}
	waiting := 0.0
	for _, cause := range c.Causes {
		rate := cause.PerDay / day
		switch {
		case !cause.Stops:
			p.outages = append(p.outages, outage{rate * f.Repair.Seconds(), 1 / cause.Slowdown})
		case cause.Part != "device" && f.Repair <= timeout:
			p.outages = append(p.outages, outage{open: rate * f.Repair.Seconds()})
		case cause.Part == "tor": // it cuts off more hosts than there are spares
			p.rate, waiting = p.rate+rate, waiting+rate*f.Repair.Seconds()
		default:
			p.rate += rate
		}
	}
	if p.rate > 0 {
		p.wait = waiting / p.rate
	}
	c.steps = max(1, math.Round(f.Every.Seconds()/p.step))
	if c.chosen {
		c.steps = p.bestSteps(math.Ceil(cmp.Or(steps, longestInterval/p.step)))
	}
	c.IntervalS, c.Goodput = c.steps*p.step, max(p.goodput(c.steps), leastGoodput)
	c.InterruptionsPerDay = day / p.between()
	c.Interruptions = steps * p.step / c.Goodput / p.between()
	return c
}

// causes lists the parts that fail. The fabric decides what a dead link or ToR does:
// the job's plan is replayed with one, in the middle of the job's hosts.
func causes(result *passes.Result) []Cause {
	job := result.Job
	cluster, fabric := &job.Cluster, &job.Cluster.Fabric
	list := []Cause{{Part: "device", Count: cluster.Devices, PerDay: perDay(cluster.Devices, job.Failures.DeviceMTBF), Stops: true}}
	if cluster.Devices <= cluster.FastDomain() { // nothing leaves the scale-up links
		return list
	}
	add := func(part string, count int, mtbf spec.Hours, fault spec.Fault) {
		if rate := perDay(count, mtbf); rate > 0 {
			slowdown, alive := slowdownWith(result, fault)
			list = append(list, Cause{part, count, rate, !alive, slowdown})
		}
	}
	link, tor := job.Failures.NetworkMTBF(fabric)
	hosts, ports := ceil(cluster.Devices, cluster.DevicesPerNode), max(fabric.Ports, 1)
	add("link", cluster.Devices*ports, link, spec.Fault{Link: fmt.Sprintf("host%d/nic0/port0", hosts/2)})
	if !fabric.Ideal() {
		segments, tors := ceil(hosts, cmp.Or(cluster.Placement.HostsPerSegment, fabric.SegmentHosts)), ports
		if fabric.Rails {
			tors *= cluster.DevicesPerNode
		}
		add("tor", segments*tors, tor, spec.Fault{Switch: fmt.Sprintf("segment%d/tor0", segments/2)})
	}
	return list
}

func perDay(count int, mtbf spec.Hours) float64 {
	if mtbf == 0 {
		return 0
	}
	return 24 * float64(count) / float64(mtbf)
}

// slowdownWith returns how many times longer a step takes with one more fault, and whether it can run at all.
func slowdownWith(result *passes.Result, fault spec.Fault) (slowdown float64, alive bool) {
	damaged := *result.Job
	damaged.Cluster.Faults = append(slices.Clip(damaged.Cluster.Faults), fault)
	r, err := passes.Compile(&damaged)
	if err != nil { // the job compiled without the fault, so the fault has cut a device off
		return 0, false
	}
	return max(1, float64(r.Timeline.Step)/float64(result.Timeline.Step)), true
}

func ceil(a, b int) int { return (a + b - 1) / b }

// Sentences says what the cost is, for a report.
func (c *Cost) Sentences() []string {
	if c.Goodput <= leastGoodput {
		return []string{fmt.Sprintf("with %.3g interruptions a day the run never ends: lower failures.every, failures.checkpoint or failures.restart", c.InterruptionsPerDay)}
	}
	first := fmt.Sprintf("%s of the time is useful, with %.3g interruptions a day", units.Percent(c.Goodput), c.InterruptionsPerDay)
	if c.Interruptions > 0 {
		first += fmt.Sprintf(" (%s in all)", units.Count(math.Round(c.Interruptions)))
	}
	every := fmt.Sprintf("a checkpoint every %s (%s)", units.Counted(int(c.steps), "step"), units.Seconds(c.IntervalS))
	if c.chosen {
		every += " loses least"
	}
	lines := []string{first, every}
	for _, cause := range c.Causes[1:] {
		effect := "stops the job"
		if !cause.Stops {
			effect = "makes a step " + units.Percent(cause.Slowdown-1) + " longer until it is repaired"
		}
		name := map[string]string{"link": "link", "tor": "ToR"}[cause.Part]
		lines = append(lines, fmt.Sprintf("one of %s fails every %s days, and %s", units.Counted(cause.Count, name), units.Count(1/cause.PerDay), effect))
	}
	return lines
}
