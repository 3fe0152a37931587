// Package inbox makes a message take effect in a database once, however often it is delivered.
//
// The handler runs in the transaction that records the message. It works on database/sql, and
// links no driver. docs/outbox.md has the rules, and the same SQL for other languages.
package inbox

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/internal/dialect"
)

// When a transaction that two duplicates wait for rolls back, MySQL ends one of them as a deadlock.
const recordTries = 3

const intoInbox = "INTO plait_inbox (consumer_group, key_hash, topic) VALUES (?, ?, ?)"

// These wait for a transaction that has the same record, and add no row if that commits.
var inserts = map[Dialect]string{
	Postgres: dialect.Bind(Postgres, "INSERT "+intoInbox+" ON CONFLICT DO NOTHING"),
	MySQL:    "INSERT IGNORE " + intoInbox,
	SQLite:   "INSERT " + intoInbox + " ON CONFLICT DO NOTHING",
}

// Inbox is the table plait_inbox, which any number of groups can share.
type Inbox struct {
	DB      *sql.DB
	Dialect Dialect
	// Key, unless nil, names what a message asks for, such as "pay order 7". Of a group's messages with one key, in
	// any topic, only one is handled. It can be any bytes. Without a key, or with "", the message's Identity is used.
	Key func(*client.Delivery) string
	// Window is how long after a message was handled another with its Key may be sent, and still be
	// known as a repeat. It defaults to DefaultWindow, and matters only to Prune.
	Window time.Duration
	// TxOptions, unless nil, are those of the handler's transaction.
	TxOptions *sql.TxOptions
}

// Handler skips a message that its group has handled. For any other it calls handle, and commits
// if that returns nil. handle must return every error of tx, and neither commit nor roll back.
func (in Inbox) Handler(handle func(context.Context, *sql.Tx, *client.Delivery) error) client.Handler {
	return func(ctx context.Context, d *client.Delivery) (err error) {
		key := in.keyOf(d)
		if err := in.check(); err != nil {
			return err
		} else if key == "" {
			return errors.New("inbox: the delivery has neither a key nor an identity")
		}
		for try, recorded := 0, false; try < recordTries && !recorded; try++ {
			err = dialect.Transact(ctx, in.DB, in.TxOptions, func(tx *sql.Tx) error {
				first, err := in.record(ctx, tx, d, key)
				if recorded = err == nil; err != nil {
					return fmt.Errorf("insert into plait_inbox: %w", err)
				} else if !first {
					return nil
				}
				return handle(ctx, tx, d)
			})
		}
		return err
	}
}

func (in Inbox) check() error {
	if in.DB == nil || in.Window < 0 {
		return errors.New("an inbox needs a DB, and a Window that is not negative")
	}
	return dialect.Check(in.Dialect)
}

func (in Inbox) keyOf(d *client.Delivery) string {
	if in.Key != nil {
		if key := in.Key(d); key != "" {
			return key
		}
	}
	return d.Identity
}

// hash makes a key of any length fit an index, where no collation can make two equal.
func hash(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}

func (in Inbox) record(ctx context.Context, tx *sql.Tx, d *client.Delivery, key string) (first bool, _ error) {
	result, err := tx.ExecContext(ctx, inserts[in.Dialect], d.Group, hash(key), d.Topic)
	if err != nil {
		return false, err
	}
	added, err := result.RowsAffected()
	return added > 0, err
}
