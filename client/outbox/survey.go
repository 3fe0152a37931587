package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/client/internal/dialect"
)

const (
	// A survey reads the whole table, so it rests for this many times as long as it took.
	surveyRest   = 20
	maxUnblocked = 100_000

	vacuumRows, vacuumRest = 10_000, 5
)

// Stats is what a Relay has done and seen. It is safe to read at any time.
type Stats struct {
	// Active is true while this relay is the one at work.
	Active atomic.Bool
	// Sent counts the rows that were deleted because the broker has them, and Refused those that were given an error.
	Sent, Refused atomic.Int64
	// Errors counts failures of the database and the broker, after which the relay tried again.
	Errors atomic.Int64
	// Backlog is from the last survey, or nil while the relay is not active.
	Backlog atomic.Pointer[Backlog]
}

// Backlog counts the rows in an outbox.
type Backlog struct {
	// Failed rows have an error, Blocked ones are behind those, and the rest are Pending.
	Pending, Failed, Blocked int64
	// Oldest is the age of the oldest pending row.
	Oldest time.Duration
}

// Count reads the whole outbox.
func Count(ctx context.Context, db *sql.DB, d Dialect) (Backlog, error) {
	s, err := newStore(db, d)
	if err != nil {
		return Backlog{}, err
	}
	return s.count(ctx)
}

func (s *store) count(ctx context.Context) (b Backlog, _ error) {
	var age sql.NullFloat64
	err := s.db.QueryRowContext(ctx, fmt.Sprintf(`SELECT COUNT(*), COUNT(error), COUNT(CASE WHEN lane > 0 AND error IS NULL THEN 1 END), %s - %s FROM plait_outbox`,
		fmt.Sprintf(s.seconds, s.now), fmt.Sprintf(s.seconds, "MIN(CASE WHEN lane <= 0 AND error IS NULL THEN created_at END)"),
	)).Scan(&b.Pending, &b.Failed, &b.Blocked, &age)
	if err != nil {
		return b, fmt.Errorf("read plait_outbox: %w", err)
	}
	b.Pending, b.Oldest = b.Pending-b.Failed-b.Blocked, time.Duration(max(0, age.Float64)*float64(time.Second))
	return b, nil
}

// unblockedLanes are those of keys whose first row has no error, in order.
func (s *store) unblockedLanes(ctx context.Context) (lanes []int64, _ error) {
	query := fmt.Sprintf(`SELECT lane FROM plait_outbox WHERE lane > 0 GROUP BY lane
		HAVING MIN(id) < COALESCE(MIN(CASE WHEN error IS NOT NULL THEN id END), %d) ORDER BY lane LIMIT %d`, math.MaxInt64, maxUnblocked)
	err := dialect.Each(ctx, s.db, query, nil, func(result *sql.Rows) error {
		lanes = append(lanes, 0)
		return result.Scan(&lanes[len(lanes)-1])
	})
	return lanes, err
}

// survey counts the rows, and finds the keys whose failed row somebody has mended or deleted.
// It runs beside the term's own goroutine.
func (t *term) survey(ctx context.Context) {
	defer t.Stats.Backlog.Store(nil)
	for ctx.Err() == nil {
		began := time.Now()
		var lanes []int64
		backlog, err := t.store.count(ctx)
		if err == nil {
			if t.Stats.Backlog.Store(&backlog); backlog.Blocked > 0 {
				lanes, err = t.store.unblockedLanes(ctx)
			}
		}
		rest := min(max(t.Lease/3, surveyRest*time.Since(began)), time.Minute)
		if err != nil && ctx.Err() == nil {
			t.Stats.Errors.Add(1)
			t.Logger.Debug("the outbox could not be surveyed", "error", err)
		} else if err == nil {
			select {
			case t.surveyed <- lanes:
			case <-ctx.Done():
			}
		}
		sleep(ctx, rest)
	}
}

func (t *term) takeSurvey(ctx context.Context) error {
	select {
	case lanes := <-t.surveyed:
		if t.unblocked = lanes; t.keysBlocked {
			next, err := t.store.laneAfter(ctx, freshLane)
			t.keysBlocked = next != math.MaxInt64
			return err
		}
	default:
	}
	return nil
}

// vacuum keeps polls from stepping over deleted rows, for which autovacuum can take a minute. PostgreSQL
// skips it if the relay does not own the table. It runs beside the term's own goroutine.
func (t *term) vacuum(ctx context.Context) {
	for last := int64(0); t.store.vacuum != "" && ctx.Err() == nil; {
		began := time.Now()
		if changed := t.changed.Load(); changed-last >= vacuumRows {
			last = changed
			if _, err := t.DB.ExecContext(ctx, t.store.vacuum); err != nil && ctx.Err() == nil {
				t.Logger.Warn("the outbox could not be vacuumed", "error", err)
			}
		}
		sleep(ctx, max(t.Lease/3, vacuumRest*time.Since(began)))
	}
}
