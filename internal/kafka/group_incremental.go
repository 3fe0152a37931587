package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/group"
)

func (c *conn) consumerGroupHeartbeat(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	result, err := c.beat(ctx, request)
	if err != nil {
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: beatCodes.of(err), ErrorMessage: messageOf(err)}
	}
	response := &kmsg.ConsumerGroupHeartbeatResponse{
		MemberID: &result.MemberID, MemberEpoch: result.Epoch, HeartbeatIntervalMillis: int32(result.Interval.Milliseconds()),
	}
	if result.Assigned != nil {
		response.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, topic := range c.identify(*result.Assigned).TopicPartitions {
			response.Assignment.Topics = append(response.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
		}
	}
	return response
}

func (c *conn) beat(ctx context.Context, request *kmsg.ConsumerGroupHeartbeatRequest) (group.BeatResult, error) {
	beat := group.Beat{
		Caller: callerOf(request.MemberID, request.InstanceID, request.MemberEpoch), Client: c.groupClient(),
		RebalanceTimeout: milliseconds(request.RebalanceTimeoutMillis), Pattern: request.SubscribedTopicRegex, Assignor: request.ServerAssignor,
	}
	if beat.Rack = orEmpty(request.RackID); request.SubscribedTopicNames != nil {
		beat.Topics = &request.SubscribedTopicNames
	}
	if request.Topics != nil {
		var owned []group.Partition
		for _, listed := range request.Topics {
			// The coordinator knows every topic that it has assigned, unless that was deleted.
			if topic, _ := c.topicWithID(listed.TopicID); topic != nil {
				for _, number := range listed.Partitions {
					owned = append(owned, group.Partition{Topic: topic.Name, Number: number})
				}
			}
		}
		beat.Owned = new(group.NewPartitions(owned))
	}
	if err := c.mayJoin(request.Group, request.SubscribedTopicNames); err != nil {
		return group.BeatResult{}, err
	}
	joins := request.MemberEpoch == group.EpochJoin
	if joins { // a refused join creates no group
		if err := beat.Check(); err != nil {
			return group.BeatResult{}, err
		}
	}
	g, err := c.coordinate(ctx, request.Group, joins)
	if err != nil {
		return group.BeatResult{}, err
	}
	return g.Beat(ctx, beat)
}

// identify adds the topics' ids, and leaves out those that were deleted.
func (c *conn) identify(partitions group.Partitions) (identified kmsg.Assignment) {
	for name, numbers := range partitions.ByTopic() {
		if topic := c.listedTopic(name); topic != nil {
			identified.TopicPartitions = append(identified.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: c.server.topicID(topic), Topic: name, Partitions: numbers})
		}
	}
	return identified
}
