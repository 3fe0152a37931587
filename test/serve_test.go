package test

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

var anyPorts = []string{"--nameserver-port", "0", "--rocketmq-port", "0", "--http-port", "0", "--peer-port", "0", "--kafka-port", "0", "--amqp-port", "0", "--grpc-port", "0"}

func expectRefusedStart(t *testing.T, p *plaittest.Process, code int, mentions string) {
	t.Helper()
	if p.Wait() != code || strings.Contains(p.Stdout(), "ready") || !strings.Contains(p.Stderr(), mentions) {
		t.Fatalf("want exit code %d and an error that mentions %q, got %d and:\n%s%s", code, mentions, p.Wait(), p.Stdout(), p.Stderr())
	}
}

func TestItPrintsThePortsThatItWasGiven(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t, anyPorts...)
	startSender(t, node).sendEach("orders", "hello")
	equal(t, "printed", node.CLI("consume", "orders"), "hello\n")
	node.StopWith(syscall.SIGINT)
}

func TestASecondProcessOnOneDataDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	node.CreateTopic("orders", 1)
	s := startSender(t, node)
	s.sendEach("orders", "before")
	expectRefusedStart(t, plaittest.Run(t, append([]string{"serve", "--data", node.Data}, anyPorts...)...), 1, node.Data)

	s.sendEach("orders", "after")
	node.Kill()
	node.Start()
	equalLists(t, "bodies", bodiesOf(readTopic(t, node, "orders")), []string{"before", "after"})
}

func TestAnOpenHostOtherThanLoopbackNeedsInsecure(t *testing.T) {
	t.Parallel()
	// The test holds the port, so a node that tried to listen would fail differently, and expose nothing.
	held, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer held.Close()
	_, port, err := net.SplitHostPort(held.Addr().String())
	check(t, err)

	data := filepath.Join(t.TempDir(), "data")
	expectRefusedStart(t, plaittest.Run(t, "serve", "--data", data, "--host", "0.0.0.0", "--auth", "off",
		"--nameserver-port", port, "--rocketmq-port", "0", "--http-port", "0", "--peer-port", "0", "--kafka-port", "0", "--amqp-port", "0", "--grpc-port", "0"), 2, "--insecure")
	if _, err := os.Stat(data); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the refused node touched its data directory: %v", err)
	}
}
