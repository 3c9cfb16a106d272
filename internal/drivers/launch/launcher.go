package launch

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/drivers/shell"
)

// The arguments that give the device count, after putLaunchers has renamed those of each launcher.
var (
	worldSize = []string{"world_size", "worker_num"}
	nodeCount = []string{"nnodes", "num_nodes"}
	nodeSize  = []string{"nproc_per_node", "num_gpus", "local_worker_num"}
)

// launcherOptions gives the spellings of the counts that start one process on each device. torchrun, deepspeed
// and msrun need no row, since their flags are the names above.
var launcherOptions = map[string]map[string]string{
	"mpirun":  mpiOptions,
	"mpiexec": mpiOptions,
	"srun": {
		"world_size": "--gpus -G --ntasks -n", "nnodes": "--nodes -N",
		"nproc_per_node": "--gpus-per-node --gres --ntasks-per-node",
	},
}

var mpiOptions = map[string]string{"world_size": "-np --np -n --n", "nproc_per_node": "-npernode --npernode -N -ppn --ppn"}

// putLaunchers records the device count and the variables that the words before a program give.
func (l *Launch) putLaunchers(words []string) {
	own := New("", nil)
	own.PutWords(slices.Clone(words))
	l.Unread = append(l.Unread, own.Unread...)
	nested := own.Has(nodeSize...) // then an srun or mpirun starts one torchrun on each node
	for i, w := range words {
		for name, spellings := range launcherOptions[path.Base(w)] {
			end := i + 1 + slices.IndexFunc(append(slices.Clone(words[i+1:]), "python"), nextProgram.MatchString)
			value := option(words[i+1:end], strings.Fields(spellings)...)
			value = value[strings.LastIndexByte(value, ':')+1:]
			if value != "" && (!nested || name == "nnodes") { // --gres=gpu:h100:8
				l.Assume(name, value)
			}
		}
		if m := assignment.FindStringSubmatch(w); m != nil { // after env, or mpirun's -x
			l.Env[m[1]] = m[2]
		}
		for _, m := range rayVariable.FindAllStringSubmatch(w, -1) {
			l.Env[m[1]] = m[2]
		}
	}
	for _, name := range slices.Concat(worldSize, nodeCount, nodeSize) {
		if a := own.Args[name]; a != nil {
			a.Words, a.order, l.Args[name] = a.Words[:min(1, len(a.Words))], 0, a
		}
	}
	if slices.Contains(words, "msrun") {
		l.Assume("msrun", true)
	}
}

var nextProgram = regexp.MustCompile(`(^|/)(python[\d.]*|torchrun|bash|sh|numactl|nsys|uv)$`)

// option returns the value of the first of some spellings that is among words: -N 2, -N2 or --nodes=2.
func option(words []string, spellings ...string) string {
	for _, name := range spellings {
		for i, w := range words {
			switch rest, ok := strings.CutPrefix(w, name); {
			case ok && rest == "" && i+1 < len(words):
				return words[i+1]
			case ok && strings.HasPrefix(rest, "="):
				return rest[1:]
			case ok && len(name) == 2 && rest != "" && strings.Trim(rest, "0123456789") == "":
				return rest
			}
		}
	}
	return ""
}

func isRayStart(words []string) bool {
	return len(words) > 1 && words[0] == "ray" && words[1] == "start"
}

// World is the number of devices, or 0 if the launch does not say.
func (l *Launch) World() int {
	if world := l.counted(0, worldSize...); world > 0 {
		return world
	}
	world := min(l.counted(1, nodeCount...), 1<<24) * min(l.counted(0, append(nodeSize, "ray_gpus")...), 1<<24)
	for _, set := range l.Sets { // an export's comment
		if count, ok := strings.CutPrefix(set, "cluster.devices="); ok && world == 0 {
			world, _ = strconv.Atoi(count) // the job's own check names a bad one
		}
	}
	return max(0, world)
}

// counted returns one of the launcher's counts. One that a scheduler sets at run time is 0, and a warning names it.
func (l *Launch) counted(fallback int, names ...string) int {
	a := l.Find(names...)
	if a == nil || a.Text() == "gpu" || a.Text() == "auto" {
		return fallback
	}
	if variable, _ := shell.UnknownIn(a.Text()); variable != "" {
		l.countFrom = variable
		return 0
	}
	if len(a.Words) > 0 { // an elastic 2:4 runs on 4 if it can
		a.Words = []string{a.Words[0][strings.LastIndexByte(a.Words[0], ':')+1:]}
	}
	return l.Size(fallback, names...)
}

// SetDevices gives the job the launcher's device count, if there is one.
func (l *Launch) SetDevices() {
	world := l.World()
	if world == 0 {
		return
	}
	if !slices.Contains(l.Sets, "cluster.devices="+strconv.Itoa(world)) {
		l.dropSetting("cluster.devices") // the launcher's count is the one that runs
	}
	l.Set("cluster.devices", world, slices.Concat(worldSize, nodeCount, nodeSize)...)
	if node := int(l.Loose("nproc_per_node")); node > 0 && (node < world || node > 8) { // one node may be only partly used
		l.Set("cluster.devices_per_node", node, nodeSize...)
	}
}

// slowing lists the values of variables that slow a run in ways that are not modelled.
var slowing = strings.Fields(`CUDA_LAUNCH_BLOCKING=1 ASCEND_LAUNCH_BLOCKING=1 NCCL_P2P_DISABLE=1 NCCL_IB_DISABLE=1 NCCL_NET_GDR_LEVEL=0
	TASK_QUEUE_ENABLE=0 PYTORCH_NO_CUDA_MEMORY_CACHING=1 TORCH_NCCL_BLOCKING_WAIT=1`)

// allocators are the variables that configure PyTorch's allocator.
var allocators = []string{"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NPU_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"}

// SetVariables gives the job what the program's variables say, and names those that change a run and that no key holds.
func (l *Launch) SetVariables() {
	for _, name := range allocators {
		if strings.Contains(l.Env[name], "expandable_segments:True") {
			l.Set("software.allocator", "expandable")
		}
	}
	for _, setting := range slowing {
		if name, value, _ := strings.Cut(setting, "="); l.Env[name] == value {
			l.Warnf("%s slows the run, and is not modelled", setting)
		}
	}
}
