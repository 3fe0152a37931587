package admin

import (
	"context"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
)

func (s *service) AddDeadLetter(ctx context.Context, request *pb.AddDeadLetterRequest) (*pb.AddDeadLetterResponse, error) {
	subject, err := s.findReader(ctx, request.GetName(), request.GetVhost())
	if err != nil {
		return nil, err
	}
	at := broker.Position{Queue: broker.Queue{Topic: subject.Work, Number: int(request.GetQueue())}, Offset: request.GetOffset()}
	if subject.Work == nil && request.GetTopic() == "" {
		return nil, invalid("give the topic that the message is in")
	} else if subject.Work == nil {
		if at.Queue.Topic, err = sessionOf(ctx).Topic(request.GetTopic()); err != nil {
			return nil, err
		}
	}
	response := &pb.AddDeadLetterResponse{Applied: !request.GetPreview()}
	if sample, err := sessionOf(ctx).SampleAt(ctx, at.Queue, at.Offset); err == nil { // GiveUp tells of what matters
		response.Message = describeSample(sample)
	}
	return response, sessionOf(ctx).GiveUp(ctx, subject.Reader, at, request.GetPreview())
}
