package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/cmd/pipec/internal/whatif"
	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/study/input"
	"github.com/pipec-dev/pipec/tui"
)

var viewCommand = command{
	name: "view", args: "INPUT [INPUT]", min: 1, max: 2,
	summary: "Explore a timeline in the terminal, and see why each bubble is there",
	help: `Opens a job file, an output folder or a measured trace in the viewer. Press y for the waits by
cause, b for the largest bubble, r for advice, and ? for every key. Two inputs are compared on
one time axis.

Without a terminal it prints the still timeline or, given --keys or --size, the viewer's frame.`,
	examples: []string{
		"pipec view examples/pangu-ultra-moe.yaml",
		"pipec view before/ after/",
		"pipec view examples/small.yaml --keys 'b enter' --svg view.svg",
	},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		sets := setFlag(fs)
		keys := fs.String("keys", "", "press these `KEYS` first, with spaces between them: 'b enter + space'")
		svg := fs.String("svg", "", "write the frame to `FILE` as a picture, and leave")
		size := fs.String("size", "120x32", "the `COLUMNSxLINES` of a frame that is printed or written")
		return func(c *call) error {
			var width, height int
			if _, err := fmt.Sscanf(*size+"\n", "%dx%d\n", &width, &height); err != nil {
				return usagef("--size is %q; it takes columns and lines, such as 120x32", *size)
			}
			if err := checkSVG("--svg", *svg); err != nil {
				return err
			}
			var inputs []*input.Input
			for i := range c.args {
				in, err := c.open(c.args[i], *sets)
				if err != nil {
					return err
				}
				c.warn(in.Warnings...)
				inputs = append(inputs, in)
			}
			viewer := whatif.Viewer(*sets, inputs...)
			viewer.Keys = *keys
			switch {
			case *svg != "":
				return c.writeNamed(*svg, func(w io.Writer) error { return viewer.WriteSVG(w, width, height) })
			case tui.Interactive(os.Stdin, c.stdout) && !fs.Changed("size"):
				return viewer.Run(c.ctx, os.Stdin, c.stdout)
			case *keys != "" || fs.Changed("size"):
				return viewer.WriteText(c.stdout, width, height)
			}
			return printStills(c, inputs)
		}
	},
}

func printStills(c *call, inputs []*input.Input) error {
	for _, in := range inputs {
		c.warn(in.Timeline.Notes...)
		if len(inputs) > 1 {
			fmt.Fprintln(c.stdout, text.Printable(in.Name))
		}
		if err := tui.Print(c.stdout, in.Timeline); err != nil {
			return err
		}
	}
	return nil
}
