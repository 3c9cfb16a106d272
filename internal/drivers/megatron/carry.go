package megatron

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/internal/drivers/shell"
	"github.com/pipec-dev/pipec/ir/spec"
)

// carried is how a launch differs from the flags that its job's keys give.
type carried struct {
	flags   [][]string // that it adds, or gives other values
	without []string   // that it lacks
}

func (c carried) applyTo(flags [][]string) [][]string {
	flags = slices.DeleteFunc(slices.Clone(flags), func(f []string) bool { return slices.Contains(c.without, f[0]) })
	for _, f := range c.flags {
		flags = put(flags, f)
	}
	return slices.DeleteFunc(slices.Clone(flags), func(f []string) bool { // a count of layers goes with its switch
		limited, counts := strings.CutSuffix(f[0], "-num-layers")
		return counts && slices.Contains(countedSwitches, limited) && index(flags, limited) < 0
	})
}

var countedSwitches = []string{"--recompute-activation-function", "--recompute-norm", "--moe-zero-memory"}

// only returns the part of c that concerns some flags.
func (c carried) only(keep func(flag string) bool) carried {
	return carried{
		slices.DeleteFunc(slices.Clone(c.flags), func(f []string) bool { return !keep(f[0]) }),
		slices.DeleteFunc(slices.Clone(c.without), func(f string) bool { return !keep(f) }),
	}
}

func (c carried) names() []string {
	names := slices.Clone(c.without)
	for _, f := range c.flags {
		names = append(names, f[0])
	}
	return names
}

func (c carried) section(format string) *spec.Launch {
	section := &spec.Launch{Format: format, Without: c.without}
	for _, f := range c.flags {
		section.Flags = append(section.Flags, launch.Quote(f))
	}
	return section
}

// Import fills in the job of a launch, with what an export needs to give the same flags again.
func (d *Dialect) Import(l *launch.Launch) {
	d.Translate(l)
	written, whole := Written(l, d.Name)
	d.carry(l, written, whole)
}

// CarryKnown keeps in the job of a translated launch those of its flags that the dialect has.
// It is for a program with flags and defaults of its own, which passes the rest on.
func (d *Dialect) CarryKnown(l *launch.Launch) {
	written, _ := Written(l, d.Name)
	d.carry(l, slices.DeleteFunc(written, func(f []string) bool { return framework.ValueCount(d.Name, f[0]) == "" }), false)
}

func (d *Dialect) carry(l *launch.Launch, written [][]string, whole bool) {
	job := ownJob(l, d.Name)
	if job == nil {
		return
	}
	w := newWriter(d.Name, job)
	d.Write(w)
	var c carried
	for _, f := range written {
		if i := index(w.flags, f[0]); i < 0 || !slices.Equal(w.flags[i], f) {
			c.flags = append(c.flags, f)
		}
	}
	for _, f := range w.flags {
		if whole && index(written, f[0]) < 0 {
			c.without = append(c.without, f[0])
		}
	}
	section := c.section(d.Name)
	l.Set("launch.format", d.Name)
	for i, items := range [][]string{section.Flags, section.Without} {
		list := &tree.Node{Kind: tree.List}
		for _, item := range items {
			list.Items = append(list.Items, tree.String(item))
		}
		if items != nil {
			l.Set([]string{"launch.flags", "launch.without"}[i], list)
		}
	}
}

// ownJob loads the job of a launch as it stands. It takes from the user only the settings without which it does
// not load, and returns nil if it does not load at all.
func ownJob(l *launch.Launch, name string) *spec.Job {
	sets := []string{"cluster.device=" + pick(name == "mindspeed", "ascend-910b3", "h100")}
	if l.Job.Get("model", "vocab") == nil {
		sets = append(sets, "model.vocab=128")
	}
	for _, sections := range []string{"cluster.", "model.", "training.", "parallel."} {
		for _, key := range slices.Sorted(maps.Keys(l.Given)) {
			if strings.HasPrefix(key, sections) && !strings.HasPrefix(key, "cluster.placement") {
				sets = append(sets, key+"="+l.Given[key])
			}
		}
		job, err := l.Load(sets)
		if err == nil && framework.Layout(job) != nil {
			return job
		}
	}
	return nil
}

var (
	launcherFlag = regexp.MustCompile(`^--(world.size|nnodes|num.nodes|nproc.per.node|node.rank|master.(addr|port)|rdzv.*|standalone|max.restarts|(local.)?worker.num|num.gpus|hostfile)$`)
	unknownValue = regexp.MustCompile(shell.UnknownOpen + `([^\x{e001}]*)\x{e001}`)
	variableName = regexp.MustCompile(`^\w+$`)
)

// architectureDefaults are the arguments that change the model or its numerics and have no key, with Megatron's defaults.
// They are all that is kept of a log, which lists hundreds of defaults that another release would refuse.
var architectureDefaults = map[string]string{
	"--rotary-base": "10000", "--rotary-percent": "1.0", "--rotary-interleaved": "", "--use-rope-scaling": "", "--rope-scaling-factor": "8.0",
	"--rotary-scaling-factor": "1.0", "--mscale": "1.0", "--mscale-all-dim": "0.0", "--norm-epsilon": "1e-05", "--apply-layernorm-1p": "",
	"--squared-relu": "", "--openai-gelu": "", "--quick-geglu": "", "--geglu": "", "--gelu-tanh": "", "--attention-dropout": "", "--hidden-dropout": "",
	"--position-embedding-type": "learned_absolute", "--max-position-embeddings": "", "--apply-query-key-layer-scaling": "",
	"--attention-softmax-in-fp32": "", "--apply-residual-connection-post-layernorm": "", "--fp32-residual-connection": "",
	"--moe-router-score-function": "softmax", "--moe-router-pre-softmax": "", "--moe-router-num-groups": "", "--moe-router-group-topk": "",
	"--moe-router-topk-scaling-factor": "", "--moe-router-enable-expert-bias": "", "--moe-router-bias-update-rate": "0.001", "--moe-router-dtype": "",
	"--moe-router-load-balancing-type": "aux_loss", "--moe-aux-loss-coeff": "0.0", "--moe-z-loss-coeff": "", "--mtp-loss-scaling-factor": "0.1",
	"--rope-type": "", "--rope-scaling-type": "", "--rope-scaling-original-max-position-embeddings": "", "--spec": "",
}

// Written returns the flags of a launch as a command line would have them. They are not
// the whole command if the launch is a log, or a config with the names of fields.
func Written(l *launch.Launch, name string) (flags [][]string, whole bool) {
	whole = !l.Dump
	for _, f := range l.Written() {
		dashed := strings.HasPrefix(f[0], "--")
		flag := pick(dashed, f[0], "--"+strings.ReplaceAll(f[0], "_", "-"))
		if launcherFlag.MatchString(flag) {
			continue
		}
		values, on := valuesOf(name, flag, f[1:])
		usual, architectural := architectureDefaults[flag]
		whole = whole && dashed
		if on && (dashed && !l.Dump || architectural && (usual == "" || usual != strings.Join(values, " "))) {
			flags = append(flags, append([]string{flag}, values...))
		}
	}
	return flags, whole
}

// valuesOf turns the values of a config, such as true or [a b], into those of a command line.
// What a script left unknown becomes a variable. It reports whether the flag is passed at all.
func valuesOf(name, flag string, words []string) (values []string, on bool) {
	count := framework.ValueCount(name, flag)
	switch value := strings.ToLower(strings.Join(words, " ")); {
	case value == "true" && (count == "0" || count == ""):
		return nil, true
	case value == "false" && (count == "0" || count == ""), strings.Join(words, " ") == "None":
		return nil, false
	}
	for _, word := range words {
		word = unknownValue.ReplaceAllStringFunc(word, func(unknown string) string {
			variable, _ := shell.UnknownIn(unknown)
			return "${" + pick(variableName.MatchString(variable), variable, strings.ToUpper(launch.NameOf(flag))) + "}"
		})
		if (count == "+" || count == "*") && strings.HasPrefix(word, "[") {
			values = append(values, strings.FieldsFunc(word, func(r rune) bool { return strings.ContainsRune(`[], '`, r) })...)
		} else {
			values = append(values, word)
		}
	}
	return values, true
}

// carried returns what the job's launch had beyond its keys, as far as this dialect can say it, and the rest.
func (d *Dialect) carried(w *Writer) (c carried, lost []string) {
	from := w.Launch
	switch {
	case from == nil:
		return c, nil
	case from.Format == ConfigFormat || from.Format == "mindformers":
		config, extra := parseConfig(configFields(from)), newWriter(d.Name, w.Job)
		d.Config(extra, config)
		return carried{flags: extra.flags}, config.unread()
	}
	own := from.Format == d.Name || from.Format == ""
	if own {
		c.without = from.Without
	}
	objections := framework.Objections(d.Name, w.Job)
	for _, flag := range from.Flags {
		words := framework.Words(flag)
		if slices.ContainsFunc(objections, func(o framework.Objection) bool { return o.Flag == words[0] }) {
			continue
		}
		if own {
			c.flags = append(c.flags, words)
			continue
		}
		words = asFlag(words)
		name := "--" + strings.ReplaceAll(launch.NameOf(words[0]), "_", "-")
		values, on := valuesOf(d.Name, name, words[1:])
		words = append([]string{name}, values...)
		switch {
		case !on || d.group(name) >= 0 || ownKernels.MatchString(name):
		case framework.ValueCount(d.Name, name) != "" && framework.FlagFault(d.Name, words) == "" && name != "--spec":
			c.flags = append(c.flags, words)
		default:
			lost = append(lost, flag)
		}
	}
	return c, lost
}

// ownKernels are the flags that pick a framework's kernels, and mean nothing to another.
var ownKernels = regexp.MustCompile(`^--(use-fused-|transformer-impl|use-mcore-models|attention-backend)`)

// merge returns the writer's flags with as much of the launch's as still gives the job. A job's
// keys may have changed since it was imported, and then they win over the flags that it carries.
func (d *Dialect) merge(w *Writer, c carried) (*readBack, error) {
	want, err := launch.KeysOf(w.Job)
	if err != nil {
		return nil, err
	}
	plain, plainErr := d.readBack(w, want, carried{})
	if len(c.names()) == 0 {
		return plain, plainErr
	}
	try := func(c carried) *readBack {
		back, err := d.readBack(w, want, c)
		if err != nil || !back.asNearAs(plain) {
			return nil
		}
		return back
	}
	if back := try(c); back != nil {
		return back, nil
	}
	c = c.only(func(flag string) bool { return !slices.Contains(w.needed, flag) })
	best, kept := plain, []string{}
	keep := func(more []string) bool {
		back := try(c.only(func(flag string) bool { return slices.Contains(kept, flag) || slices.Contains(more, flag) }))
		if back != nil {
			best, kept = back, append(kept, more...)
		}
		return back != nil
	}
	groups := map[int][]string{}
	for _, flag := range c.names() {
		groups[d.group(flag)] = append(groups[d.group(flag)], flag)
	}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		if keep(groups[group]) || group >= 0 {
			continue
		}
		// One at a time, and twice, since a flag that is left out may rest on one that comes later.
		for _, flag := range slices.Repeat(groups[group], 2) {
			if !slices.Contains(kept, flag) {
				keep([]string{flag})
			}
		}
	}
	if best == nil {
		return nil, plainErr
	}
	return best, nil
}
