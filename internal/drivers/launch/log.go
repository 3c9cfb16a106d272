package launch

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

// measured is what a run reported about itself.
type measured struct {
	stepsMS     []float64 // after warm-up
	peakMiB     float64
	reservedMiB float64
	firstMiB    float64 // the most allocated in the first step, which ends by making the optimizer's state
	from        string
	month       string // of the run's first time stamp, as 2026-07
}

// Month is when a log's run began, as a job writes a release, or "". Its software was no newer than that.
func (l *Launch) Month() string { return l.measured.month }

func (m *measured) medianMS() float64 {
	s := slices.Sorted(slices.Values(m.stepsMS))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

const (
	maxLogBytes = 8 << 30
	maxLogLine  = 1 << 20 // the rest of a longer line is read as another
	maxArgs     = 20_000
	maxSamples  = 1 << 20
	stepField   = "elapsed time per iteration"
)

var (
	banner = regexp.MustCompile(`(?i)-{5,} (end of )?[\w -]*arguments -{5,}`)
	// A name, dots and a value, after any prefix that a launcher adds. A long name has no dots.
	dumpLine   = regexp.MustCompile(`(?:^|\s)(\w+) \.+ (.*)|(?:^|\s)(\w{46,})  (.*)`)
	dumpedSize = regexp.MustCompile(`(?i)hidden_size \.{3,} `)
	stepTime   = regexp.MustCompile(stepField + ` \((m?s)\): *([0-9.]+)`)
	skipped    = regexp.MustCompile(`number of skipped iterations: *[1-9]`)
	allocated  = regexp.MustCompile(`(\(after 1 iterations\)[^|]*\|[^|]*)?\| max allocated: *([0-9.]+)(?:[^[]*?max reserved: *([0-9.]+))?`)
	gigabytes  = regexp.MustCompile(`mem-max-(allocated|reserved)-gigabytes: *([0-9.]+)`)
	timeStamp  = regexp.MustCompile(`\b(20[12]\d-(?:0[1-9]|1[0-2]))-\d\d[ T]\d\d:`)
	vocabulary = regexp.MustCompile(`padded vocab \(size: (\d+)\) with \d+ dummy tokens \(new size: (\d+)\)`)
)

func isLog(data []byte) bool {
	data = text.Plain(data)
	return bytes.Contains(data, []byte(stepField)) || bytes.Contains(data, []byte(bridgeConfig)) || bytes.Contains(data, []byte("....")) && dumpedSize.Match(data)
}

// readLog reads the argument dump, and the times and memory of the run that follows
// it. A log that holds several runs gives its last.
func (l *Launch) readLog(r io.Reader) error {
	l.Dump, l.measured.from = true, l.Source.Name
	lines := bufio.NewReaderSize(io.LimitReader(r, maxLogBytes+1), maxLogLine)
	var state logState
	for n, size := 1, 0; ; {
		line, err := lines.ReadSlice('\n')
		size += len(line)
		if size > maxLogBytes {
			return l.logTooLarge() // a pipe, whose size was not known
		}
		state.config.add(text.Plain(line))
		for part := range bytes.SplitSeq(bytes.TrimSpace(line), []byte("\r")) { // progress bars end lines so
			l.logLine(&state, bytes.TrimSpace(text.Plain(part)), n)
		}
		switch {
		case err == nil:
			n++
		case errors.Is(err, io.EOF):
			if state.runs > 1 {
				l.Warnf("the log holds %d runs, and this is the last", state.runs)
			}
			return l.useConfig(state.config.text)
		case !errors.Is(err, bufio.ErrBufferFull):
			return fmt.Errorf("%s: %w", l.Source.Name, err)
		}
	}
}

func (l *Launch) logTooLarge() error {
	return l.Errorf("Its first part is enough.", "the log is larger than the limit of %d GiB", maxLogBytes>>30)
}

type logState struct {
	config        printedConfig
	runs, samples int
	closed        bool // past the dump's end: DeepSpeed prints its own settings in the same form
}

func (l *Launch) logLine(s *logState, line []byte, n int) {
	has := func(words string) bool { return bytes.Contains(line, []byte(words)) }
	if l.measured.month == "" && (has("datetime") || has(stepField)) {
		if m := timeStamp.FindSubmatch(line); m != nil {
			l.measured.month = string(m[1])
		}
	}
	switch {
	case has("-----") && banner.Match(line):
		s.closed = has("end of")
		if !s.closed && (s.samples > 0 || s.runs == 0) {
			if s.runs > 0 {
				l.Args, l.measured = map[string]*Arg{}, measured{from: l.measured.from}
			}
			s.runs, s.samples = s.runs+1, 0
		}
	case has(stepField):
		// The first sample includes start-up, and a step skipped for overflow has no update.
		if m := stepTime.FindSubmatch(line); m != nil {
			s.samples++
			if s.samples > 1 && !skipped.Match(line) && len(l.measured.stepsMS) < maxSamples {
				t, _ := strconv.ParseFloat(string(m[2]), 64)
				if len(m[1]) == 1 {
					t *= 1000
				}
				l.measured.stepsMS = append(l.measured.stepsMS, t)
			}
		}
	case has("max allocated"):
		for _, m := range allocated.FindAllSubmatch(line, -1) { // several ranks often share a line
			mib, _ := strconv.ParseFloat(string(m[2]), 64)
			if m[1] != nil {
				l.measured.firstMiB = max(l.measured.firstMiB, mib)
			} else {
				l.measured.peakMiB = max(l.measured.peakMiB, mib)
				reserved, _ := strconv.ParseFloat(string(m[3]), 64) // 0 if the line has none
				l.measured.reservedMiB = max(l.measured.reservedMiB, reserved)
			}
		}
	case has("mem-max-") && !has("(after 1 iterations)"): // Megatron-Bridge's
		for _, m := range gigabytes.FindAllSubmatch(line, -1) {
			gb, _ := strconv.ParseFloat(string(m[2]), 64)
			most := map[string]*float64{"allocated": &l.measured.peakMiB, "reserved": &l.measured.reservedMiB}[string(m[1])]
			*most = max(*most, gb*1e9/(1<<20))
		}
	case has("padded vocab"):
		if m := vocabulary.FindSubmatch(line); m != nil && len(l.Args) > 0 {
			l.Put("vocab_size", tree.Pos{Source: l.Source, Line: n}, string(m[1]))
			l.Put("padded_vocab_size", tree.Pos{Source: l.Source, Line: n}, string(m[2]))
		}
	case !s.closed && len(l.Args) < maxArgs && (has(" .") || s.runs > 0):
		if m := dumpLine.FindSubmatch(line); m != nil && (s.runs > 0 || has("....")) {
			if value := string(text.Decode(slices.Concat(m[2], m[4]))); !strings.EqualFold(value, "None") {
				l.Put(string(m[1])+string(m[3]), tree.Pos{Source: l.Source, Line: n}, strings.TrimSpace(value))
			}
		}
	}
}

// bridgeConfig is the first line of the config that Megatron-Bridge prints in place of an argument dump.
const bridgeConfig = "_target_: megatron.bridge.training.config.ConfigContainer"

// printedConfig collects the last such config of a log.
type printedConfig struct {
	text   []byte
	prefix []byte // what a launcher puts before each line of the rank that prints it
	open   bool
}

var yamlLine = regexp.MustCompile(`^(\s|\w+:|- )`)

func (c *printedConfig) add(line []byte) {
	if prefix, _, found := bytes.Cut(line, []byte(bridgeConfig)); found {
		*c = printedConfig{prefix: bytes.Clone(prefix), open: true}
	}
	if own, ok := bytes.CutPrefix(line, c.prefix); c.open && ok {
		c.open = yamlLine.Match(own) && len(c.text) < tree.MaxBytes
		if c.open {
			c.text = append(c.text, own...)
		}
	}
}

func (l *Launch) useConfig(config []byte) (err error) {
	if config != nil {
		clear(l.Args)
		l.Doc, err = tree.Parse("the config in "+l.Source.Name, config)
	}
	return err
}
