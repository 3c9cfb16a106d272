package measured

import (
	"bytes"
	"database/sql"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "modernc.org/sqlite"
)

const nsightSchema = `
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start INTEGER, end INTEGER, deviceId INTEGER, streamId INTEGER, correlationId INTEGER, globalPid INTEGER,
	demangledName INTEGER, shortName INTEGER);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start INTEGER, end INTEGER, globalTid INTEGER, correlationId INTEGER, nameId INTEGER);
CREATE TABLE NVTX_EVENTS (start INTEGER, end INTEGER, eventType INTEGER, text TEXT, globalTid INTEGER, textId INTEGER);
`

// Two processes use the same correlation ids. Only the first marks an action, and only the second replays a graph.
const nsightRows = `
INSERT INTO StringIds VALUES (1, 'nvjet_tst'), (2, 'void deep_ep::elastic::dispatch_impl<8>(int)'), (3, 'dispatch_impl'), (4, CAST(x'62ff64' AS TEXT)), (5, 'load_batch');
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (10000, 20000, 0, 7, 1, 1<<24, 1, 1), (90000, 95000, 0, 9, 2, 1<<24, 2, 3), (10000, 30000, 1, 7, 1, 2<<24, 4, 4);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (5000, 6000, (1<<24)+3, 1, 0), (85000, 86000, (1<<24)+3, 2, 0), (5000, 6000, (2<<24)+3, 1, 0);
INSERT INTO NVTX_EVENTS VALUES (4000, 7000, 59, 'PP:0F0', (1<<24)+3, NULL), (21000, 84000, 59, NULL, (1<<24)+3, 5), (1000, NULL, 34, 'a mark', (1<<24)+3, NULL);
CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start INTEGER, end INTEGER, deviceId INTEGER, streamId INTEGER, correlationId INTEGER, globalPid INTEGER, graphId INTEGER);
INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (30000, 70000, 1, 7, 8, 2<<24, 4);
CREATE TABLE META_DATA_CAPTURE (name TEXT, value TEXT);
INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', 'SOME_SETTING=recorded-environment');
`

const ascendDatabase = `
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
INSERT INTO STRING_IDS VALUES (1, 'aclnnMatmul_MatMulV3'), (2, 'MatMulV3'), (3, 'hcom_batchSendRecv__128_3_1');
CREATE TABLE TASK (startNs INTEGER, endNs INTEGER, deviceId INTEGER, streamId INTEGER, globalTaskId INTEGER, connectionId INTEGER);
INSERT INTO TASK VALUES (1764246877000000001, 1764246877000100002, 4, 2, 1, 1), (1764246877000100002, 1764246877000900000, 4, 2, 2, 2);
CREATE TABLE COMPUTE_TASK_INFO (globalTaskId INTEGER PRIMARY KEY, name INTEGER, opType INTEGER);
INSERT INTO COMPUTE_TASK_INFO VALUES (1, 1, 2);
CREATE TABLE COMMUNICATION_OP (opName INTEGER, startNs INTEGER, endNs INTEGER, connectionId INTEGER, count INTEGER, dataType INTEGER);
INSERT INTO COMMUNICATION_OP VALUES (3, 1764246877000100003, 1764246877000140003, 2, 8, 1);
CREATE TABLE ENUM_HCCL_DATA_TYPE (id INTEGER, name TEXT);
INSERT INTO ENUM_HCCL_DATA_TYPE VALUES (1, 'BFP16');
CREATE TABLE RANK_DEVICE_MAP (rankId INTEGER, deviceId INTEGER);
INSERT INTO RANK_DEVICE_MAP VALUES (2, 4);
CREATE TABLE STEP_TIME (id INTEGER, startNs INTEGER, endNs INTEGER);
INSERT INTO STEP_TIME VALUES (3, 1764246877000000000, 1764246878000000000);
CREATE TABLE META_DATA (name TEXT, value TEXT);
INSERT INTO META_DATA VALUES ('ENV_VARIABLES', '{"SOME_SETTING": "recorded-environment"}');
`

// newDatabase runs statements in a new file, and leaves it open until the test ends.
func newDatabase(t testing.TB, statements string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "profile.sqlite")
	db, err := sql.Open("sqlite", path)
	if err == nil {
		_, err = db.Exec("PRAGMA synchronous = OFF;" + statements)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return path
}

func TestDatabases(t *testing.T) {
	for statements, want := range map[string]string{
		nsightSchema + nsightRows: `Nsight Systems, 1 stages
rank 0 [{0 0s 10µs}] [0F0]
  stream 7: 0s-10µs nvjet_tst matmul other s0 m0 0B
  stream 9: 80µs-85µs void deep_ep::elastic::dispatch_impl<8>(int) all_to_all ep s-1 m-1 0B
  host: 10µs-80µs load_batch launch other s-1 m-1 0B
rank 1 [] []
  stream 7: 0s-20µs b` + "\ufffd" + `d other other s-1 m-1 0B
  stream 7: 20µs-60µs CUDA graph 4 graph other s-1 m-1 0B
`,
		ascendDatabase: `Ascend profiler, 0 stages
rank 2 [{3 0s 140.002µs}] []
  stream 2: 0s-100.001µs aclnnMatmul_MatMulV3 matmul other s-1 m-1 0B
  HCCL: 100.002µs-140.002µs hcom_batchSendRecv send_recv pp s-1 m-1 16B
`,
	} {
		path := newDatabase(t, statements)
		data, _ := os.ReadFile(path)
		tr := read(t, Options{}, save(t, "run #1 at 100%.sqlite", data))
		if got := describe(tr); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
		if strings.Contains(fmt.Sprint(*tr, *tr.Timeline), "recorded-environment") {
			t.Errorf("the trace holds the job's environment: %v", *tr.Timeline)
		}
	}
}

func folderOf(path string) map[string]string {
	files := map[string]string{}
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, e := range entries {
		data, _ := os.ReadFile(filepath.Join(filepath.Dir(path), e.Name()))
		files[e.Name()] = string(data)
	}
	return files
}

func TestABadDatabaseIsNamedAndLeftUntouched(t *testing.T) {
	sound := newDatabase(t, nsightSchema+nsightRows)
	data, _ := os.ReadFile(sound)
	foreign := newDatabase(t, "CREATE TABLE notes (text)")
	empty := newDatabase(t, nsightSchema)
	logged := newDatabase(t, "PRAGMA journal_mode = WAL;"+nsightSchema+nsightRows)
	locked := newDatabase(t, nsightSchema+nsightRows+"BEGIN EXCLUSIVE;")
	narrow := newDatabase(t, nsightSchema+nsightRows+"ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP COLUMN streamId")
	for path, want := range map[string]string{
		save(t, "cut.sqlite", data[:len(data)/2]): "cut off", save(t, "head.sqlite", data[:40]): "cut off", save(t, "a.sqlite.gz", zipped(data)): "Unzip it",
		save(t, "damaged.sqlite", append(data[:4096:4096], bytes.Repeat([]byte{0xff}, len(data)-4096)...)): "damaged",
		foreign: "not a trace", empty: "has no kernels", logged: "another program", locked: "another program", narrow: "streamId",
	} {
		var before map[string]string
		if path != locked { // to close a file gives up the process's locks on it
			before = folderOf(path)
		}
		if _, err := Read(t.Context(), []string{path}, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", path, err, want)
		}
		if before != nil && !maps.Equal(before, folderOf(path)) {
			t.Errorf("%s or its folder has changed", path)
		}
	}
}

func TestFormatsThatAreNotReadAreNamed(t *testing.T) {
	for name, want := range map[string]string{
		"run.nsys-rep": "nsys export --type sqlite", "rank0.et": "Chakra", "host.xplane.pb": "XPlane", "memory.pickle": "memory snapshot",
	} {
		path := save(t, name, []byte("\x00\x01"))
		for _, path := range []string{path, filepath.Dir(path)} {
			if _, err := Read(t.Context(), []string{path}, Options{}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s gives %v, want %s", path, err, want)
			}
		}
		if !Is(path) {
			t.Errorf("%s would be read as a job", name)
		}
	}
}

func TestNewerCommunicationKernels(t *testing.T) {
	for name, want := range map[string]string{
		"void hybrid_ep::dispatch_kernel<unsigned short, 4>(int)": "all_to_all", "void hybrid_ep::permute_kernel<4>(int)": "permute",
		"void deep_ep::elastic::pp_send_impl<2>(int)": "send", "deep_ep::legacy::internode_ll::combine<1>(int)": "all_to_all",
		"ncclSymkDevKernel_AllReduce_AGxLL_R_sum_bf16": "all_reduce", "void userbuffers_fp16_sum_inplace_gpu_rr_rs<8>(int)": "reduce_scatter",
		"void multimem_all_gather_kernel<16>(char*)": "all_gather", "void barrier_on_stream_kernel_threadgroup<1>(int)": "barrier",
	} {
		tr := read(t, Options{}, save(t, "a.json", fmt.Appendf(nil, `[{"ph":"X","cat":"kernel","name":%q,"ts":0,"dur":1}]`, name)))
		if computes := tr.Ranks[0].Lanes[0].Kind == 0; tr.Ops[0].Kind != want || computes != (want == "permute") {
			t.Errorf("%s is of the kind %s, and computes: %v", name, tr.Ops[0].Kind, computes)
		}
	}
}

// Whatever a database's pages hold, what is read must be a sound timeline.
func FuzzDatabase(f *testing.F) {
	var seeds [][]byte
	for _, statements := range []string{nsightSchema + nsightRows, ascendDatabase} {
		path := newDatabase(f, "PRAGMA page_size = 512;"+statements)
		data, _ := os.ReadFile(path)
		seeds = append(seeds, data)
	}
	f.Add(uint8(0), uint16(1000), []byte{0xff})
	f.Add(uint8(1), uint16(2040), []byte{0x80, 0})
	path := filepath.Join(f.TempDir(), "fuzzed")
	f.Fuzz(func(t *testing.T, seed uint8, at uint16, patch []byte) {
		data := bytes.Clone(seeds[int(seed)%len(seeds)])
		copy(data[int(at)%len(data):], patch)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if tr, err := Read(t.Context(), []string{path}, Options{}); err == nil {
			if err := tr.Check(); err != nil {
				t.Fatal(err)
			}
		}
	})
}
