package ir

import (
	"testing"

	"github.com/pipec-dev/pipec/internal/model/opinfo"
)

func TestNoKindHasAnEmptyCell(t *testing.T) {
	names := map[string]bool{}
	for k := range Kinds {
		row := k.Info()
		issued := row.Price != opinfo.Free && row.Price != opinfo.Wait && row.Price != opinfo.Host
		if row.Name == "" || names[row.Name] || row.Class == 0 || row.Price == 0 || row.Backward == 0 ||
			issued != (row.Launches > 0) || (row.Backward == opinfo.Kernel) != (row.BackwardWork > 0) || k.Transfers() != (row.Price == opinfo.Wire || row.Price == opinfo.Host) {
			t.Errorf("kind %d has the row %+v", k, *row)
		}
		names[row.Name] = true
	}
}

func TestUnitNamesReadBack(t *testing.T) {
	for name, want := range map[string]UnitID{"embedding": {EmbeddingUnit, 0}, "layer17": {LayerUnit, 17}, "mtp0": {MTPUnit, 0}, "head": {HeadUnit, 0}} {
		if got := ParseUnit(name); got != want || got.String() != name {
			t.Errorf("%s is read as %#v, and written as %s", name, got, got)
		}
	}
	for _, name := range []string{"", "layer", "layer-1", "head2", "stage3"} {
		if got := ParseUnit(name); got != (UnitID{}) {
			t.Errorf("%q is read as %v", name, got)
		}
	}
}
