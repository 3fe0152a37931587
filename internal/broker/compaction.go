package broker

import (
	"context"
	"fmt"
	"math"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// cleanerNowMs ignores a jump of the clock, as retention does.
func (b *Broker) cleanerNowMs() int64 { return b.retentionClock.read(b.cluster.Now()).UnixMilli() }

// msLater does not overflow.
func msLater(timeMs, waitMs int64) int64 { return timeMs + min(waitMs, math.MaxInt64-timeMs) }

// dueAtMs is when a pass pays or is owed, if nothing more is sent.
func (r compactionRules) dueAtMs(c *shard.Cleanable) int64 {
	dueMs := int64(math.MaxInt64)
	if marks := c.Cleaning.GetTombstones(); len(marks) > 0 {
		dueMs = msLater(marks[0].SinceMs, r.tombstoneLifeMs)
	}
	if c.Dirty.Start >= c.Dirty.End {
		return dueMs
	}
	waitMs := r.maxLagMs
	dirtyEnough := float64(c.DirtyBytes) >= r.dirtyRatio*float64(c.DirtyBytes+c.CleanBytes)
	if isRequested(c) || dirtyEnough && c.DirtyBytes >= r.worthBytes {
		return 0
	} else if dirtyEnough {
		waitMs = min(waitMs, r.worthMs)
	}
	return min(dueMs, msLater(c.OldestDirtyMs, waitMs))
}

func isRequested(c *shard.Cleanable) bool {
	return c.Dirty.Start < min(c.Dirty.End, c.Cleaning.GetWantedBefore())
}

// cleanable has the leader prove that it leads, unless that is confirmed or does not matter.
func (b *Broker) cleanable(ctx context.Context, q Queue, confirmed bool) (*shard.Cleanable, compactionRules, error) {
	rules, _ := compactionRulesOf(q.Topic.Attributes) // they were checked when they were set
	c := &shard.Cleanable{Queue: q.ID(), Unconfirmed: confirmed}
	if rules.minLagMs > 0 {
		c.StoredByMs = max(b.cleanerNowMs()-rules.minLagMs, 1)
	}
	return c, rules, b.shardOf(q).Query(ctx, c)
}

// Compaction is how far a queue has been compacted.
type Compaction struct {
	Bounds
	// Dirty is what the next pass would add to the compacted part, which comes before it.
	Dirty                  Bounds
	CleanBytes, DirtyBytes int64 // estimates
	LastPassAtMs           int64 // 0 if there has been none
	Requested              bool  // by Compact, and not done yet
}

// Compaction describes each queue of a compacted topic.
func (s *Session) Compaction(ctx context.Context, topic *catalog.Topic) ([]Compaction, error) {
	if err := s.MayOnTopic(auth.See, topic); err != nil {
		return nil, err
	}
	if !topic.Compacts() {
		return nil, fmt.Errorf("%w: topic %q is not compacted; see `plaitmq topic update --compact`", ErrRefused, topic.Name)
	}
	all, confirmed := make([]Compaction, len(topic.Queues)), Confirmed{}
	for number := range all {
		c, _, err := s.b.cleanable(ctx, Queue{topic, number}, confirmed[topic.Shards[number]])
		if err != nil {
			return nil, err
		}
		confirmed[topic.Shards[number]] = true
		all[number] = Compaction{Bounds{Start: c.Start, End: c.Stable}, c.Dirty, c.CleanBytes, c.DirtyBytes, c.Cleaning.GetAtMs(), isRequested(c)}
	}
	return all, nil
}

// Compact has all that is dirty now compacted soon, whether or not that pays.
func (s *Session) Compact(ctx context.Context, topic *catalog.Topic) error {
	if err := s.mayChange("compaction requested", auth.Manage, auth.Topic(topic.Name)); err != nil {
		return err
	}
	all, err := s.Compaction(ctx, topic)
	if err != nil {
		return err
	}
	var dirty []Queue
	for number, c := range all {
		if c.Dirty.Start < c.Dirty.End {
			dirty = append(dirty, Queue{topic, number})
		}
	}
	return s.Audited(byShard(s.b, dirty, itself, func(in *cluster.Shard, queues []Queue) error {
		wanted := map[uint64]*shardpb.Cleaning{}
		for _, q := range queues {
			wanted[uint64(q.ID())] = &shardpb.Cleaning{WantedBefore: all[q.Number].Dirty.End}
		}
		_, err := control(ctx, in, setCleaning(wanted))
		return err
	}), "compaction requested", "topic", topic.Name)
}

func setCleaning(queues map[uint64]*shardpb.Cleaning) *shardpb.Command {
	return &shardpb.Command{Kind: &shardpb.Command_SetCleaning{SetCleaning: &shardpb.SetCleaning{Queues: queues}}}
}
