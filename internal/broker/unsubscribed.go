package broker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// ReasonUnsubscribed is for a dead letter that waited for a member whose filter the group then gave up.
const ReasonUnsubscribed = "unsubscribed"

// Another node may set the same messages aside, if the queue's reader turns to it.
const setAsideWindow = 24 * time.Hour

// Unwanted is the messages of a queue, from an offset and before a time, that a group's
// former filter wants and its present one does not.
type Unwanted struct {
	Group           string
	From            Position
	Before          time.Time
	Former, Present filter.Filter
}

// SetAside copies messages to the group's dead letters, and returns how many. It is safe to repeat.
func (s *Session) SetAside(ctx context.Context, u Unwanted) (count int, _ error) {
	if err := cmp.Or(s.May(auth.Read, auth.Group(u.Group)), s.MayOnTopic(auth.Read, u.From.Queue.Topic)); err != nil {
		return 0, err
	}
	s = s.Vouched()
	q := u.From.Queue
	end, err := s.OffsetAt(ctx, q, u.Before.UnixMilli())
	request := ReadRequest{Queue: q, Offset: u.From.Offset, MaxCount: deadLetterPage, Filter: u.Former}
	for err == nil && request.Offset < end {
		var page []Found
		var result ReadResult
		result, err = s.readPage(ctx, request, func(r *message.Stored) {
			if r.Offset < end && !u.Present.Wants(&candidate{r}) {
				page = append(page, own(r, q))
			}
		})
		if err == nil && len(page) > 0 {
			page, err = s.withoutSettled(ctx, u.Group, q, page)
		}
		if err == nil && len(page) > 0 {
			err, count = s.setAside(ctx, u.Group, ReasonUnsubscribed, page), count+len(page)
		}
		if err == nil && max(result.Next, result.Start) == request.Offset {
			err = fmt.Errorf("%w: a transaction is open at offset %d", ErrUnavailable, request.Offset)
		}
		request.Offset = max(result.Next, result.Start)
	}
	return count, err
}

// withoutSettled is for a group that leases, and so may be done with messages beyond its cursor.
func (s *Session) withoutSettled(ctx context.Context, group string, q Queue, page []Found) (open []Found, _ error) {
	g, err := s.Group(group)
	if err != nil {
		return nil, err
	}
	settled := shard.AreSettled{LedgerID: shard.LedgerID{Group: g.ID, Queue: q.ID()}}
	for i := range page {
		settled.Offsets = append(settled.Offsets, page[i].Offset)
	}
	if err = s.b.shardOf(q).Query(ctx, &settled); err != nil {
		return nil, err
	}
	for i := range page {
		if !settled.Are[i] {
			open = append(open, page[i])
		}
	}
	return open, nil
}

func (s *Session) setAside(ctx context.Context, group, reason string, page []Found) error {
	topic, err := s.GroupTopic(ctx, catalog.DeadLetterPrefix, group)
	if err != nil {
		return err
	}
	var batch Batch
	var record message.Record
	for i := range page {
		found := &page[i]
		if err := s.b.fillDeadLetter(&record, &found.Stored, found.In.Topic, group, reason, 0); err != nil {
			return err
		}
		once := shard.Conditions{ID: shard.HashID(fmt.Append(nil, found.Queue, found.Offset)), WindowMs: setAsideWindow.Milliseconds()}
		batch.add(Queue{Topic: topic}, &record, &once)
	}
	offsets, err := s.SendAndWait(ctx, &batch)
	if _, err = Outcome(offsets, 0, err); err == nil {
		s.b.holdMetrics.deadLetters.Add(float64(len(page)))
	}
	return err
}
