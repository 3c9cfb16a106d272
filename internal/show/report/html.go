package report

import (
	"fmt"
	"slices"

	"github.com/pipec-dev/pipec/internal/base/units"
	"github.com/pipec-dev/pipec/internal/show/html"
)

// Page is the report for a browser. The sections of advice come before the plan.
func (r *Report) Page(advice ...html.Section) *html.Page {
	verdict, plan := new(page), &page{details: true}
	r.writeRefusal(verdict)
	r.writeMemory(verdict)
	r.writeSpeed(verdict)
	r.writePlan(plan)
	fits := html.Tile{Label: "Fits in memory", Value: "Yes", Tone: html.Good}
	if !r.Fits {
		fits.Value, fits.Tone = "No", html.Bad
	}
	fits.Note = fmt.Sprintf("%s of %s", units.Bytes(r.UsedMemoryBytes), units.Bytes(r.Memory.CapacityBytes))
	timeline := r.result.Timeline
	return &html.Page{
		Title: r.Name, Subtitle: r.subject(), Warnings: r.Warnings,
		Tiles: append([]html.Tile{
			fits,
			{Label: "Step", Value: units.Seconds(r.StepTimeS), Note: "likely " + units.Seconds(r.StepRange[0]) + " to " + units.Seconds(r.StepRange[1])},
			{Label: "MFU", Value: units.Percent(r.MFU), Note: units.Count(r.TokensPerS) + " tokens/s"},
		}, html.TimeTiles(r.result.Summary)...),
		Sections: slices.Concat(
			html.Timelines(html.Run{Timeline: timeline}), []html.Section{html.Compute(r.Compute, timeline.Step)}, advice,
			[]html.Section{{Title: "Memory and speed", Half: true, Facts: verdict.facts}, {Title: "The plan", Half: true, Facts: plan.facts}}),
	}
}
