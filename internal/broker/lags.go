package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// Lag is what one reader has yet to get through, in some of its queues.
type Lag struct {
	Messages, OldestAtMs int64
}

// Add takes in that of other queues.
func (l *Lag) Add(other Lag) {
	if l.Messages += other.Messages; other.OldestAtMs != 0 && (l.OldestAtMs == 0 || other.OldestAtMs < l.OldestAtMs) {
		l.OldestAtMs = other.OldestAtMs
	}
}

// LagSurvey has the readers that are behind in the shards that this node leads.
type LagSurvey struct {
	Groups map[string]Lag
	// WorkQueues is by the name of the topic.
	WorkQueues map[string]Lag

	dated map[message.Place]int64
}

// SurveyLags needs no quorum. earlier, which may be nil, spares it the disk for readers that have not moved.
// A shard that fails is left out, and is an error beside the survey.
func (b *Broker) SurveyLags(ctx context.Context, earlier *LagSurvey) (_ *LagSurvey, failures error) {
	survey := &LagSurvey{Groups: map[string]Lag{}, WorkQueues: map[string]Lag{}, dated: map[message.Place]int64{}}
	if earlier == nil {
		earlier = &LagSurvey{}
	}
	names, readers := b.rules().groupNames, b.declaredReaders()
	for id, in := range b.cluster.Shards() {
		local := in.Local()
		if local == nil || !in.Leadership().Here {
			continue
		}
		lags, err := local.Lags(readers[catalog.ShardID(id)], earlier.dated)
		for i := 0; i < len(lags) && err == nil; i++ {
			lag := &lags[i]
			q, exists := b.queueByID(lag.Queue)
			if !exists {
				continue
			}
			survey.dated[message.Place{Queue: lag.Queue, Offset: lag.Head}] = lag.HeadAtMs
			if err = b.passHidden(ctx, q, lag); lag.Messages == 0 {
				continue
			} else if lag.Group == 0 {
				survey.WorkQueues[q.Topic.Name] = Lag{lag.Messages, lag.HeadAtMs}
			} else if name, known := names[lag.Group]; known {
				sum := survey.Groups[name]
				sum.Add(Lag{lag.Messages, lag.HeadAtMs})
				survey.Groups[name] = sum
			}
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("shard %d: %w", id, err))
		}
	}
	return survey, failures
}

// declaredReaders has, by shard, those that lag even before they have read anything.
func (b *Broker) declaredReaders() map[catalog.ShardID][]shard.LedgerID {
	readers := map[catalog.ShardID][]shard.LedgerID{}
	add := func(group message.GroupID, topic *catalog.Topic) {
		for number, id := range topic.Queues {
			readers[topic.Shards[number]] = append(readers[topic.Shards[number]], shard.LedgerID{Group: group, Queue: id})
		}
	}
	for _, topic := range b.catalog.Topics() {
		if topic.Work != nil {
			add(0, topic)
		}
	}
	for _, g := range b.catalog.Groups() {
		for name := range g.Subscriptions {
			if topic := b.catalog.Topic(name); topic != nil && topic.Work == nil {
				add(g.ID, topic)
			}
		}
	}
	return readers
}

// passHidden moves a head past markers and aborted records, where a reader that has seen everything may stay for ever.
func (b *Broker) passHidden(ctx context.Context, q Queue, lag *shard.Lag) error {
	if !lag.HasTransactions || lag.Messages == 0 {
		return nil
	}
	var read shard.Read
	result, err := b.read(ctx, &ReadRequest{Queue: q, Offset: lag.Head, MaxCount: 1, MaxBytes: b.MaxRecordBytes() * 2}, &read)
	if err != nil {
		return err
	}
	head := max(lag.Head, result.Next)
	if len(read.Records) > 0 {
		head, lag.HeadAtMs = max(lag.Head, read.Records[0].Offset), read.Records[0].StoredAtMs
	}
	lag.Head, lag.Messages = head, max(lag.Messages-(head-lag.Head), int64(len(read.Records)))
	return nil
}

// PendingDeadLetters counts, by group, those that are neither redriven nor dropped in the shards that this node leads.
func (b *Broker) PendingDeadLetters() map[string]int64 {
	counts := map[string]int64{}
	for _, topic := range b.catalog.Topics() {
		group, holdsThem := strings.CutPrefix(topic.Name, catalog.DeadLetterPrefix)
		for number := 0; holdsThem && number < len(topic.Queues); number++ {
			q := Queue{topic, number}
			if local := b.shardOf(q).Local(); local != nil && b.Leads(q) {
				if count := local.Unsettled(q.ID()); count > 0 {
					counts[group] += count
				}
			}
		}
	}
	return counts
}
