package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// distinct keeps a request that repeats a name from multiplying its answer.
func distinct(names []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(names, func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

func (c *conn) membership(ctx context.Context, name string) (group.Description, error) {
	g, err := c.groupNamed(name)
	if err != nil {
		return group.Description{}, err
	}
	d, err := c.session.Membership(ctx, g)
	if c.session.May(auth.See, auth.Topic(auth.Any)) != nil {
		d.Members = c.withoutHiddenTopics(d.Members)
	}
	return d, err
}

// describeGroups also describes an incremental group, for tools that know no other API.
func (c *conn) describeGroups(ctx context.Context, request *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	response := kmsg.NewPtrDescribeGroupsResponse()
	for _, name := range distinct(request.Groups) {
		described := kmsg.NewDescribeGroupsResponseGroup()
		d, err := c.membership(ctx, name)
		if d.Share {
			d, err = group.Description{}, fmt.Errorf("%w of consumers: %q is a share group", broker.ErrNoGroup, name)
		}
		if errors.Is(err, broker.ErrNoGroup) {
			if d.State = "Dead"; request.Version < 6 {
				err = nil
			}
		} else if d.State == group.Reconciling {
			d.State = group.PreparingRebalance
		}
		described.Group, described.ErrorCode, described.ErrorMessage = name, groupCodes.of(err), messageOf(err)
		described.State, described.ProtocolType, described.Protocol = string(d.State), d.ProtocolType, d.Protocol
		if request.IncludeAuthorizedOperations && err == nil {
			described.AuthorizedOperations = c.operationsOn(&groupACLs, name)
		}
		for _, m := range d.Members {
			if !m.Classic {
				m.Metadata = (&kmsg.ConsumerMemberMetadata{Topics: m.Topics}).AppendTo(nil)
			}
			described.Members = append(described.Members, kmsg.DescribeGroupsResponseGroupMember{
				MemberID: m.MemberID, InstanceID: orNull(m.InstanceID), ClientID: m.ClientID, ClientHost: "/" + m.Host,
				ProtocolMetadata: m.Metadata, MemberAssignment: encodeAssignment(d.ProtocolType, m.Assignment),
			})
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}

func (c *conn) consumerGroupDescribe(ctx context.Context, request *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	response := kmsg.NewPtrConsumerGroupDescribeResponse()
	for _, name := range distinct(request.Groups) {
		described := kmsg.NewConsumerGroupDescribeResponseGroup()
		d, err := c.membership(ctx, name)
		if err == nil && !d.Incremental { // clients then try DescribeGroups
			d, err = group.Description{}, fmt.Errorf("%w of the consumer protocol: %q is a classic group or a share group", broker.ErrNoGroup, name)
		}
		described.Group, described.ErrorCode, described.ErrorMessage = name, groupCodes.of(err), messageOf(err)
		described.State, described.Epoch, described.AssignmentEpoch, described.AssignorName = string(d.State), d.Epoch, d.Epoch, d.Protocol
		if request.IncludeAuthorizedOperations && err == nil {
			described.AuthorizedOperations = c.operationsOn(&groupACLs, name)
		}
		for _, m := range d.Members {
			member := kmsg.ConsumerGroupDescribeResponseGroupMember{
				MemberID: m.MemberID, InstanceID: orNull(m.InstanceID), RackID: orNull(m.Rack), MemberEpoch: m.Epoch,
				ClientID: m.ClientID, ClientHost: "/" + m.Host, SubscribedTopics: m.Topics, SubscribedTopicRegex: orNull(m.Pattern),
				Assignment: c.identify(m.Partitions), TargetAssignment: c.identify(m.Target),
			}
			if !m.Classic {
				member.MemberType = 1
			}
			described.Members = append(described.Members, member)
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}

// listGroups answers for this node alone, since clients ask every node.
func (c *conn) listGroups(ctx context.Context, request *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, value) })
	}
	response := kmsg.NewPtrListGroupsResponse()
	err := c.session.CoordinatedGroups(ctx, func(name string, d group.Description) {
		listed := kmsg.ListGroupsResponseGroup{Group: name, ProtocolType: d.ProtocolType, GroupState: string(d.State), GroupType: "classic"}
		if d.Incremental {
			listed.GroupType = "consumer"
		} else if d.Share {
			listed.GroupType = "share"
		}
		if passes(request.StatesFilter, listed.GroupState) && passes(request.TypesFilter, listed.GroupType) {
			response.Groups = append(response.Groups, listed)
		}
	})
	if err != nil {
		return &kmsg.ListGroupsResponse{ErrorCode: groupCodes.of(err)}
	}
	return response
}

func (c *conn) deleteGroups(ctx context.Context, request *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	response := kmsg.NewPtrDeleteGroupsResponse()
	for _, name := range distinct(request.Groups) {
		g, err := c.coordinateUnshared("group deleted", name)
		if err == nil {
			err = g.Delete(ctx)
		}
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: groupCodes.of(err)})
	}
	return response
}

// coordinateUnshared returns a group for an operator's change, unless members of another protocol use its cursors.
func (c *conn) coordinateUnshared(change, name string) (*broker.Coordinated, error) {
	if err := c.mayManage(change, auth.Group(name)); err != nil {
		return nil, err
	}
	g, err := c.session.Coordinate(name)
	if err == nil && c.hasOtherMembers(name) {
		return nil, group.ErrNotEmpty
	}
	return g, err
}

func (c *conn) hasOtherMembers(name string) bool {
	return slices.ContainsFunc(c.server.options.Presence.Members(name), func(m presence.Member) bool { return !m.Broadcast })
}
