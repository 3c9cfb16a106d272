package schedule

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// verdict returns the first fault that reading, checking or asking PyTorch finds in a file.
func verdict(data string) error {
	s, err := ReadCSV("s.csv", strings.NewReader(data))
	if err == nil {
		err = s.Check()
	}
	if err == nil {
		err = PyTorch.Runs(s)
	}
	return err
}

func expectError(t *testing.T, name string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", name, err, want)
	}
}

func TestFilesThatPyTorchHasRun(t *testing.T) {
	faults := map[string]string{
		"bad_deadlock.csv":                             "0B0 on rank 0 waits for 1B0, which rank 1 runs after 1F1\n  1F1 on rank 1 waits for 0F1",
		"bad_duplicate_forward.csv":                    "0F0 is repeated",
		"bad_duplicate_last_forward.csv":               "2F0 is repeated",
		"bad_lowercase.csv":                            "upper case",
		"bad_missing_w.csv":                            "1W0 is missing",
		"bad_reduce_grad_in_compute_only.csv":          "REDUCE_GRAD",
		"bad_w_before_i.csv":                           "1W0 comes before 1I0",
		"comms_empty_cell.csv":                         "empty cells",
		"comms_missing_send.csv":                       "0SEND_F1 is missing",
		"comms_no_reduce_grad.csv":                     "0REDUCE_GRAD is missing",
		"comms_recv_order_swapped.csv":                 "1RECV_F1 gets the tensor of 0SEND_F0",
		"p2_last_stage_forward_out_of_order.csv":       "1F1 comes before 1F0",
		"p2_last_stage_forward_out_of_order_eager.csv": "1F1 comes before 1F0",
	}
	for _, r := range table(t, filepath.Join("torch-csv", "verdicts.csv")) {
		data, err := os.ReadFile(filepath.Join("testdata", "torch-csv", r["file"]))
		if err != nil {
			t.Fatal(err)
		}
		if err = verdict(string(data)); (err == nil) != (r["pytorch"] == "gradients match") {
			t.Errorf("%s: got %v, and PyTorch has %s", r["file"], err, r["pytorch"])
		}
		expectError(t, r["file"], err, faults[r["file"]])
	}
}

func TestFaults(t *testing.T) {
	const second = "\n1RECV_F0,1F0,1B0,1SEND_B0,1REDUCE_GRAD"
	for data, want := range map[string]string{
		"":                                 "no actions",
		"0F0,0B0,0X1":                      `s.csv:1:9: "0X1" is not an action`,
		"0F0,0B0\nrank,1F0,1B0":            "s.csv:2:1",
		"(0F0;0W0)OVERLAP_F_B":             "is not a pair",
		"(0B0;0F0)OVERLAP_F_B":             "is not a pair",
		"0F0,0B0,99999F99999":              "past the limit",
		"0F0,0B0,0F99999999999":            "is not an action",
		"0F0,0B0,0W0":                      "repeats the weight gradients",
		"0F0,0B0,0I0,0W0":                  "0I0 is repeated; 0B0 is already at rank 0, action 2",
		"0B0,0F0":                          "0B0 comes before 0F0",
		"0F0,1B0\n1F0,0B0":                 "needs the activations that 0F0 leaves on rank 0",
		"0F0,0B0\n2F0,2B0":                 "1F0 is missing",
		"0F50,0B50":                        "and 90 more",
		"1F0,0F0,1B0,0B0":                  "1F0 on rank 0 waits for 0F0, which rank 0 runs after 1F0",
		"0F0,0B0\n0REDUCE_GRAD":            "rank 1 has no actions",
		"0F0,1F1,1B1,0B0\n0F1,1F0,1B0,0B1": "keeps each stage on one rank",

		"0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0RESHARD,0REDUCE_GRAD" + second: "",
		"0SEND_F0,0F0,0RECV_B0,0B0,0REDUCE_GRAD" + second:                   "comes before 0F0",
		"0F0,0SEND_F0,0B0,0RECV_B0,0REDUCE_GRAD" + second:                   "comes after 0B0",
		"0F0,0SEND_F0,0SEND_F0,0RECV_B0,0B0,0REDUCE_GRAD" + second:          "0SEND_F0 is repeated",
		"0F0,0SEND_F0,0RECV_B0,0B0,0SEND_B0,0REDUCE_GRAD" + second:          "no stage on another rank",
		"0F0,0SEND_F7,0RECV_B0,0B0,0REDUCE_GRAD" + second:                   "belongs to no action",
		"0F0,0SEND_F0,0RECV_B0,0REDUCE_GRAD,0B0" + second:                   "before the stage's last backward",
		"0F0,0RECV_B0,0B0,0SEND_F0,0REDUCE_GRAD" + second:                   "which rank 0 sends after 0B0",
	} {
		expectError(t, data, verdict(data), want)
	}
}

func TestCheckTakesAnySchedule(t *testing.T) {
	for want, a := range map[string]Action{
		"outside":      {Work: Work{Stage: -1}},
		"no phase":     {Work: Work{Phase: 9}},
		"out of place": {Work: Work{Phase: Backward}, Paired: true},
	} {
		expectError(t, want, (&Schedule{Stages: 1, Microbatches: 1, Ranks: [][]Action{{a}}}).Check(), want)
	}
}

func TestEveryDroppedOrDoubledActionIsNamed(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for _, kind := range Kinds() {
		for range 20 {
			s := build(t, kind, Shape{Ranks: 4, Microbatches: 9}, &Costs{Effort: 1})
			r := rng.IntN(4)
			i := rng.IntN(len(s.Ranks[r]))
			a, want := s.Ranks[r][i], " is repeated"
			if rng.IntN(2) == 0 {
				s.Ranks[r] = slices.Insert(s.Ranks[r], i, a)
			} else {
				s.Ranks[r], want = slices.Delete(s.Ranks[r], i, i+1), " is missing"
				if a.Phase == Dx {
					a.Phase = Backward
				}
			}
			expectError(t, string(kind), s.Check(), a.Work.String()+want)
		}
	}
}

func TestGroups(t *testing.T) {
	_, err := Build(Interleaved, Shape{4, 3, 9, 4}, nil)
	expectError(t, "a short last group", err, "use groups of 5\ndeadlock")
	var r *Refusal
	if !errors.As(Megatron.Accepts(Interleaved, Shape{4, 2, 10, 4}), &r) || !slices.Equal(r.Microbatches, []int{8, 12}) || !slices.Equal(r.Groups, []int{5}) {
		t.Errorf("got %v, want 8 or 12 micro-batches, or groups of 5", r)
	}
	// Whatever Megatron accepts must be sound.
	for _, sh := range smallShapes(Interleaved) {
		for sh.Group = 1; sh.Group <= sh.Microbatches; sh.Group++ {
			for _, kind := range []Kind{Interleaved, InterleavedFB, InterleavedZB} {
				s, err := Build(kind, sh, nil)
				if err != nil && Megatron.Accepts(kind, sh) == nil || err == nil && s.Check() != nil {
					t.Fatalf("%s %+v: %v", kind, sh, err)
				}
			}
		}
	}
}
