// Package dialect has what packages outbox and inbox share about kinds of database.
package dialect

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
)

// Dialect is a kind of database.
type Dialect string

// MySQL includes MariaDB.
const (
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
	SQLite   Dialect = "sqlite"
)

// Check refuses a dialect that is none of the three.
func Check(d Dialect) error {
	if d != Postgres && d != MySQL && d != SQLite {
		return fmt.Errorf("the dialect %q is not known; use postgres, mysql or sqlite", string(d))
	}
	return nil
}

// Bind gives a query with a ? for each argument the database's own placeholders.
func Bind(d Dialect, query string) string {
	if d != Postgres {
		return query
	}
	parts := strings.Split(query, "?")
	for i := 1; i < len(parts); i++ {
		parts[i] = "$" + strconv.Itoa(i) + parts[i]
	}
	return strings.Join(parts, "")
}

// Create runs a schema one statement at a time, as some drivers take no more.
func Create(ctx context.Context, db *sql.DB, d Dialect, schema string) error {
	if err := Check(d); err != nil {
		return err
	}
	for statement := range strings.SplitSeq(strings.TrimSuffix(schema, ";\n"), ";\n") {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// Transact commits unless work fails or panics.
func Transact(ctx context.Context, db *sql.DB, options *sql.TxOptions, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after a commit
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Querier is a database or a transaction.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Each calls scan for every row of a query's result.
func Each(ctx context.Context, in Querier, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := in.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
