//go:build e2e

package lab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// Command says how to run a Process.
type Command struct {
	Path string
	Args []string
	// Env, as NAME=value, adds to this process's environment.
	Env []string
	// LogPath is the file to which standard output and error are appended.
	LogPath string
	// User is nil for this process's own.
	User *syscall.Credential
}

// Process is a program running in the background. It never outlives this one.
type Process struct {
	command Command
	current atomic.Pointer[execution]
}

type execution struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// StartProcess starts a command and does not wait for it to be ready.
func StartProcess(command Command) (*Process, error) {
	p := &Process{command: command}
	if err := p.start(); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Process) start() error {
	log, err := os.OpenFile(p.command.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(p.command.Path, p.command.Args...)
	cmd.Env = append(os.Environ(), p.command.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	// In a group of its own, Ctrl-C reaches only us, and we end it in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true, Credential: p.command.User}

	started, done := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig fires when the starting thread ends, so hold on to it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(done)
		started <- cmd.Start()
		_ = cmd.Wait() // ExitCode reports the outcome.
	}()
	if err := <-started; err != nil {
		return err
	}
	p.current.Store(&execution{cmd: cmd, done: done})
	return nil
}

// PID returns the process ID, which Restart changes.
func (p *Process) PID() int { return p.current.Load().cmd.Process.Pid }

// Signal sends a signal and does not wait for its effect.
func (p *Process) Signal(signal os.Signal) error { return p.current.Load().cmd.Process.Signal(signal) }

// Done is closed when the process has ended. Restart makes a new channel.
func (p *Process) Done() <-chan struct{} { return p.current.Load().done }

// Kill ends the process, if it still runs, and waits for that.
func (p *Process) Kill() {
	_ = p.Signal(os.Kill) // Fails only if it has ended already.
	<-p.Done()
}

// Restart kills the process and runs the same command again.
func (p *Process) Restart() error {
	p.Kill()
	return p.start()
}

// ExitCode returns the exit status, or -1 if the process still runs or a signal ended it.
func (p *Process) ExitCode() int {
	current := p.current.Load()
	select {
	case <-current.done:
		return current.cmd.ProcessState.ExitCode()
	default:
		return -1
	}
}

// Log returns all that the process has printed, over all its restarts.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.command.LogPath)
	if err != nil {
		return fmt.Sprintf("(no log: %v)", err)
	}
	return string(log)
}

func (p *Process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.Done():
		return false
	default:
		return true
	}
}

// WaitUntil polls ready until it returns nil. If the process ends first, or
// the context does, or three minutes pass, the error quotes the end of the log.
func (p *Process) WaitUntil(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	name, began := filepath.Base(p.command.Path), time.Now()
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.Done():
			return fmt.Errorf("%s exited with status %d:\n%s", name, p.ExitCode(), p.logTail())
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w: %w\n%s", name, ctx.Err(), err, p.logTail())
		case <-time.After(Pause(began)):
		}
	}
}

// Pause is how long to sleep between the polls of a wait. It grows, so that a
// short wait ends soon, and a long one leaves the CPU to what it waits for.
func Pause(began time.Time) time.Duration {
	return min(max(time.Since(began)/10, 50*time.Millisecond), 400*time.Millisecond)
}

func (p *Process) logTail() string {
	lines := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return strings.Join(lines[max(0, len(lines)-20):], "\n")
}

// Thrifty is true unless a measurement wants the programs to run as they do in a real cluster.
func Thrifty() bool { return os.Getenv("LAB_DEFAULT_RUNTIME") == "" }

// Thrift is the environment of the programs that tests start. Many share a few cores, so each trades memory for CPU.
func Thrift() []string {
	if !Thrifty() {
		return nil
	}
	return []string{"GOGC=400"}
}

// run runs a program to its end and returns its standard output.
func run(ctx context.Context, stdin, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), Thrift()...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // As in Process.start.
	defer runtime.UnlockOSThread()
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", filepath.Base(program), strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(stdout), err
}
