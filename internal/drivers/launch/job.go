package launch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Set gives a key a value that comes from the first of some arguments.
func (l *Launch) Set(key string, value any, from ...string) {
	n, ok := value.(*tree.Node)
	if s, isText := value.(string); isText {
		n = tree.String(s)
	} else if !ok {
		n = tree.Plain(value)
	}
	l.Job, l.origins[key] = l.Job.Set(strings.Split(key, "."), n), l.Find(from...)
}

// Copy gives a key the size that an argument has, or fallback, unless that is 0.
func (l *Launch) Copy(key string, fallback int, from ...string) int {
	n := l.Size(fallback, from...)
	if n != 0 {
		l.Set(key, n, from...)
	}
	return n
}

// Flag sets a key that is false by default.
func (l *Launch) Flag(key string, on bool) {
	if on {
		l.Set(key, true)
	}
}

var (
	nodeCount = []string{"nnodes", "num_nodes"}
	nodeSize  = []string{"nproc_per_node", "num_gpus", "local_worker_num"}
)

// World is the number of devices, or 0 if the launch does not say.
func (l *Launch) World() int {
	if world := l.Size(0, "world_size", "worker_num"); world > 0 {
		return world
	}
	if a := l.Find(nodeSize...); a == nil || a.Text() == "gpu" || a.Text() == "auto" {
		return 0
	}
	if a := l.Find(nodeCount...); a != nil && len(a.Words) > 0 { // an elastic 2:4 runs on 4 if it can
		a.Words = []string{a.Words[0][strings.LastIndexByte(a.Words[0], ':')+1:]}
	}
	return min(l.Size(1, nodeCount...), 1<<24) * min(l.Size(0, nodeSize...), 1<<24)
}

// SetDevices gives the job the launcher's device count, if there is one.
func (l *Launch) SetDevices() {
	world := l.World()
	if world == 0 {
		return
	}
	l.dropSetting("cluster.devices") // the launcher's count is the one that runs
	l.Set("cluster.devices", world, append([]string{"world_size", "worker_num"}, slices.Concat(nodeCount, nodeSize)...)...)
	if node := int(l.Loose("nproc_per_node")); node > 0 && (node < world || node > 8) { // one node may be only partly used
		l.Set("cluster.devices_per_node", node, nodeSize...)
	}
}

// SetMeasured gives the job what the run reported about itself.
func (l *Launch) SetMeasured() {
	m := &l.measured
	if len(m.stepsMS) > 0 {
		l.Set("measured.step_time", tree.Plain(units.ExactDuration(time.Duration(math.Round(m.medianMS()*100))*10*time.Microsecond)))
	}
	if m.peakMiB > 0 {
		l.Set("measured.peak_memory", tree.Plain(fmt.Sprintf("%.0fMiB", m.peakMiB)))
	}
	if l.Job.Get("measured") != nil {
		l.Set("measured.source", filepath.Base(m.from))
	}
}

func (l *Launch) HasVariable(name string) bool {
	if strings.Trim(name, "0123456789") == "" {
		return !l.Dump
	}
	return l.looked[name] || bytes.Contains(l.Source.Data, []byte("$"+name)) || bytes.Contains(l.Source.Data, []byte("${"+name))
}

// settable are the job keys that can stand in for an argument which a script leaves unknown.
var settable = map[string]string{
	"model.layers": "num_layers", "model.hidden": "hidden_size", "model.heads": "num_attention_heads", "model.kv_heads": "num_query_groups",
	"model.ffn": "ffn_hidden_size", "model.vocab": "vocab_size padded_vocab_size", "model.moe.experts": "num_experts", "model.moe.top_k": "moe_router_topk",
	"training.seq": "seq_length max_position_embeddings", "training.global_batch": "global_batch_size", "training.micro_batch": "micro_batch_size",
	"parallel.tp": "tensor_model_parallel_size", "parallel.pp": "pipeline_model_parallel_size", "parallel.cp": "context_parallel_size",
	"parallel.ep": "expert_model_parallel_size", "parallel.etp": "expert_tensor_parallel_size", "parallel.vpp": "num_virtual_stages_per_pipeline_rank",
}

func (l *Launch) Settle(given map[string]string) {
	for key, names := range settable {
		for name := range strings.FieldsSeq(names) {
			if a := l.Args[name]; a != nil && given[key] != "" && strings.Contains(a.Text(), shell.UnknownOpen) {
				a.Words = []string{given[key]}
			}
		}
	}
	if devices := given["cluster.devices"]; devices != "" {
		l.Put("world_size", tree.Pos{Source: l.Source}, devices)
	} else if given["parallel.dp"] != "" && given["parallel.dp"] != "auto" { // the user's dp decides the count
		for _, name := range slices.Concat([]string{"world_size", "worker_num"}, nodeCount, nodeSize) {
			delete(l.Args, name)
		}
		l.dropSetting("cluster.devices")
	}
}

// dropSetting forgets what a comment of exported flags says about a key.
func (l *Launch) dropSetting(key string) {
	l.Sets = slices.DeleteFunc(l.Sets, func(set string) bool { return strings.HasPrefix(set, key+"=") })
}

// Load checks the translated job, and points its errors at the arguments behind them.
func (l *Launch) Load(sets []string) (*spec.Job, error) {
	name := l.Source.Name + " (imported)" // later errors cite the lines that pipec import prints
	if len(l.Errs) > 0 {
		return nil, l.Errs
	}
	job, err := spec.Parse(name, l.Job.YAML(), slices.Concat(l.Sets, sets)...)
	if errs, ok := errors.AsType[text.Diagnostics](err); ok {
		for _, d := range errs {
			if d.File == name {
				l.repoint(d)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	job.Warnings = append(job.Warnings, l.warnings...)
	if l.Job.Get("cluster", "devices") == nil && !job.Given("cluster.devices") && !job.Given("parallel.dp") {
		job.Warnings = append(job.Warnings, fmt.Sprintf("the launch does not give its device count, so the least that works, %d, is assumed; --set cluster.devices=N gives it", job.Cluster.Devices))
	}
	return job, nil
}

func (l *Launch) repoint(d *text.Diagnostic) {
	at := l.Errorf("", "")
	if a := l.origins[d.Key]; a != nil {
		at = l.locate(a).Errorf(a.Flag, "", "")
	}
	d.File, d.Line, d.Column, d.Length, d.Source = at.File, at.Line, at.Column, at.Length, at.Source
	if strings.HasSuffix(d.Message, " is missing") {
		d.Hint = strings.Replace(d.Hint, "Add it to the file, or pass", "The launch does not give it: pass", 1)
		if name := cmp.Or(l.Unread...); name != "" && !strings.HasPrefix(d.Key, "cluster") {
			d.Hint += fmt.Sprintf("\nSome flags depend on %s. %s", shell.Shown(name), shell.SetHint(name))
		}
	}
}
