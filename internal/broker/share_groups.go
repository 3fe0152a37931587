package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// The group attributes that set the pace of a share group's members, in milliseconds.
const (
	ShareSessionTimeoutAttribute    = "share.session.timeout.ms"
	ShareHeartbeatIntervalAttribute = "share.heartbeat.interval.ms"
)

// SharePaceOf is PaceOf for a share group.
func SharePaceOf(attributes map[string]string) group.Pace {
	return paceIn(attributes[ShareSessionTimeoutAttribute], attributes[ShareHeartbeatIntervalAttribute])
}

// CheckShareGroup returns group.ErrNotShareGroup unless g is one. Any node can tell.
func (s *Session) CheckShareGroup(ctx context.Context, g *catalog.Group) error {
	if err := s.MayOnGroup(auth.See, g); err != nil {
		return err
	}
	stored, err := summaries(ctx, s.b.cluster.Shard(g.Shard), g.ID)
	if err != nil {
		return err
	}
	d, err := group.DescribeEmpty(stored[g.ID].Record)
	if err == nil && !d.Share {
		return fmt.Errorf("%.300q: %w", g.Name, group.ErrNotShareGroup)
	}
	return err
}

// ShareStart says where a share group begins in a queue in which it has no cursor.
type ShareStart struct {
	From From
	// Within, unless 0, begins with the first message that its producer dated no longer ago.
	Within time.Duration
}

// BeginShare is Begin by Kafka's rules, which make no exception for a young queue. The group's
// own retry topic is read from its start, since all in it was put there for the group. It fails
// if the group may not read the queue, for any reason but a pause.
func (s *Session) BeginShare(ctx context.Context, g *catalog.Group, q Queue, start ShareStart) error {
	if err := s.mayAsGroup(auth.Read, g, q); err != nil {
		return err
	}
	if err := q.checkReadable(); err != nil {
		return err
	} else if IsBanned(g, q.Topic.Name) {
		return s.MayReadTopic(g, q.Topic)
	}
	cursor, err := s.PeekCursor(ctx, g, q)
	if err != nil || cursor.Exists {
		return err
	}
	if q.Topic.Name == catalog.RetryPrefix+g.Name {
		start = ShareStart{From: FromFirst}
	}
	offset, err := s.shareStartOffset(ctx, g, q, start)
	if err == nil {
		_, err = s.setCursor(ctx, shardpb.SetCursors_BEGIN, g, q, offset)
	}
	return err
}

func (s *Session) shareStartOffset(ctx context.Context, g *catalog.Group, q Queue, start ShareStart) (int64, error) {
	if start.Within == 0 {
		strict := *g
		strict.StrictLast = true
		return s.StartOffset(ctx, &strict, q, start.From)
	}
	status, err := s.Status(ctx, q) // first, so that what arrives during the search is not skipped
	if err != nil {
		return 0, err
	}
	first, found, err := s.FirstBornSince(ctx, q, s.b.Now().Add(-start.Within).UnixMilli())
	if !found {
		return status.End, err
	}
	return first.Offset, err
}

// MoveShare has a share group without members start again from the offsets that have no Err yet.
// A group of neither kind becomes a share group.
func (c *Coordinated) MoveShare(ctx context.Context, offsets []*Offset) error {
	if err := c.mayMove("group moved", offsets); err != nil {
		return err
	}
	if err := checkOffsets(offsets); err != nil {
		return err
	}
	return c.WhileEmptyShare(ctx, true, func() error {
		return c.session.Audited(c.changeOffsets(ctx, func(f *fanOut) error {
			f.submit(offsets, committedOf)
			return nil
		}), "group moved", "group", c.record.Name, "queues", len(offsets))
	})
}

// ForgetShare removes all that a share group without members has of some topics, as DeleteOffsets does.
func (c *Coordinated) ForgetShare(ctx context.Context, topics []*catalog.Topic) error {
	var offsets []*Offset
	released := map[string]bool{}
	for _, topic := range topics {
		if released[topic.Name] {
			continue
		}
		released[topic.Name] = true
		for number := range topic.Queues {
			offsets = append(offsets, &Offset{Queue: Queue{topic, number}})
		}
	}
	if err := c.mayMove("offsets deleted", offsets); err != nil {
		return err
	}
	return c.WhileEmptyShare(ctx, false, func() error {
		err := c.deleteOffsets(ctx, offsets, slices.Collect(maps.Keys(released)))
		for _, o := range offsets {
			if err == nil && !errors.Is(o.Err, ErrNoTopic) {
				err = o.Err
			}
		}
		return err
	})
}
