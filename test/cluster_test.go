package test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

var startCluster = plaittest.StartCluster

func queueName(q *primitive.MessageQueue) string { return fmt.Sprint(q.BrokerName, "/", q.QueueId) }

func queueNames(t *testing.T, node *plaittest.Node, topic string) (names []string) {
	t.Helper()
	for _, queue := range queuesOf(t, node, topic) {
		names = append(names, queueName(queue))
	}
	return names
}

func TestAGroupSharesThreeLanesAcrossNodes(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, nil)
	nodes[0].CreateTopic("orders", 6)
	equalLists(t, "queues", sorted(queueNames(t, nodes[1], "orders")),
		[]string{"plaitmq-0/0", "plaitmq-0/1", "plaitmq-1/0", "plaitmq-1/1", "plaitmq-2/0", "plaitmq-2/1"})
	billing := subscription{group: "billing", topic: "orders"}
	first, second := billing.start(t, nodes[0]), billing.start(t, nodes[1])
	first.awaitShare(3)
	second.awaitShare(3)
	for _, node := range nodes {
		plaittest.Eventually(t, "every node to list two members", func() bool { return len(node.Group("billing").GetMembers()) == 2 })
	}

	shared := fillQueues(t, nodes[2], "orders", "shared")
	plaittest.Within(t, beforeClientTimers, "every queue to be read", func() bool {
		return containsAll(bodiesOf(slices.Concat(first.messages(), second.messages())), shared)
	})
	equal(t, "deliveries to each", fmt.Sprint(len(first.messages()), len(second.messages())), "3 3")
	hosts := map[string]bool{}
	for _, m := range slices.Concat(first.messages(), second.messages()) {
		host, _, _ := net.SplitHostPort(m.StoreHost)
		hosts[host] = true
	}
	equal(t, "several nodes served pulls", len(hosts) > 1, true) // one may lead two lanes after a stall

	second.stop()
	first.awaitShare(6)
	alone := fillQueues(t, nodes[2], "orders", "alone")
	plaittest.Within(t, beforeClientTimers, "the remaining member to read every queue", func() bool {
		return containsAll(bodiesOf(first.messages()), alone)
	})
}

// arrivals records the first delivery of each event, by key.
type arrivals struct {
	mu    sync.Mutex
	byKey map[string][]string
}

func (a *arrivals) record(m *primitive.MessageExt) consumer.ConsumeResult {
	a.mu.Lock()
	defer a.mu.Unlock()
	if key := m.GetShardingKey(); !slices.Contains(a.byKey[key], string(m.Body)) {
		a.byKey[key] = append(a.byKey[key], string(m.Body))
	}
	return consumer.ConsumeSuccess
}

func (a *arrivals) of(key string) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.byKey[key])
}

func TestOrderSurvivesANewMemberAndALeadersDeath(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, nil)
	nodes[0].CreateTopic("ledger", 6)
	queues, keys, events := queueNames(t, nodes[0], "ledger"), numbered("account", 100), numbered("event", 6)
	byKey := producer.WithQueueSelector(producer.NewHashQueueSelector())
	s := startSender(t, nodes[0], byKey)
	// The members ask for routes 10 s after their start, and then every 30 s. Sending side by side gets the death in before that.
	send := func(bodies []string) {
		var senders errgroup.Group
		senders.SetLimit(10)
		for _, key := range keys {
			senders.Go(func() (err error) {
				for i, failures := 0, 0; i < len(bodies) && failures < 5; { // the client waits only 3 s
					if _, err = s.SendSync(t.Context(), text("ledger", bodies[i]).WithShardingKey(key)); err == nil {
						i++
					} else {
						failures++
					}
				}
				return err
			})
		}
		check(t, senders.Wait())
	}
	seen := arrivals{byKey: map[string][]string{}}
	expect := func(want []string) {
		t.Helper()
		plaittest.Within(t, takeOverLimit, "every key's events", func() bool {
			return !slices.ContainsFunc(keys, func(key string) bool { return len(seen.of(key)) < len(want) })
		})
		for _, key := range keys {
			equalLists(t, key, seen.of(key), want)
		}
	}
	// This client keeps its locks at a rebalance, so a share would reach the newcomer only
	// after a minute's lease. Instead both claim every queue, and the locks decide.
	greedy := consumer.WithStrategy(func(_, _ string, all []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue { return all })
	postings := subscription{group: "postings", topic: "ledger", verdict: seen.record}
	send(events[:1])
	holder := postings.start(t, nodes[0], orderly(greedy)...)
	expect(events[:1])
	newcomer := postings.start(t, nodes[1], orderly(greedy)...)
	send(events[1:3])

	equal(t, "the node that is to die serves a lane", slices.ContainsFunc(holder.messages(), func(m *primitive.MessageExt) bool {
		return strings.HasPrefix(m.StoreHost, "127.0.0.13:")
	}), true)
	nodes[2].Kill()
	plaittest.Eventually(t, "a new leader", func() bool {
		return plaittest.Run(t, "consume", "ledger", "--server", nodes[0].HTTP, "--from", "last").Wait() == 0
	})
	equalLists(t, "queues", queueNames(t, nodes[1], "ledger"), queues)
	s = startSender(t, nodes[1], byKey) // the old one would keep its route for 30 s
	send(events[3:5])
	expect(events[:5])
	equalLists(t, "delivered while another held the locks", bodiesOf(newcomer.messages()), nil)

	holder.stopBetweenRenewals()
	send(events[5:])
	expect(events)
}

// forward passes connections on from one address to another, as a port mapping
// does. They arrive from the address outside.
func forward(t *testing.T, from, to string, forwarded *atomic.Int64) {
	t.Helper()
	tunnel(t, from, to, forwarded, nil)
}

// tunnel is forward that adds TLS, unless trusted is nil.
func tunnel(t *testing.T, from, to string, forwarded *atomic.Int64, trusted *tls.Config) {
	t.Helper()
	listener, err := net.Listen("tcp", from)
	check(t, err)
	var pipes sync.WaitGroup
	t.Cleanup(func() {
		check(t, listener.Close())
		pipes.Wait()
	})
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(outside)}}
	dial := dialer.DialContext
	if trusted != nil {
		dial = (&tls.Dialer{NetDialer: &dialer, Config: trusted}).DialContext
	}
	pipe := func(a, b net.Conn) {
		defer context.AfterFunc(t.Context(), func() { _ = b.Close() })()
		_, _ = io.Copy(a, b) // however it ends, both sides close
		_ = a.Close()
	}
	pipes.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := dial(t.Context(), "tcp", to)
			if err != nil {
				_ = client.Close()
				continue
			}
			forwarded.Add(1)
			pipes.Go(func() { pipe(client, server) })
			pipes.Go(func() { pipe(server, client) })
		}
	})
}

const outside = "127.0.0.20"

func TestClientsInsideAndOutsideAPortMapping(t *testing.T) {
	t.Parallel()
	var toNameServer, toLanes atomic.Int64
	nodes := startCluster(t, func(host string) []string {
		bound, mapped := plaittest.FreePort(t, host), plaittest.FreePort(t, outside)
		for _, offset := range []int{0, 4, 8} {
			above := func(host, port string) string {
				number, err := strconv.Atoi(port)
				check(t, err)
				return net.JoinHostPort(host, strconv.Itoa(number+offset))
			}
			forward(t, above(outside, mapped), above(host, bound), &toLanes)
		}
		return []string{"--rocketmq-port", bound, "--advertise", outside + ":" + mapped + "@" + outside + "/32"}
	})
	gateway := &plaittest.Node{NameServer: net.JoinHostPort(outside, plaittest.FreePort(t, outside))}
	forward(t, gateway.NameServer, nodes[0].NameServer, &toNameServer)
	nodes[0].CreateTopic("orders", 3)

	inside := subscription{group: "inside", topic: "orders"}.start(t, nodes[0])
	direct := fillQueues(t, nodes[0], "orders", "direct")
	inside.expect(direct...)
	equal(t, "connections of direct clients through the mapping", toLanes.Load(), 0)

	beyond := subscription{group: "beyond", topic: "orders"}.start(t, gateway)
	all := slices.Concat(direct, fillQueues(t, gateway, "orders", "mapped"))
	for m, mapped := range map[*member]bool{inside: false, beyond: true} {
		m.expect(all...)
		for _, delivered := range m.messages() {
			equal(t, delivered.StoreHost+" is a mapped address", strings.HasPrefix(delivered.StoreHost, outside+":"), mapped)
			sentThrough := strings.HasPrefix(delivered.BornHost, outside+":")
			equal(t, string(delivered.Body)+" came through the mapping", sentThrough, strings.HasPrefix(string(delivered.Body), "mapped"))
		}
	}
}
