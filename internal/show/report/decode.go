package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/breakdown"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes/decode"
)

// DecodeFigures is how fast a deployment decodes, and whether it fits.
type DecodeFigures struct {
	TokenTimeS          float64 `json:"token_time_s"`
	TokensPerSPerDevice float64 `json:"tokens_per_s_per_device"`
	KVBytesPerToken     float64 `json:"kv_bytes_per_token"`
	Batch               int     `json:"batch"`
	MaxBatch            int     `json:"max_batch"`
	Fits                bool    `json:"fits"`
}

// NewDecodeFigures returns the figures of a step, given the most requests that fit.
func NewDecodeFigures(e *decode.Estimate, maxBatch int) DecodeFigures {
	return DecodeFigures{e.TokenTime.Seconds(), e.Rate, e.KVBytes, e.Batch, maxBatch, e.Memory.Fits()}
}

// Decode is the object that pipec decode prints. Its keys are a promise: add to them, and change none.
type Decode struct {
	Schema int    `json:"schema"`
	Name   string `json:"name"`
	DecodeFigures
	StateBytes float64          `json:"state_bytes_per_request"`
	Bound      string           `json:"bound"` // the largest part of Time
	Time       []DecodePart     `json:"time"`  // largest first
	Memory     DecodeMemory     `json:"memory"`
	Compute    []breakdown.Kind `json:"compute"`
	Devices    int              `json:"devices"`
	TP         int              `json:"tp"`
	EP         int              `json:"ep"`
	ETP        int              `json:"etp"`
	Dispatch   string           `json:"dispatch,omitempty"`
	Warnings   []string         `json:"warnings"`

	job *spec.Job
}

// DecodePart is the time of the ops that wait for one thing.
type DecodePart struct {
	Part  string  `json:"part"`
	TimeS float64 `json:"time_s"`
	words string
}

// DecodeMemory is what one device holds, and may hold.
type DecodeMemory struct {
	Weights   int64 `json:"weights_bytes"`
	Cache     int64 `json:"cache_bytes"`
	Workspace int64 `json:"workspace_bytes"`
	Limit     int64 `json:"limit_bytes"`
}

// NewDecode reports on a job's decode step.
func NewDecode(job *spec.Job, result *decode.Result) *Decode {
	d, c := job.Deployment(), result.Costs
	r := &Decode{
		Schema: 1, Name: job.Name, DecodeFigures: NewDecodeFigures(&result.Estimate, result.MaxBatch), StateBytes: result.StateBytes,
		Memory: DecodeMemory(result.Memory), Compute: breakdown.Of(result.Timeline, breakdown.NewPeaks(&job.Cluster.Device, result.Program)),
		Devices: d.Devices, TP: d.TP, EP: d.EP, ETP: d.ETP, Dispatch: d.Dispatch, Warnings: decodeWarnings(job), job: job,
		Time: []DecodePart{
			{"cache", c.Cache.Seconds(), "reading the cache"}, {"weights", c.Weights.Seconds(), "reading the weights"},
			{"cores", c.Cores.Seconds(), "the matrix cores"}, {"small_kernels", c.Small.Seconds(), "small kernels"},
			{"transfers", c.Transfers.Seconds(), "exposed transfers"},
		},
	}
	slices.SortStableFunc(r.Time, func(a, b DecodePart) int { return cmp.Compare(b.TimeS, a.TimeS) })
	r.Bound = r.Time[0].Part
	return r
}

// decodeWarnings leaves out the job's findings about training.
func decodeWarnings(job *spec.Job) []string {
	warnings := []string{}
	for _, f := range job.Findings() {
		if section, _, _ := strings.Cut(f.Key, "."); section == "decode" || section == "model" {
			warnings = append(warnings, f.Text)
		}
	}
	return warnings
}

// Text is the report, wrapped to a width.
func (r *Decode) Text(width int, details bool) string {
	p, d := &page{width: width, details: details}, r.job.Deployment()
	fmt.Fprintf(p, "%s: decoding on %s × %s, with %s tokens of context\n\n", text.Printable(r.Name), units.Int(r.Devices),
		text.Printable(r.job.Cluster.Device.Name), units.Int(d.Context))
	r.writeMemory(p)
	p.row("Token", "%s, so %s tokens/s for a request and %s for a device", units.Seconds(r.TokenTimeS), units.Count(1/r.TokenTimeS), units.Int(int64(r.TokensPerSPerDevice+0.5)))
	var parts []string
	for _, part := range r.Time {
		if share := part.TimeS / r.TokenTimeS; share >= 0.0005 {
			parts = append(parts, part.words+" "+units.Percent(share))
		}
	}
	p.row("Bound by", "%s", strings.Join(parts, ", "))
	state := choose(r.StateBytes > 0, ", and a state of "+units.Bytes(r.StateBytes)+" a request", "")
	p.row("Cache", "%s a token in %s%s", units.Bytes(r.KVBytesPerToken), d.KVDType, state)
	plan := fmt.Sprintf("tp %d, dp %d", d.TP, d.Devices/d.TP)
	if r.job.Model.MoE != nil {
		plan += fmt.Sprintf(", ep %d, etp %d", d.EP, d.ETP)
	}
	p.row("Deployment", "%s, %s; %s on each replica%s%s", plan, d.DType, units.Counted(r.Batch, "request"),
		choose(d.Overlap && r.Batch > 1, ", as two overlapped micro-batches", ""), choose(d.Dispatch != "", "; "+d.Dispatch+" dispatch", ""))
	p.row("Left out", "%s: this is one step of a full batch", choose(r.job.Model.MTPLayers > 0, "queues, prefill and MTP's drafts", "queues and prefill"))
	if details {
		p.WriteString("\n" + text.Columns("", 1, breakdown.Rows(r.Compute, r.TokenTimeS, 8)...))
	}
	return p.String()
}

func (r *Decode) writeMemory(p *page) {
	m := r.Memory
	p.row("Fits", "%s: %s of the %s that a device has for tensors", choose(r.Fits, "yes", "no"), units.Bytes(m.Weights+m.Cache+m.Workspace), units.Bytes(m.Limit))
	p.row("", "weights %s, cache %s, workspace %s", units.Bytes(m.Weights), units.Bytes(m.Cache), units.Bytes(m.Workspace))
	switch {
	case m.Weights >= m.Limit:
		p.row("Largest batch", "none: the weights alone are too large; raise decode.tp%s, or narrow decode.dtype", choose(r.job.Model.MoE != nil, " or decode.ep", ""))
	case r.MaxBatch == 0:
		p.row("Largest batch", "none: the weights leave no room for one request; raise decode.tp, or narrow decode.kv_dtype")
	default:
		p.row("Largest batch", "%s on each replica, at %s of cache each, in the %s that the weights leave", units.Counted(r.MaxBatch, "request"),
			units.Bytes(m.Cache/int64(r.Batch)), units.Bytes(m.Limit-m.Weights))
	}
}
