package text_test

import (
	"testing"

	"mvdan.cc/sh/v3/shell"

	"github.com/pipec-dev/pipec/internal/base/text"
)

func TestAShellReadsAWordBackAsItWas(t *testing.T) {
	for _, word := range []string{"", "a b", "it's", "Et*3|t(t)L", "$HOME", "~/job.yaml", "`x`", "#1", "a;b", "{a,b}", "a\nb", "任务/job.yaml"} {
		got, err := shell.Fields("x "+text.ShellWord(word), func(string) string { return "/expanded" })
		if err != nil || len(got) != 2 || got[1] != word {
			t.Errorf("%q comes back as %q, %v", word, got, err)
		}
	}
	if got := text.ShellWord("任务/job-1.yaml"); got != "任务/job-1.yaml" {
		t.Errorf("a plain path became %s", got)
	}
}
