package broker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
)

// May returns a *DeniedError unless the caller has one of some actions on a resource. A group's
// retry and dead-letter topics follow the group, and the topic of an AMQP queue follows the queue.
func (s *Session) May(action auth.Action, on auth.Resource) error {
	if s.open {
		return nil
	}
	now := s.stands()
	if now.user == nil {
		return &DeniedError{User: s.principal.User, Action: action, Resource: on, NoLogin: true}
	}
	if action, on = s.b.governing(action, on); now.user.Actions(on)&action != 0 {
		return nil
	}
	return &DeniedError{User: s.principal.User, Action: action, Resource: on}
}

// MayInVirtualHost is May for anything in one of AMQP's virtual hosts.
func (s *Session) MayInVirtualHost(action auth.Action, vhost string) error {
	if s.open {
		return nil
	} else if user := s.stands().user; user != nil && user.ActionsIn(vhost)&action != 0 {
		return nil
	}
	return s.May(action, auth.Queue(vhost, auth.Any))
}

// governing says which grant decides.
func (b *Broker) governing(action auth.Action, on auth.Resource) (auth.Action, auth.Resource) {
	if on.Kind != auth.TopicKind {
		return action, on
	} else if group, is := groupOfTopic(on.Name); is {
		if action&auth.Write != 0 { // consumers send their failures there
			action |= auth.Read
		}
		return action, auth.Group(group)
	} else if !IsQueueTopic(on.Name) {
		return action, on
	}
	owner := on // for one that does not exist, and which nobody can create
	b.catalog.Routes(func(routes *catalog.Routes) {
		if topic := routes.TopicOf(on.Name); topic == nil {
			return
		} else if q, x := routes.Owner(topic); q != nil {
			owner = auth.Queue(q.In.Name, q.Name)
		} else if x != nil {
			owner = auth.Exchange(x.In.Name, x.Name)
		}
	})
	return action, owner
}

func groupOfTopic(name string) (group string, is bool) {
	for _, prefix := range groupTopicPrefixes {
		if group, is = strings.CutPrefix(name, prefix); is {
			return group, true
		}
	}
	return "", false
}

// MayOnTopic is May for a topic in hand, and takes a few nanoseconds.
func (s *Session) MayOnTopic(action auth.Action, topic *catalog.Topic) error {
	if s.open {
		return nil
	}
	return s.checkTopic(action, topic)
}

func (s *Session) checkTopic(action auth.Action, topic *catalog.Topic) error {
	if topic.Queues[0] >= firstMemoryID { // only the routing knows whose it is
		return s.May(auth.Administer, auth.Cluster)
	}
	return s.remembered(uint64(topic.Queues[0])<<1, action, auth.TopicKind, topic.Name)
}

// MayOnGroup is May for a group in hand, and takes a few nanoseconds. For nil a login is enough.
func (s *Session) MayOnGroup(action auth.Action, g *catalog.Group) error {
	if s.open {
		return nil
	}
	return s.checkGroup(action, g)
}

func (s *Session) checkGroup(action auth.Action, g *catalog.Group) error {
	if g == nil {
		return s.LoggedIn()
	}
	return s.remembered(uint64(g.ID)<<1|1, action, auth.GroupKind, g.Name)
}

// remembered is May with a memory of the single actions that it has allowed. Ids below 2 are made up.
func (s *Session) remembered(id uint64, action auth.Action, kind auth.Kind, name string) error {
	slot := &s.stands().known[id*0x9e3779b97f4a7c15>>59]
	known := slot.Load()
	if known>>8 != id || id < 2 {
		known = id << 8
	} else if auth.Action(known)&action != 0 {
		return nil
	}
	on := auth.Resource{Kind: kind, Name: name}
	err := s.May(action, on)
	if err == nil {
		for _, one := range [...]auth.Action{auth.Read, auth.Write, auth.Manage, auth.Watch} {
			if one&action != 0 && (one == action || s.allows(one, on)) {
				slot.Store(known | uint64(one))
				break
			}
		}
	}
	return err
}

// allows is May without the cost of an error.
func (s *Session) allows(action auth.Action, on auth.Resource) bool {
	if s.open {
		return true
	}
	user := s.stands().user
	if user == nil {
		return false
	}
	action, on = s.b.governing(action, on)
	return user.Actions(on)&action != 0
}

// mayChange is May for an admin change, whose refusal goes to the audit log.
func (s *Session) mayChange(what string, action auth.Action, on auth.Resource) error {
	err := s.May(action, on)
	if err == nil {
		return nil
	} else if on.Kind == auth.ClusterKind {
		return s.Audited(err, what)
	}
	return s.Audited(err, what, on.Kind.String(), on.Name)
}

func (s *Session) mayOnQueues(action auth.Action, queues ...Queue) error {
	for i := 0; i < len(queues) && !s.open; i++ {
		if err := s.checkTopic(action, queues[i].Topic); err != nil {
			return err
		}
	}
	return nil
}

// mayAsGroup wants the same of a group and of the topics of some queues.
func (s *Session) mayAsGroup(action auth.Action, g *catalog.Group, queues ...Queue) error {
	if err := s.MayOnGroup(action, g); err != nil {
		return err
	}
	return s.mayOnQueues(action, queues...)
}

// maySteer is for what a group's members do, and also whoever manages it.
func (s *Session) maySteer(g *catalog.Group, queues ...Queue) error {
	if s.mayAsGroup(auth.Read, g, queues...) == nil {
		return nil
	} else if s.MayOnGroup(auth.Manage, g) == nil {
		return s.mayOnQueues(auth.See, queues...)
	}
	return s.mayAsGroup(auth.Read, g, queues...)
}

// visible drops, in place, the items that the caller may not do something to.
func visible[T any](s *Session, action auth.Action, items []T, resourceOf func(T) auth.Resource) []T {
	if s.open {
		return items
	}
	return slices.DeleteFunc(items, func(item T) bool { return !s.allows(action, resourceOf(item)) })
}

func topicResource(t *catalog.Topic) auth.Resource { return auth.Topic(t.Name) }

// MayReadMessage is for a message of a topic that the caller may read. A retry or a dead letter
// also takes the right to read the topic that it came from.
func (s *Session) MayReadMessage(in *catalog.Topic, m *message.Stored) error {
	if guard := s.guardOf(in); guard != nil {
		return guard.mayReadCopy(m)
	}
	return nil
}

// guardOf returns nil if whoever may read a topic may read all its messages.
func (s *Session) guardOf(topic *catalog.Topic) *Session {
	if s.open || !strings.HasPrefix(topic.Name, "%") || !isGroupTopic(topic.Name) {
		return nil
	}
	return s
}

func (s *Session) mayReadCopy(m *message.Stored) error { return s.mayReadOrigin(originOf(m)) }

// firstTopicHeader is on the copy of another group's retry or dead letter, whose RETRY_TOPIC names only that group's topic.
const firstTopicHeader = "plait-first-topic"

// originOf borrows the name of the topic that a retry or dead letter first came from.
func originOf(m *message.Stored) []byte {
	if m.Marker || m.Message == nil && isBatch(m) { // the broker stores each copy by itself
		return nil
	}
	return firstTopic((&candidate{m}).Property)
}

func firstTopic(property func(name string) []byte) []byte {
	origin := property(rocketmq.PropertyRetryTopic)
	if len(origin) == 0 || origin[0] != '%' || !isGroupTopic(string(origin)) {
		return origin
	} else if first := property(firstTopicHeader); len(first) > 0 {
		return first
	}
	return []byte(auth.Any)
}

// markOrigin is for a message's first copy in a group's topics.
func markOrigin(m *rocketmq.Sent, from *catalog.Topic) {
	if isGroupTopic(from.Name) {
		first := cmp.Or(string(firstTopic(m.Properties.Get)), from.Name)
		// A message must not get stuck for want of room. Without the header it counts as any topic's.
		if m.Properties.Remove(nil, firstTopicHeader); len(m.Properties.Text())+len(firstTopicHeader)+len(first)+2 <= rocketmq.MaxSentPropertiesBytes {
			m.Properties.Set(firstTopicHeader, first)
		}
	}
	m.ReconsumeTimes = 0
	m.Properties.Set(rocketmq.PropertyRetryTopic, from.Name)
}

func (s *Session) mayReadOrigin(topic []byte) error {
	if len(topic) == 0 {
		return nil
	}
	return s.May(auth.Read, auth.Topic(string(topic)))
}
