package test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	v2 "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// leaseSome goes on through elections until it has count messages.
func leaseSome(t *testing.T, c *grpctest.Client, count int) (messages []*v2.Message) {
	t.Helper()
	plaittest.Eventually(t, fmt.Sprint(count, " messages"), func() bool {
		batch, _ := c.Receive(c.Simple(int32(count-len(messages)), time.Hour, time.Second))
		messages = append(messages, batch...)
		return len(messages) == count
	})
	return messages
}

func TestGRPCClientsMeetThoseOfOtherProtocols(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	node.CreateTopic("orders", 1)
	c := grpctest.Dial(t, node.GRPC, "orders", "billing")
	sent := c.Ordered("alice", "from gRPC")
	sent.SystemProperties.Keys, sent.SystemProperties.Tag, sent.UserProperties = []string{"17"}, new("paid"), map[string]string{"amount": "250"}
	_, err := c.Send(sent)
	check(t, err)

	m := readTopic(t, node, "orders")[0]
	equal(t, "on remoting", fmt.Sprintf("%s|%s|%s|%s|%s|%s", m.Body, m.MsgId, m.GetKeys(), m.GetTags(), m.GetProperty("__SHARDINGKEY"), m.GetProperty("amount")),
		"from gRPC|"+sent.SystemProperties.MessageId+"|17|paid|alice|250")
	kafka := streamClient(t, []*plaittest.Node{node}, kgo.ConsumeTopics("orders"))
	record := pollRecords(t, kafka, 1)[0]
	equal(t, "on Kafka", fmt.Sprintf("%s|%s", record.Key, record.Value), "17|from gRPC")
	queue := dialRabbit(t, node).consumeFrom("reader", map[string]any{"x-topic": "orders"})
	equal(t, "on AMQP", string(queue(1)[0].Body), "from gRPC")

	large := text("orders", fmt.Sprintf("%8000s", "which the client compresses"))
	body := string(large.Body)
	startSender(t, node).send(large)
	check(t, kafka.ProduceSync(t.Context(), &kgo.Record{
		Topic: "orders", Key: []byte("k"), Value: []byte("from Kafka"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}},
	}).FirstErr())
	got := leaseSome(t, c, 3)
	equal(t, "from remoting", string(got[1].Body), body)
	equal(t, "from Kafka", fmt.Sprintf("%s %v %v", got[2].Body, got[2].SystemProperties.Keys, got[2].UserProperties), "from Kafka [k] map[h:v]")
	expectOutput(t, node.CLI("group", "get", "billing"), c.ID, "rocketmq-grpc")
}

func TestGRPCLeasesAndTransactionsOutlastTheirNode(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, func(string) []string {
		return []string{"--txn-check-after", "100ms", "--txn-check-interval", "200ms", "--txn-max-checks", "1000"}
	})
	nodes[0].CreateTopic("orders", 3) // so that each node leads a queue
	nodes[0].CLI("group", "create", "billing", "--fifo")
	doomed, survivor := grpctest.Dial(t, nodes[0].GRPC, "orders", "billing"), grpctest.Dial(t, nodes[1].GRPC, "orders", "billing")
	keys := numbered("key-", 12)
	sendStep := func(step string) {
		for _, key := range keys {
			_, err := doomed.Send(doomed.Ordered(key, step))
			check(t, err)
		}
	}
	sendStep("first")
	held := leaseSome(t, doomed, len(keys))
	sendStep("second")
	for range 3 {
		half := doomed.Message("committed")
		half.SystemProperties.MessageType = v2.MessageType_TRANSACTION
		_, err := doomed.Send(half)
		check(t, err)
	}
	nodes[0].Kill()

	nodes[1].Ends("orders") // which waits for new leaders
	early, err := survivor.Receive(survivor.Simple(32, time.Hour, 0))
	check(t, err)
	equal(t, "messages lent ahead of their keys' leases", len(early), 0)
	for _, m := range held {
		check(t, survivor.Ack(grpctest.Handle(m)))
	}
	var freed []string
	for _, m := range leaseSome(t, survivor, len(keys)) {
		equal(t, "step", string(m.Body), "second")
		freed = append(freed, m.SystemProperties.GetMessageGroup())
	}
	equalLists(t, "keys", sorted(freed), sorted(keys))

	producer := grpctest.Dial(t, nodes[2].GRPC, "orders", "")
	stream, err := producer.Greet(producer.Producer())
	check(t, err)
	for decided := []string{}; len(decided) < 3; {
		asked, err := stream.NextCheck()
		check(t, err)
		check(t, producer.End(asked.Message.SystemProperties.MessageId, asked.TransactionId, v2.TransactionResolution_COMMIT))
		if !slices.Contains(decided, asked.TransactionId) {
			decided = append(decided, asked.TransactionId)
		}
	}
	for _, m := range leaseSome(t, survivor, 3) {
		equal(t, "body", string(m.Body), "committed")
	}
}
