package plaittest

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
)

// Node is one `plaitmq serve`, whose ports and data outlast a restart. Its methods
// fail the test, so they belong to the test's goroutine.
type Node struct {
	// NameServer, Broker, GRPC, Kafka, AMQP and HTTP are host:port addresses, known once it has started.
	NameServer, Broker, GRPC, Kafka, AMQP, HTTP string
	// Data is the data directory.
	Data string
	// Topics, Groups, Messages and Queues are the native API, which any goroutine may call.
	Topics   api.TopicServiceClient
	Groups   api.GroupServiceClient
	Messages api.MessageServiceClient
	Queues   api.AmqpServiceClient

	t       testing.TB
	flags   []string
	web     *http.Client
	runs    []*Process
	running *Process
}

// Start returns a node on 127.0.0.1 that is ready for clients.
func Start(t testing.TB, flags ...string) *Node {
	t.Helper()
	n := New(t, "127.0.0.1", flags...)
	n.Start()
	return n
}

// New prepares a node on a loopback host and does not start it. At the end of the
// test a running node must stop cleanly, and if the test failed its logs are shown.
func New(t testing.TB, host string, flags ...string) *Node {
	t.Helper()
	n := &Node{t: t, Data: filepath.Join(t.TempDir(), "data")}
	n.web = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}
	n.flags = append([]string{
		"serve", "--data", n.Data, "--host", host,
		"--nameserver-port", FreePort(t, host), "--rocketmq-port", FreePort(t, host), "--http-port", FreePort(t, host),
		"--peer-port", FreePort(t, host), "--kafka-port", FreePort(t, host), "--amqp-port", FreePort(t, host),
		"--grpc-port", FreePort(t, host), "--disk-reserve", "16MiB",
	}, flags...)
	if n.loginFlags() != nil {
		n.web = WebAs(Admin, AdminPassword)
	}
	t.Cleanup(n.review)
	t.Cleanup(func() {
		if n.running != nil && !t.Failed() {
			n.Stop()
		}
	})
	return n
}

// Start starts or restarts the node, and waits until it is ready.
func (n *Node) Start() {
	n.t.Helper()
	n.Launch()
	n.AwaitReady()
}

// Launch is the first half of Start, for nodes that become ready only together.
func (n *Node) Launch() {
	n.t.Helper()
	if n.running != nil {
		n.t.Fatal("the node is already running")
	}
	n.running = spawn(n.t, command(n.t, n.flags...))
	n.runs = append(n.runs, n.running)
}

// AwaitReady is the second half of Start.
func (n *Node) AwaitReady() {
	n.t.Helper()
	n.running.AwaitLine("ready")
	if n.HTTP != "" {
		return
	}
	addresses := map[string]string{}
	for line := range strings.Lines(n.running.Stdout()) {
		if words := strings.Fields(line); len(words) == 3 && words[0] == "listening" {
			addresses[words[1]] = words[2]
		}
	}
	n.NameServer = n.keepPort("--nameserver-port", addresses["rocketmq-nameserver"])
	n.Broker = n.keepPort("--rocketmq-port", addresses["rocketmq-broker"])
	n.GRPC = n.keepPort("--grpc-port", addresses["rocketmq-grpc"])
	n.Kafka = n.keepPort("--kafka-port", addresses["kafka"])
	n.AMQP = n.keepPort("--amqp-port", addresses["amqp"])
	n.HTTP = n.keepPort("--http-port", addresses["http"])
	n.Topics = api.NewTopicServiceClient(n.web, "http://"+n.HTTP)
	n.Groups = api.NewGroupServiceClient(n.web, "http://"+n.HTTP)
	n.Queues = api.NewAmqpServiceClient(n.web, "http://"+n.HTTP)
	n.Messages = api.NewMessageServiceClient(n.web, "http://"+n.HTTP)
}

func (n *Node) keepPort(flag, address string) string {
	n.t.Helper()
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		n.t.Fatalf("the node did not print its address for %s: %v", flag, err)
	}
	n.flags = append(n.flags, flag, port)
	return address
}

// Stop sends SIGTERM, and requires exit code 0.
func (n *Node) Stop() {
	n.t.Helper()
	n.StopWith(syscall.SIGTERM)
}

// StopWith sends a signal, and requires exit code 0.
func (n *Node) StopWith(signal os.Signal) {
	n.t.Helper()
	process := n.running
	n.running = nil
	process.Signal(signal)
	if code := process.Wait(); code != 0 {
		n.t.Fatalf("after signal %q the node's exit code was %d", signal, code)
	}
}

// Kill is kill -9. The node must not have ended by itself.
func (n *Node) Kill() {
	n.t.Helper()
	if n.running.Exited() {
		n.t.Fatalf("the node had already ended, with exit code %d", n.running.Wait())
	}
	n.running.Kill()
	n.running = nil
}

// Signal sends a signal and does not wait.
func (n *Node) Signal(signal os.Signal) { n.running.Signal(signal) }

// Log returns what the node has logged, over all its runs.
func (n *Node) Log() string {
	var log strings.Builder
	for _, run := range n.runs {
		log.WriteString(run.Stderr())
	}
	return log.String()
}

func (n *Node) review() {
	for _, run := range n.runs {
		run.Kill()
	}
	if strings.Contains(n.Log(), "WARNING: DATA RACE") {
		n.t.Error("the race detector found a race in the node")
	}
	if n.t.Failed() {
		for i, run := range n.runs {
			n.t.Logf("run %d: %s", i+1, run.describe())
		}
	}
}

// Run runs plaitmq to its end, whatever its exit code.
func Run(t testing.TB, args ...string) *Process {
	t.Helper()
	p := spawn(t, command(t, args...))
	p.Wait()
	return p
}

// command leaves out the settings in the environment of whoever runs the tests.
func command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	c := exec.Command(Binary(t), args...)
	c.Env = append(Environment(), "GORACE=atexit_sleep_ms=0")
	return c
}

// Environment returns the test's environment without any setting of plaitmq.
func Environment() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "PLAITMQ_") })
}
