package broker

import (
	"context"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
)

// BeginAddedQueues puts the start among a group's offsets for each queue that has none, and was
// added after the group subscribed. A client that begins at the end would otherwise skip
// whatever was sent before it noticed the queue. Nothing is stored.
func (s *Session) BeginAddedQueues(ctx context.Context, g *catalog.Group, queues []Queue, offsets map[message.QueueID]Committed) error {
	if err := s.MayOnGroup(auth.See, g); err != nil {
		return err
	}
	confirmed := Confirmed{}
	for _, q := range queues {
		sinceMs, subscribed := g.Subscriptions[q.Topic.Name]
		if _, begun := offsets[q.ID()]; begun || !subscribed || q.Topic.AddedAtMs(q.Number) < sinceMs {
			continue
		}
		status, err := s.StatusOfMany(ctx, q, confirmed)
		if err != nil {
			return err
		}
		offsets[q.ID()] = Committed{Offset: status.Start, LeaderEpoch: -1}
	}
	return nil
}
