package serve

import (
	"context"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"
)

func TestOnlyPerfettoGetsOnlyTheFile(t *testing.T) {
	const trace = "the trace"
	ctx, cancel := context.WithCancel(t.Context())
	s, err := Listen(ctx, 0, "trace.json", io.NewSectionReader(strings.NewReader(trace), 0, int64(len(trace))))
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- s.Run(ctx) }()
	if address := s.listener.Addr().String(); !strings.HasPrefix(address, "127.0.0.1:") {
		t.Errorf("it listens on %s", address)
	}
	if want := "https://ui.perfetto.dev/#!/?url=http://127.0.0.1:9001" + s.path; s.Link() != want {
		t.Errorf("the link is %s, want %s", s.Link(), want)
	}
	root := strings.TrimSuffix(s.URL(s.Port()), s.path)
	for _, c := range []struct {
		method, path, origin, host string
		status                     int
	}{
		{"GET", s.path, Origin, "", 200},
		{"GET", s.path, Origin, "127.0.0.1:9001", 200}, // again, and as ssh forwards it
		{"GET", s.path, "", "", 200},
		{"OPTIONS", s.path, Origin, "", 204},
		{"GET", s.path, "https://example.com", "", 403},
		{"GET", s.path, Origin + ".example.com", "", 403},
		{"GET", s.path, "", "example.com", 403},
		{"GET", "/", Origin, "", 404},
		{"GET", "/trace.json", Origin, "", 404},
		{"GET", path.Dir(s.path) + "/", Origin, "", 404},
		{"GET", path.Dir(s.path) + "/../serve.go", Origin, "", 404},
		{"POST", "/status", Origin, "", 404},
		{"PUT", s.path, Origin, "", 405},
	} {
		request, _ := http.NewRequestWithContext(ctx, c.method, root+c.path, nil)
		request.Host = c.host
		request.Header.Set("Origin", c.origin)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		allowed := response.Header.Get("Access-Control-Allow-Origin")
		if response.StatusCode != c.status || (string(body) == trace) != (c.status == 200) || (allowed == Origin) == (c.status == 403) {
			t.Errorf("%+v: status %d, body %q, origin allowed %q", c, response.StatusCode, body, allowed)
		}
	}
	cancel()
	if err := <-done; err != nil {
		t.Error(err)
	}
}
