package client_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/client"
)

var errFailed = errors.New("it failed")

func TestADeliveryHasAllThatWasSentAndItsTrace(t *testing.T) {
	t.Parallel()
	for _, broadcast := range []bool{false, true} {
		r := newConsumeRig(t)
		span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})
		seen := make(chan *client.Delivery, 2)
		// The topic does not exist yet.
		r.consume(client.Subscription{Broadcast: broadcast, Ordered: true, From: client.FromFirst()}, func(ctx context.Context, d *client.Delivery) error {
			if got := trace.SpanContextFromContext(ctx); got.TraceID() != span.TraceID() {
				t.Errorf("the handler's trace is %v", got)
			}
			seen <- d
			return nil
		})
		for _, id := range []string{"", "with-id"} { // which are stored in different formats
			sent := client.Message{Topic: "orders", Key: "a \xff key", Tag: "paid", ID: id, Body: []byte("hi"), Headers: map[string]string{"h": "\x01", "empty": ""}}
			receipt, err := r.Send(trace.ContextWithSpanContext(t.Context(), span), sent)
			r.ok(err)
			d := take(t, seen)
			delete(d.Headers, "traceparent")
			if d.Topic != "orders" || d.Key != sent.Key || d.Tag != "paid" || d.ID != id || string(d.Body) != "hi" || !maps.Equal(d.Headers, sent.Headers) ||
				d.Group != "billing" || d.Attempt != 1 || d.Identity == "" || d.Queue != receipt.Queue || d.Offset != receipt.Offset || time.Since(d.StoredAt) > patience {
				t.Errorf("got %+v", d)
			}
		}
	}
}

func TestFailuresAreRetriedAndEndAsDeadLettersThatKeepTheirIdentity(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	r.setRetries(1, "1ms")
	r.send("k", "fails", "panics", "exits", "rejected", "later", "fine")
	var healed atomic.Bool
	var identities sync.Map
	seen := make(chan *client.Delivery, 100)
	r.consume(client.Subscription{Concurrency: 2}, func(_ context.Context, d *client.Delivery) error {
		if first, _ := identities.LoadOrStore(string(d.Body), d.Identity); first != d.Identity || d.Topic != "orders" || d.Key != "k" {
			t.Errorf("%s came again as %+v", first, d)
		}
		switch seen <- d; {
		case healed.Load() || string(d.Body) == "fine":
			return nil
		case string(d.Body) == "panics":
			panic("oh")
		case string(d.Body) == "exits":
			runtime.Goexit()
		case string(d.Body) == "rejected":
			return fmt.Errorf("wrapped: %w", client.Reject(errFailed))
		case string(d.Body) == "later":
			return client.RetryAfter(time.Millisecond, nil)
		}
		return errFailed
	})
	expectTries(t, seen, "fails#1", "fails#2", "panics#1", "panics#2", "exits#1", "exits#2", "rejected#1", "later#1", "later#2", "fine#1")
	r.awaitDone()

	healed.Store(true)
	redrive, err := r.deadLetters.RedriveDeadLetters(t.Context(), &pb.RedriveDeadLettersRequest{Filter: &pb.DeadLetterFilter{Group: "billing"}})
	r.ok(err)
	for redrive.Receive() {
		r.ok(redrive.Err())
	}
	r.ok(redrive.Close())
	expectTries(t, seen, "fails#1", "panics#1", "exits#1", "rejected#1", "later#1")
	r.awaitDone()
}

func TestKeysKeepTheirOrderThroughFailuresAndAMemberThatDidNotAskForIt(t *testing.T) {
	t.Parallel()
	const keys, each = 20, 50
	r := newConsumeRig(t)
	r.setRetries(100, "1ms")
	var mu sync.Mutex
	next, busy, failed := map[string]int{}, map[string]bool{}, map[string]bool{}
	handler := func(_ context.Context, d *client.Delivery) error {
		number, _ := strconv.Atoi(string(d.Body))
		mu.Lock()
		if busy[d.Key] || next[d.Key] != number {
			t.Errorf("key %s got %d when %d was next; busy: %v", d.Key, number, next[d.Key], busy[d.Key])
		}
		busy[d.Key] = true
		mu.Unlock()
		runtime.Gosched()
		mu.Lock()
		defer mu.Unlock()
		if busy[d.Key] = false; number%17 == 3 && !failed[d.Identity] {
			failed[d.Identity] = true
			return errFailed
		} else if next[d.Key]++; number == 30 {
			return client.Reject(nil)
		}
		return nil
	}
	r.consume(client.Subscription{Ordered: true}, handler)
	r.awaitMembers(1)
	r.consume(client.Subscription{}, handler)
	r.awaitMembers(2)
	for _, key := range series("key-%d", keys) {
		r.send(key, series("%d", each)...)
	}
	r.awaitDone()
	mu.Lock()
	defer mu.Unlock()
	for _, key := range series("key-%d", keys) {
		if next[key] != each {
			t.Errorf("%s came to %d", key, next[key])
		}
	}
}

func TestASubscriptionThatCannotBeKeptIsRefused(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	r.watch(client.Subscription{})
	r.awaitMembers(1)
	for what, s := range map[string]client.Subscription{
		"order in a group that runs without": {Topic: "orders", Group: "billing", Ordered: true},
		"no group":                           {Topic: "orders"},
		"a bad name":                         {Topic: "orders", Group: strings.Repeat("g", 256)},
		"a bad filter":                       {Topic: "orders", Group: "billing", Where: "a >"},
		"a bad filter in a broadcast":        {Topic: "orders", Broadcast: true, Where: "a >"},
		"a short lease":                      {Topic: "orders", Group: "billing", Lease: 1},
	} {
		r.send("", "so that the topic exists")
		if err := r.Consume(t.Context(), s, func(context.Context, *client.Delivery) error { return nil }); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("%s: %v", what, err)
		}
	}
}

func TestAStuckKeyStallsNoOtherAndKeepsItsLeases(t *testing.T) {
	t.Parallel()
	const lease = 2 * time.Second
	r := newConsumeRig(t)
	r.send("stuck", series("s%d", 30)...)
	seen, unstick := make(chan *client.Delivery, 1000), make(chan struct{})
	r.consume(client.Subscription{Ordered: true, Concurrency: 2, Lease: lease}, func(ctx context.Context, d *client.Delivery) error {
		if seen <- d; string(d.Body) == "s0" {
			<-unstick
		}
		return ctx.Err()
	})
	expectTries(t, seen, "s0#1")
	r.send("free", series("f%d", 200)...)
	expectTries(t, seen, series("f%d#1", 200)...)
	time.Sleep(lease) // which is the point
	close(unstick)
	expectTries(t, seen, series("s%d#1", 30)[1:]...)
	r.awaitDone()
}

func TestAConsumerThatTurnsSlowGivesBackWhatItFetchedAhead(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	first, unstick := make(chan *client.Delivery, 1000), make(chan struct{})
	r.consume(client.Subscription{Concurrency: 1}, func(_ context.Context, d *client.Delivery) error {
		if first <- d; d.Body[0] == 's' {
			<-unstick
		}
		return nil
	})
	defer close(unstick)
	r.send("k", series("fast%d", 100)...)
	expectTries(t, first, series("fast%d#1", 100)...)
	r.send("k", series("slow%d", 50)...)
	running := string(take(t, first).Body) + "#1"
	second := r.watch(client.Subscription{})
	expectTries(t, second, slices.DeleteFunc(series("slow%d#1", 50), func(try string) bool { return try == running })...)
}

func TestAStopFinishesWhatRunsAndGivesBackTheRestUntried(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	r.send("k", "a", "b", "c")
	seen, finish := make(chan *client.Delivery, 10), make(chan struct{})
	stop := r.consume(client.Subscription{Ordered: true}, func(ctx context.Context, d *client.Delivery) error {
		seen <- d
		<-finish
		return ctx.Err()
	})
	expectTries(t, seen, "a#1")
	go stop()
	r.awaitMembers(0)
	close(finish)
	stop()
	r.awaitGroup("two to be left, and not leased", func(g *pb.Group) bool { return g.GetLag() == 2 && g.GetLeased() == 0 })

	// A handler that outlasts StopTimeout is interrupted, which is no try either.
	stop = r.consume(client.Subscription{StopTimeout: time.Millisecond}, func(ctx context.Context, d *client.Delivery) error {
		seen <- d
		<-ctx.Done()
		return ctx.Err()
	})
	expectTries(t, seen, "b#1")
	stop()
	rest := r.watch(client.Subscription{})
	expectTries(t, rest, "b#1", "c#1")
}

func TestMembersWithDifferentFiltersLoseNothing(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	paid := r.watch(client.Subscription{Tags: "paid"})
	large := r.watch(client.Subscription{Where: "amount > 100"})
	r.awaitMembers(2)
	var messages []client.Message
	for _, body := range series("%d", 30) {
		m := client.Message{Topic: "orders", Key: "k", Body: []byte(body)}
		tagged, costly := m, m
		tagged.Tag, costly.Headers = "paid", map[string]string{"amount": "500"}
		messages = append(messages, m, tagged, costly)
	}
	_, err := r.SendBatch(t.Context(), messages)
	r.ok(err)
	expectTries(t, paid, series("%d#1", 30)...)
	expectTries(t, large, series("%d#1", 30)...)
	r.awaitDone()
}

func TestAConsumerCarriesOnThroughARestart(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	seen, finish := make(chan *client.Delivery, 10), make(chan struct{})
	r.consume(client.Subscription{}, func(_ context.Context, d *client.Delivery) error {
		seen <- d
		<-finish
		return nil
	})
	everything := r.watch(client.Subscription{Broadcast: true, From: client.FromFirst()})
	r.send("", "before")
	expectTries(t, seen, "before#1")
	r.ok(r.broker.Stop())
	close(finish) // so its ack has to wait
	r.ok(r.broker.Restart(t.Context()))
	r.send("", "after")
	expectTries(t, seen, "after#1")
	expectTries(t, everything, "before#1", "after#1")
	r.awaitDone()
}

func TestAHandlerIsToldWhenItsLeaseIsLost(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	seen, causes := make(chan *client.Delivery, 10), make(chan error, 1)
	r.send("", "a")
	var calls atomic.Int32
	r.consume(client.Subscription{Lease: time.Second}, func(ctx context.Context, d *client.Delivery) error {
		if seen <- d; calls.Add(1) == 1 {
			<-ctx.Done()
			causes <- context.Cause(ctx)
			return errFailed
		}
		return nil
	})
	expectTries(t, seen, "a#1")
	r.ok(r.broker.Stop())
	if cause := take(t, causes); !errors.Is(cause, client.ErrLeaseLost) {
		t.Errorf("the cause is %v", cause)
	}
	r.ok(r.broker.Restart(t.Context()))
	take(t, seen) // as a second try, unless its release came just before the lease's end
	r.awaitDone()
}

// spoilFirstReceive puts the client behind a proxy.
func (r *consumeRig) spoilFirstReceive(spoil func(_ http.ResponseWriter, _ *http.Request, forward http.Handler)) {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.broker.Address()})
	forward.Transport = &http.Transport{DisableKeepAlives: true}
	forward.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	var spoiled atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if strings.HasSuffix(request.URL.Path, "/Receive") && !spoiled.Swap(true) {
			spoil(w, request, forward)
		} else {
			forward.ServeHTTP(w, request)
		}
	}))
	r.t.Cleanup(proxy.Close)
	r.Client = r.connect(proxy.URL)
}

func TestAnAnswerThatIsLostCostsNeitherATryNorTheLeasesTime(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	r.send("k", "a", "b")
	r.spoilFirstReceive(func(_ http.ResponseWriter, request *http.Request, forward http.Handler) {
		forward.ServeHTTP(httptest.NewRecorder(), request)
		panic(http.ErrAbortHandler)
	})
	seen := r.watch(client.Subscription{Lease: time.Hour})
	expectTries(t, seen, "a#1", "b#1")
}

func TestAConsumerOutlastsAProxyThatHasNoRoute(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	r.send("k", "a")
	r.spoilFirstReceive(func(w http.ResponseWriter, request *http.Request, _ http.Handler) { http.NotFound(w, request) })
	expectTries(t, r.watch(client.Subscription{}), "a#1")
}

func TestABroadcastReachesEveryConsumerAndRetriesInPlace(t *testing.T) {
	t.Parallel()
	r := newConsumeRig(t)
	r.send("k", "old")
	time.Sleep(2 * time.Millisecond) // for a later time of storing
	from := client.FromTime(time.Now())
	plain := r.watch(client.Subscription{Broadcast: true, From: from})
	failing := make(chan *client.Delivery, 100)
	r.consume(client.Subscription{Broadcast: true, Ordered: true, From: from}, func(_ context.Context, d *client.Delivery) error {
		if failing <- d; string(d.Body) == "bad" {
			return client.RetryAfter(time.Millisecond, errFailed)
		}
		return nil
	})
	r.send("k", "bad", "good")
	expectTries(t, plain, "bad#1", "good#1")
	for _, try := range []string{"bad#1", "bad#2", "bad#3", "bad#4", "good#1"} {
		expectTries(t, failing, try)
	}
	group := r.watch(client.Subscription{From: from})
	expectTries(t, group, "bad#1", "good#1")
	r.awaitDone()
}
