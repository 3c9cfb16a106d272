package schedule

import (
	"encoding/csv"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// record is a row of a table in testdata, by column name.
type record map[string]string

func table(tb testing.TB, name string) []record {
	tb.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		tb.Fatal(err)
	}
	rows, err := csv.NewReader(strings.NewReader(string(data))).ReadAll()
	if err != nil {
		tb.Fatal(err)
	}
	var records []record
	for _, row := range rows[1:] {
		r := record{}
		for i, name := range rows[0] {
			r[name] = row[i]
		}
		records = append(records, r)
	}
	return records
}

func (r record) number(column string) float64 {
	x, _ := strconv.ParseFloat(r[column], 64)
	return x
}

func (r record) shape() Shape {
	return Shape{int(r.number("p")), int(r.number("v")), int(r.number("m")), int(r.number("group"))}
}

var frameworks = map[string]Framework{"torch": PyTorch, "megatron": Megatron, "deepseek": DeepSeek}

// parse reads an order with | between ranks and blanks between actions.
func parse(tb testing.TB, order string) *Schedule {
	tb.Helper()
	s, err := ReadCSV("order", strings.NewReader(strings.NewReplacer("|", "\n", " ", ",").Replace(order)))
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

func build(tb testing.TB, kind Kind, shape Shape, c *Costs) *Schedule {
	tb.Helper()
	s, err := Build(kind, shape, c)
	if err != nil {
		tb.Fatalf("%s %+v: %v", kind, shape, err)
	}
	return s
}

func sameOrder(a, b *Schedule) bool { return slices.EqualFunc(a.Ranks, b.Ranks, slices.Equal) }

func TestRecordedOrders(t *testing.T) {
	for _, r := range table(t, "orders.csv") {
		kind, want := Kind(r["kind"]), parse(t, r["order"])
		got := build(t, kind, r.shape(), nil)
		if !sameOrder(got, want) {
			t.Errorf("%s %+v:\n got %v\nwant %v", kind, r.shape(), got.Ranks, want.Ranks)
		}
		if got.Placement != want.Placement {
			t.Errorf("%s %+v: placement %v, read as %v", kind, r.shape(), got.Placement, want.Placement)
		}
		for _, err := range []error{frameworks[r["framework"]].Accepts(kind, r.shape()), frameworks[r["framework"]].Runs(want)} {
			if err != nil {
				t.Errorf("%s %+v: %v", kind, r.shape(), err)
			}
		}
	}
}

func TestRefusedSizes(t *testing.T) {
	for _, r := range table(t, "refused.csv") {
		f, kind := frameworks[r["framework"]], Kind(r["kind"])
		var refusal *Refusal
		if err := f.Accepts(kind, r.shape()); !errors.As(err, &refusal) || len(refusal.Microbatches) == 0 {
			t.Errorf("%s %s %+v: got %v, want a refusal with other sizes", f, kind, r.shape(), err)
			continue
		}
		for _, m := range refusal.Microbatches {
			sh := r.shape()
			if sh.Microbatches = m; f.Accepts(kind, sh) != nil {
				t.Errorf("%s %s: offers %+v, and refuses it", f, kind, sh)
			}
		}
	}
}

func TestEveryKindIsSoundAtEverySize(t *testing.T) {
	for _, kind := range Kinds() {
		for _, sh := range smallShapes(kind) {
			s := build(t, kind, sh, &Costs{Effort: 1})
			if err := s.Check(); err != nil {
				t.Fatalf("%s %+v: %v", kind, sh, err)
			}
			for r, order := range s.Ranks {
				for _, a := range order {
					if s.Rank(int(a.Stage), int(a.Microbatch)) != r || !slices.Contains(s.Placement.Held(r, sh.Ranks, sh.Chunks), int(a.Stage)) {
						t.Fatalf("%s %+v: %v is on rank %d", kind, sh, a, r)
					}
				}
			}
		}
	}
}

func smallShapes(kind Kind) []Shape {
	var shapes []Shape
	for p := 1; p <= 6; p++ {
		for v := 1; v <= 3; v++ {
			for m := 1; m <= 15; m++ {
				if (kind.Chunks() == 0 || v == kind.Chunks()) && (kind != DualPipe || p%2 == 0) {
					shapes = append(shapes, Shape{Ranks: p, Chunks: v, Microbatches: m})
				}
			}
		}
	}
	return shapes
}
