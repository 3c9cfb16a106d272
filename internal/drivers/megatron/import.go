package megatron

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Load reads a job from a job file or from anything that Import takes. A setting
// whose key is not a job's, such as TP=4 or 1=7B, gives a script's variable.
func Load(path string, sets ...string) (*spec.Job, error) {
	t, data, sets, err := open(path, sets)
	switch {
	case err != nil:
		return nil, err
	case t == nil:
		return spec.Parse(path, data, sets...)
	}
	return t.load(sets)
}

// Imported is a job file that was made from something else.
type Imported struct {
	YAML     []byte
	Missing  []string // keys that the source does not give, and that a job needs
	Warnings []string
}

// standIns are the keys that a source may lack, with values that let the rest be checked.
var standIns = []struct{ key, value, example string }{
	{"model.vocab", "128", "the tokenizer's size"},
	{"training.seq", "4096", "tokens in a sequence"},
	{"training.global_batch", "1", "sequences in a step"},
	{"cluster.device", "h100", "a name from pipec presets"},
}

// Import returns the job file for a training log, a flag list, a config or a launch script.
func Import(path string, sets ...string) (*Imported, error) {
	t, data, sets, err := open(path, sets)
	if err != nil {
		return nil, err
	}
	load := func(sets []string) (*spec.Job, error) { return spec.Parse(path, data, sets...) }
	if t != nil {
		load = t.load
	}
	out := &Imported{}
	job, err := load(sets)
	if errs, ok := errors.AsType[text.Diagnostics](err); ok {
		var filled []string
		for _, s := range standIns {
			lacks := func(d *text.Diagnostic) bool { return d.Message == s.key+" is missing" }
			if slices.ContainsFunc(errs, lacks) && (t == nil || !strings.HasPrefix(s.key, "training")) {
				out.Missing, filled = append(out.Missing, s.key), append(filled, s.key+"="+s.value)
			}
		}
		job, err = load(append(filled, sets...))
	}
	if err != nil {
		return nil, err
	}
	out.Warnings = job.Warnings
	for _, o := range framework.Objections(job.Framework, job) {
		out.Warnings = append(out.Warnings, fmt.Sprintf("this job may not start: %s %s", framework.Title(job.Framework), o.Reason))
	}
	switch {
	case t != nil:
		out.write(t.job, slices.Concat(t.sets, sets))
	case out.Missing == nil:
		out.YAML = job.YAML()
	default: // a Hugging Face config
		written, _ := tree.Parse("", job.YAML())
		out.write(&tree.Node{Kind: tree.Map, Items: written.Items[1:3]}, sets) // the name and the model
	}
	return out, nil
}

// write lays out the job with its settings applied, and a comment for each missing key.
func (out *Imported) write(job *tree.Node, sets []string) {
	for _, set := range sets {
		if path, value, err := tree.ParseSetting(set); err == nil {
			value.Inline = true
			job = job.Set(path, value)
		}
	}
	const gap = "\ue002"
	for _, s := range standIns {
		if slices.Contains(out.Missing, s.key) {
			job = job.Set(strings.Split(s.key, "."), tree.Plain(gap+s.example))
		}
	}
	for _, section := range job.Items {
		section.Inline = false
		for _, entry := range section.Items {
			entry.Inline = entry.Inline || entry.Kind == tree.Map || len(entry.Items) > 0 && entry.Items[0].Kind == tree.Scalar
		}
	}
	out.YAML = regexp.MustCompile(`(\w+): `+gap).ReplaceAll(job.YAML(), []byte("# $1:  # needed: "))
}

var jobSections = strings.Fields("format name model training parallel cluster framework passes costs measured")

// open reads path, and translates it if it is a launch. It returns the settings that are the job's own.
func open(path string, sets []string) (t *translation, data []byte, jobSets []string, err error) {
	given := map[string]string{}
	for _, set := range sets {
		key, value, _ := strings.Cut(set, "=")
		given[strings.TrimPrefix(key, "$")] = value
	}
	l, data, err := read(path, given, true)
	if l == nil || err != nil {
		return nil, data, sets, err
	}
	for _, set := range sets {
		key, _, ok := strings.Cut(strings.TrimPrefix(set, "$"), "=")
		if !ok || strings.Contains(key, ".") || slices.Contains(jobSections, key) || !l.hasVariable(key) {
			jobSets = append(jobSets, set)
		}
	}
	l.settle(given)
	return translate(l), nil, jobSets, nil
}

func (l *launch) hasVariable(name string) bool {
	if strings.Trim(name, "0123456789") == "" {
		return !l.dump
	}
	return l.looked[name] || bytes.Contains(l.source.Data, []byte("$"+name)) || bytes.Contains(l.source.Data, []byte("${"+name))
}

// settable are the job keys that can stand in for an argument which a script leaves unknown.
var settable = map[string]string{
	"model.layers": "num_layers", "model.hidden": "hidden_size", "model.heads": "num_attention_heads", "model.kv_heads": "num_query_groups",
	"model.ffn": "ffn_hidden_size", "model.vocab": "vocab_size padded_vocab_size", "model.moe.experts": "num_experts", "model.moe.top_k": "moe_router_topk",
	"training.seq": "seq_length max_position_embeddings", "training.global_batch": "global_batch_size", "training.micro_batch": "micro_batch_size",
	"parallel.tp": "tensor_model_parallel_size", "parallel.pp": "pipeline_model_parallel_size", "parallel.cp": "context_parallel_size",
	"parallel.ep": "expert_model_parallel_size", "parallel.etp": "expert_tensor_parallel_size", "parallel.vpp": "num_virtual_stages_per_pipeline_rank",
}

func (l *launch) settle(given map[string]string) {
	for key, names := range settable {
		for name := range strings.FieldsSeq(names) {
			if a := l.args[name]; a != nil && given[key] != "" && strings.Contains(a.text(), unknownOpen) {
				a.words = []string{given[key]}
			}
		}
	}
	if devices := given["cluster.devices"]; devices != "" {
		l.put("world_size", tree.Pos{Source: l.source}, devices)
	} else if given["parallel.dp"] != "" && given["parallel.dp"] != "auto" { // the user's dp decides the count
		for _, name := range slices.Concat([]string{"world_size", "worker_num"}, nodeCount, nodeSize) {
			delete(l.args, name)
		}
		l.dropSetting("cluster.devices")
	}
}

// dropSetting forgets what a comment of exported flags says about a key.
func (l *launch) dropSetting(key string) {
	l.sets = slices.DeleteFunc(l.sets, func(set string) bool { return strings.HasPrefix(set, key+"=") })
}

// load checks the translated job, and points its errors at the arguments behind them.
func (t *translation) load(sets []string) (*spec.Job, error) {
	name := t.source.Name + " (imported)" // later errors cite the lines that pipec import prints
	if len(t.errs) > 0 {
		return nil, t.errs
	}
	job, err := spec.Parse(name, t.job.YAML(), slices.Concat(t.sets, sets)...)
	if errs, ok := errors.AsType[text.Diagnostics](err); ok {
		for _, d := range errs {
			if d.File == name {
				t.repoint(d)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	job.Warnings = append(job.Warnings, t.warnings...)
	if t.job.Get("cluster", "devices") == nil && !job.Given("cluster.devices") && !job.Given("parallel.dp") {
		job.Warnings = append(job.Warnings, fmt.Sprintf("the launch does not give its device count, so the least that works, %d, is assumed; --set cluster.devices=N gives it", job.Cluster.Devices))
	}
	return job, nil
}

func (t *translation) repoint(d *text.Diagnostic) {
	at := t.errorf("", "")
	if a := t.origins[d.Key]; a != nil {
		at = t.locate(a).Errorf(a.flag, "", "")
	}
	d.File, d.Line, d.Column, d.Length, d.Source = at.File, at.Line, at.Column, at.Length, at.Source
	if strings.HasSuffix(d.Message, " is missing") {
		d.Hint = strings.Replace(d.Hint, "Add it to the file, or pass", "The launch does not give it: pass", 1)
		if name := cmp.Or(t.unread...); name != "" && !strings.HasPrefix(d.Key, "cluster") {
			d.Hint += fmt.Sprintf("\nSome flags depend on %s. %s", shown(name), setHint(name))
		}
	}
}
