// Package peers installs, starts and stops every system under test, on loopback: the other brokers,
// plaitmq as built from this tree, and the ceiling. It may import process. Downloads are kept in
// the user's cache directory.
package peers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/plaitmq/plaitmq/bench/process"
)

const (
	loopback   = "127.0.0.1"
	startLimit = 2 * time.Minute
)

// Protocol names a listener of a server.
type Protocol string

// The listeners that load is sent to. The names are those that `plaitmq serve` prints.
const (
	NameServer Protocol = "rocketmq-nameserver"
	Remoting   Protocol = "rocketmq-broker"
	GRPC       Protocol = "rocketmq-grpc"
	KafkaWire  Protocol = "kafka"
	AMQP       Protocol = "amqp"
	HTTP       Protocol = "http"
	NATS       Protocol = "nats"
)

// Peer is one system in one mode.
type Peer interface {
	// Install fetches or builds what is missing.
	Install(ctx context.Context) (Description, error)
	// launch adds each process to server as it starts, and returns once all are serving.
	launch(ctx context.Context, server *Server) error
}

// Description says what exactly was run.
type Description struct {
	Version  string
	Settings []string // all that differs from the system's defaults, but for addresses and paths
}

// Server is a running peer.
type Server struct {
	process.Group
	Dir       string
	Addresses map[Protocol]string

	awaitWhole func(context.Context) error
}

// AwaitWhole waits until every replica has caught up, on a system whose routes do not show its replicas.
func (s *Server) AwaitWhole(ctx context.Context) error {
	if s.awaitWhole == nil {
		return nil
	}
	return s.awaitWhole(ctx)
}

// Start runs an installed peer on a new data directory under parent.
func Start(ctx context.Context, peer Peer, parent string) (*Server, error) {
	dir, err := os.MkdirTemp(parent, "data-")
	if err != nil {
		return nil, err
	}
	server := &Server{Dir: dir, Addresses: map[Protocol]string{}}
	if err := peer.launch(ctx, server); err != nil {
		return nil, errors.Join(err, server.Stop())
	}
	return server, nil
}

// Restart kills a server with SIGKILL, and starts it on the same data. Its addresses change.
func (s *Server) Restart(ctx context.Context, peer Peer) error {
	s.Kill()
	s.Group = nil
	return peer.launch(ctx, s)
}

// start adds a process to the server.
func (s *Server) start(cmd *exec.Cmd, name string) (*process.Process, error) {
	p, err := process.Start(cmd, filepath.Join(s.Dir, name+".log"))
	if err == nil {
		s.Group = append(s.Group, p)
	}
	return p, err
}

// Stop ends the server and deletes its data.
func (s *Server) Stop() error {
	s.Kill()
	return os.RemoveAll(s.Dir)
}

// await repeats check until it passes or the time is up.
func await(ctx context.Context, limit time.Duration, check func() error) error {
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil || ctx.Err() != nil || time.Since(began) > limit {
			return err
		}
	}
}

// CacheDir returns a directory in the benchmark's part of the user's cache, and creates it.
func CacheDir(name string) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "plaitmq-bench", name)
	return dir, os.MkdirAll(dir, 0o750)
}

// freePort returns a port that was free on host just now, as was the one that is below ports lower.
func freePort(ctx context.Context, host string, below int) (int, error) {
	listen := func(port int) (int, error) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address(host, port))
		if err != nil {
			return 0, err
		}
		return listener.Addr().(*net.TCPAddr).Port, listener.Close()
	}
	var last error
	for range 20 {
		port, err := listen(0)
		if err != nil {
			return 0, err
		}
		if _, last = listen(port - below); last == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("no free port on %s: %w", host, last)
}

func address(host string, port int) string { return net.JoinHostPort(host, fmt.Sprint(port)) }
