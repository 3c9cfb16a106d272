package megatron

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
)

// Fields is a plan's Megatron flags as the fields of a config, for the frameworks that take those.
type Fields struct {
	Names  []string          // in the flags' order, as Megatron's log prints them
	Values map[string]string // a word, true or false, or a list in brackets
	Env    []string          // the variables that the plan needs, as NAME=VALUE
}

// listFields take a list, even of one item.
var listFields = []string{"recompute_modules", "offload_modules", "cuda_graph_modules", "cuda_graph_scope", "window_size"}

var variableSetting = regexp.MustCompile(`\b[A-Z][A-Z0-9_]+=\S+`)

// ExportFields exports a plan for Megatron-LM, and resolves the flags that only its parser understands.
// The flags that the job carries in the target's own format are left to the target.
func ExportFields(p launch.Plan, target string) (*Fields, error) {
	job := *p.Job
	job.Launch = nil
	exported, err := Driver.Export(launch.Plan{Job: &job, PlanOnly: p.PlanOnly})
	if err != nil {
		return nil, err
	}
	l := launch.New("flags", nil)
	l.PutWords(slices.Concat(exported.Flags...))
	// A launch of another format adds its flags. Those that it leaves out are written all the same, as the target has other defaults.
	if from := p.Job.Launch; from != nil && from.Format != target && !p.PlanOnly {
		carried, err := Driver.Export(p)
		if err != nil {
			return nil, err
		}
		l.PutWords(slices.Concat(slices.DeleteFunc(carried.Flags, func(flag []string) bool { return Own.group(flag[0]) >= 0 })...))
	}
	for _, name := range chunkCount {
		delete(l.Args, name)
	}
	l.Rename("microbatch_group_size_per_virtual_pipeline_stage=microbatch_group_size_per_vp_stage")
	f := &Fields{Names: l.Names(), Values: map[string]string{}, Env: variableSetting.FindAllString(exported.Launch, -1)}
	for _, name := range f.Names {
		value := cmp.Or(l.Value(name), "true")
		if bits, err := pythonList(value); err == nil && strings.HasSuffix(name, "_freq") && strings.Contains(value, "[") {
			value = strings.NewReplacer("true", "1", "false", "0", " ", ",").Replace(fmt.Sprint(bits))
		} else if slices.Contains(listFields, name) || len(l.Args[name].Words) > 1 {
			value = "[" + strings.Join(l.List(name), ",") + "]"
		}
		f.Values[name] = value
	}
	if job.Parallel.VPP > 1 {
		f.Values["virtual_pipeline_model_parallel_size"] = strconv.Itoa(job.Parallel.VPP)
	}
	return f, nil
}

// Take returns a field's value, or fallback, and marks the field as written.
func (f *Fields) Take(name, fallback string) string {
	f.Names = slices.DeleteFunc(f.Names, func(other string) bool { return other == name })
	return cmp.Or(f.Values[name], fallback)
}

// AdapterTargets returns Megatron Core's names for the matmuls that have an adapter.
func AdapterTargets(job *spec.Job) (names []string) {
	qkv := "linear_qkv"
	if a := job.Model.MLA; a != nil {
		qkv = pick(a.QRank > 0, "linear_q_down_proj linear_q_up_proj", "linear_q_proj") + " linear_kv_down_proj linear_kv_up_proj"
	}
	for _, row := range [][2]string{{qkv, "attention qkv"}, {"linear_proj", "attention out"}, {"linear_fc1", "mlp moe up"}, {"linear_fc2", "mlp moe down"}} {
		if slices.ContainsFunc(strings.Fields(row[1]), func(word string) bool { return slices.Contains(job.Training.LoRA.Targets, word) }) {
			names = append(names, strings.Fields(row[0])...)
		}
	}
	return names
}

// asFlag turns an override of a config's field, such as model.layernorm_epsilon=1e-6, into a flag's name and value.
func asFlag(words []string) []string {
	key, value, isOverride := strings.Cut(words[0], "=")
	if !isOverride || strings.HasPrefix(key, "--") {
		return words
	}
	name := key[strings.LastIndexByte(key, '.')+1:]
	for pair := range strings.FieldsSeq(FieldNames) {
		if flag, ok := strings.CutPrefix(pair, name+"="); ok && !strings.HasPrefix(flag, "!") {
			name = flag
		}
	}
	return []string{name, value}
}

// configFields returns the fields of a Hugging Face config that a launch carries. MindFormers' model_config extends such a config.
func configFields(from *spec.Launch) (fields []string) {
	if from.Format == ConfigFormat {
		return from.Flags
	}
	for _, flag := range from.Flags {
		field := strings.TrimPrefix(framework.Words(flag)[0], "model.model_config.")
		if name, value, _ := strings.Cut(field, "="); architectureField.MatchString(name) && !strings.Contains(value, "swiglu") {
			fields = append(fields, field)
		}
	}
	return fields
}
