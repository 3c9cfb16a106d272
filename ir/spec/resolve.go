package spec

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/schedule"
)

// resolve fills in the values that follow from others.
func (d *decoder) resolve() {
	d.resolveModel()
	d.resolveDevices()
	d.resolveVPP()
	j, p := d.job, &d.job.Parallel
	switch {
	case d.given("parallel.etp"):
	case p.TPExtendEP:
		p.ETP = 1
	default:
		p.ETP = p.TP
		if j.Model.MoE != nil && p.TP > 1 {
			d.inferf("parallel.etp", p.ETP, "equal to tp")
		}
	}
	if j.Model.MoE == nil {
		if d.given("parallel.etp") && p.ETP != p.TP {
			d.noEffect("parallel.etp", ": the model has no experts")
		}
		p.ETP = p.TP
	}
	p.SequenceParallel = p.SequenceParallel && p.TP > 1
	if !d.failed("cluster") {
		j.Cluster.resolve(&d.reporter)
	}
	if d.given("cluster.device.reserve") { // 0 stands for the modelled margin, so a stated 0 is kept as one byte
		j.Cluster.Device.Reserve = max(j.Cluster.Device.Reserve, 1)
	}
	d.resolveSoftware()
	d.resolveOptimizer()
	d.resolveFailures()
	if recipe := j.Recipe(); recipe != "" && j.Training.Recipe == "" {
		d.inferf("training.recipe", recipe, "the usual one")
	}
	if len(d.defaults) > 0 {
		j.Inferred = append(j.Inferred, strings.Join(d.defaults, ", ")+" (defaults)")
	}
}

// failed reports whether a section has an error, or may be what an unknown section was meant to be.
func (r *reporter) failed(section string) bool {
	return slices.ContainsFunc(r.errs, func(e *Diagnostic) bool {
		return strings.HasPrefix(e.Key, section) || e.Key != "" && !strings.Contains(e.Key, ".") && findField(fieldsOf(reflect.TypeFor[Job]()), e.Key) < 0
	})
}

func (d *decoder) resolveModel() {
	m := &d.job.Model
	if a := m.MLA; a != nil {
		if m.KVHeads != 0 && m.KVHeads != m.Heads || m.HeadDim != 0 && m.HeadDim != a.NopeDim+a.RopeDim {
			d.warnf("no-effect", "model.kv_heads and model.head_dim have no effect: mla sets the heads' shapes").
				About("model.mla").Mend("model.kv_heads=null", "model.head_dim=null")
		}
		m.KVHeads, m.HeadDim = m.Heads, a.NopeDim+a.RopeDim
	}
	m.KVHeads = cmp.Or(m.KVHeads, m.Heads)
	if m.HeadDim == 0 && m.Heads > 0 && !d.given("model.head_dim") {
		m.HeadDim = m.Hidden / m.Heads
		if m.Hidden%m.Heads != 0 {
			d.errorf(d.blame("model.hidden", "model.heads"), "Give model.head_dim, or change hidden. "+offerKey("hidden", multiples(m.Hidden, m.Heads)),
				"hidden %d does not divide by heads %d", m.Hidden, m.Heads)
		}
	}
	if m.FFN == 0 && m.hasDense() && !d.given("model.ffn") && !d.failed("model") {
		d.errorf("model.ffn", "It is the width of the MLP in layers with no experts.", "model.ffn is missing")
	}
	// A config states ffn whether or not it is used, so only a value laid over one is named.
	if n, experts := d.job.origin.nodes["model.ffn"], d.job.origin.nodes["model.moe.ffn"]; n != nil && experts != nil && n.Source != experts.Source && !m.hasDense() &&
		(isSetting(n) || n.Source == d.job.origin.root.Source && !isSetting(experts)) {
		d.noEffect("model.ffn", ": every layer has experts, whose width is model.moe.ffn")
	}
	if m.Window == 0 && (len(m.WindowLayers) > 0 || m.WindowChunked) && !d.given("model.window") {
		d.errorf("model.window", "It is the number of keys that a query of a windowed layer sees.", "model.window is missing")
	}
	if v := m.Vision; v != nil && v.Heads > 0 {
		v.HeadDim = cmp.Or(v.HeadDim, max(1, v.Hidden/v.Heads))
	}
	if e := m.MoE; e != nil {
		if e.SharedFFN > 0 {
			e.SharedExperts = max(e.SharedExperts, 1)
		}
		e.SharedFFN = cmp.Or(e.SharedFFN, e.SharedExperts*e.FFN)
	}
}

func (d *decoder) resolveDevices() {
	p, c := &d.job.Parallel, &d.job.Cluster
	replica := p.TP * p.PP * p.CP
	hasDP, hasDevices := d.given("parallel.dp"), d.given("cluster.devices")
	switch {
	case replica == 0 || hasDP && hasDevices:
	case hasDP:
		c.Devices = replica * p.DP
		d.inferf("cluster.devices", c.Devices, replicaText(p)+fmt.Sprintf(" × dp %d", p.DP))
	case hasDevices && c.Devices%replica == 0:
		p.DP = c.Devices / replica
		d.inferf("parallel.dp", p.DP, fmt.Sprintf("%d devices over %s", c.Devices, replicaText(p)))
	case hasDevices:
		d.errorf(d.blame("cluster.devices", "parallel.tp", "parallel.pp", "parallel.cp"), offer("device count", "device counts", multiples(c.Devices, replica)),
			"%d devices do not divide by %s = %d", c.Devices, replicaText(p), replica)
	case len(d.errs) == 0:
		// The smallest cluster that holds one copy of the model.
		experts := max(1, p.ExpertRanks()*cmp.Or(p.ETP, p.TP))
		if p.TPExtendEP {
			experts = max(1, p.ExpertRanks())
		}
		for p.DP = 1; p.TP*p.CP*p.DP%experts != 0 && p.DP < maxDevices; {
			p.DP++
		}
		c.Devices = replica * p.DP
		d.inferf("parallel.dp", p.DP, "the least that works: neither dp nor cluster.devices is given")
	}
}

// replicaText spells out the devices of one data-parallel replica.
func replicaText(p *Parallel) string {
	s := fmt.Sprintf("tp %d × pp %d", p.TP, p.PP)
	if p.CP > 1 {
		s += fmt.Sprintf(" × cp %d", p.CP)
	}
	return s
}

func (d *decoder) resolveVPP() {
	p, passes := &d.job.Parallel, &d.job.Passes
	if d.given("parallel.vpp") || p.PP == 0 {
		return
	}
	s, origin := passes.Schedule.Value, ""
	switch layout := passes.Balance.Value.Layout; {
	case s.Order != nil:
		p.VPP, origin = (s.Order.Stages+p.PP-1)/p.PP, fmt.Sprintf("the order has %d stages", s.Order.Stages)
	case s.Kind.Placement() == schedule.V:
		p.VPP, origin = 2, string(s.Kind)+" is V-shaped"
	case len(layout) > 0 && len(layout)%p.PP == 0:
		p.VPP, origin = len(layout)/p.PP, fmt.Sprintf("the layout has %d stages", len(layout))
	}
	if p.VPP > 1 {
		d.inferf("parallel.vpp", p.VPP, origin)
	}
}
