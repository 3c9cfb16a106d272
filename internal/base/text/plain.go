package text

import (
	"bytes"
	"regexp"
)

var colourCode = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// Plain undoes what a log picks up from a terminal or a web page: colour codes and no-break spaces.
// It returns log itself if there are none.
func Plain(log []byte) []byte {
	if bytes.IndexByte(log, 0x1b) >= 0 {
		log = colourCode.ReplaceAll(log, nil)
	}
	if noBreak := []byte("\u00a0"); bytes.Contains(log, noBreak) {
		log = bytes.ReplaceAll(log, noBreak, []byte(" "))
	}
	return log
}
