package server_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/exporter-toolkit/web"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

// addressLog passes on the port that the kernel chose, which only the log tells.
type addressLog struct {
	slog.Handler
	address chan string
}

func (addressLog) Enabled(context.Context, slog.Level) bool { return true }

func (l addressLog) Handle(_ context.Context, record slog.Record) error {
	if record.Message == "Listening on" {
		record.Attrs(func(attr slog.Attr) bool { l.address <- attr.Value.String(); return false })
	}
	return nil
}

func flags(address, configFile string) *web.FlagConfig {
	return &web.FlagConfig{WebListenAddresses: &[]string{address}, WebConfigFile: &configFile}
}

// listen serves until the test ends or stop is called.
func listen(t *testing.T, handler http.Handler, configFile string) (address string, stop func()) {
	t.Helper()
	log := addressLog{slog.DiscardHandler, make(chan string, 1)}
	ctx, cancel := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() {
		stopped <- server.ListenAndServe(ctx, handler, flags("127.0.0.1:0", configFile), slog.New(log))
	}()
	select {
	case address = <-log.address:
	case err := <-stopped:
		t.Fatal(err)
	}
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-stopped; err != nil {
			t.Errorf("shutting down: %v", err)
		}
	})
	t.Cleanup(stop)
	return address, stop
}

func status(client *http.Client, url string) (int, error) {
	response, err := client.Get(url)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	return response.StatusCode, nil
}

func TestTLSAndBasicAuth(t *testing.T) {
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	roots, err := certutil.NewPoolFromBytes(cert)
	if err != nil {
		t.Fatal(err)
	}
	// The hash is bcrypt's, of "secret".
	const config = `
tls_server_config: {cert_file: tls.crt, key_file: tls.key}
basic_auth_users: {prometheus: $2a$04$9p4DutklS1qBKVZbF70REOIFhBHcmnJHLs5OiDphX/KVgp2LlGLVa}
`
	dir := t.TempDir()
	for name, content := range map[string][]byte{"tls.crt": cert, "tls.key": key, "web.yaml": []byte(config)} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	handler, err := server.Handler(options())
	if err != nil {
		t.Fatal(err)
	}
	address, _ := listen(t, handler, filepath.Join(dir, "web.yaml"))

	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	for url, want := range map[string]int{
		"https://prometheus:secret@%s/metrics": http.StatusOK,
		"https://prometheus:wrong@%s/metrics":  http.StatusUnauthorized,
		"https://%s/metrics":                   http.StatusUnauthorized,
		"https://%s/-/reload":                  http.StatusUnauthorized,
		"http://prometheus:secret@%s/metrics":  http.StatusBadRequest,
	} {
		if got, err := status(client, fmt.Sprintf(url, address)); got != want {
			t.Errorf("%s: got %d and error %v, want %d", url, got, err, want)
		}
	}
}

func TestShutdownLetsARequestFinish(t *testing.T) {
	entered := make(chan struct{})
	address, stop := listen(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		close(entered)
		time.Sleep(100 * time.Millisecond)
	}), "")
	go func() { <-entered; stop() }()
	if got, err := status(http.DefaultClient, "http://"+address); got != http.StatusOK {
		t.Errorf("got %d and error %v, want 200", got, err)
	}
}

func TestShutdownDropsAStuckRequest(t *testing.T) {
	t.Parallel()
	entered := make(chan struct{})
	address, stop := listen(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(entered)
		<-r.Context().Done()
	}), "")
	go func() { <-entered; stop() }()
	if _, err := status(&http.Client{Timeout: 20 * time.Second}, "http://"+address); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want a closed connection", err)
	}
}

func TestSlowClientIsDropped(t *testing.T) {
	t.Parallel()
	address, _ := listen(t, http.NotFoundHandler(), "")
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.1\r\n")
	if err := conn.SetReadDeadline(time.Now().Add(30 * time.Second)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(conn); err != nil {
		t.Errorf("the server kept a connection with half a request: %v", err)
	}
}

func TestStartUpErrorsAreReturned(t *testing.T) {
	taken, _ := listen(t, http.NotFoundHandler(), "")
	for name, flags := range map[string]*web.FlagConfig{
		"port in use":        flags(taken, ""),
		"missing web config": flags("127.0.0.1:0", filepath.Join(t.TempDir(), "absent.yaml")),
	} {
		if err := server.ListenAndServe(t.Context(), http.NotFoundHandler(), flags, slog.New(slog.DiscardHandler)); err == nil {
			t.Errorf("%s: got no error", name)
		}
	}
}
