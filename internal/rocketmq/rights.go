package rocketmq

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// The session checks what is stored. These are the checks on what only presence knows.

// mayJoin wants every topic: a member is given a share of each one's queues, which nobody else would read.
func (c *conn) mayJoin(group string, topics iter.Seq[string]) error {
	err := c.session.May(auth.Read, auth.Group(group))
	for topic := range topics {
		if err == nil {
			err = c.session.May(auth.Read, auth.Topic(topic))
		}
	}
	return err
}

// isForeignRetryTopic knows the name of RocketMQ's topic for POP's retries, to which a 5.x client subscribes
// by itself. Here it would be another group's.
func (c *conn) isForeignRetryTopic(topic string) bool {
	return strings.HasPrefix(topic, retryPrefix) && c.session.May(auth.Read, auth.Topic(topic)) != nil
}

// mayBeAsked reports whether the connection may stand for a producer group, and so be shown its half messages.
// A producer that sends none needs no such right.
func (c *conn) mayBeAsked(group string) bool {
	return c.session.May(auth.Write, auth.Transaction(group)) == nil
}

// leaveForbidden runs in the heartbeats queue.
func (c *conn) leaveForbidden() {
	c.leave(slices.DeleteFunc(c.groupNames(), func(group string) bool {
		return c.mayJoin(group, maps.Keys(c.membership(group).subscriptions)) == nil
	})...)
	allowed := maps.Clone(c.producers)
	maps.DeleteFunc(allowed, func(group string, _ struct{}) bool { return !c.mayBeAsked(group) })
	c.setProducerGroups(allowed)
}

// membersOf leaves out the subscriptions to topics that the caller may not see.
func (c *conn) membersOf(group string) ([]presence.Member, error) {
	if err := c.session.May(auth.See, auth.Group(group)); err != nil {
		return nil, err
	}
	members := c.server.options.Presence.Members(group)
	for i := range members {
		members[i].Subscriptions = maps.Clone(members[i].Subscriptions)
		maps.DeleteFunc(members[i].Subscriptions, func(topic, _ string) bool { return c.session.May(auth.See, auth.Topic(topic)) != nil })
	}
	return members, nil
}

// mayConsume is for requests that may name a group which does not exist.
func (c *conn) mayConsume(group, topic string) error {
	return cmp.Or(c.session.May(auth.Read, auth.Group(group)), c.session.May(auth.Read, auth.Topic(topic)))
}

// mayManage comes before a change of several steps. Its refusal goes to the audit log, as the session's would.
func (c *conn) mayManage(change string, on auth.Resource) error {
	if err := c.session.May(auth.Manage, on); err != nil {
		return c.session.Audited(err, change, on.Kind.String(), on.Name)
	}
	return nil
}

// monitoring is for answers about the whole cluster.
func monitoring(handle handler) handler {
	return func(c *conn, ctx context.Context, r *request) (response, error) {
		if err := c.session.May(auth.Read, auth.Cluster); err != nil {
			return response{}, err
		}
		return handle(c, ctx, r)
	}
}
