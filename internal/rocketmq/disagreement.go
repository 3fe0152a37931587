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
	s := c.server
	return interest.Groups{Session: c.session, Presence: s.options.Presence, Logger: s.options.Logger, Lifetime: s.ctx, Workers: &s.running}
}

// wantedByOthers returns the messages that p may not pass over, or nil.
func (c *conn) wantedByOthers(group *catalog.Group, p *pull) filter.Filter {
	if group == nil || p.filter == nil || p.filter.All() {
		return nil
	}
	if wanted := c.interest().WantedByOthers(group, p.queue.Topic.Name); wanted != nil {
		return wanted
	}
	return c.interest().WantedFormerly(group, broker.Position{Queue: p.queue, Offset: p.offset}, p.filter)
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
