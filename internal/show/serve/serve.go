// Package serve hands one trace to Perfetto's page, from the loopback address.
package serve

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Origin is Perfetto's page.
const Origin = "https://ui.perfetto.dev"

// Port is the only one of the browser's machine from which that page's content security policy lets it fetch.
const Port = 9001

const loopback = "127.0.0.1"

// Server serves one file.
type Server struct {
	listener net.Listener
	path     string
	file     *io.SectionReader
}

// Listen takes a port, or any free one for 0. The file's path has a random part, which keeps it from the machine's other users.
func Listen(ctx context.Context, port int, name string, file *io.SectionReader) (*Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", net.JoinHostPort(loopback, strconv.Itoa(port)))
	return &Server{listener, "/" + rand.Text()[:16] + "/" + name, file}, err
}

// Port returns the port that the server listens on.
func (s *Server) Port() int { return s.listener.Addr().(*net.TCPAddr).Port }

// URL returns the file's address at a port, which is the server's own unless ssh forwards it.
func (s *Server) URL(port int) string {
	return (&url.URL{Scheme: "http", Host: net.JoinHostPort(loopback, strconv.Itoa(port)), Path: s.path}).String()
}

// Link opens the file in Perfetto, in a browser whose Port leads to the server.
func (s *Server) Link() string { return Origin + "/#!/?url=" + s.URL(Port) }

// Run serves until ctx is done.
func (s *Server) Run(ctx context.Context) error {
	server := &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Serve then returns
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Another host is a site whose name was pointed at the loopback address.
	host, origin := (&url.URL{Host: r.Host}).Hostname(), r.Header.Get("Origin")
	if host != loopback && host != "localhost" || origin != "" && origin != Origin {
		http.Error(w, "only "+Origin+" may fetch from here", http.StatusForbidden)
		return
	}
	w.Header().Set("Access-Control-Allow-Origin", Origin)
	w.Header().Set("Cache-Control", "no-store")
	switch {
	case r.URL.Path != s.path: // such as /status, where the page looks for a trace processor
		http.NotFound(w, r)
	case r.Method == http.MethodOptions:
		w.Header().Set("Access-Control-Allow-Private-Network", "true")
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", time.Time{}, io.NewSectionReader(s.file, 0, s.file.Size()))
	default:
		http.Error(w, "the trace can only be read", http.StatusMethodNotAllowed)
	}
}
