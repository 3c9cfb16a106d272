package passes_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/ir"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
	"github.com/pipec-dev/pipec/traces"
	"github.com/pipec-dev/pipec/traces/chrome"
)

var seeds = flag.Int("seeds", 120, "how many random jobs to compile")

func TestRandomJobs(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 7))
			model := randomModel(random)
			job, r := randomJob(t, random, model)
			defer func() {
				if t.Failed() {
					t.Logf("the job was\n%s", job.YAML())
				}
			}()
			checkTimeline(t, r)
			checkDependencies(t, r)

			alone := compile(t, parse(t, plain, append(model, "parallel.pp=1")...))
			flops := func(r *passes.Result) float64 {
				return total(r, func(op *ir.Op) float64 { return op.ModelFLOPs }) * float64(r.Program.Devices[0].Count)
			}
			near(t, "the ops' model FLOPs", flops(r), flops(alone), 1e-6)
			near(t, "the report's model FLOPs", r.ModelFLOPs, flops(alone), 1e-6)
			if got, want := gradients(r), gradients(alone); !reflect.DeepEqual(got, want) {
				t.Errorf("gradients made: %v, want %v", got, want)
			}
			again := compile(t, parse(t, string(r.Job.YAML())))
			if !bytes.Equal(trace(t, again), trace(t, r)) {
				t.Errorf("the resolved job gives another trace, of %v against %v:\n%s", again.Timeline.Step, r.Timeline.Step, r.Job.YAML())
			}
		})
	}
}

// randomJob draws plans until one is not refused. A refusal must name a key of the job.
func randomJob(t *testing.T, random *rand.Rand, model []string) (*spec.Job, *passes.Result) {
	for {
		job, err := spec.Parse("job.yaml", []byte(plain), slices.Concat(model, randomPlan(random, slices.Contains(model, moe)))...)
		if err != nil {
			continue
		}
		r, err := passes.Compile(job)
		if err == nil {
			return job, r
		}
		if d := new(*text.Diagnostic); !errors.As(err, d) || (*d).Key == "" {
			t.Fatalf("%v\n%s", err, job.YAML())
		}
	}
}

func trace(t *testing.T, r *passes.Result) []byte {
	var b bytes.Buffer
	if _, err := chrome.Write(&b, r.Timeline, chrome.Options{}); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

// gradients is, for each weight, the share of the step's micro-batches whose gradient is made.
func gradients(r *passes.Result) map[string]float64 {
	made := map[string]float64{}
	for _, run := range r.Program.Runs {
		for _, op := range run.Graph.Ops {
			if op.Phase == ir.Dw && op.Kind != ir.Add && op.Kind.Computes() || op.Phase == ir.Dx && op.Kind == ir.Norm {
				made[op.Path()] += 1 / float64(r.Job.Microbatches())
			}
		}
	}
	return made
}

func checkTimeline(t *testing.T, r *passes.Result) {
	tl := r.Timeline
	if err := tl.Check(); err != nil { // lanes run one op at a time, and causes come first
		t.Error(err)
	}
	for i, s := range r.Summary.Ranks {
		if sum := s.Compute + s.Recompute + s.ExposedComm + s.HostWait + s.Bubble; sum != tl.Step {
			t.Errorf("rank %d's times add up to %v, in a step of %v", i, sum, tl.Step)
		}
		rank := &tl.Ranks[i]
		for _, x := range rank.Tensors {
			if x.Died < x.Born || x.Died == 0 && tl.Ops[x.Op].Kind != "receive" || x.Died > rank.Begin+tl.Step {
				t.Fatalf("rank %d never frees the output of %s", i, tl.Ops[x.Op].Name)
			}
		}
	}
	layers := 0
	for _, s := range r.Job.Passes.Balance.Value.Layout {
		layers += s.Layers
	}
	if layers != r.Job.Model.Layers {
		t.Errorf("%d layers are placed, of %d", layers, r.Job.Model.Layers)
	}
}

// checkDependencies finds each op's span by its place on its lane. It checks that the op starts
// after the writer of all it reads, be that a prefetch or a send, and ends before that is freed.
func checkDependencies(t *testing.T, r *passes.Result) {
	p, tl := r.Program, r.Timeline
	spans := map[ir.Ref]traces.Span{}
	for d, device := range p.Devices {
		lanes := map[string][]traces.Span{}
		for _, l := range tl.Ranks[d].Lanes {
			lanes[l.Name] = l.Spans
		}
		for _, in := range device.Instances {
			for _, s := range in.Block.Slots {
				ref := ir.Ref{Run: in.Runs[s.Part], Op: s.Op}
				if op := p.Runs[ref.Run].Graph.Ops[s.Op]; op.Kind != ir.Receive && op.Kind != ir.Sync {
					lane := op.Cost.Lane.String()
					spans[ref], lanes[lane] = lanes[lane][0], lanes[lane][1:]
				}
			}
		}
	}
	into := map[ir.Ref][]ir.Ref{}
	for _, e := range p.Edges {
		into[e.To] = append(into[e.To], e.From)
	}
	writers := map[*ir.Graph][]int32{}
	var ready func(ir.Ref) time.Duration
	ready = func(ref ir.Ref) (at time.Duration) {
		g := p.Runs[ref.Run].Graph
		if writers[g] == nil {
			writers[g] = g.Writers()
		}
		needs := slices.Clone(into[ref])
		for _, x := range g.Ops[ref.Op].Reads {
			needs = append(needs, ir.Ref{Run: ref.Run, Op: writers[g][x]})
		}
		for _, n := range needs {
			if s, ok := spans[n]; ok {
				at = max(at, s.End)
			} else {
				at = max(at, ready(n))
			}
		}
		return at
	}
	died := map[[2]int32][]time.Duration{} // by writer and micro-batch, in the order of its outputs
	for _, rank := range tl.Ranks {
		for _, x := range rank.Tensors {
			key := [2]int32{x.Op, x.Microbatch}
			died[key] = append(died[key], x.Died)
		}
	}
	for ref, s := range spans {
		if at := ready(ref); s.Start < at {
			t.Fatalf("%s starts at %v, before its input at %v", p.Describe(ref), s.Start, at)
		}
		g := p.Runs[ref.Run].Graph
		for _, x := range g.Ops[ref.Op].Reads {
			w, ok := spans[ir.Ref{Run: ref.Run, Op: writers[g][x]}]
			outputs := slices.DeleteFunc(slices.Clone(g.Ops[writers[g][x]].Writes), func(y ir.TensorID) bool {
				return g.Tensors[y].Bytes == 0 || g.Tensors[y].Class == ir.HostCopy
			})
			if k := slices.Index(outputs, x); ok && k >= 0 && died[[2]int32{w.Op, w.Microbatch}][k] < s.End {
				t.Fatalf("%s reads t%d after it is freed", p.Describe(ref), x)
			}
		}
	}
}

func TestCombinationsThatCannotWork(t *testing.T) {
	for _, c := range []struct {
		want string
		sets []string
	}{
		{"needs split_backward", []string{"passes.schedule=zb-h1"}},
		{"1f1b pairs none", []string{"passes.overlap=[fb]"}},
		{"nothing of activation to swap", []string{"passes.recompute=full", "passes.swap=[activation]"}},
		{"nothing of probs to swap", []string{moe, "passes.recompute=[moe]", "passes.swap=[probs]"}},
		{"mla_kv", []string{"passes.recompute=[mla_kv]"}},
		{"probs", []string{"passes.swap=[probs]"}},
		{"that a step may have", []string{"training.global_batch=100000"}},
	} {
		job, err := spec.Parse("job.yaml", []byte(plain), c.sets...)
		if err == nil {
			_, err = passes.Compile(job)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %v, want an error with %q", c.sets, err, c.want)
		}
	}
}
