package broker

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// groupHome implements group.Home for one term of the group's shard.
type groupHome struct {
	b     *Broker
	id    message.GroupID
	name  string
	shard *cluster.Shard
	term  uint64

	// These are guarded by the group's turn.
	claim, writes int64
	users         *catalog.Users
	usersRevision uint64
}

// record is nil once the group is deleted.
func (h *groupHome) record() *catalog.Group {
	if g := h.b.catalog.Group(h.name); g != nil && g.ID == h.id {
		return g
	}
	return nil
}

func (h *groupHome) Current() bool {
	leadership := h.shard.Leadership()
	return leadership.Here && leadership.Term == h.term && h.record() != nil
}

func (h *groupHome) Claim(ctx context.Context) (group.Records, error) {
	result, err := control(ctx, h.shard, &shardpb.Command{Kind: &shardpb.Command_ClaimGroup{
		ClaimGroup: &shardpb.ClaimGroup{Group: uint64(h.id), Term: h.term},
	}})
	if err != nil {
		return nil, err
	} else if h.claim = result[0]; h.claim < 0 {
		return nil, group.ErrNotCoordinator
	}
	stored := shard.GroupRecords{Group: h.id}
	if err := h.shard.Query(ctx, &stored); err != nil {
		return nil, err
	}
	if len(stored.Records) > 1 {
		// The members' partitions may be of topics that this node has not heard of yet.
		err = h.b.cluster.Sync(ctx)
	}
	return stored.Records, err
}

func (h *groupHome) Write(change group.Records, done func(error)) {
	write := &shardpb.WriteGroup{Group: uint64(h.id), Claim: h.claim, EarlierWrites: h.writes}
	for key, value := range change {
		write.Records = append(write.Records, &shardpb.GroupRecord{Key: []byte(key), Value: value})
	}
	h.writes++
	h.shard.Submit(shard.Control(&shardpb.Command{Kind: &shardpb.Command_WriteGroup{WriteGroup: write}}), func(result []int64, err error) {
		if err == nil && result[0] != 0 {
			err = group.ErrNotCoordinator
		}
		done(err)
	})
}

// Reading subscribes the group, so that retention waits for it. One that never
// committed holds nothing once its members have gone: Kafka's tools make up a group
// for each run.
func (h *groupHome) Reading(ctx context.Context, topics []string) error {
	g := h.record()
	if g == nil {
		return nil
	}
	if len(topics) > 0 {
		added := slices.DeleteFunc(slices.Clone(topics), func(name string) bool {
			return g.Subscriptions[name] != 0 || h.b.catalog.Topic(name) == nil
		})
		return h.b.resubscribe(ctx, g, added[:min(len(added), catalog.MaxSubscriptions-len(g.Subscriptions))], nil)
	}
	if cursors, err := h.b.groupCursors(ctx, g); err != nil || len(cursors) > 0 {
		return err
	}
	return h.b.resubscribe(ctx, g, nil, slices.Collect(maps.Keys(g.Subscriptions)))
}

// resubscribe changes the topics of a group that still exists.
func (b *Broker) resubscribe(ctx context.Context, g *catalog.Group, added, removed []string) error {
	if len(added)+len(removed) == 0 {
		return nil
	}
	return b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_Resubscribe{
		Resubscribe: &catalogpb.Resubscribe{Group: g.Name, Id: uint64(g.ID), Added: added, Removed: removed},
	}})
}

func (h *groupHome) Paused() bool { return h.b.pauseOf(h.record()) != nil }

func (h *groupHome) Pace(share bool) group.Pace {
	var attributes map[string]string
	if g := h.record(); g != nil {
		attributes = g.Attributes
	}
	if share {
		return SharePaceOf(attributes)
	}
	return PaceOf(attributes)
}

// Revision counts the shards too, since each is a partition of OffsetsTopic.
func (h *groupHome) Revision() uint64 {
	if users := h.b.catalog.Users(); users != h.users {
		h.users, h.usersRevision = users, h.usersRevision+1
	}
	return h.b.catalog.TopicsRevision() + h.usersRevision + uint64(len(h.b.catalog.Layout().Shards))
}

func (h *groupHome) Topic(name string) (group.Topic, bool) {
	topic := h.b.catalog.Topic(name)
	if name == OffsetsTopicName {
		topic = h.b.OffsetsTopic()
	} else if topic == nil {
		return group.Topic{}, false
	}
	return group.Topic{ID: uint64(topic.Queues[0]), Partitions: int32(max(topic.ReadQueues, topic.WriteQueues))}, true
}

func (h *groupHome) MayRead(user, topic string) bool {
	if !h.b.RequiresLogin() {
		return true
	}
	action, on := h.b.governing(auth.Read, auth.Topic(topic))
	return h.b.userNamed(user).Actions(on)&action != 0
}

// TopicNames leaves out the topics that belong to a group or an AMQP queue. OffsetsTopic cannot be read, so
// it is only for a pattern that spells it out.
func (h *groupHome) TopicNames(pattern string) (names []string) {
	if strings.Contains(pattern, OffsetsTopicName) {
		names = append(names, OffsetsTopicName)
	}
	for _, topic := range h.b.catalog.Topics() {
		if !isGroupTopic(topic.Name) && topic.Work == nil {
			names = append(names, topic.Name)
		}
	}
	return names
}
