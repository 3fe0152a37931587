// Package process starts, pauses, measures and ends the programs that the benchmark runs.
// It imports nothing of plaitmq. Measuring needs Linux.
package process

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	lineBacklog  = 256  // lines of output kept for Await; later ones reach only the log
	logTailBytes = 2048 // how much of the log an error quotes
)

// Process is a running child. Whoever starts it must call Kill.
type Process struct {
	cmd    *exec.Cmd
	log    string
	lines  chan string
	exited chan struct{}
}

// Start runs cmd and copies all that it prints to the file log.
func Start(cmd *exec.Cmd, log string) (*Process, error) {
	file, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	cmd.Stderr = file
	cmd.SysProcAttr = childAttributes()
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	p := &Process{cmd: cmd, log: log, lines: make(chan string, lineBacklog), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		for lines := bufio.NewScanner(io.TeeReader(stdout, file)); lines.Scan(); {
			select {
			case p.lines <- lines.Text():
			default:
			}
		}
		_ = cmd.Wait() // Await reports the exit status
		_ = file.Close()
		close(p.lines)
	}()
	return p, nil
}

// Await returns the next lines of standard output, up to and including the first that holds text.
func (p *Process) Await(ctx context.Context, text string, limit time.Duration) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var lines []string
	for {
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for %s to print %q: %w\n%s", p.cmd.Path, text, ctx.Err(), p.logTail())
		case line, open := <-p.lines:
			if !open {
				return nil, fmt.Errorf("%s ended (%s) before it printed %q\n%s", p.cmd.Path, p.cmd.ProcessState, text, p.logTail())
			}
			if lines = append(lines, line); strings.Contains(line, text) {
				return lines, nil
			}
		}
	}
}

// Interrupt asks the process to stop, and waits for it.
func (p *Process) Interrupt() error {
	if err := (Group{p}).signal(syscall.SIGTERM); err != nil {
		return err
	}
	<-p.exited
	return nil
}

func (p *Process) logTail() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(text[max(0, len(text)-logTailBytes):])
}

// Group is the processes that make up one system.
type Group []*Process

// Pause stops the group from using any CPU until Resume.
func (g Group) Pause() error { return g.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (g Group) Resume() error { return g.signal(syscall.SIGCONT) }

func (g Group) signal(signal syscall.Signal) error {
	for _, p := range g {
		if err := p.cmd.Process.Signal(signal); err != nil {
			return fmt.Errorf("%s: %w\n%s", p.cmd.Path, err, p.logTail())
		}
	}
	return nil
}

// Kill ends the group, paused or not, and waits for it.
func (g Group) Kill() {
	for _, p := range g {
		_ = p.cmd.Process.Kill() // fails only if it has ended already
		<-p.exited
	}
}

// Run runs cmd to its end and returns what it printed.
func Run(cmd *exec.Cmd) (string, error) {
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}
