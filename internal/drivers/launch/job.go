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

	"github.com/pipec-dev/pipec/internal/base/finding"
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

// SetMeasured gives the job what the run reported about itself.
func (l *Launch) SetMeasured() {
	m := &l.measured
	if len(m.stepsMS) > 0 {
		l.Set("measured.step_time", tree.Plain(units.ExactDuration(time.Duration(math.Round(m.medianMS()*100))*10*time.Microsecond)))
	}
	if m.peakMiB > 0 {
		l.Set("measured.peak_memory", tree.Plain(fmt.Sprintf("%.0fMiB", max(m.peakMiB, m.firstMiB))))
	} else if m.firstMiB > 0 {
		l.Warnf("the log's %.0f MiB follows the first iteration, when the optimizer's state was not yet held beside the activations, so it is no peak and is left out", m.firstMiB)
	}
	if m.reservedMiB > 0 {
		l.Set("measured.reserved_memory", tree.Plain(fmt.Sprintf("%.0fMiB", m.reservedMiB)))
	}
	if l.Job.Get("measured") != nil {
		l.Set("measured.source", filepath.Base(m.from))
	}
}

// HasVariable reports whether the file reads a variable, or could read an argument of that number.
func (l *Launch) HasVariable(name string) bool {
	if strings.Trim(name, "0123456789") == "" {
		return !l.Dump
	}
	return l.looked[name] || name == "NNODES" || name == "NPROC_PER_NODE" || bytes.Contains(l.Source.Data, []byte("$"+name)) || bytes.Contains(l.Source.Data, []byte("${"+name))
}

// settable are the job keys that can stand in for an argument which a script leaves unknown.
var settable = map[string]string{
	"model.layers": "num_layers", "model.hidden": "hidden_size", "model.heads": "num_attention_heads", "model.kv_heads": "num_query_groups",
	"model.ffn": "ffn_hidden_size", "model.vocab": "vocab_size padded_vocab_size", "model.moe.experts": "num_experts", "model.moe.top_k": "moe_router_topk",
	"training.seq": "seq_length max_position_embeddings", "training.global_batch": "global_batch_size", "training.micro_batch": "micro_batch_size",
	"parallel.tp": "tensor_model_parallel_size", "parallel.pp": "pipeline_model_parallel_size", "parallel.cp": "context_parallel_size",
	"parallel.ep": "expert_model_parallel_size", "parallel.etp": "expert_tensor_parallel_size", "parallel.vpp": "num_virtual_stages_per_pipeline_rank",
}

// Settle lets the user's settings stand in for what the file leaves unknown, and for its device count.
func (l *Launch) Settle(given map[string]string) {
	for key, names := range settable {
		for name := range strings.FieldsSeq(names) {
			if a := l.Args[name]; a != nil && given[key] != "" && strings.Contains(a.Text(), shell.UnknownOpen) {
				a.Words = []string{given[key]}
			}
		}
	}
	if devices := given["cluster.devices"]; devices != "" {
		l.Assume("world_size", devices)
	} else if given["parallel.dp"] != "" && given["parallel.dp"] != "auto" { // the user's dp decides the count
		for _, name := range slices.Concat(worldSize, nodeCount, nodeSize, []string{"ray_gpus"}) {
			delete(l.Args, name)
		}
		l.dropSetting("cluster.devices")
	}
}

// dropSetting forgets what a comment of exported flags says about a key.
func (l *Launch) dropSetting(key string) {
	l.Sets = slices.DeleteFunc(l.Sets, func(set string) bool { return strings.HasPrefix(set, key+"=") })
}

// File returns the job file, with the warnings that stay in it.
func (l *Launch) File() *tree.Node {
	if len(l.warnings) == 0 {
		return l.Job
	}
	list := &tree.Node{Kind: tree.List}
	for _, w := range l.warnings {
		list.Items = append(list.Items, tree.String(w))
	}
	return l.Job.Set([]string{"launch", "warnings"}, list)
}

// Hint says why the launch may lack a key, for the error that says it is missing.
func (l *Launch) Hint(key, hint string) { l.hints[key] = hint }

// Settings returns the file's settings and then the user's, less any whole model that the job has already taken in.
func (l *Launch) Settings(user []string) []string {
	sets := slices.Concat(l.Sets, user)
	if i := slices.IndexFunc(user, func(set string) bool { return strings.HasPrefix(set, "cluster.device=") }); i >= 0 {
		sets = slices.Insert(sets, len(l.Sets)+i+1, l.Late...)
	}
	return slices.DeleteFunc(sets, func(set string) bool { return l.ownsModel && isWholeModel(set) })
}

// importedName is the file that later errors cite, by the lines that pipec import prints.
func (l *Launch) importedName() string { return l.Source.Name + " (imported)" }

// Load checks the translated job, and points its errors at the arguments behind them.
func (l *Launch) Load(sets []string) (*spec.Job, error) {
	name := l.importedName()
	if len(l.Errs) > 0 {
		return nil, l.Errs
	}
	job, err := spec.Parse(name, l.File().YAML(), l.Settings(sets)...)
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
	if l.Job.Get("cluster", "devices") == nil && !job.Given("cluster.devices") && !job.Given("parallel.dp") {
		cause := "the launch does not give its device count"
		if l.countFrom != "" {
			cause = "the device count depends on " + text.Printable(shell.Shown(l.countFrom))
		}
		var found finding.List
		found.Addf("assumed-devices", "%s, so the least that works, %d, is assumed; --set cluster.devices=N gives it", cause, job.Cluster.Devices).About("cluster.devices")
		job.Warn(found...)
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
		if hint := l.hints[d.Key]; hint != "" {
			d.Hint += "\n" + hint
		}
		if name := cmp.Or(l.Unread...); name != "" && !strings.HasPrefix(d.Key, "cluster") {
			d.Hint += fmt.Sprintf("\nSome flags depend on %s. %s", shell.Shown(name), shell.SetHint(name))
		}
	}
}
