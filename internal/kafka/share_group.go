package kafka

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
)

// The feature that tells clients and tools that share groups are switched on.
const (
	shareFeature = "share.version"
	shareVersion = 1
)

func (c *conn) shareGroupHeartbeat(ctx context.Context, request *kmsg.ShareGroupHeartbeatRequest) *kmsg.ShareGroupHeartbeatResponse {
	result, err := c.shareBeat(ctx, request)
	if err != nil {
		return &kmsg.ShareGroupHeartbeatResponse{ErrorCode: memberCodes.of(err), ErrorMessage: messageOf(err)}
	}
	response := &kmsg.ShareGroupHeartbeatResponse{
		MemberID: &result.MemberID, MemberEpoch: result.Epoch, HeartbeatIntervalMillis: int32(result.Interval.Milliseconds()),
	}
	if result.Assigned != nil {
		response.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{}
		for _, topic := range c.identify(*result.Assigned).TopicPartitions {
			response.Assignment.TopicPartitions = append(response.Assignment.TopicPartitions,
				kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: topic.TopicID, Partitions: topic.Partitions})
		}
	}
	return response
}

func (c *conn) shareBeat(ctx context.Context, request *kmsg.ShareGroupHeartbeatRequest) (group.BeatResult, error) {
	beat := group.ShareBeat{MemberID: request.MemberID, Epoch: request.MemberEpoch, Client: c.groupClient(), Topics: request.SubscribedTopicNames}
	beat.Rack = orEmpty(request.RackID)
	if err := beat.Check(); err != nil { // a refused join creates no group
		return group.BeatResult{}, err
	} else if err := c.mayJoin(request.GroupID, beat.Topics); err != nil {
		return group.BeatResult{}, err
	}
	g, err := c.coordinate(ctx, request.GroupID, beat.Epoch == group.EpochJoin)
	if err != nil {
		return group.BeatResult{}, err
	}
	result, err := g.ShareBeat(ctx, beat)
	if err == nil && slices.Contains(beat.Topics, catalog.RetryPrefix+request.GroupID) {
		// Clients keep warning of a topic that is missing. If this fails, the first redrive makes it.
		_, _ = c.session.GroupTopic(ctx, catalog.RetryPrefix, request.GroupID)
	}
	return result, err
}

func (c *conn) shareGroupDescribe(ctx context.Context, request *kmsg.ShareGroupDescribeRequest) *kmsg.ShareGroupDescribeResponse {
	response := kmsg.NewPtrShareGroupDescribeResponse()
	for _, name := range distinct(request.GroupIDs) {
		described := kmsg.NewShareGroupDescribeResponseGroup()
		d, err := c.membership(ctx, name)
		if err == nil && !d.Share {
			d, err = group.Description{}, fmt.Errorf("%q: %w", name, group.ErrNotShareGroup)
		}
		described.GroupID, described.ErrorCode, described.ErrorMessage = name, groupCodes.of(err), messageOf(err)
		described.GroupState, described.GroupEpoch, described.AssignmentEpoch, described.Assignor = string(d.State), d.Epoch, d.Epoch, d.Protocol
		if request.IncludeAuthorizedOperations && err == nil {
			described.AuthorizedOperations = c.operationsOn(&groupACLs, name)
		}
		for _, m := range d.Members {
			member := kmsg.ShareGroupDescribeResponseGroupMember{
				MemberID: m.MemberID, RackID: orNull(m.Rack), MemberEpoch: m.Epoch,
				ClientID: m.ClientID, ClientHost: "/" + m.Host, SubscribedTopicNames: m.Topics,
			}
			for _, topic := range c.identify(m.Partitions).TopicPartitions {
				member.Assignment.TopicPartitions = append(member.Assignment.TopicPartitions,
					kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition(topic))
			}
			described.Members = append(described.Members, member)
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}
