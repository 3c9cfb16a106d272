package measured

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

const cleanTimers = `step,rank,stage,phase,microbatch,start_ms,end_ms
1,0,0,forward,0,0.0,100.125
1,1,1,forward,0,101.5,1202.25
`

func TestTablesFromSpreadsheetsGiveTheCleanResult(t *testing.T) {
	european := strings.NewReplacer(",", ";", ".", ",").Replace(cleanTimers)
	want := read(t, Options{}, save(t, "a.csv", []byte(cleanTimers)))
	for name, content := range map[string]string{
		"decimal commas":            european,
		"and digit groups":          strings.Replace(european, "1202", "1.202", 1),
		"with tabs":                 strings.ReplaceAll(european, ";", "\t"),
		"in quotes":                 strings.NewReplacer("100.125", `"100,125"`, "1202.25", `"1202,25"`).Replace(cleanTimers),
		"a totals row":              cleanTimers + "Total,,,,,101.5,1302.375\n",
		"totals under the phase":    european + ";;;Summe;;;1302,375\n\n",
		"a sum that has no heading": cleanTimers + ",,,,,,1302.375",
	} {
		if got := read(t, Options{}, save(t, "a.csv", []byte(content))); describe(got) != describe(want) || len(got.Notes) > 0 {
			t.Errorf("%s give\n%s%q\nwant\n%s", name, describe(got), got.Notes, describe(want))
		}
	}
}

func TestDigitGroupsFollowTheOtherColumns(t *testing.T) {
	tr := read(t, Options{}, save(t, "a.csv", []byte("rank;phase;microbatch;start_ms;end_ms\n0;F;0;900;1.010\n0;B;0;1.042;1.062,5\n")))
	if a := tr.Ranks[0].Actions[1]; a.Start != 142*time.Millisecond || a.End != 162500*time.Microsecond {
		t.Errorf("the backward runs from %v to %v", a.Start, a.End)
	}
}

func TestWhatASpreadsheetLostIsNamed(t *testing.T) {
	const kernels = "Name,Start Time(us),Duration(us)\n"
	for content, want := range map[string]string{
		"rank,phase,microbatch,start_ms,end_ms\n0,F,0,1.76425E+12,1.76425E+12\n":  "lost their digits",
		"rank;phase;microbatch;start_s;end_s\n0;F;0;1,76425E+09;1,76425E+09\n":    "lost their digits",
		kernels + strings.Repeat("MatMul,1.69953E+15,12.5\n", 100_000):            ":3: the times have lost their digits",
		kernels + strings.Repeat("MatMul,1699530000000000,12.5\n", 5):             "lost their digits",
		kernels + strings.Repeat("MatMul,1699531234567890,12.5\n", 2000):          "check that its times have all their digits",
		"step,rank,stage,microbatch,start_ms,end_ms\n1,0,0,0,0.0,100.5\n":         "no column phase",
		"Timers\nphase;stage;microbatch;start_ms;end_ms\nforward;0;0;0,0;100,5\n": "no column rank",
		"Name,Accelerator Core,Duration(us)\nMatMul,AI_CORE,3\n":                  "no column Start Time(us)",
	} {
		if _, err := Read(t.Context(), []string{save(t, "a.csv", []byte(content))}, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.70q gives %v, want %s", content, err, want)
		}
	}
	read(t, Options{}, save(t, "exact.csv", fmt.Append(nil, kernels, "MatMul,1.699531234567891e+15,1e1\nMatMul,1.699531234567901e+15,2E+1\n")))
}

func TestAParquetFileIsRefusedByItsSize(t *testing.T) {
	path := save(t, "large.parquet", []byte("PAR1"))
	if err := os.Truncate(path, maxParquet+1); err != nil {
		t.Fatal(err)
	}
	var done int64
	_, err := Read(t.Context(), []string{path}, Options{Progress: func(n, _ int64) { done = n }})
	if err == nil || !strings.Contains(err.Error(), "over the limit") || done > 0 {
		t.Errorf("after %d bytes the error is %v", done, err)
	}
}
