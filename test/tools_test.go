package test

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// askAsTool makes a request that the Go client's admin lacks. Its fields are names and values in turn.
func askAsTool(t *testing.T, address string, code int32, fields ...string) *remoting.Frame {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	check(t, err)
	defer socket.Close()
	check(t, socket.SetDeadline(time.Now().Add(plaittest.Patience)))
	var b remoting.Builder
	b.Begin(nil, remoting.Header{Code: code}, "")
	for i := 0; i < len(fields); i += 2 {
		b.Text(fields[i], fields[i+1])
	}
	_, err = socket.Write(b.End(0))
	check(t, err)
	data := make([]byte, remoting.PrefixBytes)
	_, err = io.ReadFull(socket, data)
	check(t, err)
	_, size, err := remoting.Sizes(data)
	check(t, err)
	data = append(data, make([]byte, size-len(data))...)
	_, err = io.ReadFull(socket, data[remoting.PrefixBytes:])
	check(t, err)
	var reply remoting.Frame
	check(t, reply.Decode(data))
	return &reply
}

func expectAnswer(t *testing.T, reply *remoting.Frame, part string) {
	t.Helper()
	if reply.Code != 0 || !strings.Contains(string(reply.Body), part) {
		t.Fatalf("want %q, got code %d, %q and %s", part, reply.Code, reply.Remark, reply.Body)
	}
}

func TestKeyValueSettingsOutlastACrashAndAreInABackup(t *testing.T) {
	t.Parallel()
	node, dir := plaittest.Start(t), filepath.Join(t.TempDir(), "backup")
	change := func(code int32, key string) {
		expectAnswer(t, askAsTool(t, node.NameServer, code, "namespace", "n", "key", key, "value", key+"!"), "")
	}
	change(100, "kept")
	change(100, "deleted")
	backUp(t, node, dir) // which takes a checkpoint
	change(102, "deleted")
	change(100, "late")
	node.Kill()
	node.Start()
	backUp(t, node, dir)
	for _, n := range []*plaittest.Node{node, restored(t, dir, "127.0.0.1")} {
		expectAnswer(t, askAsTool(t, n.NameServer, 219, "namespace", "n"), `{"kept":"kept!","late":"late!"}`)
	}
}

func TestToolsAskAGoConsumer(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	node.CreateTopic("orders", 1)
	m := subscription{group: "billing", topic: "orders", tags: "*"}.start(t, node)
	sent := startSender(t, node).send(text("orders", "twice"))
	m.expect("twice")
	_, list, _ := strings.Cut(string(askAsTool(t, node.Broker, 38, "consumerGroup", "billing").Body), `["`)
	id := strings.TrimSuffix(list, `"]}`)

	expectAnswer(t, askAsTool(t, node.Broker, 307, "consumerGroup", "billing", "clientId", id), `"mqTable":{{`)
	expectAnswer(t, askAsTool(t, node.Broker, 223, "group", "billing", "topic", "orders"), `"queueId":0,"topic":"orders"}:1}`)
	expectAnswer(t, askAsTool(t, node.Broker, 309, "consumerGroup", "billing", "clientId", id, "msgId", sent.OffsetMsgID), `"consumeResult":0`)
	m.expect("twice", "twice")
}

// One test has all of the Go client's traces, since it sends those of a process to one NameServer.
func TestGoClientsTraceAndObeyQueueCountsOnACluster(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, func(string) []string { return []string{"--auto-create-topics=false"} })
	node := nodes[0]
	setTopic := func(name, read, write, perm string) {
		for _, address := range laneAddresses(t, node) { // as mqadmin does, so that no node is a moment behind
			expectAnswer(t, askAsTool(t, address, 17, "topic", name, "readQueueNums", read, "writeQueueNums", write, "perm", perm), "")
		}
	}
	setTopic("own-traces", "1", "1", "6")
	setTopic("orders", "2", "1", "6")
	tracing := func(topic string) *primitive.TraceConfig {
		return &primitive.TraceConfig{TraceTopic: topic, Resolver: resolver(node.NameServer)}
	}
	m := subscription{group: "billing", topic: "orders", tags: "*"}.start(t, nodes[1], consumer.WithTrace(tracing("own-traces")))
	m.awaitShare(6)
	sender, bodies := startSender(t, node, producer.WithTrace(tracing(""))), numbered("order", 6)
	var last *primitive.SendResult
	for _, body := range bodies {
		last = sender.send(text("orders", body))
	}
	m.expect(bodies...)
	equal(t, "ends", fmt.Sprint(node.Ends("orders")), "[2 2 2 0 0 0]")

	for _, want := range [][2]string{{"RMQ_SYS_TRACE_TOPIC", "Pub"}, {"own-traces", "SubBefore"}, {"own-traces", "SubAfter"}} {
		plaittest.Eventually(t, fmt.Sprint("a trace: ", want), func() bool {
			var found []byte
			for _, address := range laneAddresses(t, node) {
				found = append(found, askAsTool(t, address, 12, "topic", want[0], "key", last.MsgID).Body...)
			}
			return strings.Contains(string(found), want[1]+"\x01")
		})
	}

	setTopic("orders", "2", "1", "4")
	if _, err := sender.SendSync(t.Context(), text("orders", "refused")); err == nil {
		t.Error("a send to a read-only topic succeeded")
	}
	equal(t, "ends", fmt.Sprint(node.Ends("orders")), "[2 2 2 0 0 0]")
}

func laneAddresses(t *testing.T, node *plaittest.Node) (addresses []string) {
	t.Helper()
	for _, rest := range strings.Split(string(askAsTool(t, node.NameServer, 106).Body), `{"0":"`)[1:] {
		address, _, _ := strings.Cut(rest, `"`)
		addresses = append(addresses, address)
	}
	return addresses
}
