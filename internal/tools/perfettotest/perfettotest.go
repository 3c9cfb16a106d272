// Package perfettotest lets tests query a trace with Perfetto's own trace processor.
package perfettotest

import (
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// Row is a row of a query's result, by column. Numbers are float64.
type Row = map[string]any

// Query loads a trace and returns the rows of each query. The test
// fails if Perfetto reports an error, or loses or misplaces a slice.
func Query(tb testing.TB, trace string, queries ...string) [][]Row {
	tb.Helper()
	testenv.Perfetto(tb)
	script := testenv.Root("internal", "tools", "perfettotest", "perfetto-query.js")
	out, err := exec.CommandContext(tb.Context(), "node", append([]string{script, trace}, queries...)...).Output()
	var answer struct{ Results [][]Row }
	if err == nil {
		err = json.Unmarshal(out, &answer)
	}
	if err != nil {
		tb.Fatalf("Perfetto on %s: %v\n%.1000s", trace, err, out)
	}
	return answer.Results
}

// Slices sums up the slices so that two traces can be compared: how many there are of each
// name on each thread and at each depth, and their starts and lengths in all.
const Slices = `select p.name process, t.name thread, s.name, depth, count(*) n, sum(ts) starts, sum(dur) length
	from slice s join thread_track k on s.track_id = k.id join thread t using (utid) join process p using (upid)
	group by 1, 2, 3, 4 order by 1, 2, 3, 4`
