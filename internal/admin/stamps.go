package admin

import (
	"context"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
)

func stampOf(given *pb.Stamp) (broker.Stamp, error) {
	if given != nil && (given.GetSource() == 0 || given.GetNumber() < 1) {
		return broker.Stamp{}, invalid("a stamp needs a random source, and a number from 1")
	}
	return broker.Stamp{Source: given.GetSource(), Number: given.GetNumber(), Lasting: given.GetLasting()}, nil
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
