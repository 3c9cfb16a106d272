package whatif

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/choice"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
	"github.com/pipec-dev/pipec/internal/drivers/patch"
	"github.com/pipec-dev/pipec/internal/show/output"
	"github.com/pipec-dev/pipec/ir/spec"
)

// save writes the job as asked for, with its autos, and without a measurement that was of another plan.
func (s *session) save(sets []string, path string, overwrite bool) error {
	found, ok := s.changed.Load(strings.Join(sets, "\n"))
	if !ok {
		return errors.New("these settings have not been compiled")
	}
	data := s.text(found.(change), path)
	if !overwrite { // take the name first, so that nothing made meanwhile is replaced
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return err
		}
		f.Close()
	}
	err := output.File(path, func(w io.Writer) error { _, err := w.Write(data); return err })
	if err != nil && !overwrite {
		os.Remove(path)
	}
	return err
}

// text returns the user's own file with the changes in it, if that gives the job when it is read from path.
// Otherwise, as for a launch script, it writes the job out anew.
func (s *session) text(c change, path string) []byte {
	whole := func(job spec.Job) []byte {
		job.Name, job.Measured = c.job.Name, spec.Measured{} // a job without a name takes its file's
		return job.YAML()
	}
	var own []byte
	if files := s.base.Job.Files(); len(files) > 0 {
		own, _ = text.ReadFile(files[0], tree.MaxBytes) // without it, no job comes of the edit
	}
	changes := slices.DeleteFunc(choice.Settings{}.With(c.sets...), func(set string) bool {
		key, isDefault := strings.CutSuffix(set, "=auto")
		return isDefault && !s.base.Job.Given(key)
	})
	edited := patch.SetKeys(own, slices.Concat(s.opened, changes, []string{"measured=null"}))
	if job, err := spec.Parse(path, edited); err == nil && bytes.Equal(whole(*job), whole(*c.job)) {
		return edited
	}
	return whole(*c.job)
}
