package admin

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// One answer steps back over no more than this many markers and aborted records.
const maxHiddenSteps = 1000

// newest is byTime backwards.
func (q *query) newest(ctx context.Context, before []*pb.Position) error {
	ends, err := q.ends(ctx, before)
	if err != nil {
		return err
	}
	var heads []head // newest last
	enter := func(end broker.Position) error {
		offset, storedAtMs, err := q.session.StoredBefore(ctx, end.Queue, end.Offset)
		if end.Offset = offset; errors.Is(err, broker.ErrNoMessage) {
			return nil
		}
		if err == nil && storedAtMs >= q.sinceMs {
			place, _ := slices.BinarySearchFunc(heads, storedAtMs+1, func(h head, ms int64) int { return cmp.Compare(h.storedAtMs, ms) })
			heads = slices.Insert(heads, place, head{end, storedAtMs})
		}
		return err
	}
	for _, end := range ends {
		if err := enter(end); err != nil {
			return err
		}
	}
	for hidden := 0; len(heads) > 0 && !q.found.full() && hidden < maxHiddenSteps; {
		at, count := heads[len(heads)-1].Position, len(q.found.messages)
		heads = heads[:len(heads)-1]
		if _, err := q.addAt(ctx, at); err != nil {
			return err
		} else if len(q.found.messages) == count {
			hidden++
		}
		if err := enter(at); err != nil {
			return err
		}
	}
	for _, next := range heads {
		q.before = append(q.before, broker.Position{Queue: next.Queue, Offset: next.Offset + 1})
	}
	q.truncated = len(heads) > 0
	return nil
}

// ends returns where each queue is read back from.
func (q *query) ends(ctx context.Context, before []*pb.Position) ([]broker.Position, error) {
	if len(before) == 0 {
		for number := range q.topic.Queues {
			before = append(before, &pb.Position{Queue: int32(number), Offset: math.MaxInt64})
		}
	}
	asked, err := resolvePositions(q.topic, before...)
	if err != nil {
		return nil, err
	}
	var ends []broker.Position
	for _, end := range asked {
		status, err := q.session.Status(ctx, end.Queue)
		if end.Offset = min(end.Offset, status.End); err == nil && q.untilMs != math.MaxInt64 {
			var later int64
			later, err = q.session.OffsetAt(ctx, end.Queue, q.untilMs+1)
			end.Offset = min(end.Offset, later)
		}
		if err != nil {
			return nil, err
		} else if end.Offset > status.Start {
			ends = append(ends, end)
		}
	}
	return ends, nil
}
