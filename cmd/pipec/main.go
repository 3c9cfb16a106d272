// Pipec compiles a training job into a pipeline schedule, replays it on a model of
// the hardware, and shows where the time and the memory go.
package main

import (
	"context"
	"os"
	"os/signal"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once
	os.Exit(run(&call{ctx: ctx, stdout: os.Stdout, stderr: os.Stderr}, os.Args[1:]))
}
