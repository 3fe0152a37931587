package test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

type remedy struct {
	Command []string
	Effect  string
}

type cause struct {
	Kind, Sentence string
	Member         struct{ Name, Address, Protocol string }
	Message        struct {
		Key           string
		Offset, Tries int
	}
	Remedies []remedy
}

type verdict struct {
	Stalled     bool
	Causes      []cause
	Lag         int
	LagAge      float64
	TimeToDrain *float64
}

// onCall runs commands against a node, as an operator would.
type onCall struct {
	t     *testing.T
	node  *plaittest.Node
	flags []string
}

// run returns what was printed on both outputs, and the exit code.
func (o onCall) run(args ...string) (string, int) {
	o.t.Helper()
	p := plaittest.Run(o.t, slices.Concat(args, []string{"--server", o.node.HTTP}, o.flags)...)
	if slices.Contains(args, "--json") && p.Stdout() != "" {
		return p.Stdout(), p.Wait()
	}
	return p.Stdout() + p.Stderr(), p.Wait()
}

// exits takes a command whose arguments have no spaces.
func (o onCall) exits(code int, command string, parts ...string) string {
	o.t.Helper()
	output, got := o.run(strings.Fields(command)...)
	if got != code {
		o.t.Fatalf("%s: exit code %d, want %d\n%s", command, got, code, output)
	}
	expectOutput(o.t, output, parts...)
	return output
}

// until repeats a command until its output has a part.
func (o onCall) until(command, part string) (output string, code int) {
	o.t.Helper()
	for deadline := time.Now().Add(plaittest.Patience); ; time.Sleep(100 * time.Millisecond) {
		if output, code = o.run(strings.Fields(command)...); strings.Contains(output, part) {
			return output, code
		} else if time.Now().After(deadline) {
			o.t.Fatalf("%s never printed %s\n%s", command, part, output)
		}
	}
}

// why waits until the main cause is of a kind, and stalls or does not.
func (o onCall) why(name, kind string, stalled bool, parts ...string) (verdict, cause) {
	o.t.Helper()
	output, code := o.until("why --patience 300ms --json "+name, fmt.Sprintf(`"stalled":%t,"causes":[{"kind":%q`, stalled, kind))
	var v verdict
	check(o.t, json.Unmarshal([]byte(output), &v))
	equal(o.t, "why exits with 8", code == 8, stalled)
	expectOutput(o.t, v.Causes[0].Sentence, parts...)
	return v, v.Causes[0]
}

// mend runs the first remedy that is a command.
func (o onCall) mend(c cause) {
	o.t.Helper()
	at := slices.IndexFunc(c.Remedies, func(r remedy) bool { return len(r.Command) > 0 })
	if output, code := o.run(c.Remedies[at].Command...); code != 0 {
		o.t.Fatalf("%v: exit code %d\n%s", c.Remedies[at].Command, code, output)
	}
}

func (o onCall) fill(topic string, bodies ...string) {
	o.t.Helper()
	for _, body := range bodies {
		o.exits(0, "send "+topic+" "+body+" --key "+body)
	}
}

// Each case has a topic of its own name, with one queue, and a group or an AMQP queue of that name too.
func TestOnCallTasksInEveryProtocol(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	for name, test := range map[string]func(onCall, string){
		"absent": whyNobodyReads, "mixed": whyMembersDisagree, "hung": whyARocketMQMemberHangs, "blocked": whyATransactionIsOpen,
		"frozen": whyAKafkaMemberHangs, "rebalancing": whyARebalanceWaits, "keyed": whyAKeyIsStuck, "limited": whyARateLimitHolds,
		"unacked": whyAnAMQPConsumerHangs, "poisoned": redriveAnAMQPQueue, "paused": pauseAnAMQPQueue, "replayed": seekAnAMQPQueue,
		"delayed": cancelAnAMQPTimer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := onCall{t: t, node: node}
			o.exits(0, "topic create "+name+" --queues 1")
			test(o, name)
		})
	}
}

func whyNobodyReads(o onCall, name string) {
	o.exits(4, "why "+name, "no such group")
	o.fill(name, "read")
	o.exits(0, "consume "+name+" --group "+name)
	o.why(name, "caught_up", false)
	o.fill(name, "first", "second")
	v, c := o.why(name, "no_members", true, "has no consumer, and 2 messages wait")
	equal(o.t, "lag, its age, key and time to drain", fmt.Sprint(v.Lag, v.LagAge >= 0.3, c.Message.Key, v.TimeToDrain), fmt.Sprint(2, true, "first", nil))
	plaittest.Eventually(o.t, "the lag to be a metric", func() bool { return strings.Contains(o.metrics(), `plaitmq_group_lag_messages{group="absent"} 2`) })
	equal(o.t, "the metric of its age", o.node.Metric(`plaitmq_group_lag_seconds{group="absent"}`) >= v.LagAge, true)

	o.exits(0, "group pause "+name+" --reason migration --by sam")
	_, c = o.why(name, "paused", true, "sam", "migration")
	o.mend(c)
	o.exits(0, "topic update "+name+" --readable=false")
	_, c = o.why(name, "unreadable", true)
	o.mend(c)
	o.exits(8, "why "+name+" --patience 300ms", "has no consumer", "key first", "never, at this pace", "plaitmq group delete absent --yes")
}

func whyMembersDisagree(o onCall, name string) {
	subscription{group: name, topic: name, tags: "paid"}.start(o.t, o.node)
	subscription{group: name, topic: name, tags: "shipped"}.start(o.t, o.node)
	o.why(name, "disagreement", false)
	o.exits(0, "send "+name+" parcel --tag shipped") // the first member has the queue
	_, c := o.why(name, "disagreement", true, `wants "paid"`, `wants "shipped"`)
	equal(o.t, "the member's protocol", c.Member.Protocol != "", true)
}

func whyARocketMQMemberHangs(o onCall, name string) {
	o.fill(name, "poison", "next")
	hangs := subscription{group: name, topic: name, tags: "*", verdict: func(m *primitive.MessageExt) consumer.ConsumeResult {
		if string(m.Body) == "poison" {
			<-o.t.Context().Done()
		}
		return consumer.ConsumeSuccess
	}}
	instance := newInstance()
	hangs.start(o.t, o.node, consumer.WithInstance(instance))
	hangs.start(o.t, o.node) // it has no queue, and must not be blamed
	o.until("why --patience 300ms "+name, instance)
	_, c := o.why(name, "stuck_message", true, "has not moved past offset 0", instance)
	equal(o.t, "the message's key", c.Message.Key, "poison")
	o.exits(6, "dlq add "+name+" --topic "+name+" --offset 1 --yes", "is not the first unfinished message")
	o.exits(0, "dlq add "+name+" --topic "+name+" --offset 0 --preview", "would be")
	o.exits(0, "dlq list "+name, "0 dead letters")
	o.mend(c)
	o.exits(0, "dlq list "+name, "poison", "1 dead letter")
	equal(o.t, "it has moved on", o.node.Cursors(name, name)[0] >= 1, true)
}

func (o onCall) kafkaMember(name string, options ...kgo.Opt) *kgo.Client {
	return streamClient(o.t, []*plaittest.Node{o.node}, append([]kgo.Opt{
		kgo.ConsumerGroup(name), kgo.ConsumeTopics(name), kgo.HeartbeatInterval(100 * time.Millisecond), kgo.DisableAutoCommit(),
	}, options...)...)
}

func whyATransactionIsOpen(o onCall, name string) {
	member := o.kafkaMember(name, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	writer := streamClient(o.t, []*plaittest.Node{o.node}, kgo.TransactionalID("checkout-7"), kgo.TransactionTimeout(10*time.Minute))
	check(o.t, writer.BeginTransaction())
	check(o.t, writer.ProduceSync(o.t.Context(), &kgo.Record{Topic: name, Value: []byte("undecided")}).FirstErr())
	o.fill(name, "behind")
	o.until("group get "+name, "kafka-")
	_, c := o.why(name, "open_transaction", true, `"checkout-7"`, "2 messages wait")
	o.until("doctor --no-dial --patience 300ms", `PROBLEM: Kafka transaction "checkout-7"`)
	o.mend(c)
	records := pollRecords(o.t, member, 1)
	equal(o.t, "what it reads", string(records[0].Value), "behind")
	check(o.t, member.CommitRecords(o.t.Context(), records...))
	v, _ := o.why(name, "caught_up", false) // although the marker is beyond its cursor
	equal(o.t, "lag", v.Lag, 0)
}

func whyAKafkaMemberHangs(o onCall, name string) {
	o.fill(name, "poison", "next")
	member := o.kafkaMember(name, kgo.ClientID("worker-3"))
	pollRecords(o.t, member, 1)
	_, c := o.why(name, "stuck_message", true, `"worker-3"`)
	o.exits(6, "dlq add "+name+" --topic "+name+" --offset 0 --yes", "has Kafka members")
	member.Close()
	o.mend(c)
	equal(o.t, "what its successor reads", string(pollRecords(o.t, o.kafkaMember(name), 1)[0].Value), "next")
}

func whyARebalanceWaits(o onCall, name string) {
	o.fill(name, "one")
	release := make(chan struct{})
	defer close(release)
	eager := kgo.Balancers(kgo.RangeBalancer())
	pollRecords(o.t, o.kafkaMember(name, eager, kgo.ClientID("laggard"), kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) { <-release })), 1)
	o.kafkaMember(name, eager)
	_, c := o.why(name, "rebalance", true, "waits for", "to join again")
	equal(o.t, "the member", c.Member.Name, "laggard")
}

func whyAKeyIsStuck(o onCall, name string) {
	o.exits(0, "group create "+name+" --fifo")
	client := grpctest.Dial(o.t, o.node.GRPC, name, name)
	for _, body := range []string{"first", "second", "third"} {
		_, err := client.Send(client.Ordered("alice", body))
		check(o.t, err)
	}
	leaseSome(o.t, client, 1)
	_, c := o.why(name, "stuck_key", true, "to acknowledge offset 0", "2 messages wait behind it for its key")
	equal(o.t, "a member is named", c.Member.Address != "", true)
	o.mend(c)
	equal(o.t, "the next of the key", string(leaseSome(o.t, client, 1)[0].GetBody()), "second")
	o.until("dlq list "+name, "first")
}

func whyARateLimitHolds(o onCall, name string) {
	r := dialRabbit(o.t, o.node)
	r.declare(name, nil)
	r.publish(name, numbered("m", 2000)...)
	o.exits(0, "limit set topic amqp--"+name+" --read-messages 20")
	check(o.t, r.Qos(1, 0, false))
	deliveries := r.consume(name, false)
	go func() {
		for d := range deliveries {
			time.Sleep(5 * time.Millisecond) // its work
			_ = d.Ack(false)
		}
	}()
	_, c := o.why(name, "rate_limit", false, `topic "amqp--limited"`)
	o.mend(c)
	o.until("why --patience 300ms "+name, "will catch up in about")
	v, _ := o.why(name, "slow", false, "merely slow")
	equal(o.t, "it has a time to drain", v.TimeToDrain != nil && *v.TimeToDrain > 0, true)
}

func whyAnAMQPConsumerHangs(o onCall, name string) {
	r := dialRabbit(o.t, o.node)
	r.declare(name, nil)
	r.publish(name, "poison", "next")
	o.why(name, "no_members", true, `queue "unacked"`)
	check(o.t, r.Qos(1, 0, false))
	deliveries, err := r.Consume(name, "mailer-1", false, false, false, false, nil)
	check(o.t, err)
	d := expectDeliveries(o.t, deliveries, "poison")
	o.why(name, "stuck_message", true, `for "mailer-1" at 127.0.0.1:`, "to acknowledge")
	for range 3 {
		check(o.t, d.Nack(false, true))
		d = expectDeliveries(o.t, deliveries, "poison")
	}
	_, c := o.why(name, "stuck_message", true, "delivered 3 times without success")
	o.mend(c)
	check(o.t, d.Nack(false, true))
	check(o.t, expectDeliveries(o.t, deliveries, "next").Ack(false))
	o.until("dlq list "+name, "poison")
	o.until("doctor --no-dial", `queue "unacked" has 1 dead letter`)
	o.exits(0, "dlq redrive "+name+" --yes", "1 redriven")
	equal(o.t, "it has its tries again", expectDeliveries(o.t, deliveries, "poison").Redelivered, false)

	_, err = r.QueueDeclare(name+"-own", false, false, true, false, nil)
	check(o.t, err)
	r.publish(name+"-own", "reply")
	o.why(name+"-own", "no_members", false, "exclusive")
	o.exits(6, "queue pause "+name+"-own", "exclusive")
}
