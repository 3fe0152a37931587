package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/message"
)

const (
	// MaxQueuesPerTopic is the limit on a topic's queues.
	MaxQueuesPerTopic = 10_000
	// DefaultQueues is how many a topic gets when nobody says.
	DefaultQueues = 4
)

// Queue is one queue of a topic.
type Queue struct {
	Topic  *catalog.Topic
	Number int
}

// ID is valid only if Number is within the topic's queues.
func (q Queue) ID() message.QueueID { return q.Topic.Queues[q.Number] }

func (q Queue) shard() catalog.ShardID { return q.Topic.Shards[q.Number] }

// Lane is valid only if Number is within the topic's queues.
func (q Queue) Lane() int { return q.shard().Lane() }

func (q Queue) check() error {
	if q.Number < 0 || q.Number >= len(q.Topic.Queues) {
		return fmt.Errorf("%w: topic %q has queues 0 to %d, not %d", ErrNoQueue, q.Topic.Name, len(q.Topic.Queues)-1, q.Number)
	}
	return nil
}

func (q Queue) checkReadable() error {
	if q.Topic.Work != nil {
		return fmt.Errorf("%w: topic %q is an AMQP queue's, which only AMQP's consumers read", ErrDenied, q.Topic.Name)
	} else if !q.Topic.Readable {
		return fmt.Errorf("%w: topic %q is not readable", ErrDenied, q.Topic.Name)
	}
	return q.check()
}

// isSearchable reports whether an operator may look up a topic's messages by key, and see its holds.
func isSearchable(t *catalog.Topic) bool { return t.Readable || t.Work != nil }

// PickQueue chooses where to send: always the same queue for one key, and each
// queue in turn for none.
func PickQueue(t *catalog.Topic, key string) Queue {
	if key == "" {
		return Queue{t, int(turns[int(t.Queues[0])%len(turns)].Add(1) % uint32(t.WriteQueues))}
	}
	return Queue{t, int(xxhash.Sum64String(key) % uint64(t.WriteQueues))}
}

// turns has many counters, so that topics that are sent to alternately do not take
// every second turn each.
var turns [1021]atomic.Uint32

// TopicSpec is a topic's settings.
type TopicSpec struct {
	Name                    string
	ReadQueues, WriteQueues int
	Readable, Writable      bool
	Attributes              map[string]string
	// Assignments is filled by AssignQueues. Other new queues go where there is most room.
	Assignments map[uint32]*catalogpb.Assignment
}

// NewTopicSpec describes a topic that can be read and written.
func NewTopicSpec(name string, queues int) TopicSpec {
	return TopicSpec{Name: name, ReadQueues: queues, WriteQueues: queues, Readable: true, Writable: true, Attributes: map[string]string{}}
}

// SpecOf returns a copy of a topic's settings.
func SpecOf(t *catalog.Topic) TopicSpec {
	spec := TopicSpec{t.Name, t.ReadQueues, t.WriteQueues, t.Readable, t.Writable, map[string]string{}, nil}
	maps.Copy(spec.Attributes, t.Attributes)
	return spec
}

// Check returns why a topic cannot have these settings.
func (spec *TopicSpec) Check() error {
	if spec.Name == OffsetsTopicName {
		return fmt.Errorf("%w topic name %q: it is reserved for Kafka's clients; choose another", ErrInvalid, spec.Name)
	}
	if text, set := spec.Attributes[catalog.MaxRecordBytesAttribute]; set {
		if bytes, err := strconv.ParseInt(text, 10, 32); err != nil || bytes < 1 {
			return fmt.Errorf("%w %s %.100q: give a number of bytes above 0", ErrInvalid, catalog.MaxRecordBytesAttribute, text)
		}
	}
	if text, set := spec.Attributes[catalog.TimestampTypeAttribute]; set && text != catalog.CreateTime && text != catalog.LogAppendTime {
		return fmt.Errorf("%w %s %.100q: give %s or %s", ErrInvalid, catalog.TimestampTypeAttribute, text, catalog.CreateTime, catalog.LogAppendTime)
	}
	for _, count := range []int{spec.ReadQueues, spec.WriteQueues} {
		if count < 1 || count > MaxQueuesPerTopic {
			return fmt.Errorf("%w queue count %d: a topic has 1 to %d queues", ErrInvalid, count, MaxQueuesPerTopic)
		}
	}
	return errors.Join(checkTopicName(spec.Name), checkAttributes(spec.Attributes), checkDedupWindow(spec), checkCompaction(spec), checkRetention(spec.Attributes))
}

// Topic looks a topic up. Before it says that there is none, it makes sure that this
// node has not just missed the topic's creation, which on a cluster takes a round trip.
func (s *Session) Topic(name string) (*catalog.Topic, error) {
	if topic := s.KnownTopic(name); topic != nil {
		return topic, nil
	} else if err := s.May(auth.See, auth.Topic(name)); err != nil {
		return nil, err
	}
	return lookUp(s.b, ErrNoTopic, name, (*catalog.Catalog).Topic)
}

func lookUp[T any](b *Broker, absent error, name string, find func(*catalog.Catalog, string) *T) (*T, error) {
	if found := find(b.catalog, name); found != nil {
		return found, nil
	}
	if err := b.cluster.Sync(context.Background()); err != nil {
		return nil, err
	}
	if found := find(b.catalog, name); found != nil {
		return found, nil
	}
	return nil, notFound(absent, name)
}

// Topics lists all topics by name.
func (s *Session) Topics() []*catalog.Topic {
	return visible(s, auth.See, s.b.catalog.Topics(), topicResource)
}

// CreateTopic returns ErrExists, with the topic, if there is one of that name.
func (s *Session) CreateTopic(ctx context.Context, spec TopicSpec) (*catalog.Topic, error) {
	if err := s.mayChange("topic set", auth.Manage, auth.Topic(spec.Name)); err != nil {
		return nil, err
	}
	return s.putTopic(ctx, spec, nil)
}

// ChangeTopic has edit change a topic's present settings. If someone else changes the
// topic meanwhile, edit runs again on the outcome, so that neither change is lost.
func (s *Session) ChangeTopic(ctx context.Context, name string, edit func(*TopicSpec) error) (*catalog.Topic, error) {
	return s.CreateOrChangeTopic(ctx, name, func(old *catalog.Topic, spec *TopicSpec) error {
		if old == nil {
			return notFound(ErrNoTopic, name)
		}
		return edit(spec)
	})
}

// CreateOrChangeTopic is like ChangeTopic, but gives edit a nil topic and default
// settings if there is none.
func (s *Session) CreateOrChangeTopic(ctx context.Context, name string, edit func(old *catalog.Topic, spec *TopicSpec) error) (*catalog.Topic, error) {
	if err := s.mayChange("topic set", auth.Manage, auth.Topic(name)); err != nil {
		return nil, err
	}
	for { // each repeat means that another change was made, and ctx ends it
		if err := s.Sync(ctx); err != nil {
			return nil, err
		}
		old, spec := s.b.catalog.Topic(name), NewTopicSpec(name, DefaultQueues)
		if old != nil {
			spec = SpecOf(old)
		}
		if err := edit(old, &spec); err != nil {
			return nil, err
		}
		if topic, err := s.putTopic(ctx, spec, old); !errors.Is(err, catalog.ErrChanged) && !errors.Is(err, ErrExists) {
			return topic, err
		}
	}
}

// putTopic takes effect only if the topic is still as old, which is nil for none.
func (s *Session) putTopic(ctx context.Context, spec TopicSpec, old *catalog.Topic) (*catalog.Topic, error) {
	if err := errors.Join(spec.Check(), checkQueueTopic(&spec, old)); err != nil {
		return nil, err
	}
	put := &catalogpb.PutTopic{Name: spec.Name, OnlyIfAbsent: old == nil, Assignments: spec.Assignments, Settings: &catalogpb.TopicSettings{
		ReadQueues: uint32(spec.ReadQueues), WriteQueues: uint32(spec.WriteQueues),
		Readable: spec.Readable, Writable: spec.Writable, Attributes: spec.Attributes,
	}}
	if old != nil {
		put.OnlyIfSettings, put.OnlyIfId = old.Settings(), uint64(old.Queues[0])
	}
	err := s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_PutTopic{PutTopic: put}})
	if err != nil && !errors.Is(err, ErrExists) {
		if err = fmt.Errorf("topic %q: %w", spec.Name, err); errors.Is(err, catalog.ErrChanged) { // it is tried again
			return nil, err
		}
		return nil, s.Audited(err, "topic set", "topic", spec.Name)
	}
	topic, deleted := s.Topic(spec.Name)
	if deleted != nil {
		return nil, deleted
	} else if err != nil {
		return topic, fmt.Errorf("topic %q: %w", spec.Name, err)
	}
	s.logChange("topic set", "topic", spec.Name, "queues", len(topic.Queues))
	return topic, nil
}

// TopicForSend looks a topic up, and creates it for one who may write to it, if that is allowed. queues may be 0.
func (s *Session) TopicForSend(ctx context.Context, name string, queues int) (*catalog.Topic, error) {
	topic, err := s.Topic(name)
	if errors.Is(err, ErrDenied) { // with the remedy that a sender needs
		return nil, cmp.Or(s.May(auth.Write, auth.Topic(name)), err)
	} else if !errors.Is(err, ErrNoTopic) || !s.b.opts.AutoCreateTopics || IsQueueTopic(name) {
		return topic, err
	}
	if !s.allows(auth.Write|auth.Manage, auth.Topic(name)) {
		return nil, err
	} else if topic, err = s.putTopic(ctx, NewTopicSpec(name, cmp.Or(queues, DefaultQueues)), nil); errors.Is(err, ErrExists) {
		return topic, nil
	}
	return topic, err
}

// DeleteTopic removes a topic with its messages and every group's place in it.
func (s *Session) DeleteTopic(ctx context.Context, name string) error {
	if err := s.mayChange("topic deleted", auth.Manage, auth.Topic(name)); err != nil {
		return err
	}
	if err := s.Sync(ctx); err != nil {
		return err
	}
	topic, err := s.Topic(name)
	if err != nil {
		return err
	}
	return s.DeleteKnownTopic(ctx, topic)
}

// DeleteKnownTopic is like DeleteTopic, but spares a later topic of the same name.
func (s *Session) DeleteKnownTopic(ctx context.Context, topic *catalog.Topic) error {
	if err := s.mayChange("topic deleted", auth.Manage, auth.Topic(topic.Name)); err != nil {
		return err
	}
	err := s.b.changeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_DeleteTopic{
		DeleteTopic: &catalogpb.Delete{Name: topic.Name, Id: uint64(topic.Queues[0])},
	}})
	return s.finishDelete(ctx, err, ErrNoTopic, "topic", topic.Name)
}

func (s *Session) finishDelete(ctx context.Context, err, absent error, kind, name string) error {
	if errors.Is(err, catalog.ErrNotFound) {
		return notFound(absent, name)
	} else if s.Audited(err, kind+" deleted", kind, name) != nil {
		return err
	}
	if err := s.b.dropDeleted(ctx); err != nil {
		// The name is gone for good, and upkeep repeats the rest.
		s.b.opts.Logger.Warn("deleted data is not dropped yet", kind, name, "error", err)
	}
	return nil
}

func (b *Broker) changeCatalog(ctx context.Context, command *catalogpb.Command) error {
	switch err := b.cluster.ChangeCatalog(ctx, command); {
	case errors.Is(err, catalog.ErrTooManyQueues), errors.Is(err, catalog.ErrTooManyGroups), errors.Is(err, catalog.ErrTooManySubscriptions):
		return fmt.Errorf("%w: %w", ErrDenied, err)
	default:
		return err
	}
}

// Sync returns once lookups show every change to topics and groups that any node has
// acknowledged. Without it they can be a moment behind.
func (s *Session) Sync(ctx context.Context) error {
	if err := s.LoggedIn(); err != nil {
		return err
	}
	return s.b.cluster.Sync(ctx)
}
