package diagnose

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// Why says what holds a subject up. One that stands still for less than patience is not stalled.
func (s *Service) Why(ctx context.Context, who auth.Principal, subject Subject, patience time.Duration) (*pb.WhyResponse, error) {
	if subject.Replicated() != nil {
		return s.whyExclusive(ctx, who, subject)
	}
	f, err := s.gather(ctx, subject, patience)
	if err != nil {
		return nil, err
	}
	f.hideFrom(s.Broker.Session(who))
	answer := f.answer()
	for _, cause := range answer.GetCauses() {
		s.identify(ctx, who, cause.GetMessage())
	}
	return answer, nil
}

// identify adds nothing if the message has gone, or the caller may not read it.
func (s *Service) identify(ctx context.Context, who auth.Principal, m *pb.InvolvedMessage) {
	topic := s.session.KnownTopic(m.GetTopic())
	if topic == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if sample, err := s.Broker.Session(who).SampleAt(ctx, broker.Queue{Topic: topic, Number: int(m.GetQueue())}, m.GetOffset()); err == nil {
		m.Id, m.Key = text(string(sample.Message.ID)), text(string(sample.Message.Key))
	}
}

func (s Subject) answer() *pb.WhyResponse {
	if s.Queue != nil {
		return &pb.WhyResponse{Kind: s.Kind(), Name: text(s.Queue.Name), Vhost: s.VirtualHost}
	}
	return &pb.WhyResponse{Kind: s.Kind(), Name: s.Group.Name}
}

func (s *Service) whyExclusive(ctx context.Context, who auth.Principal, subject Subject) (*pb.WhyResponse, error) {
	host, err := s.Routing.Manage(ctx, subject.VirtualHost, who)
	if err != nil {
		return nil, err
	}
	depth, err := host.Depth(ctx, subject.Queue.Name)
	answer, cause := subject.answer(), &pb.Cause{Kind: "caught_up", Sentence: sayf("%s has nothing to deliver", subject)}
	if depth.Unsettled > 0 {
		cause.Kind, cause.Sentence = "slow", sayf("%s has %s ready and %d unacknowledged; it is exclusive to a connection, so their age and pace are not known",
			subject, count(depth.Ready, "message"), depth.Unsettled-depth.Ready)
	}
	if depth.Unsettled > 0 && depth.Consumers == 0 {
		cause.Kind, cause.Sentence = "no_members", sayf("%s has %s, and the connection that it is exclusive to does not consume it", subject, count(depth.Unsettled, "message"))
	}
	answer.Lag, answer.Members, answer.Causes = depth.Unsettled, int32(depth.Consumers), []*pb.Cause{cause}
	return answer, err
}

func (f *facts) answer() *pb.WhyResponse {
	answer := f.Subject.answer()
	answer.Lag, answer.Members, answer.LagAge = f.lag(always), int32(f.members()), durationpb.New(0)
	if at := f.oldest(always); at != nil {
		answer.LagAge = durationpb.New(f.age(at).Truncate(time.Millisecond))
	}
	for i := range f.situations {
		answer.DonePerSecond += f.situations[i].DonePerSecond
		answer.ArrivedPerSecond += f.situations[i].ArrivedPerSecond
	}
	answer.Causes = f.causes()
	answer.Stalled = slices.ContainsFunc(answer.Causes, (*pb.Cause).GetStalls)
	if left, drains := f.timeToDrain(); drains && !answer.Stalled {
		answer.TimeToDrain = durationpb.New(left.Round(time.Millisecond))
	}
	return answer
}

// timeToDrain is that of the slowest queue, since a member that is done seldom helps another. A queue
// whose head is young and that gains nothing keeps up: it only ever has what arrived since the last commit.
func (f *facts) timeToDrain() (left time.Duration, drains bool) {
	const horizon = 365 * 24 * time.Hour
	for i := range f.situations {
		at := &f.situations[i]
		seconds := float64(at.Messages) / (at.DonePerSecond - at.ArrivedPerSecond)
		switch {
		case at.Messages == 0 || at.DonePerSecond > 0 && f.age(at) < f.patience && at.DonePerSecond < 2*at.ArrivedPerSecond:
		case at.DonePerSecond <= at.ArrivedPerSecond || seconds > horizon.Seconds():
			return 0, false
		default:
			left = max(left, time.Duration(seconds*float64(time.Second)))
		}
	}
	return left, true
}

func (f *facts) head(at *broker.Situation) *pb.InvolvedMessage {
	if at == nil {
		return nil
	}
	m := &pb.InvolvedMessage{Topic: at.In.Topic.Name, Queue: int32(at.In.Number), Offset: at.Head, Tries: int32(at.Tries)}
	if at.HeadAtMs != 0 {
		m.StoredAt = timestamppb.New(time.UnixMilli(at.HeadAtMs))
	}
	return m
}
