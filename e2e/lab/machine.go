//go:build e2e

package lab

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// Tool returns the path of a program that scripts/tools.sh installs, such as promtool.
func Tool(name string) (string, error) {
	return findTool(filepath.Join("bin", name), name)
}

func kubernetesTool(version, name string) (string, error) {
	return findTool(filepath.Join("kubernetes", version, name), "kubernetes@"+version)
}

func checkInstalled(version string) error {
	_, err := kubernetesTool(version, "kubeadm")
	return err
}

// findTool looks in the .tools of the working directory and of its parents,
// since tests run in their package's directory.
func findTool(path, installAs string) (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for {
		tool := filepath.Join(dir, ".tools", path)
		if _, err := os.Stat(tool); err == nil {
			return tool, nil
		}
		if dir == filepath.Dir(dir) {
			return "", fmt.Errorf("%s is not installed: run scripts/tools.sh %s", filepath.Base(path), installAs)
		}
		dir = filepath.Dir(dir)
	}
}

// FreePort returns a loopback port that nothing listens on. No caller in any
// process is given it again while this process lives.
func FreePort() (int, error) {
	// Below Linux's ephemeral range, so that no outgoing connection takes the
	// port while its server is down.
	const first, count = 20000, 12000
	offset := rand.N(count)
	for i := range count {
		port := first + (offset+i)%count
		if err := reserve(port); errors.Is(err, syscall.EADDRINUSE) {
			continue
		} else if err != nil {
			return 0, fmt.Errorf("reserve a port: %w", err)
		}
		if listener, err := net.Listen("tcp", loopback(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, errors.New("no free port on loopback")
}

// reserve binds an abstract socket named after the port and leaves it open:
// a machine-wide lock that the kernel drops however the process ends.
func reserve(port int) error {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err = syscall.Bind(fd, &syscall.SockaddrUnix{Name: fmt.Sprintf("@kubeauth-lab-port-%d", port)}); err != nil {
		_ = syscall.Close(fd)
	}
	return err
}

// newDir makes a cluster's directory. It first removes those whose process
// ended without Close, as a test does when it times out.
func newDir() (string, error) {
	const ownedBy = "kubeauth-lab-%d-"
	entries, err := os.ReadDir(os.TempDir())
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		var pid int
		if _, err := fmt.Sscanf(entry.Name(), ownedBy, &pid); err == nil && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			_ = os.RemoveAll(filepath.Join(os.TempDir(), entry.Name()))
		}
	}
	return os.MkdirTemp("", fmt.Sprintf(ownedBy, os.Getpid()))
}
