package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/footprint"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
)

// Memory is the fullest rank at its peak.
type Memory struct {
	Rank          int   `json:"rank"`
	CapacityBytes int64 `json:"capacity_bytes"`
	ReserveBytes  int64 `json:"reserve_bytes"` // used memory beyond the tensors
	OverBytes     int64 `json:"over_bytes"`    // negative where there is room

	WeightsBytes     int64 `json:"weights_bytes"`
	GradientsBytes   int64 `json:"gradients_bytes"`
	OptimizerBytes   int64 `json:"optimizer_bytes"`
	ActivationsBytes int64 `json:"activations_bytes"`
	WorkspaceBytes   int64 `json:"workspace_bytes"`

	Modules []Module `json:"modules"` // the activations, largest first
	Alive   []Alive  `json:"alive"`

	RecomputeFreesBytes int64 `json:"recompute_frees_bytes"`
	SwapFreesBytes      int64 `json:"swap_frees_bytes"`
	HostBytes           int64 `json:"host_bytes"`
	HostCapacityBytes   int64 `json:"host_capacity_bytes"`
}

// Footprint is the memory that goes with a peak of tensors.
type Footprint struct {
	ReservedMemoryBytes int64 `json:"reserved_memory_bytes"` // by the allocator
	UsedMemoryBytes     int64 `json:"used_memory_bytes"`     // of the device
}

func newFootprint(job *spec.Job, allocated int64) Footprint {
	margin := footprint.Of(job)
	return Footprint{margin.Reserved(allocated), margin.Used(allocated)}
}

// Module is the activations that one module's ops have written.
type Module struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

// Alive is how many micro-batches have activations in a stage.
type Alive struct {
	Stage        int `json:"stage"`
	Microbatches int `json:"microbatches"`
}

func newMemory(result *passes.Result) Memory {
	t, device, index := result.Timeline, &result.Job.Cluster.Device, result.Summary.PeakRank
	peak := result.Summary.Ranks[index]
	used := t.Ranks[index].MemoryAt(peak.PeakAt)[0]
	inUse := footprint.Of(result.Job).Used(peak.PeakMemory)
	m := Memory{
		Rank: index, CapacityBytes: int64(device.Memory), ReserveBytes: inUse - peak.PeakMemory, OverBytes: inUse - int64(device.Memory),
		WeightsBytes: used[traces.Weights], GradientsBytes: used[traces.Gradients], OptimizerBytes: used[traces.Optimizer],
		ActivationsBytes: used[traces.Activations], WorkspaceBytes: used[traces.Workspace], Modules: []Module{}, Alive: []Alive{},
		RecomputeFreesBytes: result.RecomputeFrees, SwapFreesBytes: result.SwapFrees,
		HostBytes: result.HostMemory, HostCapacityBytes: int64(device.HostMemory),
	}
	for _, h := range t.Alive(index, peak.PeakAt) {
		if h.Class == traces.Activations {
			m.Modules = append(m.Modules, Module{h.Module, h.Bytes})
		}
	}
	slices.SortStableFunc(m.Modules, func(a, b Module) int { return cmp.Compare(b.Bytes, a.Bytes) })

	seen, counts := map[[2]int32]bool{}, map[int]int{}
	for _, x := range t.Ranks[index].Tensors {
		if x.Microbatch < 0 || x.Born > peak.PeakAt || x.Died <= peak.PeakAt {
			continue
		}
		if key := [2]int32{t.Ops[x.Op].Stage, x.Microbatch}; !seen[key] {
			seen[key] = true
			counts[int(key[0])]++
		}
	}
	for _, stage := range result.Schedule.Held(index) {
		if counts[stage] > 0 {
			m.Alive = append(m.Alive, Alive{stage, counts[stage]})
		}
	}
	return m
}

// writeMemory answers whether the job fits.
func (r *Report) writeMemory(p *page) {
	m := &r.Memory
	room := units.Bytes(r.UsedMemoryBytes) + " of " + units.Bytes(m.CapacityBytes)
	switch {
	case r.Fits:
		p.row("Fits", "yes: rank %d is tightest, and uses %s; its tensors take %s", m.Rank, room, units.Bytes(r.PeakMemoryBytes))
	case m.OverBytes > 0:
		p.row("Fits", "NO: rank %d is over by %s; it needs %s, and its tensors %s", m.Rank, units.Bytes(m.OverBytes), room, units.Bytes(r.PeakMemoryBytes))
	default:
		p.row("Fits", "NO: a device keeps %s on its host, which has %s for it", units.Bytes(m.HostBytes), units.Bytes(m.HostCapacityBytes))
	}
	var parts []string
	for _, x := range []Module{
		{"weights", m.WeightsBytes}, {"gradients", m.GradientsBytes}, {"optimizer", m.OptimizerBytes},
		{"activations", m.ActivationsBytes}, {"workspace", m.WorkspaceBytes},
	} {
		if x.Bytes > 0 {
			parts = append(parts, x.Name+" "+units.Bytes(x.Bytes))
		}
	}
	p.row("", "%s", strings.Join(parts, ", "))
	if p.details || m.OverBytes > 0 {
		p.row("", "beyond the tensors: %s", r.margin())
	}
	if len(m.Alive) > 0 && (p.details || !r.Fits) {
		p.row("", "micro-batches alive: %s", summarise(m.Alive, 4, func(a Alive) string { return fmt.Sprintf("%d in stage %d", a.Microbatches, a.Stage) }))
	}
	if !r.Fits {
		p.row("", "largest activations: %s", summarise(m.Modules, 4, func(x Module) string { return x.Name + " " + units.Bytes(x.Bytes) }))
	}
}

// margin says what a device uses beyond its tensors.
func (r *Report) margin() string {
	if r.given.Cluster.Device.Reserve > 0 {
		return "the stated reserve, " + units.Bytes(r.Memory.ReserveBytes)
	}
	return fmt.Sprintf("the allocator's free blocks %s, the runtime and the collectives %s",
		units.Bytes(r.ReservedMemoryBytes-r.PeakMemoryBytes), units.Bytes(r.UsedMemoryBytes-r.ReservedMemoryBytes))
}

// summarise joins the first few of a list, and counts the rest.
func summarise[T any](list []T, most int, text func(T) string) string {
	var parts []string
	for _, x := range list[:min(len(list), most)] {
		parts = append(parts, text(x))
	}
	if len(list) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(list)-most))
	}
	return strings.Join(parts, ", ")
}
