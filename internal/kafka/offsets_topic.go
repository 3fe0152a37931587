package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

var errOffsetsTopic = explained(kerr.TopicAuthorizationFailed,
	"%s only stands for the coordinators, and cannot be read or changed; use the calls for consumer groups", broker.OffsetsTopicName)

// offsetsTopic is the outcome of looking that topic up, which depends on the request.
// Tools ask for the bounds of every topic that is listed. A Fetch is refused, since
// whoever reads the topic to follow commits would conclude that there are none.
func (c *conn) offsetsTopic() (*catalog.Topic, error) {
	switch kmsg.Key(c.header.key) {
	case kmsg.Metadata, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.OffsetFetch, kmsg.ConsumerGroupHeartbeat:
		return c.server.broker.OffsetsTopic(), nil
	case kmsg.Produce:
		return nil, explained(kerr.InvalidTopicException, "%s is internal, and takes no records", broker.OffsetsTopicName)
	default:
		return nil, errOffsetsTopic
	}
}

// listedTopic returns nil unless a name is in this node's Metadata. It does not wait.
func (c *conn) listedTopic(name string) *catalog.Topic {
	if name != broker.OffsetsTopicName {
		return c.session.KnownTopic(name)
	} else if c.session.May(auth.See, auth.Topic(name)) == nil {
		return c.server.broker.OffsetsTopic()
	}
	return nil
}

func (c *conn) listedTopics() []*catalog.Topic {
	if offsets := c.listedTopic(broker.OffsetsTopicName); offsets != nil {
		return append(c.session.Topics(), offsets)
	}
	return c.session.Topics()
}
