package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func keyed(body string) Message { return Message{Topic: "orders", Key: "k", Body: []byte(body)} }

func TestAMessageComesBackAsItWasSent(t *testing.T) {
	r := newSendRig(t, Options{}, nil)
	for i, key := range []string{"", "order-17", "two words", " odd  spaces ", "plait:null", "\xff\x01"} {
		for _, id := range []string{"", "id-1"} { // which travel in different forms
			m := Message{
				Topic: fmt.Sprint("t", i, id), Key: key, Tag: "paid", ID: id, Body: []byte{0, 255},
				Headers: map[string]string{"empty": "", "raw\x02": "\xfe", "plait:x": "plait:null", "KEYS": "other"},
			}
			receipt := r.send(m)
			stored := r.stored(m.Topic)[0]
			if got := messageOf(stored); !reflect.DeepEqual(got, m) || receipt.Queue != int(stored.GetQueue()) || receipt.Offset != 0 {
				t.Errorf("sent %q, got %q with %+v", m, got, receipt)
			}
		}
	}
}

func TestTheSDKAndTheBrokerGiveAKeyTheSameQueue(t *testing.T) {
	r := newSendRig(t, Options{}, nil)
	for key := range strings.FieldsSeq("a b c d e f g h plait:i") {
		answer, err := r.direct.Send(t.Context(), &pb.SendRequest{Topic: "orders", Messages: []*pb.NewMessage{{OrderKey: escape(key)}}})
		if r.ok(err); r.send(Message{Topic: "orders", Key: key}).Queue != int(answer.GetReceipts()[0].GetQueue()) {
			t.Errorf("they differ on %q", key)
		}
	}
}

func TestSendsAreStoredOnceAndInOrderThoughAnswersAreLost(t *testing.T) {
	for _, upgrades := range []bool{true, false} {
		t.Run(fmt.Sprint("the proxy upgrades: ", upgrades), func(t *testing.T) {
			r := newSendRig(t, Options{}, nil)
			r.refuseUpgrades.Store(!upgrades)
			if sendThroughLosses(t, r); r.piped.Load() > 0 != upgrades {
				t.Errorf("%d sends went through pipes", r.piped.Load())
			}
		})
	}
}

func sendThroughLosses(t *testing.T, r *sendRig) {
	const count = 30_000
	receipts := make([]Receipt, count)
	for i := range count {
		m := Message{Topic: "orders", Key: fmt.Sprint(i % 50), Body: fmt.Appendf(nil, "%0200d", i)}
		if i%7 == 0 {
			m.ID = fmt.Sprint(i)
		}
		if i%5000 == 0 {
			r.loseAnswers.Store(2)
		} else if i == count/2+1 {
			r.ok(r.broker.Restart(t.Context()))
		}
		r.SendAsync(t.Context(), m, func(receipt Receipt, err error) {
			if receipts[i] = receipt; err != nil {
				t.Error(err)
			}
		})
	}
	r.ok(r.Flush(t.Context()))
	stored, last := r.stored("orders"), map[string]int{}
	for _, m := range stored {
		var i int
		_, err := fmt.Sscanf(string(m.GetBody()), "%d", &i)
		key := messageOf(m).Key
		if r.ok(err); i < last[key] || receipts[i] != (Receipt{Queue: int(m.GetQueue()), Offset: m.GetOffset()}) {
			t.Fatalf("message %d follows %d at %d:%d, with the receipt %+v", i, last[key], m.GetQueue(), m.GetOffset(), receipts[i])
		}
		last[key] = i
	}
	if len(stored) != count {
		t.Errorf("%d messages are stored, want %d", len(stored), count)
	}
}

func TestABadMessageFailsAlone(t *testing.T) {
	r := newSendRig(t, Options{}, map[string]string{"max-message-size": "64KiB"})
	bad := map[int]error{1: ErrInvalid, 3: ErrTooLarge, 4: ErrInvalid, 5: ErrInvalid, 7: ErrInvalid, 8: ErrInvalid}
	batch := make([]Message, 10)
	for i := range batch {
		batch[i] = keyed(fmt.Sprint(i))
	}
	batch[1].Delay = 400 * 24 * time.Hour
	batch[3].Body = make([]byte, 65<<10)
	batch[4].Topic = "no spaces"
	batch[5].Headers = map[string]string{"plait-delay": "1s"}
	batch[7].Headers = map[string]string{"large": strings.Repeat("x", 65<<10)}
	batch[8].Tag = "\x01"
	_, err := r.SendBatch(t.Context(), batch)
	failure, _ := errors.AsType[*BatchError](err)
	for i, err := range failure.Errors {
		if !errors.Is(err, bad[i]) {
			t.Errorf("message %d: got %v, want %v", i, err, bad[i])
		}
	}
	r.expectOrders("0 2 6 9")
}

func TestBatchesKeepWithinTheBrokersLimits(t *testing.T) {
	r := newSendRig(t, Options{}, map[string]string{"max-message-size": "64KiB"})
	batch := slices.Repeat([]Message{{Topic: "orders", Key: "k", Body: make([]byte, 64<<10-1)}}, 40)
	batch = append(batch, slices.Repeat([]Message{{Topic: "orders", Key: "k", ID: "alone"}}, 3*maxRequestItems)...)
	if _, err := r.SendBatch(t.Context(), batch); err != nil || len(r.stored("orders")) != len(batch) {
		t.Fatalf("%d of %d are stored: %v", len(r.stored("orders")), len(batch), err)
	}
}

func TestATopicsOwnDeduplicationSeesTheID(t *testing.T) {
	r := newSendRig(t, Options{}, nil)
	_, err := r.admin.CreateTopic(t.Context(), &pb.CreateTopicRequest{Name: "orders", Settings: &pb.TopicSettings{Attributes: map[string]string{"dedup.window.ms": "60000"}}})
	r.ok(err)
	first := r.send(Message{Topic: "orders", ID: "17", Body: []byte("first")})
	if again := r.send(Message{Topic: "orders", ID: "17", Body: []byte("again")}); again != first {
		t.Errorf("got %+v after %+v", again, first)
	}
	r.expectOrders("first")
}

func TestASendGoesOnInOrderAfterItsCallerHasLeft(t *testing.T) {
	r := newSendRig(t, Options{}, nil)
	r.send(keyed("first"))
	for lose, body := range map[*atomic.Int64]string{&r.loseAnswers: "stored", &r.loseSends: "lost"} {
		before := r.orders()
		lose.Store(math.MaxInt32)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			for lose.Load() == math.MaxInt32 {
				time.Sleep(time.Millisecond)
			}
			cancel()
		}()
		m := keyed(body)
		if _, err := r.Send(ctx, m); !errors.Is(err, ErrOutcomeUnknown) || !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		clear(m.Body)
		r.SendAsync(t.Context(), keyed("next"), func(Receipt, error) {})
		lose.Store(0)
		r.ok(r.Flush(t.Context()))
		r.expectOrders(before + " " + body + " next")
	}
}

type keeper struct {
	mu     sync.Mutex
	kept   []Unsent
	before func()
}

func (k *keeper) Keep(_ context.Context, messages []Unsent) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.before != nil {
		k.before()
	}
	k.kept = append(k.kept, messages...)
	return nil
}

func TestVoidTellsWhatBecameOfAKeptSend(t *testing.T) {
	fallback := &keeper{}
	r := newSendRig(t, Options{SendTimeout: time.Second, Fallback: fallback}, nil)
	r.send(keyed("before"))
	r.loseAnswers.Store(math.MaxInt32)
	stored := r.send(keyed("stored"))
	r.loseSends.Store(math.MaxInt32)
	lost := r.send(keyed("lost"))
	r.loseSends.Store(0)
	r.loseAnswers.Store(0)
	r.send(keyed("after"))
	if !stored.Kept || !lost.Kept || len(fallback.kept) != 2 {
		t.Fatalf("got %+v and %+v", stored, lost)
	}
	for i, want := range []bool{true, false} {
		unsent := fallback.kept[i]
		voided, err := r.Void(t.Context(), "orders", unsent.Attempt)
		if r.ok(err); slices.Contains(voided.Stored, unsent.Queue) != want || voided.Latest != unsent.Attempt.Number {
			t.Errorf("%s: %+v", unsent.Body, voided)
		}
	}
	late := fallback.kept[1]
	if err := r.SendStamped(t.Context(), late.Attempt, []Routed{late.Routed}); !errors.Is(err, ErrTooLate) {
		t.Errorf("a send that comes after its void: %v", err)
	}
	r.expectOrders("before stored after")
}

func TestErrorsSayWhetherAMessageMayBeStored(t *testing.T) {
	b := newSendRig(t, Options{SendTimeout: time.Second}, map[string]string{"auto-create-topics": "false"})
	_, err := b.admin.CreateTopic(t.Context(), &pb.CreateTopicRequest{Name: "orders"})
	b.ok(err)
	expect := func(c *Client, m Message, want error) {
		t.Helper()
		if _, err := c.Send(t.Context(), m); !errors.Is(err, want) || !errors.Is(want, ErrOutcomeUnknown) && errors.Is(err, ErrOutcomeUnknown) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	expect(b.Client, Message{Topic: "absent"}, ErrNotFound)
	b.loseAnswers.Store(math.MaxInt32)
	expect(b.Client, keyed("x"), ErrOutcomeUnknown)

	b.ok(b.broker.Stop())
	options := Options{Nodes: []string{b.broker.Address()}, SendTimeout: 50 * time.Millisecond, Logger: b.logger}
	if _, err := Connect(t.Context(), options); !errors.Is(err, ErrUnavailable) {
		t.Errorf("connecting to nothing: %v", err)
	}
	c, err := New(options)
	b.ok(err)
	expect(c, keyed("x"), ErrUnavailable)
	b.ok(c.Close())
	expect(c, keyed("x"), ErrClosed)
}

func TestATimerFiresUnlessItIsCancelled(t *testing.T) {
	r := newSendRig(t, Options{}, nil)
	r.send(Message{Topic: "orders", Key: "paid", Body: []byte("paid"), Delay: time.Hour})
	r.send(Message{Topic: "orders", Key: "unpaid", Body: []byte("unpaid"), DeliverAt: time.Now().Add(200 * time.Millisecond)})
	plaittest.Eventually(t, "the timer", func() bool { return r.orders() == "unpaid" })
	for range 2 {
		for name, want := range map[string]error{"paid": nil, "unpaid": ErrTooLate, "other": ErrNotFound} {
			if err := r.CancelTimer(t.Context(), "orders", name); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", name, err, want)
			}
		}
	}
}

func TestAHalfMessageFollowsItsTransaction(t *testing.T) {
	r := newSendRig(t, Options{}, map[string]string{"txn-check-after": "1s", "txn-check-interval": "1s", "txn-rollback-age": "0s"})
	var checked sync.Map
	tx := r.Transactor("shop", func(_ context.Context, m Message) Verdict {
		checked.Store(string(m.Body), true)
		if m.Key == "k" && len(m.Headers) == 0 && strings.HasSuffix(string(m.Body), "committed") {
			return Commit
		}
		return Rollback
	})
	defer tx.Close()
	errLost := errors.New("the connection was lost")
	r.loseAnswers.Store(1)
	for _, step := range []struct {
		body string
		err  error
	}{{"committed", nil}, {"dropped", ErrRollBack}, {"failed", errLost}, {"quietly-committed", errLost}} {
		err := tx.Send(t.Context(), keyed(step.body), func(context.Context) error {
			if slices.Contains(strings.Fields(r.orders()), step.body) {
				t.Errorf("%s is seen before its verdict", step.body)
			}
			return step.err
		})
		if !errors.Is(err, step.err) {
			t.Errorf("%s: %v", step.body, err)
		}
	}
	plaittest.Eventually(t, "the checks", func() bool {
		_, asked := checked.Load("failed")
		return asked && r.orders() == "committed quietly-committed"
	})
}

func TestASendCarriesItsTraceContext(t *testing.T) {
	r := newSendRig(t, Options{}, nil)
	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled})
	m := Message{Topic: "orders", Headers: map[string]string{"own": "1"}}
	_, err := r.Send(trace.ContextWithSpanContext(t.Context(), span), m)
	r.ok(err)
	headers := messageOf(r.stored("orders")[0]).Headers
	if headers["traceparent"] != "00-01000000000000000000000000000000-0200000000000000-01" || len(m.Headers) != 1 ||
		trace.SpanContextFromContext(extractTrace(t.Context(), headers)).TraceID() != span.TraceID() {
		t.Errorf("sent %v, got %v", m.Headers, headers)
	}
}

func TestTheSDKLinksNeitherTheBrokerNorADatabaseDriver(t *testing.T) {
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "./...").Output()
	if err != nil || !strings.Contains(string(listed), "connectrpc.com/connect") {
		t.Fatal(err)
	}
	for _, heavy := range []string{"internal/broker", "internal/shard", "pebble", "raft", "jackc", "go-sql-driver", "modernc"} {
		if strings.Contains(string(listed), heavy) {
			t.Errorf("it links %s", heavy)
		}
	}
}

func TestHeadersThatADeadLetterCouldNotHoldAreRefused(t *testing.T) {
	r := newSendRig(t, Options{}, nil)
	fitting := strings.Repeat("h", 20<<10)
	r.send(Message{Topic: "orders", Headers: map[string]string{"a": fitting}, Body: []byte("fits")})
	_, err := r.Send(t.Context(), Message{Topic: "orders", Headers: map[string]string{"a": fitting, "b": fitting}})
	if !errors.Is(err, ErrInvalid) {
		t.Fatalf("40 KiB of headers: %v", err)
	}
	if r.expectOrders("fits"); r.stored("orders")[0].GetHeaders()["a"] != fitting {
		t.Fatal("the header was altered")
	}
}
