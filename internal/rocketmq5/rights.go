package rocketmq5

import (
	"cmp"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// The session checks what is stored. These are the checks on what only presence knows.

// mayJoin also wants the topics whose filters are refused, since all of a member's are shown and compared.
func mayJoin(s *broker.Session, group string, subscriptions map[string]*subscription) error {
	err := s.May(auth.Read, auth.Group(group))
	for topic := range subscriptions {
		if err == nil {
			err = s.May(auth.Read, auth.Topic(topic))
		}
	}
	return err
}

// mayBeAsked reports whether a producer may be shown a topic's half messages. One that sends none needs no such right.
func mayBeAsked(s *broker.Session, topic string) bool {
	return cmp.Or(s.May(auth.Write, auth.Transaction(topic)), s.May(auth.Write, auth.Topic(topic))) == nil
}

// leaveForbidden follows changes to the client's user.
func (c *client) leaveForbidden() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for topic := range c.topics {
		if !mayBeAsked(c.session, topic) {
			c.leaveProducers(topic)
		}
	}
	for group, m := range c.groups {
		if mayJoin(c.session, group, m.subscriptions) != nil {
			c.leaveGroup(group)
		}
	}
}
