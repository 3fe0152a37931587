package rocketmq5

import (
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// long is a lease or a wait that no test sits through.
const long = time.Minute

// harness is a server with the topic "orders", whose clients are in the group "billing".
type harness struct {
	*Server
	t       testing.TB
	session *broker.Session
	address string
}

func newHarness(t testing.TB, adjust ...func(*limits)) *harness {
	t.Helper()
	return openHarness(t, false, adjust...)
}

func openHarness(t testing.TB, requireLogin bool, adjust ...func(*limits)) *harness {
	t.Helper()
	b := brokertest.Open(t, func(o *broker.Options) {
		o.RequireLogin = requireLogin
		o.Checks = broker.Checks{After: 50 * time.Millisecond, Interval: time.Minute, Max: 15}
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	l := defaultLimits
	l.tick, l.absence, l.leastInvisible = 10*time.Millisecond, 20*time.Millisecond, 10*time.Millisecond
	for _, change := range adjust {
		change(&l)
	}
	s, err := start(Options{
		Broker: b, Presence: presence.New(), Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
		Listener: listener,
	}, l)
	ok(t, err)
	h := &harness{s, t, brokertest.Itself(b), listener.Addr().String()}
	t.Cleanup(func() {
		ok(t, s.Close())
		if used := []int{s.budgets.requests.Used(), s.budgets.replies.Used(), s.budgets.state.Used()}; slices.Max(used) > 0 {
			t.Errorf("the budgets for requests, replies and state still hold %v bytes", used)
		}
	})
	h.createTopic("orders", 4, nil)
	return h
}

func (h *harness) createTopic(name string, queues int, attributes map[string]string) {
	h.t.Helper()
	spec := broker.NewTopicSpec(name, queues)
	spec.Attributes = attributes
	_, err := h.session.CreateTopic(h.t.Context(), spec)
	ok(h.t, err)
}

func (h *harness) setGroup(attributes map[string]string) {
	h.t.Helper()
	ok(h.t, h.session.EditGroupAttributes(h.t.Context(), "billing", broker.AttributeEdit{Set: attributes}))
}

func (h *harness) dial() *grpctest.Client {
	return grpctest.Dial(h.t, h.address, "orders", "billing")
}

func (h *harness) send(c *grpctest.Client, messages ...*pb.Message) *pb.SendResultEntry {
	h.t.Helper()
	result, err := c.Send(messages...)
	ok(h.t, err)
	return result
}

// receive expects one answer with exactly these bodies.
func (h *harness) receive(c *grpctest.Client, request *pb.ReceiveMessageRequest, bodies ...string) []*pb.Message {
	h.t.Helper()
	messages, err := c.Receive(request)
	ok(h.t, err)
	var got []string
	for _, m := range messages {
		got = append(got, string(m.GetBody()))
	}
	if !slices.Equal(got, bodies) {
		h.t.Fatalf("received %.50q, want %.50q", got, bodies)
	}
	return messages
}

func (h *harness) receiveOne(c *grpctest.Client, body string) *pb.Message {
	h.t.Helper()
	return h.receive(c, c.Simple(1, long, long), body)[0]
}

func (h *harness) receiveNothing(c *grpctest.Client) {
	h.t.Helper()
	h.receive(c, c.Simple(32, long, 0))
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t testing.TB, what string, err error, want pb.Code) {
	t.Helper()
	if grpctest.CodeOf(err) != want {
		t.Errorf("%s: got %.300v, want %s", what, err, want)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(brokertest.Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// valueOf reads a gauge or a counter.
func valueOf(metric prometheus.Metric) float64 {
	var read dto.Metric
	_ = metric.Write(&read) // neither can fail
	return read.GetGauge().GetValue() + read.GetCounter().GetValue()
}
