package guarantees

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/client/outbox"
)

// repeater is a protocol whose client repeats a send by itself.
type repeater interface {
	// sendLosingTheReply loses the reply to the first attempt.
	sendLosingTheReply(a *app, m message)
}

func storedOnce(t *testing.T, protocol string) {
	copies := func(d design) int {
		a, m := newApp(t, protocol, d), message{id: "17", key: "17", body: "charge"}
		if p, repeats := protocols[protocol].(repeater); repeats {
			p.sendLosingTheReply(a, m)
		} else {
			a.send(m)
			a.send(m) // as after a timeout, on a new connection
		}
		return a.stored()
	}
	equal(t, "copies without the recipe", copies(design{OnTopic: true}), 2)
	equal(t, "with it", copies(design{OnTopic: true, StoredOnce: true}), 1)
}

// sortedEffects waits for so many deliveries.
func (a *app) sortedEffects(deliveries int) string {
	a.consume(record)
	a.awaitDeliveries(deliveries)
	return strings.Join(slices.Sorted(slices.Values(strings.Fields(a.effects()))), " ")
}

const ordersTable = `CREATE TABLE orders (id TEXT PRIMARY KEY, state TEXT DEFAULT 'written');`

func throughTheOutbox(t *testing.T, protocol string) {
	announced := func(useOutbox bool) string {
		a := newApp(t, protocol, design{OnTopic: true})
		a.exec(ordersTable + outbox.Schema(outbox.SQLite))
		for order, end := range map[string]string{"committed": "COMMIT", "rolled-back": "ROLLBACK"} {
			a.exec(`BEGIN; INSERT INTO orders (id) VALUES (?)`, order)
			if useOutbox {
				a.exec(`INSERT INTO plait_outbox (topic, message_key, body) VALUES (?1, ?2, ?2)`, topic, order)
			} else {
				a.send(message{body: order})
			}
			a.exec(end)
		}
		if useOutbox {
			relay := outbox.Relay{DB: a.db, Dialect: outbox.SQLite, Client: newClient(a, a.losingOneReply()), Logger: a.logger()}
			a.background(relay.Run)
			a.await("an empty outbox", func() bool { return a.query(`SELECT count(*) FROM plait_outbox`) == "0" })
		}
		return a.sortedEffects(a.stored())
	}
	equal(t, "announced without the recipe", announced(false), "committed rolled-back")
	equal(t, "with it", announced(true), "committed")
}

// transactor is a protocol that has half messages.
type transactor interface {
	// sendHalf runs local once the message is stored, and goes away without giving a verdict.
	sendHalf(a *app, body string, local func())
	// answerChecks joins the producers until the test ends.
	answerChecks(a *app, committed func(body string) bool)
}

func halfMessage(t *testing.T, protocol string) {
	without := newApp(t, protocol, design{})
	without.send(message{body: "committed"}, message{body: "rolled-back"})
	equal(t, "announced by a plain send before the commit", without.sortedEffects(2), "committed rolled-back")

	a, p := newApp(t, protocol, design{}), protocols[protocol].(transactor)
	a.exec(ordersTable)
	for order, end := range map[string]string{"committed": "COMMIT", "rolled-back": "ROLLBACK"} {
		p.sendHalf(a, order, func() { a.exec(`BEGIN; INSERT INTO orders (id) VALUES (?); `+end, order) })
	}
	equal(t, "messages before a verdict", a.stored(), 0)
	p.answerChecks(a, func(order string) bool {
		return a.db.QueryRow(`SELECT id FROM orders WHERE id = ?`, order).Scan(&order) == nil
	})
	a.await("both verdicts", func() bool {
		undecided, err := api.NewTransactionServiceClient(a.web, a.url()).ListTransactions(t.Context(), &pb.ListTransactionsRequest{})
		check(t, err)
		return len(undecided.GetTransactions()) == 0 && a.stored() > 0
	})
	equal(t, "announced with the recipe", a.sortedEffects(a.stored()), "committed")
}

func kafkaTransaction(t *testing.T, protocol string) {
	invoices := func(transactional bool) (seen []string) {
		a := newApp(t, protocol, design{})
		a.send(message{body: "17"})
		for _, dies := range []bool{true, false} {
			invoiceOne(a, transactional, dies)
		}
		reader := dialKafka(a, kgo.ConsumeTopics("invoices"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		check(t, reader.ProduceSync(t.Context(), &kgo.Record{Topic: "invoices", Value: []byte("end")}).FirstErr())
		for !slices.Contains(seen, "end") {
			seen = append(seen, string(pollOne(a, reader).Value))
		}
		equal(t, "the input is settled", a.settled(), true)
		return seen
	}
	equal(t, "without the recipe", invoices(false), []string{"17", "17", "end"})
	equal(t, "with it", invoices(true), []string{"17", "end"})
}

// invoiceOne reads an order and writes its invoice. If it dies, that is before it commits its offset.
func invoiceOne(a *app, transactional, dies bool) {
	t := a.t
	var c *kgo.Client
	var session *kgo.GroupTransactSession
	if transactional {
		var err error
		session, err = kgo.NewGroupTransactSession(kafkaOptions(a, append(kafkaMember(), kgo.TransactionalID("invoicer"))...)...)
		check(t, err)
		c = session.Client()
		check(t, session.Begin())
	} else {
		c = dialKafka(a, kafkaMember()...)
	}
	defer c.Close() // which neither commits nor aborts
	order := pollOne(a, c)
	check(t, c.ProduceSync(t.Context(), &kgo.Record{Topic: "invoices", Value: order.Value}).FirstErr())
	switch {
	case dies:
	case transactional:
		committed, err := session.End(t.Context(), kgo.TryCommit)
		check(t, err)
		equal(t, "committed", committed, true)
	default:
		check(t, c.CommitRecords(t.Context(), order))
	}
}

func writeAheadPair(t *testing.T, protocol string) {
	const delay = 300 * time.Millisecond
	// The table stands for a store that only has conditional writes.
	write := func(db database, order, state string) (bool, error) {
		return changesARow(db, `INSERT INTO orders VALUES (?, ?) ON CONFLICT DO NOTHING`, order, state)
	}
	run := func(sendAhead bool) *app {
		a := newApp(t, protocol, design{})
		a.exec(ordersTable)
		began, sent := time.Now(), 0
		for steps, order := range []string{"unwritten", "unannounced", "finished"} {
			if sendAhead {
				sent++
				a.send(message{body: "ahead " + order, delay: delay})
			}
			if steps >= 1 {
				_, err := write(a.db, order, "written")
				check(t, err)
			}
			if steps >= 2 {
				sent++
				a.send(message{body: "done " + order})
			}
		}
		a.consume(func(db database, body string) error {
			kind, order, _ := strings.Cut(body, " ")
			if kind == "ahead" {
				if time.Since(began) < delay-time.Millisecond {
					t.Errorf("%q came before its time", body)
				}
				if abandoned, err := write(db, order, "abandoned"); abandoned || err != nil {
					return err
				}
			}
			_, err := insertID(db, order)
			return err
		})
		a.awaitDeliveries(sent)
		return a
	}
	const announced = `SELECT group_concat(id, ' ' ORDER BY id) FROM handled`
	equal(t, "announced without the recipe", run(false).query(announced), "finished")
	a := run(true)
	equal(t, "with it", a.query(announced), "finished unannounced")
	late, err := write(a.db, "unwritten", "written")
	check(t, err)
	equal(t, "a write after its timer got through", late, false)
}
