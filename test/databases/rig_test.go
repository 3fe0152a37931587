package databases

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/embedded"
	"github.com/plaitmq/plaitmq/internal/database"
	"github.com/plaitmq/plaitmq/internal/database/dbtest"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

const shortLease = 150 * time.Millisecond

var (
	dialects     = []outbox.Dialect{outbox.SQLite}
	servers      = map[outbox.Dialect]*dbtest.Server{}
	lastDatabase atomic.Int64
)

func TestMain(m *testing.M) {
	// The servers' account must be able to reach their directory.
	parent := os.TempDir()
	if info, err := os.Stat(parent); err == nil && info.Mode()&1 == 0 {
		parent = filepath.Dir(parent)
	}
	// Neither is in UTC, so that a time without its zone shows.
	starts := map[outbox.Dialect]func() (*dbtest.Server, error){
		outbox.Postgres: func() (*dbtest.Server, error) {
			return dbtest.StartPostgres(context.Background(), parent, "fsync=off", "timezone=Asia/Shanghai")
		},
		outbox.MySQL: func() (*dbtest.Server, error) {
			return dbtest.StartMariaDB(context.Background(), parent, "innodb-flush-log-at-trx-commit=0", "default-time-zone=+08:00", "max-allowed-packet=64M")
		},
	}
	var stops []func() error
	for _, d := range dialects[1:] {
		server, err := starts[d]()
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			for _, stop := range stops {
				_ = stop()
			}
			os.Exit(1)
		}
		servers[d], stops = server, append(stops, server.Stop)
	}
	plaittest.Main(m, stops...)
}

// rig is a broker, and a database with an outbox.
type rig struct {
	*testing.T
	dialect outbox.Dialect
	url     string
	db      *sql.DB
	broker  *embedded.Broker
	logger  *slog.Logger

	topics   plaitmqv1connect.TopicServiceClient
	messages plaitmqv1connect.MessageServiceClient
}

// onEach runs a test on each kind of database. settings are the broker's, as names and values in turn.
func onEach(t *testing.T, test func(r *rig), settings ...string) {
	t.Parallel()
	for _, d := range dialects {
		t.Run(string(d), func(t *testing.T) {
			t.Parallel()
			r := &rig{T: t, dialect: d, logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
			r.createDatabase()
			r.ok(outbox.Create(t.Context(), r.db, d))
			options := embedded.Options{Settings: map[string]string{}}
			for pair := range slices.Chunk(settings, 2) {
				options.Settings[pair[0]] = pair[1]
			}
			r.broker = embedded.StartTestWith(t, options)
			r.topics = plaitmqv1connect.NewTopicServiceClient(http.DefaultClient, "http://"+r.broker.Address())
			r.messages = plaitmqv1connect.NewMessageServiceClient(http.DefaultClient, "http://"+r.broker.Address())
			test(r)
		})
	}
}

func (r *rig) createDatabase() {
	if server := servers[r.dialect]; server != nil {
		name := fmt.Sprint("test", lastDatabase.Add(1))
		first := r.open(server.URL(""))
		_, err := first.ExecContext(r.Context(), "CREATE DATABASE "+name)
		r.ok(err)
		r.ok(first.Close())
		r.url = server.URL(name)
		r.db = r.open(r.url)
		return
	}
	path := filepath.Join(r.TempDir(), "a shop?.db")
	r.ok(os.WriteFile(path, nil, 0o600))
	r.url = "sqlite:" + path
	r.db = r.open(r.url)
	r.exec("PRAGMA journal_mode = WAL")
}

func (r *rig) open(url string) *sql.DB {
	db, _, err := database.Open(url)
	r.ok(err)
	r.Cleanup(func() { _ = db.Close() })
	return db
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) needsConcurrentWriters() {
	if r.dialect == outbox.SQLite {
		r.Skip("SQLite has one writer at a time")
	}
}

// bind takes a ? for each argument.
func (r *rig) bind(query string) string {
	for i := 1; r.dialect == outbox.Postgres && strings.Contains(query, "?"); i++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(i), 1)
	}
	return query
}

func (r *rig) exec(query string, args ...any) {
	r.Helper()
	_, err := r.db.ExecContext(r.Context(), r.bind(query), args...)
	r.ok(err)
}

func (r *rig) number(query string) (n int64) {
	r.Helper()
	r.ok(r.db.QueryRowContext(r.Context(), query).Scan(&n))
	return n
}

func (r *rig) add(topic, key, body string) {
	r.Helper()
	r.exec("INSERT INTO plait_outbox (topic, message_key, body) VALUES (?, ?, ?)", topic, key, body)
}

// addNumbered adds rows whose bodies count from first, in one statement.
func (r *rig) addNumbered(topic string, keys, first, count int) {
	r.Helper()
	values := make([]string, count)
	for i := range values {
		values[i] = fmt.Sprintf("('%s', 'k%d', '%d')", topic, (first+i)%keys, first+i)
	}
	r.exec("INSERT INTO plait_outbox (topic, message_key, body) VALUES " + strings.Join(values, ", "))
}

func (r *rig) connect(options client.Options) *client.Client {
	if options.Logger = r.logger; options.Nodes == nil {
		options.Nodes = []string{r.broker.Address()}
	}
	c, err := client.New(options)
	r.ok(err)
	r.Cleanup(func() { _ = c.Close() })
	return c
}

// background runs work until stop or the end of the test.
func (r *rig) background(work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	ended := make(chan error)
	go func() { ended <- work(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			r.Error(err)
		}
	})
	r.Cleanup(stop)
	return stop
}

// relay starts one, with the rig's own values for the fields that are not given.
func (r *rig) relay(relay outbox.Relay) (stats *outbox.Stats, stop func()) {
	if relay.DB == nil {
		relay.DB = r.db
	}
	if relay.Client == nil {
		relay.Client = r.connect(client.Options{})
	}
	if relay.Lease == 0 {
		relay.Lease = shortLease
	}
	relay.Dialect, relay.Logger, relay.Stats = r.dialect, r.logger, new(outbox.Stats)
	return relay.Stats, r.background(relay.Run)
}

func (r *rig) awaitBacklog(pending, failed, blocked int64) {
	r.Helper()
	want := outbox.Backlog{Pending: pending, Failed: failed, Blocked: blocked}
	plaittest.Eventually(r, fmt.Sprintf("a backlog of %+v", want), func() bool {
		got, err := outbox.Count(r.Context(), r.db, r.dialect)
		r.ok(err)
		got.Oldest = 0
		return got == want
	})
}

func (r *rig) awaitEmpty() {
	r.Helper()
	r.awaitBacklog(0, 0, 0)
}

// stored is a topic's messages, in order within each queue.
func (r *rig) stored(topic string) (all []*pb.Message) {
	r.Helper()
	begun, err := r.messages.Begin(r.Context(), &pb.BeginRequest{Topic: topic, From: &pb.Point{Kind: &pb.Point_First{First: true}}})
	r.ok(err)
	for positions := begun.GetPositions(); ; {
		read, err := r.messages.Read(r.Context(), &pb.ReadRequest{Topic: topic, Positions: positions, MaxMessages: 10_000})
		if r.ok(err); len(read.GetMessages()) == 0 {
			return all
		}
		all, positions = append(all, read.GetMessages()...), read.GetNext()
	}
}

func keyOf(m *pb.Message) string { return strings.Join(m.GetKeys(), " ") }

// expect takes each key's bodies in order, as in "a:1 a:2 b:3".
func (r *rig) expect(topic, want string) {
	r.Helper()
	all := r.stored(topic)
	slices.SortStableFunc(all, func(a, b *pb.Message) int {
		if keyOf(a)+keyOf(b) == "" { // these have no order
			return bytes.Compare(a.GetBody(), b.GetBody())
		}
		return strings.Compare(keyOf(a), keyOf(b))
	})
	var got []string
	for _, m := range all {
		got = append(got, fmt.Sprintf("%s:%.20s", keyOf(m), m.GetBody()))
	}
	if strings.Join(got, " ") != want {
		r.Fatalf("topic %s has %q, want %q", topic, strings.Join(got, " "), want)
	}
}

// expectNumbered wants the numbers below count, once each and in order for each key.
func (r *rig) expectNumbered(topic string, count int) {
	r.Helper()
	all, seen, last := r.stored(topic), make([]bool, count), map[string]int{}
	for _, m := range all {
		n, err := strconv.Atoi(strings.TrimSpace(string(m.GetBody())))
		if r.ok(err); n >= count || seen[n] {
			r.Fatalf("topic %s has %d once too often", topic, n)
		} else if n < last[keyOf(m)] {
			r.Fatalf("topic %s has %d after %d for key %s", topic, n, last[keyOf(m)], keyOf(m))
		}
		seen[n], last[keyOf(m)] = true, n
	}
	if len(all) != count {
		r.Fatalf("topic %s has %d messages of %d, and lacks %d", topic, len(all), count, slices.Index(seen, false))
	}
}

// cli runs the command against the rig's broker, and wants it to succeed.
func (r *rig) cli(args ...string) string {
	r.Helper()
	return r.run(0, append(args, "--server", r.broker.Address())...)
}

// run returns all that the command printed.
func (r *rig) run(wantCode int, args ...string) string {
	r.Helper()
	p := plaittest.Run(r, args...)
	if code := p.Wait(); code != wantCode {
		r.Fatalf("plaitmq %v ended with %d, want %d\n%s%s", args, code, wantCode, p.Stdout(), p.Stderr())
	}
	return p.Stdout() + p.Stderr()
}

func (r *rig) contains(text string, wanted ...string) {
	r.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			r.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func (r *rig) manual() string {
	page, err := os.ReadFile("../../docs/outbox.md")
	r.ok(err)
	return string(page)
}
