package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/client/internal/dialect"
)

const (
	// MariaDB turns a longer list into a join, which can scan the table.
	maxListed = 500
	// replanRows is how many rows may come and go before the idle poll is planned again.
	replanRows = 5000
)

// store is the two tables.
type store struct {
	db      *sql.DB
	dialect Dialect
	*syntax
	selectSmall, selectLarge string
}

func newStore(db *sql.DB, d Dialect) (*store, error) {
	if err := dialect.Check(d); err != nil {
		return nil, err
	} else if db == nil {
		return nil, errors.New("the outbox needs a DB")
	}
	s := syntaxes[d]
	return &store{db, d, s, s.selectRows(inlineBytes), s.selectRows(maxRowBytes)}, nil
}

func (s *store) bind(query string) string { return dialect.Bind(s.dialect, query) }

func (s *store) transact(ctx context.Context, durable bool, work func(*sql.Tx) error) error {
	return dialect.Transact(ctx, s.db, &sql.TxOptions{Isolation: s.isolation}, func(tx *sql.Tx) error {
		if s.begin != "" {
			if _, err := tx.ExecContext(ctx, fmt.Sprintf(s.begin, durable)); err != nil {
				return err
			}
		}
		return work(tx)
	})
}

// each runs a query that must use its index.
func (s *store) each(ctx context.Context, query string, args []any, scan func(*sql.Rows) error) error {
	if s.begin == "" {
		return dialect.Each(ctx, s.db, s.bind(query), args, scan)
	}
	return s.transact(ctx, false, func(tx *sql.Tx) error { return dialect.Each(ctx, tx, s.bind(query), args, scan) })
}

// list is numbers as one value: an array, or JSON.
func (s *store) list(numbers []int64) (placeholder string, args []any) {
	if s.dialect == Postgres {
		return "?::text::bigint[]", []any{"{" + joinNumbers(numbers) + "}"}
	}
	return "?", []any{"[" + joinNumbers(numbers) + "]"}
}

// among calls use with conditions that together select the rows whose column is one of the numbers.
func (s *store) among(column string, numbers []int64, use func(condition string, args []any) error) error {
	if s.dialect == Postgres && len(numbers) > 0 {
		placeholder, args := s.list(numbers)
		return use(column+" = ANY((SELECT "+placeholder+")::bigint[])", args)
	}
	for some := range slices.Chunk(numbers, maxListed) {
		if err := use(column+" IN ("+joinNumbers(some)+")", nil); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) changeRows(ctx context.Context, tx *sql.Tx, statement string, args []any, ids []int64) (changed int64, _ error) {
	err := s.among("id", ids, func(condition string, more []any) error {
		result, err := tx.ExecContext(ctx, s.bind(statement+" "+condition), slices.Concat(args, more)...)
		if err == nil {
			count, _ := result.RowsAffected() // all three drivers know it
			changed += count
		}
		return err
	})
	return changed, err
}

func (s *store) deleteRows(ctx context.Context, tx *sql.Tx, condition string, ids []int64) (deleted int64, _ error) {
	if s.deleteListed == "" || len(ids) == 0 {
		return s.changeRows(ctx, tx, "DELETE FROM plait_outbox WHERE "+condition+" AND", nil, ids)
	}
	_, args := s.list(ids)
	result, err := tx.ExecContext(ctx, s.deleteListed+" WHERE "+condition, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// anyFresh is the poll of an idle relay, in one round trip. PostgreSQL keeps a plan that it made
// for an empty table, so the text changes as rows come and go.
func (s *store) anyFresh(ctx context.Context, changed int64) (found bool, _ error) {
	query := fmt.Sprintf("SELECT id FROM %s WHERE %s LIMIT 1 /* %d */", s.byLane, fmt.Sprintf(s.inLane, "0"), changed/replanRows)
	err := dialect.Each(ctx, s.db, query, nil, func(*sql.Rows) error {
		found = true
		return nil
	})
	return found, err
}

// read returns a lane's first rows.
func (s *store) read(ctx context.Context, lane int64, limit int) (rows []row, _ error) {
	condition := fmt.Sprintf(s.inLane, "?")
	args := append(slices.Repeat([]any{lane}, strings.Count(condition, "?")), limit)
	err := s.each(ctx, s.selectSmall+" FROM "+s.byLane+" WHERE "+condition+" LIMIT ?", args, scanInto(&rows))
	return rows, err
}

func scanInto(rows *[]row) func(*sql.Rows) error {
	var r row
	var key, tag, headers, deliverAt, extras sql.NullString
	into := []any{&r.id, &r.size, &r.failed, &r.topic, &key, &tag, &headers, &deliverAt, &extras, &r.body}
	return func(result *sql.Rows) error {
		err := result.Scan(into...)
		r.key, r.tag, r.headers, r.deliverAt, r.extras = key.String, tag.String, headers.String, deliverAt.String, extras.String
		*rows = append(*rows, r)
		return err
	}
}

// load completes the large ones among rows, which are in order of id. It leaves out any that has gone.
func (s *store) load(ctx context.Context, rows []row) ([]row, error) {
	var ids []int64
	for i := range rows {
		if rows[i].needsLoading() {
			ids = append(ids, rows[i].id)
		}
	}
	var loaded []row
	err := s.among("id", ids, func(condition string, args []any) error {
		return s.each(ctx, s.selectLarge+" FROM "+s.byID+" WHERE "+condition+" ORDER BY id", args, scanInto(&loaded))
	})
	whole := rows[:0]
	for _, r := range rows {
		if !r.needsLoading() {
			whole = append(whole, r)
		} else if len(loaded) > 0 && loaded[0].id == r.id {
			whole, loaded = append(whole, loaded[0]), loaded[1:]
		}
	}
	return whole, err
}

// firstIDs has the lowest id of each of the lanes that has rows.
func (s *store) firstIDs(ctx context.Context, lanes []int64) (map[int64]int64, error) {
	first := map[int64]int64{}
	if len(lanes) == 0 {
		return first, nil
	}
	placeholder, args := s.list(lanes)
	return first, s.each(ctx, fmt.Sprintf(s.firstInLanes, placeholder), args, func(result *sql.Rows) error {
		var lane int64
		var id sql.NullInt64
		err := result.Scan(&lane, &id)
		if id.Valid {
			first[lane] = id.Int64
		}
		return err
	})
}

// laneAfter returns the next lane that has rows, or math.MaxInt64.
func (s *store) laneAfter(ctx context.Context, lane int64) (next int64, _ error) {
	next = math.MaxInt64
	err := s.each(ctx, "SELECT lane FROM "+s.byLane+" WHERE lane > ? ORDER BY lane LIMIT 1", []any{lane}, func(result *sql.Rows) error { return result.Scan(&next) })
	return next, err
}
