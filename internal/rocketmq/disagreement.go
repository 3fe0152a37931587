package rocketmq

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/interest"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// A group has one position in each queue, and a client commits past whatever it was not
// given or has dropped itself. So while members disagree on a filter, a pull waits at
// the first message that only others want.

// recheckInterval is how soon a pull that waits for other members sees a change.
const recheckInterval = time.Second

func (c *conn) interest() interest.Groups {
	return interest.Groups{Session: c.session, Presence: c.server.options.Presence}
}

// wantedByOthers returns the messages that p may not pass over, or nil.
func (c *conn) wantedByOthers(group *catalog.Group, p *pull) filter.Filter {
	if group == nil || p.filter == nil || p.filter.All() {
		return nil
	}
	if wanted := c.interest().WantedByOthers(group, p.queue.Topic.Name); wanted != nil {
		return wanted
	}
	return c.wantedFormerly(group, broker.Position{Queue: p.queue, Offset: p.offset}, p.filter)
}

// wantedFormerly keeps a queue waiting until the messages that the members have stopped
// asking for are among the group's dead letters. It starts that work, and again if it fails.
// An offset below 0 stands for the group's position.
func (c *conn) wantedFormerly(group *catalog.Group, from broker.Position, present filter.Filter) filter.Filter {
	s, id := c.server, from.Queue.ID()
	former := s.options.Presence.Former(group.Name, from.Queue.Topic.Name)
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
	s.running.Go(func() {
		count, err := c.setAside(group, unwanted)
		where := []any{"group", unwanted.Group, "topic", unwanted.From.Queue.Topic.Name, "queue", unwanted.From.Queue.Number}
		if err != nil {
			s.options.Logger.Warn("a queue waits, as messages for a former subscription cannot be made dead letters", append(where, "error", err)...)
			time.AfterFunc(recheckInterval, func() { former.Queues.Delete(id) })
			return
		}
		if count > 0 {
			s.options.Logger.Warn("messages for a former subscription are now dead letters; see `plaitmq dlq list`", append(where, "count", count)...)
		}
		former.Queues.Store(id, true)
	})
	return former.Wanted()
}

func (c *conn) setAside(group *catalog.Group, unwanted broker.Unwanted) (count int, _ error) {
	if unwanted.From.Offset < 0 {
		cursor, err := c.session.Cursor(c.server.ctx, group, unwanted.From.Queue)
		if err != nil || !cursor.Exists {
			return 0, err
		}
		unwanted.From.Offset = cursor.Offset
	}
	return c.session.SetAside(c.server.ctx, unwanted)
}

// noteDisagreement warns once when a group with members on this node starts to disagree.
func (s *Server) noteDisagreement(group string) {
	m := s.metrics
	m.disagreeingMu.Lock()
	defer m.disagreeingMu.Unlock()
	disagreements := s.options.Presence.Disagreements(group)
	_, noted := m.disagreeingGroups[group]
	switch disagrees := slices.ContainsFunc(disagreements, isAmongLiving) && len(s.options.Presence.Connected(group)) > 0; {
	case disagrees && !noted:
		m.disagreeingGroups[group] = struct{}{}
		s.options.Logger.Warn("members of a group disagree on their subscriptions, so some messages wait; give all the same, or each its own group",
			"group", group, "subscriptions", fmt.Sprintf("%.2000s", describeDisagreements(disagreements)))
	case noted && !disagrees:
		delete(m.disagreeingGroups, group)
	}
	m.disagreeing.Set(float64(len(m.disagreeingGroups)))
}

// isAmongLiving is false where the only other side has left.
func isAmongLiving(d presence.Disagreement) bool {
	sides := min(len(d.Unsubscribed), 1)
	for _, choice := range d.Choices {
		if choice.LingersUntil.IsZero() {
			sides++
		}
	}
	return sides > 1
}

func describeDisagreements(all []presence.Disagreement) string {
	var sides []string
	for _, d := range all {
		for _, choice := range d.Choices {
			sides = append(sides, fmt.Sprintf("%s %s %.200s: %v", d.Topic, choice.Kind, choice.Expression, choice.Members))
		}
		if d.Unsubscribed != nil {
			sides = append(sides, fmt.Sprintf("%s not at all: %v", d.Topic, d.Unsubscribed))
		}
	}
	return strings.Join(sides, "; ")
}
