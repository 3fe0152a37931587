package outbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/internal/dialect"
)

const maxTopicBytes = 255

// Execer is a *sql.Tx, or anything else that runs a statement within the application's transaction.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Insert adds a message, which is sent if tx commits. It has the trace context of ctx, and a Delay counts from now.
func Insert(ctx context.Context, tx Execer, d Dialect, m client.Message) error {
	m.Headers = client.InjectTrace(ctx, m.Headers)
	return insert(ctx, tx, d, client.Unsent{Routed: client.Routed{Message: m}})
}

// Fallback is a [client.Fallback] that keeps messages in the outbox, from where a Relay sends them.
// One that the broker had stored after all is not sent again, if a relay gets to it within 7 days.
type Fallback struct {
	DB      *sql.DB
	Dialect Dialect
}

// Keep implements [client.Fallback].
func (f Fallback) Keep(ctx context.Context, messages []client.Unsent) error {
	return dialect.Transact(ctx, f.DB, nil, func(tx *sql.Tx) error {
		for _, m := range messages {
			if err := insert(ctx, tx, f.Dialect, m); err != nil {
				return err
			}
		}
		return nil
	})
}

// extras is what a message has that the columns for people cannot hold exactly.
type extras struct {
	ID string `json:"id,omitempty"`
	// MySQL would take a time in the session's zone, which is ambiguous once a year.
	DeliverAt time.Time `json:"deliver_at,omitzero"`
	// QuotedKey says that message_key is a Go string literal.
	QuotedKey bool `json:"quoted_key,omitempty"`
	// Headers are those that are not text.
	Headers [][2][]byte  `json:"headers,omitempty"`
	Attempt client.Stamp `json:"attempt,omitzero"`
	Queue   int          `json:"queue,omitempty"` // of the Attempt
}

func insert(ctx context.Context, tx Execer, d Dialect, m client.Unsent) error {
	if err := dialect.Check(d); err != nil {
		return err
	} else if err := m.Check(); err != nil {
		return err
	} else if m.Topic == "" || len(m.Topic) > maxTopicBytes || !isText(m.Topic) || !isText(m.Tag) {
		return fmt.Errorf("%w message: it needs a topic of 1 to %d bytes, and that and its tag must be text", client.ErrInvalid, maxTopicBytes)
	}
	more, headers := extras{ID: m.ID, DeliverAt: m.DeliverAt.UTC(), Attempt: m.Attempt}, map[string]string{}
	if m.Delay > 0 {
		more.DeliverAt = time.Now().Add(m.Delay).UTC()
	}
	if m.Attempt != (client.Stamp{}) {
		more.Queue = m.Queue
	}
	if more.QuotedKey = !isText(m.Key); more.QuotedKey {
		m.Key = strconv.QuoteToASCII(m.Key)
	}
	for name, value := range m.Headers {
		if isText(name) && isText(value) {
			headers[name] = value
		} else {
			more.Headers = append(more.Headers, [2][]byte{[]byte(name), []byte(value)})
		}
	}
	headersJSON, _ := json.Marshal(headers) // strings cannot fail
	moreJSON, err := json.Marshal(more)
	if err != nil {
		return fmt.Errorf("%w message: %w", client.ErrInvalid, err)
	}
	_, err = tx.ExecContext(ctx, dialect.Bind(d, "INSERT INTO plait_outbox (topic, message_key, binary_body, tag, headers, extras) VALUES (?, ?, ?, ?, ?, ?)"),
		m.Topic, nullIf(m.Key, ""), m.Body, nullIf(m.Tag, ""), nullIf(string(headersJSON), "{}"), nullIf(string(moreJSON), "{}"))
	if err != nil {
		return fmt.Errorf("insert into plait_outbox: %w", err)
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

func nullIf(value, empty string) sql.NullString {
	return sql.NullString{String: value, Valid: value != empty}
}
