package profile

import (
	"sync"
	"time"

	"github.com/pipec-dev/pipec/internal/model/layers"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/internal/optim"
	"github.com/pipec-dev/pipec/replay/hardware"
)

// Woven indexes, after the schedule's phases, the block of a forward with a backward.
const Woven = 4

// Sample is what the replay found for a stage of one or two equal units.
type Sample struct {
	Blocks     [Woven + 1]Block
	Buckets    []optim.Bucket
	HostBytes  int64
	ModelFLOPs float64
}

// Block is one of a sample's blocks, replayed alone after those that it needs.
type Block struct {
	Length, Compute, Host time.Duration
	Inter, Sync           time.Duration    // its transfers between nodes, and of weights and gradients
	Output                [2]time.Duration // when its last forward kernel ends, and its last dx
	Launches, Syncs       int              // of its host
	Peak, After           int64            // bytes alive at its fullest, and once it is over
}

// Measure runs the passes and the replay on a stage of units.
type Measure func(job *spec.Job, hw *hardware.Model, units []layers.Unit, option Option, mode Mode) Sample

// Tables remembers what has been measured. Jobs that differ only in their
// parallel sizes, micro-batch and passes may share one. It is safe for concurrent use.
type Tables struct {
	measure    Measure
	prices     Memo[priceKey, *Price]
	menus      Memo[menuKey, []*Price]
	ladders    Memo[menuKey, []Step]
	workspaces Memo[workspaceKey, int64]
	floors     Memo[floorKey, Floor]
	units      Memo[int, []layers.Unit] // by the count of layers
}

// NewTables returns empty tables.
func NewTables(measure Measure) *Tables { return &Tables{measure: measure} }

// Memo computes each key's value once.
type Memo[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]func() V
}

// Forget drops every value.
func (m *Memo[K, V]) Forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values = nil
}

// Get returns a key's value, and computes it if it is the first to ask.
func (m *Memo[K, V]) Get(key K, compute func() V) V {
	m.mu.Lock()
	value, ok := m.values[key]
	if !ok {
		value = sync.OnceValue(compute)
		if m.values == nil {
			m.values = map[K]func() V{}
		}
		m.values[key] = value
	}
	m.mu.Unlock()
	return value()
}

// unitKey is all that a unit's ops and their costs depend on, within the jobs that share tables.
type unitKey struct {
	body layers.Body
	in   layers.Stream
	sizes
}

type floorKey struct {
	unitKey
	dispatch string
}

type workspaceKey struct {
	layers int
	sizes
}

type sizes struct {
	spec.Parallel
	microBatch, devices int
}

type priceKey struct {
	unitKey
	Option
	Mode
	sketched bool // see Ladder
}
