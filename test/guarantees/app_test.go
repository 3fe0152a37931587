package guarantees

import (
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/client/inbox"
	"github.com/plaitmq/plaitmq/embedded"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

const (
	topic, group = "orders", "billing"
	// workers is how many consumers, or handlers of one, compete for messages.
	workers = 3
)

// protocol is an application's code for one kind of client. It follows the app's design.
type protocol interface {
	send(a *app, messages ...message)
	// consume runs until ctx ends. A message whose handler fails is tried again.
	consume(ctx context.Context, a *app, h handler) error
}

type message struct {
	id, key, body string
	delay         time.Duration
}

// handler gets the app's database, or a transaction on it.
type handler func(db database, body string) error

type database interface {
	Exec(query string, args ...any) (sql.Result, error)
	QueryRow(query string, args ...any) *sql.Row
}

// design says which recipes an app follows. Its zero value is at least once, in any order.
type design struct {
	AtMostOnce, ExactlyOnce bool
	ByKey, Global           bool
	StoredOnce              bool
	// OnTopic keeps AMQP from using a queue of its own.
	OnTopic bool
}

// app is an application with a broker and a database to itself. Its exported fields reach its doomed consumer.
type app struct {
	design
	Protocol, File                      string
	HTTP, Kafka, AMQP, NameServer, GRPC string
	Dies                                moment

	t   *testing.T
	db  *sql.DB
	web *http.Client
	// dealtWith counts the deliveries that were handled, or skipped as repeats.
	dealtWith atomic.Int64
}

func newApp(t *testing.T, protocol string, d design) *app {
	b := embedded.StartTestWith(t, embedded.Options{Settings: map[string]string{
		"txn-check-after": "100ms", "txn-check-interval": "100ms", "txn-max-checks": "1000", "txn-rollback-age": "0",
	}})
	a := &app{
		design: d, Protocol: protocol, File: filepath.Join(t.TempDir(), "app.db"),
		HTTP: b.Address(), Kafka: b.KafkaAddress(), AMQP: b.AMQPAddress(), NameServer: b.NameServerAddress(), GRPC: b.GRPCAddress(),
	}
	a.open(t)
	a.exec(`CREATE TABLE effects (body TEXT); CREATE TABLE handled (id TEXT PRIMARY KEY);` + inbox.Schema(inbox.SQLite))

	settings := &pb.TopicSettings{ReadQueues: new(int32(4)), WriteQueues: new(int32(4))}
	if d.Global {
		*settings.ReadQueues, *settings.WriteQueues = 1, 1
	}
	if d.StoredOnce && protocol != "Kafka" && protocol != "Go SDK" {
		settings.Attributes = map[string]string{"dedup.window.ms": "60000"}
	}
	_, err := api.NewTopicServiceClient(a.web, a.url()).CreateTopic(t.Context(), &pb.CreateTopicRequest{Name: topic, Settings: settings})
	check(t, err)
	return a
}

func (a *app) open(t *testing.T) {
	db, err := sql.Open("sqlite", a.File+"?_pragma=synchronous(off)")
	check(t, err)
	db.SetMaxOpenConns(1)
	a.t, a.db, a.web = t, db, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	t.Cleanup(func() { check(t, db.Close()) })
}

func (a *app) url() string          { return "http://" + a.HTTP }
func (a *app) ordered() bool        { return a.ByKey || a.Global }
func (a *app) logger() *slog.Logger { return slog.New(slog.NewTextHandler(a.t.Output(), nil)) }

// setGroup makes the group, unless it is there.
func (a *app) setGroup(settings *pb.GroupSettings) error {
	groups := api.NewGroupServiceClient(a.web, a.url())
	_, _ = groups.CreateGroup(a.t.Context(), &pb.CreateGroupRequest{Name: group}) // the update fails too
	_, err := groups.UpdateGroup(a.t.Context(), &pb.UpdateGroupRequest{Name: group, Settings: settings})
	return err
}

func (a *app) send(messages ...message) { protocols[a.Protocol].send(a, messages...) }

// consume runs a consumer until the test ends.
func (a *app) consume(h handler) {
	a.background(func(ctx context.Context) error { return protocols[a.Protocol].consume(ctx, a, h) })
}

func (a *app) background(run func(context.Context) error) {
	var running sync.WaitGroup
	a.t.Cleanup(running.Wait)
	running.Go(func() {
		if err := run(a.t.Context()); a.t.Context().Err() == nil {
			a.t.Errorf("it ended before the test did: %v", err)
		}
	})
}

// deliver runs a handler. For exactly-once effects, that is in a transaction which also records the message's id.
func (a *app) deliver(id, body string, h handler) error {
	if !a.ExactlyOnce {
		return a.finish(h(a.db, body))
	}
	tx, err := a.db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	isNew, err := insertID(tx, id)
	if isNew {
		err = h(tx, body)
	}
	if err != nil {
		return err
	}
	return a.finish(tx.Commit())
}

// finish comes between a delivery's effect and its ack.
func (a *app) finish(err error) error {
	if err == nil {
		a.mayDie(afterTheEffect)
		a.dealtWith.Add(1)
	}
	return err
}

func insertID(db database, id string) (isNew bool, _ error) {
	return changesARow(db, `INSERT INTO handled VALUES (?) ON CONFLICT DO NOTHING`, id)
}

func changesARow(db database, query string, args ...any) (bool, error) {
	result, err := db.Exec(query, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// record is the usual handler.
func record(db database, body string) error {
	_, err := db.Exec(`INSERT INTO effects VALUES (?)`, body)
	return err
}

// effects is what record has recorded, in order and with spaces between.
func (a *app) effects() string {
	return a.query(`SELECT coalesce(group_concat(body, ' ' ORDER BY rowid), '') FROM effects`)
}

func (a *app) query(query string) (answer string) {
	a.t.Helper()
	check(a.t, a.db.QueryRow(query).Scan(&answer))
	return answer
}

func (a *app) exec(query string, args ...any) {
	a.t.Helper()
	_, err := a.db.Exec(query, args...)
	check(a.t, err)
}

func (a *app) await(what string, holds func() bool) {
	a.t.Helper()
	plaittest.Eventually(a.t, what, func() bool { return holds() || a.t.Failed() })
}

func (a *app) awaitDeliveries(count int) {
	a.t.Helper()
	a.await("deliveries", func() bool { return a.dealtWith.Load() >= int64(count) })
}

// stored counts the topic's messages.
func (a *app) stored() (count int) {
	answer, err := api.NewTopicServiceClient(a.web, a.url()).GetTopic(a.t.Context(), &pb.GetTopicRequest{Name: topic})
	check(a.t, err)
	for _, queue := range answer.GetQueues() {
		count += int(queue.GetEnd())
	}
	return count
}

// settled reports whether the broker has nothing left to give to the group.
func (a *app) settled() bool {
	if a.Protocol == "AMQP" {
		queue, err := api.NewAmqpServiceClient(a.web, a.url()).GetQueue(a.t.Context(), &pb.GetQueueRequest{Name: group})
		check(a.t, err)
		return queue.GetReady()+queue.GetUnacked() == 0
	}
	answer, err := api.NewGroupServiceClient(a.web, a.url()).GetGroup(a.t.Context(), &pb.GetGroupRequest{Name: group})
	check(a.t, err)
	done := 0
	for _, queue := range answer.GetQueues() {
		if queue.GetTopic() == topic {
			done += int(queue.GetCursor())
		}
	}
	return done == a.stored()
}
