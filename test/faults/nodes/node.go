// Package nodes runs a cluster of real processes on the test hosts. It may import
// network and the native API.
package nodes

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/test/faults/network"
)

const (
	stopLimit                   = 30 * time.Second
	firstLanePort, lanePortStep = 10911, 4
)

// Node is a host, and the process that may run on it. One goroutine starts and stops
// it; any may call its API.
type Node struct {
	network.Host
	Data string

	Messages     api.MessageServiceClient
	Topics       api.TopicServiceClient
	Groups       api.GroupServiceClient
	Timers       api.TimerServiceClient
	Transactions api.TransactionServiceClient
	Admin        api.ClusterServiceClient

	cluster *Cluster
	log     string
	process *process
}

type process struct {
	cmd      *exec.Cmd
	expected atomic.Bool // its end is no surprise
	exited   chan struct{}
}

func newNode(c *Cluster, host network.Host, web *http.Client) *Node {
	url := "http://" + host.IP + ":9800"
	return &Node{
		Host: host, cluster: c, Data: filepath.Join(c.options.Dir, host.Name), log: filepath.Join(c.options.Dir, host.Name+".log"),
		Messages: api.NewMessageServiceClient(web, url), Topics: api.NewTopicServiceClient(web, url), Admin: api.NewClusterServiceClient(web, url),
		Timers: api.NewTimerServiceClient(web, url), Transactions: api.NewTransactionServiceClient(web, url), Groups: api.NewGroupServiceClient(web, url),
	}
}

func (n *Node) String() string { return n.Name }

// Address is how the cluster names the node.
func (n *Node) Address() string { return n.IP + ":9801" }

// NameServer is where RocketMQ clients ask for routes.
func (n *Node) NameServer() string { return n.IP + ":9876" }

// GRPC is where RocketMQ 5 clients connect.
func (n *Node) GRPC() string { return n.IP + ":8081" }

// AMQP is where RabbitMQ clients connect.
func (n *Node) AMQP() string { return n.IP + ":5672" }

// Lane is where the node serves a lane.
func (n *Node) Lane(lane int) string {
	return net.JoinHostPort(n.IP, fmt.Sprint(firstLanePort+lanePortStep*lane))
}

// LaneAt is the lane that every node serves at a port.
func LaneAt(port int) int { return (port - firstLanePort) / lanePortStep }

// Start starts the process, and does not wait for it to serve.
func (n *Node) Start() error {
	options := n.cluster.options
	var peers []string
	for _, member := range n.cluster.Members() {
		peers = append(peers, member.IP)
	}
	log, err := os.OpenFile(n.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := n.Command(options.Binary, "serve", "--data", n.Data, "--host", n.IP, "--insecure", "--peers", strings.Join(peers, ","))
	cmd.Args, cmd.Env = append(cmd.Args, options.Flags...), append([]string{"PATH=" + os.Getenv("PATH")}, options.Environment...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	p := &process{cmd: cmd, exited: make(chan struct{})}
	n.process = p
	go func() {
		defer close(p.exited)
		if _ = cmd.Wait(); !p.expected.Load() {
			options.Failed(fmt.Errorf("%s ended by itself (%s); see %s", n, cmd.ProcessState, n.log))
		}
	}()
	return nil
}

// Signal sends a signal that does not end the process.
func (n *Node) Signal(signal syscall.Signal) error { return n.process.cmd.Process.Signal(signal) }

// CutPower kills the nodes together. Built with the tag faults, they lose all that they had not synced.
func CutPower(nodes ...*Node) {
	for _, n := range nodes {
		if n.process != nil {
			n.ExpectEnd()
			_ = n.Signal(syscall.SIGKILL) // it may have ended
		}
	}
	for _, n := range nodes {
		if n.process != nil {
			<-n.process.exited
			n.process = nil
		}
	}
}

// Kill is kill -9 on a machine that stays up, and keeps what was written.
func (n *Node) Kill() error {
	err := n.Signal(syscall.SIGUSR1)
	time.Sleep(100 * time.Millisecond)
	CutPower(n)
	return err
}

// Terminate sends SIGTERM, and requires a clean exit.
func (n *Node) Terminate() error {
	n.ExpectEnd()
	if err := n.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	state, err := n.AwaitEnd()
	if err == nil && !state.Success() {
		err = fmt.Errorf("after SIGTERM %s ended with %s; see %s", n, state, n.log)
	}
	return err
}

// ExpectEnd allows the process to end.
func (n *Node) ExpectEnd() { n.process.expected.Store(true) }

// AwaitEnd waits for the process. One that hangs is made to log its goroutines.
func (n *Node) AwaitEnd() (*os.ProcessState, error) {
	p := n.process
	select {
	case <-p.exited:
		n.process = nil
		return p.cmd.ProcessState, nil
	case <-time.After(stopLimit):
		n.dump()
		return nil, fmt.Errorf("%s did not stop within %s; see %s", n, stopLimit, n.log)
	}
}

func (n *Node) dump() {
	if n.process == nil {
		return
	}
	n.ExpectEnd()
	_ = n.Signal(syscall.SIGQUIT) // it may have ended
	select {
	case <-n.process.exited:
	case <-time.After(2 * time.Second):
	}
	CutPower(n)
}

// Wipe empties the disk of a node that is not running.
func (n *Node) Wipe() error { return os.RemoveAll(n.Data) }

// checkLog finds the panics that a kill hid, or that a server caught.
func (n *Node) checkLog() error {
	log, err := os.ReadFile(n.log)
	if os.IsNotExist(err) {
		return nil
	}
	for _, sign := range []string{"panic: ", "panic serving", "fatal error: "} {
		if at := bytes.Index(log, []byte(sign)); at >= 0 {
			return fmt.Errorf("%s logged %.200q; see %s", n, log[at:], n.log)
		}
	}
	return err
}
