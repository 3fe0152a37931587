package broker

import (
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
)

// These never wait, for the goroutines of a front end that must not.

// KnownTopic returns nil if this node has no such topic, which may be because it is
// a moment behind, or if the caller may not see it. Only Topic can say that there is none.
func (s *Session) KnownTopic(name string) *catalog.Topic { return s.ifVisible(s.b.catalog.Topic(name)) }

func (s *Session) ifVisible(topic *catalog.Topic) *catalog.Topic {
	if topic == nil || s.MayOnTopic(auth.See, topic) != nil {
		return nil
	}
	return topic
}

// KnownTopicOf is KnownTopic for the id of a topic's first queue, which no other topic ever has.
func (s *Session) KnownTopicOf(first message.QueueID) *catalog.Topic {
	if topic, _ := s.b.catalog.QueueInSlot(first); topic != nil && topic.Queues[0] == first {
		return s.ifVisible(topic)
	}
	return nil
}

// KnownGroup is to Group what KnownTopic is to Topic.
func (s *Session) KnownGroup(name string) *catalog.Group {
	if g := s.b.catalog.Group(name); s.MayOnGroup(auth.See, g) == nil {
		return g
	}
	return nil
}

// Leads reports whether this node leads a queue's shard, so that a read is not forwarded.
func (b *Broker) Leads(q Queue) bool { return b.shardOf(q).Leader() == b.cluster.NodeID() }
