package tui

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/sys/unix"
)

// terminal opens a pseudo-terminal, and returns the user's end and the program's.
func terminal(t *testing.T) (user, program *os.File) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	if err != nil {
		t.Skip("no pseudo-terminals here: ", err)
	}
	check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	check(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: 80, Row: 24}))
	n, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	check(err)
	program, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	user = os.NewFile(uintptr(fd), "terminal")
	check(user.SetDeadline(time.Now().Add(15 * time.Second)))
	t.Cleanup(func() { user.Close() })
	return user, program
}

func TestTheTerminalIsRestored(t *testing.T) {
	t.Setenv("TERM", "xterm-256color")
	for name, keys := range map[string]string{"q": "q", "ctrl-c": "\x03", "cancelled": "", "error": "d"} {
		t.Run(name, func(t *testing.T) {
			user, program := terminal(t)
			before, _ := unix.IoctlGetTermios(int(program.Fd()), unix.TCGETS)
			v := Viewer{Inputs: []Input{toyInput(2), toyInput(3)}}
			v.Inputs[1].Differences = func() string { panic("a failure, on purpose") }
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			output := make(chan string)
			go func() { output <- use(user, keys, cancel) }()

			if err := v.Run(ctx, program, program); (err != nil) != (name == "error") {
				t.Errorf("Run returned %v", err)
			}
			if after, _ := unix.IoctlGetTermios(int(program.Fd()), unix.TCGETS); *after != *before {
				t.Errorf("the terminal's settings were %+v and are %+v", before, after)
			}
			program.Close()
			got := <-output
			for set, reset := range map[string]string{
				ansi.SetModeAltScreenSaveCursor: ansi.ResetModeAltScreenSaveCursor,
				ansi.SetModeMouseButtonEvent:    ansi.ResetModeMouseButtonEvent,
				ansi.HideCursor:                 ansi.ShowCursor,
			} {
				if at := strings.LastIndex(got, set); at < 0 || !strings.Contains(got[at:], reset) {
					t.Errorf("%q is not followed by %q", set, reset)
				}
			}
		})
	}
}

// use waits for the first frame, presses keys or else cancels, and returns all that the program wrote.
func use(user *os.File, keys string, cancel func()) string {
	var seen strings.Builder
	for !strings.Contains(seen.String(), "lanes") {
		if _, err := io.CopyN(&seen, user, 1); err != nil {
			keys = ""
			break
		}
	}
	if _, err := io.WriteString(user, keys); err != nil || keys == "" {
		cancel()
	}
	_, _ = io.Copy(&seen, user) // it ends in an error when the program's end closes
	return seen.String()
}
