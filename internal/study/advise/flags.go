package advise

import (
	"slices"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/framework"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/internal/drivers/launch"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/schedule"
)

// addFlags gives each row the difference between its export and the job's, where a framework runs both.
func (a *adviser) addFlags(r *Result, best []*trial, together *trial) {
	name := pick(a.home == "any", a.job.Software.Framework(), a.home)
	before := exported(name, a.compiled.Job, a.compiled.Schedule)
	if before == nil {
		return
	}
	r.Framework = name
	add := func(row *Row, t *trial) {
		after := exported(name, t.outcome.Job, t.outcome.Schedule)
		if after == nil {
			return
		}
		for _, flag := range after {
			if !slices.ContainsFunc(before, func(old []string) bool { return slices.Equal(old, flag) }) {
				row.Flags = append(row.Flags, shellWords(flag))
			}
		}
		for _, old := range before {
			if !slices.ContainsFunc(after, func(flag []string) bool { return flag[0] == old[0] }) {
				row.Drop = append(row.Drop, old[0])
			}
		}
	}
	for i, t := range best {
		add(&r.Advice[i], t)
	}
	add(r.Together, together)
}

// exported returns a plan's flags, each with its values. It is nil if the framework cannot run the plan, or takes no flags.
func exported(name string, plan *spec.Job, order *schedule.Schedule) [][]string {
	driver := drivers.Named(name)
	if driver == nil || driver.Export == nil || framework.Blocked(name, plan) {
		return nil
	}
	out, err := driver.Export(launch.Plan{Job: plan, Order: order})
	if err != nil {
		return nil
	}
	return out.Flags
}

func shellWords(flag []string) string {
	words := make([]string, len(flag))
	for i, word := range flag {
		words[i] = text.ShellWord(word)
	}
	return strings.Join(words, " ")
}
