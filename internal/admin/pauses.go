package admin

import (
	"context"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
)

func (s *service) PauseGroup(ctx context.Context, request *pb.PauseGroupRequest) (*pb.PauseGroupResponse, error) {
	length := request.GetDuration().AsDuration()
	if request.Duration != nil && length <= 0 {
		return nil, invalid("give a duration above zero, or none for a pause that does not lapse")
	}
	subject, err := s.findReader(ctx, request.GetName(), request.GetVhost())
	if err != nil {
		return nil, err
	}
	session := sessionOf(ctx)
	replaced := s.broker.PauseOfReader(subject.Reader)
	pause, err := session.PauseReader(ctx, subject.Reader, broker.PauseRequest{
		Caller: request.GetBy(), Reason: request.GetReason(), For: length, CheckOnly: request.GetPreview(),
	})
	return &pb.PauseGroupResponse{Pause: describePause(pause), Replaced: describePause(replaced), Applied: !request.GetPreview(), Kind: subject.Kind()}, err
}

func (s *service) ResumeGroup(ctx context.Context, request *pb.ResumeGroupRequest) (*pb.ResumeGroupResponse, error) {
	subject, err := s.findReader(ctx, request.GetName(), request.GetVhost())
	if err != nil {
		return nil, err
	}
	session := sessionOf(ctx)
	ended := s.broker.PauseOfReader(subject.Reader)
	if ended != nil && !request.GetPreview() {
		err = session.ResumeReader(ctx, subject.Reader)
	}
	return &pb.ResumeGroupResponse{Ended: describePause(ended), Applied: !request.GetPreview(), Kind: subject.Kind()}, err
}

func describePause(pause *broker.Pause) *pb.Pause {
	if pause == nil {
		return nil
	}
	return &pb.Pause{By: pause.By, Reason: pause.Reason, Since: timestamp(pause.SinceMs), Until: timestamp(pause.UntilMs)}
}
