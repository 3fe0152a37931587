// Package interest says which messages the other members of a group may want, so that a reader
// with another filter does not pass over them. Presence knows who wants what; a mark on the group
// outlives it, and says that a read cannot be served on a guess. It may import broker and presence.
package interest

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/presence"
)

const (
	filterAttribute = "rocketmq.filters"
	markSQL         = "sql92"     // which clients do not apply themselves
	markContested   = "contested" // members disagree on a filter
	// markAwaiting is followed by a time. Members disagreed when last seen, and until then
	// the others may be on their way back from a restart, be it the node's or their own.
	markAwaiting = "awaiting members until "
)

// Groups answers for any group. It is a value that any goroutine may use.
type Groups struct {
	Session  *broker.Session
	Presence *presence.Registry
	Logger   *slog.Logger
	// Workers and Lifetime are the front end's, for the work that a read sets off.
	Workers  *sync.WaitGroup
	Lifetime context.Context
}

func (g Groups) markOf(groupName string) string {
	if group := g.Session.KnownGroup(groupName); group != nil {
		return group.Attributes[filterAttribute]
	}
	return ""
}

// NeedsFilters reports whether it could do harm to give a member every message.
func (g Groups) NeedsFilters(group string) bool {
	return g.markOf(group) == markSQL || g.MayDisagree(group)
}

// MayDisagree reports whether members differ on a filter, or did when last seen.
func (g Groups) MayDisagree(group string) bool {
	mark := g.markOf(group)
	return mark != "" && mark != markSQL || g.isContested(group)
}

func (g Groups) isContested(group string) bool {
	return slices.ContainsFunc(g.Presence.Disagreements(group), func(d presence.Disagreement) bool { return len(d.Choices) > 1 })
}

// awaitsMembers reports whether a mark asks for patience with members that presence does not know.
func awaitsMembers(mark string) bool {
	text, awaiting := strings.CutPrefix(mark, markAwaiting)
	if !awaiting {
		return false
	}
	until, err := time.Parse(time.RFC3339Nano, text)
	return err == nil && time.Now().Before(until)
}

// Mark must run after each heartbeat. A member that has not been here for long enough
// to meet the others cannot say that the group agrees, or has no SQL92 filter.
func (g Groups) Mark(ctx context.Context, group string, joinedAt time.Time) error {
	mark, settledAt := g.markOf(group), joinedAt.Add(g.Presence.Linger)
	isNew := time.Now().Before(settledAt)
	usesSQL := func(m presence.Member) bool {
		for _, kind := range m.FilterKinds {
			if kind == filter.KindSQL {
				return true
			}
		}
		return false
	}
	var wanted string
	switch {
	case g.isContested(group):
		wanted = markContested
	case isNew && mark == markContested:
		wanted = markAwaiting + settledAt.UTC().Format(time.RFC3339Nano)
	case isNew && (mark == markSQL || awaitsMembers(mark)):
		return nil
	case slices.ContainsFunc(g.Presence.Members(group), usesSQL):
		wanted = markSQL
	}
	if wanted == mark {
		return nil
	}
	edit := broker.AttributeEdit{Set: map[string]string{filterAttribute: wanted}}
	if wanted == "" {
		edit = broker.AttributeEdit{Removed: []string{filterAttribute}}
	}
	if err := g.Session.May(auth.Read, auth.Group(group)); err != nil {
		return err
	}
	return g.Session.Vouched().EditGroupAttributes(ctx, group, edit)
}

// WantedByOthers returns the messages of a topic that no member may pass over, or nil.
func (g Groups) WantedByOthers(group *catalog.Group, topic string) filter.Filter {
	if mark := group.Attributes[filterAttribute]; mark != "" && !g.isContested(group.Name) {
		if awaitsMembers(mark) || mark == markContested && time.Since(g.Presence.StartedAt) < g.Presence.Linger {
			return filter.Tags{} // nobody knows what they want
		}
	}
	return g.Presence.Contested(group.Name, topic)
}

// Spare returns what a member that leases from some queues of one topic may not settle for not matching its own filter, or nil.
func (g Groups) Spare(groupName string, queues []broker.Queue, own filter.Filter) (wanted filter.Filter) {
	if own == nil || own.All() || len(queues) == 0 {
		return nil
	}
	group := g.Session.KnownGroup(groupName)
	if group == nil {
		return nil // and its cursors have gone with it
	}
	if wanted = g.WantedByOthers(group, queues[0].Topic.Name); wanted != nil {
		return wanted
	}
	for _, q := range queues {
		if former := g.WantedFormerly(group, broker.Position{Queue: q, Offset: -1}, own); former != nil {
			wanted = former
		}
	}
	return wanted
}
