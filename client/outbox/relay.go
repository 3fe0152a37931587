package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/client"
)

const (
	// DefaultPoll is how often an idle relay looks for rows, unless Relay says otherwise.
	DefaultPoll = 10 * time.Millisecond

	defaultLease = 3 * time.Second
	// stepTimeout gives up on a database that does not answer.
	stepTimeout = 30 * time.Second
	// steadyWrites of the state show that another relay gets its steps done.
	steadyWrites = 4
)

// Relay moves the rows of an outbox to the broker, each exactly once and in order for each key.
// Any number may run on one outbox: one works, and another takes over within seconds when it stops.
type Relay struct {
	DB      *sql.DB
	Dialect Dialect
	Client  *client.Client
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// Poll is how often an idle relay looks for rows. It defaults to DefaultPoll.
	Poll time.Duration
	// Stats, unless nil, is kept up to date.
	Stats *Stats
	// Lease is how long this relay waits for one that has gone silent. It defaults to 3 seconds, and should
	// be the same for all. It only keeps them out of each other's way: two at work at once lose and repeat nothing.
	Lease time.Duration
}

// Run returns nil once ctx ends. It outlasts any failure of the database or the broker, so
// its only errors are a wrong field and a closed Client.
func (r Relay) Run(ctx context.Context) error {
	s, err := newStore(r.DB, r.Dialect)
	if err != nil {
		return err
	} else if r.Client == nil || r.Poll < 0 || r.Lease < 0 {
		return errors.New("a relay needs a Client, and neither its Poll nor its Lease may be negative")
	}
	r.Logger, r.Poll, r.Stats = cmp.Or(r.Logger, slog.Default()), cmp.Or(r.Poll, DefaultPoll), cmp.Or(r.Stats, new(Stats))
	r.Lease = cmp.Or(r.Lease, defaultLease)

	var own [2]int64
	wait := r.Lease
	for pause, lastProblem := firstPause, ""; ; {
		t := &term{Relay: r, store: s, own: own, wait: wait}
		err := t.run(ctx)
		if own, wait = t.own, t.wait; t.settled {
			pause, lastProblem = firstPause, ""
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, client.ErrClosed):
			return fmt.Errorf("relay: %w", err)
		case errors.Is(err, errDeposed):
			r.Logger.Info("another relay has taken over the outbox")
			// If a step takes longer than the lease, relays would depose each other for ever.
			if t.source != 0 {
				wait = max(r.Lease, min(2*wait, stepTimeout+r.Lease))
			}
		default:
			if r.Stats.Errors.Add(1); err.Error() != lastProblem {
				r.Logger.Warn("the relay cannot use the outbox, and keeps trying", "error", err)
			}
			sleep(ctx, pause)
			pause, lastProblem = min(2*pause, longestPause), err.Error()
		}
	}
}

// term is one relay's turn at the outbox. After any error of the database all of it is dropped,
// and the next term starts from the tables, as after a crash.
type term struct {
	Relay
	store  *store
	state  state
	source uint64 // of the state, for the goroutines that send; 0 until it has taken over
	// wait is how long the state must stand still before this relay takes over.
	wait time.Duration
	// own has the last version that this relay wrote, and the last that it tried to.
	own         [2]int64
	committedAt time.Time
	settled     bool // it has got as far as deleting rows

	detours     map[int64]*detour // by lane
	keysBlocked bool              // false if no key has a lane
	unblocked   []int64           // keys' lanes to release, in order
	freshLimit  int
	idle        bool
	changed     atomic.Int64 // rows deleted or moved

	sending  context.Context // ends with the term
	workers  sync.WaitGroup
	outcomes chan outcome
	arrived  []outcome
	surveyed chan []int64
}

func (t *term) run(ctx context.Context) error {
	if err := t.takeOver(ctx); err != nil {
		return err
	}
	t.source = uint64(t.state.source)
	t.Logger.Info("relaying the outbox")
	t.Stats.Active.Store(true)
	defer t.Stats.Active.Store(false)

	// A step is not cut short at once by ctx, so that a relay that is stopped can tidy up and hand over.
	working, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer t.workers.Wait()
	defer stop()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })()

	t.sending, t.outcomes, t.surveyed = working, make(chan outcome, maxTopicsAtOnce), make(chan []int64)
	t.detours, t.freshLimit = map[int64]*detour{}, client.MaxStampedMessages
	t.workers.Go(func() { t.survey(working) })
	t.workers.Go(func() { t.vacuum(working) })
	for _, c := range t.state.claims {
		t.divert(topicLane(c.Topic)).busy = true
		t.workers.Go(func() { t.report(t.void(c, nil)) })
	}
	err := within(working, t.findLanes)
	for err == nil && ctx.Err() == nil {
		if err = within(working, t.step); err == nil && t.idle {
			t.rest(ctx)
		}
	}
	if err != nil {
		return err
	}
	return t.handOver(working)
}

// takeOver waits until no other relay has written the state for the length of its wait. It compares no clocks.
func (t *term) takeOver(ctx context.Context) error {
	for since, version, writes := time.Now(), int64(0), 0; ctx.Err() == nil; sleep(ctx, t.Lease/12) {
		err := within(ctx, func(ctx context.Context) (err error) {
			t.state, err = t.store.readState(ctx)
			return err
		})
		if err != nil {
			return err
		} else if t.state.version != version {
			since, version = time.Now(), t.state.version
			if writes++; writes > steadyWrites {
				t.wait = t.Lease
			}
		}
		if version < 0 || version == t.own[0] || version == t.own[1] || time.Since(since) >= t.wait {
			return within(ctx, func(ctx context.Context) error { return t.commit(ctx, &edits{}, false) })
		}
	}
	return ctx.Err()
}

func (t *term) handOver(ctx context.Context) error {
	if err := t.settle(ctx); err != nil {
		return err
	}
	free := t.state
	free.version = -randomPositive()
	return t.store.swapState(ctx, t.state.version, free, &edits{}, false)
}

// commit writes the edits and the state, which also renews the lease.
func (t *term) commit(ctx context.Context, e *edits, durable bool) error {
	old := t.state.version
	t.state.version = randomPositive()
	t.own = [2]int64{old, t.state.version}
	if err := t.store.swapState(ctx, old, t.state, e, durable); err != nil {
		if errors.Is(err, errDeposed) {
			t.own = [2]int64{}
		}
		return err
	}
	t.committedAt, t.keysBlocked = time.Now(), t.keysBlocked || len(e.failed) > 0
	t.changed.Add(int64(e.count()))
	t.Stats.Sent.Add(int64(len(e.deleted)))
	if t.Stats.Refused.Add(int64(len(e.failed))); len(e.failed) > 0 {
		first := e.failed[0]
		t.Logger.Error("rows of the outbox cannot be sent, and block their keys", "count", len(e.failed), "first_id", first.id, "topic", first.topic, "error", first.cause)
	}
	return nil
}

// step does a bounded share of each kind of work, so that none starves another.
func (t *term) step(ctx context.Context) (err error) {
	wasIdle := t.idle
	t.idle = true
	if err := t.settle(ctx); err != nil {
		return err
	}
	if err := t.takeSurvey(ctx); err != nil {
		return err
	}
	if len(t.unblocked) > 0 {
		if t.idle, err = false, t.release(ctx); err != nil {
			return err
		}
	}
	fresh := t.hasRoom()
	if fresh && wasIdle {
		if fresh, err = t.store.anyFresh(ctx, t.changed.Load()); err != nil {
			return err
		}
	}
	if fresh {
		if err := t.serveFresh(ctx); err != nil {
			return err
		}
	}
	// This comes second, as the rows that have just caused a detour are moved to it first.
	if lane := t.dueDetour(); lane != freshLane && t.hasRoom() {
		if t.idle, err = false, t.serveDetour(ctx, lane); err != nil {
			return err
		}
	}
	if time.Since(t.committedAt) >= t.Lease/3 {
		return t.commit(ctx, &edits{}, false)
	}
	return nil
}

func (t *term) rest(ctx context.Context) {
	select {
	case o := <-t.outcomes:
		t.arrived = append(t.arrived, o)
	case <-time.After(min(t.Poll, t.Lease/3)):
	case <-ctx.Done():
	}
}

func within(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return step(ctx)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
