package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
)

type (
	fetchedTopic     = kmsg.OffsetFetchResponseGroupTopic
	fetchedPartition = kmsg.OffsetFetchResponseGroupTopicPartition
)

var noOffset = broker.Committed{Offset: -1, LeaderEpoch: -1}

// A request may name a partition or a group many times, and each answer can have 4 KiB
// of metadata. This bounds what one request is given.
const maxFetchedOffsetBytes = 32 << 20

var errTooManyOffsets = fmt.Errorf("%w: the offsets take more than 32 MiB; ask for fewer at once", kerr.InvalidRequest)

// offsetFetcher answers one request. Any node can, since it asks the queues' shards.
type offsetFetcher struct {
	*conn
	requireStable bool
	bytes         int
}

func (c *conn) offsetFetch(ctx context.Context, request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	f := &offsetFetcher{conn: c, requireStable: request.RequireStable}
	if request.Version < 8 {
		return f.answerOld(ctx, request)
	}
	response := kmsg.NewPtrOffsetFetchResponse()
	for _, wanted := range request.Groups {
		topics, err := f.fetch(ctx, wanted)
		response.Groups = append(response.Groups, kmsg.OffsetFetchResponseGroup{
			Group: wanted.Group, Topics: topics, ErrorCode: c.explainedCode(offsetFetchCodes, wanted.Group, err),
		})
	}
	return response
}

func (f *offsetFetcher) answerOld(ctx context.Context, request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	wanted := kmsg.OffsetFetchRequestGroup{Group: request.Group}
	if request.Topics != nil || request.Version < 2 {
		wanted.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, topic := range request.Topics {
		wanted.Topics = append(wanted.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	topics, err := f.fetch(ctx, wanted)
	response := &kmsg.OffsetFetchResponse{ErrorCode: f.explainedCode(offsetFetchCodes, request.Group, err)}
	if err != nil { // before version 2 only a partition can have an error
		for _, listed := range request.Topics {
			topic := fetchedTopic{Topic: listed.Topic}
			for _, number := range listed.Partitions {
				topic.Partitions = append(topic.Partitions, f.partition(number, noOffset, response.ErrorCode))
			}
			topics = append(topics, topic)
		}
	}
	for _, topic := range topics {
		answered := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answered.Partitions = append(answered.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, answered)
	}
	return response
}

func (f *offsetFetcher) partition(number int32, at broker.Committed, code int16) fetchedPartition {
	if f.bytes += 64 + len(at.Metadata); at.Unstable {
		code = kerr.UnstableOffsetCommit.Code
	}
	return fetchedPartition{Partition: number, Offset: at.Offset, LeaderEpoch: at.LeaderEpoch, Metadata: &at.Metadata, ErrorCode: code}
}

func (f *offsetFetcher) fetch(ctx context.Context, wanted kmsg.OffsetFetchRequestGroup) (topics []fetchedTopic, err error) {
	if f.bytes > maxFetchedOffsetBytes {
		return nil, errTooManyOffsets
	} else if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if orEmpty(wanted.MemberID) != "" && wanted.MemberEpoch >= 0 {
		coordinated, err := f.session.Coordinate(wanted.Group)
		if err == nil {
			err = coordinated.CheckMember(ctx, callerOf(*wanted.MemberID, nil, wanted.MemberEpoch))
		}
		if err != nil {
			return nil, err
		}
	}
	g, err := f.groupNamed(wanted.Group)
	switch {
	case err != nil && !errors.Is(err, broker.ErrNoGroup):
	case wanted.Topics != nil:
		topics, err = f.fetchListed(ctx, g, wanted.Topics)
	case g != nil:
		topics, err = f.fetchAll(ctx, g)
	default:
		err = nil
	}
	if f.bytes > maxFetchedOffsetBytes {
		return nil, errTooManyOffsets
	}
	return topics, err
}

// groupNamed is to groups what topicNamed is to topics.
func (c *conn) groupNamed(name string) (*catalog.Group, error) {
	if g := c.session.KnownGroup(name); g != nil {
		return g, nil
	} else if err := c.session.May(auth.See, auth.Group(name)); err != nil {
		return nil, err
	}
	err := c.syncCatalog()
	if g := c.session.KnownGroup(name); g != nil {
		return g, nil
	} else if err != nil {
		return nil, errors.Join(broker.ErrUnavailable, err)
	}
	return nil, fmt.Errorf("%w: %.300q", broker.ErrNoGroup, name)
}

func (f *offsetFetcher) fetchAll(ctx context.Context, g *catalog.Group) (topics []fetchedTopic, err error) {
	offsets, err := f.session.AllOffsets(ctx, g, f.requireStable)
	for _, o := range offsets {
		if topic := o.Queue.Topic; len(topics) == 0 || topics[len(topics)-1].Topic != topic.Name {
			topics = append(topics, fetchedTopic{Topic: topic.Name, TopicID: f.server.topicID(topic)})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, f.partition(int32(o.Queue.Number), o.Committed, 0))
	}
	return topics, err
}

// fetchListed answers "no offset" for a group, topic or partition that does not exist,
// but never for one that this node cannot be sure about.
func (f *offsetFetcher) fetchListed(ctx context.Context, g *catalog.Group, wanted []kmsg.OffsetFetchRequestGroupTopic) (topics []fetchedTopic, err error) {
	var offsets []*broker.Offset
	var queues []broker.Queue
	for _, listed := range wanted {
		topic, err := f.topicOfOffsets(listed.Topic, listed.TopicID)
		for _, number := range listed.Partitions {
			o := f.offsetIn(topic, err, number)
			if offsets = append(offsets, o); o.Err == nil {
				queues = append(queues, o.Queue)
			} else if errors.Is(o.Err, broker.ErrUnavailable) {
				return nil, o.Err
			}
		}
	}
	var stored map[message.QueueID]broker.Committed
	if g != nil {
		if stored, err = f.session.Offsets(ctx, g, queues, f.requireStable); err == nil {
			err = f.session.BeginAddedQueues(ctx, g, queues, stored)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, listed := range wanted {
		topic := fetchedTopic{Topic: listed.Topic, TopicID: listed.TopicID}
		for i, number := range listed.Partitions {
			at, code := noOffset, int16(0)
			if o := offsets[i]; errors.Is(o.Err, kerr.UnknownTopicID) || errors.Is(o.Err, kerr.TopicAuthorizationFailed) {
				code = commonCodes.of(o.Err)
			} else if o.Err == nil {
				if committed, exists := stored[o.Queue.ID()]; exists {
					at = committed
				}
			}
			topic.Partitions = append(topic.Partitions, f.partition(number, at, code))
		}
		offsets, topics = offsets[len(listed.Partitions):], append(topics, topic)
	}
	return topics, nil
}
