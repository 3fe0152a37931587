package suite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/bench/process"
	"github.com/plaitmq/plaitmq/bench/report"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/internal/database"
	"github.com/plaitmq/plaitmq/internal/database/dbtest"
)

const (
	outboxKeys, outboxBodyBytes, outboxNumberBytes = 1000, 256, 10
	outboxLatencyLimit                             = 20 * time.Millisecond
	outboxPatience                                 = 2 * time.Minute
)

// OutboxSizes are the counts of RunOutbox.
type OutboxSizes struct{ Rows, Singles, Blocked int }

// outboxRun is PostgreSQL, `plaitmq outbox relay` and one plaitmq, each with its default settings.
type outboxRun struct {
	*turn
	OutboxSizes
	db     *sql.DB
	url    string
	client *client.Client
	figureList
}

// RunOutbox measures how fast the relay drains a table, and how soon a lone row reaches a consumer. After an
// error it returns the figures so far.
func RunOutbox(ctx context.Context, options Options, sizes OutboxSizes) (_ []report.Figure, err error) {
	if sizes.Rows < 1 || sizes.Singles < 1 || sizes.Blocked < 1 || options.Rounds < 1 {
		return nil, errors.New("--count, --singles, --blocked and --rounds must be above 0")
	}
	t, err := startAlone(ctx, options)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.server.Stop()) }()
	postgres, err := dbtest.StartPostgres(ctx, options.DataDir)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, postgres.Stop()) }()
	r := &outboxRun{turn: t, OutboxSizes: sizes, url: postgres.URL("")}
	if r.db, _, err = database.Open(r.url); err != nil {
		return nil, err
	}
	defer func() { _ = r.db.Close() }()
	if r.client, err = client.Connect(ctx, client.Options{Nodes: []string{t.server.Addresses[peers.HTTP]}, Logger: slog.New(slog.DiscardHandler)}); err != nil {
		return nil, err
	}
	defer func() { _ = r.client.Close() }()
	if err := outbox.Create(ctx, r.db, outbox.Postgres); err != nil {
		return nil, err
	}
	if err = r.measureBoth(ctx, ""); err == nil {
		err = r.block(ctx)
	}
	if err == nil {
		err = r.measureBoth(ctx, fmt.Sprintf(", beside %s failed and blocked rows", report.Count(int64(r.Blocked))))
	}
	return r.figures, err
}

// measureBoth has each round's relay go on to the singles, which so meet all that the drain left behind.
func (r *outboxRun) measureBoth(ctx context.Context, beside string) error {
	var rates []float64
	var delays []time.Duration
	for round := range r.Rounds {
		topic := fmt.Sprint("outbox", len(r.figures), "-", round)
		last, err := r.fill(ctx, topic, r.Rows)
		if err != nil {
			return err
		}
		syscall.Sync()
		began := time.Now()
		err = r.withRelay(ctx, func(ctx context.Context) error {
			if err := r.awaitSent(ctx, last); err != nil {
				return err
			}
			rates = append(rates, float64(r.Rows)/time.Since(began).Seconds())
			if err := r.checkTopic(ctx, topic, r.Rows); err != nil {
				return err
			}
			more, err := r.sendSingles(ctx, topic+"-singles")
			if delays = append(delays, more...); err == nil {
				r.logf("%.0f rows/s, then a p50 of %.1f ms%s", rates[round], millis(report.Percentile(more, 50)), beside)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	slices.Sort(rates)
	r.note("Rows moved"+beside+": median", rates[len(rates)/2], "/s", 0)
	r.note("Rows moved"+beside+": slowest", rates[0], "/s", 0)
	r.note("Commit to consumer"+beside+": p50", millis(report.Percentile(delays, 50)), "ms", millis(outboxLatencyLimit))
	r.note("Commit to consumer"+beside+": p99", millis(report.Percentile(delays, 99)), "ms", 0)
	return nil
}

// withRelay stops the relay gracefully, so that the next need not wait for its lease.
func (r *outboxRun) withRelay(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, outboxPatience)
	defer cancel()
	relay, err := process.Start(r.system.peer.(*peers.Plaitmq).Client(ctx, r.server, "outbox", "relay", "--db", r.url), filepath.Join(r.server.Dir, "relay.log"))
	if err != nil {
		return err
	}
	defer process.Group{relay}.Kill()
	if err := work(ctx); err != nil {
		return err
	}
	return relay.Interrupt()
}

func (r *outboxRun) insert(ctx context.Context, topic string, first, count int) error {
	_, err := r.db.ExecContext(ctx, `INSERT INTO plait_outbox (topic, message_key, body)
		SELECT $1, 'key-' || n % $2, rpad(lpad(n::text, $3, '0'), $4, md5(n::text)) FROM generate_series($5::int, $6::int) n`,
		topic, outboxKeys, outboxNumberBytes, outboxBodyBytes, first, first+count-1)
	return err
}

// awaitSent waits until the row that was inserted last is gone or blocked. checkTopic sees to the others.
func (r *outboxRun) awaitSent(ctx context.Context, last int64) error {
	for ; ; time.Sleep(10 * time.Millisecond) {
		var lane int64
		err := r.db.QueryRowContext(ctx, fmt.Sprint("SELECT COALESCE((SELECT lane FROM plait_outbox WHERE id = ", last, "), 1)")).Scan(&lane)
		if err != nil || lane > 0 {
			return err
		}
	}
}

func (r *outboxRun) fill(ctx context.Context, topic string, count int) (lastID int64, err error) {
	if err = r.insert(ctx, topic, 0, count); err == nil {
		err = r.db.QueryRowContext(ctx, "SELECT MAX(id) FROM plait_outbox").Scan(&lastID)
	}
	return lastID, err
}

func numberOfRow(d *client.Delivery) (int, error) {
	return strconv.Atoi(string(d.Body[:min(len(d.Body), outboxNumberBytes)]))
}

// checkTopic wants each row once, and in order for its key.
func (r *outboxRun) checkTopic(ctx context.Context, topic string, want int) error {
	count, seen := 0, [outboxKeys]int{}
	err := r.client.Browse(ctx, topic, func(d *client.Delivery) error {
		number, err := numberOfRow(d)
		if err != nil || number/outboxKeys != seen[number%outboxKeys] || len(d.Body) != outboxBodyBytes {
			return fmt.Errorf("topic %s has %.20q out of turn", topic, d.Body)
		}
		count, seen[number%outboxKeys] = count+1, seen[number%outboxKeys]+1
		return nil
	})
	if err == nil && count != want {
		return fmt.Errorf("topic %s has %d of %d rows", topic, count, want)
	}
	return err
}

// sendSingles counts from before each INSERT, and so includes its commit. The first, which creates the topic and the group, is left out.
func (r *outboxRun) sendSingles(ctx context.Context, topic string) (delays []time.Duration, err error) {
	consuming, stop := context.WithCancel(ctx)
	arrivals, ended := make(chan time.Time, r.Singles+1), make(chan error)
	go func() {
		ended <- r.client.Consume(consuming, client.Subscription{Topic: topic, Group: topic}, func(context.Context, *client.Delivery) error {
			arrivals <- time.Now()
			return nil
		})
	}()
	defer func() {
		stop()
		err = errors.Join(err, <-ended)
	}()
	for i := range r.Singles + 1 {
		// The relay goes idle, and the row comes at any point between two of its polls.
		time.Sleep(outbox.DefaultPoll + rand.N(2*outbox.DefaultPoll))
		began := time.Now()
		if err := r.insert(ctx, topic, i, 1); err != nil {
			return nil, err
		}
		select {
		case at := <-arrivals:
			delays = append(delays, at.Sub(began))
		case <-ctx.Done():
			return nil, fmt.Errorf("row %d did not arrive: %w", i, ctx.Err())
		}
	}
	return delays[1:], r.checkTopic(ctx, topic, r.Singles+1)
}

// block leaves a failed row for each key of a topic, and the rest behind them.
func (r *outboxRun) block(ctx context.Context) error {
	last, err := r.fill(ctx, "blocked", r.Blocked)
	if err == nil {
		_, err = r.db.ExecContext(ctx, "UPDATE plait_outbox SET headers = 'bad' WHERE id <= $1", last-int64(r.Blocked)+outboxKeys)
	}
	if err != nil {
		return err
	}
	return r.withRelay(ctx, func(ctx context.Context) error { return r.awaitSent(ctx, last) })
}
