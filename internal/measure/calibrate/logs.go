package calibrate

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir"
)

// Sweep is one collective timed at several sizes, by nccl-tests or hccl_test.
type Sweep struct {
	File    string
	Op      string // all_reduce, all_gather, reduce_scatter, all_to_all or sendrecv
	Ranks   int
	PerNode int    // 0 if the log does not say
	Device  string // as the log names it, if it does
	Points  []Point
	Notes   []string
}

// Point is the time of one size, which is counted as in ir.Op.
type Point struct {
	Bytes   int64
	Seconds float64
}

var sweepKinds = map[string]ir.Kind{
	"all_reduce": ir.AllReduce, "all_gather": ir.AllGather, "reduce_scatter": ir.ReduceScatter, "all_to_all": ir.AllToAll, "sendrecv": ir.Ring,
}

// SweepOp returns the op that a name or a command line speaks of, or "".
func SweepOp(s string) string {
	s = text.Fold(s)
	for _, op := range []string{"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "sendrecv", "broadcast", "hypercube"} {
		if strings.Contains(s, text.Fold(op)) {
			return op
		}
	}
	return ""
}

var (
	logSignature = regexp.MustCompile(`(?i)\bnThread\b.*\bminBytes\b|\balgbw\s+busbw\b|data_size\(Bytes\)`)
	mpiTag       = regexp.MustCompile(`\[\d+,\d+\]<std(out|err)>:|^\s*\d+: `) // of mpirun --tag-output and srun --label
	testName     = regexp.MustCompile(`(?i)test starting:\s*(\w+)|\b(\w+)_(?:perf|test)\s+-`)
	rankLine     = regexp.MustCompile(`(?i)^#\s*Rank\s+(\d+)\s.*\bon\s+(\S+)\s+device\s+\d+\s+\[[^\]]*\]\s*(.*)$`)
	shapeInName  = regexp.MustCompile(`(?i)(?:^|[^a-z0-9])(?:(\d{1,5})x(\d{1,3})|(\d{1,6})[-_]?(?:npu|gpu|rank)s?)(?:$|[^a-z0-9])`)
)

// IsLog reports whether head is from the output of nccl-tests or hccl_test.
func IsLog(head []byte) bool { return logSignature.Match(text.Plain(head)) }

const maxRanks = 1 << 20

// test is a sweep while it is read.
type test struct {
	Sweep
	hosts     map[string]int
	listed    int
	shortened bool
	columns   []string
	reduces   bool
	busRatio  float64 // bus over algorithm bandwidth, in the row where it is most exact
	algbw     float64
}

// ParseLog reads the sweeps of a decoded log. op and ranks stand in where it does not give them, and may be zero.
func ParseLog(name string, data []byte, op string, ranks int) ([]Sweep, error) {
	var tests []*test
	var errs text.Diagnostics
	t := &test{}
	lines := bytes.Split(text.Plain(data), []byte("\n"))
	for i, raw := range lines {
		line := strings.TrimSpace(mpiTag.ReplaceAllString(string(raw), " "))
		if len(t.Points) > 0 && (testName.MatchString(line) || logSignature.MatchString(line)) {
			tests, t = append(tests, t), &test{}
		}
		if err := t.read(line); err != nil && i == len(lines)-1 {
			t.Notes = append(t.Notes, "it is cut off; the rows before the cut were read")
		} else if err != nil {
			errs = append(errs, &text.Diagnostic{File: name, Line: i + 1, Message: err.Error(), Source: string(raw)})
		}
	}
	if len(t.Points) > 0 {
		tests = append(tests, t)
	} else if len(tests) > 0 && t.Op != "" {
		tests[0].Notes = append(tests[0].Notes, "its last test, "+t.Op+", has no rows")
	}
	if len(tests) == 0 && len(errs) == 0 {
		errs = append(errs, &text.Diagnostic{File: name, Message: "the log has no row of sizes and times", Hint: "The test may have failed before it began."})
	}
	var sweeps []Sweep
	for _, t := range tests {
		t.File = name
		if t.Op != "" && sweepKinds[t.Op] == 0 {
			sweeps = append(sweeps, t.Sweep)
		} else if err := t.resolve(op, ranks); err != nil {
			errs = append(errs, &text.Diagnostic{File: name, Message: err.Error()})
		} else {
			sweeps = append(sweeps, t.Sweep)
		}
	}
	return sweeps, errs.Err()
}

func (t *test) read(line string) error {
	fields := strings.Fields(strings.ToLower(strings.NewReplacer("|", " ", "#wrong", "wrong", "#", " ").Replace(line)))
	if m := rankLine.FindStringSubmatch(line); m != nil {
		if t.hosts == nil {
			t.hosts = map[string]int{}
		}
		t.hosts[m[2]]++
		t.listed, t.Device, t.PerNode = t.listed+1, m[3], max(t.PerNode, t.hosts[m[2]])
		return nil
	}
	switch m := testName.FindStringSubmatch(line); {
	case m != nil:
		t.Op = cmp.Or(SweepOp(m[1]+m[2]), strings.TrimSuffix(strings.ToLower(m[1]), "_perf"), t.Op)
	case len(fields) == 0:
	case strings.Trim(line, "# .") == "" && strings.Contains(line, "..."):
		t.shortened = true
	case fields[0] == "size" && slices.Contains(fields, "time"):
		t.columns = fields
	case strings.HasPrefix(fields[0], "data_size"):
		t.columns, t.Device = []string{"size", "time", "algbw", "check"}, "an Ascend device"
	case t.columns != nil && line[0] != '#' && strings.Trim(fields[0], "0123456789,") == "":
		return t.row(fields)
	}
	return nil
}

// row reads the size and the out-of-place time. hccl_test's bandwidth is GiB/s in some versions and GB/s in others, so it is not used.
func (t *test) row(fields []string) error {
	if len(fields) == len(t.columns)-1 && slices.Contains(t.columns, "redop") {
		fields = slices.Insert(fields, slices.Index(t.columns, "redop"), "none") // older versions leave it blank
	}
	cell := func(name string) string {
		if i := slices.Index(t.columns, name); i >= 0 && i < len(fields) {
			return fields[i]
		}
		return ""
	}
	if cell("algbw") == "" {
		return fmt.Errorf("the row has %d fields and the header %d", len(fields), len(t.columns))
	}
	size, sizeErr := text.Int(cell("size"))
	micros, timeErr := text.Number(cell("time"))
	if err := errors.Join(sizeErr, timeErr); err != nil {
		return err
	}
	if micros <= 0 || size > 1<<50 {
		return fmt.Errorf("%d bytes in %g µs is not a measurement", size, micros)
	}
	if wrong, _ := text.Int(cell("wrong")); wrong > 0 || cell("check") == "failed" {
		t.Notes = append(t.Notes, fmt.Sprintf("the row for %d bytes failed its check, and is left out", size))
		return nil
	}
	algbw, _ := text.Number(cell("algbw"))
	if busbw, _ := text.Number(cell("busbw")); algbw > t.algbw && busbw > 0 {
		t.algbw, t.busRatio = algbw, busbw/algbw
	}
	t.reduces = cell("redop") != "" && cell("redop") != "none"
	t.Points = append(t.Points, Point{size, micros / 1e6})
	return nil
}

// resolve finds the op and the ranks: in the log, in the flags, in the file's name, or from the bus bandwidth.
func (t *test) resolve(op string, ranks int) error {
	base := filepath.Base(t.File)
	if t.Op == "" && t.reduces && t.busRatio > 1.01 {
		t.Op = "all_reduce" // only it sends more than its buffer
	}
	t.Op = cmp.Or(t.Op, op)
	if t.Op == "" {
		t.Op = SweepOp(base)
		if t.Op == "" {
			return errors.New("the log does not say which collective it timed; give --op, such as --op all_gather")
		}
		t.Notes = append(t.Notes, "it does not name its collective, and is taken as "+t.Op+" from the file's name")
	}
	t.Ranks = t.listed
	if t.shortened {
		t.Ranks, t.PerNode = 0, 0
	}
	t.Ranks = cmp.Or(t.Ranks, ranks)
	if t.Ranks == 0 {
		origin := "the file's name"
		if m := shapeInName.FindStringSubmatch(base); m != nil && m[3] != "" {
			t.Ranks, _ = strconv.Atoi(m[3])
		} else if m != nil {
			nodes, _ := strconv.Atoi(m[1])
			t.PerNode, _ = strconv.Atoi(m[2])
			t.Ranks = nodes * t.PerNode
		} else if t.Ranks, origin = t.ranksByRatio(), "its bus bandwidth"; t.Ranks == 0 {
			return errors.New("the log does not list all its ranks; give --ranks")
		}
		t.Notes = append(t.Notes, fmt.Sprintf("it does not list all its ranks, and is taken as %d from %s", t.Ranks, origin))
	}
	if t.Ranks < 2 || t.Ranks > maxRanks {
		return fmt.Errorf("the test ran on %d ranks; a transfer needs from 2 to %d", t.Ranks, maxRanks)
	}
	return nil
}

// ranksByRatio returns the ranks that the bus bandwidth implies, or 0 if its two decimals leave that in doubt.
func (t *test) ranksByRatio() int {
	share := t.busRatio // (n-1)/n
	if t.Op == "all_reduce" {
		share /= 2
	}
	doubt := 0.01 / t.algbw
	fewest, most := math.Ceil(1/(1-share+doubt)), math.Floor(1/(1-share-doubt))
	if t.algbw == 0 || fewest != most || fewest < 2 {
		return 0
	}
	return int(fewest)
}
