package admin

import (
	"context"
	"slices"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
)

func (s *service) Read(ctx context.Context, request *pb.ReadRequest) (*pb.ReadResponse, error) {
	wait := request.GetWait().AsDuration()
	if wait < 0 || wait > maxWait {
		return nil, invalid("wait for 0s to %s, not %s", maxWait, wait)
	}
	wanted, err := parseFilter(request.GetTags(), request.GetWhere())
	if err != nil {
		return nil, err
	}
	expiry := time.NewTimer(wait)
	defer expiry.Stop()
	for waiting := wait > 0; ; {
		response, positions, err := s.readOnce(ctx, request, wanted)
		switch {
		case err == nil && waiting && response.Pause != nil:
			waiting = s.awaitResume(ctx, expiry.C)
		case err == nil && waiting && positions != nil:
			waiting = s.await(ctx, positions, expiry.C)
		default:
			return response, err
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

func parseFilter(tags, where string) (filter.Filter, error) {
	if where == "" {
		return filter.Parse(filter.KindTags, tags)
	} else if tags != "" {
		return nil, invalid("give tags or where, not both; a condition can test TAGS")
	}
	return filter.ParseSQL(where)
}

// readOnce also returns the positions to wait at, or nil if the caller has news:
// messages, or a position that moved.
func (s *service) readOnce(ctx context.Context, request *pb.ReadRequest, wanted filter.Filter) (*pb.ReadResponse, []broker.Position, error) {
	found, err := newAnswer(ctx, request.GetMaxMessages(), maxMessages)
	if err != nil {
		return nil, nil, err
	} else if request.GetPacked() {
		found.packed = callOf(ctx).packedMessages()
	}
	session := sessionOf(ctx)
	topic, err := session.Topic(request.GetTopic())
	if err != nil {
		return nil, nil, err
	}
	positions, err := resolvePositions(topic, request.GetPositions()...)
	if err != nil {
		return nil, nil, err
	}
	var group *catalog.Group
	if request.GetGroup() != "" {
		if group, err = session.Group(request.GetGroup()); err != nil {
			return nil, nil, err
		}
		if pause := session.PauseOf(group); pause != nil && request.GetWait().AsDuration() > 0 {
			return &pb.ReadResponse{Next: request.GetPositions(), ReadQueues: int32(topic.ReadQueues), Pause: describePause(pause)}, nil, nil
		} else if err := session.MayReadTopic(group, topic); err != nil {
			return nil, nil, err
		}
	}

	allowance, err := s.awaitTurn(ctx, broker.Reading, topic, 0, 0)
	if err != nil {
		return nil, nil, err
	}
	found.limit, found.maxBytes = min(found.limit, allowance.Messages), min(found.maxBytes, allowance.Bytes)
	next := slices.Clone(positions)
	for i := 0; i < len(next) && !found.full(); i++ {
		if next[i].Offset, err = readQueue(ctx, found, group, next[i], wanted); err != nil {
			return nil, nil, err
		}
	}
	callOf(ctx).client().Charge(broker.Reading, topic, found.bytes, found.count())
	if !slices.Equal(next, positions) {
		positions = nil
	}
	return &pb.ReadResponse{
		Messages: found.messages, Packed: found.packed, Next: describePositions(next), ReadQueues: int32(topic.ReadQueues),
	}, positions, nil
}

// readQueue returns the offset to read next. group may be nil.
func readQueue(ctx context.Context, found *answer, group *catalog.Group, at broker.Position, wanted filter.Filter) (int64, error) {
	if group != nil {
		session := sessionOf(ctx)
		cursor, err := session.Cursor(ctx, group, at.Queue)
		if err != nil {
			return 0, err
		}
		if cursor.Seeking {
			// A reader has taken up a reset only once it asks for the new offset.
			if at.Offset != cursor.Offset {
				return cursor.Offset, nil
			}
			if err := session.Resume(ctx, group, at.Queue, at.Offset); err != nil {
				return 0, err
			}
		}
	}
	result, err := found.read(ctx, at, found.limit-found.count(), wanted)
	if err == nil && group != nil {
		sessionOf(ctx).NotePull(broker.Pull{Group: group, Member: callOf(ctx).clientName, Filter: wanted}, at.Queue, at.Offset, result.Next)
	}
	return min(max(result.Next, result.Start), result.End), err
}

// await blocks until a queue grows past its position, and reports false if the wait ended first.
func (s *service) await(ctx context.Context, positions []broker.Position, expired <-chan time.Time) bool {
	grown, wake := context.WithCancel(ctx)
	defer wake()
	for _, at := range positions {
		stop := sessionOf(ctx).Watch(at.Queue, at.Offset, wake)
		defer stop()
	}
	select {
	case <-grown.Done():
		return true
	case <-expired:
	case <-s.closing:
	}
	return false
}

// awaitResume blocks until it is time to look at a pause again, and reports false if the wait ended first.
func (s *service) awaitResume(ctx context.Context, expired <-chan time.Time) bool {
	select {
	case <-time.After(pauseRecheck):
		return true
	case <-ctx.Done():
	case <-expired:
	case <-s.closing:
	}
	return false
}
