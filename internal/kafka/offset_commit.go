package kafka

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
)

// From this version on, OffsetCommit and OffsetFetch name topics by id.
const offsetsByTopicID = 10

func (c *conn) topicOfOffsets(name string, id [16]byte) (*catalog.Topic, error) {
	return c.topicNamedOrWithID(c.header.version >= offsetsByTopicID, name, id)
}

func (c *conn) topicNamedOrWithID(byID bool, name string, id [16]byte) (*catalog.Topic, error) {
	if byID {
		return c.topicWithID(id)
	}
	return c.topicNamed(name)
}

// offsetIn takes the outcome of a topic's lookup.
func (c *conn) offsetIn(topic *catalog.Topic, topicErr error, partition int32) *broker.Offset {
	if topicErr != nil {
		return &broker.Offset{Err: topicErr}
	}
	q, err := c.queueOf(topic, partition)
	return &broker.Offset{Queue: q, Err: err}
}

func (c *conn) offsetCommit(ctx context.Context, request *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	var offsets []*broker.Offset
	for _, listed := range request.Topics {
		topic, err := c.topicOfOffsets(listed.Topic, listed.TopicID)
		for _, p := range listed.Partitions {
			offset := c.offsetIn(topic, err, p.Partition)
			offset.Committed = broker.Committed{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: orEmpty(p.Metadata)}
			offsets = append(offsets, offset)
		}
	}
	who := callerOf(request.MemberID, request.InstanceID, request.Generation)
	g, err := c.groupToCommit(ctx, request.Group, who, offsets)
	if g != nil {
		g.Member = c.clientID
		err = g.CommitOffsets(ctx, who, offsets)
	}
	response := kmsg.NewPtrOffsetCommitResponse()
	for _, listed := range request.Topics {
		answered := kmsg.OffsetCommitResponseTopic{Topic: listed.Topic, TopicID: listed.TopicID}
		for i, p := range listed.Partitions {
			code := c.explainedCode(commitCodes, request.Group, cmp.Or(offsets[i].Err, err))
			answered.Partitions = append(answered.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		offsets, response.Topics = offsets[len(listed.Partitions):], append(response.Topics, answered)
	}
	return response
}

// refuseAll puts an error that is not nil in the place of the offsets' own, and returns it.
func refuseAll(offsets []*broker.Offset, err error) error {
	for _, o := range offsets {
		o.Err = cmp.Or(err, o.Err)
	}
	return err
}

// groupToCommit returns nil if there is an error, or nothing to commit.
func (c *conn) groupToCommit(ctx context.Context, name string, who group.Caller, offsets []*broker.Offset) (*broker.Coordinated, error) {
	if err := refuseAll(offsets, c.session.May(auth.Read|auth.Manage, auth.Group(name))); err != nil {
		return nil, err
	} else if !slices.ContainsFunc(offsets, func(o *broker.Offset) bool { return o.Err == nil }) {
		return nil, nil
	}
	outsider := who.Epoch < 0
	if outsider && c.hasOtherMembers(name) { // their next commit would undo it
		return nil, group.ErrUnknownMember
	}
	return c.coordinate(ctx, name, outsider)
}

func (c *conn) offsetDelete(ctx context.Context, request *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	var offsets []*broker.Offset
	for _, listed := range request.Topics {
		topic, err := c.topicNamed(listed.Topic)
		for _, p := range listed.Partitions {
			offsets = append(offsets, c.offsetIn(topic, err, p.Partition))
		}
	}
	g, err := c.coordinateUnshared("offsets deleted", request.Group)
	if err == nil {
		err = g.DeleteOffsets(ctx, offsets)
	}
	response := &kmsg.OffsetDeleteResponse{ErrorCode: groupCodes.of(err)}
	if err != nil {
		return response
	}
	for _, listed := range request.Topics {
		answered := kmsg.OffsetDeleteResponseTopic{Topic: listed.Topic}
		for i, p := range listed.Partitions {
			code := groupCodes.of(offsets[i].Err)
			if code == kerr.NotCoordinator.Code || code == kerr.CoordinatorNotAvailable.Code { // clients retry only on the request's own code
				return &kmsg.OffsetDeleteResponse{ErrorCode: code}
			}
			answered.Partitions = append(answered.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		offsets, response.Topics = offsets[len(listed.Partitions):], append(response.Topics, answered)
	}
	return response
}
