package calibrate

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

func stepUnder(job *spec.Job, factors map[string]float64) time.Duration {
	return must(passes.Compile(WithFactors(job, factors))).Timeline.Step
}

// timed returns a job on a preset, measured at so many times its predicted step.
func timed(times float64, sets ...string) *spec.Job {
	job := denseJob(append([]string{"cluster.device=h100"}, sets...)...)
	job.Measured.StepTime = time.Duration(times * float64(stepUnder(job, nil)))
	return job
}

func TestOneStepIsMetWithinTheSpreads(t *testing.T) {
	for _, times := range []float64{0.88, 1, 1.3} {
		job := timed(times)
		r := must(Fit(t.Context(), job, Inputs{Runs: []*spec.Job{job}}))
		within(t, "the step", r.After.Seconds(), job.Measured.StepTime.Seconds(), 0.005)
		for _, c := range r.Constants {
			if by, moved := r.Costs.Factors[c.Name]; moved && (math.Abs(math.Log(by)) > reach*c.Spread || c.Value*by > c.Max) {
				t.Errorf("at %g times, %s moves by %g", times, c.Name, by)
			}
		}
		if _, moved := r.Costs.Factors["fp8_efficiency"]; moved {
			t.Errorf("a step in BF16 moves the FP8 rate:\n%s", r.File())
		}
	}
}

// A run that waits for its host tells of the host, and so says little about a plan that does not.
func TestAHostBoundStepMovesTheLaunchCost(t *testing.T) {
	small := timed(1.3, "training.seq=256", "training.global_batch=128")
	r := must(Fit(t.Context(), small, Inputs{Runs: []*spec.Job{small}}))
	within(t, "the factor on launch_us", r.Costs.Factors["launch_us"], 1.3, 0.08)
	large := timed(1, "training.micro_batch=4", "training.global_batch=128")
	within(t, "a plan with long kernels", stepUnder(large, r.Costs.Factors).Seconds(), large.Measured.StepTime.Seconds(), 0.04)
}

func TestSeveralStepsTellComputeFromLinks(t *testing.T) {
	truth := map[string]float64{"sustained_clock": 1.1, "scale_up_efficiency": 0.85}
	plan := func(tp string) *spec.Job {
		job := timed(1, "parallel.tp="+tp, "passes.overlap=none", "training.micro_batch=4", "training.global_batch=64")
		job.Measured.StepTime = stepUnder(job, truth)
		return job
	}
	runs, unseen := []*spec.Job{plan("1"), plan("2"), plan("8")}, plan("4")
	r := must(Fit(t.Context(), runs[0], Inputs{Runs: runs}))
	if f := r.Costs.Factors; f["sustained_clock"] <= 1 || f["scale_up_efficiency"] >= 1 {
		t.Errorf("the factors are %v", f)
	}
	within(t, "another plan's step", stepUnder(unseen, r.Costs.Factors).Seconds(), unseen.Measured.StepTime.Seconds(), 0.02)
}

func TestAnImplausibleStepIsRefusedWithItsCause(t *testing.T) {
	for times, want := range map[float64]string{
		0.001: "check the unit", 1000: "check the unit", 0.125: "one of the step's 8 micro-batches", 0.4: "an MFU of", 2.4: "parallel.dp (2)", 8: "waits for its data",
	} {
		job := timed(times)
		if _, err := Fit(t.Context(), job, Inputs{Runs: []*spec.Job{job}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("at %g times the step: got %v, want %q", times, err, want)
		}
	}
	if _, err := Fit(t.Context(), denseJob(), Inputs{Runs: []*spec.Job{denseJob()}}); err == nil {
		t.Error("a run with no measured time is accepted")
	}
}

func TestARunThatTheFitMissesIsNamed(t *testing.T) {
	runs := []*spec.Job{timed(1, "name=a"), timed(1.02, "name=b"), timed(2, "name=slow")}
	got := fmt.Sprint(must(Fit(t.Context(), runs[0], Inputs{Runs: runs})).Warnings)
	if !strings.Contains(got, "the step of slow is") || strings.Contains(got, "the step of a ") {
		t.Errorf("the warnings are %s", got)
	}
}

func TestTheTraceOfASmallerJobIsRefused(t *testing.T) {
	job := timed(1, "parallel={tp: 1, pp: 1, dp: 1}", "training.global_batch=8", "training.micro_batch=8")
	trace := traceOf(t, "rank,phase,microbatch,start_ms,end_ms\n0,F,0,0,40\n0,B,0,40,120\n")
	if _, err := Fit(t.Context(), job, Inputs{Trace: trace}); err == nil || !strings.Contains(err.Error(), "not physical") {
		t.Errorf("got %v", err)
	}
}

func TestSoftwareFactorsStayWithTheirSoftware(t *testing.T) {
	job := denseJob("training.seq=256", "software=pytorch")
	plain := stepUnder(job, nil)
	job.Costs = &spec.Costs{Format: 1, Software: "megatron-core"}
	if host, clock := stepUnder(job, map[string]float64{"launch_us": 2}), stepUnder(job, map[string]float64{"matmul_efficiency": 0.6}); host != plain || clock <= plain {
		t.Errorf("the step is %v; with another software's launches %v, and with a slower device %v", plain, host, clock)
	}
}
