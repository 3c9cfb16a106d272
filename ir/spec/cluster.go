package spec

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
)

// Cluster is the hardware that a job runs on.
type Cluster struct {
	Device         Device    `key:"device,required" preset:"device" doc:"A device preset, or {from: PRESET, ...} with the keys that differ."`
	Devices        int       `key:"devices" min:"1" max:"1048576" doc:"Devices in the job: tp × pp × cp × dp."`
	DevicesPerNode int       `key:"devices_per_node" min:"1" max:"1024" doc:"Devices in one host; by default the device's usual number."`
	NIC            Rate      `key:"nic" min:"1MB/s" doc:"Network rate of one device, one direction; by default the device's usual NIC."`
	PowerLimit     float64   `key:"power_limit" min:"50" max:"1e5" doc:"The watts that each device is held to; by default its rated power."`
	Fabric         Fabric    `key:"fabric" preset:"fabric" default:"ideal" doc:"The network between nodes: a preset, or {from: PRESET, ...}."`
	Placement      Placement `key:"placement" doc:"Where the job's ranks lie on the fabric."`
	Faults         []Fault   `key:"faults" doc:"Slow devices, and slow or dead links and switches."`
}

// Placement maps a job's ranks onto hosts.
type Placement struct {
	Order           string `key:"order" default:"tp-cp-ep-dp-pp" doc:"The kinds of parallelism, from the one whose members are nearest each other; auto picks the order with the least traffic across segments and pods."`
	Hosts           string `key:"hosts" enum:"packed,scattered" default:"packed" doc:"Whether consecutive ranks get neighbouring hosts, or hosts in a random order drawn from the fabric's seed."`
	HostsPerSegment int    `key:"hosts_per_segment" max:"1048576" doc:"Hosts that the job gets in each segment, if it does not fill them."`
	DomainDevices   int    `key:"domain_devices" max:"65536" doc:"Devices that the job uses in each supernode, such as an NVL72 rack. By default up to a quarter are left out, so that no group is cut unevenly."`
	Rings           string `key:"rings" enum:"rank,topology" default:"rank" doc:"Whether rings and trees visit hosts in rank order or in the order of the fabric."`
}

// Fault is one device, link or switch that is slow or dead.
type Fault struct {
	Device   *int    `key:"device" doc:"A slow device, by its number in the job."`
	Link     string  `key:"link" doc:"A link: host3/nic0/port0, host3/nic0 (all its ports), segment0/tor1/up2 or pod0/agg1/up2."`
	Switch   string  `key:"switch" doc:"A switch: segment0/tor1, pod0/agg1 or core2."`
	Slowdown float64 `key:"slowdown" min:"1" max:"1000" doc:"How many times longer it takes. A link or switch without one is dead."`
}

// maxFaults bounds the check that every device can still reach every other.
const maxFaults = 256

// FastDomain is the number of devices that reach each other over scale-up links: a node, or a supernode.
func (c *Cluster) FastDomain() int {
	return max(cmp.Or(c.Fabric.Domain, c.Device.Domain), c.DevicesPerNode, 1)
}

func (c *Cluster) resolve(r *reporter) {
	if c.DevicesPerNode == 0 {
		c.DevicesPerNode = c.Device.PerNode
		r.inferf("cluster.devices_per_node", c.DevicesPerNode, "the device's usual node")
	}
	if c.NIC == 0 {
		c.NIC = c.Device.NIC
		r.inferf("cluster.nic", units.ExactRate(float64(c.NIC)), "the device's usual NIC")
	}
}

func (c *Cluster) check(r *reporter) {
	if domain := c.FastDomain(); c.DevicesPerNode > 0 && domain%c.DevicesPerNode != 0 {
		r.errorf("cluster.devices_per_node", "Set devices_per_node to a divisor, or cluster.fabric.domain to a multiple.",
			"a supernode of %d devices is not a whole number of nodes of %d", domain, c.DevicesPerNode)
	}
	if order := c.Placement.Order; order != "" && order != "auto" && !validOrder(order) {
		r.errorf("cluster.placement.order", "Megatron's is tp-cp-ep-dp-pp; auto picks one.",
			"the order %s does not name each of tp, cp, ep, dp and pp once", text.Quote(order))
	}
	if used := c.Placement.DomainDevices; used > c.FastDomain() || !splits(used, c.DevicesPerNode) {
		r.errorf("cluster.placement.domain_devices", "", "%d devices are not whole nodes of %d in a supernode of %d", used, c.DevicesPerNode, c.FastDomain())
	}
	switch rated := c.Device.Power; {
	case c.PowerLimit > 0 && rated == 0:
		r.errorf("cluster.power_limit", "Give cluster.device.power, in watts.", "a power limit needs the power that the device is rated for")
	case c.PowerLimit > rated:
		r.errorf("cluster.power_limit", "Leave it out to run at that power.", "%g W is above the %g W that %s is rated for", c.PowerLimit, rated, c.Device.Name)
	}
	c.checkFabric(r)
	c.warnIdleKeys(r)
	if len(c.Faults) > maxFaults {
		r.errorf("cluster.faults", "", "there are %d faults, and the limit is %d", len(c.Faults), maxFaults)
		return
	}
	for i := range c.Faults {
		c.Faults[i].check(r, "cluster.faults."+strconv.Itoa(i), c.Devices)
	}
}

func validOrder(order string) bool {
	for _, name := range [...]string{"tp", "cp", "ep", "dp", "pp"} {
		if i := strings.Index(order, name); i%3 != 0 || i < 0 {
			return false
		}
	}
	return len(order) == len("tp-cp-ep-dp-pp") && strings.Count(order, "-") == 4
}

func (f *Fault) check(r *reporter, key string, devices int) {
	named := 0
	for _, given := range [...]bool{f.Device != nil, f.Link != "", f.Switch != ""} {
		if given {
			named++
		}
	}
	switch {
	case named != 1:
		r.errorf(key, "Write {device: 17, slowdown: 1.3} or {link: host3/nic0/port0}.", "a fault names one device, link or switch, and this names %d", named)
	case f.Device == nil:
	case f.Slowdown == 0:
		r.errorf(key, "A job cannot run without one of its devices. Add slowdown: 1.3, say.", "device %d has no slowdown", *f.Device)
	case devices > 0 && *f.Device >= devices:
		r.errorf(key+".device", "", "there is no device %d: the job's are 0 to %d", *f.Device, devices-1)
	}
}
