package fabric

import "iter"

// Flow is traffic from one device's NIC to another's.
type Flow struct {
	Src, Dst int
	Bytes    float64
	Pairs    int // of ranks that it stands for; each has the fabric's number of queue pairs
}

// Crossing is the bytes of a set of flows, by how far they go.
type Crossing struct{ All, Segments, Pods float64 }

const (
	// exactEffort is the most work, in links looked at, that goes into following each connection
	// of one kind of transfer over all of a job's ranks. Above it connections are only counted.
	exactEffort = 1 << 20
	// scanDiscount is how much cheaper a planner's look at a link is than the following of a hashed connection's.
	scanDiscount = 8
)

func (c *Crossing) add(a, b end, bytes float64) {
	c.All += bytes
	if a.segment != b.segment {
		c.Segments += bytes
	}
	if a.pod != b.pod {
		c.Pods += bytes
	}
}

// Survey returns how far flows go, without routing them.
func (f *Fabric) Survey(flows iter.Seq[Flow]) (c Crossing) {
	for flow := range flows {
		c.add(f.end(flow.Src), f.end(flow.Dst), flow.Bytes)
	}
	return c
}

// affords reports whether every connection of flows can be followed with so much effort.
func (f *Fabric) affords(flows iter.Seq[Flow], effort int) bool {
	each := [tiers]int{2, 6, 8}
	if f.Routing == "planned" {
		each[torTier] += 2 * f.ToRUplinks / scanDiscount
		each[coreTier] += 2 * (f.ToRUplinks + f.width[coreTier]) / scanDiscount
	}
	for flow := range flows {
		effort -= flow.Pairs * f.QueuePairs * each[f.top(f.end(flow.Src), f.end(flow.Dst))]
		if effort < 0 {
			return false
		}
	}
	return true
}

// Route replaces the tally's contents by the load of flows that run at once. They are one
// of parts such sets, which share the effort that routing may take.
func (t *Tally) Route(flows iter.Seq[Flow], parts int) (crossing Crossing) {
	f := t.f
	t.clear()
	exact := f.Routing != "spray" && f.affords(flows, exactEffort/parts)
	c := f.newChooser(nil)
	if exact {
		t.needLinks()
		if f.Routing == "planned" {
			c.tally = t
		}
	}
	for flow := range flows {
		if src := c.sender(flow.Src, flow.Dst); src >= 0 { // New has made sure that there is one
			flow.Src = src
		}
		a, b := f.end(flow.Src), f.end(flow.Dst)
		crossing.add(a, b, flow.Bytes)
		if exact {
			t.follow(c, a, b, flow)
		} else {
			t.count(c, a, b, flow)
		}
	}
	return crossing
}

// follow gives each of a flow's connections a path. A host deals them over its ports in turn.
func (t *Tally) follow(c *chooser, a, b end, flow Flow) {
	f := t.f
	var room [8]int
	ports := c.livePorts(room[:0], a, b)
	connections := flow.Pairs * f.QueuePairs
	bytes := flow.Bytes / float64(connections)
	weigh := c.tally != nil && (f.damaged[portTier][a.device] != nil || f.damaged[portTier][b.device] != nil)
	for i := 0; i < connections && len(ports) > 0; i++ {
		c.begin(a.device, b.device, i, bytes)
		port := ports[i%len(ports)]
		if weigh { // a planner sees that a port is slow
			j, _ := c.pick(len(ports), func(j int) float64 {
				return max(c.cost(portTier, up, a.device, ports[j]), c.cost(portTier, down, b.device, ports[j]))
			})
			port = ports[j]
		}
		p, _ := c.connect(a, b, port)
		for _, l := range p.links[:p.n] {
			t.addLink(l, bytes)
		}
	}
}

// count adds a flow to the bundles that it crosses, without saying which link of each it takes.
func (t *Tally) count(c *chooser, a, b end, flow Flow) {
	f := t.f
	top := f.top(a, b)
	size := flow.Bytes / float64(flow.Pairs*f.QueuePairs) // of a connection
	if f.Routing == "spray" {
		size = 0
	}
	t.addBundle(portTier, up, a.device, flow.Bytes, 0)
	if top == portTier || f.Planes || f.Ports == 1 {
		t.addBundle(portTier, down, b.device, flow.Bytes, 0)
	} else {
		t.addBundle(portTier, down, b.device, flow.Bytes, size)
	}
	if top == portTier {
		return
	}
	out, in := c.portShares(a, b), c.portShares(b, a)
	for port := range f.Ports {
		t.addBundle(torTier, up, f.tor(a, port), flow.Bytes*out[port], size)
		t.addBundle(torTier, down, f.tor(b, port), flow.Bytes*in[port], size)
		if top == coreTier {
			t.addBundle(coreTier, up, f.set(a, port), flow.Bytes*out[port], size)
			t.addBundle(coreTier, down, f.set(b, port), flow.Bytes*in[port], size)
		}
	}
}

// portShares returns the share of the traffic between a and b that takes each of a's ports.
func (c *chooser) portShares(a, b end) (shares [8]float64) {
	if len(c.f.damaged[portTier]) == 0 && !c.f.broken {
		for port := range c.f.Ports {
			shares[port] = c.f.rate[portTier]
		}
		return shares
	}
	var room [8]int
	var sum float64
	for _, port := range c.livePorts(room[:0], a, b) {
		shares[port] = 1
		if c.f.Routing != "ecmp" {
			shares[port] = c.f.speed(portTier, a.device, port)
		}
		sum += shares[port]
	}
	for port := 0; port < c.f.Ports && sum > 0; port++ {
		shares[port] /= sum
	}
	return shares
}
