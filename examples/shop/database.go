package main

import (
	"context"
	"database/sql"
	_ "embed"
	"net/url"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/plaitmq/plaitmq/client/inbox"
	"github.com/plaitmq/plaitmq/client/outbox"
)

//go:embed schema.sql
var schema string

func openDatabase(ctx context.Context, dir string) (*sql.DB, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// SQLite has one writer at a time. A transaction that asks for its turn at the start waits for it, and does not fail.
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(filepath.Join(dir, "shop.db"))+
		"?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	if _, err := db.ExecContext(ctx, schema+outbox.Schema(outbox.SQLite)+inbox.Schema(inbox.SQLite)); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// transact commits what do has done, unless it fails.
func (s *shop) transact(ctx context.Context, do func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after a commit
	if err := do(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// changed reports whether a statement has inserted or updated a row.
func changed(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}
