package databases

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/inbox"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/embedded"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// inbox makes the table, and one for the handlers' effects.
func (r *rig) inbox() inbox.Inbox {
	r.ok(inbox.Create(r.Context(), r.db, r.dialect))
	r.exec("CREATE TABLE charges (amount INT)")
	return inbox.Inbox{DB: r.db, Dialect: r.dialect}
}

func charge(ctx context.Context, tx *sql.Tx, _ *client.Delivery) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO charges VALUES (1)")
	return err
}

func (r *rig) expectCharges(want int64) {
	r.Helper()
	if got := r.number("SELECT COUNT(*) FROM charges"); got != want {
		r.Fatalf("%d charges, want %d", got, want)
	}
}

func byBody(d *client.Delivery) string { return string(d.Body) }

func delivery(group, identity, body string) *client.Delivery {
	return &client.Delivery{Message: client.Message{Topic: "a", Body: []byte(body)}, Group: group, Identity: identity}
}

func TestDuplicatesAtOnceTakeEffectOnce(t *testing.T) {
	onEach(t, func(r *rig) {
		in, refused := r.inbox(), errors.New("refused")
		const messages = 20
		for i := range messages {
			// The first to get in rolls back, while the others wait for it.
			var tries, failures atomic.Int64
			handler := in.Handler(func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
				if err := charge(ctx, tx, d); err != nil || tries.Add(1) > 1 {
					return err
				}
				time.Sleep(5 * time.Millisecond)
				return refused
			})
			var all sync.WaitGroup
			for range 4 {
				all.Go(func() {
					if err := handler(r.Context(), delivery("g", fmt.Sprint(i), "")); errors.Is(err, refused) {
						failures.Add(1)
					} else if err != nil {
						r.Error(err)
					}
				})
			}
			if all.Wait(); tries.Load() != 2 || failures.Load() != 1 {
				r.Fatalf("%d tries and %d failures, want 2 and 1", tries.Load(), failures.Load())
			}
		}
		r.expectCharges(messages)
	})
}

func TestInboxKeysAreExact(t *testing.T) {
	onEach(t, func(r *rig) {
		in := r.inbox()
		in.Key = byBody
		long := strings.Repeat("k", 100_000)
		keys := []string{"key", "KEY", "key ", "kéy", "\xff\x00", long + "1", long + "2"}
		for round := range 2 {
			for _, group := range []string{"g", "G"} {
				for i, key := range keys {
					r.ok(in.Handler(charge)(r.Context(), delivery(group, fmt.Sprint(round, i), key)))
				}
			}
		}
		r.expectCharges(14)
		for _, identity := range []string{"x", "y", "x"} {
			r.ok(in.Handler(charge)(r.Context(), delivery("g", identity, "")))
		}
		r.expectCharges(16)
	})
}

func TestAHandlerThatPanicsLeavesNothing(t *testing.T) {
	onEach(t, func(r *rig) {
		in := r.inbox()
		func() {
			defer func() { _ = recover() }()
			_ = in.Handler(func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error { panic(charge(ctx, tx, d)) })(r.Context(), delivery("g", "x", ""))
		}()
		r.expectCharges(0)
		r.ok(in.Handler(charge)(r.Context(), delivery("g", "x", "")))
		r.expectCharges(1)
	})
}

// consume has the group g read the topic a. It counts deliveries, and gives the broker verdict's answer after each has committed.
func (r *rig) consume(in inbox.Inbox, verdict func(*client.Delivery) error) (deliveries *atomic.Int64, stop func()) {
	deliveries, c, handler := new(atomic.Int64), r.connect(client.Options{}), in.Handler(charge)
	return deliveries, r.background(func(ctx context.Context) error {
		return c.Consume(ctx, client.Subscription{Topic: "a", Group: "g"}, func(ctx context.Context, d *client.Delivery) error {
			defer deliveries.Add(1)
			if err := handler(ctx, d); err != nil {
				return err
			}
			return verdict(d)
		})
	})
}

func (r *rig) awaitCount(count *atomic.Int64, want int64) {
	r.Helper()
	plaittest.Eventually(r, fmt.Sprint(want, " deliveries"), func() bool { return count.Load() >= want })
}

func (r *rig) awaitDeadLetter() {
	plaittest.Eventually(r, "a dead letter", func() bool { return strings.Contains(r.cli("dlq", "list", "g"), "1 dead letter") })
}

func TestARowTakesEffectOnceThroughRetriesRedrivesAndSeeks(t *testing.T) {
	onEach(t, func(r *rig) {
		in := r.inbox()
		r.relay(outbox.Relay{})
		r.add("a", "k", "pay")
		var seen atomic.Int64
		deliveries, _ := r.consume(in, func(*client.Delivery) error {
			return map[int64]error{1: client.RetryAfter(time.Millisecond, nil), 2: client.Reject(nil)}[seen.Add(1)]
		})
		r.awaitCount(deliveries, 2)
		r.awaitDeadLetter()
		r.cli("dlq", "redrive", "g", "--yes")
		r.awaitCount(deliveries, 3)
		r.cli("group", "seek", "g", "a", "--to", "first", "--yes")
		r.awaitCount(deliveries, 4)
		r.expectCharges(1)
		r.add("a", "k", "pay")
		r.awaitCount(deliveries, 5)
		plaittest.Eventually(r, "the second charge", func() bool { return r.number("SELECT COUNT(*) FROM charges") == 2 })
	})
}

func TestPruningForgetsOnlyWhatCannotComeAgain(t *testing.T) {
	for name, key := range map[string]func(*client.Delivery) string{"identity": nil, "key": byBody} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(r *rig) {
				in, c := r.inbox(), r.connect(client.Options{})
				in.Key, in.Window = key, time.Hour
				prune := func(want int64) {
					r.Helper()
					if pruned, err := in.Prune(r.Context(), c, "g"); err != nil || pruned != want {
						r.Fatalf("pruned %d records, want %d: %v", pruned, want, err)
					}
				}
				age := func() { r.exec("UPDATE plait_inbox SET seen_at = seen_at - 7200") }
				prune(0)
				r.ok(in.Handler(charge)(r.Context(), delivery("other", "x", "x")))
				if _, err := in.Prune(r.Context(), c, "other"); !errors.Is(err, client.ErrNotFound) {
					r.Errorf("pruning by a broker that lacks the topic: %v", err)
				}
				for _, body := range []string{"done", "dead"} {
					_, err := c.Send(r.Context(), client.Message{Topic: "a", Body: []byte(body)})
					r.ok(err)
				}
				deliveries, stop := r.consume(in, func(d *client.Delivery) error { return map[string]error{"dead": client.Reject(nil)}[byBody(d)] })
				r.awaitCount(deliveries, 2)
				r.awaitDeadLetter()
				stop()
				prune(0)

				r.cli("topic", "trim", "a", "--before", "last", "--yes")
				prune(0) // within the window
				age()
				prune(1)
				r.cli("dlq", "redrive", "g", "--yes")
				age()
				prune(0)
				deliveries, _ = r.consume(in, func(*client.Delivery) error { return nil })
				r.awaitCount(deliveries, 1)
				r.expectCharges(3)
			})
		})
	}
}

func TestARecordStaysForAsLongAsItsMessage(t *testing.T) {
	onEach(t, func(r *rig) {
		in, c := r.inbox(), r.connect(client.Options{})
		in.Window = time.Millisecond
		_, err := c.Send(r.Context(), client.Message{Topic: "a"})
		r.ok(err)
		storedAt := r.stored("a")[0].GetStoredAt().AsTime()
		// One record is from a moment after the message, and 2,500 from before it.
		values := []string{fmt.Sprintf("('g', 'new', 'a', %d)", storedAt.Unix())}
		for i := range 2500 {
			values = append(values, fmt.Sprintf("('g', '%d', 'a', %d)", i, storedAt.Unix()-2))
		}
		r.exec("INSERT INTO plait_inbox (consumer_group, key_hash, topic, seen_at) VALUES " + strings.Join(values, ", "))
		time.Sleep(time.Until(storedAt.Add(1100 * time.Millisecond))) // until its age alone would let it go
		for i := range 8 {
			_, err = c.Send(r.Context(), client.Message{Topic: "a", Key: fmt.Sprint(i)})
			r.ok(err)
		}
		if pruned, err := in.Prune(r.Context(), c, "g"); err != nil || pruned != 2500 {
			r.Errorf("pruned %d records, want 2500: %v", pruned, err)
		}
	})
}

func TestAnAbortedTransactionHidesNoOldMessageFromPruning(t *testing.T) {
	t.Parallel()
	r := &rig{T: t, broker: embedded.StartTest(t)}
	c := r.connect(client.Options{})
	_, err := c.Route(t.Context(), client.Message{Topic: "a"})
	r.ok(err)
	kafka, err := kgo.NewClient(kgo.SeedBrokers(r.broker.KafkaAddress()), kgo.TransactionalID("t"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	r.ok(err)
	defer kafka.Close()
	// Queue 0 begins with an aborted message, but the oldest that can be delivered is in queue 1.
	for i, queue := range []int32{0, 1, 0} {
		r.ok(kafka.BeginTransaction())
		r.ok(kafka.ProduceSync(t.Context(), &kgo.Record{Topic: "a", Partition: queue, Value: fmt.Append(nil, i)}).FirstErr())
		r.ok(kafka.EndTransaction(t.Context(), i > 0))
		time.Sleep(2 * time.Millisecond) // for a later time of storing
	}
	r.messages = plaitmqv1connect.NewMessageServiceClient(http.DefaultClient, "http://"+r.broker.Address())
	plaittest.Eventually(t, "the markers", func() bool { return len(r.stored("a")) == 2 })
	all, err := r.messages.Query(t.Context(), &pb.QueryRequest{Topic: "a"})
	if r.ok(err); len(all.GetMessages()) != 2 || string(all.GetMessages()[0].GetBody()) != "1" {
		t.Errorf("a query by time gives %v", all.GetMessages())
	}
	if oldest, err := c.Oldest(t.Context(), "a"); err != nil || !oldest.Equal(r.stored("a")[1].GetStoredAt().AsTime()) {
		t.Errorf("the oldest is from %v (%v), of %v", oldest, err, r.stored("a"))
	}
}

// manualSQL is the statements of the manual's block with a name, without those for other dialects.
func (r *rig) manualSQL(name string) (statements []string) {
	_, rest, _ := strings.Cut(r.manual(), "<!-- test: "+name+" -->\n```sql\n")
	block, _, _ := strings.Cut(rest, "```")
	for line := range strings.Lines(block) {
		if statement, only, _ := strings.Cut(line, "; -- "); only == "" || strings.Contains(only, string(r.dialect)) {
			statements = append(statements, statement)
		}
	}
	if len(statements) == 0 {
		r.Fatalf("the manual has no SQL called %q", name)
	}
	return statements
}

func TestTheManualsSQLWorks(t *testing.T) {
	onEach(t, func(r *rig) {
		in := r.inbox()
		r.exec("CREATE TABLE orders (id INT, state TEXT)")
		conn, err := r.db.Conn(r.Context())
		r.ok(err)
		for _, statement := range r.manualSQL("first row") {
			_, err := conn.ExecContext(r.Context(), statement)
			r.ok(err)
		}
		r.ok(conn.Close())
		r.relay(outbox.Relay{})
		r.awaitEmpty()
		r.expect("orders", `order-7:{"state": "paid"}`)

		changed := func(name string, args ...any) int64 {
			result, err := r.db.ExecContext(r.Context(), r.manualSQL(name)[0], args...)
			r.ok(err)
			count, err := result.RowsAffected()
			r.ok(err)
			return count
		}
		hash := sha256.Sum256([]byte("x"))
		if first, again := changed("record", "g", hash[:], "a"), changed("record", "g", hash[:], "a"); first != 1 || again != 0 {
			r.Errorf("the record added %d rows and then %d", first, again)
		}
		r.ok(in.Handler(charge)(r.Context(), delivery("g", "x", "")))
		r.expectCharges(0)
		if now := time.Now().Unix(); changed("prune", "g", now-600) != 0 || changed("prune", "g", now+600) != 1 {
			r.Error("the record was not pruned by its time")
		}
	})
}
