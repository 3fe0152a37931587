package kafka

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/group"
)

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func milliseconds(count int32) time.Duration { return time.Duration(count) * time.Millisecond }

func callerOf(memberID string, instanceID *string, epoch int32) group.Caller {
	return group.Caller{MemberID: memberID, InstanceID: orEmpty(instanceID), Epoch: epoch}
}

func (c *conn) groupClient() group.Client {
	return group.Client{ClientID: c.clientID, Host: c.remote.Addr().String(), User: c.session.Principal().User}
}

// coordinate creates the group only for a caller that does not claim to be in it already.
func (c *conn) coordinate(ctx context.Context, name string, newcomer bool) (*broker.Coordinated, error) {
	if newcomer {
		return c.session.CoordinateOrCreate(ctx, name)
	}
	return c.session.Coordinate(name)
}

// untilHangUp returns a context that ends if the client closes its connection while a
// request is parked. What the client sends meanwhile waits in the read buffer.
func (c *conn) untilHangUp(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	in := &c.in
	in.moveTo(in.buffer)
	in.setDeadline(24 * time.Hour)
	var reading sync.WaitGroup
	reading.Go(func() {
		for in.to < len(in.buffer) {
			n, err := c.socket.Read(in.buffer[in.to:])
			if in.to += n; errors.Is(err, os.ErrDeadlineExceeded) {
				return
			} else if err != nil {
				cancel()
				return
			}
		}
	})
	return ctx, func() {
		in.interrupt()
		reading.Wait()
		cancel()
	}
}

func (c *conn) joinGroup(ctx context.Context, request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	name, memberID := request.Group, request.MemberID // so that the request, which no budget counts, is freed while it is parked
	result, err := c.join(ctx, request)
	response := kmsg.NewPtrJoinGroupResponse()
	if response.MemberID = result.MemberID; err != nil {
		if result.MemberID == "" {
			response.MemberID = memberID
		}
		response.ErrorCode = c.explainedCode(memberCodes, name, err)
		return response
	}
	response.Generation, response.LeaderID, response.SkipAssignment = result.Generation, result.Leader, result.SkipAssignment
	response.ProtocolType, response.Protocol = &result.ProtocolType, &result.Protocol
	for _, m := range result.Members {
		response.Members = append(response.Members, kmsg.JoinGroupResponseMember{MemberID: m.ID, InstanceID: orNull(m.InstanceID), ProtocolMetadata: m.Metadata})
	}
	return response
}

func (c *conn) join(ctx context.Context, request *kmsg.JoinGroupRequest) (group.JoinResult, error) {
	join := group.JoinRequest{
		MemberID: request.MemberID, InstanceID: orEmpty(request.InstanceID), Client: c.groupClient(), ProtocolType: request.ProtocolType,
		SessionTimeout: milliseconds(request.SessionTimeoutMillis), RebalanceTimeout: milliseconds(request.RebalanceTimeoutMillis),
		NeedsID: request.Version >= 4, CanSkipAssignment: request.Version >= 9,
	}
	for _, p := range request.Protocols {
		join.Protocols = append(join.Protocols, group.Protocol{Name: p.Name, Metadata: p.Metadata})
	}
	if err := join.Check(); err != nil {
		return group.JoinResult{}, err
	}
	if request.ProtocolType == group.ConsumerProtocol {
		join.Subscription = parseSubscription(request.Protocols[0].Metadata)
	}
	g, err := c.coordinate(ctx, request.Group, request.MemberID == "")
	if err != nil {
		return group.JoinResult{}, err
	}
	ctx, stop := c.untilHangUp(ctx)
	defer stop()
	return g.Join(ctx, join)
}

func (c *conn) syncGroup(ctx context.Context, request *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	var result group.SyncResult
	name := request.Group // as in joinGroup
	g, err := c.session.Coordinate(name)
	if err == nil {
		assignments := map[string]group.Assignment{}
		for _, given := range request.GroupAssignment {
			assignments[given.MemberID] = parseAssignment(given.MemberAssignment)
		}
		result, err = g.Sync(ctx, group.SyncRequest{
			Caller:       callerOf(request.MemberID, request.InstanceID, request.Generation),
			ProtocolType: orEmpty(request.ProtocolType), Protocol: orEmpty(request.Protocol), Assignments: assignments,
		})
	}
	if err != nil {
		return &kmsg.SyncGroupResponse{ErrorCode: c.explainedCode(memberCodes, name, err)}
	}
	return &kmsg.SyncGroupResponse{
		ProtocolType: &result.ProtocolType, Protocol: &result.Protocol, MemberAssignment: encodeAssignment(result.ProtocolType, result.Assignment),
	}
}

func (c *conn) heartbeat(ctx context.Context, request *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	g, err := c.session.Coordinate(request.Group)
	if err == nil {
		err = g.Heartbeat(ctx, callerOf(request.MemberID, request.InstanceID, request.Generation))
	}
	return &kmsg.HeartbeatResponse{ErrorCode: memberCodes.of(err)}
}

func (c *conn) leaveGroup(ctx context.Context, request *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	if request.Version < 3 {
		request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	}
	var leavers []group.Caller
	for _, m := range request.Members {
		leavers = append(leavers, callerOf(m.MemberID, m.InstanceID, 0))
	}
	var outcomes []error
	g, err := c.session.Coordinate(request.Group)
	if err == nil {
		outcomes, err = g.Leave(ctx, leavers)
	}
	if err == nil && request.Version < 3 {
		err = outcomes[0]
	}
	response := &kmsg.LeaveGroupResponse{ErrorCode: memberCodes.of(err)}
	if err != nil {
		return response
	}
	for i, m := range request.Members {
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: memberCodes.of(outcomes[i])})
	}
	return response
}
