package search

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// space is the candidates of a search.
type space interface {
	size() int
	keys() []string // that its candidates set
	// values returns what candidate i sets each key to, as --set takes it.
	values(i int) []string
	job(i int) (*spec.Job, error)
	// family is equal for candidates whose layers cost the same at the same parallel sizes.
	family(i int) int
}

// Bounds of the plan search. --vary goes beyond them.
const (
	mostCP         = 64
	leastCPTokens  = 2048 // of a sequence on one device: below it, more CP only adds transfers
	mostMicroBatch = 8
	mostVPP        = 16
)

// sizes is a way to divide the devices and the batch.
type sizes struct {
	division
	microBatch int
}

// plans is every way to run one job on its devices.
type plans struct {
	base       spec.Job // with its passes on auto, but for those that are held
	held       held
	sizes      []sizes
	candidates []candidate
}

type candidate struct {
	sizes, vpp int32
	kind       schedule.Kind // empty for the job's own, if that is held
}

// kinds lists the schedules worth trying at a size. GPipe and looped BFS are left
// out: they are never faster than 1F1B and interleaved, and they need more memory.
func (p *plans) kinds(pp, vpp int) []schedule.Kind {
	switch own := p.base.Passes.Schedule.Value.Kind; {
	case p.held[choice.Schedule.Key] && own != "" && own.Chunks() > 0 && own.Chunks() != vpp:
		return nil
	case p.held[choice.Schedule.Key]:
		return []schedule.Kind{""}
	case pp == 1:
		return []schedule.Kind{schedule.OneFOneB, schedule.InterleavedFB}
	case vpp == 1 && pp%2 == 1:
		return []schedule.Kind{schedule.OneFOneB, schedule.InterleavedFB, schedule.ZBH1, schedule.ZBH2}
	case vpp == 1:
		return []schedule.Kind{schedule.OneFOneB, schedule.InterleavedFB, schedule.ZBH1, schedule.ZBH2, schedule.DualPipe}
	case vpp == 2:
		return []schedule.Kind{schedule.Interleaved, schedule.InterleavedFB, schedule.InterleavedZB, schedule.ZBV, schedule.DualPipeV}
	}
	return []schedule.Kind{schedule.Interleaved, schedule.InterleavedFB, schedule.InterleavedZB}
}

func divisors(n, most int) (list []int) {
	for d := 1; d <= min(n, most); d++ {
		if n%d == 0 {
			list = append(list, d)
		}
	}
	return list
}

// skewMargin is how many times the job's skew the routing of a search's plans may have, unless the job says.
const skewMargin = 1.1

func newPlans(job *spec.Job, devices int, h held) *plans {
	p := &plans{base: *job, held: h}
	p.base.Framework, p.base.Cluster.Devices = framework.Resolve(job), devices
	p.base.Passes = spec.Passes{}
	if job.Model.MoE != nil {
		p.base.Passes.SkewMargin = cmp.Or(job.Passes.SkewMargin, skewMargin)
	}
	if h["passes.group"] {
		p.base.Passes.Group = job.Passes.Group
	}
	for _, c := range choice.Table {
		if c.Scope == choice.Pass && h[c.Key] {
			c.Copy(&p.base, job)
		}
	}
	m, t := &job.Model, &job.Training
	units := m.Layers + m.MTPLayers + 2
	for _, tp := range divisors(devices, max(job.Cluster.DevicesPerNode, job.Parallel.TP)) {
		for _, cp := range divisors(devices/tp, max(min(mostCP, t.Seq/leastCPTokens), job.Parallel.CP)) {
			for _, pp := range divisors(devices/tp/cp, units) {
				dp, own := devices/(tp*cp*pp), &job.Parallel
				if t.GlobalBatch%dp != 0 || m.Heads%tp != 0 || t.Seq%cp != 0 || !h.allows("parallel.tp", tp, own.TP) ||
					!h.allows("parallel.cp", cp, own.CP) || !h.allows("parallel.pp", pp, own.PP) || !h.allows("parallel.dp", dp, own.DP) {
					continue
				}
				for _, d := range p.shardings(division{tp: tp, cp: cp, pp: pp}, dp) {
					p.add(sizes{division: d}, dp)
				}
			}
		}
	}
	return p
}

// shardings returns d with each way to share out the weights and their state: the job's own, ZeRO 1
// and, where there is no pipeline, FSDP over all of dp and over each node. A shard of 0 is all of dp.
func (p *plans) shardings(d division, dp int) (list []division) {
	own := &p.base.Parallel
	ownShard := own.Shard
	if ownShard >= own.DP {
		ownShard = 0
	}
	add := func(zero, shard int) {
		d.zero, d.shard = zero, shard
		if (shard == 0 || shard < dp && dp%shard == 0) && !slices.Contains(list, d) &&
			p.held.allows("parallel.zero", zero, own.ZeRO) && p.held.allows("parallel.shard", shard, ownShard) {
			list = append(list, d)
		}
	}
	add(own.ZeRO, ownShard)
	add(own.ZeRO, 0)
	if dp*d.cp > 1 {
		add(1, 0)
	}
	if dp*d.cp > 1 && d.pp == 1 {
		fsdp := p.base
		fsdp.Parallel = spec.Parallel{TP: d.tp, CP: d.cp, DP: dp, ZeRO: 3}
		add(3, 0)
		add(3, choice.NodeShard(&fsdp))
	}
	return list
}

// add adds the candidates that have the dense sizes of s.
func (p *plans) add(s sizes, dp int) {
	t, own, h := &p.base.Training, &p.base.Parallel, p.held
	for _, e := range p.expertSizes(s.tp, s.tp*s.cp*dp) {
		if p.base.Model.MoE != nil && (!h.allows("parallel.ep", e[0], own.ExpertRanks()) || !h.allows("parallel.etp", e[1], own.ETP)) {
			continue
		}
		for _, microBatch := range divisors(t.GlobalBatch/dp, max(mostMicroBatch, t.MicroBatch)) {
			if microBatch&(microBatch-1) != 0 && microBatch != t.MicroBatch || !h.allows("training.micro_batch", microBatch, t.MicroBatch) {
				continue
			}
			for _, vpp := range p.chunks(s.pp) {
				for _, kind := range p.kinds(s.pp, vpp) {
					p.candidates = append(p.candidates, candidate{int32(len(p.sizes)), int32(vpp), kind})
				}
			}
			s.ep, s.etp, s.microBatch = e[0], e[1], microBatch
			p.sizes = append(p.sizes, s)
		}
	}
}

// expertSizes lists the pairs of ep and etp for a pipeline rank of so many devices.
func (p *plans) expertSizes(tp, devices int) (list [][2]int) {
	job, moe := &p.base, p.base.Model.MoE
	if moe == nil {
		return [][2]int{{1, tp}}
	}
	// Splitting an expert only pays where they are few and wide.
	split := moe.Experts <= job.Cluster.DevicesPerNode*tp && moe.FFN >= job.Model.Hidden || tp == job.Parallel.ETP
	for _, etp := range slices.Compact([]int{1, tp}) {
		for _, ep := range divisors(moe.Experts, devices/etp) {
			if devices%(ep*etp) == 0 && (etp == 1 || split) {
				list = append(list, [2]int{ep, etp})
			}
		}
	}
	return list
}

// chunks lists the values of vpp for a pipeline. Above 2 it leaves out those whose stages
// cannot be nearly equal in layers, since the pipeline would wait on the longest.
func (p *plans) chunks(pp int) []int {
	if p.held["parallel.vpp"] {
		return []int{p.base.Parallel.VPP}
	}
	list, layers := []int{1}, p.base.Model.Layers+p.base.Model.MTPLayers
	units := layers + 2
	for vpp := 2; pp > 1 && vpp <= max(mostVPP, p.base.Parallel.VPP) && pp*vpp <= units; vpp++ {
		stages := pp * vpp
		if slots := (layers + stages - 1) / stages * stages; vpp == 2 || vpp == p.base.Parallel.VPP || slots <= units+units/8 {
			list = append(list, vpp)
		}
	}
	return list
}

func (p *plans) sizesOf(i int) sizes { return p.sizes[p.candidates[i].sizes] }

func (p *plans) size() int      { return len(p.candidates) }
func (p *plans) family(int) int { return 0 }

func (p *plans) keys() []string {
	keys := []string{"parallel.tp", "parallel.cp", "parallel.pp", "parallel.vpp", "parallel.dp", "parallel.zero", "parallel.shard", "training.micro_batch", "passes.schedule"}
	if p.base.Model.MoE != nil {
		keys = slices.Insert(keys, 5, "parallel.ep", "parallel.etp")
	}
	return keys
}

func (p *plans) values(i int) []string {
	c := p.candidates[i]
	s := p.sizes[c.sizes]
	dp := p.base.Cluster.Devices / (s.tp * s.cp * s.pp)
	numbers := []int{s.tp, s.cp, s.pp, int(c.vpp), dp, s.zero, cmp.Or(s.shard, dp), s.microBatch}
	if p.base.Model.MoE != nil {
		numbers = slices.Insert(numbers, 5, s.ep, s.etp)
	}
	var values []string
	for _, n := range numbers {
		values = append(values, strconv.Itoa(n))
	}
	return append(values, cmp.Or(string(c.kind), choice.Schedule.Value(&p.base)))
}

func (p *plans) job(i int) (*spec.Job, error) { return p.jobOf(p.candidates[i]), nil }

// jobOf copies the base, as loading each candidate would take longer than weighing it.
func (p *plans) jobOf(c candidate) *spec.Job {
	job := p.base
	s, par := p.sizes[c.sizes], &job.Parallel
	par.TP, par.CP, par.PP, par.VPP, par.EP, par.ETP, par.TPExtendEP = s.tp, s.cp, s.pp, int(c.vpp), s.ep, s.etp, false
	par.DP, par.ZeRO, par.Shard = job.Cluster.Devices/(s.tp*s.cp*s.pp), s.zero, s.shard
	par.SequenceParallel = s.tp > 1 && (par.SequenceParallel || !p.held["parallel.sequence_parallel"])
	job.Training.MicroBatch = s.microBatch
	if c.kind != "" {
		job.Passes.Schedule = spec.Fixed(spec.Schedule{Kind: c.kind})
	}
	return &job
}

// settings returns all that makes a job file into candidate i of s, whose job is given.
func settings(s space, i int, base, job *spec.Job) map[string]string {
	set := map[string]string{}
	for k, value := range s.values(i) {
		set[s.keys()[k]] = value
	}
	if job.Cluster.Devices != base.Cluster.Devices {
		set["cluster.devices"] = strconv.Itoa(job.Cluster.Devices)
	}
	if job.Parallel.DP != base.Parallel.DP || set["cluster.devices"] != "" {
		set["parallel.dp"] = strconv.Itoa(job.Parallel.DP)
	}
	if p, ok := s.(*plans); ok {
		p.complete(set, base, job)
	}
	return set
}

// complete adds to a plan's settings those that undo the job's own choices, and removes those that say nothing.
func (p *plans) complete(set map[string]string, base, job *spec.Job) {
	for _, c := range choice.Table {
		if c.Scope == choice.Pass && c != choice.Schedule && !c.Auto(base) {
			set[c.Key] = "auto"
		}
	}
	if job.Parallel.Shard == 0 {
		delete(set, "parallel.shard")
	}
	if job.Parallel.ZeRO == base.Parallel.ZeRO {
		delete(set, "parallel.zero")
	}
	for key, value := range map[string]any{
		"passes.group": 0, "parallel.tp_extend_ep": false, "parallel.etp": job.Parallel.ETP,
		"parallel.sequence_parallel": job.Parallel.SequenceParallel, "parallel.shard": cmp.Or(set["parallel.shard"], "null"),
	} {
		if base.Given(key) {
			set[key] = fmt.Sprint(value)
		}
	}
	maps.DeleteFunc(set, func(key, _ string) bool { return p.held[key] && within(key, "passes") })
	if job.Passes.SkewMargin != base.Passes.SkewMargin && job.Model.MoE != nil {
		set["passes.skew_margin"] = fmt.Sprint(job.Passes.SkewMargin)
	}
	if job.Framework != base.Framework { // or auto would leave it for a plan that it cannot run
		set["framework"] = job.Framework
	}
}

// short is a key without its section, for a column's head.
func short(key string) string {
	if _, rest, ok := strings.Cut(key, "."); ok {
		return rest
	}
	return key
}
