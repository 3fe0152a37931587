package client_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/embedded"
)

const patience = 20 * time.Second

// consumeRig has a broker with the topic "orders" and the group "billing" in mind.
type consumeRig struct {
	*client.Client
	t           testing.TB
	broker      *embedded.Broker
	groups      api.GroupServiceClient
	deadLetters api.DeadLetterServiceClient
}

func newConsumeRig(t testing.TB) *consumeRig { return newConsumeRigWith(t, embedded.Options{}) }

func newConsumeRigWith(t testing.TB, options embedded.Options) *consumeRig {
	options.Logger = slog.New(slog.DiscardHandler)
	r := &consumeRig{t: t, broker: embedded.StartTestWith(t, options)}
	base, web := "http://"+r.broker.Address(), &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	r.groups, r.deadLetters = api.NewGroupServiceClient(web, base), api.NewDeadLetterServiceClient(web, base)
	r.Client = r.connect(r.broker.Address())
	return r
}

func (r *consumeRig) connect(address string) *client.Client {
	c, err := client.Connect(r.t.Context(), client.Options{Nodes: []string{address}, Logger: slog.New(slog.DiscardHandler)})
	r.ok(err)
	r.t.Cleanup(func() { r.ok(c.Close()) })
	return c
}

func (r *consumeRig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *consumeRig) send(key string, bodies ...string) {
	r.t.Helper()
	var messages []client.Message
	for _, body := range bodies {
		messages = append(messages, client.Message{Topic: "orders", Key: key, Body: []byte(body)})
	}
	_, err := r.SendBatch(r.t.Context(), messages)
	r.ok(err)
}

func (r *consumeRig) setRetries(most int32, delays string) {
	_, err := r.groups.CreateGroup(r.t.Context(), &pb.CreateGroupRequest{Name: "billing", Settings: &pb.GroupSettings{RetryMax: &most, RetryDelays: &delays}})
	r.ok(err)
}

// consume returns a function that stops the consumer and waits for it.
func (r *consumeRig) consume(s client.Subscription, handler client.Handler) (stop func()) {
	s.Topic, s.Group = "orders", "billing"
	ctx, cancel := context.WithCancel(r.t.Context())
	c, ended := r.Client, make(chan error, 1)
	go func() { ended <- c.Consume(ctx, s, handler) }()
	stop = sync.OnceFunc(func() {
		if cancel(); take(r.t, ended) != nil {
			r.t.Error("Consume failed")
		}
	})
	r.t.Cleanup(stop)
	return stop
}

// watch consumes into a channel.
func (r *consumeRig) watch(s client.Subscription) <-chan *client.Delivery {
	seen := make(chan *client.Delivery, 10_000)
	r.consume(s, func(_ context.Context, d *client.Delivery) error { seen <- d; return nil })
	return seen
}

// awaitGroup polls, as the broker has no way to signal.
func (r *consumeRig) awaitGroup(what string, holds func(*pb.Group) bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		answer, err := r.groups.GetGroup(r.t.Context(), &pb.GetGroupRequest{Name: "billing"})
		if err == nil && holds(answer.GetGroup()) {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatalf("waited for %s; the group is %v (%v)", what, answer.GetGroup(), err)
		}
	}
}

func (r *consumeRig) awaitDone() {
	r.t.Helper()
	r.awaitGroup("all to be settled", func(g *pb.Group) bool { return g.GetLag() == 0 })
}

func (r *consumeRig) awaitMembers(count int32) {
	r.t.Helper()
	r.awaitGroup(fmt.Sprint(count, " members"), func(g *pb.Group) bool { return g.GetMemberCount() == count })
}

func take[T any](t testing.TB, from <-chan T) (item T) {
	t.Helper()
	select {
	case item = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return item
}

// expectTries takes as many deliveries as it is given of the form body#attempt, in any order.
func expectTries(t testing.TB, from <-chan *client.Delivery, want ...string) {
	t.Helper()
	var got []string
	for range want {
		d := take(t, from)
		got = append(got, fmt.Sprintf("%s#%d", d.Body, d.Attempt))
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func series(format string, count int) (all []string) {
	for i := range count {
		all = append(all, fmt.Sprintf(format, i))
	}
	return all
}
