package finding

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestListKeepsEachFindingOnceAndPrintable(t *testing.T) {
	var l List
	l.Addf("no-effect", "%s has no effect", "passes.group").About("passes.group").Mend("passes.group=null")
	l.Addf("no-effect", "passes.group has no effect")
	got, _ := json.Marshal(l)
	if want := `[{"id":"no-effect","key":"passes.group","text":"passes.group has no effect","set":["passes.group=null"]}]`; string(got) != want {
		t.Errorf("got %s", got)
	}
	if f := l.Addf("name", "%s", "a\x1b[2Jb"); strings.Contains(f.Text, "\x1b") {
		t.Errorf("%q would clear the terminal", f.Text)
	}
}
