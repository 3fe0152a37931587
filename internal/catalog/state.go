package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
)

type state struct {
	mu          sync.RWMutex
	topics      map[string]*Topic
	groups      map[string]*Group
	slots       map[uint32]queuePlace
	lastQueueID message.QueueID
	lastGroupID message.GroupID
	tombstones  *catalogpb.Tombstones
	shardLoad   map[ShardID]int // queues
	// nodeAttributes is by node number. An edit replaces its entry.
	nodeAttributes map[uint32]*catalogpb.NodeAttributes

	limits atomic.Pointer[Limits]
	routes Routes
	values values
	users  atomic.Pointer[Users]
	audit  auditLog

	layout        atomic.Pointer[catalogpb.Layout]
	layoutChanged func()
	// topicsRevision is not replicated. It starts anywhere, so that a restored state differs from the last.
	topicsRevision atomic.Uint64
	revision       atomic.Uint64 // likewise, for every command

	// Since the last seal.
	changedTopics, changedGroups, changedUsers map[string]struct{}
}

type queuePlace struct {
	topic  string
	number int
}

func slotOf(id message.QueueID) uint32 { return uint32(id) & (1<<SlotBits - 1) }

// Apply implements replica.Machine.
func (s *state) Apply(at replica.Stamp, encoded []byte) (Refusal, error) {
	var command catalogpb.Command
	if err := proto.Unmarshal(encoded, &command); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if audit := command.GetAudit(); audit != nil { // it changes nothing that is cached by the revision
		s.audit.add(audit.Entries)
		return "", nil
	}
	s.revision.Add(1)
	switch kind := command.Kind.(type) {
	case *catalogpb.Command_PutTopic:
		return s.putTopic(kind.PutTopic, at.TimeMs), nil
	case *catalogpb.Command_DeleteTopic:
		return s.deleteTopic(kind.DeleteTopic), nil
	case *catalogpb.Command_PutGroup:
		return s.changeGroup(kind.PutGroup.Name, at.TimeMs, func(g *Group) Refusal {
			g.set(kind.PutGroup.Settings)
			return ""
		}), nil
	case *catalogpb.Command_Subscribe:
		return s.changeGroup(kind.Subscribe.Group, at.TimeMs, func(g *Group) Refusal {
			return g.subscribe(kind.Subscribe.Topics, at.TimeMs)
		}), nil
	case *catalogpb.Command_Resubscribe:
		return s.resubscribe(kind.Resubscribe, at.TimeMs), nil
	case *catalogpb.Command_EditGroup:
		return s.editGroup(kind.EditGroup, at.TimeMs), nil
	case *catalogpb.Command_EditNode:
		s.editNode(kind.EditNode)
		return "", nil
	case *catalogpb.Command_EditLimit:
		return s.editLimit(kind.EditLimit), nil
	case *catalogpb.Command_SetValue:
		return s.values.set(kind.SetValue), nil
	case *catalogpb.Command_PutUser:
		return s.putUser(kind.PutUser), nil
	case *catalogpb.Command_AddRoute:
		return s.addRoute(kind.AddRoute, at.TimeMs), nil
	case *catalogpb.Command_RemoveRoute:
		return s.removeRoute(kind.RemoveRoute), nil
	case *catalogpb.Command_MarkBound:
		return s.routes.markBound(kind.MarkBound), nil
	case *catalogpb.Command_DeleteGroup:
		return s.deleteGroup(kind.DeleteGroup), nil
	case *catalogpb.Command_ConfirmDropped:
		s.tombstones.Queues = without(s.tombstones.Queues, kind.ConfirmDropped.Queues)
		s.tombstones.Groups = without(s.tombstones.Groups, kind.ConfirmDropped.Groups)
		return "", nil
	case *catalogpb.Command_SetLayout:
		if kind.SetLayout.Revision != s.layout.Load().Revision+1 {
			return ErrStale, nil
		}
		numberNodes(kind.SetLayout)
		s.setLayout(kind.SetLayout)
		return "", nil
	default:
		return "", fmt.Errorf("an unknown catalog command: %w", disk.ErrNewerFormat)
	}
}

func (t *Topic) set(settings *catalogpb.TopicSettings) {
	t.ReadQueues, t.WriteQueues = int(settings.GetReadQueues()), int(settings.GetWriteQueues())
	t.Readable, t.Writable, t.Attributes = settings.GetReadable(), settings.GetWritable(), settings.GetAttributes()
	t.MaxRecordBytes, _ = strconv.Atoi(t.Attributes[MaxRecordBytesAttribute]) // the broker has checked it
	t.AppendTime, t.Work = t.Attributes[TimestampTypeAttribute] == LogAppendTime, settings.GetWork()
	compacts, expires, _ := ParseCleanupPolicy(t.Attributes[CleanupPolicyAttribute])
	t.compacts, t.onlyCompacts = compacts && t.Work == nil, !expires
}

func (g *Group) set(settings *catalogpb.GroupSettings) {
	g.StrictLast, g.Attributes = settings.GetStrictLast(), settings.GetAttributes()
	if g.pause = nil; settings.GetPaused() {
		g.pause = cmp.Or(settings.GetPause(), &catalogpb.Pause{})
	}
}

func (s *state) setLayout(layout *catalogpb.Layout) {
	s.layout.Store(layout)
	s.layoutChanged()
}

func (s *state) putTopic(command *catalogpb.PutTopic, nowMs int64) Refusal {
	topic := &Topic{Name: command.Name, CreatedAtMs: nowMs}
	old := s.topics[command.Name]
	if read := command.OnlyIfSettings; read != nil && (old == nil || uint64(old.Queues[0]) != command.OnlyIfId || !proto.Equal(read, old.Settings())) {
		return ErrChanged
	} else if old != nil && command.OnlyIfAbsent {
		return ErrExists
	} else if old != nil {
		topic.CreatedAtMs, topic.Assignments = old.CreatedAtMs, maps.Clone(old.Assignments)
		for number, id := range old.Queues {
			topic.addQueue(id, old.Shards[number])
		}
	}
	topic.set(command.Settings)
	wanted := max(topic.ReadQueues, topic.WriteQueues)
	if len(s.slots)+wanted-len(topic.Queues) > MaxQueues {
		return ErrTooManyQueues
	}
	if old != nil {
		topic.GrownAtMs, topic.Work = old.grown(wanted, nowMs), old.Work
	}
	for len(topic.Queues) < wanted {
		s.lastQueueID++
		if _, taken := s.slots[slotOf(s.lastQueueID)]; !taken {
			s.place(topic, s.lastQueueID, s.shardForNext(topic, command.Assignments))
		}
	}
	s.topics[topic.Name], s.changedTopics[topic.Name] = topic, struct{}{}
	s.topicsRevision.Add(1)
	return ""
}

// grown returns GrownAtMs for when the topic offers so many queues. One that was closed is new again.
func (t *Topic) grown(offered int, nowMs int64) map[uint32]int64 {
	before := max(t.ReadQueues, t.WriteQueues)
	if offered <= before {
		return t.GrownAtMs
	}
	grown := map[uint32]int64{}
	maps.Copy(grown, t.GrownAtMs)
	grown[uint32(before)] = nowMs
	return grown
}

// shardForNext records the assignment of a topic's next queue, if it has one.
func (s *state) shardForNext(topic *Topic, assignments map[uint32]*catalogpb.Assignment) ShardID {
	number := uint32(len(topic.Queues))
	assigned := assignments[number]
	if assigned == nil {
		return s.chooseShard(topic)
	} else if topic.Assignments == nil {
		topic.Assignments = map[uint32]*catalogpb.Assignment{}
	}
	topic.Assignments[number] = assigned
	return ShardID(assigned.Shard) // the broker found it in the layout, which never loses a shard
}

func (s *state) deleteTopic(command *catalogpb.Delete) Refusal {
	topic := s.topics[command.Name]
	if topic == nil || uint64(topic.Queues[0]) != command.Id {
		return ErrNotFound
	}
	for number, id := range topic.Queues {
		delete(s.slots, slotOf(id))
		s.shardLoad[topic.Shards[number]]--
		s.tombstones.Queues = append(s.tombstones.Queues, uint64(id))
	}
	delete(s.topics, topic.Name)
	s.setLimit(Subject{TopicSubject, topic.Name}, Limit{})
	s.topicsRevision.Add(1)
	s.changedTopics[topic.Name] = struct{}{}
	s.removeUsersOf(topic.Name)
	return ""
}

// changeGroup edits a copy of a group, which it creates if there is none.
func (s *state) changeGroup(name string, nowMs int64, edit func(*Group) Refusal) Refusal {
	group := Group{ID: s.lastGroupID + 1, Name: name, Shard: s.shardForGroup(name), CreatedAtMs: nowMs}
	if old := s.groups[name]; old != nil {
		group = *old
	} else if len(s.groups) >= MaxGroups {
		return ErrTooManyGroups
	}
	if refusal := edit(&group); refusal != "" {
		return refusal
	}
	s.lastGroupID = max(s.lastGroupID, group.ID)
	s.groups[name], s.changedGroups[name] = &group, struct{}{}
	return ""
}

func (g *Group) subscribe(topics []string, nowMs int64) Refusal {
	subscriptions := make(map[string]int64, len(g.Subscriptions)+len(topics))
	for _, topic := range topics {
		subscriptions[topic] = nowMs
	}
	maps.Copy(subscriptions, g.Subscriptions)
	if len(subscriptions) > MaxSubscriptions {
		return ErrTooManySubscriptions
	}
	g.Subscriptions = subscriptions
	return ""
}

func (s *state) resubscribe(command *catalogpb.Resubscribe, nowMs int64) Refusal {
	if group := s.groups[command.Group]; group == nil || uint64(group.ID) != command.Id {
		return ""
	}
	return s.changeGroup(command.Group, nowMs, func(g *Group) Refusal {
		if refusal := g.subscribe(command.Added, nowMs); refusal != "" {
			return refusal
		}
		for _, topic := range command.Removed {
			delete(g.Subscriptions, topic) // subscribe has made a copy
		}
		return ""
	})
}

func (s *state) deleteGroup(command *catalogpb.Delete) Refusal {
	group := s.groups[command.Name]
	if group == nil || uint64(group.ID) != command.Id {
		return ErrNotFound
	}
	s.tombstones.Groups = append(s.tombstones.Groups, command.Id)
	delete(s.groups, group.Name)
	s.changedGroups[group.Name] = struct{}{}
	return ""
}

// without sorts gone.
func without(ids, gone []uint64) []uint64 {
	slices.Sort(gone)
	return slices.DeleteFunc(ids, func(id uint64) bool {
		_, found := slices.BinarySearch(gone, id)
		return found
	})
}
