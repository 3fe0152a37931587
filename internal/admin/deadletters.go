package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/filter"
)

// When this many outcomes wait for the client, the work waits too.
const outcomesAhead = 64

var reasons = []string{broker.ReasonExhausted, broker.ReasonRejected, broker.ReasonUnsubscribed}

var errClosing = fmt.Errorf("%w: the broker is shutting down, and the last few may have been handled unreported", broker.ErrOutcomeUnknown)

// deadLetterFilter also pays for the pass that follows.
func (s *service) deadLetterFilter(ctx context.Context, given *pb.DeadLetterFilter) (broker.DeadLetterFilter, error) {
	f := broker.DeadLetterFilter{
		Group: given.GetGroup(), Key: given.GetKey(), Reason: given.GetReason(), Topic: given.GetTopic(), MaxCount: int(given.GetLimit()),
	}
	var problems [2]error
	f.FromMs, problems[0] = milliseconds(given.GetSince())
	f.ToMs, problems[1] = milliseconds(given.GetUntil())
	switch err := cmp.Or(problems[:]...); {
	case err != nil:
		return f, err
	case f.Group == "":
		return f, invalid("give a group")
	case f.ToMs != 0 && f.ToMs < f.FromMs:
		return f, invalid("until is before since")
	case f.MaxCount < 0:
		return f, invalid("the limit %d is negative", f.MaxCount)
	}
	if err := s.findDeadLetters(ctx, given, &f); err != nil {
		return f, err
	}
	if given.GetWhere() != "" {
		condition, err := filter.ParseSQL(given.GetWhere())
		if err != nil {
			return f, err
		}
		f.Where = broker.Matching(condition)
	}
	return f, callOf(ctx).take(deadLetterBytes)
}

// findDeadLetters completes a filter with whose they are. Those of a group that was deleted can still be listed and dropped.
func (s *service) findDeadLetters(ctx context.Context, given *pb.DeadLetterFilter, f *broker.DeadLetterFilter) error {
	subject, err := s.findReader(ctx, given.GetGroup(), given.GetVhost())
	known := reasons
	switch {
	case err != nil && !errors.Is(err, broker.ErrNoGroup):
		return err
	case subject.Work != nil:
		vhost, err := s.manage(ctx, subject.VirtualHost)
		if err != nil {
			return err
		} else if f.Work, err = vhost.DeadLetters(ctx, subject.Queue.Name, given.GetFromQueue()); err != nil {
			return err
		}
		known = exchange.Reasons()
	case given.GetFromQueue() != "":
		return invalid("only the dead letters of an AMQP queue are kept in another queue")
	case subject.Group != nil:
		f.Group = subject.Group.Name
	}
	if f.Reason != "" && !slices.Contains(known, f.Reason) {
		return invalid("the reason is one of %s, not %.100q", strings.Join(known, ", "), f.Reason)
	}
	return nil
}

func (s *service) ListDeadLetters(ctx context.Context, request *pb.ListDeadLettersRequest) (*pb.ListDeadLettersResponse, error) {
	limit, err := messageLimit(request.GetMaxSamples(), maxQueryMessages)
	if err != nil {
		return nil, err
	}
	picked, err := s.deadLetterFilter(ctx, request.GetFilter())
	if err != nil {
		return nil, err
	}
	response := &pb.ListDeadLettersResponse{}
	return response, sessionOf(ctx).DeadLetters(ctx, picked, func(d *broker.DeadLetter) error {
		if response.Total++; len(response.Samples) == limit {
			return nil
		}
		letter := describeDeadLetter(d)
		response.Samples = append(response.Samples, letter)
		return callOf(ctx).hold(letter)
	})
}

type progressStream = connect.ServerStream[pb.DeadLetterProgress]

func (s *service) RedriveDeadLetters(ctx context.Context, request *pb.RedriveDeadLettersRequest, stream *progressStream) error {
	rate := request.GetRate()
	if math.IsNaN(rate) || math.IsInf(rate, 0) || rate < 0 {
		return invalid("the rate is a number of messages a second, or 0 for no limit, not %v", rate)
	}
	picked, err := s.deadLetterFilter(ctx, request.GetFilter())
	if err != nil {
		return err
	}
	counts, err := s.streamOutcomes(ctx, stream, "redriven", func(ctx context.Context, report reporter) error {
		return sessionOf(ctx).Redrive(ctx, picked, rate, report)
	})
	s.logOutcomes(ctx, "redrive ended", request, counts, "complete", err == nil)
	return err
}

func (s *service) DropDeadLetters(ctx context.Context, request *pb.DropDeadLettersRequest, stream *progressStream) error {
	picked, err := s.deadLetterFilter(ctx, request.GetFilter())
	if err != nil {
		return err
	}
	counts, err := s.streamOutcomes(ctx, stream, "dropped", func(ctx context.Context, report reporter) error {
		return sessionOf(ctx).DropDeadLetters(ctx, picked, report)
	})
	s.logOutcomes(ctx, "dropping of dead letters ended", request, counts, "complete", err == nil)
	return err
}

type reporter = func(*broker.DeadLetter, error) error

// streamOutcomes runs work, and sends what it reports. It ends the work when the client
// is gone or the server closes, and returns only after it.
func (s *service) streamOutcomes(ctx context.Context, stream *progressStream, success string, work func(context.Context, reporter) error) (tally, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	outcomes := make(chan *pb.DeadLetterOutcome, outcomesAhead)
	var workErr, cutShort error
	go func() {
		defer close(outcomes)
		workErr = work(ctx, func(d *broker.DeadLetter, err error) error {
			outcomes <- deadLetterOutcome(d, err, success)
			return nil
		})
	}()
	pulse := time.NewTicker(streamPulse)
	defer pulse.Stop()
	counts := tally{}
	for closing, clientGone := s.closing, false; ; {
		var progress pb.DeadLetterProgress
		select {
		case first, open := <-outcomes:
			if !open && workErr != nil {
				return counts, cmp.Or(cutShort, workErr)
			} else if !open {
				return counts, nil
			}
			progress.Outcomes = append(progress.Outcomes, first)
			for range len(outcomes) {
				progress.Outcomes = append(progress.Outcomes, <-outcomes)
			}
		case <-closing:
			closing, cutShort = nil, errClosing
			stop()
		case <-pulse.C:
		}
		for _, outcome := range progress.Outcomes {
			counts[outcome.Outcome]++
		}
		if !clientGone && stream.Send(&progress) != nil {
			clientGone = true
			stop()
		}
	}
}

func deadLetterOutcome(d *broker.DeadLetter, err error, success string) *pb.DeadLetterOutcome {
	o := &pb.DeadLetterOutcome{Outcome: success, Ok: true, Letter: describeDeadLetter(d)}
	if errors.Is(err, broker.ErrSettled) {
		o.Outcome = "already settled"
	} else if o.Ok = err == nil; !o.Ok {
		if o.Outcome, o.Error = describeFailure(err); o.Outcome == outcomeNotFound {
			o.Outcome = outcomeFailed // what is gone is the topic that it should go to
		}
	}
	return o
}

func describeDeadLetter(d *broker.DeadLetter) *pb.DeadLetter {
	return &pb.DeadLetter{
		Queue: int32(d.Queue.Number), Offset: d.Offset, StoredAt: timestamp(d.StoredAtMs),
		Topic: text(d.Topic), Reason: text(d.Reason), Tries: int32(d.Tries), Message: describeSample(d.Sample),
	}
}
