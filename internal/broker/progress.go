package broker

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// Progress is how far a group has read one queue.
type Progress struct {
	Queue Queue
	QueueStatus
	Cursor Cursor
	// Lag counts from the queue's start while the group has no cursor. It is 0 if only
	// markers and aborted records are unread, and otherwise counts those, and gaps, after the first message.
	Lag int64
	// Leased is how much of the lag consumers have on lease.
	Leased int64
	// Lost is how many messages were deleted before the group had read them.
	Lost int64
	// These are when the messages on either side of the cursor were stored, or 0.
	OldestUnreadAtMs, LastReadAtMs int64
}

// Progress covers every queue of every topic that a group subscribes to or has a
// cursor on, by topic name and queue number.
func (s *Session) Progress(ctx context.Context, g *catalog.Group) ([]Progress, error) {
	if err := s.MayOnGroup(auth.See, g); err != nil {
		return nil, err
	}
	s.b.commits.settle(ctx)
	cursors, err := s.b.groupCursors(ctx, g)
	if err != nil {
		return nil, err
	}
	topics := map[string]*catalog.Topic{}
	for name := range g.Subscriptions {
		if topic := s.b.catalog.Topic(name); topic != nil {
			topics[name] = topic
		}
	}
	for id := range cursors {
		if topic, number := s.b.catalog.QueueInSlot(id); topic != nil && topic.Queues[number] == id {
			topics[topic.Name] = topic
		}
	}
	var all []Progress
	for _, name := range visible(s, auth.See, slices.Sorted(maps.Keys(topics)), auth.Topic) {
		for number := range topics[name].Queues {
			progress, err := s.queueProgress(ctx, g, Queue{topics[name], number})
			if err != nil {
				return nil, err
			}
			all = append(all, progress)
		}
	}
	return all, nil
}

// ProgressIn is Progress for one queue, which the group need not read.
func (s *Session) ProgressIn(ctx context.Context, g *catalog.Group, q Queue) (Progress, error) {
	if err := s.MayOnGroup(auth.See, g); err != nil {
		return Progress{}, err
	}
	if _, err := s.Status(ctx, q); err != nil { // which confirms the leader
		return Progress{}, err
	}
	return s.queueProgress(ctx, g, q)
}

func (b *Broker) groupCursors(ctx context.Context, g *catalog.Group) (map[message.QueueID]Cursor, error) {
	all := map[message.QueueID]Cursor{}
	for _, in := range b.cluster.Shards() {
		cursors := shard.GroupCursors{Group: g.ID}
		if err := in.Query(ctx, &cursors); err != nil {
			return nil, err
		}
		maps.Copy(all, cursors.Cursors)
	}
	return all, nil
}

func (s *Session) queueProgress(ctx context.Context, g *catalog.Group, q Queue) (Progress, error) {
	status, err := s.b.cursorStatus(ctx, g, q, shard.QueueStatus{Unconfirmed: true, CountLeases: true}) // groupCursors has just confirmed the leaders
	if err != nil {
		return Progress{}, err
	}
	next := max(status.Cursor.Offset, status.Start)
	if q.Topic.Compacts() && next < status.Stable {
		if next, _, err = s.StoredFrom(ctx, q, next); errors.Is(err, ErrNoMessage) {
			err = nil
		}
	} else if status.HasTransactions && next < status.Stable {
		next, err = s.b.skipHidden(ctx, q, next)
	}
	if err != nil {
		return Progress{}, err
	}
	p := Progress{Queue: q, QueueStatus: statusOf(status), Cursor: status.Cursor, Lag: max(min(status.Stable-next, status.Stable-status.Cursor.Offset-status.Settled), 0), Leased: status.Leased, Lost: status.Lost}
	if p.Lag == 0 {
		p.LastReadAtMs = status.LastStoredAtMs
		return p, nil
	}
	if p.OldestUnreadAtMs, err = s.StoredAt(ctx, q, next); err == nil {
		p.LastReadAtMs, err = s.StoredAt(ctx, q, next-1)
	}
	if errors.Is(err, ErrNoMessage) {
		err = nil
	}
	return p, err
}

// skipHidden passes over the markers and aborted records at an offset, as far as one read goes.
func (b *Broker) skipHidden(ctx context.Context, q Queue, offset int64) (int64, error) {
	var read shard.Read
	result, err := b.read(ctx, &ReadRequest{Queue: q, Offset: offset, MaxCount: 1, MaxBytes: b.MaxRecordBytes() * 2}, &read)
	if len(read.Records) > 0 {
		return max(offset, read.Records[0].Offset), err
	}
	return max(offset, result.Next), err
}
