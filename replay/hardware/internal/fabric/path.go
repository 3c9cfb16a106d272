package fabric

import "math"

// dead is the cost of a path with a dead link.
var dead = math.Inf(1)

// path is the links of one connection.
type path struct {
	links [6]Link
	n     int
}

func (p *path) add(t tier, direction, bundle, index int) {
	p.links[p.n] = Link{t, direction, bundle, index}
	p.n++
}

// chooser picks paths for connections: by a hash, as ECMP does, or if it has a tally,
// the path that is least loaded at both ends.
type chooser struct {
	f     *Fabric
	tally *Tally
	bytes float64 // of the connection in hand
	state uint64  // its hash, which each choice stirs
}

func (f *Fabric) newChooser(planOn *Tally) *chooser { return &chooser{f: f, tally: planOn} }

// begin starts on a connection. Its hash depends on nothing else, as a switch's does not.
func (c *chooser) begin(src, dst, connection int, bytes float64) {
	c.bytes, c.state = bytes, uint64(c.f.Seed)
	for _, field := range [...]int{src, dst, connection} {
		c.state = c.next() ^ uint64(field)
	}
}

// next is the SplitMix64 generator.
func (c *chooser) next() uint64 {
	c.state += 0x9e3779b97f4a7c15
	z := (c.state ^ c.state>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// pick chooses one of n ways on, and returns it with its cost, which is dead if all are.
func (c *chooser) pick(n int, cost func(i int) float64) (best int, least float64) {
	if n == 0 {
		return 0, dead
	}
	start := int(c.next() % uint64(n))
	// Hashing again spreads a dead link's traffic over all the others, not only its neighbour.
	for try := 0; c.tally == nil && try < min(n, 4); try++ {
		if cost(start) == 0 {
			return start, 0
		}
		start = int(c.next() % uint64(n))
	}
	least = dead
	for i := start; i < start+n && least > 0; i++ {
		if v := cost(i % n); v < least {
			best, least = i%n, v
		}
	}
	return best, least
}

// cost is the square of how busy a link would be, so that the fullest link of a path counts most.
func (c *chooser) cost(t tier, direction, bundle, index int) float64 {
	speed := c.f.speed(t, bundle, index)
	switch {
	case speed == 0:
		return dead
	case c.tally == nil:
		return 0
	}
	busy := (c.tally.sides[t][direction].links[bundle*c.f.width[t]+index] + c.bytes) / (speed * c.f.rate[t])
	return busy * busy
}

// connect returns a path from one of a's ports to b, and its cost.
func (c *chooser) connect(a, b end, port int) (p path, cost float64) {
	f := c.f
	cost = c.cost(portTier, up, a.device, port)
	if cost == dead {
		return p, dead
	}
	p.add(portTier, up, a.device, port)
	if last := c.cost(portTier, down, b.device, port); f.top(a, b) == portTier && last != dead {
		p.add(portTier, down, b.device, port)
		return p, cost + last
	}
	var best path
	least := dead
	c.pick(f.Aggregation, func(agg int) float64 {
		q := p
		v := c.through(&q, a, b, port, agg)
		if v < least {
			best, least = q, v
		}
		return v
	})
	return best, cost + least
}

// through extends p from a's ToR to b by way of one aggregation switch, and returns the cost of that.
func (c *chooser) through(p *path, a, b end, port, agg int) float64 {
	f := c.f
	parallel, from := f.ToRUplinks/f.Aggregation, f.tor(a, port)
	i, cost := c.pick(parallel, func(i int) float64 { return c.cost(torTier, up, from, agg+i*f.Aggregation) })
	p.add(torTier, up, from, agg+i*f.Aggregation)
	if f.top(a, b) == coreTier { // a core switch has one way down to each set, so this choice fixes both links
		near, far, first := f.set(a, port), f.set(b, port), agg*f.CoreUplinks
		k, v := c.pick(f.CoreUplinks, func(k int) float64 {
			return c.cost(coreTier, up, near, first+k) + c.cost(coreTier, down, far, first+k)
		})
		p.add(coreTier, up, near, first+k)
		p.add(coreTier, down, far, first+k)
		cost += v
	}
	// Without planes the switch may send it down to any of b's ToRs, and so to any of its ports.
	exit := func(j int) (exit, link int) { return (port + j/parallel) % f.Ports, agg + j%parallel*f.Aggregation }
	j, v := c.pick(parallel*f.Ports/f.planes, func(j int) float64 {
		exit, link := exit(j)
		return c.cost(torTier, down, f.tor(b, exit), link) + c.cost(portTier, down, b.device, exit)
	})
	last, link := exit(j)
	p.add(torTier, down, f.tor(b, last), link)
	p.add(portTier, down, b.device, last)
	return cost + v
}

// livePorts appends the ports of a from which there is a path to b.
func (c *chooser) livePorts(ports []int, a, b end) []int {
	probe := chooser{f: c.f}
	for port := range c.f.Ports {
		if c.f.broken {
			if _, cost := probe.connect(a, b, port); cost == dead {
				continue
			}
		}
		ports = append(ports, port)
	}
	return ports
}

// sender returns the device whose NIC carries traffic from src to dst: src itself, or where
// faults leave it no path, another of its host, reached over the scale-up links. It is -1 if there is none.
func (c *chooser) sender(src, dst int) int {
	f := c.f
	if !f.broken {
		return src
	}
	var room [8]int
	for i := range f.perNode {
		d := src - src%f.perNode + (src+i)%f.perNode
		if d < f.devices && len(c.livePorts(room[:0], f.end(d), f.end(dst))) > 0 {
			return d
		}
	}
	return -1
}
