package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestARequestAboveTheBrokersLimitFailsAloneAndAtOnce(t *testing.T) {
	t.Parallel()
	for _, upgrades := range []bool{true, false} {
		r := newSendRig(t, Options{SendTimeout: 5 * time.Second}, map[string]string{"max-message-size": "64KiB"})
		r.refuseUpgrades.Store(!upgrades)
		huge := keyed("huge")
		huge.Headers = map[string]string{"h": strings.Repeat("x", 12<<20)}
		if _, err := r.SendBatch(t.Context(), []Message{keyed("before"), huge, keyed("after")}); !errors.Is(err, ErrTooLarge) {
			t.Errorf("with upgrades %t: %v", upgrades, err)
		}
		r.expectOrders("before after")
	}
}

func TestAProxysErrorIsNotTakenForTheBrokers(t *testing.T) {
	t.Parallel()
	r := newSendRig(t, Options{}, nil)
	for status, want := range map[int]error{502: ErrOutcomeUnknown, 503: ErrOutcomeUnknown, 404: ErrUnavailable, 413: ErrTooLarge} {
		r.instead.Store(new(func(w http.ResponseWriter) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, `{"message": "the gateway's own words"}`)
		}))
		err := r.nodes.call(t.Context(), func(ctx context.Context, n *node) error {
			_, err := n.send(ctx, &pb.SendRequest{})
			return err
		})
		if !errors.Is(err, want) {
			t.Errorf("status %d: got %v, want %v", status, err, want)
		}
	}
}

func TestABatchThatRunsOutOfTimeLeavesNoGapInAKey(t *testing.T) {
	t.Parallel()
	for _, routed := range []bool{true, false} {
		fallback := &keeper{}
		r := newSendRig(t, Options{SendTimeout: 300 * time.Millisecond, Fallback: fallback}, nil)
		_, err := r.admin.CreateTopic(t.Context(), &pb.CreateTopicRequest{Name: "orders"})
		r.ok(err)
		// More than the client holds at once, so the last ones come to it after the first have failed.
		batch := slices.Repeat([]Message{{Topic: "orders", Key: "k", Body: make([]byte, 1<<20)}}, 40)
		for i := range batch {
			batch[i].Tag = fmt.Sprint(i)
		}
		if r.loseSends.Store(math.MaxInt32); routed {
			_, err = r.Route(t.Context(), batch[0])
			r.ok(err)
		} else {
			r.instead.Store(new(func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) }))
		}
		fallback.before = func() {
			r.loseSends.Store(0)
			r.instead.Store(nil)
		}
		_, err = r.SendBatch(t.Context(), batch)
		if r.ok(err); len(fallback.kept) != len(batch) {
			t.Errorf("routed %t: %d messages are kept, and the rest overtook them", routed, len(fallback.kept))
		}
		for i, m := range fallback.kept {
			if m.Tag != fmt.Sprint(i) {
				t.Fatalf("message %s is kept as number %d", m.Tag, i)
			}
		}
		if r.send(keyed("later")).Kept {
			t.Error("a later send is not tried")
		}
	}
}

func TestAnOldRouteRefusesNothingThatTheTopicTakes(t *testing.T) {
	t.Parallel()
	r := newSendRig(t, Options{}, nil)
	r.send(keyed("first"))
	old := r.topic("orders").route.Load()
	r.topic("orders").route.Store(&route{&pb.RouteResponse{MaxMessageBytes: 1}, old.lanes, time.Now().Add(-2 * routeAge)})
	r.send(keyed("above the old limit"))
}

func TestAKeyCancelsOnlyItsOwnTimers(t *testing.T) {
	t.Parallel()
	r := newSendRig(t, Options{}, nil)
	keys := []string{"17", "order 17", " odd  17", "plait:null", "\xff\x01", strings.Repeat("long", 200)}
	for _, key := range keys {
		r.send(Message{Topic: "orders", Key: key, Delay: time.Hour})
	}
	for i, key := range keys {
		r.ok(r.CancelTimer(t.Context(), "orders", key))
		left, err := r.nodes.inTurn(0)[0].timers.ListTimers(t.Context(), &pb.ListTimersRequest{Topic: "orders"})
		if r.ok(err); int(left.GetTotal()) != len(keys)-i-1 {
			t.Fatalf("%d timers are left after %.20q", left.GetTotal(), key)
		}
	}
	r.send(Message{Topic: "orders", Key: "k", ID: "by id", Delay: time.Hour})
	r.ok(r.CancelTimer(t.Context(), "orders", "by id"))
	r.ok(r.CancelTimer(t.Context(), "orders", r.send(Message{Topic: "orders", Delay: time.Hour}).TimerID))
}

func TestATransactionThatIsTriedAgainHasItsOwnMessage(t *testing.T) {
	t.Parallel()
	r := newSendRig(t, Options{}, nil)
	_, err := r.admin.CreateTopic(t.Context(), &pb.CreateTopicRequest{Name: "orders", Settings: &pb.TopicSettings{Attributes: map[string]string{"dedup.window.ms": "60000"}}})
	r.ok(err)
	tx := r.Transactor("shop", func(context.Context, Message) Verdict { return Undecided })
	defer tx.Close()
	for i, outcome := range []error{ErrRollBack, nil, ErrRollBack} {
		r.loseAnswers.Store(1)
		m := Message{Topic: "orders", ID: "order-17", Body: fmt.Append(nil, i)}
		if err := tx.Send(t.Context(), m, func(context.Context) error { return outcome }); !errors.Is(err, outcome) || errors.Is(err, ErrTooLate) {
			t.Fatalf("try %d: %v", i, err)
		}
	}
	plaittest.Eventually(t, "the message that was committed", func() bool { return r.orders() == "1" })
}
