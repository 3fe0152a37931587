package admin

import (
	"context"
	"fmt"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

func stampOf(given *pb.Stamp) (broker.Stamp, error) {
	if given != nil && (given.GetSource() == 0 || given.GetNumber() < 1) {
		return broker.Stamp{}, invalid("a stamp needs a random source, and a number from 1")
	}
	return broker.Stamp{Source: given.GetSource(), Number: given.GetNumber(), Lasting: given.GetLasting()}, nil
}

// topicID rests on queue ids never being reused.
func topicID(topic *catalog.Topic) uint64 { return uint64(topic.Queues[0]) }

func topicForSend(ctx context.Context, request *pb.SendRequest) (*catalog.Topic, error) {
	name, id := request.GetTopic(), request.GetStamp().GetTopicId()
	if id == 0 {
		return sessionOf(ctx).TopicForSend(ctx, name, 0)
	} else if topic, err := sessionOf(ctx).Topic(name); err == nil && topicID(topic) == id {
		return topic, nil
	}
	topic, err := currentTopic(ctx, name) // this node may be behind
	if err == nil && topicID(topic) != id {
		return nil, fmt.Errorf("%w: the topic %q of this send was deleted; route it again", broker.ErrNoTopic, name)
	}
	return topic, err
}

func (s *service) Void(ctx context.Context, request *pb.VoidRequest) (*pb.VoidResponse, error) {
	stamp, err := stampOf(request.GetStamp())
	if err != nil {
		return nil, err
	} else if stamp.Number == 0 {
		return nil, invalid("give the stamp to void")
	}
	topic, err := currentTopic(ctx, request.GetTopic())
	if err != nil {
		return nil, err
	}
	voided, err := sessionOf(ctx).Void(ctx, topic, stamp)
	if err != nil {
		return nil, err
	}
	response := &pb.VoidResponse{Latest: voided.Latest}
	for _, number := range voided.Stored {
		response.StoredQueues = append(response.StoredQueues, int32(number))
	}
	return response, nil
}
