package fabric

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir/spec"
)

// faults holds the links that are not at full speed.
type faults struct {
	damaged [tiers]map[int]*health // by bundle
	broken  bool                   // some link is dead
}

// health is the state of a bundle's links. A speed is a share of the healthy rate.
type health struct {
	speeds       []float64
	live         int
	sum, slowest float64 // of the speeds of those that are live
}

func (f *Fabric) speed(t tier, bundle, index int) float64 {
	if len(f.damaged[t]) > 0 {
		if h := f.damaged[t][bundle]; h != nil {
			return h.speeds[index]
		}
	}
	return 1
}

func (f *Fabric) health(t tier, bundle int) health {
	if len(f.damaged[t]) > 0 {
		if h := f.damaged[t][bundle]; h != nil {
			return *h
		}
	}
	return health{live: f.width[t], sum: float64(f.width[t]), slowest: 1}
}

// slow brings a link down to a speed.
func (f *Fabric) slow(t tier, bundle, index int, speed float64) {
	if f.damaged[t] == nil {
		f.damaged[t] = map[int]*health{}
	}
	h := f.damaged[t][bundle]
	if h == nil {
		h = &health{speeds: slices.Repeat([]float64{1}, f.width[t])}
		f.damaged[t][bundle] = h
	}
	h.speeds[index] = min(h.speeds[index], speed)
	f.broken = f.broken || speed == 0
}

func (h *health) count() {
	h.slowest = 1
	for _, s := range h.speeds {
		if s > 0 {
			h.live, h.sum, h.slowest = h.live+1, h.sum+s, min(h.slowest, s)
		}
	}
}

func (f *Fabric) applyFaults(job *spec.Job) error {
	for i, fault := range job.Cluster.Faults {
		speed := 0.0
		if fault.Slowdown > 0 {
			speed = 1 / fault.Slowdown
		}
		key, name, apply := "link", fault.Link, f.slowLink
		hint := "A link is host3/nic0/port0, host3/nic0, segment0/tor1/up2 or pod0/agg1/up2."
		if fault.Switch != "" {
			key, name, apply = "switch", fault.Switch, f.slowSwitch
			hint = "A switch is segment0/tor1, pod0/agg1 or core2."
		}
		if name == "" {
			continue
		}
		if job.Cluster.Fabric.Ideal() {
			hint = "The ideal fabric has no links but NICs, such as host3/nic0. Set cluster.fabric to give it switches."
		}
		form, numbers, err := f.parse(name)
		if err == nil && !apply(form, numbers, speed) {
			err = errors.New("that is not the name of one")
		}
		if err != nil {
			return job.Errorf(fmt.Sprintf("cluster.faults.%d.%s", i, key), hint, "there is no %s %s: %v", key, text.Quote(name), err)
		}
	}
	for t := range tiers {
		for _, h := range f.damaged[t] {
			h.count()
		}
	}
	if f.broken && f.devices > job.Cluster.FastDomain() {
		return f.checkConnected(job)
	}
	return nil
}

// parse splits host3/nic0 into host/nic and [3 0], and checks that each part exists.
func (f *Fabric) parse(name string) (form string, numbers []int, err error) {
	counts := map[string]int{
		"host": len(f.hosts), "nic": f.perNode, "port": f.Ports,
		"segment": f.segments, "tor": f.rails * f.Ports * min(f.ToRUplinks, 1),
		"pod": f.pods, "agg": f.sets * f.Aggregation, "core": f.planes * f.width[coreTier],
	}
	var words []string
	for part := range strings.SplitSeq(strings.ToLower(strings.TrimSpace(name)), "/") {
		word := strings.TrimRight(part, "0123456789")
		count, known := counts[word]
		n, err := strconv.Atoi(part[len(word):])
		switch {
		case !known || err != nil:
			return "", nil, fmt.Errorf("%s is not a part of the fabric with its number", text.Quote(part))
		case count == 0:
			return "", nil, fmt.Errorf("the fabric has no %s", word)
		case n >= count:
			return "", nil, fmt.Errorf("the job's %ss go from %s0 to %s%d", word, word, word, count-1)
		case word == "nic" && len(numbers) == 1 && numbers[0]*f.perNode+n >= f.devices:
			return "", nil, fmt.Errorf("the job has %d devices", f.devices)
		case word == "tor":
			counts["up"] = f.ToRUplinks
		case word == "agg":
			counts["up"] = f.CoreUplinks
		}
		words, numbers = append(words, word), append(numbers, n)
	}
	return strings.Join(words, "/"), numbers, nil
}

func (f *Fabric) slowLink(form string, n []int, speed float64) bool {
	switch form {
	case "host/nic/port":
		f.slow(portTier, n[0]*f.perNode+n[1], n[2], speed)
	case "host/nic":
		for port := range f.Ports {
			f.slow(portTier, n[0]*f.perNode+n[1], port, speed)
		}
	case "segment/tor/up":
		f.slow(torTier, n[0]*f.rails*f.Ports+n[1], n[2], speed)
	case "pod/agg/up":
		f.slow(coreTier, n[0]*f.sets+n[1]/f.Aggregation, n[1]%f.Aggregation*f.CoreUplinks+n[2], speed)
	default:
		return false
	}
	return true
}

// slowSwitch slows every link of a switch.
func (f *Fabric) slowSwitch(form string, n []int, speed float64) bool {
	switch form {
	case "segment/tor":
		f.slowToR(n[0], n[1]/f.Ports, n[1]%f.Ports, speed)
	case "pod/agg":
		f.slowAggregation(n[0], n[0]*f.sets+n[1]/f.Aggregation, n[1]%f.Aggregation, speed)
	case "core": // it has one link to each set of aggregation switches in its plane
		for set := n[0] / f.width[coreTier]; set < f.bundles[coreTier]; set += f.planes {
			f.slow(coreTier, set, n[0]%f.width[coreTier], speed)
		}
	default:
		return false
	}
	return true
}

func (f *Fabric) slowToR(segment, rail, port int, speed float64) {
	for device := rail; device < f.devices; device += f.rails {
		if f.end(device).segment == segment {
			f.slow(portTier, device, port, speed)
		}
	}
	for i := range f.ToRUplinks {
		f.slow(torTier, f.tor(end{rail: rail, segment: segment}, port), i, speed)
	}
}

func (f *Fabric) slowAggregation(pod, set, agg int, speed float64) {
	for segment := pod * f.PodSegments; segment < min((pod+1)*f.PodSegments, f.segments); segment++ {
		for tor := range f.rails * f.Ports {
			e, port := end{rail: tor / f.Ports, segment: segment, pod: pod}, tor%f.Ports
			for i := agg; i < f.ToRUplinks && f.set(e, port) == set; i += f.Aggregation {
				f.slow(torTier, f.tor(e, port), i, speed)
			}
		}
	}
	for i := range f.CoreUplinks {
		f.slow(coreTier, set, agg*f.CoreUplinks+i, speed)
	}
}

// checkConnected names a device that the faults cut off, if there is one.
func (f *Fabric) checkConnected(job *spec.Job) error {
	name := func(d int) string { return fmt.Sprintf("device %d (host%d/nic%d)", d, d/f.perNode, d%f.perNode) }
	var cut []int
	for _, device := range slices.Sorted(maps.Keys(f.damaged[portTier])) {
		if f.health(portTier, device).live == 0 {
			cut = append(cut, device)
		}
	}
	if len(cut) > 0 {
		hint, others := "A slowdown keeps a link alive.", ""
		if f.Ports == 1 {
			hint = "Each NIC is on one ToR here, so the job stops. With ports: 2, as on hpn, it would go on through the other."
		}
		if len(cut) > 1 {
			others = fmt.Sprintf(", nor have %d others", len(cut)-1)
		}
		return job.Errorf("cluster.faults", hint, "%s is cut off: it has no live port%s", name(cut[0]), others)
	}
	probe, domain := f.newChooser(nil), job.Cluster.FastDomain()
	witnesses := f.witnesses(domain)
	for _, a := range witnesses {
		for _, b := range witnesses {
			if a/domain != b/domain && probe.sender(a, b) < 0 {
				return job.Errorf("cluster.faults", "A slowdown keeps a link alive.", "%s is cut off from %s: no live path joins them", name(b), name(a))
			}
		}
	}
	return nil
}

// witnesses returns devices among which every kind of path occurs: hosts that have a
// fault, or one above them, and healthy ones in the same and in other segments and pods.
func (f *Fabric) witnesses(domain int) (devices []int) {
	type place struct{ segment, pod, deadPorts int }
	seen := map[place]int{}
	last := map[place]int{} // the segment and the domain that were last taken, as one number
	for device := range f.devices {
		e := f.end(device)
		p := place{segment: -1, pod: -1, deadPorts: e.rail << 8}
		for port := range f.Ports {
			if f.speed(portTier, device, port) == 0 {
				p.deadPorts |= 1 << port
			}
			if f.damaged[torTier][f.tor(e, port)] != nil {
				p.segment = e.segment
			}
			if f.damaged[coreTier][f.set(e, port)] != nil || p.segment >= 0 {
				p.pod = e.pod
			}
		}
		// Of devices that are alike, take the first, one more domain, then one more segment, then one more pod.
		where := [...]int{0, device / domain, e.segment, e.pod}
		if n := seen[p]; n == 0 || n < len(where) && where[n] != last[p] {
			devices, seen[p] = append(devices, device), n+1
			last[p] = where[min(n+1, len(where)-1)]
		}
	}
	return devices
}
