package text

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const bom = "\ufeff"

func TestDecode(t *testing.T) {
	const want = "a: 盘古\nb: é\n"
	forms := [][]byte{[]byte(want), []byte(bom + want)}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		marked, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().Bytes([]byte(want))
		forms = append(forms, marked)
		if _, err := ParseTable("t.csv", marked[2:]); err == nil || !strings.Contains(err.Error(), "Save it as UTF-8") {
			t.Errorf("UTF-16 without its mark: %v", err)
		}
	}
	for _, data := range forms {
		streamed, err := io.ReadAll(NewReader(bytes.NewReader(data)))
		if got := Decode(data); string(got) != want || string(streamed) != want || err != nil {
			t.Errorf("%q decoded as %q, and streamed as %q, %v", data, got, streamed, err)
		}
	}
	if got := string(Decode([]byte("caf\xe9\r\nb\rc"))); got != "caf\ufffd\nb\nc" {
		t.Errorf("got %q", got)
	}
}

func TestLayout(t *testing.T) {
	if got := Columns("", 1, []string{"盘古", "1"}, []string{"a title that is long"}, []string{"a", "100"}); got != "盘古    1\na title that is long\na     100\n" {
		t.Errorf("got\n%s", got)
	}
	if got := Wrap("Flag  ", "pass the flag that is called --use-distributed-optimizer now", 40); got != "Flag  pass the flag that is called\n      --use-distributed-optimizer now\n" {
		t.Errorf("got\n%s", got)
	}
}

func TestNumber(t *testing.T) {
	for in, want := range map[string]float64{`"12"`: 12, " 1,234.5 ": 1234.5, "1_000_000": 1e6, "153\u202f600": 153600, "−2": -2, "1E3": 1000} {
		if got, err := Number(in); err != nil || got != want {
			t.Errorf("Number(%q) = %v, %v", in, got, err)
		}
	}
	for in, want := range map[string]string{"1,5": "write 1.5", "0,125": "write 0.125", "1.234,5": "write 1234.5", "NaN": "not a number", "1 2": "not a number", "": "not a number"} {
		if _, err := Number(in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Number(%q): %v, want %q", in, err, want)
		}
	}
}

func TestTable(t *testing.T) {
	for _, data := range []string{
		"op,time_us\nsend,1500\n",
		bom + "Results, May\r\n\r\nOP;Time us\r\n;\r\n send ;\"1 500\"\r\n",
		"time-us\top\n1500.0\tsend\ntime-us\top\n",
	} {
		table, err := ParseTable("t.csv", []byte(data), "op", "time_us")
		if err != nil || len(table.Rows) != 1 {
			t.Fatalf("%q: %v, %v", data, table, err)
		}
		row := table.Rows[0]
		if v, err := table.Number(row, table.Column("time_us")); v != 1500 || err != nil || row.Cell(table.Column("op")) != "send" {
			t.Errorf("%q gave %v, %v", data, row, err)
		}
	}
	for data, want := range map[string]string{"op,time\n": "no column time_us", "op,time_us,OP\n": "two columns", "op,time_us\na,1,5\n": "t.csv:2: the row has 3 cells"} {
		if _, err := ParseTable("t.csv", []byte(data), "op", "time_us"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", data, err, want)
		}
	}
}

func TestSuggest(t *testing.T) {
	options := []string{"seq", "global_batch", "micro_batch", "dtype"}
	for in, want := range map[string]string{"globl_batch": "global_batch", "sqe": "seq", "seq_length": "seq", "MicroBatchSize": "micro_batch", "colour": ""} {
		if got := Suggest(in, options); got != want {
			t.Errorf("Suggest(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestDiagnostic(t *testing.T) {
	d := &Diagnostic{File: "a\x1b.yaml", Line: 14, Column: 5, Length: 2, Message: "too few", Source: "盘古: 32", Hint: "Try 46."}
	const want = `a\x1b.yaml:14:5: too few
   14 | 盘古: 32
      |       ^^
  Try 46.`
	if d.Error() != want {
		t.Errorf("got\n%s", d)
	}
}

func FuzzTable(f *testing.F) {
	f.Add([]byte("title\na;b\n1,5;\"2\"\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if table, err := ParseTable("t", data, "a"); err == nil {
			for _, row := range table.Rows {
				_, _ = table.Number(row, 0)
			}
		}
	})
}
