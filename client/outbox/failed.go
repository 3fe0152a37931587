package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"time"
)

// FailedRow is a row that cannot be sent as it is.
type FailedRow struct {
	ID int64
	// Key is cut at 256 characters.
	Topic, Key string
	CreatedAt  time.Time
	Error      string
}

// ListFailed returns the first limit failed rows.
func ListFailed(ctx context.Context, db *sql.DB, d Dialect, limit int) (rows []FailedRow, _ error) {
	s, err := newStore(db, d)
	if err != nil {
		return nil, err
	}
	query := fmt.Sprintf(`SELECT id, %s, %s, COALESCE(%s, 0), error
		FROM plait_outbox WHERE error IS NOT NULL ORDER BY id LIMIT ?`, s.start("topic"), s.start("message_key"), fmt.Sprintf(s.seconds, "created_at"))
	err = s.each(ctx, query, []any{limit}, func(result *sql.Rows) error {
		var r FailedRow
		var seconds float64
		err := result.Scan(&r.ID, &r.Topic, &r.Key, &seconds, &r.Error)
		r.CreatedAt = time.UnixMilli(int64(math.Round(seconds * 1000)))
		rows = append(rows, r)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read plait_outbox: %w", err)
	}
	return rows, nil
}

// Retry clears the error of those of the rows that have one, and returns their number. A relay then
// sends them, and the rows that they blocked.
func Retry(ctx context.Context, db *sql.DB, d Dialect, ids ...int64) (int64, error) {
	return changeFailed(ctx, db, d, func(s *store, tx *sql.Tx) (int64, error) {
		return s.changeRows(ctx, tx, "UPDATE "+s.byID+" SET error = NULL WHERE error IS NOT NULL AND", nil, ids)
	})
}

// Drop deletes those of the rows that have an error, and returns their number. A relay then sends the rows that they blocked.
func Drop(ctx context.Context, db *sql.DB, d Dialect, ids ...int64) (int64, error) {
	return changeFailed(ctx, db, d, func(s *store, tx *sql.Tx) (int64, error) { return s.deleteRows(ctx, tx, "error IS NOT NULL", ids) })
}

func changeFailed(ctx context.Context, db *sql.DB, d Dialect, change func(*store, *sql.Tx) (int64, error)) (changed int64, _ error) {
	s, err := newStore(db, d)
	if err != nil {
		return 0, err
	}
	err = s.transact(ctx, true, func(tx *sql.Tx) (err error) {
		changed, err = change(s, tx)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("change plait_outbox: %w", err)
	}
	return changed, nil
}
