package test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func askTrace(t *testing.T, node *plaittest.Node, request *pb.TraceRequest) (*pb.TraceResponse, error) {
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	return api.NewTraceServiceClient(web, "http://"+node.HTTP).Trace(t.Context(), request)
}

// storyOf has a line for each message: its own steps and a group's, and then its state with that group.
func storyOf(trace *pb.TraceResponse, group string) string {
	var lines []string
	for _, m := range trace.GetMessages() {
		var kinds []string
		for _, step := range trace.GetSteps() {
			if step.GetMessage() == m.GetNumber() && (step.GetGroup() == "" || step.GetGroup() == group) {
				kinds = append(kinds, step.GetKind())
			}
		}
		line := strings.Join(kinds, ", ")
		for _, outcome := range m.GetOutcomes() {
			if outcome.GetGroup() == "" || outcome.GetGroup() == group {
				line += " = " + outcome.GetState()
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

// awaitStory returns the first trace with those lines.
func awaitStory(t *testing.T, node *plaittest.Node, name, group string, lines ...string) *pb.TraceResponse {
	t.Helper()
	for deadline := time.Now().Add(plaittest.Patience / 2); ; time.Sleep(20 * time.Millisecond) {
		trace, err := askTrace(t, node, &pb.TraceRequest{Name: name})
		if got, want := storyOf(trace, group), strings.Join(lines, "\n"); got == want && err == nil {
			return trace
		} else if time.Now().After(deadline) {
			t.Fatalf("the trace of %s for group %q is\n%s\nand not\n%s\nerror: %v\n%v", name, group, got, want, err, trace)
		}
	}
}

func stepOf(trace *pb.TraceResponse, kind, group string) *pb.TraceStep {
	for _, step := range trace.GetSteps() {
		if step.GetKind() == kind && step.GetGroup() == group {
			return step
		}
	}
	return nil
}

func TestTrace(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	for name, test := range map[string]func(*testing.T, *plaittest.Node){
		"remoting": traceRemoting, "half": traceHalves, "timers": traceTimers, "grpc": traceGRPC, "kafka": traceKafka,
		"kafka transactions": traceKafkaTransactions, "amqp": traceAMQP, "amqp delays": traceAMQPDelay, "sdk": traceSDK, "many": traceMany,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, node)
		})
	}
}

func traceRemoting(t *testing.T, node *plaittest.Node) {
	node.CreateTopic("payments", 1)
	node.CLI("group", "create", "ledger", "--retry-max", "1", "--retry-delays", "1ms")
	node.CLI("group", "create", "mailer")
	sent := startSender(t, node).send(text("payments", "pay").WithKeys([]string{"pay-1", "customer-4"}).WithTag("card"))
	awaitStory(t, node, "pay-1", "", "stored = no reader")
	mailer := subscription{group: "mailer", topic: "payments", tags: "cash || cheque"}.start(t, node)
	ledger := subscription{group: "ledger", topic: "payments", tags: "card", verdict: func(*primitive.MessageExt) consumer.ConsumeResult {
		return consumer.ConsumeRetryLater
	}}.start(t, node)
	plaittest.Eventually(t, "the dead letter", func() bool {
		trace, _ := askTrace(t, node, &pb.TraceRequest{Name: "pay-1"})
		return strings.HasSuffix(storyOf(trace, "ledger"), "= dead letter")
	})
	ledger.settle()
	ledger.stop()
	trace := awaitStory(t, node, "customer-4", "mailer", "stored, skipped = skipped")
	mailer.stop()
	expectOutput(t, stepOf(trace, "skipped", "mailer").GetDetail(), "cash||cheque")
	expectOutput(t, stepOf(trace, "delivered", "ledger").GetMember(), "@client-")

	node.CLI("dlq", "redrive", "ledger", "--yes")
	for _, name := range []string{"pay-1", sent.MsgID, sent.OffsetMsgID} {
		trace, err := askTrace(t, node, &pb.TraceRequest{Name: name, Group: "ledger"})
		check(t, err)
		// When the client commits is its own affair.
		equal(t, name, strings.ReplaceAll(storyOf(trace, "ledger"), " committed,", ""),
			"stored, delivered, retry set, retry due, delivered, dead letter, redriven = not yet delivered")
	}
	output := node.CLI("trace", "pay-1")
	t.Log(output)
	expectOutput(t, output, "in payments", "retries-exhausted, after 2 attempts", "#1 topic payments, queue 0, offset 0, id "+sent.MsgID, "ledger: not yet delivered (")
}

func traceHalves(t *testing.T, node *plaittest.Node) {
	node.CreateTopic("halves", 1)
	p, err := rocketmq.NewTransactionProducer(shop{}, producerOptions(node)...)
	check(t, errors.Join(err, p.Start()))
	defer func() { check(t, p.Shutdown()) }()
	for _, body := range []string{"commit commit", "rollback rollback", "unknown unknown"} {
		_, err := p.SendMessageInTransaction(t.Context(), text("halves", body).WithKeys([]string{"half-" + strings.Fields(body)[0]}))
		check(t, err)
	}
	trace := awaitStory(t, node, "half-commit", "", "half stored, transaction committed, released = no reader")
	equal(t, "the commit has a time", stepOf(trace, "transaction committed", "").GetAt() != nil, true)
	awaitStory(t, node, "half-rollback", "", "half stored, rolled back = rolled back")
	node.CLI("txn", "rollback", "half-unknown", "--yes")
	trace, err = askTrace(t, node, &pb.TraceRequest{Name: "half-unknown"})
	check(t, err)
	equal(t, "who", stepOf(trace, "rolled back", "").GetDetail(), "by an operator")
}

func traceTimers(t *testing.T, node *plaittest.Node) {
	node.CreateTopic("timeouts", 1)
	s, due := startSender(t, node), time.Now().Add(time.Hour).UTC()
	for _, key := range []string{"timer-1", "timer-2"} {
		m := text("timeouts", "close").WithKeys([]string{key})
		m.WithProperty("TIMER_DELIVER_MS", strconv.FormatInt(due.UnixMilli(), 10))
		s.send(m)
	}
	awaitStory(t, node, "timer-1", "", "timer set = scheduled")
	node.CLI("timer", "move", "timer-1", "--delay", "0", "--yes")
	trace := awaitStory(t, node, "timer-1", "", "timer set, timer moved, timer fired = no reader")
	equal(t, "its first time", trace.GetSteps()[0].GetDetail(), "due at "+due.Format("2006-01-02T15:04:05.000Z"))
	var cancelled struct {
		Outcomes []struct{ Timer struct{ ID string } }
	}
	check(t, json.Unmarshal([]byte(node.CLI("timer", "cancel", "timer-2", "--yes", "--json")), &cancelled))
	awaitStory(t, node, cancelled.Outcomes[0].Timer.ID, "", "timer set, timer cancelled = cancelled")
}

func traceGRPC(t *testing.T, node *plaittest.Node) {
	node.CreateTopic("parcels", 1)
	c := grpctest.Dial(t, node.GRPC, "parcels", "couriers")
	sent := c.Message("a")
	_, err := c.Send(sent)
	check(t, err)
	id := sent.SystemProperties.MessageId
	handle := grpctest.Handle(leaseSome(t, c, 1)[0])
	trace := awaitStory(t, node, id, "couriers", "stored, delivered = in flight")
	equal(t, "member", stepOf(trace, "delivered", "couriers").GetMember(), c.ID)
	_, err = c.Hide(handle, 10*time.Millisecond)
	check(t, err)
	check(t, c.Ack(grpctest.Handle(leaseSome(t, c, 1)[0])))
	awaitStory(t, node, id, "couriers", "stored, delivered, postponed, delivered, acked = done")
}

func traceKafka(t *testing.T, node *plaittest.Node) {
	node.CreateTopic("clicks", 1)
	nodes := []*plaittest.Node{node}
	produce := func(keys ...string) {
		var records []*kgo.Record
		for _, key := range keys {
			records = append(records, &kgo.Record{Topic: "clicks", Key: []byte(key), Value: []byte("v")})
		}
		check(t, streamClient(t, nodes).ProduceSync(t.Context(), records...).FirstErr())
	}
	produce("click-0", "click-1", "click-2")
	reader := streamClient(t, nodes, kgo.ClientID("counter"), kgo.ConsumerGroup("stats"), kgo.ConsumeTopics("clicks"), kgo.DisableAutoCommit())
	records := pollRecords(t, reader, 3)
	trace := awaitStory(t, node, "click-1", "stats", "stored, delivered = in flight")
	equal(t, "offset and member", fmt.Sprint(trace.GetMessages()[0].GetOffset(), stepOf(trace, "delivered", "stats").GetMember()), "1counter")
	check(t, reader.CommitRecords(t.Context(), records...))
	reader.Close()
	pollRecords(t, streamClient(t, nodes, kgo.ClientID("browser"), kgo.ConsumeTopics("clicks")), 3)
	awaitStory(t, node, "click-1", "stats", "stored, delivered, committed, fetched = done")

	node.CLI("group", "seek", "stats", "clicks", "--to", "first", "--yes")
	node.CLI("group", "pause", "stats", "--reason", "a deploy")
	trace = awaitStory(t, node, "click-1", "stats", "stored, delivered, committed, fetched, rewound = not yet delivered")
	equal(t, "reason", trace.GetMessages()[0].GetOutcomes()[0].GetDetail(), "the group is paused: a deploy; the group has no members; 1 earlier message to go")
	node.CLI("group", "seek", "stats", "clicks", "--to", "last", "--yes")
	awaitStory(t, node, "click-1", "stats", "stored, delivered, committed, fetched, rewound, skipped = skipped")
}

func traceKafkaTransactions(t *testing.T, node *plaittest.Node) {
	node.CreateTopic("transfers", 1)
	writer := streamClient(t, []*plaittest.Node{node}, kgo.TransactionalID("tracer"))
	var ended []string
	for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		check(t, writer.BeginTransaction())
		check(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: "transfers", Key: []byte("transfer-1")}).FirstErr())
		awaitStory(t, node, "transfer-1", "", append(ended, "stored = undecided")...)
		check(t, writer.EndTransaction(t.Context(), commit))
		ended = append(ended, "stored, aborted = aborted")
	}
	trace := awaitStory(t, node, "transfer-1", "", ended[0], "stored, transaction committed = no reader")
	equal(t, "both verdicts have times", stepOf(trace, "aborted", "").GetAt() != nil && stepOf(trace, "transaction committed", "").GetAt() != nil, true)
}

func traceAMQP(t *testing.T, node *plaittest.Node) {
	r := dialRabbit(t, node)
	r.declare("failed", nil)
	r.declare("jobs", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed"})
	check(t, r.Publish("", "jobs", false, false, amqp.Publishing{MessageId: "job-1", CorrelationId: "order-9", Body: []byte("secret")}))
	trace := awaitStory(t, node, "order-9", "", "stored = not yet delivered")
	equal(t, "reason", trace.GetMessages()[0].GetOutcomes()[0].GetDetail(), "the queue has no consumer")
	deliveries, err := r.Consume("jobs", "worker-1", false, false, false, false, nil)
	check(t, err)
	first := nextOf(t, deliveries)
	awaitStory(t, node, "job-1", "", "stored, delivered = in flight")
	check(t, first.Nack(false, true))
	check(t, nextOf(t, deliveries).Reject(false))
	const dead = "stored, delivered, returned, delivered, given up = dead letter"
	awaitStory(t, node, "job-1", "", dead, "stored = not yet delivered")
	_, err = r.QueuePurge("failed", false)
	check(t, err)
	trace = awaitStory(t, node, "order-9", "", dead, "stored, dropped = dropped")
	equal(t, "member", stepOf(trace, "delivered", "").GetMember(), "worker-1")
	equal(t, "what is settled shows no body", strings.Contains(trace.String(), "secret"), false)
	output := node.CLI("trace", "job-1", "--topic", "failed")
	t.Log(output)
	expectOutput(t, output, `as a dead letter of queue "jobs" (rejected)`, "#1 queue failed in vhost /", "the queue was purged")

	r.declare("brief", amqp.Table{"x-message-ttl": 1})
	check(t, r.Publish("", "brief", false, false, amqp.Publishing{Headers: amqp.Table{"KEYS": "job-2"}}))
	expectOutput(t, awaitStory(t, node, "job-2", "", "stored, dropped = dropped").GetSteps()[1].GetDetail(), "time to live")
}

func traceAMQPDelay(t *testing.T, node *plaittest.Node) {
	r := dialRabbit(t, node)
	r.declare("later", nil)
	check(t, r.ExchangeDeclare("delays", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	check(t, r.QueueBind("later", "", "delays", false, nil))
	check(t, r.Publish("delays", "", false, false, amqp.Publishing{MessageId: "delayed-1", Headers: amqp.Table{"x-delay": 20}}))
	nextOf(t, r.consume("later", true))
	awaitStory(t, node, "delayed-1", "", "timer set, timer fired, released = done", "stored, delivered, acked = done")
}

func traceSDK(t *testing.T, node *plaittest.Node) {
	c, err := client.Connect(t.Context(), client.Options{Nodes: []string{node.HTTP}, Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer func() { check(t, c.Close()) }()
	_, err = c.SendBatch(t.Context(), []client.Message{{Topic: "invoices", Key: "invoice-1", Tag: "due"}, {Topic: "invoices", Key: "invoice-2", Tag: "paid"}})
	check(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		ended <- c.Consume(ctx, client.Subscription{Topic: "invoices", Group: "dunning", Tags: "due"}, func(context.Context, *client.Delivery) error {
			return client.Reject(errors.New("no such customer"))
		})
	}()
	defer func() { stop(); check(t, <-ended) }()
	awaitStory(t, node, "invoice-1", "dunning", "stored, delivered, given up, dead letter = dead letter")
	awaitStory(t, node, "invoice-2", "dunning", "stored, skipped = skipped")
	node.CLI("dlq", "drop", "dunning", "--yes")
	awaitStory(t, node, "invoice-1", "dunning", "stored, delivered, given up, dead letter, dropped = dropped")
}

func traceMany(t *testing.T, node *plaittest.Node) {
	node.CreateTopic("busy", 1)
	request := &pb.SendRequest{Topic: "busy"}
	for range 3000 {
		request.Messages = append(request.Messages, &pb.NewMessage{Keys: []string{"hot\x1b[2J"}})
	}
	_, err := node.Messages.Send(t.Context(), request)
	check(t, err)
	trace, err := askTrace(t, node, &pb.TraceRequest{Name: "hot\x1b[2J", MaxMessages: 2})
	check(t, err)
	equal(t, "the newest", fmt.Sprint(len(trace.GetMessages()), trace.GetMessages()[1].GetOffset(), trace.GetTruncated()), "2 2999 true")
	expectOutput(t, node.CLI("trace", "hot\x1b[2J", "-n", "1", "--json"), `"offset":2999`, `"kind":"stored"`, `hot\u001b[2J`)

	for arguments, want := range map[string]string{
		"nothing": "retention or compaction", "x --topic none": "no such topic", "x --group none": "no such group",
		"x -n 101": "1 to 100", "x --since 1h --until 2h": "until is before since",
	} {
		p := plaittest.Run(t, append([]string{"trace", "--server", node.HTTP}, strings.Fields(arguments)...)...)
		equal(t, arguments+" fails", p.Wait() != 0, true)
		expectOutput(t, cmp.Or(p.Stdout(), p.Stderr()), want)
	}
}
