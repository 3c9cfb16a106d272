// Package module lists the parts of a layer that a job can recompute or swap.
// A lowering marks its ops with them, so a layer has the modules that its ops have.
package module

import "math/bits"

// The modules, each a bit of ir.Op.Modules and of spec.Modules.
const (
	Attention = 1 << iota
	MLAKV
	MLAQKV
	Norm
	Activation
	Permute
	MLP
	Experts
	Full
	Probs
	ByOp // every layer has it, and no op is marked with it
	Recurrent
	GatedNorm
	Streams
	Vision
)

// Method is how a module is recomputed.
type Method uint8

// The methods.
const (
	Never      Method = iota
	Checkpoint        // it runs again whole, from its saved inputs, when backward reaches it
	Rebuild           // it drops its outputs, and each is made again just before it is read
	Selective         // it runs again but for the results of some of its ops, which are kept
)

// Info is all that is known of a module.
type Info struct {
	Name      string // in a job file
	Recompute Method
	Covers    uint16 // the modules that recomputing it recomputes too
	// Spoilers are the modules that, when recomputed, leave this one nothing to move to the host.
	// A module with none cannot be swapped.
	Spoilers uint16
}

// Table has a row for each module, in the order of their bits.
var Table = []Info{
	{Name: "attention", Recompute: Checkpoint, Spoilers: Full | ByOp | MLAQKV},
	{Name: "mla_kv", Recompute: Rebuild},
	{Name: "mla_qkv", Recompute: Rebuild, Covers: MLAKV},
	{Name: "norm", Recompute: Rebuild},
	{Name: "activation", Recompute: Rebuild, Spoilers: Full | ByOp | MLP | Experts},
	{Name: "permute", Recompute: Rebuild},
	{Name: "mlp", Recompute: Checkpoint, Covers: Activation | Permute},
	{Name: "moe", Recompute: Checkpoint, Covers: Activation | Permute},
	{Name: "full", Recompute: Checkpoint, Covers: ^uint16(Full)},
	{Name: "probs", Spoilers: Full | ByOp | MLP | Experts},
	{Name: "by_op", Recompute: Selective, Covers: ^uint16(Full | ByOp)},
	{Name: "recurrent", Recompute: Checkpoint, Covers: GatedNorm},
	{Name: "gated_norm", Recompute: Rebuild},
	{Name: "streams", Recompute: Rebuild},
	{Name: "vision", Recompute: Rebuild},
}

// The sets of modules that the table implies.
var (
	Recomputable = where(func(m Info) bool { return m.Recompute != Never })
	Checkpointed = where(func(m Info) bool { return m.Recompute == Checkpoint })
	Swappable    = where(func(m Info) bool { return m.Spoilers != 0 })
)

func where(holds func(Info) bool) (set uint16) {
	for i, m := range Table {
		if holds(m) {
			set |= 1 << i
		}
	}
	return set
}

// Of returns the row of a single module.
func Of[Set ~uint16](one Set) *Info { return &Table[bits.TrailingZeros16(uint16(one))] }

// Each lists the single modules of a set.
func Each[Set ~uint16](set Set) []Set {
	var list []Set
	for ; set != 0; set &= set - 1 {
		list = append(list, set&-set)
	}
	return list
}

// Names lists the modules of a set as a job file names them.
func Names[Set ~uint16](set Set) (names []string) {
	for i, m := range Table {
		if set&(1<<i) != 0 {
			names = append(names, m.Name)
		}
	}
	return names
}
