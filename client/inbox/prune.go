package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/internal/dialect"
)

// DefaultWindow is that of an Inbox that gives none.
const DefaultWindow = 7 * 24 * time.Hour

const oldRecords = "FROM plait_inbox WHERE consumer_group = ? AND topic = ? AND seen_at < ? LIMIT 1000"

// Prune deletes those of a group's records that no delivery can need, and returns their number. Call it
// now and then, with the Key that the group's handler has. It is safe beside consumers and other Prunes.
//
// Age alone would not do, since an unread message or a dead letter is kept for ever, and a seek
// brings back any message that is kept. So Prune asks the broker. A record goes only if it is older, by
// Window, than every message that is left in the group's topics, and no dead letter or retry has its key.
func (in Inbox) Prune(ctx context.Context, c *client.Client, group string) (deleted int64, err error) {
	if err := in.check(); err != nil {
		return 0, err
	}
	p := pruning{Inbox: in, client: c, group: group, now: time.Now()}
	if deleted, err = p.run(ctx); err != nil {
		err = fmt.Errorf("prune the inbox of group %q: %w", group, err)
	}
	return deleted, err
}

type pruning struct {
	Inbox
	client *client.Client
	group  string
	topics []string
	now    time.Time
}

func (p *pruning) run(ctx context.Context) (deleted int64, _ error) {
	query := dialect.Bind(p.Dialect, "SELECT DISTINCT topic FROM plait_inbox WHERE consumer_group = ?")
	err := dialect.Each(ctx, p.DB, query, []any{p.group}, func(result *sql.Rows) error {
		p.topics = append(p.topics, "")
		return result.Scan(&p.topics[len(p.topics)-1])
	})
	if err != nil || len(p.topics) == 0 {
		return 0, err
	}
	oldest, err := p.oldestMessage(ctx)
	if err != nil {
		return 0, err
	}
	// This is the way that a message goes, so one that moves meanwhile is still met.
	for _, prefix := range []string{"%DLQ%", "%RETRY%", "%DLQ%"} {
		err := p.client.Browse(ctx, prefix+p.group, func(d *client.Delivery) error { return p.renew(ctx, d) })
		if err != nil && !errors.Is(err, client.ErrNotFound) {
			return 0, err
		}
	}
	return p.deleteBefore(ctx, oldest.Add(-cmp.Or(p.Window, DefaultWindow)))
}

// oldestMessage fails if the broker has none of the topics, as it may be the wrong one.
func (p *pruning) oldestMessage(ctx context.Context) (oldest time.Time, missing error) {
	for _, topic := range p.topics {
		storedAt, err := p.client.Oldest(ctx, topic)
		if errors.Is(err, client.ErrNotFound) {
			missing = err
			continue
		} else if err != nil {
			return oldest, err
		}
		if oldest = cmp.Or(oldest, p.now); !storedAt.IsZero() && storedAt.Before(oldest) {
			oldest = storedAt
		}
	}
	if oldest.IsZero() {
		return oldest, missing
	}
	return oldest, nil
}

// renew keeps the record of a dead letter or retry, from whichever topic that came.
func (p *pruning) renew(ctx context.Context, copied *client.Delivery) error {
	last := ""
	for _, topic := range p.topics {
		d := *copied
		d.Topic, d.Group = topic, p.group
		if key := p.keyOrNone(&d); key != last && key != "" {
			query := dialect.Bind(p.Dialect, "UPDATE plait_inbox SET seen_at = ? WHERE consumer_group = ? AND key_hash = ?")
			if _, err := p.DB.ExecContext(ctx, query, p.now.Unix()+1, p.group, hash(key)); err != nil {
				return err
			}
			last = key
		}
	}
	return nil
}

// keyOrNone outlasts a Key that panics, which may be why the message is a dead letter.
func (p *pruning) keyOrNone(d *client.Delivery) string {
	defer func() { _ = recover() }()
	return p.keyOf(d)
}

// deleteBefore works in small steps, so that no handler waits long.
func (p *pruning) deleteBefore(ctx context.Context, cutoff time.Time) (deleted int64, _ error) {
	statement := "DELETE " + oldRecords
	if p.Dialect != MySQL {
		statement = "DELETE FROM plait_inbox WHERE (consumer_group, key_hash) IN (SELECT consumer_group, key_hash " + oldRecords + ")"
	}
	for _, topic := range p.topics {
		for count := int64(1); count > 0; deleted += count {
			result, err := p.DB.ExecContext(ctx, dialect.Bind(p.Dialect, statement), p.group, topic, cutoff.Unix())
			if err == nil {
				count, err = result.RowsAffected()
			}
			if err != nil {
				return deleted, err
			}
		}
	}
	return deleted, nil
}
