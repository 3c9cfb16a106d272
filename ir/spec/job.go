// Package spec is pipec's source language: the job file, its presets and its diagnostics.
package spec

import (
	"cmp"
	"time"
)

// Job is a job file with its presets read and its defaults filled in.
type Job struct {
	Format    int       `key:"format" default:"1" min:"1" max:"1" doc:"The version of the file format."`
	Name      string    `key:"name" doc:"Shown in reports and traces. The default is the file's name."`
	Model     Model     `key:"model,required" preset:"model" doc:"A decoder-only transformer."`
	Training  Training  `key:"training,required" doc:"The batch and the numerics."`
	Parallel  Parallel  `key:"parallel,always" doc:"How the devices divide the work."`
	Cluster   Cluster   `key:"cluster,required" doc:"The hardware."`
	Software  Software  `key:"software" doc:"What runs the ops: a preset's name, or a mapping with from."`
	Framework string    `key:"framework,always" enum:"auto,any,megatron,mindspeed,mindformers,torch" default:"auto" doc:"Keeps each auto to what this framework can run. auto is that of the software, if it runs the job's own choices and a plan fits, and otherwise any."`
	Passes    Passes    `key:"passes,always" doc:"The plan. Each auto is the fastest choice that fits in memory."`
	Costs     *Costs    `key:"costs" preset:"costs" doc:"What pipec calibrate wrote: the file's path, or its contents."`
	Failures  *Failures `key:"failures" doc:"What interrupts a long run. The report then counts checkpoints, lost work and restarts."`
	Decode    *Decode   `key:"decode" doc:"How the model is served, for pipec decode and for sweeps."`
	Measured  Measured  `key:"measured" doc:"What a real run took. It is printed beside the prediction and never feeds it."`
	Launch    *Launch   `key:"launch" doc:"What import kept of the launch that the job came from."`

	Inferred []string // each value that the file did not give, with its origin
	Warnings []string

	findings []Finding
	origin   *origin // nil for a job that was not loaded
}

// Microbatches is the number of micro-batches that each pipeline runs in a step.
func (j *Job) Microbatches() int {
	return j.Training.GlobalBatch / (j.Parallel.DP * j.Training.MicroBatch)
}

// Stages is the number of model chunks: pp × vpp, or as many as a given order has.
func (j *Job) Stages() int {
	if order := j.Passes.Schedule.Value.Order; order != nil && j.Passes.Schedule.Set {
		return order.Stages
	}
	return j.Parallel.PP * j.Parallel.VPP // DualPipe's vpp is 1
}

// PaddedVocab is the vocabulary as Megatron pads it, to a multiple of VocabMultiple × tp.
func (j *Job) PaddedVocab() int {
	multiple := cmp.Or(j.Model.VocabMultiple, 128) * j.Parallel.TP
	return (j.Model.Vocab + multiple - 1) / multiple * multiple
}

// Measured is what a real run of the job took. It never feeds a prediction.
type Measured struct {
	StepTime       time.Duration `key:"step_time" doc:"Time from one step to the next."`
	PeakMemory     Bytes         `key:"peak_memory" doc:"Allocated memory on the fullest device."`
	ReservedMemory Bytes         `key:"reserved_memory" doc:"What the allocator had reserved there."`
	UsedMemory     Bytes         `key:"used_memory" doc:"All that was in use there, as nvidia-smi shows it."`
	Rank           *int          `key:"rank" max:"1023" doc:"The pipeline rank whose memory was measured; by default the fullest."`
	Source         string        `key:"source" doc:"Where the figures come from."`
}

// Bytes is a size, written with a unit such as GiB.
type Bytes int64

// Rate is bytes a second in one direction, written as 200Gb/s or 25GB/s.
type Rate float64
