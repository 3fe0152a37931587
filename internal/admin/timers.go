package admin

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/message"
)

var holdKinds = map[message.HoldKind]string{message.Timer: "timer", message.Retry: "retry", message.Half: kindHalf}

// timerFor returns no hold for a time that has come. At most one of at and delay is set.
func timerFor(session *broker.Session, at *timestamppb.Timestamp, delay *durationpb.Duration) (message.Hold, error) {
	if at == nil {
		if delay.AsDuration() < 0 {
			return message.Hold{}, invalid("the delay %s is negative", delay.AsDuration())
		}
		return session.TimerAfter(int64(delay.AsDuration()), time.Nanosecond)
	}
	ms, err := milliseconds(at)
	if err != nil {
		return message.Hold{}, err
	} else if at.GetNanos()%int32(time.Millisecond) != 0 {
		ms++ // never early
	}
	return session.TimerAt(ms)
}

// timerFinder keeps a key from standing for a retry by accident: to cancel one loses a message for its group.
func timerFinder(ctx context.Context, topicName string) (holdFinder, error) {
	topic, err := optionalTopic(ctx, topicName)
	return holdFinder{topic: topic, wanted: func(h *broker.Held, byID bool) bool {
		if h.Kind == message.Half {
			return h.DeliverAtMs > 0 && (h.State == broker.Timed || h.State == broker.Released)
		}
		return h.Kind == message.Timer || h.Kind == message.Retry && (byID || topic != nil)
	}}, err
}

func (*service) ListTimers(ctx context.Context, request *pb.ListTimersRequest) (*pb.ListTimersResponse, error) {
	limit, err := messageLimit(request.GetMaxTimers(), maxQueryMessages)
	if err != nil {
		return nil, err
	}
	topic, err := optionalTopic(ctx, request.GetTopic())
	if err != nil {
		return nil, err
	}
	first, total, err := sessionOf(ctx).Holds(ctx, broker.HoldRequest{Topic: topic, MaxCount: limit})
	if err != nil {
		return nil, err
	}
	response := &pb.ListTimersResponse{Total: total}
	for i := range first {
		if first[i].State == broker.Timed { // it may have fallen due meanwhile
			response.Timers = append(response.Timers, describeTimer(&first[i]))
		} else {
			response.Total--
		}
	}
	return response, callOf(ctx).hold(response)
}

func (*service) FindTimers(ctx context.Context, request *pb.FindTimersRequest) (*pb.FindTimersResponse, error) {
	limit, err := messageLimit(request.GetMaxTimers(), maxQueryMessages)
	if err != nil {
		return nil, err
	}
	finder, err := timerFinder(ctx, request.GetTopic())
	if err != nil {
		return nil, err
	}
	found, truncated, err := finder.find(ctx, request.GetName())
	if err != nil {
		return nil, err
	}
	response := &pb.FindTimersResponse{Truncated: truncated || len(found) > limit}
	for i := range min(len(found), limit) {
		response.Timers = append(response.Timers, describeTimer(&found[i]))
	}
	return response, callOf(ctx).hold(response)
}

func (s *service) ChangeTimers(ctx context.Context, request *pb.ChangeTimersRequest) (*pb.ChangeTimersResponse, error) {
	change := holdChange{broker.Cancel, []broker.HoldState{broker.Timed}, request.GetPreview()}
	var movedToMs int64
	if request.GetDeliverAt() != nil || request.GetDelay() != nil {
		timer, err := timerFor(sessionOf(ctx), request.GetDeliverAt(), request.GetDelay())
		if err != nil {
			return nil, err
		}
		movedToMs = max(timer.DeliverAtMs, s.broker.Now().UnixMilli())
		change.Change = broker.MoveTo(movedToMs)
	} else if !request.GetCancel() {
		return nil, invalid(`give a change: {"cancel": true}, {"deliverAt": "2026-01-31T12:00:00Z"} or {"delay": "90s"}`)
	}
	finder, err := timerFinder(ctx, request.GetTopic())
	if err != nil {
		return nil, err
	}
	finder.wholeKeys = request.GetWholeKeys()
	targets, err := finder.targets(ctx, request.GetNames())
	if err == nil {
		err = change.apply(ctx, targets)
	}
	if err != nil {
		return nil, err
	}
	response, counts := &pb.ChangeTimersResponse{Applied: !change.preview}, tally{}
	for _, t := range targets {
		if change.preview && t.held != nil && t.err == nil && movedToMs != 0 {
			t.held.DeliverAtMs = movedToMs
		}
		outcome := timerOutcome(t, request.GetCancel())
		response.Outcomes = append(response.Outcomes, outcome)
		counts[outcome.Outcome]++
	}
	if !change.preview {
		s.logOutcomes(ctx, "change of timers ended", request, counts)
	}
	return response, nil
}

func timerOutcome(t target, cancel bool) *pb.TimerOutcome {
	o := &pb.TimerOutcome{Name: t.name, Outcome: outcomeNotFound}
	if t.held == nil {
		return o
	}
	switch o.Timer = describeTimer(t.held); {
	case t.err != nil && t.held.State == broker.Released:
		o.Outcome = "already delivered"
	case cancel && t.held.Kind == message.Half:
		o.Outcome, o.Error = outcomeRefused, "a half message's commit is final, so its timer can only be moved"
	case t.err != nil && !errors.Is(t.err, broker.ErrSettled):
		o.Outcome, o.Error = describeFailure(t.err)
	case t.err == nil && !cancel:
		o.Outcome, o.Ok = "moved", true
	default:
		o.Outcome, o.Ok = "cancelled", cancel
	}
	return o
}

func describeTimer(h *broker.Held) *pb.Timer {
	timer := &pb.Timer{
		Id: formatHoldID(h.HoldID), Topic: h.Queue.Topic.Name, Queue: int32(h.Queue.Number), Kind: holdKinds[h.Kind], State: "pending",
		StoredAt: timestamp(h.StoredAtMs), DeliverAt: timestamp(h.DeliverAtMs), Message: describeSample(h.Sample),
	}
	switch h.State {
	case broker.Released:
		timer.State, timer.EndedAt, timer.Offset = "delivered", timestamp(h.DueMs), &h.ReleasedTo
	case broker.Dropped:
		timer.State, timer.EndedAt, timer.CancelledBy = "cancelled", timestamp(h.DueMs), settlerNames[h.Settler]
	}
	return timer
}
