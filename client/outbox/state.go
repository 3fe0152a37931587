package outbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
)

var errDeposed = errors.New("another relay has taken over")

// state is the row of plait_outbox_state. A relay changes rows of the outbox only together with it,
// and only if its version is the one that the relay wrote last. So what it read in between still holds.
type state struct {
	source int64
	number int64 // of the last stamp
	// version is random, so that it does not come again in a database that lost commits.
	// It is negative while no relay is at work.
	version int64
	claims  []*claim // one for a topic at most
}

// claim is a stamp and its rows. It is durable before the stamp is used, and stays until the rows
// that the stamp stored are deleted.
type claim struct {
	Topic  string  `json:"topic"`
	Number int64   `json:"number"`
	IDs    []int64 `json:"ids"`
	Queues []int   `json:"queues"` // of each row

	// These are known only to the relay that made it.
	bytes     int
	firstLane int64 // where the first row goes if it fails
}

func randomPositive() int64 { return 1 + rand.Int64N(math.MaxInt64) }

func (s *store) readState(ctx context.Context) (st state, _ error) {
	var claims []byte
	read := func() error {
		return s.db.QueryRowContext(ctx, "SELECT source, number, version, claims FROM plait_outbox_state").Scan(&st.source, &st.number, &st.version, &claims)
	}
	err := read()
	if errors.Is(err, sql.ErrNoRows) {
		if _, err = s.db.ExecContext(ctx, s.bind(s.insertState), randomPositive()); err == nil {
			err = read()
		}
	}
	if err == nil {
		err = json.Unmarshal(claims, &st.claims)
	}
	for _, c := range st.claims {
		if err == nil && (c == nil || len(c.IDs) != len(c.Queues)) {
			err = errors.New("its claims are damaged")
		}
	}
	if err != nil {
		return st, fmt.Errorf("read plait_outbox_state: %w", err)
	}
	return st, nil
}

// swapState makes the edits and writes st, if the state still has the old version.
func (s *store) swapState(ctx context.Context, old int64, st state, e *edits, durable bool) error {
	claims, _ := json.Marshal(st.claims) // it has only strings and numbers
	return s.transact(ctx, durable, func(tx *sql.Tx) error {
		result, err := tx.ExecContext(ctx, s.bind("UPDATE plait_outbox_state SET number = ?, version = ?, claims = ? WHERE id = 1 AND source = ? AND version = ?"),
			st.number, st.version, string(claims), st.source, old)
		if err != nil {
			return err
		}
		if swapped, err := result.RowsAffected(); err != nil {
			return err
		} else if swapped == 0 {
			return errDeposed
		}
		return s.apply(ctx, tx, e)
	})
}
