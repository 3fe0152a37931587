package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

func (s *service) ListGroups(ctx context.Context, request *pb.ListGroupsRequest) (*pb.ListGroupsResponse, error) {
	if err := sessionOf(ctx).Sync(ctx); err != nil {
		return nil, err
	}
	matches := nameMatcher(request.GetPage())
	groups := slices.DeleteFunc(sessionOf(ctx).Groups(), func(group *catalog.Group) bool {
		_, subscribes := group.Subscriptions[request.GetTopic()]
		return !matches(group.Name) || request.GetTopic() != "" && !subscribes
	})
	response := &pb.ListGroupsResponse{Total: uint32(len(groups))}
	if !request.GetByLag() {
		groups = pageOf(groups, request.GetPage())
	}
	for _, group := range groups {
		detail, err := s.describeGroup(ctx, group)
		if errors.Is(err, broker.ErrNoGroup) {
			continue // deleted since the list was taken
		} else if err != nil {
			return nil, err
		}
		response.Groups = append(response.Groups, detail.GetGroup())
	}
	if request.GetByLag() {
		slices.SortStableFunc(response.Groups, func(a, b *pb.Group) int { return cmp.Compare(b.GetLag(), a.GetLag()) })
		response.Groups = pageOf(response.Groups, request.GetPage())
	}
	return response, nil
}

func (s *service) GetGroup(ctx context.Context, request *pb.GetGroupRequest) (*pb.GetGroupResponse, error) {
	group, err := currentGroup(ctx, request.GetName())
	if err != nil {
		return nil, err
	}
	return s.describeGroup(ctx, group)
}

func (s *service) CreateGroup(ctx context.Context, request *pb.CreateGroupRequest) (*pb.CreateGroupResponse, error) {
	if _, err := currentGroup(ctx, request.GetName()); err == nil {
		return nil, fmt.Errorf("group %q: %w", request.GetName(), broker.ErrExists)
	} else if !errors.Is(err, broker.ErrNoGroup) {
		return nil, err
	}
	settings := request.GetSettings()
	group, err := sessionOf(ctx).PutGroup(ctx, broker.GroupSpec{
		Name: request.GetName(), StrictLast: settings.GetStrictLast(), Paused: settings.GetPaused(), Attributes: attributeEdit(settings).Set,
	})
	if err != nil {
		return nil, err
	}
	detail, err := s.describeGroup(ctx, group)
	return &pb.CreateGroupResponse{Group: detail.GetGroup()}, err
}

func (s *service) UpdateGroup(ctx context.Context, request *pb.UpdateGroupRequest) (*pb.UpdateGroupResponse, error) {
	group, err := currentGroup(ctx, request.GetName())
	if settings := request.GetSettings(); err == nil && settings != nil {
		group, err = sessionOf(ctx).EditGroup(ctx, group, broker.GroupEdit{
			StrictLast: settings.StrictLast, Paused: settings.Paused, Attributes: attributeEdit(settings),
		})
	}
	if err == nil && request.GetUnban() != "" {
		group, err = sessionOf(ctx).SetBan(ctx, group, request.GetUnban(), false)
	}
	if err != nil {
		return nil, err
	}
	detail, err := s.describeGroup(ctx, group)
	return &pb.UpdateGroupResponse{Group: detail.GetGroup()}, err
}

func attributeEdit(settings *pb.GroupSettings) broker.AttributeEdit {
	edit := broker.AttributeEdit{Set: map[string]string{}}
	put := func(name, value, none string) {
		if value == none {
			edit.Removed = append(edit.Removed, name)
		} else {
			edit.Set[name] = value
		}
	}
	if settings != nil && settings.RetryMax != nil {
		put(broker.MaxRetriesAttribute, fmt.Sprint(settings.GetRetryMax()), "-1")
	}
	if settings != nil && settings.RetryDelays != nil {
		put(broker.RetryDelaysAttribute, settings.GetRetryDelays(), "")
	}
	if settings != nil && settings.Fifo != nil {
		put(broker.FIFOAttribute, fmt.Sprint(settings.GetFifo()), "false")
	}
	return edit
}

func (*service) DeleteGroup(ctx context.Context, request *pb.DeleteGroupRequest) (*pb.DeleteGroupResponse, error) {
	return &pb.DeleteGroupResponse{}, sessionOf(ctx).DeleteGroup(ctx, request.GetName())
}

// currentGroup sees every change that any node has acknowledged.
func currentGroup(ctx context.Context, name string) (*catalog.Group, error) {
	if err := sessionOf(ctx).Sync(ctx); err != nil {
		return nil, err
	}
	return sessionOf(ctx).Group(name)
}

func (s *service) describeGroup(ctx context.Context, group *catalog.Group) (*pb.GetGroupResponse, error) {
	progress, err := sessionOf(ctx).Progress(ctx, group)
	if err != nil {
		return nil, err
	}
	membership, err := sessionOf(ctx).Membership(ctx, group)
	if err != nil {
		return nil, err
	}
	members := append(s.describeMembers(group.Name), describeMembership(membership)...)
	pause := sessionOf(ctx).PauseOf(group)
	detail := &pb.GetGroupResponse{Members: members, Group: &pb.Group{
		Name:          group.Name,
		StrictLast:    group.StrictLast,
		Fifo:          broker.IsFIFO(group),
		Paused:        pause != nil,
		Pause:         describePause(pause),
		Topics:        slices.Sorted(maps.Keys(group.Subscriptions)),
		CreatedAt:     timestamp(group.CreatedAtMs),
		MemberCount:   int32(len(members)),
		Disagreements: s.describeDisagreements(group.Name),
		Lost:          map[string]int64{},
	}}
	if policy, err := broker.ParseRetryPolicy(group.Attributes); err == nil && policy.Max >= 0 {
		detail.Group.RetryMax = new(int32(policy.Max))
	}
	if delays, set := group.Attributes[broker.RetryDelaysAttribute]; set {
		detail.Group.RetryDelays = &delays
	}
	var oldest time.Duration
	for _, queue := range progress {
		var age time.Duration
		if queue.Lag > 0 && queue.OldestUnreadAtMs > 0 {
			age = max(0, time.Since(time.UnixMilli(queue.OldestUnreadAtMs))).Truncate(time.Millisecond)
		}
		oldest, detail.Group.Leased = max(oldest, age), detail.Group.Leased+queue.Leased
		if detail.Group.Lag += queue.Lag; queue.Lost > 0 {
			detail.Group.Lost[queue.Queue.Topic.Name] += queue.Lost
		}
		detail.Queues = append(detail.Queues, &pb.QueueProgress{
			Topic: queue.Queue.Topic.Name, Queue: int32(queue.Queue.Number),
			Start: queue.Start, End: queue.End, Cursor: cursorOffset(queue.Cursor),
			Lag: queue.Lag, LagAge: durationpb.New(age), Lost: queue.Lost, Leased: queue.Leased,
		})
	}
	detail.Group.LagAge = durationpb.New(oldest)
	return detail, nil
}

func (s *service) describeMembers(group string) []*pb.Member {
	var members []*pb.Member
	for _, member := range s.presence.Members(group) {
		members = append(members, &pb.Member{
			ClientId: text(member.ClientID), Address: member.Remote, Protocol: member.Protocol,
			Language: text(member.Language), Version: text(member.Version),
			Broadcast: member.Broadcast, Standby: member.Standby, Subscriptions: textMap(member.Subscriptions),
		})
	}
	return members
}

func (s *service) describeDisagreements(group string) (all []*pb.Disagreement) {
	for _, found := range s.presence.Disagreements(group) {
		described := &pb.Disagreement{Topic: text(found.Topic), Unsubscribed: textList(found.Unsubscribed)}
		for _, choice := range found.Choices {
			described.Choices = append(described.Choices, &pb.FilterChoice{
				Kind: text(choice.Kind), Expression: text(choice.Expression), Members: textList(choice.Members),
				CountsUntil: timestamp(choice.LingersUntil.UnixMilli()),
			})
		}
		all = append(all, described)
	}
	return all
}

func cursorOffset(cursor broker.Cursor) *int64 {
	if !cursor.Exists {
		return nil
	}
	return &cursor.Offset
}
