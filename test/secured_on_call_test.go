package test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

// flow is one protocol's load: what was acknowledged to its producer, and what its consumer got.
type flow struct {
	name     string
	acked    atomic.Int64
	missing  sync.Map // the bodies that were acknowledged, and have not come
	received sync.Map
}

func (f *flow) produce(ctx context.Context, send func(body string) error) {
	for i := 0; ctx.Err() == nil; i++ {
		if body := fmt.Sprint(f.name, "-", i); send(body) == nil {
			f.missing.Store(body, true)
			f.acked.Add(1)
		}
		time.Sleep(5 * time.Millisecond) // leaves the machine to other tests
	}
}

func (f *flow) lost() (bodies []string) {
	for body := range f.missing.Range {
		if _, came := f.received.Load(body); came {
			f.missing.Delete(body)
		} else {
			bodies = append(bodies, body.(string))
		}
	}
	return bodies
}

func awaitMore(t *testing.T, flows ...*flow) {
	t.Helper()
	for _, f := range flows {
		goal := f.acked.Load() + 20
		plaittest.Eventually(t, "more sends by "+f.name, func() bool { return f.acked.Load() >= goal })
	}
}

// securedCluster requires a login and TLS. The Go RocketMQ client has no TLS, so it goes through tunnels.
type securedCluster struct {
	t       *testing.T
	nodes   []*plaittest.Node
	gateway *plaittest.Node
	caFile  string
	trusted *tls.Config
}

func startSecuredCluster(t *testing.T) securedCluster {
	flags := append(plaittest.SecureFlags(t), "--tls", "required")
	ca := plaittest.Run(t, "key", "ca", flags[0], flags[1]).Stdout()
	c := securedCluster{t: t, caFile: writeTemp(t, "ca.pem", ca), trusted: trusting(ca)}
	c.nodes = plaittest.LaunchCluster(t, func(host string) []string {
		bound, _ := strconv.Atoi(plaittest.FreePort(t, host))
		mapped, _ := strconv.Atoi(plaittest.FreePort(t, outside))
		for _, lane := range []int{0, 4, 8} {
			tunnel(t, fmt.Sprint(outside, ":", mapped+lane), fmt.Sprint(host, ":", bound+lane), new(atomic.Int64), c.trusted)
		}
		return append(slices.Clip(flags), "--rocketmq-port", strconv.Itoa(bound), "--advertise", fmt.Sprint(outside, ":", mapped, "@", outside, "/32"))
	})
	c.gateway = &plaittest.Node{NameServer: net.JoinHostPort(outside, plaittest.FreePort(t, outside))}
	tunnel(t, c.gateway.NameServer, c.nodes[0].NameServer, new(atomic.Int64), c.trusted)
	return c
}

const sharedPassword = "one password for the test's users"

func (c securedCluster) as(user, password string) onCall {
	return onCall{c.t, c.nodes[0], []string{"--ca", c.caFile, "--user", user, "--password-file", writeTemp(c.t, "password", password)}}
}

func (c securedCluster) newUser(admin onCall, name string, grants ...string) onCall {
	create := exec.Command(plaittest.Binary(c.t), append([]string{"user", "create", name, "--password-stdin", "--server", admin.node.HTTP}, admin.flags...)...)
	create.Env, create.Stdin = plaittest.Environment(), strings.NewReader(sharedPassword)
	equal(c.t, "the exit code of user create", plaittest.Spawn(c.t, create).Wait(), 0)
	for _, grant := range grants {
		admin.exits(0, "user grant "+name+" "+grant)
	}
	return c.as(name, sharedPassword)
}

// onChannel runs work on a connection to each node in turn, whenever the last has failed.
func (c securedCluster) onChannel(ctx context.Context, work func(*amqp.Channel)) {
	for turn := 0; ctx.Err() == nil; turn++ {
		conn, err := amqp.DialConfig("amqps://"+c.nodes[turn%len(c.nodes)].AMQP, amqp.Config{
			TLSClientConfig: c.trusted.Clone(), SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "shop", Password: sharedPassword}},
		})
		if err != nil {
			time.Sleep(20 * time.Millisecond)
			continue
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		if channel, err := conn.Channel(); err == nil {
			work(channel)
		}
		stop()
		_ = conn.Close()
	}
}

func (c securedCluster) loadAMQP(producing, consuming context.Context, f *flow, running *sync.WaitGroup) {
	channels := make(chan *amqp.Channel)
	running.Go(func() {
		c.onChannel(producing, func(channel *amqp.Channel) {
			closed := channel.NotifyClose(make(chan *amqp.Error, 1))
			for channel.Confirm(false) == nil {
				select {
				case channels <- channel:
				case reason := <-closed:
					c.t.Log("an AMQP channel closed:", reason)
					return
				}
			}
		})
	})
	running.Go(func() {
		f.produce(producing, func(body string) error {
			select {
			case channel := <-channels:
				confirm, err := channel.PublishWithDeferredConfirm("", f.name, false, false, amqp.Publishing{Body: []byte(body)})
				if err == nil && !confirm.Wait() {
					err = amqp.ErrClosed
				}
				return err
			case <-producing.Done():
				return producing.Err()
			}
		})
	})
	running.Go(func() {
		c.onChannel(consuming, func(channel *amqp.Channel) {
			deliveries, err := channel.Consume(f.name, "", false, false, false, false, nil)
			if err != nil {
				return
			}
			for d := range deliveries {
				f.received.Store(string(d.Body), true)
				_ = d.Ack(false) // it comes again if this fails
			}
		})
	})
}

func (c securedCluster) loadKafka(producing, consuming context.Context, f *flow, running *sync.WaitGroup) {
	login := []kgo.Opt{kgo.DialTLSConfig(c.trusted), kgo.SASL(scram.Auth{User: "shop", Pass: sharedPassword}.AsSha256Mechanism())}
	writer := streamClient(c.t, c.nodes, append(login, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0))...)
	reader := streamClient(c.t, c.nodes, append(login, kgo.ConsumerGroup(f.name), kgo.ConsumeTopics(f.name),
		kgo.AutoCommitInterval(100*time.Millisecond), kgo.HeartbeatInterval(200*time.Millisecond))...)
	running.Go(func() {
		f.produce(producing, func(body string) error {
			return writer.ProduceSync(producing, &kgo.Record{Topic: f.name, Value: []byte(body)}).FirstErr()
		})
	})
	running.Go(func() {
		for consuming.Err() == nil {
			reader.PollFetches(consuming).EachRecord(func(r *kgo.Record) { f.received.Store(string(r.Value), true) })
		}
	})
}

// loadRocketMQ returns what starts a consumer.
func (c securedCluster) loadRocketMQ(producing context.Context, f *flow, running *sync.WaitGroup) func() *member {
	login := primitive.Credentials{AccessKey: "shop", SecretKey: sharedPassword}
	s := startSender(c.t, c.gateway, producer.WithCredentials(login))
	running.Go(func() {
		f.produce(producing, func(body string) error {
			result, err := s.SendSync(producing, text(f.name, body))
			if err == nil && result.Status != primitive.SendOK {
				err = fmt.Errorf("status %d", result.Status)
			}
			return err
		})
	})
	return func() *member {
		return subscription{group: f.name, topic: f.name, verdict: func(m *primitive.MessageExt) consumer.ConsumeResult {
			f.received.Store(string(m.Body), true)
			return consumer.ConsumeSuccess
		}}.start(c.t, c.gateway, consumer.WithCredentials(login), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithStrategy(takeAll))
	}
}

// takeAll is for a group of one. A member that stops before it has connected again to a restarted node keeps its place for a minute.
func takeAll(_, _ string, all []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue {
	return all
}

func TestASecuredClusterUnderLoadIsLookedAfterAndRestarted(t *testing.T) {
	t.Parallel()
	c := startSecuredCluster(t)
	admin := c.as(plaittest.Admin, plaittest.AdminPassword)
	admin.until("cluster status --json", `"settled":true,"tolerates":1`)
	for _, command := range []string{"topic create orders --queues 3", "topic create events --queues 3", "queue create mail"} {
		admin.exits(0, command)
	}
	shop := c.newUser(admin, "shop", "read,write topic *", "read group *", "read,write queue mail")
	watcher := c.newUser(admin, "watcher", "read cluster")
	operator := c.newUser(admin, "operator", "manage cluster", "all topic *", "all group *", "all queue *", "all transaction *")

	orders, events, mail := &flow{name: "orders"}, &flow{name: "events"}, &flow{name: "mail"}
	producing, stopProducing := context.WithCancel(t.Context())
	consuming, stopConsuming := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stopConsuming()
	defer stopProducing()
	startMember := c.loadRocketMQ(producing, orders, &running)
	first := startMember()
	c.loadKafka(producing, consuming, events, &running)
	c.loadAMQP(producing, consuming, mail, &running)
	awaitMore(t, orders, events, mail)

	operator.until("doctor", "24 of 24 lead from this machine")
	watcher.exits(0, "doctor", "clients must log in")
	shop.exits(6, "doctor", "may not read the cluster")
	shop.exits(6, "why other --vhost /", "may not")
	for name, kind := range map[string]string{"orders": "group", "events": "group", "mail": "queue"} {
		shop.until("why "+name+" --json", `"members":1`)
		shop.exits(6, kind+" pause "+name, "may not manage")
		operator.exits(0, kind+" pause "+name+" --reason drill")
		_, paused := watcher.why(name, "paused", true, "operator at 127.", "drill")
		operator.mend(paused)
		watcher.exits(6, "dlq list "+name, "may not read")
		watcher.exits(6, "dlq add "+name+" --topic "+name+" --offset 0 --yes", "may not manage")
		operator.exits(0, "dlq redrive "+name+" --yes", "no dead letter matches")
	}
	operator.exits(0, "send orders reminder --key order-17 --delay 1h")
	operator.exits(0, "timer cancel order-17 --yes", "cancelled")
	operator.exits(0, "group seek orders --to first --yes", "to undo")
	operator.exits(6, "group seek events --to first --yes", "has Kafka members")
	operator.exits(0, "txn list")
	operator.exits(0, "disk", "LARGEST TOPICS")
	operator.exits(0, "node drain 127.0.0.12 --preview", "would drain")
	admin.until("audit", "queue paused")

	// Only one who may read a message is told its key.
	operator.exits(0, "topic create idle --queues 1")
	operator.exits(0, "consume idle --group idle")
	operator.fill("idle", "private")
	_, told := operator.why("idle", "no_members", true)
	_, spared := watcher.why("idle", "no_members", true)
	equal(t, "the keys that each is told", told.Message.Key+"/"+spared.Message.Key, "private/")

	for i, node := range c.nodes {
		node.Stop()
		awaitMore(t, events, mail)
		node.Start()
		operator.node = c.nodes[(i+1)%len(c.nodes)]
		operator.until("cluster status --json", `"settled":true,"tolerates":1`)
		awaitMore(t, orders, events, mail)
	}
	stopProducing()
	first.stop() // this client would take half a minute to notice that its pulls went with their connections
	startMember()
	for _, f := range []*flow{orders, events, mail} {
		for deadline := time.Now().Add(plaittest.Patience); len(f.lost()) > 0; time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				why, _ := operator.run("why", f.name)
				t.Fatalf("of %d that were acknowledged, these never came: %.500s\n%s", f.acked.Load(), strings.Join(f.lost(), " "), why)
			}
		}
		t.Logf("%s: all %d came", f.name, f.acked.Load())
	}
	operator.exits(0, "doctor")
}
