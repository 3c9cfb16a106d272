package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/pflag"
)

// version is set in a release build, by -ldflags "-X main.version=v1.0.0".
var version string

var versionCommand = command{
	name:     "version",
	summary:  "Print the version",
	help:     "Prints the release, or for a build from a clone the commit, with the Go version and the platform.",
	examples: []string{"pipec version"},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		asJSON := jsonFlag(fs)
		return func(c *call) error {
			v, platform := version, runtime.GOOS+"/"+runtime.GOARCH
			if info, ok := debug.ReadBuildInfo(); v == "" && ok {
				v = info.Main.Version
			}
			if *asJSON {
				return c.printJSON(map[string]any{"schema": 1, "version": v, "go": runtime.Version(), "platform": platform})
			}
			_, err := fmt.Fprintln(c.stdout, "pipec", v, runtime.Version(), platform)
			return err
		}
	},
}
