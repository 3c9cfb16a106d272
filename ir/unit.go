package ir

import (
	"slices"
	"strconv"
	"strings"
)

// UnitKind is a part of a model that is placed on a stage whole.
type UnitKind uint8

// The kinds of unit. The zero value is none: an op between units, such as a send.
const (
	EmbeddingUnit UnitKind = iota + 1
	LayerUnit
	MTPUnit
	HeadUnit
)

var unitNames = []string{EmbeddingUnit: "embedding", LayerUnit: "layer", MTPUnit: "mtp", HeadUnit: "head"}

func (k UnitKind) String() string { return unitNames[k] }

func (k UnitKind) numbered() bool { return k == LayerUnit || k == MTPUnit }

// UnitID names a unit of a model.
type UnitID struct {
	Kind   UnitKind
	Number uint16 // among those of its kind
}

// String is the first part of the module path of the unit's ops, such as layer17.
func (u UnitID) String() string {
	if u.Kind.numbered() {
		return u.Kind.String() + strconv.Itoa(int(u.Number))
	}
	return u.Kind.String()
}

// ParseUnit is the inverse of String. It returns the zero value for a name that is no unit's.
func ParseUnit(name string) UnitID {
	word := strings.TrimRight(name, "0123456789")
	kind := UnitKind(max(slices.Index(unitNames, word), 0))
	number, err := strconv.ParseUint(name[len(word):], 10, 16)
	if kind.numbered() != (err == nil) {
		return UnitID{}
	}
	return UnitID{kind, uint16(number)}
}
