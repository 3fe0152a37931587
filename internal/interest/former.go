package interest

import (
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
)

// setAsidePause follows a failure.
const setAsidePause = time.Second

// WantedFormerly keeps a queue waiting until the messages that the members have stopped
// asking for are among the group's dead letters. It starts that work, and again if it fails.
// An offset below 0 stands for the group's position.
func (g Groups) WantedFormerly(group *catalog.Group, from broker.Position, present filter.Filter) filter.Filter {
	id := from.Queue.ID()
	former := g.Presence.Former(group.Name, from.Queue.Topic.Name)
	if former == nil || former.Wanted() == nil {
		return nil
	}
	done, begun := former.Queues.LoadOrStore(id, false)
	if done.(bool) {
		return nil
	} else if begun {
		return former.Wanted()
	}
	unwanted := broker.Unwanted{Group: group.Name, From: from, Before: former.Until, Former: former.Wanted(), Present: present}
	g.Workers.Go(func() {
		count, err := g.setAside(group, unwanted)
		where := []any{"group", unwanted.Group, "topic", unwanted.From.Queue.Topic.Name, "queue", unwanted.From.Queue.Number}
		if err != nil {
			g.Logger.Warn("a queue waits, as messages for a former subscription cannot be made dead letters", append(where, "error", err)...)
			time.AfterFunc(setAsidePause, func() { former.Queues.Delete(id) })
			return
		}
		if count > 0 {
			g.Logger.Warn("messages for a former subscription are now dead letters; see `plaitmq dlq list`", append(where, "count", count)...)
		}
		former.Queues.Store(id, true)
	})
	return former.Wanted()
}

func (g Groups) setAside(group *catalog.Group, unwanted broker.Unwanted) (count int, _ error) {
	if unwanted.From.Offset < 0 {
		cursor, err := g.Session.Cursor(g.Lifetime, group, unwanted.From.Queue)
		if err != nil || !cursor.Exists {
			return 0, err
		}
		unwanted.From.Offset = cursor.Offset
	}
	return g.Session.SetAside(g.Lifetime, unwanted)
}
