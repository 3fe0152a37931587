package catalog

import (
	"errors"
	"maps"
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
)

// A key in a checkpoint is one of these bytes, then a name.
const (
	keyCatalog = 'c' // CatalogState
	keyTopic   = 't' // TopicState
	keyGroup   = 'g' // GroupState
	keyRoute   = 'r' // Route, by id
	keyValue   = 'v' // Value, by namespace, a zero byte and key
	keyUser    = 'u' // User
	keyAudit   = 'a' // AuditEntry, by number
)

func key(kind byte, name string) []byte { return append([]byte{kind}, name...) }

// restore fills a new state from a checkpoint.
func (s *state) restore(saved pebble.Reader) error {
	s.topics, s.groups, s.slots = map[string]*Topic{}, map[string]*Group{}, map[uint32]queuePlace{}
	s.changedTopics, s.changedGroups = map[string]struct{}{}, map[string]struct{}{}
	s.lastQueueID, s.lastGroupID, s.tombstones = 0, 0, &catalogpb.Tombstones{}
	s.shardLoad, s.nodeAttributes = map[ShardID]int{}, map[uint32]*catalogpb.NodeAttributes{}
	s.topicsRevision.Store(rand.Uint64())
	s.revision.Store(rand.Uint64())
	s.restoreLimits(nil)
	s.routes.init(s.topics)
	s.values.init()
	s.initUsers()
	layout := &catalogpb.Layout{}
	s.layout.Store(layout)
	return errors.Join(
		replica.ScanKind(saved, keyCatalog, func(_ []byte, state *catalogpb.CatalogState) error {
			s.lastQueueID, s.lastGroupID = message.QueueID(state.LastQueueId), message.GroupID(state.LastGroupId)
			proto.Merge(s.tombstones, state.Tombstones)
			proto.Merge(layout, state.Layout)
			maps.Copy(s.nodeAttributes, state.NodeAttributes)
			s.restoreLimits(state.Limits)
			s.routes.lastID = max(s.routes.lastID, state.LastRouteId)
			return nil
		}),
		replica.ScanKind(saved, keyTopic, func(key []byte, state *catalogpb.TopicState) error {
			topic := &Topic{Name: string(key[1:]), CreatedAtMs: state.CreatedAtMs, Assignments: state.Assignments, GrownAtMs: state.GrownAtMs}
			topic.set(state.Settings)
			for number, id := range state.Queues {
				s.place(topic, message.QueueID(id), ShardID(state.Shards[number]))
			}
			s.topics[topic.Name] = topic
			return nil
		}),
		replica.ScanKind(saved, keyGroup, func(key []byte, state *catalogpb.GroupState) error {
			group := &Group{
				ID: message.GroupID(state.Id), Name: string(key[1:]), Shard: ShardID(state.Shard),
				Subscriptions: state.Subscriptions, CreatedAtMs: state.CreatedAtMs,
			}
			group.set(state.Settings)
			s.groups[group.Name] = group
			return nil
		}),
		replica.ScanKind(saved, keyRoute, s.routes.restore),
		replica.ScanKind(saved, keyValue, s.values.restore),
		replica.ScanKind(saved, keyUser, s.restoreUser),
		replica.ScanKind(saved, keyAudit, s.audit.restore),
	)
}

// Seal implements replica.Machine.
func (s *state) Seal(commitlog.SegmentID) replica.Checkpoint {
	c := &checkpoint{}
	c.changes.Put(key(keyCatalog, ""), &catalogpb.CatalogState{
		LastQueueId: uint64(s.lastQueueID), LastGroupId: uint64(s.lastGroupID), Tombstones: proto.CloneOf(s.tombstones),
		Layout: s.layout.Load(), NodeAttributes: maps.Clone(s.nodeAttributes), Limits: s.savedLimits(),
		LastRouteId: s.routes.lastID,
	})
	s.routes.save(&c.changes)
	s.values.save(&c.changes)
	s.saveUsers(&c.changes)
	s.audit.save(&c.changes)
	for name := range s.changedTopics {
		if topic := s.topics[name]; topic != nil {
			c.changes.Put(key(keyTopic, name), topic.saved())
		} else {
			c.changes.Delete(key(keyTopic, name))
		}
	}
	for name := range s.changedGroups {
		if group := s.groups[name]; group != nil {
			c.changes.Put(key(keyGroup, name), group.saved())
		} else {
			c.changes.Delete(key(keyGroup, name))
		}
	}
	clear(s.changedTopics)
	clear(s.changedGroups)
	return c
}

func (t *Topic) saved() *catalogpb.TopicState {
	state := &catalogpb.TopicState{CreatedAtMs: t.CreatedAtMs, Settings: t.Settings(), Assignments: t.Assignments, GrownAtMs: t.GrownAtMs}
	for number, id := range t.Queues {
		state.Queues, state.Shards = append(state.Queues, uint64(id)), append(state.Shards, uint32(t.Shards[number]))
	}
	return state
}

func (g *Group) saved() *catalogpb.GroupState {
	return &catalogpb.GroupState{
		Id: uint64(g.ID), Shard: uint32(g.Shard), Subscriptions: g.Subscriptions, CreatedAtMs: g.CreatedAtMs,
		Settings: &catalogpb.GroupSettings{StrictLast: g.StrictLast, Paused: g.pause != nil, Pause: g.pause, Attributes: g.Attributes},
	}
}

// checkpoint needs no segment: all of the catalog is in its keys.
type checkpoint struct{ changes replica.Changes }

func (c *checkpoint) Write(batch *pebble.Batch) ([]commitlog.SegmentID, error) {
	return nil, c.changes.Write(batch)
}

func (c *checkpoint) Written() {}
