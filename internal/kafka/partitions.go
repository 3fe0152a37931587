package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
)

// partitionCount leaves out the queues that an operator has closed both ways.
func partitionCount(topic *catalog.Topic) int { return max(topic.ReadQueues, topic.WriteQueues) }

// topicID is new each time that a name is created, since queue ids are never reused.
func (s *Server) topicID(topic *catalog.Topic) (id [16]byte) {
	be.PutUint64(id[:], s.broker.ClusterID())
	be.PutUint64(id[8:], uint64(topic.Queues[0]))
	return id
}

// syncCatalog brings this node's catalog up to date, at most once for each request.
func (c *conn) syncCatalog() error {
	if !c.synced {
		// Short, since clients need metadata most while the catalog has no leader.
		ctx, cancel := context.WithTimeout(c.server.ctx, 500*time.Millisecond)
		defer cancel()
		c.synced, c.syncErr = true, c.session.Sync(ctx)
	}
	return c.syncErr
}

// topicNamed fails with broker.ErrUnavailable if it cannot tell that there is none. Like topicWithID
// it refuses a topic that the user may not use in this request.
func (c *conn) topicNamed(name string) (*catalog.Topic, error) {
	if topic := c.session.KnownTopic(name); topic != nil && name != broker.OffsetsTopicName {
		return c.mayUse(topic, nil)
	} else if err := c.mayUseNamed(name); err != nil {
		return nil, err
	} else if name == broker.OffsetsTopicName {
		return c.offsetsTopic()
	}
	return c.findTopic(kerr.UnknownTopicOrPartition, func() *catalog.Topic { return c.session.KnownTopic(name) })
}

func (c *conn) topicWithID(id [16]byte) (*catalog.Topic, error) {
	if be.Uint64(id[8:]) == 0 && be.Uint64(id[:]) == c.server.broker.ClusterID() {
		return c.topicNamed(broker.OffsetsTopicName)
	} else if topic := c.knownTopicWithID(c.session, id); topic != nil {
		return c.mayUse(topic, nil)
	}
	// A client that has lost its last grant must hear so, and not retry. One that only asks what has the id learns nothing.
	if key := kmsg.Key(c.header.key); key != kmsg.Metadata && key != kmsg.DeleteTopics {
		if topic := c.knownTopicWithID(c.session.Vouched(), id); topic != nil && c.session.MayOnTopic(auth.See, topic) != nil {
			return nil, errHiddenTopic
		}
	}
	return c.mayUse(c.findTopic(kerr.UnknownTopicID, func() *catalog.Topic { return c.knownTopicWithID(c.session, id) }))
}

func (c *conn) knownTopicWithID(to *broker.Session, id [16]byte) *catalog.Topic {
	if be.Uint64(id[:]) != c.server.broker.ClusterID() {
		return nil
	}
	return to.KnownTopicOf(message.QueueID(be.Uint64(id[8:])))
}

func (c *conn) findTopic(absent error, find func() *catalog.Topic) (*catalog.Topic, error) {
	if topic := find(); topic != nil {
		return topic, nil
	}
	err := c.syncCatalog()
	if topic := find(); topic != nil {
		return topic, nil
	} else if err != nil {
		return nil, errors.Join(broker.ErrUnavailable, err)
	}
	return nil, absent
}

// queueOf also finds a partition that this node has not heard of yet.
func (c *conn) queueOf(topic *catalog.Topic, partition int32) (broker.Queue, error) {
	if int(partition) >= partitionCount(topic) {
		if err := c.syncCatalog(); err != nil {
			return broker.Queue{}, errors.Join(broker.ErrUnavailable, err)
		} else if now := c.session.KnownTopicOf(topic.Queues[0]); now != nil {
			topic = now
		}
	}
	if partition < 0 || int(partition) >= partitionCount(topic) {
		return broker.Queue{}, kerr.UnknownTopicOrPartition
	}
	return broker.Queue{Topic: topic, Number: int(partition)}, nil
}

// anyEpoch is a client's way to skip the check of the leader's epoch.
const anyEpoch = -1

// leaderEpoch is the term of the queue's shard, which never falls, as a queue never
// changes shard. It fails unless this node leads in the epoch that the client believes.
func (s *Server) leaderEpoch(q broker.Queue, believed int32) (int32, error) {
	leadership := s.broker.Leadership(q)
	switch epoch := int32(leadership.Term); {
	case !leadership.Here:
		return -1, kerr.NotLeaderForPartition
	case believed <= anyEpoch || believed == epoch:
		return epoch, nil
	case believed < epoch:
		return -1, kerr.FencedLeaderEpoch
	}
	return -1, kerr.UnknownLeaderEpoch
}

// ledQueue takes the outcome of a topic's lookup, and returns a partition that this node leads.
func (c *conn) ledQueue(topic *catalog.Topic, topicErr error, partition, believedEpoch int32) (q broker.Queue, epoch int32, err error) {
	if topicErr != nil {
		return q, -1, topicErr
	} else if q, err = c.queueOf(topic, partition); err != nil {
		return q, -1, err
	}
	epoch, err = c.server.leaderEpoch(q, believedEpoch)
	return q, epoch, err
}
