package output

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pipec-dev/pipec/traces"
)

func says(s string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return err
	}
}

// diskFull fails after a part has reached the file.
func diskFull(w io.Writer) error {
	_, err := w.Write(make([]byte, 100_000))
	return errors.Join(err, &fs.PathError{Op: "write", Path: "draft", Err: syscall.ENOSPC})
}

func contents(run string) Contents {
	return Contents{Timeline: &traces.Timeline{Name: run, Ranks: make([]traces.Rank, 1)}, Report: says("{\n  \"schema\": 1,\n" + run), Job: says("job " + run), CSV: says("csv " + run)}
}

func emit(t *testing.T, dir, list string, c Contents) *Result {
	t.Helper()
	kinds, err := Parse(list)
	must(t, err)
	result, err := Write(t.Context(), dir, kinds, c)
	must(t, err)
	return result
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// snapshot returns every entry of a folder, hidden ones too, with its contents.
func snapshot(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	files := map[string]string{}
	for _, e := range entries {
		data, _ := os.ReadFile(filepath.Join(dir, e.Name()))
		files[e.Name()] = string(data)
	}
	return files
}

func names(t *testing.T, dir string) string {
	files := snapshot(t, dir)
	delete(files, SumFile)
	return strings.Join(slices.Sorted(maps.Keys(files)), " ")
}

func TestEmitLists(t *testing.T) {
	for list, want := range map[string]string{
		DefaultEmit:      "job.yaml profile.pb.gz report.json schedule.csv trace.json",
		"SVG, perfetto,": "timeline.svg trace.pftrace",
		"none":           "",
	} {
		dir := t.TempDir()
		if emit(t, dir, list, contents("a")); names(t, dir) != want {
			t.Errorf("%s wrote %s", list, names(t, dir))
		}
	}
	for list, want := range map[string]string{"chrom": "chrome", "": "is empty", "none,svg": "cannot go with"} {
		if _, err := Parse(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", list, err, want)
		}
	}
}

func TestAUsersFilesAreNeverLost(t *testing.T) {
	dir := t.TempDir()
	for _, k := range Kinds {
		must(t, os.WriteFile(filepath.Join(dir, k.File), []byte(`{"schema": "mine"}`), 0o600))
	}
	for _, run := range []string{"first", "second"} {
		notes := emit(t, dir, "all", contents(run)).Notes
		files := snapshot(t, dir)
		for _, k := range Kinds {
			if files[k.File] != `{"schema": "mine"}` || files[Beside(k.File)] == "" {
				t.Errorf("%s: %s holds %q", run, k.File, files[k.File])
			}
		}
		if len(notes) != len(Kinds) || files[Beside(JobFile)] != "job "+run || len(files) != 2*len(Kinds)+1 {
			t.Errorf("%s: notes %q, files %s", run, notes, names(t, dir))
		}
	}
}

func TestOwnFilesAreReplacedAndEditedOnesKept(t *testing.T) {
	dir := t.TempDir()
	emit(t, dir, "csv", contents("first"))
	if notes := emit(t, dir, "csv,job,report", contents("second")).Notes; notes != nil || snapshot(t, dir)["schedule.csv"] != "csv second" {
		t.Errorf("notes %q, files %s", notes, names(t, dir))
	}
	must(t, os.WriteFile(filepath.Join(dir, JobFile), []byte("edited"), 0o600))
	emit(t, dir, "csv,job,report", contents("third"))
	if files := snapshot(t, dir); files[JobFile] != "edited" || files[Beside(JobFile)] != "job third" || files["schedule.csv"] != "csv third" {
		t.Errorf("files %q", files)
	}
}

func TestAFolderWithoutChecksumsKeepsItsNames(t *testing.T) {
	dir := t.TempDir()
	emit(t, dir, "report,job", contents("first"))
	must(t, os.Remove(filepath.Join(dir, SumFile)))
	must(t, os.WriteFile(filepath.Join(dir, JobFile+".old"), []byte("mine"), 0o600))
	emit(t, dir, "report,job", contents("second"))
	if files := snapshot(t, dir); files[JobFile] != "job second" || files[JobFile+".old"] != "mine" || files[JobFile+".old2"] != "job first" {
		t.Errorf("files %q", files)
	}
}

func TestNamed(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "rank0.json")
	must(t, os.WriteFile(path, []byte("mine"), 0o600))
	if _, err := Named(path, []string{dir}, says("costs")); !errors.Is(err, ErrInput) {
		t.Errorf("in an input folder: %v", err)
	}
	for _, run := range []string{"first", "second"} {
		note, err := Named(path, nil, says("# Written by pipec "+run))
		want := map[string]string{"rank0.json": "# Written by pipec " + run, "rank0.json.old": "mine"}
		if err != nil || (note != "") != (run == "first") || !maps.Equal(snapshot(t, dir), want) {
			t.Errorf("%s: %q, %v, %q", run, note, err, snapshot(t, dir))
		}
	}
}

func TestAFailureLeavesTheFolderAsItWas(t *testing.T) {
	for want, spoil := range map[string]func(*Contents, context.CancelFunc){
		"Free some space": func(c *Contents, _ context.CancelFunc) { c.CSV = diskFull },
		"interrupted": func(c *Contents, interrupt context.CancelFunc) {
			c.CSV = func(io.Writer) error { interrupt(); return nil }
		},
		"busy": func(*Contents, context.CancelFunc) {
			calls := 0
			rename = func(from, to string) error {
				if calls++; calls == 8 {
					return errors.New("busy")
				}
				return os.Rename(from, to)
			}
		},
	} {
		dir := t.TempDir()
		emit(t, dir, "all", contents("first"))
		before, c := snapshot(t, dir), contents("second")
		ctx, interrupt := context.WithCancel(t.Context())
		spoil(&c, interrupt)
		_, err := Write(ctx, dir, Kinds[:5], c)
		interrupt()
		if rename = os.Rename; err == nil || !strings.Contains(err.Error(), want) || !maps.Equal(snapshot(t, dir), before) {
			t.Errorf("%s: error %v, and the folder holds %s", want, err, names(t, dir))
		}
	}
}

func TestAPlaceThatCannotBeWritten(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, TraceFile), 0o700))
	if _, err := Write(t.Context(), dir, Kinds, contents("a")); !errors.Is(err, errFolder) || names(t, dir) != TraceFile {
		t.Errorf("error %v, and the folder holds %s", err, names(t, dir))
	}
	if runtime.GOOS == "windows" || os.Geteuid() == 0 {
		t.Skip("a folder's mode does not bind this user")
	}
	locked := filepath.Join(dir, "locked")
	must(t, os.Mkdir(locked, 0o500))
	if _, err := Write(t.Context(), locked, Kinds, contents("a")); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("in a read-only folder: %v", err)
	}
}

func TestAnInputIsKept(t *testing.T) {
	dir := t.TempDir()
	emit(t, dir, DefaultEmit, contents("first"))
	c := contents("first")
	c.Inputs = []string{dir + "/./" + JobFile}
	if result := emit(t, dir, DefaultEmit, c); len(result.Notes) > 0 || len(snapshot(t, dir)) != 6 {
		t.Errorf("the same job again gives the notes %q and the files %s", result.Notes, names(t, dir))
	}
	must(t, os.WriteFile(c.Inputs[0], []byte("edited"), 0o600))
	result := emit(t, dir, DefaultEmit, c)
	if files := snapshot(t, dir); files[JobFile] != "edited" || files["job.resolved.yaml"] != "job first" || len(result.Notes) != 1 {
		t.Errorf("notes %q, files %s", result.Notes, names(t, dir))
	}
	// The edited job stays, as the input; what was resolved from it goes with the rest of that run.
	c.Report = says("another")
	emit(t, dir, "report,chrome,pprof,csv", c)
	if files := snapshot(t, dir); files[JobFile] != "edited" || files["job.resolved.yaml.old"] != "job first" {
		t.Errorf("files %s", names(t, dir))
	}
}

func TestStaleFilesAreSetAside(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "schedule.csv"), []byte("mine"), 0o600))
	if emit(t, dir, "report", contents("first")); names(t, dir) != "report.json schedule.csv" {
		t.Errorf("in a folder of the user's: %s", names(t, dir))
	}
	if emit(t, dir, "svg", contents("first")); names(t, dir) != "report.json schedule.csv timeline.svg" {
		t.Errorf("with the same result: %s", names(t, dir))
	}
	result := emit(t, dir, "report", contents("second"))
	if names(t, dir) != "report.json schedule.csv timeline.svg.old" || len(result.Notes) != 2 {
		t.Errorf("with another result: %s, and the notes %q", names(t, dir), result.Notes)
	}
}

func TestPathsAreQuotedForTheShell(t *testing.T) {
	if got := Kinds[1].opener("it's 100%s/job.yaml"); got != `pipec compile 'it'\''s 100%s/job.yaml'` {
		t.Error(got)
	}
}

func TestFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "任务.yaml")
	must(t, File(path, says("one")))
	if err := File(path, diskFull); !errors.Is(err, syscall.ENOSPC) || !maps.Equal(snapshot(t, dir), map[string]string{"任务.yaml": "one"}) {
		t.Errorf("error %v, and the folder holds %q", err, snapshot(t, dir))
	}
	if err := File(filepath.Join(dir, "no", "x"), says("")); err == nil || !strings.Contains(err.Error(), "Create the folder") {
		t.Errorf("in a missing folder: %v", err)
	}
	link := filepath.Join(dir, "link")
	if os.Symlink(path, link) != nil || runtime.GOOS == "windows" {
		t.Skip("no links or modes here")
	}
	must(t, os.Chmod(path, 0o600))
	must(t, File(link, says("two")))
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 || snapshot(t, dir)["任务.yaml"] != "two" {
		t.Errorf("through a link: %v, %q", err, snapshot(t, dir))
	}
}
