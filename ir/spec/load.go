package spec

import (
	"cmp"
	"errors"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/ir/spec/internal/huggingface"
)

// origin is where a job came from. Nothing changes it after loading.
type origin struct {
	root        *tree.Node            // the file with its settings, before presets and defaults
	nodes       map[string]*tree.Node // by dotted key
	files       *sync.Map             // what was read from each path; jobs made by With share it
	loaded      *Job                  // a copy, to tell what Go code has changed since
	clusterOnly bool
}

// Load reads a job file in YAML or JSON. Each of sets is key=value, with a dotted key
// and a YAML value, and overrides the file; the value null removes a key.
func Load(path string, sets ...string) (*Job, error) {
	data, err := text.ReadFile(path, tree.MaxBytes)
	if err != nil {
		return nil, err
	}
	return Parse(path, data, sets...)
}

// Parse is Load for a file's contents. Errors cite name, and paths are relative to it.
func Parse(name string, data []byte, sets ...string) (*Job, error) {
	return parse(name, data, sets, false)
}

// LoadCluster is Load for a command that needs only the hardware. It fills Name,
// Cluster and Costs, and reads the rest of the file only for the device count.
func LoadCluster(path string, sets ...string) (*Job, error) {
	data, err := text.ReadFile(path, tree.MaxBytes)
	if err != nil {
		return nil, err
	}
	return ParseCluster(path, data, sets...)
}

// ParseCluster is LoadCluster for a file's contents.
func ParseCluster(name string, data []byte, sets ...string) (*Job, error) {
	return parse(name, data, sets, true)
}

func parse(name string, data []byte, sets []string, clusterOnly bool) (*Job, error) {
	root, err := tree.Parse(name, data)
	switch {
	case err != nil:
		return nil, err
	case root.Kind == tree.Null && len(sets) == 0:
		return nil, root.Errorf("A job has the sections model, training, parallel and cluster.", "the file is empty")
	case root.Kind == tree.Null:
		root = &tree.Node{Kind: tree.Map, Pos: root.Pos}
	case root.Kind != tree.Map:
		return nil, root.Errorf("A job has the sections model, training, parallel and cluster.", "this is not a job file: expected keys with values, found %s", describe(root))
	case huggingface.Is(root):
		root = &tree.Node{Kind: tree.Map, Pos: tree.Pos{Source: root.Source}, Items: []*tree.Node{root.Named("model")}}
	}
	return load(&origin{root: root, files: new(sync.Map), clusterOnly: clusterOnly}, sets)
}

// With returns the job with more settings, as if they had been given to Load: what
// was inferred is inferred again. It keeps any change that Go code made to j.
func (j *Job) With(sets ...string) (*Job, error) {
	if j.origin == nil {
		return Parse("", j.YAML(), sets...)
	}
	root := withChanges(j.origin.root, nil, reflect.ValueOf(j).Elem(), reflect.ValueOf(j.origin.loaded).Elem())
	next, err := load(&origin{root: root, files: j.origin.files, clusterOnly: j.origin.clusterOnly}, sets)
	if err != nil {
		return nil, err
	}
	for _, f := range j.Findings() { // an importer's, say
		if !slices.Contains(j.origin.loaded.Warnings, f.Text) {
			next.Warn(f)
		}
	}
	return next, nil
}

// Files lists the files that the job was read from, its own and those that it names.
func (j *Job) Files() (paths []string) {
	if j.origin == nil {
		return nil
	}
	for key := range j.origin.files.Range {
		if path, ok := key.(string); ok {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	if name := j.origin.root.Source.Name; exists(name) {
		return append([]string{name}, paths...)
	}
	return paths
}

// withChanges writes into root each key whose value differs between two structs.
func withChanges(root *tree.Node, path []string, now, then reflect.Value) *tree.Node {
	for _, f := range fieldsOf(now.Type()) {
		a, b := now.Field(f.index), then.Field(f.index)
		if a.Kind() == reflect.Pointer && !a.IsNil() && !b.IsNil() {
			a, b = a.Elem(), b.Elem()
		}
		if isSection(a.Type()) {
			root = withChanges(root, append(path, f.key), a, b)
		} else if !equal(a, b) {
			root = root.Set(append(path, f.key), encodeValue(a, f))
		}
	}
	return root
}

// clone copies a job deeply enough that a change to a field of one leaves the other alone.
func (j *Job) clone() *Job {
	c := *j
	c.Training.unshare()
	c.Failures, c.Decode = copyOf(j.Failures), copyOf(j.Decode)
	c.Model, c.Training.Images, c.Costs = j.Model.clone(), copyOf(j.Training.Images), copyOf(j.Costs)
	c.Launch = copyOf(j.Launch)
	c.Cluster.Faults, c.Training.Routing.Counts = slices.Clone(j.Cluster.Faults), slices.Clone(j.Training.Routing.Counts)
	c.Passes.Balance.Value.Layout = slices.Clone(j.Passes.Balance.Value.Layout)
	c.Passes.Recompute.Value, c.Passes.Swap.Value = slices.Clone(j.Passes.Recompute.Value), slices.Clone(j.Passes.Swap.Value)
	return &c
}

func copyOf[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func newDecoder(o *origin) *decoder {
	o.nodes = make(map[string]*tree.Node, 128)
	return &decoder{reporter: reporter{job: &Job{origin: o}}}
}

func load(o *origin, sets []string) (*Job, error) {
	d := newDecoder(o)
	for _, set := range sets {
		if path, value, err := tree.ParseSetting(set); err != nil {
			d.include("", nil, err)
		} else {
			o.root = o.root.Set(path, value)
		}
	}
	job := d.job
	if o.clusterOnly {
		d.clusterOnly(o.root)
	} else {
		d.section(reflect.ValueOf(job).Elem(), "", o.root)
		d.resolve()
		d.check()
		d.explainDocuments()
	}
	if len(d.errs) > 0 {
		slices.SortStableFunc(d.errs, func(a, b *Diagnostic) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
		return nil, d.errs
	}
	if job.Name == "" {
		name := filepath.Base(cmp.Or(o.root.Source.Name, "job"))
		job.Name = strings.TrimSuffix(name, filepath.Ext(name))
	}
	if job.Launch != nil {
		for _, w := range job.Launch.Warnings {
			d.warnf("launch", "%s", w)
		}
	}
	job.Inferred = slices.Clip(job.Inferred)
	if len(d.findings) > 0 {
		job.Warn(d.findings...)
	}
	o.loaded = job.clone()
	return job, nil
}

func (d *decoder) clusterOnly(root *tree.Node) {
	var part struct {
		Name     string   `key:"name"`
		Parallel Parallel `key:"parallel"`
		Cluster  Cluster  `key:"cluster,required"`
		Costs    *Costs   `key:"costs" preset:"costs"`
	}
	v, kept := reflect.ValueOf(&part).Elem(), *root
	kept.Items = slices.DeleteFunc(slices.Clone(root.Items), func(n *tree.Node) bool {
		return findField(fieldsOf(v.Type()), n.Key) < 0 && findField(fieldsOf(reflect.TypeFor[Job]()), n.Key) >= 0
	})
	d.section(v, "", &kept)
	job, p := d.job, part.Parallel
	job.Name, job.Cluster, job.Costs = part.Name, part.Cluster, part.Costs
	if job.Cluster.Devices == 0 {
		job.Cluster.Devices = p.TP * p.PP * p.CP * p.DP
	}
	if len(d.errs) == 0 {
		job.Cluster.resolve(&d.reporter)
		d.checkCluster()
	}
}

// include reports another reader's error, at n unless it has a place of its own.
func (d *decoder) include(key string, n *tree.Node, err error) {
	list, ok := errors.AsType[text.Diagnostics](err)
	if one, single := errors.AsType[*Diagnostic](err); single && !ok {
		list = text.Diagnostics{one}
	}
	for _, e := range list {
		d.add(key, func() *Diagnostic { return new(*e) })
	}
	if list == nil {
		d.refuse(key, n, "", "%v", err)
	}
}
