package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// QueueEnd stands for the end of a queue in DeleteBefore.
const QueueEnd = -1

// ErrOutOfRange is for an offset that a queue has not reached.
var ErrOutOfRange = errors.New("offset out of range")

// DeleteBefore moves a queue's start up to an offset, also past what groups have not read,
// and returns the start. It waits for transactions that are open before the offset.
func (s *Session) DeleteBefore(ctx context.Context, q Queue, offset int64) (int64, error) {
	if err := s.mayChange("messages deleted", auth.Manage, auth.Topic(q.Topic.Name)); err != nil {
		return 0, err
	}
	s = s.Vouched()
	if err := checkTrimmable(q.Topic); err != nil {
		return 0, err
	}
	status, err := s.Status(ctx, q)
	if offset == QueueEnd {
		offset = status.Written
	}
	if err == nil && (offset < 0 || offset > status.Written) {
		err = fmt.Errorf("%w: %d; queue %d of topic %q ends at %d", ErrOutOfRange, offset, q.Number, q.Topic.Name, status.Written)
	}
	for err == nil && status.End < offset {
		if err = s.awaitEnd(ctx, q, offset); err == nil {
			status, err = s.Status(ctx, q)
		}
	}
	if err != nil || offset <= status.Start {
		return status.Start, err
	}
	if _, err = s.Trim(ctx, TrimRequest{Before: []Position{{q, offset}}}); err != nil {
		return 0, err
	}
	return offset, nil
}

func checkTrimmable(topic *catalog.Topic) error {
	switch {
	case strings.HasPrefix(topic.Name, catalog.DeadLetterPrefix):
		return fmt.Errorf("%w: dead letters are given up with `plaitmq dlq drop`", ErrDenied)
	case topic.Work != nil:
		return fmt.Errorf("%w: topic %q is an AMQP queue's; its messages are dropped with `plaitmq queue purge`", ErrDenied, topic.Name)
	case !topic.Expires():
		return fmt.Errorf("%w: topic %q keeps the last value of every key; add delete to its cleanup.policy first", ErrDenied, topic.Name)
	}
	return nil
}

// CanTrim reports whether there is such a topic, and Trim would take it.
func (s *Session) CanTrim(name string) bool {
	topic := s.KnownTopic(name)
	return topic != nil && checkTrimmable(topic) == nil
}

// TrimRequest is for distinct queues of one topic.
type TrimRequest struct {
	Before []Position
	// KeepUnread stops each queue at its slowest group.
	KeepUnread bool
	Preview    bool
}

// Trim deletes the messages before some offsets, but none from an open transaction on.
// It describes each queue, by number.
func (s *Session) Trim(ctx context.Context, request TrimRequest) ([]Trimmed, error) {
	if len(request.Before) == 0 {
		return nil, nil
	}
	topic := request.Before[0].Queue.Topic
	for _, p := range request.Before {
		if err := s.MayOnTopic(auth.Manage, p.Queue.Topic); err != nil {
			return nil, s.Audited(err, "messages deleted", "topic", p.Queue.Topic.Name)
		}
	}
	if err := cmp.Or(checkTrimmable(topic), s.Sync(ctx)); err != nil {
		return nil, err
	}
	s.b.commits.settle(ctx)
	options := trimOptions{keepUnread: request.KeepUnread, preview: request.Preview, cause: "request"}
	var mu sync.Mutex
	var all []Trimmed
	err := byShard(s.b, request.Before, func(p Position) Queue { return p.Queue }, func(in *cluster.Shard, share []Position) error {
		cuts := make([]shard.Cut, len(share))
		for i, p := range share {
			cuts[i] = shard.Cut{Queue: p.Queue.ID(), Offset: p.Offset}
		}
		trimmed, err := s.b.trim(ctx, in, cuts, options)
		mu.Lock()
		defer mu.Unlock()
		all = append(all, trimmed...)
		return err
	})
	slices.SortFunc(all, func(a, b Trimmed) int { return cmp.Compare(a.Queue.Number, b.Queue.Number) })
	var count int64
	for _, q := range all {
		count += q.To - q.From
	}
	if count > 0 && !request.Preview {
		s.logChange("messages deleted", "topic", topic.Name, "queues", len(all), "count", count)
		if errors.Is(err, ErrUnavailable) { // one shard's refusal says nothing of the others
			err = fmt.Errorf("%w: some queues were trimmed: %s", ErrOutcomeUnknown, err.Error())
		}
	}
	return all, err
}

// awaitEnd may return before the queue has reached the offset.
func (s *Session) awaitEnd(ctx context.Context, q Queue, offset int64) error {
	woken := make(chan struct{})
	defer s.Watch(q, offset-1, func() { close(woken) })()
	select {
	case <-woken:
	case <-ctx.Done():
	}
	return ctx.Err()
}
