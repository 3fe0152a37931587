package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

var (
	// ErrStaleStamp means that nothing was stored.
	ErrStaleStamp = errors.New("the stamp was voided or used for other messages, or its source has used a higher number")

	errTooManySources = fmt.Errorf("%w: the shard remembers as many sources of stamps as it can; keep clients open for longer", ErrUnavailable)
)

// Stamp names one send to one topic, which each shard then stores once. A source has one on its
// way at a time, and its numbers go up from 1.
type Stamp struct {
	Source  uint64
	Number  int64
	Lasting bool // the source is remembered for as long as the topic exists
}

func (s Stamp) checkSize(records int) error {
	if s.Number > 0 && records > shard.MaxStampedRecords {
		return fmt.Errorf("send %w: with a stamp it may have %d messages or batches, not %d", ErrTooLarge, shard.MaxStampedRecords, records)
	}
	return nil
}

// scopeIn is the topic's first queue in a shard, which no later change of the topic alters.
func scopeIn(topic *catalog.Topic, in catalog.ShardID) Queue {
	q := Queue{Topic: topic}
	for q.shard() != in {
		q.Number++
	}
	return q
}

func (b *Batch) stampParts() {
	for i := 0; i < b.inUse && b.Stamp.Number > 0; i++ {
		part := &b.parts[i]
		part.Stamped(shard.Stamp{Scope: scopeIn(b.topic, part.shard).ID(), Source: b.Stamp.Source, Number: b.Stamp.Number, Lasting: b.Stamp.Lasting})
	}
}

// Voided is what became of a stamp.
type Voided struct {
	// A record is stored if and only if it was for one of these queues, unless Latest is above the stamp's number.
	Stored []int
	Latest int64
}

// Void keeps a stamp from storing anything from now on. topic must be up to date.
func (s *Session) Void(ctx context.Context, topic *catalog.Topic, stamp Stamp) (voided Voided, _ error) {
	if err := s.MayOnTopic(auth.Write, topic); err != nil {
		return voided, err
	}
	queues := make([]Queue, len(topic.Queues))
	for number := range queues {
		queues[number] = Queue{topic, number}
	}
	var mu sync.Mutex
	err := byShard(s.b, queues, func(q Queue) Queue { return q }, func(in *cluster.Shard, share []Queue) error {
		command := &shardpb.VoidStamp{Scope: uint64(share[0].ID()), Source: stamp.Source, Number: stamp.Number, Lasting: stamp.Lasting}
		result, err := control(ctx, in, &shardpb.Command{Kind: &shardpb.Command_VoidStamp{VoidStamp: command}})
		latest, err := Outcome(result, 0, err)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		if voided.Latest = max(voided.Latest, latest); latest == stamp.Number && result[1] > 0 {
			for _, q := range share {
				voided.Stored = append(voided.Stored, q.Number)
			}
		}
		return nil
	})
	slices.Sort(voided.Stored)
	return voided, err
}

// Shard is the number of the queue's shard.
func (q Queue) Shard() uint32 { return uint32(q.shard()) }
