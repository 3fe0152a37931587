package peers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/bench/process"
)

// Plaitmq is one node, built from the tree at Root.
type Plaitmq struct {
	Root  string
	Flags []string // for `plaitmq serve`

	binary string
}

// Install implements Peer.
func (p *Plaitmq) Install(ctx context.Context) (Description, error) {
	dir, err := CacheDir("plaitmq")
	if err != nil {
		return Description{}, err
	}
	p.binary = filepath.Join(dir, "plaitmq")
	if _, err := process.Run(exec.CommandContext(ctx, "go", "build", "-C", p.Root, "-o", p.binary, "./cmd/plaitmq")); err != nil {
		return Description{}, err
	}
	commit, err := process.Run(exec.CommandContext(ctx, "git", "-C", p.Root, "describe", "--always", "--dirty"))
	return Description{Version: "plaitmq " + commit, Settings: p.Flags}, err
}

// With is the same installed build with further flags.
func (p *Plaitmq) With(flags ...string) *Plaitmq {
	return &Plaitmq{Root: p.Root, Flags: slices.Concat(p.Flags, flags), binary: p.binary}
}

// Command runs the command line against a server.
func (p *Plaitmq) Command(ctx context.Context, server *Server, args ...string) error {
	_, err := process.Run(p.Client(ctx, server, args...))
	return err
}

// Client is a Command that is not started yet.
func (p *Plaitmq) Client(ctx context.Context, server *Server, args ...string) *exec.Cmd {
	return p.command(ctx, append(args, "--server", server.Addresses[HTTP])...)
}

func (p *Plaitmq) launch(ctx context.Context, server *Server) error {
	return server.startAnnouncing(ctx, p.serve(ctx, server, "store", "--peer-port", "0"))
}

func (p *Plaitmq) serve(ctx context.Context, server *Server, dataName string, flags ...string) *exec.Cmd {
	return p.command(ctx, slices.Concat([]string{
		"serve", "--data", filepath.Join(server.Dir, dataName), "--nameserver-port", "0", "--rocketmq-port", "0", "--kafka-port", "0", "--amqp-port", "0", "--grpc-port", "0", "--http-port", "0",
	}, flags, p.Flags)...)
}

func (p *Plaitmq) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, p.binary, args...)
	// Settings from the environment would go unrecorded.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "PLAITMQ_") })
	return cmd
}

func (s *Server) startAnnouncing(ctx context.Context, cmd *exec.Cmd) error {
	p, err := s.start(cmd, "server")
	if err != nil {
		return err
	}
	return s.awaitAnnouncement(ctx, p)
}

// awaitAnnouncement reads a program's "listening PROTOCOL ADDRESS" lines, up to "ready".
func (s *Server) awaitAnnouncement(ctx context.Context, p *process.Process) error {
	lines, err := p.Await(ctx, "ready", startLimit)
	for _, line := range lines {
		var protocol Protocol
		var address string
		if _, err := fmt.Sscanf(line, "listening %s %s", &protocol, &address); err == nil {
			s.Addresses[protocol] = address
		}
	}
	return err
}
