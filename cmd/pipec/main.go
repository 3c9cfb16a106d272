// Pipec compiles a training job into a pipeline schedule, replays it on a model of
// the hardware, and shows where the time and the memory go.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// ballast is never touched, so it takes no memory. The collector counts it, and so does not
// run every few megabytes while the heap is small, which took a quarter of a planner's time.
var ballast = make([]byte, 24<<20)

func main() {
	// A write to a closed pipe then fails and does not end the process, so a warning cannot cost the outputs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	status := run(&call{ctx: untilSignal(), stdout: os.Stdout, stderr: os.Stderr}, os.Args[1:])
	runtime.KeepAlive(ballast)
	os.Exit(status)
}

// signalled is the cause of a context that a signal ended.
type signalled syscall.Signal

func (s signalled) Error() string { return syscall.Signal(s).String() }
func (signalled) Unwrap() error   { return context.Canceled }

// untilSignal returns a context that ends at Ctrl-C, or at the SIGTERM or SIGHUP of a job scheduler.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(caught, syscall.SIGHUP)
	}
	go func() {
		number, _ := (<-caught).(syscall.Signal)
		cancel(signalled(number))
		signal.Stop(caught) // a second signal ends the process at once
	}()
	return ctx
}
