//go:build e2e

// Package browser tests the status page in Chromium, at a laptop's size and a phone's.
package browser

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

const (
	// patience bounds every wait. It is generous, since timings are not under test.
	patience = time.Minute
	// insecureHost is loopback by a name that the browser does not trust.
	insecureHost = "exporter.test"
)

// chromium speaks the DevTools protocol over a pair of pipes, one call at a time.
type chromium struct {
	requests, replies *os.File
	reader            *bufio.Reader
	lastID            int
}

// shared has one clipboard, so tests take turns.
var shared *chromium

func TestMain(m *testing.M) {
	if err := runWithChromium(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithChromium(m *testing.M) error {
	path, err := lab.Tool("chromium")
	if err != nil {
		return err
	}
	profile, err := os.MkdirTemp("", "kube-auth-exporter-browser-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(profile)
	in, requests, inErr := os.Pipe()
	replies, out, outErr := os.Pipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	cmd := exec.Command(path,
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP "+insecureHost+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server",
		"--user-data-dir="+profile, "--hide-scrollbars", "--remote-debugging-pipe")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	cmd.ExtraFiles = []*os.File{in, out}
	if err := cmd.Start(); err != nil {
		return err
	}
	in.Close()
	out.Close()
	shared = &chromium{requests: requests, replies: replies, reader: bufio.NewReader(replies)}
	m.Run()
	// Chromium ends with its pipe.
	requests.Close()
	defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait()
	return nil
}

type params map[string]any

// call decodes the method's answer into result, unless that is nil.
func (c *chromium) call(session, method string, arguments params, result any) error {
	c.lastID++
	request, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
	}{c.lastID, session, method, arguments})
	if err != nil {
		return err
	}
	if _, err := c.requests.Write(append(request, 0)); err != nil {
		return err
	}
	if err := c.replies.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	for {
		message, err := c.reader.ReadBytes(0)
		if err != nil {
			return fmt.Errorf("%s: %w", method, err)
		}
		var reply struct {
			ID     int
			Result json.RawMessage
			Error  *struct{ Message string }
		}
		switch err := json.Unmarshal(message[:len(message)-1], &reply); {
		case err != nil:
			return err
		case reply.ID != c.lastID:
			continue // An event.
		case reply.Error != nil:
			return fmt.Errorf("%s: %s", method, reply.Error.Message)
		case result == nil:
			return nil
		}
		return json.Unmarshal(reply.Result, result)
	}
}
