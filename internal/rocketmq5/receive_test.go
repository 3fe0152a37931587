package rocketmq5

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

var fifo = map[string]string{broker.FIFOAttribute: "true"}

func expectAttempt(t *testing.T, m *pb.Message, want int32) {
	t.Helper()
	if got := m.SystemProperties.GetDeliveryAttempt(); got != want {
		t.Errorf("%s came as attempt %d, want %d", m.Body, got, want)
	}
}

func (h *harness) awaitReceives(count int) {
	h.t.Helper()
	eventually(h.t, "the open receives", func() bool { return valueOf(h.metrics.receiving) == float64(count) })
}

func TestALongPollIsAnsweredByASendOrBeforeItsDeadline(t *testing.T) {
	h := newHarness(t)
	c := h.dial()
	var polls errgroup.Group
	var got []*pb.Message
	polls.Go(func() (err error) {
		got, err = c.Receive(c.Simple(32, long, long))
		return err
	})
	h.awaitReceives(1)
	h.send(c, c.Message("a"))
	if ok(t, polls.Wait()); len(got) != 1 {
		t.Fatalf("the poll got %v", got)
	}

	// An early SDK names no wait. This one's deadline leaves 100 ms after half of its timeout.
	early, began := c.Simple(1, long, 0), time.Now()
	early.LongPollingTimeout = nil
	got, err := c.ReceiveWithin(usualRequestTimeout/2+100*time.Millisecond, early)
	if ok(t, err); len(got) > 0 || time.Since(began) < 90*time.Millisecond {
		t.Errorf("got %v after %v", got, time.Since(began))
	}
}

func TestOnlyALiveHandleOfItsOwnGroupAndTopicAcks(t *testing.T) {
	h := newHarness(t)
	h.createTopic("other", 4, nil)
	c := h.dial()
	h.send(c, c.Message("a"), c.Message("b"))
	batch := h.receive(c, c.Simple(2, long, long), "a", "b")
	first := grpctest.Handle(batch[0])
	stranger := h.dial()
	stranger.Group = "audit"
	foreign := grpctest.Handle(h.receiveOne(stranger, "a"))

	for what, handle := range map[string]string{
		"empty": "", "text": "0 1 2 3", "foreign": foreign, "forged": first[:15] + "B" + first[16:], "of no queue": "Q" + first[1:],
	} {
		refused(t, what, c.Ack(handle), pb.Code_INVALID_RECEIPT_HANDLE)
		refused(t, what, c.GiveUp(handle), pb.Code_INVALID_RECEIPT_HANDLE)
		_, err := c.Hide(handle, 0)
		refused(t, what, err, pb.Code_INVALID_RECEIPT_HANDLE)
	}
	for _, place := range [][2]string{{"other", "billing"}, {"missing", "billing"}, {"orders", "missing"}} {
		stranger.Topic, stranger.Group = place[0], place[1]
		refused(t, fmt.Sprint(place), stranger.Ack(first), pb.Code_INVALID_RECEIPT_HANDLE)
	}

	// Neither message has been settled, and a change of time ends the old handle.
	renewed, err := c.Hide(first, long)
	ok(t, err)
	refused(t, "replaced", c.Ack(first), pb.Code_INVALID_RECEIPT_HANDLE)
	ended, err := c.Hide(grpctest.Handle(batch[1]), 0)
	ok(t, err)
	again := h.receiveOne(c, "b")
	expectAttempt(t, again, 2)
	refused(t, "one live and one stale", c.Ack(renewed, ended), pb.Code_MULTIPLE_RESULTS)
	refused(t, "spent", c.Ack(renewed), pb.Code_INVALID_RECEIPT_HANDLE)
	ok(t, c.Ack(grpctest.Handle(again)))
}

func TestABadReceiveIsRefused(t *testing.T) {
	h := newHarness(t)
	c := h.dial()
	type request = pb.ReceiveMessageRequest
	for want, spoil := range map[pb.Code]func(*request){
		pb.Code_ILLEGAL_INVISIBLE_TIME:    func(r *request) { r.InvisibleDuration.Seconds = 12*3600 + 1 },
		pb.Code_ILLEGAL_POLLING_TIME:      func(r *request) { r.LongPollingTimeout.Seconds = -1 },
		pb.Code_BAD_REQUEST:               func(r *request) { r.BatchSize = 0 },
		pb.Code_TOPIC_NOT_FOUND:           func(r *request) { r.MessageQueue.Topic.Name = "missing" },
		pb.Code_ILLEGAL_TOPIC:             func(r *request) { r.MessageQueue = nil },
		pb.Code_ILLEGAL_CONSUMER_GROUP:    func(r *request) { r.Group.Name = "a\nb" },
		pb.Code_ILLEGAL_FILTER_EXPRESSION: func(r *request) { r.FilterExpression.Type, r.FilterExpression.Expression = pb.FilterType_SQL, "a >" },
		pb.Code_CLIENT_ID_REQUIRED:        func(*request) { c.ID = "" },
	} {
		r := c.Simple(1, long, 0)
		c.ID = "client"
		spoil(r)
		_, err := c.Receive(r)
		refused(t, r.String(), err, want)
	}
}

func TestADeadLetterIsReadableAndComesBackWhenRedriven(t *testing.T) {
	h := newHarness(t)
	h.setGroup(map[string]string{broker.MaxRetriesAttribute: "1"})
	c, reader := h.dial(), h.dial()
	h.send(c, c.Message("fails"))
	for attempt := range int32(2) {
		expectAttempt(t, h.receive(c, c.Simple(1, 50*time.Millisecond, long), "fails")[0], attempt+1)
	}
	eventually(t, "the dead letters' topic", func() bool {
		h.receiveNothing(c)
		return h.session.KnownTopic("%DLQ%billing") != nil
	})
	reader.Topic, reader.Group = "%DLQ%billing", "audit"
	if dead := h.receiveOne(reader, "fails"); dead.SystemProperties.DeadLetterQueue.GetTopic() != "orders" || dead.UserProperties[broker.ReasonHeader] != broker.ReasonExhausted {
		t.Errorf("the dead letter is %v", dead)
	}

	ok(t, h.session.Redrive(t.Context(), broker.DeadLetterFilter{Group: "billing"}, 0, func(_ *broker.DeadLetter, err error) error { return err }))
	back := h.receiveOne(c, "fails")
	if back.Topic.Name != "orders" {
		t.Errorf("it came back as %v", back)
	}
	for range 2 {
		ok(t, c.GiveUp(grpctest.Handle(back)))
	}
	h.receiveOne(reader, "fails")
}

func TestMembersWithDifferentFiltersLoseNothing(t *testing.T) {
	h := newHarness(t)
	h.createTopic("one", 1, nil)
	byTag, bySQL := h.dial(), h.dial()
	byTag.Topic, bySQL.Topic = "one", "one"
	paid, large := byTag.Simple(32, long, 0), bySQL.Simple(32, long, 0)
	paid.FilterExpression.Expression = "paid"
	large.FilterExpression = &pb.FilterExpression{Type: pb.FilterType_SQL, Expression: "amount > 100"}
	h.receive(byTag, paid)
	h.receive(bySQL, large)
	for _, body := range []string{"open 500", "open 5", "paid 5"} {
		m := byTag.Message(body)
		tag, amount, _ := strings.Cut(body, " ")
		m.SystemProperties.Tag, m.UserProperties = &tag, map[string]string{"amount": amount}
		h.send(byTag, m)
	}
	h.receive(byTag, paid, "paid 5")
	h.receive(bySQL, large, "open 500")
	large.FilterExpression.Expression = "TRUE"
	h.receive(bySQL, large) // nobody wanted the other
}

func TestWhatOnlyADepartedMemberWantedBecomesADeadLetter(t *testing.T) {
	h := newHarness(t)
	h.options.Presence.Linger = 10 * time.Millisecond
	leaver, stayer := h.dial(), h.dial()
	for tags, c := range map[string]*grpctest.Client{"old": leaver, "new": stayer} {
		_, err := c.Greet(c.Consumer(tags))
		ok(t, err)
	}
	m, request := stayer.Message("orphan"), stayer.Simple(32, long, 0)
	m.SystemProperties.Tag, request.FilterExpression.Expression = new("old"), "new"
	h.send(stayer, m)
	h.receive(stayer, request)
	ok(t, leaver.Close())
	eventually(t, "the dead letters' topic", func() bool {
		h.receive(stayer, request)
		return h.session.KnownTopic("%DLQ%billing") != nil
	})
	reader := grpctest.Dial(t, h.address, "%DLQ%billing", "audit")
	if dead := h.receiveOne(reader, "orphan"); dead.UserProperties[broker.ReasonHeader] != broker.ReasonUnsubscribed {
		t.Errorf("the dead letter is %v", dead)
	}
}

func TestAPushConsumerGetsOneKeyAtATimeSoAStuckKeyDelaysOnlyItself(t *testing.T) {
	h := newHarness(t)
	h.createTopic("one", 1, nil)
	h.setGroup(fifo)
	c := h.dial()
	c.Topic = "one"
	h.send(c, c.Ordered("a", "a1"), c.Ordered("b", "b1"), c.Ordered("a", "a2"))
	stuck := h.receive(c, c.Push(long), "a1", "a2")
	h.send(c, c.Ordered("a", "a3"))
	ok(t, c.Ack(grpctest.Handle(h.receive(c, c.Push(long), "b1")[0])))
	h.send(c, c.Ordered("b", "b2"))
	h.receive(c, c.Push(long), "b2")
	h.receiveNothing(c)
	ok(t, c.GiveUp(grpctest.Handle(stuck[0])))
	ok(t, c.Ack(grpctest.Handle(stuck[1])))
	h.receive(c, c.Push(long), "a3")
}

func TestManyConsumersShareOneQueueInOrderByKey(t *testing.T) {
	const consumers, keys, each = 16, 40, 10
	h := newHarness(t)
	h.createTopic("one", 1, nil)
	h.setGroup(fifo)
	var mu sync.Mutex
	seen, total := map[string][]string{}, 0
	// Nobody acks until all have work, which they cannot if the queue is lent as a whole.
	var allBusy sync.WaitGroup
	allBusy.Add(consumers)
	var work errgroup.Group
	for range consumers {
		c, busy := h.dial(), sync.OnceFunc(allBusy.Done)
		c.Topic = "one"
		work.Go(func() error {
			defer busy()
			for done, deadline := false, time.Now().Add(long); !done && time.Now().Before(deadline); {
				batch, err := c.Receive(c.Push(50 * time.Millisecond))
				for i := 0; i < len(batch) && err == nil; i++ {
					busy()
					allBusy.Wait()
					key := batch[i].SystemProperties.GetMessageGroup()
					mu.Lock()
					seen[key], total = append(seen[key], string(batch[i].Body)), total+1
					mu.Unlock()
					err = c.Ack(grpctest.Handle(batch[i]))
				}
				if err != nil {
					return err
				}
				mu.Lock()
				done = total >= keys*each
				mu.Unlock()
			}
			return nil
		})
	}
	producer := h.dial()
	producer.Topic = "one"
	var want []string
	for step := range each {
		want = append(want, strconv.Itoa(step))
		for key := range keys {
			h.send(producer, producer.Ordered(strconv.Itoa(key), want[step]))
		}
	}
	ok(t, work.Wait())
	for key := range keys {
		if got := seen[strconv.Itoa(key)]; !slices.Equal(got, want) {
			t.Errorf("key %d came as %v", key, got)
		}
	}
}

func TestRateLimitsHoldSendsAndReceivesBack(t *testing.T) {
	h := newHarness(t)
	c := h.dial()
	h.send(c, c.Message(strings.Repeat("x", 64<<10)))
	h.send(c, c.Message(strings.Repeat("x", 64<<10)))
	limit := func(name string, edit broker.LimitEdit) {
		_, _, err := h.session.EditLimit(t.Context(), broker.Subject{Kind: catalog.ClientSubject, Name: name}, edit, false)
		ok(t, err)
	}
	limit("billing", broker.LimitEdit{catalog.ReadBytes: 1024})
	h.receiveOne(c, strings.Repeat("x", 64<<10))
	h.receive(c, c.Simple(1, long, 50*time.Millisecond))
	limit("billing", broker.LimitEdit{catalog.ReadBytes: 0})
	h.receiveOne(c, strings.Repeat("x", 64<<10))

	limit("host", broker.LimitEdit{catalog.SentBytes: 1024})
	var late errgroup.Group
	late.Go(func() error {
		_, err := c.Send(c.Message(strings.Repeat("y", 64<<10)))
		return err
	})
	h.receiveOne(c, strings.Repeat("y", 64<<10))
	_, err := c.Send(c.Message("over"))
	refused(t, "a send that is far over the limit", err, pb.Code_TOO_MANY_REQUESTS)
	ok(t, h.Close()) // which ends the wait for the reply
	ok(t, late.Wait())
}
