package trace

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/presence"
)

type harness struct {
	*broker.Session
	t       testing.TB
	b       *broker.Broker
	routing *exchange.Service
}

func open(t testing.TB, adjust ...func(*broker.Options)) *harness {
	b := brokertest.Open(t, adjust...)
	h := &harness{brokertest.Itself(b), t, b, exchange.New(b, slog.New(slog.DiscardHandler))}
	t.Cleanup(h.routing.Close)
	return h
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (h *harness) topic(name string, queues int) broker.Queue {
	return broker.Queue{Topic: must(h.CreateTopic(h.t.Context(), broker.NewTopicSpec(name, queues)))}
}

func (h *harness) send(q broker.Queue, key string, count int, hold message.Hold) int64 {
	record := must(broker.Encode(&message.Message{Key: []byte(key), Body: make([]byte, 100)}))
	record.Hold = hold
	var batch broker.Batch
	for range count {
		must(0, h.Add(&batch, q, record))
	}
	return must(h.SendAndWait(h.t.Context(), &batch))[0]
}

func (h *harness) trace(as *broker.Session, request Request) (*pb.TraceResponse, error) {
	request.MaxCount = max(request.MaxCount, 3)
	from := Sources{as, presence.New(), h.routing, h.b.Now(), func(broker.Sample) *pb.Sample { return &pb.Sample{} }}
	return Run(h.t.Context(), from, request)
}

func named(name string) Request { return Request{TraceRequest: broker.TraceRequest{Name: name}} }

// expect compares the steps, as topic/group:kind, and then the outcomes.
func (h *harness) expect(as *broker.Session, request Request, want string) *pb.TraceResponse {
	h.t.Helper()
	answer := must(h.trace(as, request))
	var got []string
	for _, step := range answer.Steps {
		got = append(got, fmt.Sprintf("%s/%s:%s", step.Topic, step.Group, step.Kind))
	}
	for _, m := range answer.Messages {
		for _, outcome := range m.Outcomes {
			got = append(got, outcome.Group+"="+outcome.State)
		}
	}
	if strings.Join(got, ", ") != want {
		h.t.Fatalf("got  %s\nwant %s", strings.Join(got, ", "), want)
	}
	return answer
}

func TestACallerSeesOnlyTheTopicsAndGroupsThatItMayRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, tick := open(t, brokertest.RequireLogin), func() { time.Sleep(time.Second) }
		orders, secrets := h.topic("orders", 1), h.topic("secrets", 1)
		h.send(orders, "k", 1, message.Hold{})
		tick()
		h.send(secrets, "k", 1, message.Hold{})
		for _, name := range []string{"billing", "fraud"} {
			tick()
			h.NotePull(broker.Pull{Group: must(h.Subscribe(t.Context(), name, "orders")), Member: name + "-1"}, orders, 0, 1)
		}
		tick()
		h.NoteFetch("stranger", orders, broker.Bounds{End: 1})
		tick()
		must(0, h.SendBack(t.Context(), broker.Locator(secrets.ID(), 0), "", broker.Failure{Group: "billing", Level: -1, MaxRetries: -1}))

		h.expect(h.Session, named("k"), "orders/:stored, secrets/:stored, orders/billing:delivered, orders/fraud:delivered, orders/:fetched, "+
			"%DLQ%billing/billing:dead letter, billing=in flight, fraud=in flight, billing=dead letter")
		clerk := h.b.Session(brokertest.NewUser(t, h.b, "clerk", auth.Grant{Actions: auth.Read, On: auth.Topic("orders")},
			auth.Grant{Actions: auth.Write, On: auth.Topic("secrets")}, auth.Grant{Actions: auth.Read, On: auth.Group("billing")}))
		h.expect(clerk, named("k"), "orders/:stored, orders/billing:delivered, billing=in flight")
		for _, in := range []*catalog.Topic{secrets.Topic, must(h.Topic("%DLQ%billing"))} {
			byID := Request{TraceRequest: broker.TraceRequest{Name: "an id", Locator: broker.Locator(in.Queues[0], 0)}}
			if h.expect(clerk, byID, ""); len(must(h.trace(h.Session, byID)).Messages) != 1 {
				t.Errorf("the id of the message in %s finds nothing for an admin", in.Name)
			}
		}
		_, groupErr := h.trace(clerk, Request{TraceRequest: broker.TraceRequest{Name: "k", Group: "fraud"}})
		_, nobodyErr := h.trace(h.b.Session(auth.Principal{}), named("k"))
		if !errors.Is(groupErr, broker.ErrDenied) || !errors.Is(nobodyErr, broker.ErrDenied) {
			t.Errorf("for a hidden group: %v; for nobody: %v", groupErr, nobodyErr)
		}
	})
}

func TestALeaseThatRunsOutAndACommitWithoutADelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := open(t)
		q := h.topic("t", 1)
		h.send(q, "k", 1, message.Hold{})
		request := broker.LeaseRequest{
			Group: must(h.Subscribe(t.Context(), "g", "t")), Queues: []broker.Queue{q}, MaxCount: 1, MaxBytes: 1 << 20, For: time.Second, MaxRetries: 1,
		}
		must(0, h.Lease(t.Context(), request, new(broker.Leases)))
		time.Sleep(2 * time.Second)
		h.expect(h.Session, named("k"), "t/:stored, t/g:delivered, t/g:lease ended, g=retrying")
		must(0, h.Lease(t.Context(), request, new(broker.Leases)))
		time.Sleep(2 * time.Second)
		h.expect(h.Session, named("k"), "t/:stored, t/g:delivered, t/g:lease ended, t/g:delivered, t/g:lease ended, t/g:given up, %DLQ%g/g:dead letter, g=dead letter")

		q = h.topic("u", 1)
		hasty := must(h.Subscribe(t.Context(), "hasty", "u"))
		must(h.Begin(t.Context(), hasty, q, broker.FromFirst))
		h.send(q, "unread", 1, message.Hold{})
		must(0, h.Commit(t.Context(), hasty, q, 1, broker.EitherWay))
		notes := h.expect(h.Session, named("unread"), "u/:stored, u/hasty:committed, hasty=done").Messages[0].Notes
		if len(notes) != 1 || !strings.Contains(notes[0], "no delivery was recorded") {
			t.Errorf("the notes are %q", notes)
		}
	})
}

func TestAHalfMessageThatNobodyAnswersForWaitsAndThenHasItsTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := open(t)
		q := h.topic("t", 1)
		id := broker.HoldID{Queue: q, Offset: h.send(q, "k", 1, must(h.HalfHold("shop", -1, must(h.TimerAfter(1, time.Minute))))) &^ message.HeldOffset}
		h.expect(h.Session, named("k"), "t/:half stored, =undecided")
		must(0, h.DecideAndWait(t.Context(), id, broker.Verdict{Commit: true, ProducerGroup: "shop"}))
		h.expect(h.Session, named("k"), "t/:half stored, t/:transaction committed, t/:timer set, =scheduled")
		time.Sleep(61 * time.Second)
		h.expect(h.Session, named("k"), "t/:half stored, t/:transaction committed, t/:timer set, t/:timer fired, =no reader")
	})
}

func TestTheNewestOfABusyKeyAreFoundInSealedSegments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := open(t)
		q, startMs := h.topic("t", 2), time.Now().UnixMilli()
		for round := range 60 { // about two and a half segments
			q.Number = round % 2
			h.send(q, "hot", 1000, message.Hold{})
			time.Sleep(time.Millisecond)
		}
		for _, round := range []int64{0, 7, 30, 59} {
			request := named("hot")
			request.ToMs = startMs + round
			answer := must(h.trace(h.Session, request))
			last := answer.Messages[len(answer.Messages)-1]
			if got, want := fmt.Sprint(len(answer.Messages), last.Queue, *last.Offset, answer.Truncated), fmt.Sprint(3, round%2, round/2*1000+999, true); got != want {
				t.Errorf("until round %d: got %s, want %s", round, got, want)
			}
		}
	})
}

// BenchmarkTrace has 10,000 topics of 4 queues, and a key with a million messages.
func BenchmarkTrace(b *testing.B) {
	h := open(b)
	var q broker.Queue
	for i := range 10_000 {
		q = h.topic(fmt.Sprint("topic-", i), 4)
	}
	h.send(q, "rare", 1, message.Hold{})
	for range 1000 {
		h.send(q, "hot", 1000, message.Hold{})
	}
	for _, name := range []string{"rare", "hot"} {
		b.Run(name, func(b *testing.B) {
			request := named(name)
			request.MaxCount = 20
			b.ReportAllocs()
			for b.Loop() {
				if len(must(h.trace(h.Session, request)).Messages) == 0 {
					b.Fatal("nothing was found")
				}
			}
		})
	}
}
