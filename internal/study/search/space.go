package search

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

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
type sizes struct{ tp, cp, pp, ep, etp, microBatch int }

// plans is every way to run one job on its devices.
type plans struct {
	base       spec.Job // with its passes on auto
	sizes      []sizes
	candidates []candidate
}

type candidate struct {
	sizes, vpp int32
	kind       schedule.Kind
}

// kinds lists the schedules worth trying at a size. GPipe and looped BFS are left
// out: they are never faster than 1F1B and interleaved, and they need more memory.
func kinds(pp, vpp int) []schedule.Kind {
	switch {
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

func newPlans(job *spec.Job, devices int) *plans {
	p := &plans{base: *job}
	p.base.Passes, p.base.Cluster.Devices = spec.Passes{}, devices
	m, t := &job.Model, &job.Training
	units := m.Layers + m.MTPLayers + 2
	for _, tp := range divisors(devices, max(job.Cluster.DevicesPerNode, job.Parallel.TP)) {
		for _, cp := range divisors(devices/tp, max(min(mostCP, t.Seq/leastCPTokens), job.Parallel.CP)) {
			for _, pp := range divisors(devices/tp/cp, units) {
				if dp := devices / (tp * cp * pp); t.GlobalBatch%dp == 0 && m.Heads%tp == 0 && t.Seq%cp == 0 {
					p.add(sizes{tp: tp, cp: cp, pp: pp}, dp)
				}
			}
		}
	}
	return p
}

// add adds the candidates that have the dense sizes of s.
func (p *plans) add(s sizes, dp int) {
	t := &p.base.Training
	for _, e := range p.expertSizes(s.tp, s.tp*s.cp*dp) {
		for _, microBatch := range divisors(t.GlobalBatch/dp, max(mostMicroBatch, t.MicroBatch)) {
			if microBatch&(microBatch-1) != 0 && microBatch != t.MicroBatch {
				continue
			}
			for _, vpp := range p.chunks(s.pp) {
				for _, kind := range kinds(s.pp, vpp) {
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
	list, layers := []int{1}, p.base.Model.Layers+p.base.Model.MTPLayers
	units := layers + 2
	for vpp := 2; pp > 1 && vpp <= max(mostVPP, p.base.Parallel.VPP) && pp*vpp <= units; vpp++ {
		stages := pp * vpp
		if slots := (layers + stages - 1) / stages * stages; vpp == 2 || slots <= units+units/8 {
			list = append(list, vpp)
		}
	}
	return list
}

func (p *plans) size() int      { return len(p.candidates) }
func (p *plans) family(int) int { return 0 }

func (p *plans) keys() []string {
	keys := []string{"parallel.tp", "parallel.cp", "parallel.pp", "parallel.vpp", "parallel.dp", "training.micro_batch", "passes.schedule"}
	if p.base.Model.MoE != nil {
		keys = slices.Insert(keys, 5, "parallel.ep", "parallel.etp")
	}
	return keys
}

func (p *plans) values(i int) []string {
	c := p.candidates[i]
	s := p.sizes[c.sizes]
	numbers := []int{s.tp, s.cp, s.pp, int(c.vpp), p.base.Cluster.Devices / (s.tp * s.cp * s.pp), s.microBatch}
	if p.base.Model.MoE != nil {
		numbers = slices.Insert(numbers, 5, s.ep, s.etp)
	}
	var values []string
	for _, n := range numbers {
		values = append(values, strconv.Itoa(n))
	}
	return append(values, string(c.kind))
}

func (p *plans) job(i int) (*spec.Job, error) { return p.jobOf(p.candidates[i]), nil }

// jobOf copies the base, as loading each candidate would take longer than weighing it.
func (p *plans) jobOf(c candidate) *spec.Job {
	job := p.base
	s, par := p.sizes[c.sizes], &job.Parallel
	par.TP, par.CP, par.PP, par.VPP, par.EP, par.ETP, par.TPExtendEP = s.tp, s.cp, s.pp, int(c.vpp), s.ep, s.etp, false
	par.DP, par.SequenceParallel = job.Cluster.Devices/(s.tp*s.cp*s.pp), s.tp > 1
	job.Training.MicroBatch, job.Passes.Schedule = s.microBatch, spec.Fixed(spec.Schedule{Kind: c.kind})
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
	if _, ok := s.(*plans); !ok {
		return set
	}
	given := &base.Passes
	for key, fixed := range map[string]bool{
		"balance": given.Balance.Set, "split_backward": given.SplitBackward.Set, "dispatch": given.Dispatch.Set, "overlap": given.Overlap.Set,
		"recompute": given.Recompute.Set, "swap": given.Swap.Set, "host_order": given.HostOrder.Set,
	} {
		if fixed {
			set["passes."+key] = "auto"
		}
	}
	for key, value := range map[string]any{
		"passes.group": 0, "parallel.tp_extend_ep": false, "parallel.etp": job.Parallel.ETP, "parallel.sequence_parallel": job.Parallel.SequenceParallel,
	} {
		if base.Given(key) {
			set[key] = fmt.Sprint(value)
		}
	}
	return set
}

// pairs writes settings as key=value, in the order of their keys.
func pairs(set map[string]string) []string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(set)) {
		list = append(list, key+"="+set[key])
	}
	return list
}

// short is a key without its section, for a column's head.
func short(key string) string {
	if _, rest, ok := strings.Cut(key, "."); ok {
		return rest
	}
	return key
}
