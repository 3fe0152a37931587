package broker

import (
	"context"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// QueueStatus is how far a queue reaches.
type QueueStatus struct {
	// Bounds ends where the first open transaction begins, if there is one.
	Bounds
	// Written is the end with open transactions.
	Written        int64
	LastStoredAtMs int64
}

func statusOf(status shard.QueueStatus) QueueStatus {
	return QueueStatus{Bounds{Start: status.Start, End: status.Stable}, status.End, status.LastStoredAtMs}
}

// Status says how far a queue reaches.
func (s *Session) Status(ctx context.Context, q Queue) (QueueStatus, error) {
	if err := s.MayOnTopic(auth.See, q.Topic); err != nil {
		return QueueStatus{}, err
	}
	status, err := s.b.queueStatus(ctx, q, shard.QueueStatus{})
	return statusOf(status), err
}

// Confirmed is the shards whose leaders have proved, since a request came, that they still lead.
type Confirmed map[catalog.ShardID]bool

// StatusOfMany is Status for a request about many queues: each shard gives its proof once.
func (s *Session) StatusOfMany(ctx context.Context, q Queue, confirmed Confirmed) (QueueStatus, error) {
	if err := s.MayOnTopic(auth.See, q.Topic); err != nil {
		return QueueStatus{}, err
	}
	if err := q.check(); err != nil {
		return QueueStatus{}, err
	}
	status, err := s.b.queueStatus(ctx, q, shard.QueueStatus{Unconfirmed: confirmed[q.shard()]})
	confirmed[q.shard()] = err == nil
	return statusOf(status), err
}

func (b *Broker) queueStatus(ctx context.Context, q Queue, status shard.QueueStatus) (shard.QueueStatus, error) {
	if err := q.check(); err != nil {
		return shard.QueueStatus{}, err
	}
	status.Queue = q.ID()
	err := b.shardOf(q).Query(ctx, &status)
	return status, err
}
