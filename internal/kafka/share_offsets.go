package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/message"
)

type (
	shareOffsetsTopic     = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
	shareOffsetsPartition = kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition
)

// describeShareGroupOffsets can be answered by any node, since it asks the queues' shards.
func (c *conn) describeShareGroupOffsets(ctx context.Context, request *kmsg.DescribeShareGroupOffsetsRequest) *kmsg.DescribeShareGroupOffsetsResponse {
	response, seen := kmsg.NewPtrDescribeShareGroupOffsetsResponse(), map[string]bool{}
	for _, wanted := range request.Groups {
		described := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: wanted.GroupID}
		var all []broker.Progress
		err := errNamedTwice // or a small request could have a huge reply
		if !seen[wanted.GroupID] {
			seen[wanted.GroupID] = true
			all, err = c.shareProgress(ctx, wanted.GroupID)
		}
		switch {
		case err != nil:
			described.ErrorCode, described.ErrorMessage = groupCodes.of(err), messageOf(err)
		case wanted.Topics == nil:
			described.Topics = c.allShareOffsets(all)
		default:
			described.Topics = c.listedShareOffsets(all, wanted.Topics)
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}

// shareProgress finds nothing for a name that is no share group's, as Kafka does.
func (c *conn) shareProgress(ctx context.Context, name string) ([]broker.Progress, error) {
	g, err := c.shareGroupNamed(ctx, name)
	if errors.Is(err, broker.ErrNoGroup) || errors.Is(err, group.ErrNotShareGroup) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return c.session.Progress(ctx, g)
}

func (c *conn) shareGroupNamed(ctx context.Context, name string) (*catalog.Group, error) {
	g, err := c.groupNamed(name)
	if err != nil {
		return nil, err
	}
	return g, c.session.CheckShareGroup(ctx, g)
}

// shareOffsetOf takes nil for a partition that the group knows nothing of.
func shareOffsetOf(number int32, p *broker.Progress) shareOffsetsPartition {
	if p == nil || !p.Cursor.Exists {
		return shareOffsetsPartition{Partition: number, StartOffset: -1, LeaderEpoch: -1, Lag: -1}
	}
	return shareOffsetsPartition{Partition: number, StartOffset: max(p.Cursor.Offset, p.Start), LeaderEpoch: -1, Lag: p.Lag}
}

func (c *conn) allShareOffsets(all []broker.Progress) (topics []shareOffsetsTopic) {
	for i := range all {
		q := all[i].Queue
		if q.Number >= partitionCount(q.Topic) {
			continue
		} else if len(topics) == 0 || topics[len(topics)-1].Topic != q.Topic.Name {
			topics = append(topics, shareOffsetsTopic{Topic: q.Topic.Name, TopicID: c.server.topicID(q.Topic)})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, shareOffsetOf(int32(q.Number), &all[i]))
	}
	return topics
}

func (c *conn) listedShareOffsets(all []broker.Progress, wanted []kmsg.DescribeShareGroupOffsetsRequestGroupTopic) (topics []shareOffsetsTopic) {
	byQueue := map[message.QueueID]*broker.Progress{}
	for i := range all {
		byQueue[all[i].Queue.ID()] = &all[i]
	}
	for _, listed := range wanted {
		answered := shareOffsetsTopic{Topic: listed.Topic}
		topic, err := c.topicNamed(listed.Topic)
		if topic != nil {
			answered.TopicID = c.server.topicID(topic)
		} else if !errors.Is(err, kerr.TopicAuthorizationFailed) { // one that does not exist has no offsets, and no error
			err = nil
		}
		for _, number := range listed.Partitions {
			var p *broker.Progress
			if topic != nil && number >= 0 && int(number) < len(topic.Queues) {
				p = byQueue[topic.Queues[number]]
			}
			offset := shareOffsetOf(number, p)
			offset.ErrorCode, offset.ErrorMessage = groupCodes.of(err), messageOf(err)
			answered.Partitions = append(answered.Partitions, offset)
		}
		topics = append(topics, answered)
	}
	return topics
}

func (c *conn) alterShareGroupOffsets(ctx context.Context, request *kmsg.AlterShareGroupOffsetsRequest) *kmsg.AlterShareGroupOffsetsResponse {
	response := kmsg.NewPtrAlterShareGroupOffsetsResponse()
	var offsets []*broker.Offset
	for _, listed := range request.Topics {
		answered := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: listed.Topic}
		topic, err := c.topicNamed(listed.Topic)
		if err == nil {
			answered.TopicID = c.server.topicID(topic)
		}
		for _, p := range listed.Partitions {
			offset := c.offsetIn(topic, err, p.Partition)
			if offset.Committed = (broker.Committed{Offset: p.StartOffset, LeaderEpoch: -1}); offset.Err == nil && p.StartOffset < 0 {
				offset.Err = fmt.Errorf("%w: a start offset cannot be negative", group.ErrInvalid)
			}
			offsets = append(offsets, offset)
			answered.Partitions = append(answered.Partitions, kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition})
		}
		response.Topics = append(response.Topics, answered)
	}
	err := c.moveShare(ctx, request.GroupID, offsets)
	for _, answered := range response.Topics {
		for i := range answered.Partitions {
			p := &answered.Partitions[i]
			p.ErrorCode, p.ErrorMessage = groupCodes.of(offsets[0].Err), messageOf(offsets[0].Err)
			if p.ErrorCode == kerr.NotCoordinator.Code || p.ErrorCode == kerr.CoordinatorNotAvailable.Code { // clients retry only on the request's own code
				err = offsets[0].Err
			}
			offsets = offsets[1:]
		}
	}
	if err != nil {
		return &kmsg.AlterShareGroupOffsetsResponse{ErrorCode: groupCodes.of(err), ErrorMessage: messageOf(err)}
	}
	return response
}

func (c *conn) moveShare(ctx context.Context, name string, offsets []*broker.Offset) error {
	if err := c.mayManage("group moved", auth.Group(name)); err != nil {
		return err
	} else if c.hasOtherMembers(name) {
		return group.ErrNotEmpty
	}
	g, err := c.session.CoordinateOrCreate(ctx, name)
	if err != nil {
		return err
	}
	return g.MoveShare(ctx, offsets)
}

func (c *conn) deleteShareGroupOffsets(ctx context.Context, request *kmsg.DeleteShareGroupOffsetsRequest) *kmsg.DeleteShareGroupOffsetsResponse {
	response := kmsg.NewPtrDeleteShareGroupOffsetsResponse()
	var topics []*catalog.Topic
	for _, listed := range request.Topics {
		topic, err := c.topicNamed(listed.Topic)
		answered := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: listed.Topic, ErrorCode: groupCodes.of(err), ErrorMessage: messageOf(err)}
		if err == nil {
			topics, answered.TopicID = append(topics, topic), c.server.topicID(topic)
		}
		response.Topics = append(response.Topics, answered)
	}
	g, err := c.coordinateUnshared("offsets deleted", request.GroupID)
	if err == nil {
		err = g.ForgetShare(ctx, topics)
	}
	if err != nil {
		return &kmsg.DeleteShareGroupOffsetsResponse{ErrorCode: groupCodes.of(err), ErrorMessage: messageOf(err)}
	}
	return response
}
