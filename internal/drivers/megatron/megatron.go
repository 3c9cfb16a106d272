// Package megatron is the driver of Megatron-LM. The frameworks that are built on it
// rename their arguments to Megatron's, and share its translation.
package megatron

import "github.com/pipec-dev/pipec/internal/drivers/launch"

// Driver takes any launch, so it comes last in the table.
var Driver = launch.Driver{
	Name:   "megatron",
	Detect: func(*launch.Launch) bool { return true },
	Import: func(l *launch.Launch) { Translate(l, false) },
	Export: func(p launch.Plan) (*launch.Exported, error) { return Export(p.Job, "megatron") },
}
