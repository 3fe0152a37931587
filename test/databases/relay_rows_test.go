package databases

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestARowIsSentIfAndOnlyIfItCommits(t *testing.T) {
	onEach(t, func(r *rig) {
		r.relay(outbox.Relay{})
		for i, commit := range []bool{true, false, true} {
			tx, err := r.db.BeginTx(r.Context(), nil)
			r.ok(err)
			r.ok(outbox.Insert(r.Context(), tx, r.dialect, client.Message{Topic: "a", Key: "k", Body: fmt.Append(nil, i)}))
			if commit {
				r.ok(tx.Commit())
			} else {
				r.ok(tx.Rollback())
			}
		}
		r.awaitEmpty()
		r.expect("a", "k:0 k:2")
	})
}

func TestALowerIDThatCommitsLateIsSentAndHoldsUpNothing(t *testing.T) {
	onEach(t, func(r *rig) {
		r.needsConcurrentWriters()
		r.relay(outbox.Relay{})
		r.add("a", "early", "1")
		late, err := r.db.BeginTx(r.Context(), nil)
		r.ok(err)
		r.ok(outbox.Insert(r.Context(), late, r.dialect, client.Message{Topic: "a", Key: "late", Body: []byte("2")}))
		r.add("a", "early", "3")
		r.addNumbered("b", 5, 0, 1200)
		r.awaitEmpty()
		r.expect("a", "early:1 early:3")
		r.ok(late.Commit())
		r.awaitEmpty()
		r.expect("a", "early:1 early:3 late:2")
	})
}

func TestInsertKeepsEveryByte(t *testing.T) {
	onEach(t, func(r *rig) {
		sent := []client.Message{
			{},
			{Key: "订单 7 🙂", Tag: "paid", Headers: map[string]string{"region": "<eu>", "empty": ""}, Body: []byte(`\x00ff`)},
			{Key: "\xff\x00", Headers: map[string]string{"raw\xfe": "\x00\xff"}, Body: []byte{0, 0xff, '\\'}},
			{Key: strings.Repeat("k", 9000), Body: bytes.Repeat([]byte{0xfe}, 2<<20)},
			{Key: "k", ID: "order-7", Body: []byte("x")},
		}
		c := r.connect(client.Options{})
		for i, m := range sent {
			m.Topic = fmt.Sprint("direct", i)
			_, err := c.Send(r.Context(), m)
			r.ok(err)
			m.Topic = fmt.Sprint("relayed", i)
			r.ok(outbox.Insert(r.Context(), r.db, r.dialect, m))
		}
		for _, m := range []client.Message{{}, {Topic: "a\x00"}, {Topic: "a", Delay: -1}} {
			if err := outbox.Insert(r.Context(), r.db, r.dialect, m); !errors.Is(err, client.ErrInvalid) {
				r.Errorf("inserting %+v: %v", m, err)
			}
		}
		r.relay(outbox.Relay{})
		r.awaitEmpty()
		for i := range sent {
			want, got := r.stored(fmt.Sprint("direct", i))[0], r.stored(fmt.Sprint("relayed", i))[0]
			if keyOf(got) != keyOf(want) || got.GetTag() != want.GetTag() || !maps.Equal(got.GetHeaders(), want.GetHeaders()) ||
				!bytes.Equal(got.GetBody(), want.GetBody()) || sent[i].ID != "" && got.GetId() != sent[i].ID {
				r.Errorf("message %d is %.300v, want %.300v", i, got, want)
			}
		}
	})
}

func TestRowsAsPeopleTypeThem(t *testing.T) {
	onEach(t, func(r *rig) {
		r.exec(`INSERT INTO plait_outbox (topic) VALUES ('bare')`)
		r.exec(`INSERT INTO plait_outbox (topic, message_key, body, tag, headers) VALUES ('empty', '', '', '', '')`)
		r.exec(`INSERT INTO plait_outbox (topic, message_key, body) VALUES ('numbers', 7, 8)`)
		r.add("json", "k", `{"path":"a\\b\"é"}`)
		r.exec(`INSERT INTO plait_outbox (topic, binary_body) VALUES ('binary', ?)`, []byte{0, 0xff})
		r.exec(`INSERT INTO plait_outbox (topic, tag, headers) VALUES ('headers', 'paid', '{"s": "é", "n": 1.50, "b": true, "none": null, "o": {"a": 1}}')`)
		if _, err := r.db.Exec(`INSERT INTO plait_outbox (topic, body, binary_body) VALUES ('two', 'a', 'b')`); err == nil {
			r.Error("a row with two bodies was taken")
		}
		if r.dialect == outbox.Postgres {
			if _, err := r.db.Exec(`INSERT INTO plait_outbox (topic, body) VALUES ('hex', 'ab'::bytea)`); err == nil {
				r.Error("bytes were taken as their hex digits")
			}
		}
		r.relay(outbox.Relay{})
		r.awaitEmpty()
		for topic, want := range map[string]string{"bare": ":", "empty": ":", "numbers": "7:8", "json": `k:{"path":"a\\b\"é"}`, "binary": ":\x00\xff"} {
			r.expect(topic, want)
		}
		m := r.stored("headers")[0]
		if m.GetTag() != "paid" || !maps.Equal(m.GetHeaders(), map[string]string{"s": "é", "n": "1.50", "b": "true", "o": `{"a": 1}`}) {
			r.Errorf("got %v", m)
		}
	})
}

func TestDeliveryTimesInAnyZone(t *testing.T) {
	onEach(t, func(r *rig) {
		due := time.Now().Add(48 * time.Hour).Truncate(time.Second)
		east := due.In(time.FixedZone("CST", 8*60*60))
		times := map[outbox.Dialect][]string{
			outbox.Postgres: {"now() + interval '48 hours'", east.Format("'2006-01-02 15:04:05'"), due.UTC().Format("'" + time.RFC3339 + "'")},
			outbox.MySQL:    {"NOW() + INTERVAL 48 HOUR", east.Format("'2006-01-02 15:04:05'")},
			outbox.SQLite:   {"datetime('now', '+48 hours')", "unixepoch() + 48 * 3600", east.Format("'" + time.RFC3339 + "'"), "'" + east.String() + "'"},
		}[r.dialect]
		for _, value := range times {
			r.exec("INSERT INTO plait_outbox (topic, deliver_at) VALUES ('later', " + value + ")")
		}
		r.ok(outbox.Insert(r.Context(), r.db, r.dialect, client.Message{Topic: "later", DeliverAt: east}))
		r.ok(outbox.Insert(r.Context(), r.db, r.dialect, client.Message{Topic: "later", Delay: 48 * time.Hour}))
		r.exec("INSERT INTO plait_outbox (topic, body, deliver_at) VALUES ('past', 'now', '2020-01-01 00:00:00')")
		r.relay(outbox.Relay{})
		r.awaitEmpty()
		r.expect("past", ":now")
		listed, err := plaitmqv1connect.NewTimerServiceClient(http.DefaultClient, "http://"+r.broker.Address()).ListTimers(r.Context(), &pb.ListTimersRequest{Topic: "later"})
		if r.ok(err); len(listed.GetTimers()) != len(times)+2 {
			r.Fatalf("the timers are %v", listed)
		}
		for _, timer := range listed.GetTimers() {
			if got := timer.GetDeliverAt().AsTime(); got.Sub(due).Abs() > time.Minute {
				r.Errorf("a timer is due at %s, want %s", got, due.UTC())
			}
		}
	})
}

func (r *rig) failedRows() map[string]outbox.FailedRow {
	rows, err := outbox.ListFailed(r.Context(), r.db, r.dialect, 100)
	r.ok(err)
	byKey := map[string]outbox.FailedRow{}
	for _, row := range rows {
		byKey[row.Key] = row
	}
	return byKey
}

func TestABadRowBlocksOnlyItsKeyUntilItIsMendedOrDropped(t *testing.T) {
	onEach(t, func(r *rig) {
		for _, key := range []string{"json", "large", "far", "JSON"} {
			r.add("a", key, "1")
		}
		r.exec(`INSERT INTO plait_outbox (topic, message_key, body, headers) VALUES ('a', 'json', '2', '{oops'), ('a', NULL, '2', '[]'), ('no such name', 'name', '2', NULL)`)
		r.add("a", "large", strings.Repeat("2", 100_000))
		r.addNumbered("b", 3, 0, 50)
		// Only the broker refuses this one, together with its neighbours.
		r.ok(outbox.Insert(r.Context(), r.db, r.dialect, client.Message{Topic: "a", Key: "far", Body: []byte("2"), Delay: 400 * 24 * time.Hour}))
		for _, key := range []string{"json", "large", "far", "JSON", ""} {
			r.add("a", key, "3")
		}
		r.add("c", "json", "3")
		stats, stop := r.relay(outbox.Relay{})
		r.awaitBacklog(0, 5, 3)
		r.expect("a", ":3 JSON:1 JSON:3 far:1 json:1 large:1")
		r.expect("c", "json:3")
		r.expectNumbered("b", 50)
		failed := r.failedRows()
		for key, want := range map[string]string{"json": "not a JSON object", "": "not a JSON object", "large": "too large", "far": "366", "name": "no such name"} {
			r.contains(failed[key].Error, want)
		}
		if stop(); stats.Refused.Load() != 5 || time.Since(failed["far"].CreatedAt).Abs() > 2*time.Minute {
			r.Errorf("%d rows were refused: %v", stats.Refused.Load(), failed)
		}

		stats, _ = r.relay(outbox.Relay{})
		r.add("a", "json", "4")
		r.awaitBacklog(0, 5, 4)
		_, err := outbox.Retry(r.Context(), r.db, r.dialect, failed["far"].ID)
		r.ok(err)
		plaittest.Eventually(r, "the row to fail again", func() bool { return stats.Refused.Load() == 1 })
		r.awaitBacklog(0, 5, 4)

		r.exec("UPDATE plait_outbox SET headers = NULL, error = NULL WHERE id IN (?, ?)", failed["json"].ID, failed[""].ID)
		r.add("a", "json", "5")
		r.exec("DELETE FROM plait_outbox WHERE id = ?", failed["large"].ID)
		r.add("a", "large", "4")
		if dropped, err := outbox.Drop(r.Context(), r.db, r.dialect, failed["far"].ID, failed["name"].ID, failed["far"].ID+3); err != nil || dropped != 2 {
			r.Errorf("dropped %d rows, want the 2 that failed: %v", dropped, err)
		}
		r.awaitEmpty()
		r.expect("a", ":2 :3 JSON:1 JSON:3 far:1 far:3 json:1 json:2 json:3 json:4 json:5 large:1 large:3 large:4")
	}, "max-message-size", "64KiB")
}

func TestThousandsOfBlockedRowsKeepTheirOrder(t *testing.T) {
	onEach(t, func(r *rig) {
		const keys, rows = 600, 5000
		r.addNumbered("a", keys, 0, rows)
		r.addNumbered("one", 1, 0, 2500)
		r.exec("UPDATE plait_outbox SET headers = 'bad' WHERE id <= ? OR id = ?", keys, rows+1)
		r.add("b", "k0", "free")
		r.relay(outbox.Relay{})
		r.awaitBacklog(0, keys+1, rows+2500-keys-1)
		r.expect("b", "k0:free")
		r.exec("UPDATE plait_outbox SET headers = NULL, error = NULL WHERE error IS NOT NULL")
		for i := range 20 {
			r.addNumbered("a", keys, rows+50*i, 50)
			r.addNumbered("one", 1, 2500+i, 1)
			time.Sleep(10 * time.Millisecond) // so that some come during the release
		}
		r.awaitEmpty()
		r.expectNumbered("a", rows+1000)
		r.expectNumbered("one", 2520)
	})
}

func TestAPollReadsNoMoreThanItTakes(t *testing.T) {
	onEach(t, func(r *rig) {
		if r.dialect != outbox.MySQL {
			r.Skip("only MySQL counts a session's reads")
		}
		const rows = 10_000
		r.addNumbered("blocked", 1, 0, rows)
		r.exec("UPDATE plait_outbox SET lane = 1, error = 'bad'")
		r.addNumbered("a", 1, 0, rows)
		db := r.open(r.url)
		db.SetMaxOpenConns(1)
		_, stop := r.relay(outbox.Relay{DB: db, Lease: time.Hour})
		r.awaitBacklog(0, rows, 0)
		stop()
		var read int
		if r.ok(db.QueryRow("SHOW SESSION STATUS LIKE 'Handler_read_next'").Scan(new(string), &read)); read < rows/2 || read > 2*rows {
			r.Errorf("the relay read %d rows to send %d", read, rows)
		}
	})
}

func TestATopicThatRefusesForNowStallsNoOtherAndHeals(t *testing.T) {
	onEach(t, func(r *rig) {
		for _, topic := range []string{"open", "shut", "slow"} {
			r.cli("topic", "create", topic)
		}
		r.cli("topic", "update", "shut", "--writable=false")
		var slow atomic.Bool
		slow.Store(true)
		r.relay(outbox.Relay{Client: r.hookedClient(client.Options{}, func(c *call) bool {
			for c.method == "Send" && bytes.Contains(c.body, []byte("slow")) && slow.Load() && r.Context().Err() == nil {
				time.Sleep(5 * time.Millisecond)
			}
			c.forward()
			return true
		})})
		topics := []string{"missing", "shut", "slow"}
		for _, topic := range topics {
			r.addNumbered(topic, 5, 0, 1500)
		}
		r.addNumbered("open", 5, 0, 100)
		r.awaitBacklog(4500, 0, 0)
		r.expectNumbered("open", 100)

		r.cli("topic", "create", "missing")
		r.cli("topic", "update", "shut", "--writable=true")
		slow.Store(false)
		for _, topic := range topics {
			r.addNumbered(topic, 5, 1500, 10)
		}
		r.awaitEmpty()
		for _, topic := range topics {
			r.expectNumbered(topic, 1510)
		}
		r.add("shut", "k", "1510")
		r.awaitEmpty()
	}, "auto-create-topics", "false")
}

func TestARateLimitSlowsOnlyItsTopic(t *testing.T) {
	onEach(t, func(r *rig) {
		r.cli("topic", "create", "limited")
		r.cli("limit", "set", "topic", "limited", "--send-messages", "1")
		r.addNumbered("limited", 5, 0, 3000)
		r.addNumbered("open", 5, 0, 3000)
		r.relay(outbox.Relay{})
		plaittest.Eventually(r, "the other topic", func() bool { return r.number("SELECT COUNT(*) FROM plait_outbox WHERE topic = 'open'") == 0 })
		if r.number("SELECT COUNT(*) FROM plait_outbox WHERE error IS NULL") == 0 {
			r.Fatal("the limit held nothing back")
		}
		r.cli("limit", "set", "topic", "limited", "--send-messages", "1000000")
		r.awaitEmpty()
		r.expectNumbered("limited", 3000)
	})
}

func TestAServerThatIsNoBrokerFailsNoRow(t *testing.T) {
	onEach(t, func(r *rig) {
		server := httptest.NewServer(http.NotFoundHandler())
		defer server.Close()
		r.add("a", "k", "1")
		stats, _ := r.relay(outbox.Relay{Client: r.connect(client.Options{Nodes: []string{server.URL}})})
		plaittest.Eventually(r, "a second try", func() bool { return stats.Errors.Load()+stats.Refused.Load()*2 > 1 })
		r.awaitBacklog(1, 0, 0)
	})
}

func TestLargeRowsGoAFewAtATime(t *testing.T) {
	onEach(t, func(r *rig) {
		const rows = 60
		for i := range rows {
			r.add("a", "k", fmt.Sprint(i)+strings.Repeat(" ", []int{10, 5000, 400_000, 1_500_000}[i%4]))
		}
		r.add("a", "huge", strings.Repeat("x", 34<<20))
		var largest atomic.Int64
		r.relay(outbox.Relay{Client: r.hookedClient(client.Options{}, func(c *call) bool {
			largest.Store(max(largest.Load(), int64(len(c.body))))
			c.forward()
			return true
		})})
		r.awaitBacklog(0, 1, 0)
		r.expectNumbered("a", rows)
		if r.contains(r.failedRows()["huge"].Error, "too large"); largest.Load() > 1_600_000 {
			r.Errorf("a request had %d bytes", largest.Load())
		}
	})
}

func TestTheFallbackSendsWhatTheBrokerLacks(t *testing.T) {
	onEach(t, func(r *rig) {
		var arrives atomic.Bool
		c := r.hookedClient(client.Options{SendTimeout: 500 * time.Millisecond, Fallback: outbox.Fallback{DB: r.db, Dialect: r.dialect}}, func(c *call) bool {
			if c.method != "Send" || arrives.Load() {
				c.forward()
			}
			return c.method != "Send"
		})
		send := func(topic, body string) {
			if receipt, err := c.Send(r.Context(), client.Message{Topic: topic, Key: "k", Body: []byte(body)}); err != nil || !receipt.Kept {
				r.Fatalf("sending %s: %+v, %v", body, receipt, err)
			}
		}
		arrives.Store(true)
		send("a", "unanswered")
		arrives.Store(false)
		send("a", "lost")
		r.expect("a", "k:unanswered")
		r.ok(r.broker.Stop())
		send("b", "unrouted")
		r.ok(r.broker.Restart(r.Context()))
		r.relay(outbox.Relay{})
		r.awaitEmpty()
		r.expect("a", "k:unanswered k:lost")
		r.expect("b", "k:unrouted")
	})
}
