package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

func (s *service) ListTopics(ctx context.Context, request *pb.ListTopicsRequest) (*pb.ListTopicsResponse, error) {
	if err := sessionOf(ctx).Sync(ctx); err != nil {
		return nil, err
	}
	matches := nameMatcher(request.GetPage())
	topics := slices.DeleteFunc(sessionOf(ctx).Topics(), func(topic *catalog.Topic) bool {
		return !matches(topic.Name) || request.GetOrdinary() && !s.isOrdinary(topic)
	})
	response := &pb.ListTopicsResponse{Total: uint32(len(topics))}
	counting, cancel := context.WithTimeout(ctx, contentsTimeout)
	defer cancel()
	confirmed := broker.Confirmed{}
	for _, topic := range pageOf(topics, request.GetPage()) {
		described := s.describeTopic(topic)
		if response.Topics = append(response.Topics, described); request.GetContents() && counting.Err() == nil {
			described.Contents = contentsOf(counting, topic, confirmed)
		}
	}
	return response, nil
}

func (s *service) GetTopic(ctx context.Context, request *pb.GetTopicRequest) (*pb.GetTopicResponse, error) {
	session := sessionOf(ctx)
	topic, err := currentTopic(ctx, request.GetName())
	if err != nil {
		return nil, err
	}
	response := &pb.GetTopicResponse{Topic: s.describeTopic(topic)}
	for number := range topic.Queues {
		status, err := session.Status(ctx, broker.Queue{Topic: topic, Number: number})
		if err != nil {
			return nil, err
		}
		response.Queues = append(response.Queues, &pb.QueueStatus{
			Queue: int32(number), Shard: int32(topic.Shards[number]),
			Start: status.Start, End: status.End, LastStoredAt: timestamp(status.LastStoredAtMs),
		})
	}
	return response, nil
}

func (s *service) CreateTopic(ctx context.Context, request *pb.CreateTopicRequest) (*pb.CreateTopicResponse, error) {
	spec := broker.NewTopicSpec(request.GetName(), broker.DefaultQueues)
	topic, err := sessionOf(ctx).CreateTopic(ctx, withTopicSettings(spec, request.GetSettings()))
	if err != nil {
		return nil, err
	}
	return &pb.CreateTopicResponse{Topic: s.describeTopic(topic)}, nil
}

func (s *service) UpdateTopic(ctx context.Context, request *pb.UpdateTopicRequest) (*pb.UpdateTopicResponse, error) {
	topic, err := sessionOf(ctx).ChangeTopic(ctx, request.GetName(), func(spec *broker.TopicSpec) error {
		*spec = withTopicSettings(*spec, request.GetSettings())
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &pb.UpdateTopicResponse{Topic: s.describeTopic(topic)}, nil
}

func (*service) DeleteTopic(ctx context.Context, request *pb.DeleteTopicRequest) (*pb.DeleteTopicResponse, error) {
	return &pb.DeleteTopicResponse{}, sessionOf(ctx).DeleteTopic(ctx, request.GetName())
}

// currentTopic sees every change that any node has acknowledged.
func currentTopic(ctx context.Context, name string) (*catalog.Topic, error) {
	if err := sessionOf(ctx).Sync(ctx); err != nil {
		return nil, err
	}
	return sessionOf(ctx).Topic(name)
}

func withTopicSettings(spec broker.TopicSpec, settings *pb.TopicSettings) broker.TopicSpec {
	if settings == nil {
		return spec
	}
	if settings.ReadQueues != nil {
		spec.ReadQueues = int(settings.GetReadQueues())
	}
	if settings.WriteQueues != nil {
		spec.WriteQueues = int(settings.GetWriteQueues())
	}
	override(&spec.Readable, settings.Readable)
	override(&spec.Writable, settings.Writable)
	attributes := map[string]string{}
	maps.Copy(attributes, spec.Attributes)
	for name, value := range settings.GetAttributes() {
		if attributes[name] = value; value == "" {
			delete(attributes, name)
		}
	}
	spec.Attributes = attributes
	return spec
}

func (s *service) describeTopic(topic *catalog.Topic) *pb.Topic {
	return &pb.Topic{
		Name:        topic.Name,
		ReadQueues:  int32(topic.ReadQueues),
		WriteQueues: int32(topic.WriteQueues),
		Readable:    topic.Readable,
		Writable:    topic.Writable,
		Attributes:  textMap(topic.Attributes),
		CreatedAt:   timestamp(topic.CreatedAtMs),
		Owner:       s.describeOwner(topic),
	}
}

func (s *service) describeOwner(topic *catalog.Topic) *pb.AmqpOwner {
	if owner := s.routing.OwnerOf(topic); owner != nil {
		return &pb.AmqpOwner{Vhost: owner.VirtualHost, Queue: owner.Queue, Exchange: owner.Exchange}
	}
	return nil
}

// resolvePositions checks that positions name distinct queues of the topic.
func resolvePositions(topic *catalog.Topic, positions ...*pb.Position) ([]broker.Position, error) {
	if len(positions) == 0 {
		return nil, invalid("give at least one position")
	}
	var resolved []broker.Position
	seen := map[int]bool{}
	for _, position := range positions {
		number := int(position.GetQueue())
		switch {
		case number < 0 || number >= len(topic.Queues):
			return nil, fmt.Errorf("topic %q: %w: %d; its queues are 0 to %d", topic.Name, broker.ErrNoQueue, number, len(topic.Queues)-1)
		case seen[number]:
			return nil, invalid("queue %d is given twice", number)
		case position.GetOffset() < 0:
			return nil, invalid("offset %d is negative", position.GetOffset())
		}
		seen[number] = true
		resolved = append(resolved, broker.Position{Queue: broker.Queue{Topic: topic, Number: number}, Offset: position.GetOffset()})
	}
	return resolved, nil
}

func describePositions(positions []broker.Position) []*pb.Position {
	described := make([]*pb.Position, len(positions))
	for i, position := range positions {
		described[i] = &pb.Position{Queue: int32(position.Queue.Number), Offset: position.Offset}
	}
	return described
}
