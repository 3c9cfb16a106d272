package text

import "testing"

func TestWrapKeepsUnitsAndSettingsTogether(t *testing.T) {
	const want = "Try  it needs a good deal more, as\n     57.6 GiB, unless you give\n     --set micro-batch=1\n"
	if got := Wrap("Try  ", "it needs a good deal more, as 57.6 GiB, unless you give --set micro-batch=1", 39); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
