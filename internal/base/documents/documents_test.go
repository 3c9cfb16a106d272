package documents

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var saved = []string{
	"512\n2048\n12000\n", "512\n\n 2048 \n12000", "Lengths of my set\n\nlength\n512\n2048\n12000\n", "# tokens\n512 # short\n2048\n12000\n",
	"512\n2,048\n12 000\n", "5.12e+02\n2.048e+03\n1.2e+04\n", "512.0\n2048.0\n12000.0\n", "\"512\"\n\"2,048\"\n\"12,000\"\n",
	"512,\n2048,\n,\n12000,\n", "512,2048,12000\n", "512 2048 12000", "[512, 2048, 12000]", "[\n  512,\n  2048,\n  12000\n]\n",
	",length\n0,512\n1,2048\n2,12000\n", "sep=;\nMy set;;\nid;Num Tokens;text\na;512;x\nb;2048;\"y;z\"\n;;\nc;12000;\n", "seq_len\tid\n512\t1\n2048\t2\n12000\t3\n",
	"\"id\",\"length\"\n\"1\",\"512\"\n\"2\",\"2048\"\n\"3\",\"12000\"\n", "```csv\nid,length\n,-\n1,512\n2,2048\n3,12000\nTotal,14560\n```\n",
}

func TestLengthsAsPeopleSaveThem(t *testing.T) {
	for _, file := range saved {
		if got, err := Read("f", []byte(file)); err != nil || !slices.Equal(got, []int{512, 2048, 12000}) {
			t.Errorf("%q gave %v, %v", file, got, err)
		}
	}
	for file, want := range map[string]string{
		"":                        "no lengths",
		"length\n":                "not a number",
		"512\nabc\n":              "f:2: \"abc\" is not a number",
		"id\n1\n2\n3\n":           "count the rows",
		"id,length\n1,\n2,\n":     "f:2: the row has no length",
		"id,length\n1,n/a\n2,5\n": "f:2: \"n/a\" is not a number",
		"length\nn/a\n512\n":      "f:2: \"n/a\" is not a number",
		"512\n#REF!\n300\n":       "f:2: \"#REF!\" is not a number",
		"512\n0\n":                "f:2: a document has from 1",
		"512\n-3\n":               "not -3",
		"512\n20.5\n":             "not a whole number",
		"0,512\n1,2048\n":         "column called length",
		"id,length\n1,2,048\n":    "3 cells, and the header has 2",
		"id,length\n1,512\n2\n":   "f:3",
	} {
		if _, err := Read("f", []byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", file, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, file := range saved {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		lengths, err := Read("f", []byte(file))
		if err == nil && (len(lengths) == 0 || slices.Min(lengths) < 1 || slices.Max(lengths) > Longest) {
			t.Errorf("%q gave %v", file, lengths)
		}
	})
}

func TestFirstFitIsThePlainScan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for seed := range int64(300) {
		seq, count := 1+random.IntN(5000), 1+random.IntN(20)
		lengths := Draw(1+random.IntN(2000), 2*random.Float64(), seed)
		want, used, tokens := make([][]int, count), make([]int, count), int64(0)
	scan:
		for length := range lengths {
			for ; length > 0; length -= seq {
				n := min(length, seq)
				at := slices.IndexFunc(used, func(u int) bool { return u+n <= seq })
				if at < 0 {
					break scan
				}
				want[at], used[at], tokens = append(want[at], n), used[at]+n, tokens+int64(n)
			}
		}
		if got := FirstFit(lengths, seq, count); !reflect.DeepEqual(got.Sequences, want) || got.Tokens != tokens {
			t.Fatalf("seq %d: got %v, want %v", seq, got, want)
		}
	}
}

func TestDrawHasItsMedianAndSigma(t *testing.T) {
	var logs []float64
	for length := range Draw(2000, 1.2, 1) {
		logs = append(logs, math.Log(float64(length)))
		if len(logs) == 40000 {
			break
		}
	}
	slices.Sort(logs)
	median, sigma := math.Exp(logs[20000]), (logs[33654]-logs[6346])/2 // 68.27% lie within one deviation
	if math.Abs(median/2000-1) > 0.03 || math.Abs(sigma-1.2) > 0.03 {
		t.Errorf("median %.0f, sigma %.2f", median, sigma)
	}
}
