// Package browsertest drives a headless Chromium for tests, by the DevTools protocol over a pipe. The browser reaches no network.
package browsertest

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/pipec-dev/pipec/internal/tools/testenv"
)

// Args are the parameters of a command.
type Args = map[string]any

// Browser is one tab. It is not safe for concurrent use.
type Browser struct {
	Requests []string // the addresses that the page has asked for
	Errors   []string // exceptions, and errors on its console

	tb       testing.TB
	commands *os.File
	replies  *bufio.Reader
	session  string
	serial   int
}

// patience bounds a whole test, on a busy machine.
const patience = 3 * time.Minute

// Open starts a browser with a window of that size, and ends it with the test.
func Open(tb testing.TB, width, height int) *Browser {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	profile, _ := os.MkdirTemp("", "pipec-browser") // the browser's helpers outlive it a moment, which tb.TempDir takes for an error
	cmd := exec.CommandContext(ctx, testenv.Chromium(tb), "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND")
	in, commands, _ := os.Pipe() // without them the start fails
	replies, out, _ := os.Pipe()
	cmd.ExtraFiles = []*os.File{in, out}
	err := cmd.Start()
	_, _ = in.Close(), out.Close()
	tb.Cleanup(func() {
		_ = commands.Close() // at which the browser leaves
		_, _, _ = cmd.Wait(), replies.Close(), os.RemoveAll(profile)
		cancel()
	})
	if err != nil {
		tb.Fatal(err)
	}
	b := &Browser{tb: tb, commands: commands, replies: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	b.Do("Target.createTarget", Args{"url": "about:blank"}, &tab)
	b.Do("Target.attachToTarget", Args{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Network", "Runtime", "Log"} {
		b.Do(domain+".enable", Args{}, nil)
	}
	b.Do("Emulation.setDeviceMetricsOverride", Args{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
	return b
}

// Do sends a command, and decodes its result into result unless that is nil.
func (b *Browser) Do(method string, args Args, result any) {
	b.tb.Helper()
	b.serial++
	command := Args{"id": b.serial, "method": method, "params": args}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	data, err := json.Marshal(command)
	if err == nil {
		_, err = b.commands.Write(append(data, 0))
	}
	for err == nil {
		var reply struct {
			ID                    int
			Method                string
			Result, Params, Error json.RawMessage
		}
		if data, err = b.replies.ReadBytes(0); err == nil {
			err = json.Unmarshal(data[:len(data)-1], &reply)
		}
		switch {
		case err != nil:
		case reply.ID != b.serial:
			b.note(reply.Method, reply.Params)
		case reply.Error != nil:
			b.tb.Fatalf("%s: %s", method, reply.Error)
		case result == nil || json.Unmarshal(reply.Result, result) == nil:
			return
		default:
			b.tb.Fatalf("%s gave %.500s", method, reply.Result)
		}
	}
	b.tb.Fatalf("%s: the browser has gone: %v", method, err)
}

func (b *Browser) note(event string, params []byte) {
	var p struct {
		Type    string
		Entry   struct{ Level string }
		Request struct{ URL string }
	}
	_ = json.Unmarshal(params, &p) // other events have other fields
	switch {
	case event == "Network.requestWillBeSent":
		b.Requests = append(b.Requests, p.Request.URL)
	case event == "Runtime.exceptionThrown", p.Type == "error", p.Entry.Level == "error":
		b.Errors = append(b.Errors, string(params))
	}
}

// Eval returns the value of a JavaScript expression, once the next frame is drawn.
func (b *Browser) Eval(expression string) any {
	b.tb.Helper()
	var reply struct{ Result struct{ Value any } }
	b.Do("Runtime.evaluate", Args{
		"expression": "new Promise(requestAnimationFrame).then(() => " + expression + ")", "awaitPromise": true, "returnByValue": true,
	}, &reply)
	return reply.Result.Value
}

// Load opens a file, and waits until an expression is true or the page has an error.
func (b *Browser) Load(path, ready string) {
	b.tb.Helper()
	b.Do("Page.navigate", Args{"url": "file://" + path}, nil)
	for b.Eval("Boolean("+ready+")") != true && len(b.Errors) == 0 {
		time.Sleep(20 * time.Millisecond)
	}
}

// Point moves the mouse.
func (b *Browser) Point(x, y float64) {
	b.tb.Helper()
	b.Do("Input.dispatchMouseEvent", Args{"type": "mouseMoved", "x": x, "y": y}, nil)
}

// Click clicks a number of times in one place.
func (b *Browser) Click(x, y float64, times int) {
	b.tb.Helper()
	for n := range times {
		for _, event := range []string{"mousePressed", "mouseReleased"} {
			b.Do("Input.dispatchMouseEvent", Args{"type": event, "x": x, "y": y, "button": "left", "clickCount": n + 1}, nil)
		}
	}
}
