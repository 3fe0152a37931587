// Package catalog is the state machine of the cluster's layout, of the names, ids and settings
// of topics and groups, and of users and the audit log. It may import replica, commitlog, message and auth.
//
// Changes go through Submit. Every node has a replica, so lookups are local.
package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/message"
)

// Limits that apply enforces. Replicas must agree on them, so they are not settings.
const (
	MaxQueues        = 1_000_000
	MaxGroups        = 100_000
	MaxSubscriptions = 10_000 // of one group

	// SlotBits is how many low bits of its id tell a queue from all other live ones.
	SlotBits = 20
)

// Refusal is why a command changed nothing.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// The refusals.
const (
	ErrExists   Refusal = "already exists"
	ErrNotFound Refusal = "not found"
	ErrStale    Refusal = "the layout has changed meanwhile"
	ErrChanged  Refusal = "the topic has changed meanwhile"

	ErrTooManyQueues        Refusal = "the limit of 1,000,000 queues is reached; delete topics that are not in use"
	ErrTooManyGroups        Refusal = "the limit of 100,000 groups is reached; delete groups that are not in use"
	ErrTooManySubscriptions Refusal = "the limit of 10,000 topics for one group is reached; use more groups"
)

// Topic is a named set of queues. It is never modified: a change makes a new one.
type Topic struct {
	Name string
	// Queues has each queue at its number. Queues are added, and never removed.
	Queues []message.QueueID
	// Shards has each queue's shard, which never changes.
	Shards []ShardID
	// Assignments has, by number, the queues whose creator named their nodes.
	Assignments map[uint32]*catalogpb.Assignment
	// GrownAtMs has when queues were added after the topic's creation, by the first number of each lot.
	GrownAtMs map[uint32]int64
	// Lanes has the numbers of each lane's queues, ascending.
	Lanes [MaxLanes][]int
	// ReadQueues and WriteQueues are how many of them clients are told of.
	ReadQueues, WriteQueues int
	Readable, Writable      bool
	Attributes              map[string]string
	CreatedAtMs             int64
	// MaxRecordBytes is the attribute of that name, parsed. It is 0 if there is none.
	MaxRecordBytes int
	// AppendTime says that TimestampTypeAttribute is LogAppendTime.
	AppendTime bool
	// Work is nil unless the topic is a work queue.
	Work *catalogpb.WorkQueue

	compacts, onlyCompacts bool
}

// TimestampTypeAttribute says whose clock gives a message its time, in every protocol.
const (
	TimestampTypeAttribute = "message.timestamp.type"
	CreateTime             = "CreateTime"    // the producer's, which is the default
	LogAppendTime          = "LogAppendTime" // that of the node that took the send
)

// MaxRecordBytesAttribute limits a message, or a batch that is stored whole, in every protocol.
const MaxRecordBytesAttribute = "max.message.bytes"

// AddedAtMs is when a queue was added, or 0 if the topic was created with it.
func (t *Topic) AddedAtMs(number int) (latest int64) {
	for first, atMs := range t.GrownAtMs {
		if int(first) <= number {
			latest = max(latest, atMs)
		}
	}
	return latest
}

// Settings is the part of the topic that a command sets.
func (t *Topic) Settings() *catalogpb.TopicSettings {
	return &catalogpb.TopicSettings{
		ReadQueues: uint32(t.ReadQueues), WriteQueues: uint32(t.WriteQueues),
		Readable: t.Readable, Writable: t.Writable, Attributes: t.Attributes, Work: t.Work,
	}
}

// Group is a named reader. It is never modified: a change makes a new one.
type Group struct {
	ID   message.GroupID
	Name string
	// Shard holds what the group's coordinator stores, and its leader is that coordinator.
	Shard ShardID
	// StrictLast keeps "from last" from reading a young topic from its start.
	StrictLast bool
	Attributes map[string]string
	// Subscriptions has, by topic name, when the group first asked for it, in milliseconds.
	Subscriptions map[string]int64
	CreatedAtMs   int64

	pause *catalogpb.Pause
}

// PauseAt returns the pause that is in force at a time, or nil. It must not be modified.
func (g *Group) PauseAt(nowMs int64) *catalogpb.Pause {
	if untilMs := g.pause.GetUntilMs(); untilMs != 0 && untilMs <= nowMs {
		return nil
	}
	return g.pause
}

// Submit applies a command, on the leader only. The error may be a Refusal.
func (c *Catalog) Submit(ctx context.Context, command *catalogpb.Command) error {
	encoded, err := proto.Marshal(command)
	if err != nil {
		return err
	}
	var refusal Refusal
	if err = c.Replica().Do(ctx, encoded, func(r Refusal) { refusal = r }); err != nil || refusal == "" {
		return err
	}
	return refusal
}

// Layout returns the cluster's layout, which must not be modified.
func (c *Catalog) Layout() *catalogpb.Layout { return c.lookups().layout.Load() }

// Topic returns nil if there is none of that name.
func (c *Catalog) Topic(name string) *Topic {
	s := c.lookups()
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.topics[name]
}

// Group returns nil if there is none of that name.
func (c *Catalog) Group(name string) *Group {
	s := c.lookups()
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.groups[name]
}

// GroupShard is a group's shard, or the one that it would get if it were created now.
func (c *Catalog) GroupShard(name string) ShardID {
	if group := c.Group(name); group != nil {
		return group.Shard
	}
	return c.lookups().shardForGroup(name)
}

// TopicsRevision changes with every topic that does, on this node.
func (c *Catalog) TopicsRevision() uint64 { return c.lookups().topicsRevision.Load() }

// Topics lists all topics by name.
func (c *Catalog) Topics() []*Topic {
	s := c.lookups()
	s.mu.RLock()
	topics := slices.Collect(maps.Values(s.topics))
	s.mu.RUnlock()
	slices.SortFunc(topics, func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics
}

// Groups lists all groups by name.
func (c *Catalog) Groups() []*Group {
	s := c.lookups()
	s.mu.RLock()
	groups := slices.Collect(maps.Values(s.groups))
	s.mu.RUnlock()
	slices.SortFunc(groups, func(a, b *Group) int { return cmp.Compare(a.Name, b.Name) })
	return groups
}

// QueueInSlot finds the live queue whose id has the same SlotBits as id. The topic
// is nil if there is none.
func (c *Catalog) QueueInSlot(id message.QueueID) (topic *Topic, number int) {
	s := c.lookups()
	s.mu.RLock()
	defer s.mu.RUnlock()
	at := s.slots[slotOf(id)]
	return s.topics[at.topic], at.number
}

// Tombstones lists what was deleted and not yet confirmed as dropped.
func (c *Catalog) Tombstones() *catalogpb.Tombstones {
	s := c.lookups()
	s.mu.RLock()
	defer s.mu.RUnlock()
	return proto.CloneOf(s.tombstones)
}
